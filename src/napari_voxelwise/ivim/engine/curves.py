"""The decay curves of the voxels to fit: what every method starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array, Shape, voxel_size
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool, batches
from napari_voxelwise.progress import Progress, silent

# The kernel that averages repeated b-values.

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


# Some scanners tell repeats of b = 0 apart by writing 0.001, 0.002 and so on.
NOMINAL_ZERO = 0.05
BATCH = 16384


@dataclass(frozen=True, eq=False)
class Curves:
    """The n voxels with signal, at m distinct ascending `b_values` in s/mm2.

    `mean` (n, m) is the average over repeats divided by `scale`, the mean signal at the lowest b.
    `count` (n, m) is the number of finite repeats. `scatter` is their sum of squares about the
    mean: (n, m), or (n, 0) when no b is repeated. `voxels` (n,) are ascending flat indices into
    a grid of `shape` (slices, rows, columns), whose voxels measure `spacing` mm.
    """

    b_values: Array
    mean: Array
    count: Array
    scatter: Array
    scale: float
    voxels: Array
    shape: Shape
    spacing: Array

    def __len__(self) -> int:
        return len(self.voxels)

    @cached_property
    def positions(self) -> tuple[Array, ...]:
        """Each voxel's slice, row and column."""
        return tuple(axis.astype(np.int32) for axis in np.unravel_index(self.voxels, self.shape))

    def at(self, chosen: Array) -> Self:
        """The same voxels at the b-values where `chosen` (m,) is true."""
        return replace(
            self,
            b_values=self.b_values[chosen],
            mean=self.mean[:, chosen],
            count=self.count[:, chosen],
            scatter=self.scatter[:, chosen[: self.scatter.shape[1]]],
        )

    def of(self, voxels: Array | slice) -> Self:
        """Some of the voxels."""
        return replace(
            self,
            mean=self.mean[voxels],
            count=self.count[voxels],
            scatter=self.scatter[voxels],
            voxels=self.voxels[voxels],
        )

    def pooled(self) -> Self:
        """The mean curve of all the voxels, as one voxel."""
        count = self.count.sum(axis=0, keepdims=True)
        total = np.einsum("nm,nm->m", self.mean, self.count, dtype=float)
        return replace(
            self.of(slice(1)), mean=total / np.maximum(count, 1), count=count / len(self)
        )


def grid_axes(series: Series) -> tuple[int, ...]:
    """The series' axes in the order (slices, rows, columns)."""
    return (series.slice_axis, *(axis for axis in (2, 1, 0) if axis != series.slice_axis))


def gather(
    series: Series,
    mask: Array,
    volumes: Array,
    pool: Pool,
    progress: Progress = silent,
    sound: Array | None = None,
    keep: Array | None = None,
) -> Curves:
    """The curves of a boolean (x, y, z) `mask`, from the `volumes` (boolean) to be used.

    Images where `sound` (slices, volumes) is false are left out. Voxels without signal are
    dropped, unless they are among the ascending flat indices `keep`.
    """
    axes = grid_axes(series)
    signal, mask = series.signal.transpose(*axes, 3), mask.transpose(axes)
    b_all = np.where(series.b_values < NOMINAL_ZERO, 0, series.b_values)
    b_values = np.unique(b_all[volumes])
    group = np.where(volumes, np.searchsorted(b_values, b_all), -1)
    voxels = np.flatnonzero(mask)
    size = len(voxels), len(b_values)
    curves = Curves(
        b_values,
        mean=np.zeros(size, np.float32),
        count=np.zeros(size, np.uint16),
        scatter=np.zeros((size[0], size[1] if volumes.sum() > size[1] else 0), np.float32),
        scale=_scale(signal, mask, group),
        voxels=voxels,
        shape=mask.shape,
        spacing=voxel_size(series.affine)[list(axes)],
    )
    has_signal = np.empty(len(voxels), bool)

    def average(batch: slice) -> None:
        part = curves.of(batch)
        place = np.unravel_index(part.voxels, part.shape)
        values = np.ascontiguousarray(signal[place], float)
        if sound is not None:
            values[~sound[place[0]]] = np.nan
        average_repeats(
            values, group, part.scale, part.mean, part.count, part.scatter, has_signal[batch]
        )

    pool.map(average, batches(len(voxels), BATCH), progress, "Reading the voxels")
    if keep is not None:
        has_signal[np.searchsorted(voxels, keep)] = True
    if curves.count.sum(dtype=np.int64) == len(curves) * volumes.sum():
        # Nothing is missing, so one row serves all voxels.
        curves = replace(curves, count=np.broadcast_to(curves.count[0].copy(), size))
    return curves if has_signal.all() else curves.of(has_signal)


def _scale(signal: Array, mask: Array, group: Array) -> float:
    """The mean signal at the lowest b that has any. It makes the priors free of intensity units."""
    for column in range(group.max() + 1):
        values = np.concatenate([signal[..., k][mask] for k in np.flatnonzero(group == column)])
        values = values[(values > 0) & (values < np.inf)]
        if len(values):
            typical = float(np.quantile(values[:: len(values) // 1000 + 1], 0.5, method="lower"))
            return float(values[values / np.float64(ABSURD) < typical].mean(dtype=float))
    return 1.0
