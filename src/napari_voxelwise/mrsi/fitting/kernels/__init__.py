"""The inner loops of `band`, `hsvd` and `solver`, for 16 voxels at a time.

This loads numba, so it is imported only where it is called. These functions take and give plain
arrays with one row a voxel, unless they say otherwise.
"""

from napari_voxelwise.mrsi.fitting.kernels.algebra import complex_rows
from napari_voxelwise.mrsi.fitting.kernels.hankel import decompose
from napari_voxelwise.mrsi.fitting.kernels.least_squares import covariance, solve
from napari_voxelwise.mrsi.fitting.kernels.matching import match, weigh

MODULES = (solve.__module__, decompose.__module__, match.__module__)

__all__ = ["MODULES", "complex_rows", "covariance", "decompose", "match", "solve", "weigh"]
