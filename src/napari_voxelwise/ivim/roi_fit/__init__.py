"""One estimate for a whole ROI, from its mean signal alone."""

from napari_voxelwise.ivim.roi_fit.estimate import RoiEstimate, default_model, difference, fit_roi

__all__ = ["RoiEstimate", "default_model", "difference", "fit_roi"]
