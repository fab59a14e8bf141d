"""Finding and undoing in-plane motion and eddy-current distortion between a series' volumes."""

from napari_voxelwise.ivim.motion.correcting import KERNELS, CorrectedSeries, correct, uncorrected
from napari_voxelwise.ivim.motion.measuring import Motion, estimate

__all__ = ["KERNELS", "CorrectedSeries", "Motion", "correct", "estimate", "uncorrected"]
