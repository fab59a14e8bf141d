"""The noise SD of some curves, told apart from what their model fails to describe."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.least_squares import Solution, Solver
from napari_voxelwise.ivim.models import SignalModel
from napari_voxelwise.ivim.models.base import HIGH_B, rician_mean

PAIRS = 512
# Voxels this far apart share their tissue and its motion, but hardly any interpolated noise.
LAG = 3
# The SD sets the floor, and the floor changes the residuals.
FLOOR_ROUNDS = 3
# In the curves' units. Noise-free data still carry the rounding of float32.
LEAST_SD = 1e-4
# The magnitude of noise alone, in SDs.
RAYLEIGH_MEDIAN, RAYLEIGH_MEAN = 1.177, 1.253
# A signal is at its floor if, from this share of the highest b on, it keeps this share of itself,
# and is then below this share of the first image.
PLATEAU_FROM, PLATEAU_SHARE, GONE = 0.75, 0.85, 0.1


def noise_sd(curves: Curves, model: SignalModel) -> float:
    """That of one image, in the curves' units, from the residuals of least squares.

    Motion and a wrong model leave residuals that nearby voxels share, so their differences hold
    the noise alone. Where the fit leaves no residual, the differences of the last image serve.
    """
    lag = min(LAG, len(curves) - 1)
    first = np.arange(0, len(curves) - lag, (len(curves) - lag) // PAIRS + 1)
    sample = curves.of(np.concatenate([first, first + lag]))
    sd = _sd(sample, model, 0, bool(lag))
    for _ in range(FLOOR_ROUNDS * model.noise_floor):
        sd = _sd(sample, model, floor_sd(curves, sd), bool(lag))
    return sd


def voxel_sd(curves: Curves, found: Solution, otherwise: float) -> Array:
    """(n, 1): each voxel's own, from its fit; `otherwise` where that leaves no residual."""
    spare = curves.images - found.values.shape[1] - 1
    sd = np.sqrt(curves.with_repeats(found.rss) / np.maximum(spare, 1))
    return np.where(spare < 1, otherwise, sd)[:, None]


def floor_sd(curves: Curves, sd: float) -> float:
    """The SD of the Rician noise whose floor lies under the highest b, given the noise's `sd`.

    Averaged or combined magnitudes have a higher floor than their noise suggests. It shows where
    the signal has all but gone, and yet has stopped falling.
    """
    sample = curves.mean[:: len(curves) // (8 * PAIRS) + 1]
    if (sample[:, -1] < 0).any():  # real-valued images have no floor
        return 0.0
    plateau = float(plateau_sd(sample.mean(axis=0), curves.b_values))
    return plateau or min(sd, float(np.median(sample[:, -1])) / RAYLEIGH_MEDIAN)


def plateau_sd(signal: Array, b_values: Array) -> Array:
    """The SD of the noise whose floor the mean curves (m, ...) have reached, or else 0."""
    start = max(int(np.searchsorted(b_values, PLATEAU_FROM * b_values[-1], "right")) - 1, 0)
    reached = (PLATEAU_SHARE * signal[start] < signal[-1]) & (signal[-1] < GONE * signal[0])
    return (reached & (b_values[-1] > HIGH_B)) * signal[-1] / RAYLEIGH_MEAN


def _sd(sample: Curves, model: SignalModel, floor: float, paired: bool) -> float:
    """From two halves of `sample` that are `paired` voxel by voxel, given the `floor`'s SD."""
    spare = np.count_nonzero(sample.count, axis=1) - len(model.estimated) - 1
    if spare.max() > 0:
        found = Solver(sample, model, floor).full()
        signal = found.amplitude[:, None] * model.decay(sample.b_values, found.values)
        residual = _whitened(sample, signal, floor)
        spare += _idle(found.values, model).sum(axis=1)
        variance = _variance(residual, spare)
    else:
        last = sample.at(sample.b_values == sample.b_values[-1])
        signal = np.sqrt(max(np.median(last.mean**2) - (RAYLEIGH_MEDIAN * floor) ** 2, 0))
        residual, spare = _whitened(last, signal, floor), np.ones_like(spare)
        variance = np.inf if paired else 0
    if paired:
        differences = np.subtract(*np.split(residual, 2))
        variance = min(variance, _variance(differences, np.add(*np.split(spare, 2)) / 2) / 2)
    return max(float(np.sqrt(variance)), LEAST_SD)


def _whitened(curves: Curves, signal: Array, floor: float) -> Array:
    """Residuals with the variance of one image's noise. Near the floor, magnitudes vary less."""
    if not floor:
        return (curves.mean - signal) * np.sqrt(curves.count, dtype=float)
    snr = np.minimum(signal / floor, 10)
    share = snr**2 + 2 - rician_mean(snr, 1) ** 2
    return (curves.mean - rician_mean(signal, floor)) * np.sqrt(curves.count / share)


def _idle(values: Array, model: SignalModel) -> Array:
    """The parameters that took no degree of freedom: those at a bound, or without a fraction."""
    vanished = values <= 1.0001 * model.low
    idle = vanished | (values >= 0.9999 * model.high)
    for j, parameter in enumerate(model.estimated):
        if parameter.fraction:
            idle[:, j] |= vanished[:, model.names.index(parameter.fraction)]
    return idle


def _variance(residual: Array, spare: Array) -> float:
    """From the median of sums of squares with `spare` degrees of freedom (Wilson and Hilferty)."""
    used = spare > 0
    median = spare[used] * (1 - 2 / (9 * spare[used])) ** 3
    return float(np.median((residual[used] ** 2).sum(axis=1) / median))
