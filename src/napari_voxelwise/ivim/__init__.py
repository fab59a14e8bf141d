"""IVIM fitting of diffusion series."""

from napari_voxelwise.ivim.loading import MissingBValues, load_mask, load_rois, load_series
from napari_voxelwise.ivim.maps import Flag, Maps
from napari_voxelwise.ivim.series import Series

__all__ = ["Flag", "Maps", "MissingBValues", "Series", "load_mask", "load_rois", "load_series"]
