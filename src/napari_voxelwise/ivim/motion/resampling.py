"""Moving, scaling and shearing one image."""

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array

# Lanczos weights (phase, tap). They blur so little that moved and unmoved images stay alike in
# sharpness and noise.
TAPS, PHASES = 6, 256
_distances = np.arange(PHASES)[:, None] / PHASES + 2 - np.arange(TAPS)
_weights = np.sinc(_distances) * np.sinc(_distances / 3)
WEIGHTS = (_weights / _weights.sum(axis=1, keepdims=True)).astype(np.float32)


def resample(image: Array, strain: Array, shift: ArrayLike = (0, 0)) -> Array:
    """The image (u, v) at (1 + `strain`) (p + `shift`), for each p in voxels from its centre.

    Beyond the border it continues unchanged. A missing value spoils only its direct neighbours.
    """
    matrix, centre = np.eye(2) + strain, (np.array(image.shape) - 1) / 2
    (a, b), (c, d) = matrix
    first, second = centre + matrix @ (shift - centre)
    # One axis at a time (Catmull and Smith): first along v within the source's own rows.
    result = np.ascontiguousarray(image, np.float32)
    for line in (d - c * b / a, c / a, second - c * first / a), (a, b, first):
        source, result = result, np.empty(result.shape[::-1], np.float32)
        _resample_rows(source, WEIGHTS, *line, result)
    return result


@kernel("void(f4[:,::1], f4[:,::1], f8, f8, f8, f4[:,::1])", fastmath={"reassoc", "contract"})
def _resample_rows(
    source: Array, weights: Array, scale: float, shear: float, offset: float, transposed: Array
) -> None:
    """transposed[j, i] = source[i, scale j + shear i + offset]."""
    rows, columns = source.shape
    padded = np.empty(columns + TAPS, np.float32)
    for i in range(rows):
        padded[:2], padded[columns + 2 :] = source[i, 0], source[i, -1]
        for j in range(columns):
            padded[j + 2] = source[i, j]
        for j in range(columns):
            place = min(max(scale * j + shear * i + offset, 0.0), columns - 1.0)
            steps = np.uint64(place * PHASES + 0.5)
            left, phase = steps // np.uint64(PHASES), steps % np.uint64(PHASES)
            total = np.float32(0)
            for tap in range(TAPS):
                total += weights[phase, tap] * padded[left + np.uint64(tap)]
            if not np.isfinite(total):
                total = padded[left + np.uint64(2)]
                if phase:
                    total += (padded[left + np.uint64(3)] - total) * np.float32(phase / PHASES)
            transposed[j, i] = total
