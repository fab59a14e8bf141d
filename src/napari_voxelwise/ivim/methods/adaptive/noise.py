"""The noise of one slice's decay shapes, and how much more than noise they vary. It needs no air.

A shape is a curve of unit length. Nothing here sees a voxel's brightness, so the results are the
same however the series was scaled or normalised.
"""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.body import find_decay, window_mean

# Sides of square windows, in voxels. The noise's is applied twice.
TREND_WINDOW, NOISE_WINDOW = 5, 7
# The degrees of freedom for which the noise around a voxel counts, beside its own residuals.
SURROUNDINGS = 16
LAGS = (1, 2, 4)
PAIRS = 2000
# Of the shapes. Noise-free data still carry the rounding of float32.
LEAST_VARIANCE = 1e-10
# Assumed where it cannot be measured: that of a typical scan of the body.
USUAL_ROUGHNESS = 10.0


@dataclass(frozen=True, eq=False)
class Noise:
    """`variance` (rows, columns) is that of a voxel's shape in one image. `magnitudes` says
    whether the noise raises a floor. `tissue` marks the voxels that they were measured on.

    `sharing` is the number of voxels that share their noise: 1, or more after interpolation.
    `roughness` is, for each component of shape, the variance of differences two voxels apart over
    the noise variance of differences between adjacent voxels. It is 1 for uniform tissue in white
    noise, and 3 to 15 for the first component of real scans.
    """

    variance: Array
    magnitudes: bool
    tissue: Array
    sharing: float
    roughness: Array


def measure(shapes: Array, components: Array, scatter: Array, repeats: Array) -> Noise:
    """`shapes` (m, rows, columns) are zero where there is no signal.

    `components` (m - 1, rows, columns) are theirs in an orthonormal basis whose last vectors no
    decay has a part in. `scatter` (rows, columns) is a sum of squares within b-values, and
    `repeats` is what it adds to the degrees of freedom; less than 0 where values were filled in.
    """
    from scipy import special

    present = shapes.any(axis=0)
    tissue = find_decay(shapes)
    # Far from any tissue, the rest has to serve.
    weight = np.where(tissue, 1, 1e-3 * present).astype(np.float32)
    spare = max(len(components) // 2, 1)
    residuals = components[-spare:]
    # Motion leaves residuals that neighbours share. A voxel alone has no such trend.
    total = window_mean(weight, TREND_WINDOW) + 1e-9
    own_share = np.minimum(weight / total / TREND_WINDOW**2, 0.5)
    trend = window_mean(residuals * weight, TREND_WINDOW) / total
    residuals = residuals - trend * (own_share < 0.5)
    rss = np.einsum("kij,kij->ij", residuals, residuals) / (1 - own_share * (own_share < 0.5))
    freedom = np.maximum(spare + repeats, 1)
    rss += scatter + LEAST_VARIANCE

    # The mean logarithm is robust against stray voxels; its bias is that of chi-square's.
    bias = special.digamma(np.arange(1, freedom.max() + 1) / 2) + np.log(2)
    sums = np.stack([weight * (np.log(rss) - bias.astype(np.float32)[freedom - 1]), weight])
    sums = window_mean(window_mean(sums, NOISE_WINDOW), NOISE_WINDOW)
    local = np.exp(np.minimum(sums[0] / np.maximum(sums[1], 1e-9), 0))
    variance = (SURROUNDINGS * local + rss) / (SURROUNDINGS + freedom).astype(np.float32)

    sharing, roughness = _variogram(components, local, tissue, spare)
    if len(components) == 1:  # with two b-values, texture and noise cannot be told apart
        roughness[:] = USUAL_ROUGHNESS
    elif spare == 1:  # and with three or four, much of what passes for noise is texture
        roughness = 3 * roughness - 2
    # Real-valued images have negative values, and no floor.
    magnitudes = np.count_nonzero((shapes[-1] < 0) & tissue) <= 1e-3 * tissue.sum()
    return Noise(variance, magnitudes, tissue, sharing, roughness)


def variance_of_mean(independent: Array, single: Array, sharing: Array | float) -> Array:
    """That of an average, from its variance for independent voxels and that of a single voxel."""
    share = np.minimum(independent / (single + 1e-20), 1)
    return independent * sharing / (1 + (sharing - 1) * share)


def _variogram(
    components: Array, variance: Array, tissue: Array, spare: int
) -> tuple[float, Array]:
    """`Noise.sharing` and `Noise.roughness`, from robust variances of differences within tissue."""
    pad = ((0, max(LAGS)), (0, max(LAGS)))
    inside, columns = np.pad(tissue, pad).ravel(), tissue.shape[1]
    flat, variance = components.reshape(len(components), -1), variance.ravel()
    voxels = np.flatnonzero(tissue)
    # Chosen by their place alone, so that a change at the body's rim changes no other pair.
    voxels = voxels[voxels % (tissue.size // (4 * PAIRS) * 2 + 1) == 0]
    padded, found = voxels + voxels // columns * max(LAGS), []
    for lag in LAGS:
        along, down = (
            voxels[inside[padded + lag]],
            voxels[inside[padded + lag * (columns + max(LAGS))]],
        )
        one, two = (
            np.concatenate([along, down]),
            np.concatenate([along + lag, down + lag * columns]),
        )
        if len(one) < PAIRS / 20:
            return 1.0, np.full(len(components), USUAL_ROUGHNESS)
        ratio = (flat[:, one] - flat[:, two]) ** 2 / (variance[one] + variance[two])
        # The mean of the lower four fifths ignores borders, and is steadier than the median.
        kept = len(one) * 4 // 5
        found.append(np.partition(ratio, kept)[:, :kept].mean(axis=1) + 1e-9)
    adjacent, apart, far = (each[-spare:].mean() for each in found)
    chance = 10 / np.sqrt(spare * len(one))
    sharing = max(1 + 2 * (2 - (adjacent + apart) / far) - chance, 1) ** 2
    return float(sharing), found[1] / adjacent
