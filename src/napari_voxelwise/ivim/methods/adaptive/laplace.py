"""Gaussian beliefs about theta = (log D, logit f, log D*), with diffusivities in 0.001 mm2/s.

A belief is a row of nine numbers: the mean, then the covariance's lower triangle. The mode of a
symmetric belief is its median, which survives the change back to D, f and D* and has the least
absolute error.
"""

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import adaptive_kernels, simd

MEAN, COVARIANCE, DIAGONAL = slice(0, 3), slice(3, 9), [3, 5, 8]


def independent(mean: ArrayLike, sd: ArrayLike) -> Array:
    belief = np.zeros(9, np.float32)
    belief[MEAN], belief[DIAGONAL] = mean, np.square(sd)
    return belief


# Any soft tissue: D from 0.3 to 4, f from 0.02 to 0.6, and D* from 3 to 200, at two SDs.
ANY_TISSUE = independent([0.1, -1.7, 3.2], [0.7, 1.1, 1.1])


def update(prior: Array, b_values: Array, curves: Array, weights: Array) -> Array:
    """Beliefs after seeing `curves` (n, m) with these precisions, and the fit's own columns."""
    priors = simd.pack(np.broadcast_to(prior[..., :9], (len(curves), 9)))
    result = simd.empty(len(priors), adaptive_kernels.MODE_ROWS)
    b = (b_values / simd.UNIT).astype(np.float32)
    adaptive_kernels.find_modes(b, simd.pack(curves), simd.pack(weights), priors, result)
    return simd.unpack(result)[: len(curves)]


def natural(theta: Array) -> Array:
    """(n, 3) D, f and D* in mm2/s."""
    values = np.exp(theta.clip(-20, 15)) / simd.TO_ENGINE
    values[:, 1] /= 1 + values[:, 1]
    return values
