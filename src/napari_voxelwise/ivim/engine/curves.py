"""The decay curves of the voxels to fit: what every method starts from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array, Shape, voxel_size, voxels_of
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.simd import inline

# Some scanners tell repeats of b = 0 apart by writing 0.001, 0.002 and so on.
NOMINAL_ZERO = 0.05
BATCH = 16384
# Times the typical signal. Anything larger is no measurement, and would overflow float32.
ABSURD = 1e6
# A zero is real once a voxel's signal has fallen to this share of its largest value.
DECAYED = 0.1
# Noise never lies this share of the series' largest value below zero.
NEGATIVE = 0.25
# Anisotropy makes the SD of a b-value's images proportional to b S(b). Between these shares of
# their variance that this explains, the average turns from arithmetic to geometric.
ISOTROPIC, ANISOTROPIC = 0.8, 0.9
FEWEST_DIRECTIONS = 3
# Fewer voxels with invalid samples, as a share of all, are chance and need no note.
NOTEWORTHY = 0.005


@dataclass(frozen=True, eq=False)
class Curves:
    """The n voxels with signal, at m distinct ascending `b_values` in s/mm2.

    `mean` (n, m) is the average over repeats divided by `scale`, the mean signal at the lowest b.
    `count` (n, m) is the number of valid repeats. `within_ss` is their sum of squares about the
    mean, without what anisotropy adds: (n, m), or (n, 0) when no b is repeated. `voxels` (n,) are
    ascending flat indices into a grid of `shape` (slices, rows, columns), whose voxels measure
    `spacing` mm. `notes` say what was left out.
    """

    b_values: Array
    mean: Array
    count: Array
    within_ss: Array
    scale: float
    voxels: Array
    shape: Shape
    spacing: Array
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.voxels)

    @cached_property
    def positions(self) -> tuple[Array, ...]:
        """Each voxel's slice, row and column."""
        return tuple(axis.astype(np.int32) for axis in np.unravel_index(self.voxels, self.shape))

    @property
    def images(self) -> Array:
        """The number of valid images (n,), as float32; (1,) if it is the same for all."""
        count = self.count if self.count.strides[0] else self.count[:1]
        return np.einsum("nm->n", count).astype(np.float32)

    def with_repeats(self, rss: Array) -> Array:
        """The RSS (n,) of all images, from that of the means."""
        return rss + np.einsum("nm->n", self.within_ss) if self.within_ss.size else rss

    def at(self, chosen: Array) -> Self:
        """The same voxels at the b-values where `chosen` (m,) is true."""
        return replace(
            self,
            b_values=self.b_values[chosen],
            mean=self.mean[:, chosen],
            count=self.count[:, chosen],
            within_ss=self.within_ss[:, chosen[: self.within_ss.shape[1]]],
        )

    def of(self, voxels: Array | slice) -> Self:
        """Some of the voxels."""
        return replace(
            self,
            mean=self.mean[voxels],
            count=self.count[voxels],
            within_ss=self.within_ss[voxels],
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


def grid_voxels(series: Series, mask: Array) -> Array:
    """The ascending flat indices of a boolean (x, y, z) mask in the grid of `grid_axes`."""
    mask = mask.transpose(grid_axes(series))
    if mask.flags.c_contiguous or np.count_nonzero(mask) > mask.size / 16:
        return np.flatnonzero(mask)
    return np.sort(np.ravel_multi_index(voxels_of(mask), mask.shape))


def gather(
    series: Series,
    voxels: Array,
    volumes: Array,
    pool: Pool,
    progress: Progress = silent,
    valid: Array | None = None,
    keep_all: bool = False,
) -> Curves:
    """The curves of `grid_voxels` or of their mask, from the `volumes` (boolean) to be used.

    Images where `valid` (slices, volumes) is false are left out. Voxels without signal are
    dropped, unless it is to `keep_all`.
    """
    axes, voxels = grid_axes(series), grid_voxels(series, voxels) if voxels.ndim > 1 else voxels
    signal, runs = series.signal.transpose(*axes, 3), pool.batches(len(voxels), BATCH)
    b_values, group = group_by_b(series.b_values, volumes)
    size = len(voxels), len(b_values)
    curves = Curves(
        b_values,
        mean=np.empty(size, np.float32),
        count=np.empty(size, np.uint16),
        within_ss=np.empty((size[0], size[1] if volumes.sum() > size[1] else 0), np.float32),
        scale=_scale(signal, [voxels[run] for run in runs], group, pool),
        voxels=voxels,
        shape=signal.shape[:3],
        spacing=voxel_size(series.affine)[list(axes)],
    )
    has_signal, columns = np.empty(len(voxels), bool), _columns(group)

    def average(batch: slice) -> tuple[int, int]:
        values = read(signal, voxels[batch])
        invalid = drop_invalid(values, series)
        if valid is not None and (volumes & ~valid).any():
            values[~valid[voxels[batch] // signal[0, ..., 0].size]] = np.nan
        results = curves.mean[batch], curves.count[batch], curves.within_ss[batch]
        how = *columns, b_values, curves.scale
        return invalid, _average_repeats(values, *how, *results, has_signal[batch])

    found = pool.map(average, runs, progress, "Reading the voxels")
    curves = replace(curves, notes=invalid_notes(sum(each[0] for each in found), len(voxels)))
    if sum(each[1] for each in found) == len(curves) * volumes.sum():
        # Nothing is missing, so one row serves all voxels.
        curves = replace(curves, count=np.broadcast_to(curves.count[0].copy(), size))
    return curves if keep_all or has_signal.all() else curves.of(has_signal)


def read(signal: Array, voxels: Array, volumes: Array | None = None) -> Array:
    """Float64 (n, volumes), at flat indices into the first three axes of a series' `signal`."""
    volumes = np.arange(signal.shape[3]) if volumes is None else volumes
    values = np.empty((len(voxels), len(volumes)))
    _READERS[signal.itemsize](signal, voxels, volumes, values)
    return values


def group_by_b(b_values: Array, volumes: Array) -> tuple[Array, Array]:
    """The distinct b-values (m,) of `volumes`, and each volume's index among them (n,), or -1."""
    b_all = np.where(b_values < NOMINAL_ZERO, 0, b_values)
    distinct = np.unique(b_all[volumes])
    return distinct, np.where(volumes, np.searchsorted(distinct, b_all), -1)


def average_repeats(values: Array, b_values: Array, group: Array) -> tuple[Array, ...]:
    """The mean, count and within_ss (n, m) of `Curves` for `values` (n, volumes) of about 1.

    The last array (n,) says which rows have signal.
    """
    size = len(values), len(b_values)
    mean, within_ss = np.zeros((2, *size), np.float32)
    results = mean, np.zeros(size, np.uint16), within_ss, np.empty(len(values), bool)
    _average_repeats(np.ascontiguousarray(values, float), *_columns(group), b_values, 1.0, *results)
    return results


def drop_invalid(values: Array, series: Series) -> int:
    """Make NaN those of the series' `values` (n, volumes) that cannot be signal.

    Those are zeros amid signal, clipped values and wrapped ones. Returns the number of voxels that
    lost a sample.
    """
    ends, descending = series.sample_range, np.argsort(-series.b_values, kind="stable")
    return int(_drop_invalid(values, descending, ends.largest, ends.clipped, ends.period))


def invalid_notes(invalid: int, voxels: int) -> tuple[str, ...]:
    """The sentence on `drop_invalid`'s count, if it is worth one."""
    if invalid <= NOTEWORTHY * voxels:
        return ()
    return (
        f"In {invalid:,} of {voxels:,} voxels, samples that cannot be signal (zero-filled, clipped "
        "or wrapped around) were left out.",
    )


def _columns(group: Array) -> tuple[Array, Array]:
    """The volumes in the order of their columns, and where each column starts (m + 1,)."""
    order = np.argsort(group, kind="stable")
    return order, np.searchsorted(group[order], np.arange(group.max() + 2))


def _scale(signal: Array, runs: list[Array], group: Array, pool: Pool) -> float:
    """The mean signal at the lowest b that has any. It makes the priors free of intensity units."""
    for column in range(group.max() + 1):
        lowest = partial(read, signal, volumes=np.flatnonzero(group == column))
        values = np.concatenate(pool.map(lowest, runs), axis=None)
        if len(values := values[(values > 0) & (values < np.inf)]):
            sample = np.sort(values[:: len(values) // 1000 + 1])
            largest = ABSURD * float(sample[(len(sample) - 1) // 2])
            return float((values if values.max() < largest else values[values < largest]).mean())
    return 1.0


def _reader(itemsize: int) -> Any:
    any_layout = f"Array(f{itemsize}, 4, 'A', readonly=True, aligned=False)"

    @kernel(f"void({any_layout}, i8[::1], i8[::1], f8[:,::1])", _nrt=False)
    def read(signal: Array, voxels: Array, volumes: Array, values: Array) -> None:
        _, rows, columns, _ = signal.shape
        # One volume at a time would sweep `values` too often, one voxel at a time the volumes.
        start = 0
        while start < len(voxels):
            line, column = divmod(voxels[start], columns)
            k, row = divmod(line, rows)
            first, stop = voxels[start] - column, start + 1
            while stop < min(len(voxels), start + 64) and 0 <= voxels[stop] - first < columns:
                stop += 1
            for j in range(len(volumes)):
                volume = np.uint64(volumes[j])
                for i in range(np.uint64(start), np.uint64(stop)):
                    values[i, j] = signal[k, row, np.uint64(voxels[i] - first), volume]
            start = stop

    return read


_READERS = {itemsize: _reader(itemsize) for itemsize in (4, 8)}


@kernel("i8(f8[:,::1], i8[::1], f8, b1, f8)", _nrt=False)
def _drop_invalid(
    values: Array, descending: Array, largest: float, clipped: bool, period: float
) -> int:
    affected = 0
    for voxel in range(len(values)):
        lowest, highest, faintest = np.inf, 0.0, np.inf
        for volume in range(len(descending)):
            value = values[voxel, volume]
            lowest = value if value < lowest else lowest
            highest = value if value > highest else highest
        if not highest or (lowest > 0 and highest < largest and not period):
            continue
        for volume in range(len(descending)):
            if 0 < values[voxel, volume] < faintest:
                faintest = values[voxel, volume]
        # The signal does not rise with b, so a sample should reach those at higher b.
        expected, rise = faintest, 0.0
        for volume in descending:
            if values[voxel, volume] > 0:
                rise = max(rise, expected - values[voxel, volume])
                expected = max(expected, values[voxel, volume])
        # Where it does rise, that is noise, which can round a faint signal to zero.
        faint = max(DECAYED * highest, 2 * rise)
        expected, lost = faintest, False
        for volume in descending:
            value = values[voxel, volume]
            if (
                (value == 0 and expected > faint)
                or value < -NEGATIVE * largest
                or (clipped and value == largest)
                or (period and value < expected - period / 2)
            ):
                values[voxel, volume], lost = np.nan, True
            elif value > expected:
                expected = value
        affected += lost
    return affected


@inline
def _anisotropy(
    b_values: Array, mean: Array, count: Array, within_ss: Array
) -> tuple[float, float]:
    """From 0 to 1, how surely one voxel's repeats are directions that differ; and its noise.

    It needs neither the directions nor their order. The noise is a variance, taken where
    anisotropy adds least.
    """
    product, norm, total, strongest = 0.0, 0.0, 0.0, 0.0
    for k in range(len(b_values)):
        if count[k] > 1:
            effect = b_values[k] * mean[k]
            product += math.sqrt(within_ss[k] * (count[k] - 1)) * effect
            norm += (count[k] - 1) * effect**2
            total += within_ss[k]
            strongest = max(strongest, effect)
    if product <= 0 or product**2 <= ISOTROPIC * norm * total:
        return 0.0, 0.0
    noise, weights = 0.0, 0.0
    for k in range(len(b_values)):
        if count[k] > 1:
            weight = 1 / ((b_values[k] * mean[k] / strongest) ** 2 + 0.001) ** 2
            noise += weight * within_ss[k]
            weights += weight * (count[k] - 1)
    explained = product**2 / (norm * total)
    return min((explained - ISOTROPIC) / (ANISOTROPIC - ISOTROPIC), 1.0), noise / weights


@kernel(
    "i8(f8[:,::1], i8[::1], i8[::1], f8[::1], f8, f4[:,::1], u2[:,::1], f4[:,::1], b1[::1])",
    _nrt=False,
)
def _average_repeats(
    values: Array,
    order: Array,
    starts: Array,
    b_values: Array,
    scale: float,
    mean: Array,
    count: Array,
    within_ss: Array,
    has_signal: Array,
) -> int:
    """Reduce `values` (voxels, volumes) / `scale` to the fields of `Curves`; count those used.

    `order` and `starts` are `_columns`. Values that are not finite are left out. Directions of
    anisotropic tissue get their geometric mean, which decays with the mean diffusivity; their
    arithmetic mean has two rates, and would read as perfusion.
    """
    columns, repeated, used = mean.shape[1], within_ss.shape[1] > 0, 0
    for voxel in range(len(values)):
        measured, first, overall = 0, 0.0, 0.0
        for k in range(columns):
            number, total, power = 0, 0.0, 0.0
            for j in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                value = values[voxel, np.uint64(order[j])] * (1 / scale)
                if abs(value) < ABSURD:
                    number, total, power = number + 1, total + value, power + value * value
            average = total / number if number > 1 else total
            mean[voxel, k], count[voxel, k] = average, number
            if repeated:
                within_ss[voxel, k] = max(power - average * total, 0.0)
            first = first if measured else average
            measured, overall, used = measured + (number > 0), overall + total, used + number
        has_signal[voxel] = measured > 1 and (first > 0 or overall > 0)
        if not repeated:
            continue
        share, noise = _anisotropy(b_values, mean[voxel], count[voxel], within_ss[voxel])
        for k in range(columns if share else 0):
            if count[voxel, k] >= FEWEST_DIRECTIONS and b_values[k] > 0:
                logs = 0.0
                for j in range(starts[k], starts[k + 1]):
                    value = values[voxel, order[j]] * (1 / scale)
                    if abs(value) < ABSURD and mean[voxel, k] > 0:
                        logs += math.log(max(value / mean[voxel, k], DECAYED))
                mean[voxel, k] *= math.exp(share * min(logs / count[voxel, k], 0.0))
                excess = within_ss[voxel, k] - noise * (count[voxel, k] - 1)
                within_ss[voxel, k] -= share * max(excess, 0.0)
    return used
