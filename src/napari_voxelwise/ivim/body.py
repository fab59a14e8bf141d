"""Telling the body from the air around it."""

from functools import partial, reduce

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.parallel import Pool, batches

# As shares of the brightest tissue: ghosts lie below the first, and air never reaches the second.
FAINTEST_TISSUE, BRIGHTEST_AIR = 0.03, 0.25
SPECK_VOXELS = 20
# Tissue's signal falls with b by this many times the SD of that fall in a window of this side.
LEAST_DECAY, DECAY_WINDOW = 1.5, 5
# A slab of slices with about this many voxels stays in the processor's cache.
SLAB_VOXELS = 2**17
IN_PLANE = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], [(1, 1), (0, 0), (0, 0)])


def find_body(signal: Array, b_values: Array, pool: Pool) -> Array:
    """The voxels of a `signal` (slices, rows, columns, n) that are clearly above the noise floor.

    The floor is measured where the signal does not decay with b. A threshold on brightness alone
    would drop muscle and liver, and would split an image that has no air. In a series that was
    divided by its first image, the decay is all there is to go by.
    """
    slabs = batches(len(signal), SLAB_VOXELS // signal[0, ..., 0].size + 1)
    order, few = np.argsort(b_values, kind="stable"), max(1, len(b_values) // 3)
    low, high, local = (np.empty(signal.shape[:3], signal.dtype) for _ in range(3))

    def average(slab: slice) -> tuple[float, float]:
        low[slab] = _mean_image(signal[slab], order[:few])
        high[slab] = _mean_image(signal[slab], order[-few:])
        first = _mean_image(signal[slab], np.flatnonzero(b_values == b_values.min()))
        return np.where(first > 0, first, np.inf).min(), first.max()

    least, most = np.transpose(pool.map(average, slabs))
    if not (positive := np.count_nonzero(low > 0)):
        return low > 0
    if most.max() > 0 and least.min() > 0.999 * most.max():
        ends = np.stack([low, high], axis=1) / (np.hypot(low, high) + 1e-30)[:, None]
        inner = np.array(pool.map(find_decay, list(ends)), np.float32)
        # The window leaves out a rim of half its side.
        return (window_mean(inner, DECAY_WINDOW) > 0) & (low > 0)
    rank = low.size - positive + int(0.98 * (positive - 1))
    bright = np.partition(low, rank, axis=None)[rank]

    def without_decay(slab: slice) -> Array:
        local[slab], local_high = (
            window_mean(image[slab].clip(-bright, bright), 3, extend=True) for image in (low, high)
        )
        faint = (low[slab] > 0) & (local[slab] < BRIGHTEST_AIR * bright)
        return np.extract(faint & (local[slab] <= local_high), local[slab])

    flat = np.concatenate(pool.map(without_decay, slabs))
    floor = _median(flat) if len(flat) > 0.005 * low.size else 0
    threshold = np.clip(2 * floor, FAINTEST_TISSUE * bright, BRIGHTEST_AIR * bright)
    pieces = pool.map(lambda slab: _Pieces(np.minimum(low[slab], local[slab]) > threshold), slabs)
    fewest = min(SPECK_VOXELS, max(each.sizes.max() for each in pieces) / 10)
    return np.concatenate(pool.map(partial(_without_specks, fewest=fewest), pieces))


def find_decay(shapes: Array) -> Array:
    """Where the signal falls with b in all the voxels around; everywhere, if that is nowhere.

    `shapes` (m, rows, columns) are one slice's curves by ascending b, each divided by its length.
    """
    present, few = np.asarray(shapes.any(axis=0)), max(len(shapes) // 3, 1)
    decay = shapes[:few].sum(axis=0) - shapes[-few:].sum(axis=0)
    number, total, power = window_mean(np.stack([present, decay, decay**2]), DECAY_WINDOW)
    found = present & (total > 0) & (total**2 > LEAST_DECAY**2 * (power * number - total**2))
    return found if found.any() else present


def window_mean(images: Array, side: int, extend: bool = False) -> Array:
    """Over squares in the last two axes. Beyond the edge are zeros, unless it is to `extend`."""
    rows, columns, half = *images.shape[-2:], side // 2
    margins = [(0, 0)] * (images.ndim - 2) + [(half, half)] * 2
    padded = np.pad(images, margins, "edge" if extend else "constant")
    # In the flattened images, each term of the sums is one run of memory.
    sums, spare = padded.reshape(-1), np.empty(padded.size, padded.dtype)
    size = padded.size
    for step in (padded.shape[-1], 1):
        size -= 2 * half * step
        np.add(sums[:size], sums[step : step + size], out=spare[:size])
        for start in range(2 * step, side * step, step):
            spare[:size] += sums[start : start + size]
        sums, spare = spare, sums
    return sums.reshape(padded.shape)[..., :rows, :columns] / side**2


class _Pieces:
    """The parts of a mask (slices, rows, columns) that are connected in plane."""

    def __init__(self, mask: Array) -> None:
        from scipy import ndimage

        self.labels, flat = ndimage.label(mask, IN_PLANE)[0], mask.reshape(-1)
        # There are far fewer runs of voxels than voxels.
        starts = np.append(True, flat[1:] != flat[:-1])
        starts[:: mask.shape[-1]] = True
        starts = np.flatnonzero(starts)
        self._runs, self._lengths = self.labels.take(starts), np.diff(starts, append=mask.size)
        self.sizes = np.bincount(self._runs, self._lengths * (self._runs > 0))

    def mask(self, chosen: Array) -> Array:
        """Of the labels for which `chosen` is true."""
        return np.repeat(chosen[self._runs], self._lengths).reshape(self.labels.shape)


def _without_specks(pieces: _Pieces, fewest: float) -> Array:
    """Those with the `fewest` voxels or more, with their small holes filled."""
    gaps = _Pieces(~pieces.mask(pieces.sizes >= max(fewest, 1)))
    filled = gaps.sizes < SPECK_VOXELS
    filled[gaps.labels[:, [0, -1]]] = filled[gaps.labels[..., [0, -1]]] = False
    filled[0] = True
    return gaps.mask(filled)


def _median(values: Array) -> float:
    """numpy's own is ten times slower. The values are reordered."""
    values.partition(half := len(values) // 2)
    return float(values[half] + values[: len(values) - half].max()) / 2


def _mean_image(signal: Array, volumes: Array) -> Array:
    """Of the finite values, and 0 where there are none."""
    with np.errstate(over="ignore", invalid="ignore"):
        mean = reduce(np.add, (signal[..., k] for k in volumes)) / len(volumes)
    if (unknown := ~np.isfinite(mean)).any():
        values = signal[unknown][:, volumes]
        finite = np.isfinite(values)
        mean[unknown] = values.sum(axis=1, dtype=float, where=finite) / finite.sum(axis=1).clip(1)
    return mean
