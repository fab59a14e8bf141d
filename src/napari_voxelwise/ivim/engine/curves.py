"""The decay curves of the voxels to fit: what every method starts from."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Self

import numba
import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array, Shape, voxel_size
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool, batches
from napari_voxelwise.progress import Progress, silent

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


def gather(
    series: Series,
    mask: Array,
    volumes: Array,
    pool: Pool,
    progress: Progress = silent,
    valid: Array | None = None,
    keep: Array | None = None,
    exact: bool = False,
) -> Curves:
    """The curves of a boolean (x, y, z) `mask`, from the `volumes` (boolean) to be used.

    Images where `valid` (slices, volumes) is false are left out. Voxels without signal are
    dropped, unless they are among the ascending flat indices `keep`. With `exact`, the scale is
    a power of two, so that not even a curve's rounding depends on the other voxels.
    """
    axes = grid_axes(series)
    signal, mask = series.signal.transpose(*axes, 3), mask.transpose(axes)
    b_values, group = group_by_b(series.b_values, volumes)
    voxels = np.flatnonzero(mask)
    size, scale = (len(voxels), len(b_values)), _scale(signal, mask, group)
    curves = Curves(
        b_values,
        mean=np.zeros(size, np.float32),
        count=np.zeros(size, np.uint16),
        within_ss=np.zeros((size[0], size[1] if volumes.sum() > size[1] else 0), np.float32),
        scale=2.0 ** round(np.log2(scale)) if exact else scale,
        voxels=voxels,
        shape=mask.shape,
        spacing=voxel_size(series.affine)[list(axes)],
    )
    has_signal = np.empty(len(voxels), bool)

    def average(batch: slice) -> int:
        part = curves.of(batch)
        place = np.unravel_index(part.voxels, part.shape)
        values = np.ascontiguousarray(signal[place], float)
        invalid = drop_invalid(values, series)
        if valid is not None:
            values[~valid[place[0]]] = np.nan
        results = part.mean, part.count, part.within_ss, has_signal[batch]
        _average_repeats(values, group, b_values, part.scale, *results)
        return invalid

    invalid = pool.map(average, batches(len(voxels), BATCH), progress, "Reading the voxels")
    curves = replace(curves, notes=invalid_notes(sum(invalid), len(voxels)))
    if keep is not None:
        has_signal[np.searchsorted(voxels, keep)] = True
    if curves.count.sum(dtype=np.int64) == len(curves) * volumes.sum():
        # Nothing is missing, so one row serves all voxels.
        curves = replace(curves, count=np.broadcast_to(curves.count[0].copy(), size))
    return curves if has_signal.all() else curves.of(has_signal)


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
    _average_repeats(np.ascontiguousarray(values, float), group, b_values, 1.0, *results)
    return results


def drop_invalid(values: Array, series: Series) -> int:
    """Make NaN those of the series' `values` (n, volumes) that cannot be signal.

    Those are zeros amid signal, clipped values and wrapped ones. Returns the number of voxels that
    lost a sample.
    """
    return int(_drop_invalid(values, series.b_values.copy(), *astuple(series.sample_range)))


def invalid_notes(invalid: int, voxels: int) -> tuple[str, ...]:
    """The sentence on `drop_invalid`'s count, if it is worth one."""
    if invalid <= NOTEWORTHY * voxels:
        return ()
    return (
        f"In {invalid:,} of {voxels:,} voxels, samples that cannot be signal (zero-filled, clipped "
        "or wrapped around) were left out.",
    )


def _scale(signal: Array, mask: Array, group: Array) -> float:
    """The mean signal at the lowest b that has any. It makes the priors free of intensity units."""
    for column in range(group.max() + 1):
        values = np.concatenate([signal[..., k][mask] for k in np.flatnonzero(group == column)])
        values = values[(values > 0) & (values < np.inf)]
        if len(values):
            typical = float(np.quantile(values[:: len(values) // 1000 + 1], 0.5, method="lower"))
            return float(values[values / np.float64(ABSURD) < typical].mean(dtype=float))
    return 1.0


@kernel("i8(f8[:,::1], f8[::1], f8, b1, f8)")
def _drop_invalid(
    values: Array,
    b_values: Array,
    largest: float,
    clipped: bool,
    period: float,
) -> int:
    descending, affected = np.argsort(-b_values), 0
    for voxel in range(len(values)):
        lowest, highest, faintest = np.inf, 0.0, np.inf
        for volume in range(len(b_values)):
            value = values[voxel, volume]
            lowest = value if value < lowest else lowest
            highest = value if value > highest else highest
            faintest = value if 0 < value < faintest else faintest
        if not highest or (lowest > 0 and highest < largest and not period):
            continue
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


@numba.njit(inline="always")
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
            product += np.sqrt(within_ss[k] * (count[k] - 1)) * effect
            norm += (count[k] - 1) * effect**2
            total += within_ss[k]
            strongest = max(strongest, effect)
    if product <= 0 or product**2 <= ISOTROPIC * norm * total:
        return 0.0, 0.0
    noise, weights = 0.0, 0.0
    for k in range(len(b_values)):
        if count[k] > 1:
            weight = ((b_values[k] * mean[k] / strongest) ** 2 + 0.001) ** -2
            noise += weight * within_ss[k]
            weights += weight * (count[k] - 1)
    explained = product**2 / (norm * total)
    return min((explained - ISOTROPIC) / (ANISOTROPIC - ISOTROPIC), 1.0), noise / weights


@kernel("void(f8[:,::1], i8[::1], f8[::1], f8, f4[:,::1], u2[:,::1], f4[:,::1], b1[::1])")
def _average_repeats(
    values: Array,
    group: Array,
    b_values: Array,
    scale: float,
    mean: Array,
    count: Array,
    within_ss: Array,
    has_signal: Array,
) -> None:
    """Reduce `values` (voxels, volumes) / `scale` to the fields of `Curves`, which start at zero.

    `group` gives each volume's column, or -1 to leave it out. Values that are not finite are
    left out too. Directions of anisotropic tissue get their geometric mean, which decays with the
    mean diffusivity; their arithmetic mean has two rates, and would read as perfusion.
    """
    columns, repeated = mean.shape[1], within_ss.shape[1] > 0
    total, squares, logs = np.empty(columns), np.empty(columns), np.empty(columns)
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
                if repeated:
                    within_ss[voxel, k] = max(squares[k] - first * total[k], 0.0)
        has_signal[voxel] = measured > 1 and (first > 0 or overall > 0)
        if not repeated:
            continue
        share, noise = _anisotropy(b_values, mean[voxel], count[voxel], within_ss[voxel])
        if not share:
            continue
        logs[:] = 0
        for volume in range(len(group)):
            value, k = values[voxel, volume] * (1 / scale), group[volume]
            if k >= 0 and abs(value) < ABSURD and mean[voxel, k] > 0:
                logs[k] += np.log(max(value / mean[voxel, k], DECAYED))
        for k in range(columns):
            if count[voxel, k] >= FEWEST_DIRECTIONS and b_values[k] > 0:
                mean[voxel, k] *= np.exp(share * min(logs[k] / count[voxel, k], 0.0))
                excess = within_ss[voxel, k] - noise * (count[voxel, k] - 1)
                within_ss[voxel, k] -= share * max(excess, 0.0)
