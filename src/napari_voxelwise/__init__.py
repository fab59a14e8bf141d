"""IVIM fitting and prostate MRSI scoring."""

from napari_voxelwise.errors import InputError

__version__ = "0.2.0"
__all__ = ["InputError", "__version__"]
