"""Undoing a series' motion, in the slices where that lowers the residual."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from napari_voxelwise import compiled
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import curves
from napari_voxelwise.ivim.motion import measuring, resampling
from napari_voxelwise.ivim.motion.measuring import Motion, estimate, slices_of
from napari_voxelwise.ivim.series import Fact, FactKind, Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

KERNELS = resampling.__name__, curves.__name__


@dataclass(frozen=True, eq=False)
class CorrectedSeries(Series):
    """A series after `correct`, with the `motion` that was found, whether undone or not."""

    motion: Motion = field(kw_only=True, repr=False)


def correct(
    series: Series, threads: int | None = None, progress: Progress = silent
) -> CorrectedSeries:
    """Measure motion and eddy currents, and undo them where that measurably lowers the residual.

    The result is `registered` if any image was moved; otherwise it shares the signal of `series`,
    which never changes. Its facts say what was done, and what motion is left.
    """
    motion = estimate(series, threads, part(progress, 0, 0.7))
    source, b_values = slices_of(series.signal, series.slice_axis), series.b_values
    strained = motion.strains.any(axis=(1, 2))
    factor = measuring.bin_factor(source)

    def residuals(index: int) -> tuple[float, float]:
        """Before and after, in the images that would be moved."""
        shifts = motion.shifts[index] / factor
        if not (chosen := strained | shifts.any(axis=1)).any():
            return 0, 0
        images = measuring.binned(source[index], factor)
        before, after = (
            measuring.residuals(images, b_values, on * motion.strains, on * shifts) for on in (0, 1)
        )
        return before[chosen].sum(), before[chosen].sum() + (after - before).sum()

    with Pool(threads) as pool:
        checking, moving = part(progress, 0.7, 0.8), part(progress, 0.8, 1)
        found = pool.map(residuals, range(len(source)), checking, "Checking the correction")
        before, after = np.transpose(found)
        better = after < measuring.MEASURABLY * before
        signal = _moved(series, motion, better, pool, moving) if better.any() else series.signal
    facts = []
    if better.any():
        done = replace(motion, shifts=motion.shifts[better])
        text = f"Registered in plane: {done.extent(0, 'moved')}"
        text += ", with scaling and shear for eddy currents." if strained.any() else "."
        facts.append(Fact(FactKind.REGISTERED, text, _indices(done.voxels > 0)))
    left = replace(
        motion, shifts=motion.shifts * ~better[:, None, None], strains=motion.strains * 0
    )
    if left.noticeable:
        slices = (np.linalg.norm(left.shifts, axis=2) >= measuring.NOTICEABLE).any(axis=1).sum()
        text = (
            f"In {slices} of {len(source)} slices, images seem displaced by up to "
            f"{left.millimetres.max():.1f} mm, but moving them does not lower the residual."
        )
        facts.append(Fact(FactKind.MOTION, text, _indices(left.voxels >= measuring.NOTICEABLE)))
    kept = {each.name: getattr(series, each.name) for each in fields(Series)}
    kept["signal"] = signal
    return CorrectedSeries(**kept, motion=motion).noting(*facts)


def uncorrected(series: Series, motion: Motion) -> Series:
    """The series as it is, with a warning among its facts if its `motion` is noticeable."""
    if not motion.noticeable:
        return series
    displaced = _indices(motion.voxels >= measuring.NOTICEABLE)
    return series.noting(Fact(FactKind.MOTION, motion.finding(), displaced))


def _moved(series: Series, motion: Motion, chosen: Array, pool: Pool, progress: Progress) -> Array:
    """The signal with the `chosen` slices moved."""
    compiled.load(curves.__name__, progress=progress)
    signal, ends = np.empty_like(series.signal), series.sample_range
    source, slices = (slices_of(each, series.slice_axis) for each in (series.signal, signal))

    def move(index: int) -> None:
        if not chosen[index]:
            slices[index] = source[index]
            return
        images = np.array(source[index], order="C")
        # Interpolation would disguise samples that cannot be signal, so they become missing first.
        flat = images.reshape(len(images), -1)
        suspects = (flat.min(axis=0) <= 0) | (flat.max(axis=0) >= ends.largest) | (ends.period > 0)
        suspects = np.flatnonzero(suspects & flat.any(axis=0))
        values = np.ascontiguousarray(flat[:, suspects].T, float)
        curves.drop_invalid(values, series)
        flat[:, suspects] = values.T
        slices[index] = measuring.move(images, motion.strains, motion.shifts[index])

    pool.map(move, range(len(slices)), progress, "Registering")
    return signal


def _indices(chosen: Array) -> tuple[int, ...]:
    return tuple(np.flatnonzero(chosen).tolist())
