"""Finding and undoing in-plane motion between the volumes of a series.

Each slice of each volume gets one translation, onto the same slice at the lowest b-value, where
ROIs are usually drawn. Interpolation blurs, so an image is left alone unless it clearly moved.
"""

from dataclasses import dataclass, replace

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

# All in voxels.
NOTICEABLE = 0.5  # worth telling the user
STILL = 0.25  # a slice with no larger displacement has not moved
NEGLIGIBLE = 0.15  # not worth an interpolation, even in a slice that has moved
VAGUE = 0.2  # a match with a larger standard error may be one with noise
UNCERTAIN = 0.3  # a larger standard error makes a displacement useless
SMALLEST_IMAGE = 16

CHECKED_SLICES = 3


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each image lies: `shifts` is (slices, n, 2), in voxels along the two in-plane axes.

    `measured` (slices, n) is false where an image had too little structure to tell. `pixel` is the
    in-plane voxel size in mm.
    """

    shifts: Array
    measured: Array
    pixel: Array

    @property
    def voxels(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return np.linalg.norm(self.shifts, axis=2).max(axis=0)

    @property
    def millimetres(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return np.linalg.norm(self.shifts * self.pixel, axis=2).max(axis=0)

    @property
    def noticeable(self) -> bool:
        return bool(self.voxels.max() >= NOTICEABLE)

    def finding(self) -> str:
        """What was found, in a sentence or two."""
        if not self.measured.any():
            return "The images have too little structure to measure motion."
        found = "No volume is displaced in plane by half a voxel or more."
        if self.noticeable:
            found = f"Motion: {self._extent(NOTICEABLE, 'displaced')}, which can bias the maps."
        return found + self._unmeasured()

    def correction(self) -> str:
        """What `register` does with this, in a sentence or two."""
        done = "In-plane registration found no motion and changed nothing."
        if self.shifts.any():
            done = f"Registered in plane: {self._extent(NEGLIGIBLE, 'translated')}."
        return done + self._unmeasured()

    def _unmeasured(self) -> str:
        count = (~self.measured.any(axis=0)).sum()
        return f" {count} of the volumes had too little structure to measure." if count else ""

    def _extent(self, threshold: float, verb: str) -> str:
        count = (self.voxels >= threshold).sum()
        return (
            f"{count} of {len(self.voxels)} volumes {'was' if count == 1 else 'were'} {verb} by "
            f"up to {self.voxels.max():.1f} voxels ({self.millimetres.max():.1f} mm)"
        )


def estimate(
    series: Series, threads: int | None = None, progress: Progress = silent, quick: bool = False
) -> Motion:
    """Measure every slice, or with `quick` a few, which is enough to notice motion."""
    slices = _slices(series.signal, series.slice_axis)
    chosen = list(range(len(slices)))
    if quick:
        chosen = sorted(set(np.linspace(0, len(slices), CHECKED_SLICES + 2)[1:-1].astype(int)))
    with Pool(threads) as pool:
        found = pool.map(
            lambda index: _measure(slices[index], series.b_values, quick),
            chosen,
            progress,
            "Measuring motion",
        )
    shifts = np.array(found)
    measured = np.isfinite(shifts[..., 0])
    for volume in np.flatnonzero(measured.any(axis=0)):
        # Featureless slices follow the rest of their volume, if that moved as one.
        known = shifts[measured[:, volume], volume]
        common = np.median(known, axis=0)
        if len(known) > 1 and np.median(np.linalg.norm(known - common, axis=1)) < STILL:
            shifts[~measured[:, volume], volume] = common
    pixel = np.delete(geometry.voxel_size(series.affine), series.slice_axis)
    return Motion(np.nan_to_num(shifts), measured, pixel)


def register(
    series: Series, motion: Motion, threads: int | None = None, progress: Progress = silent
) -> Series:
    """The series with `motion`, measured on every slice, undone, and a note that says so."""
    signal = series.signal.copy(order="K") if motion.shifts.any() else series.signal
    slices = _slices(signal, series.slice_axis)

    def move(place: Array) -> None:
        index = tuple(place)
        slices[index] = _translated(slices[index], -motion.shifts[index])

    with Pool(threads) as pool:
        pool.map(move, list(np.argwhere(motion.shifts.any(axis=2))), progress, "Registering")
    return replace(series, signal=signal, notes=(*series.notes, motion.correction()))


def correct(series: Series, threads: int | None = None, progress: Progress = silent) -> Series:
    """Estimate and register. Still data come back unchanged."""
    motion = estimate(series, threads, part(progress, 0, 0.5))
    return register(series, motion, threads, part(progress, 0.5, 1))


def warning(series: Series) -> str | None:
    """A sentence if a quick check finds displaced volumes."""
    motion = estimate(series, quick=True)
    return motion.finding() if motion.noticeable else None


def _slices(signal: Array, slice_axis: int) -> Array:
    """A (slices, n, u, v) view."""
    return np.moveaxis(signal, (slice_axis, 3), (0, 1))


def _measure(images: Array, b_values: Array, quick: bool) -> Array:
    """Displacements (n, 2): zero where not clearly more, NaN where they cannot be measured."""
    from napari_voxelwise.ivim.alignment import displacements  # slow to import

    unknown = np.full((len(images), 2), np.nan)
    if len(images) < 2 or min(images.shape[1:]) < SMALLEST_IMAGE:
        return unknown
    order = np.argsort(b_values, kind="stable")
    found = displacements(np.where(np.isfinite(images), images, 0)[order], STILL if quick else 0)
    shifts, errors = (values[np.argsort(order)] for values in found)
    measured = errors < UNCERTAIN
    if measured.sum() < 2:
        return unknown
    convincing = _disagree(shifts[measured], errors[measured])
    reference = measured & (b_values == b_values.min())
    if not reference.any():
        reference = measured
    shifts -= np.median(shifts[reference], axis=0)
    errors = np.hypot(errors, np.median(errors[reference]) / np.sqrt(reference.sum()))
    distance = np.linalg.norm(shifts, axis=1)
    slice_moved = convincing & (measured & (distance > np.maximum(STILL, 4 * errors))).any()
    moved = slice_moved & (distance > np.maximum(NEGLIGIBLE, 2 * errors))
    return np.where(measured[:, None], shifts * moved[:, None], unknown)


def _disagree(shifts: Array, errors: Array) -> bool:
    """Whether images lie apart beyond doubt. One vague match is not enough: noise can make it."""
    best = errors.argmin()
    apart = np.linalg.norm(shifts - shifts[best], axis=1) > 6 * np.hypot(errors, errors[best])
    return bool((apart & (errors < VAGUE)).any() or apart.sum() > 1)


def _translated(image: Array, shift: Array) -> Array:
    """Cubic splines keep the noise level nearly alike in moved and unmoved volumes."""
    from scipy import ndimage

    valid = np.isfinite(image)
    known = np.where(valid, image, 0)
    moved = np.maximum(ndimage.shift(known, shift, mode="nearest"), known.min())
    if not valid.all():
        moved[ndimage.shift(valid.astype(float), shift, order=1, mode="nearest") < 0.999] = np.nan
    return moved
