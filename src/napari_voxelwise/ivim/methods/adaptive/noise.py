"""The noise of one slice, from what voxel-wise fits leave over. It needs no air."""

from dataclasses import dataclass, replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.engine.problem import NOISE_FLOOR
from napari_voxelwise.ivim.methods.least_squares import FullSettings

# Widths in voxels: of the trend that is taken for the model's error, and of the noise's changes.
TREND, WINDOW = 3, 6
LAGS = 3


@dataclass(frozen=True, eq=False)
class Noise:
    """`variance` (n,) is that of one image, in the curves' units. `thermal` (n,) leaves out what
    pulsation and breathing add, which raises no noise floor.

    `lagged` (2, LAGS + 1, 2) holds, for rows and columns and each lag from 1, the sum of squared
    differences of standardised residuals, and their number.
    """

    variance: Array
    thermal: Array
    lagged: Array


def measure(curves: Curves) -> Noise:
    """`curves` lie in one slice."""
    _, rows, columns = curves.positions
    place = rows - rows.min(), columns - columns.min()

    def image(values: Array) -> Array:
        grid = np.zeros((place[0].max() + 1, place[1].max() + 1, *values.shape[1:]), np.float32)
        grid[place] = values
        return grid

    def around(values: Array, width: float) -> Array:
        from scipy import ndimage

        blurred = ndimage.gaussian_filter(
            image(values), width, axes=(0, 1), mode="constant", truncate=2.5
        )
        return blurred[place]

    residuals, spare = _residuals(curves)
    present = around(np.ones(len(curves)), TREND)
    # A voxel that is alone has no trend, or it would have no noise either.
    others = 1 - 1 / (2 * np.pi * TREND**2) / present
    residuals -= around(residuals, TREND) * (others.clip(0) / present)[:, None]
    squares = np.einsum("nm,nm->n", residuals, residuals) + curves.scatter.sum(axis=1)
    freedom = spare + np.maximum(curves.count, 1).sum(axis=1) - len(curves.b_values)
    window = around(freedom, WINDOW) + 1e-9
    cap = 20 * np.quantile(squares, 0.75)
    for _ in range(3):
        variance = around(np.minimum(squares, cap), WINDOW) / window
        cap = variance * (freedom + 5 * np.sqrt(2 * freedom))
    variance = np.maximum(variance, NOISE_FLOOR**2)
    # Motion disturbs bright images most, and only some organs.
    high = slice(-max(len(curves.b_values) // 3, 1), None)
    repeats = np.maximum(curves.count[:, high], 1).sum(axis=1) - curves.count[:, high].shape[1]
    thermal = np.minimum(variance, 1.5 * np.median(variance))
    if repeats.any():
        scatter = np.minimum(curves.scatter[:, high].sum(axis=1), cap)
        thermal = np.minimum(thermal, around(scatter, WINDOW) / (around(repeats, WINDOW) + 1e-9))
    standard = image((residuals / np.sqrt(variance)[:, None]).clip(-5, 5))
    return Noise(variance, thermal, _lagged(standard, image(np.ones(len(curves)))))


def correlated_voxels(lagged: Array) -> float:
    """How many voxels share one voxel's noise: 1, or more after interpolation or filtering."""
    total, pairs = np.moveaxis(lagged, -1, 0)
    variogram = (total + 1e-9) / (pairs + 1e-9)
    correlation = 1 - variogram[:, :-1] / variogram[:, -1:]
    chance = 3 / np.sqrt(pairs[:, -1] + 1e-9)
    return float(np.prod(np.maximum(1 + 2 * correlation.sum(axis=1) - chance, 1)))


def shared_noise(variance: Array, single: Array, correlated: float) -> Array:
    """The variance of an average, from that for independent voxels and that of a single one."""
    return variance * correlated / (1 + (correlated - 1) * np.minimum(variance / single, 1))


def _residuals(curves: Curves) -> tuple[Array, Array]:
    """Whitened residuals (n, m), and their degrees of freedom (n,)."""
    bounds, used = FullSettings().bounds(), 4
    if len(curves.b_values) <= 4:  # a usual D* leaves one degree of freedom
        bounds[:, 2], used = 20e-3, 3
    found = Solver(curves).full(bounds)
    fitted = models.signal(curves.b_values.astype(np.float32), found.amplitude, *found.values.T)
    spare = np.count_nonzero(curves.count, axis=1) - used
    return (curves.mean - fitted) * np.sqrt(curves.count, dtype=np.float32), spare.clip(0)


def _lagged(standard: Array, present: Array) -> Array:
    sums = np.zeros((2, LAGS + 1, 2))
    for axis in range(2):
        values, there = standard.swapaxes(0, axis), present.swapaxes(0, axis)
        for lag in range(1, LAGS + 2):
            both, step = there[lag:] * there[:-lag], values[lag:] - values[:-lag]
            sums[axis, lag - 1] = np.einsum("ijm,ijm,ij->", step, step, both), both.sum()
    return sums


# Finding single images that are corrupted, as by motion during the diffusion gradients.

TILES_ACROSS = 8
SUSPECTS = 16
PARAMETERS = 4
# A corrupted image has this many times the misfit of the others, and a quarter of it is off by
# this share of S0.
MISFIT_RATIO, LEAST_ERROR = 15, 0.05
LEAST_EVIDENCE = 20  # degrees of freedom


def sound_images(signal: Array, mask: Array, volumes: Array, b_values: Array) -> Array:
    """`volumes` (n,), less those of one slice (rows, columns, n) that the others contradict."""
    tiles, kept = _tile_curves(signal, mask, volumes, b_values), np.ones(volumes.sum(), bool)
    for _ in range(max(1, len(kept) // 6)):
        spare = kept.sum() - 1 - PARAMETERS
        if spare < 2 or spare * len(tiles) < LEAST_EVIDENCE:
            break
        (residuals,) = _image_residuals(tiles, kept[None])
        squares = (residuals**2).sum(axis=0) * kept
        suspects = np.argsort(-squares, kind="stable")[: min(SUSPECTS, kept.sum())]
        trials = kept & (np.arange(len(kept)) != suspects[:, None])
        without = _image_residuals(tiles, trials)
        rest = ((without**2).sum(axis=1) * trials).sum(axis=1)
        best = rest.argmin()
        stands_out = squares.sum() - rest[best] > MISFIT_RATIO * rest[best] / spare
        error = without[best, :, suspects[best]]
        # Very fast perfusion, too, makes the lowest b brighter than the others predict.
        if tiles.b_values[suspects[best]] < tiles.b_values[trials[best]].min():
            error = error.clip(max=0)
        if not stands_out or np.quantile(abs(error), 0.75) < LEAST_ERROR:
            break
        kept = trials[best]
    sound = volumes.copy()
    sound[volumes] = kept
    return sound


def _tile_curves(signal: Array, mask: Array, volumes: Array, b_values: Array) -> Curves:
    """Mean curves of a few dozen tiles, a column a volume, each scaled to a largest value of 1."""
    values = signal[mask][:, volumes]
    tile = np.zeros(len(values), int)
    for place in np.nonzero(mask) if len(values) else ():
        tile = tile * TILES_ACROSS + (place - place.min()) * TILES_ACROSS // (np.ptp(place) + 1)
    whole = np.isfinite(values).all(axis=1)
    sums = np.transpose([np.bincount(tile[whole], image) for image in values[whole].T])
    voxels, peak = np.bincount(tile[whole]), sums.max(axis=1, initial=0)
    # Slivers and dark tiles are mostly noise.
    used = (voxels > voxels.max(initial=0) / 3) & (
        peak > np.sort(peak)[len(peak) * 3 // 4 :][:1] / 4
    )
    mean = sums[used] / peak[used, None]
    nowhere = np.arange(len(mean))
    return Curves(b_values[volumes], mean, mean * 0 + 1, mean[:, :0], 1, nowhere, (), nowhere)


def _image_residuals(tiles: Curves, trials: Array) -> Array:
    """(trials, tiles, volumes), after fitting only the volumes that each trial (n,) keeps."""
    repeated = tiles.of(np.tile(np.arange(len(tiles)), len(trials)))
    repeated = replace(repeated, count=np.repeat(trials, len(tiles), axis=0))
    found = Solver(repeated).full(FullSettings().bounds())
    fitted = models.signal(tiles.b_values, found.amplitude, *found.values.T)
    return (repeated.mean - fitted).reshape(len(trials), len(tiles), -1)
