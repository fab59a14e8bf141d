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


def distorted(series, strains):
    """What lay at p from the centre of each volume now lies at (1 + strain) p."""
    signal, centre = series.signal.copy(), (np.array(series.shape[:2]) - 1) / 2
    for z, volume in np.ndindex(signal.shape[2:]):
        matrix = np.linalg.inv(np.eye(2) + strains[volume])
        image = signal[:, :, z, volume]
        image[:] = ndimage.affine_transform(image, matrix, centre - matrix @ centre, mode="nearest")
    return replace(series, signal=signal)
