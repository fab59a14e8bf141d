"""The kernel that averages repeated b-values."""

import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array

# Times the typical signal. Anything larger is no measurement, and would overflow float32.
ABSURD = 1e6


@kernel("void(f8[:,::1], i8[::1], f8, f4[:,::1], u2[:,::1], f4[:,::1], b1[::1])")
def average_repeats(
    values: Array,
    group: Array,
    scale: float,
    mean: Array,
    count: Array,
    scatter: Array,
    has_signal: Array,
) -> None:
    """Reduce `values` (voxels, volumes) / `scale` to the fields of `Curves`, which start at zero.

    `group` gives each volume's column, or -1 to leave it out. Values that are not finite are
    left out too.
    """
    columns, keep_scatter = mean.shape[1], scatter.shape[1] > 0
    total, squares = np.empty(columns), np.empty(columns)
    for voxel in range(len(values)):
        total[:] = 0
        squares[:] = 0
        for volume in range(len(group)):
            value, k = values[voxel, volume] * (1 / scale), group[volume]
            if k >= 0 and abs(value) < ABSURD:
                total[k] += value
                squares[k] += value * value
                count[voxel, k] += 1
        measured, first, overall = 0, 0.0, 0.0
        for k in range(columns - 1, -1, -1):
            if count[voxel, k]:
                first = total[k] / count[voxel, k]
                measured, overall = measured + 1, overall + total[k]
                mean[voxel, k] = first
                if keep_scatter:
                    scatter[voxel, k] = max(squares[k] - first * total[k], 0.0)
        has_signal[voxel] = measured > 1 and (first > 0 or overall > 0)
