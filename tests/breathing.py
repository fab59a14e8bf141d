"""Series whose volumes were moved by known amounts."""

from dataclasses import replace

import numpy as np
from scipy import ndimage


def displaced(series, reach=3, seed=0, by_slice=False):
    """The series with all but its lowest b translated, and the shifts (slices, n, 2) in voxels."""
    *_, slices, count = series.signal.shape
    shifts = np.random.default_rng(seed).uniform(-reach, reach, (slices, count, 2))
    if not by_slice:
        shifts[:] = shifts[0]
    shifts[:, series.b_values.argmin()] = 0
    signal = series.signal.copy()
    for z, volume in np.argwhere(shifts.any(axis=2)):
        image = signal[:, :, z, volume]
        image[:] = ndimage.shift(image, shifts[z, volume], mode="nearest")
    return replace(series, signal=signal), shifts
