"""An ROI's mean decay, and how uncertain noise and motion leave each point of it."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array, Voxels
from napari_voxelwise.ivim.engine import curves
from napari_voxelwise.ivim.models.base import rician_mean
from napari_voxelwise.ivim.series import Series

# As shares of the largest mean signal: the SD of noise-free data, and a guess at a lone voxel's.
LEAST_SD, LONE_VOXEL_SD = 1e-4, 0.025
# The noise is measured in at most this many voxels, and trusted as if from at most so many values.
NOISE_VOXELS, NOISE_DOF = 2000, 20
# Voxels this far apart share their tissue and its motion, but hardly any interpolated noise.
LAG, FEWEST_PAIRS = 3, 8
# The variance of a b-value's repeats leans on that of the others as on this many repeats.
POOLED_DOF = 8
# Signals and their mean magnitudes, in noise SDs.
SIGNALS = np.r_[np.linspace(0, 5, 101), np.geomspace(5.1, 1e4, 200)]
MAGNITUDES = rician_mean(SIGNALS, 1)


@dataclass(frozen=True, eq=False)
class MeanCurve:
    """The mean `signal` (m,) of `voxels` voxels at distinct `b_values`, in units of `scale`.

    Each point averages `count` images, whose sum of squares about it is `within_ss`. `variance` is
    that of a point, known with `dof` degrees of freedom. `noise_sd` is what noise alone gives the
    ROI's mean in one image, and `floor` (m,) what the floor of magnitude noise adds to the signal.
    """

    b_values: Array
    signal: Array
    count: Array
    within_ss: Array
    variance: Array
    dof: float
    noise_sd: float
    floor: Array
    scale: float
    voxels: int
    notes: tuple[str, ...]


def mean_curve(series: Series, where: Voxels, volumes: Array) -> MeanCurve | None:
    """Of the voxels `where`, in `volumes` (boolean). None if they have no signal."""
    values = np.ascontiguousarray(series.signal[where], float)
    notes = curves.invalid_notes(curves.drop_invalid(values, series), len(values))
    b_values, group = curves.group_by_b(series.b_values, volumes)
    sample = values[:: len(values) // NOISE_VOXELS + 1]
    positive = sample[(sample > 0) & (sample < np.inf)]
    scale = float(np.median(positive)) if positive.size else 1.0
    values /= scale
    means, counts, _, has_signal = curves.average_repeats(values, b_values, group)
    if not has_signal.all():
        values, means, counts = values[has_signal], means[has_signal], counts[has_signal]
        where = tuple(axis[has_signal] for axis in where)
    if not len(values):
        return None
    images = _mean(values, (values > -curves.ABSURD) & (values < curves.ABSURD))
    signal, count, within_ss = (
        each[0].astype(float) for each in curves.average_repeats(images[None], b_values, group)[:3]
    )
    # Anisotropy that is lost in one voxel's noise shows in the ROI's mean. That of fibres which
    # point different ways shows only per voxel. Allowing for either can only lower the signal.
    signal = np.fmin(signal, _mean(means, counts > 0))
    used = count > 0
    b_values, signal, count, within_ss = (x[used] for x in (b_values, signal, count, within_ss))
    if not (used.all() and (counts == count.astype(counts.dtype)).all()):
        whole = (counts[:, used] == count).all(axis=1)
        means, where = means[whole][:, used], tuple(axis[whole] for axis in where)
    voxel_sd, sharing, dof = _noise(means, count, b_values, where, series)
    floor = np.zeros_like(signal) if (sample < 0).any() else _floor(signal, voxel_sd)
    top = abs(signal).max()
    voxel_sd = voxel_sd if dof else LONE_VOXEL_SD * top
    noise_sd = float(max(voxel_sd * np.sqrt(min(sharing / len(values), 1)), LEAST_SD * top))
    variance = np.full(len(signal), noise_sd**2)
    if (repeats := count - 1).any():
        # Images at b = 0 are often the most numerous and the steadiest, and must not dominate.
        pooled = np.average(within_ss / repeats.clip(1), weights=repeats.clip(max=3))
        variance = np.maximum(variance, (within_ss + POOLED_DOF * pooled) / (repeats + POOLED_DOF))
        dof = repeats.sum()
    moments = signal, count, within_ss, variance / count, max(dof, 1), noise_sd
    return MeanCurve(b_values, *moments, floor, scale, len(values), notes)


def _mean(values: Array, known: Array) -> Array:
    """Over the voxels (n, m), where an unknown value follows its voxel's brightness."""
    if known.all():
        return np.einsum("nm->m", values, dtype=float) / len(values)
    values, brightness = np.where(known, values, 0), np.ones(len(values))
    for _ in range(5):
        mean = values.sum(axis=0, dtype=float) / np.maximum(brightness @ known, 1e-30)
        brightness = (values @ mean / np.maximum(known @ mean**2, 1e-30)).clip(1e-6)
        brightness /= brightness.mean()
    return np.where(known.any(axis=0), mean, np.nan)


def _noise(
    means: Array, count: Array, b_values: Array, where: Voxels, series: Series
) -> tuple[float, float, float]:
    """One image's noise SD, how many voxels share it, and the degrees of freedom.

    The `means` (n, m) of the voxels `where` differ in S0, D and f. What is left is noise.
    """
    if len(means) < 2:
        return 0.0, 1.0, 0
    keys = np.ravel_multi_index(where, np.add(series.shape, LAG))
    order = np.argsort(keys)
    ascending, chosen = keys[order], order[:: len(order) // NOISE_VOXELS + 1]
    mean, weight = means[chosen].mean(axis=0, dtype=float), np.sqrt(count)
    shapes = [np.ones_like(b_values), b_values / b_values.max(), np.exp(-b_values / 60)]
    tissue = (np.array(shapes) * mean * weight)[: len(b_values) - 1]
    projection = weight[:, None] * np.linalg.svd(tissue)[2][len(tissue) :].T

    def semivariance(axis: int, lag: int) -> float:
        wanted = keys[chosen] + lag * np.prod(np.add(series.shape, LAG)[axis + 1 :], dtype=int)
        partners = order[np.searchsorted(ascending, wanted).clip(max=len(keys) - 1)]
        paired = keys[partners] == wanted
        if paired.sum() < FEWEST_PAIRS:
            return np.inf
        return _mean_square((means[chosen[paired]] - means[partners[paired]]) @ projection) / 2

    in_plane = [axis for axis in range(3) if axis != series.slice_axis]
    variance = _mean_square((means[chosen] - mean) @ projection) * len(chosen) / (len(chosen) - 1)
    variance = min(variance, max(semivariance(axis, LAG) for axis in in_plane))
    # Interpolation and filters give noise a correlation of about Gaussian shape.
    near = [max(1 - semivariance(axis, 1) / (variance + 1e-30), 0) for axis in in_plane]
    sharing = np.prod([1 + 2 * (rho + rho**4 + rho**9) for rho in near])
    return variance**0.5, float(sharing), min((len(means) - 1) * projection.shape[1], NOISE_DOF)


def _mean_square(residuals: Array) -> float:
    """Of (n, k) residuals, with a few wild voxels, as in vessels, held in check."""
    squares = (residuals**2).mean(axis=1)
    return float(np.minimum(squares, 10 * np.quantile(squares, 0.75)).mean())


def _floor(signal: Array, magnitude_sd: float) -> Array:
    """What noise adds to mean magnitudes (m,), whose own SD falls near the floor."""
    if not magnitude_sd or signal.min() <= 0:
        return np.zeros_like(signal)
    sd = magnitude_sd
    for _ in range(3):
        variances = np.interp(signal / sd, MAGNITUDES, SIGNALS**2 + 2 - MAGNITUDES**2)
        sd = min(magnitude_sd / np.sqrt(variances.mean()), signal.min() / MAGNITUDES[0])
    return sd * np.interp(signal / sd, MAGNITUDES, MAGNITUDES - SIGNALS)
