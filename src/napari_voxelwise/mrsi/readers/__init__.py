"""Automatic readers, each stored in a study as one more reader."""

from napari_voxelwise.mrsi.readers.assisted import assisted_order, disagreements
from napari_voxelwise.mrsi.readers.options import Options
from napari_voxelwise.mrsi.readers.run import METHODS, run_readers

__all__ = ["METHODS", "Options", "assisted_order", "disagreements", "run_readers"]
