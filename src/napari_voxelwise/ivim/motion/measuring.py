"""The in-plane motion and eddy-current distortion of a series' images.

Each slice of each volume has a shift from the same slice at the lowest b-value, where ROIs are
usually drawn. Each volume has one strain (scaling and shear), since its gradients are the same in
every slice. Whatever is not clearly there is taken as zero, because interpolation blurs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

import numpy as np

from napari_voxelwise import compiled, geometry
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.ivim.models.base import JITTER, nominal_b_values
from napari_voxelwise.ivim.motion import resampling
from napari_voxelwise.ivim.motion.resampling import resample
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

# All in voxels.
NOTICEABLE = 0.5  # worth telling the user
STILL = 0.25  # a slice with no larger displacement has not moved
NEGLIGIBLE = 0.15  # not worth an interpolation, even in a slice that has moved
VAGUE = 0.2  # a match with a larger standard error may be one with noise
UNCERTAIN = 0.3  # a larger standard error makes a displacement useless
SMALLEST_IMAGE, SMALLEST_STRAINED = 16, 48
MATCHED_SIZE = 96  # images of twice this size or more are binned: they are mostly interpolated

CHECKED_SLICES, SLICES_AT_ONCE = 3, 10
MEASURING = "Measuring motion"
# A strain is stated as the displacement that it causes this share of the image from the centre.
BODY_RADIUS = 0.4
# A correction must leave at most this share of the residual sum of squares. Strains must do better
# than shifts alone by more, since a small gain can come from following contrast in noisy images.
MEASURABLY, MEASURABLY_STRAINED = 0.99, 0.97
# Across a larger step from the lowest b, fluid that vanishes around an organ passes for scaling.
LARGEST_B_STEP = 500


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each image lies: `shifts` is (slices, n, 2), in voxels along the two in-plane axes.

    `strains` (n, 2, 2) scale and shear each volume about the centre of its plane of `size` voxels.
    `measured` (slices, n) is false where an image had too little structure to tell. `pixel` is the
    in-plane voxel size in mm.
    """

    shifts: Array
    strains: Array
    measured: Array
    pixel: Array
    size: Array

    @property
    def voxels(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return self._largest(np.ones(2))

    @property
    def millimetres(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return self._largest(self.pixel)

    @property
    def noticeable(self) -> bool:
        return bool(self.voxels.max() >= NOTICEABLE)

    def finding(self) -> str:
        """What was found, in a sentence or two."""
        if not self.measured.any():
            return "The images have too little structure to measure motion."
        found = "No volume is displaced in plane by half a voxel or more."
        if self.noticeable:
            found = f"Motion: {self.extent(NOTICEABLE, 'displaced')}, which can bias the maps."
        if count := (~self.measured.any(axis=0)).sum():
            found += f" {count} of the volumes had too little structure to measure."
        return found

    def extent(self, threshold: float, verb: str) -> str:
        """Such as "3 of 10 volumes were moved by up to 1.2 voxels (2.4 mm)"."""
        count = (self.voxels > threshold).sum()
        return (
            f"{count} of {len(self.voxels)} volumes {'was' if count == 1 else 'were'} {verb} by "
            f"up to {self.voxels.max():.1f} voxels ({self.millimetres.max():.1f} mm)"
        )

    def _largest(self, unit: Array) -> Array:
        strained = np.linalg.norm(self.strains * self.size * unit[:, None], 2, axis=(1, 2))
        return np.linalg.norm(self.shifts * unit, axis=2).max(axis=0) + BODY_RADIUS * strained


def estimate(
    series: Series, threads: int | None = None, progress: Progress = silent, quick: bool = False
) -> Motion:
    """Measure every slice, or with `quick` a few, which is enough to notice motion."""
    compiled.load(resampling.__name__, progress=progress)
    slices, b_values = slices_of(series.signal, series.slice_axis), series.b_values
    factor = bin_factor(slices)
    few = sorted(set(np.linspace(0, len(slices), CHECKED_SLICES + 2)[1:-1].astype(int).tolist()))
    wanted = few if quick else range(len(slices))
    strains, found = np.zeros((len(b_values), 2, 2)), dict[int, Array]()

    def shifts_of(chosen: Sequence[int], strains: Array) -> dict[int, Array]:
        images = [binned(slices[index], factor) for index in chosen]
        return dict(zip(chosen, factor * _shifts(images, b_values, strains, factor), strict=True))

    def attempt(strains: Array) -> tuple[dict[int, Array], float]:
        """The few slices' shifts beside these strains, and the residual that both leave."""
        found = shifts_of(few, strains)
        sums = [
            residuals(binned(slices[k], factor), b_values, strains, np.nan_to_num(each) / factor)
            for k, each in found.items()
        ]
        return found, float(np.sum(sums))

    with Pool(threads) as pool:
        progress(0, MEASURING)
        if not quick and (proposed := _strains(slices, few, b_values, factor)).any():
            told = part(progress, 0.1, 0.2)
            (found, before), (other, after) = pool.map(
                attempt, [strains, proposed], told, MEASURING
            )
            if after < MEASURABLY_STRAINED * before:
                found, strains = other, proposed
        rest = [index for index in wanted if index not in found]
        count = 2 * math.ceil(len(rest) / (2 * SLICES_AT_ONCE))  # even, for two cores
        groups = [rest[first::count] for first in range(min(count, len(rest)))]
        work = partial(shifts_of, strains=strains)
        for some in pool.map(work, groups, part(progress, 0.2, 1), MEASURING):
            found |= some
    shifts = np.array([found[index] for index in sorted(found)])
    measured = np.isfinite(shifts[..., 0])
    for volume in np.flatnonzero(measured.any(axis=0)):
        # Featureless slices follow the rest of their volume, if that moved as one.
        known = shifts[measured[:, volume], volume]
        common = np.median(known, axis=0)
        if len(known) > 1 and np.median(np.linalg.norm(known - common, axis=1)) < STILL:
            shifts[~measured[:, volume], volume] = common
    pixel = np.delete(geometry.voxel_size(series.affine), series.slice_axis)
    return Motion(np.nan_to_num(shifts), strains, measured, pixel, np.array(slices.shape[2:]))


def slices_of(signal: Array, slice_axis: int) -> Array:
    """A (slices, n, u, v) view."""
    return np.moveaxis(signal, (slice_axis, 3), (0, 1))


def bin_factor(images: Array) -> int:
    return max(min(images.shape[-2:]) // MATCHED_SIZE, 1)


def binned(images: Array, factor: int) -> Array:
    """Means over squares of `factor` voxels of images (n, u, v); missing values count as zero."""
    rows, columns = (size // factor * factor for size in images.shape[1:])
    images = reduce(np.add, (images[:, i:rows:factor] for i in range(factor)))
    images = reduce(np.add, (images[..., j:columns:factor] for j in range(factor)))
    return np.ascontiguousarray(np.where(np.isfinite(images), images, 0), np.float32) / factor**2


def move(images: Array, strains: Array, shifts: Array) -> Array:
    """Images (n, u, v), changed in place: their `strains` (n, 2, 2) and `shifts` (n, 2) undone."""
    for index in np.flatnonzero(strains.any(axis=(1, 2)) | shifts.any(axis=1)):
        image = resample(images[index], strains[index], shifts[index])
        np.maximum(image, np.fmin.reduce(images[index], None), out=images[index])
    return images


def residuals(images: Array, b_values: Array, strains: Array, shifts: Array) -> Array:
    """Each volume's sum of squares (n,) about smooth decays, once the images (n, u, v) are moved.

    The images are blurred first, or interpolation would lower the residual by smoothing noise. The
    border, where anatomy enters and leaves, is left out.
    """
    along, across = map(_blur, images.shape[1:])
    curves = (along @ move(images.copy(), strains, shifts) @ across.T).reshape(len(images), -1)
    shapes = _decay_shapes(tuple(b_values))
    return ((curves - shapes.T @ (shapes @ curves)) ** 2).sum(axis=1)


@lru_cache(4)
def _blur(size: int) -> Array:
    """The matrix that blurs a line, and keeps every other voxel away from its ends."""
    centres = np.arange(size // 10, size - size // 10, 2)
    return np.exp(-0.5 * ((centres[:, None] - np.arange(size)) / 1.2) ** 2).round(4).astype("f4")


@lru_cache(4)
def _decay_shapes(b_values: tuple[float, ...]) -> Array:
    """Up to three orthonormal curves (k, n) that span the decays of tissue."""
    b = np.array(b_values)
    tissues = np.stack(np.meshgrid([3e-4, 1e-3, 2e-3, 3e-3], [0, 0.3], [0.01, 0.1]), axis=-1)
    shapes = np.linalg.svd(IVIM.decay(b, tissues.reshape(-1, 3)), full_matrices=False)[2]
    return shapes[: np.clip(len(nominal_b_values(b)) - 1, 1, 3)]


def _shifts(slices: Sequence[Array], b_values: Array, strains: Array, factor: int) -> Array:
    """(s, n, 2) of binned slices, each (n, u, v); NaN where they cannot be measured."""
    from napari_voxelwise.ivim.motion.alignment import align  # slow to import

    count, *size = slices[0].shape
    if count < 2 or min(size) < SMALLEST_IMAGE:
        return np.full((len(slices), count, 2), np.nan)
    order = np.argsort(b_values, kind="stable")
    images = np.array([move(each, strains, np.zeros((count, 2)))[order] for each in slices])
    shifts, errors = (each[:, np.argsort(order)] for each in align(images, NEGLIGIBLE / factor)[:2])
    judge = partial(_clear_shifts, b_values=b_values, strained=bool(strains.any()), factor=factor)
    return np.array([*map(judge, shifts, errors)])


def _clear_shifts(
    shifts: Array, errors: Array, b_values: Array, strained: bool, factor: int
) -> Array:
    """One slice's shifts (n, 2) from its lowest b: zero where they are not clearly more."""
    unknown = np.full_like(shifts, np.nan)
    measured = errors < UNCERTAIN
    if measured.sum() < 2:
        return unknown
    convincing = _disagree(shifts[measured], errors[measured]) or strained
    reference = measured & (b_values == b_values.min())
    if not reference.any():
        reference = measured
    shifts -= np.median(shifts[reference], axis=0)
    errors = np.hypot(errors, np.median(errors[reference]) / np.sqrt(reference.sum()))
    distance = np.linalg.norm(shifts, axis=1)
    far = measured & (distance > np.maximum(STILL / factor, 4 * errors))
    clear = convincing & far.any() & (distance > np.maximum(NEGLIGIBLE / factor, 2 * errors))
    return np.where(measured[:, None], shifts * clear[:, None], unknown)


def _disagree(shifts: Array, errors: Array) -> bool:
    """Whether images lie clearly apart. One vague match is not enough: noise can make it."""
    best = errors.argmin()
    apart = np.linalg.norm(shifts - shifts[best], axis=1) > 6 * np.hypot(errors, errors[best])
    return bool((apart & (errors < VAGUE)).any() or apart.sum() > 1)


def _strains(slices: Array, chosen: list[int], b_values: Array, factor: int) -> Array:
    """(n, 2, 2) from the lowest b, by the `chosen` slices together; zero unless clearly more."""
    from napari_voxelwise.ivim.motion.alignment import align

    none = np.zeros((len(b_values), 2, 2))
    if len(b_values) < 2 or min(slices.shape[2:]) < SMALLEST_STRAINED:
        return none
    order = np.argsort(b_values, kind="stable")
    b = b_values[order]
    lowest = frame_b = b <= b[0] + 0.5
    if not lowest.all() and (following := b[~lowest][0]) > b[0] + LARGEST_B_STEP:
        # Only the differences between that b-value's directions can be told.
        frame_b = ~lowest & (b <= following * (1 + 2 * JITTER))

    def from_frame(strains: Array, errors: Array) -> tuple[Array, Array]:
        reference = frame_b & np.isfinite(errors[:, 0, 0])
        if not reference.any():
            return none, none
        frame = np.linalg.inv(np.eye(2) + np.median(strains[reference], axis=0))
        variance = errors**2 + np.median(errors[reference] ** 2, axis=0) / reference.sum()
        return (np.eye(2) + strains) @ frame - np.eye(2), 1 / (variance + 1e-10)

    images = np.array([binned(slices[index], factor)[order] for index in chosen])
    found, weights = np.array([*map(from_frame, *align(images, 0, strained=True)[2:])]).swapaxes(
        0, 1
    )
    precision = weights.sum(axis=0) + 1e-10
    strains = (found * weights).sum(axis=0) / precision
    # Eddy currents displace along the phase-encoding axis alone, so each axis is judged apart.
    reach = np.linalg.norm(strains * BODY_RADIUS * np.array(slices.shape[2:]), axis=2)
    z = np.linalg.norm(strains * np.sqrt(precision), axis=2)
    distorted = ((reach > NOTICEABLE) & (z > 5))[~lowest].any(axis=0)
    clear = distorted & (reach > NEGLIGIBLE) & (z > 2) & ~lowest[:, None]
    return (strains * clear[..., None])[np.argsort(order)]
