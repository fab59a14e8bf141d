"""The noise SD of some curves, told apart from what their model fails to describe."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.models import SignalModel

PAIRS = 512
# Voxels this far apart share their tissue and its motion, but hardly any interpolated noise.
LAG = 3
# In the curves' units. Noise-free data still carry the rounding of float32.
LEAST_SD = 1e-4
# The median magnitude of noise alone, in SDs.
RAYLEIGH_MEDIAN = 1.177


def noise_sd(curves: Curves, model: SignalModel) -> float:
    """That of one image, in the curves' units, from the residuals of least squares.

    Motion and a wrong model leave residuals that nearby voxels share, so their differences hold
    the noise alone. Where the fit leaves no residual, the differences of the last image serve.
    """
    lag = min(LAG, len(curves) - 1)
    first = np.arange(0, len(curves) - lag, (len(curves) - lag) // PAIRS + 1)
    sample = curves.of(np.concatenate([first, first + lag]))
    spare = np.count_nonzero(sample.count, axis=1) - len(model.estimated) - 1
    weight = np.sqrt(sample.count, dtype=float)
    if spare.max() > 0:
        found = Solver(sample, model).full()
        fitted = found.amplitude[:, None] * model.decay(sample.b_values, found.values)
        residual = (sample.mean - fitted) * weight
        variance = _variance(residual, spare)
    else:
        residual, spare = (sample.mean * weight)[:, -1:], np.ones_like(spare)
        variance = np.inf if lag else 0
    if lag:
        differences = np.subtract(*np.split(residual, 2))
        variance = min(variance, _variance(differences, np.maximum(*np.split(spare, 2))) / 2)
    return max(float(np.sqrt(variance)), LEAST_SD)


def floor_sd(curves: Curves, sd: float) -> float:
    """How much of a noise `sd` can have raised a floor under the highest b's magnitudes."""
    last = curves.mean[:: len(curves) // (8 * PAIRS) + 1, -1]
    if (last < 0).any():  # real-valued images have no floor
        return 0.0
    return min(sd, float(np.median(last)) / RAYLEIGH_MEDIAN)


def _variance(residual: Array, spare: Array) -> float:
    """From the median of sums of squares with `spare` degrees of freedom (Wilson and Hilferty)."""
    used = spare > 0
    median = spare[used] * (1 - 2 / (9 * spare[used])) ** 3
    return float(np.median((residual[used] ** 2).sum(axis=1) / median))
