"""Making and changing an ROI's mask. Masks are boolean (x, y, z), and none is changed in place."""

from napari_voxelwise.ivim.outlining.editing import copy_slice, moved, with_margin, within_range
from napari_voxelwise.ivim.outlining.growing import grow
from napari_voxelwise.ivim.outlining.interpolation import fill_between_slices

__all__ = ["copy_slice", "fill_between_slices", "grow", "moved", "with_margin", "within_range"]
