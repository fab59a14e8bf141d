"""Whether a series' values were clipped or wrapped around when they were stored as integers."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array

# Wrapping needs values that reach the top of their integer type: at least this share of it.
FULL_RANGE = 0.95
SIGNED_PERIOD, UNSIGNED_PERIODS = 2**16, (2**8, 2**12, 2**16)
# Clipping piles at least this many samples on the largest value, with as many just below it.
PILE = 5


@dataclass(frozen=True)
class SampleRange:
    """`largest` is the series' largest value, and `clipped` says that larger ones were cut to it.

    `period` is that of the unsigned integer type whose top the values reach, or 0.
    """

    largest: float
    clipped: bool = False
    period: float = 0


def unwrapped(signal: Array) -> Array:
    """The signal itself or, if it overflowed signed 16-bit integers, a copy of true values."""
    half = SIGNED_PERIOD // 2
    if not -half <= np.fmin.reduce(signal, axis=None) < -FULL_RANGE * half:
        return signal
    if not _reaches(np.fmax.reduce(signal, axis=None), half):
        return signal
    # Small negative values are more likely noise than twice the type's range.
    return np.where(signal < -(1 - FULL_RANGE) * half, signal + SIGNED_PERIOD, signal)


def sample_range(signal: Array) -> SampleRange:
    """That of a signal (x, y, z, n)."""
    slabs = np.moveaxis(signal, np.argmax(np.abs(signal.strides) * (np.array(signal.shape) > 1)), 0)
    peaks = np.array([np.fmax.reduce(slab, axis=None) for slab in slabs])
    largest = np.fmax.reduce(peaks)
    if not 0 < largest < np.inf:
        return SampleRange(np.inf)
    period = sum(period for period in UNSIGNED_PERIODS if _reaches(largest, period))
    at_top = sum(np.count_nonzero(slabs[k] == largest) for k in np.flatnonzero(peaks == largest))
    clipped = bool(at_top >= PILE) and _is_clipped(signal, largest)
    return SampleRange(float(largest), clipped, period)


def _reaches(largest: float, top: int) -> bool:
    return bool(FULL_RANGE * top < largest < top and largest == round(largest))


def _is_clipped(signal: Array, largest: float) -> bool:
    """A noiseless or normalised image repeats its largest value too, but has few values near it."""
    for image in np.moveaxis(signal, -1, 0):
        if (pile := np.count_nonzero(image == largest)) < PILE:
            continue
        below = image[(image > 0.9 * largest) & (image < largest)]
        _, counts = np.unique(below, return_counts=True)
        if len(counts) >= PILE and pile > 3 * counts[-PILE:].max():
            return True
    return False
