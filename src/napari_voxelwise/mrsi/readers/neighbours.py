"""What a voxel can borrow from the voxels around it."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.patterns import PPM, Patterns

# The variance of a voxel's own phase (rad^2) and shift (ppm^2) at a signal power of 1, as measured
# on simulations, and the least by which they truly differ from the neighbours'.
OWN_VARIANCE = np.array([0.33, 0.002])
LEAST_SCATTER = np.array([0.05, 0.004]) ** 2
FAINTEST = 0.05


class Neighbourhood:
    """Weighted sums over the neighbours that are being read. Distances are in voxel widths."""

    def __init__(self, patterns: Patterns, reach: int = 2) -> None:
        offsets = np.indices([2 * reach + 1] * 3).reshape(3, -1).T - reach
        offsets = offsets[offsets.any(1)]
        voxels = np.argwhere(patterns.mask) + reach
        # Voxels that are not read point at a zero after the last value.
        numbers = np.full(np.add(patterns.mask.shape, 2 * reach), len(voxels), np.int32)
        numbers[tuple(voxels.T)] = np.arange(len(voxels))
        strides = np.array(numbers.strides) // numbers.itemsize
        self._numbers = numbers.ravel()[(voxels @ strides)[:, None] + offsets @ strides]
        self._steps = np.where(abs(offsets).max(1) == 1, abs(offsets).sum(1), 0)
        self._squares = ((offsets * patterns.spacing / patterns.spacing.min()) ** 2).sum(1)

    def total(self, values: Array, width: float) -> Array:
        """(n,): the neighbours' `values` (n,), summed with Gaussian weights."""
        return np.append(values, 0)[self._numbers] @ np.exp(-self._squares / (2 * width**2))

    def mean(self, values: Array, width: float) -> Array:
        """(n,): the Gaussian mean of the voxel and its neighbours."""
        return (values + self.total(values, width)) / (1 + self.total(np.ones(len(values)), width))

    def others(self, values: Array, width: float) -> Array:
        """(n,): the Gaussian mean of the neighbours alone, or 0 where there are none."""
        return self.total(values, width) / self.total(np.ones(len(values)), width).clip(1e-9)

    def highest(self, values: Array, floor: float) -> Array:
        """(n,): the largest value among the 26 neighbours, or `floor` if that is larger."""
        return np.append(values, floor)[self._numbers[:, self._steps > 0]].max(1, initial=floor)

    def shells(self, values: Array) -> Array:
        """(n, 3): the mean across faces, edges and corners. Thick slices count for less."""
        weights = np.stack(
            [(self._steps == step) * step / self._squares for step in (1, 2, 3)], axis=1
        )
        near = self._steps > 0
        return np.append(values, 0)[self._numbers[:, near]] @ (weights[near] / [6, 12, 8])


def realigned(patterns: Patterns, around: Neighbourhood) -> Array:
    """`patterns.values`, with phase and shift drawn towards the neighbours'.

    Field and phase vary slowly, so a faint spectrum is aligned better by its neighbours than by
    its own noise. How well they predict a voxel is measured in each case: where they do not, the
    voxel keeps its own alignment.
    """
    signal = (patterns.power - 1).clip(FAINTEST)
    common = np.full(len(signal), np.median(patterns.shift))
    for tolerance in (0.08, 0.04, 0.03):  # ppm; voxels that locked onto noise lose their say
        say = signal.clip(max=3) / (1 + ((patterns.shift - common) / tolerance) ** 2) ** 2
        common = around.mean(say * patterns.shift, 1.3) / around.mean(say, 1.3)
    turn = np.angle(
        around.total(say * np.exp(1j * patterns.phase), 1.3) / np.exp(1j * patterns.phase)
    )
    offsets = np.stack([turn, common - patterns.shift], axis=1)
    own = OWN_VARIANCE / signal[:, None]
    clear = signal >= np.quantile(signal, 0.7)
    scatter = (1.48 * np.median(abs(offsets[clear]), axis=0)) ** 2 - np.median(own[clear], axis=0)
    trust = (own / (own + np.maximum(scatter, LEAST_SCATTER))).min(1, keepdims=True)
    turn, move = (trust * offsets).T[..., None]
    places = (np.arange(len(PPM)) + move / (PPM[1] - PPM[0])).clip(0, len(PPM) - 1.001)
    below, above = (np.take_along_axis(patterns.values, places.astype(int) + k, 1) for k in (0, 1))
    return (below + (above - below) * (places % 1)) * np.exp(-1j * turn)
