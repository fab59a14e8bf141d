"""Finding single images that are corrupted, as by motion during the diffusion gradients."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.body import find_decay
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.ivim.models.base import Need

TILES_ACROSS, SAMPLED_ACROSS = 8, 64
SUSPECTS = 16
# A corrupted image has this many times the RSS of the others, and a quarter of it is off by
# this share of S0.
RSS_RATIO, LEAST_ERROR = 15, 0.05
LEAST_EVIDENCE = 20  # degrees of freedom


def valid_images(signal: Array, volumes: Array, b_values: Array) -> Array:
    """`volumes` (n,), less those of one slice (rows, columns, n) that the others contradict.

    Only the b-values that IVIM describes are checked, whatever model is to be fitted.
    """
    checked = volumes & Need(1, *IVIM.b_range).within(b_values)
    if not checked.any() or IVIM.lack(b_values[checked]):
        return volumes
    tiles, kept = _tile_curves(signal, checked, b_values), np.ones(checked.sum(), bool)
    for _ in range(max(1, len(kept) // 6)):
        spare = kept.sum() - 2 - len(IVIM.estimated)
        if spare < 2 or spare * len(tiles) < LEAST_EVIDENCE:
            break
        (residuals,) = _residuals(tiles, kept[None])
        rss = (residuals**2).sum(axis=0) * kept
        suspects = np.argsort(-rss, kind="stable")[: min(SUSPECTS, kept.sum())]
        trials = kept & (np.arange(len(kept)) != suspects[:, None])
        without = _residuals(tiles, trials)
        rest = ((without**2).sum(axis=1) * trials).sum(axis=1)
        best = rest.argmin()
        stands_out = rss.sum() - rest[best] > RSS_RATIO * rest[best] / spare
        error = without[best, :, suspects[best]]
        # Very fast perfusion, too, makes the lowest b brighter than the others predict.
        if tiles.b_values[suspects[best]] < tiles.b_values[trials[best]].min():
            error = error.clip(max=0)
        if not stands_out or np.quantile(abs(error), 0.75) < LEAST_ERROR:
            break
        kept = trials[best]
    valid = volumes.copy()
    valid[checked] = kept
    return valid


def _tile_curves(signal: Array, volumes: Array, b_values: Array) -> Curves:
    """Mean shapes of a few dozen tiles of tissue, a column a volume, with a largest value of 1."""
    step = max(min(signal.shape[:2]) // SAMPLED_ACROSS, 1)
    shapes = np.moveaxis(signal[::step, ::step], -1, 0)[volumes].astype(float)
    shapes[:, ~np.isfinite(shapes).all(axis=0)] = 0
    shapes /= abs(shapes).sum(axis=0) + 1e-300
    tissue = find_decay(shapes[np.argsort(b_values[volumes], kind="stable")])
    tile = np.zeros(np.count_nonzero(tissue), int)
    for place in np.nonzero(tissue) if len(tile) else ():
        tile = tile * TILES_ACROSS + (place - place.min()) * TILES_ACROSS // (np.ptp(place) + 1)
    sums = np.transpose([np.bincount(tile, image) for image in shapes[:, tissue]])
    voxels, peak = np.bincount(tile), sums.max(axis=1, initial=0)
    used = (voxels > voxels.max(initial=0) / 3) & (peak > 0)  # slivers are mostly noise
    mean = sums[used] / peak[used, None]
    nowhere = np.arange(len(mean))
    return Curves(b_values[volumes], mean, mean * 0 + 1, mean[:, :0], 1, nowhere, (), nowhere)


def _residuals(tiles: Curves, trials: Array) -> Array:
    """(trials, tiles, volumes), after fitting only the volumes that each trial (n,) keeps."""
    repeated = tiles.of(np.tile(np.arange(len(tiles)), len(trials)))
    repeated = replace(repeated, count=np.repeat(trials, len(tiles), axis=0))
    found = Solver(repeated).full()
    fitted = found.amplitude[:, None] * IVIM.decay(tiles.b_values, found.values)
    return (repeated.mean - fitted).reshape(len(trials), len(tiles), -1)
