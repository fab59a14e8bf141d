"""IVIM fitting of diffusion series."""

from napari_voxelwise.ivim.maps import Flag, Maps
from napari_voxelwise.ivim.series import Series

__all__ = ["Flag", "Maps", "Series"]
