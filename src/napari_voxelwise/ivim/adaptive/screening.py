"""Finding single images that are corrupted, as by motion during the diffusion gradients."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import model
from napari_voxelwise.ivim.curves import Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.methods.least_squares import FullSettings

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
        (residuals,) = _residuals(tiles, kept[None])
        squares = (residuals**2).sum(axis=0) * kept
        suspects = np.argsort(-squares, kind="stable")[: min(SUSPECTS, kept.sum())]
        trials = kept & (np.arange(len(kept)) != suspects[:, None])
        without = _residuals(tiles, trials)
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


def _residuals(tiles: Curves, trials: Array) -> Array:
    """(trials, tiles, volumes), after fitting only the volumes that each trial (n,) keeps."""
    repeated = tiles.of(np.tile(np.arange(len(tiles)), len(trials)))
    repeated = replace(repeated, count=np.repeat(trials, len(tiles), axis=0))
    found = Solver(repeated).full(FullSettings().bounds)
    fitted = model.signal(tiles.b_values, found.amplitude, *found.values.T)
    return (repeated.mean - fitted).reshape(len(trials), len(tiles), -1)
