"""A diffusion series."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.records import NO_METADATA, DicomSource, Metadata
from napari_voxelwise.geometry import Array, Shape
from napari_voxelwise.ivim.samples import SampleRange, sample_range, unwrapped

UNWRAPPED = "The brightest values had overflowed 16-bit integers, and were restored."


class FactKind(Enum):
    MOTION = auto()  # found, and not corrected
    REGISTERED = auto()
    VOLUMES_LEFT_OUT = auto()
    B_CORRECTED = auto()
    B_DOUBTFUL = auto()


@dataclass(frozen=True)
class Fact:
    """Something that holds for as long as a series is in use. `text` is for people only.

    `volumes` are the indices of those concerned: among all that were read for the table of
    volumes' kinds, and among the series' own for motion.
    """

    kind: FactKind
    text: str
    volumes: tuple[int, ...] = ()

    @property
    def warning(self) -> bool:
        """Whether it may make the estimates wrong."""
        return self.kind in (FactKind.MOTION, FactKind.B_DOUBTFUL)


@dataclass(frozen=True, eq=False)
class Series:
    """`signal` is (x, y, z, n), `b_values` (n,) in s/mm2, and `affine` maps voxels to RAS mm.

    `notes` are sentences on what was done to the data, such as corrected b-values. They go into
    every fit's record, so they never name a patient or a path. `facts` are those of them
    that a user should keep in view, as data.
    """

    signal: Array = field(repr=False)
    b_values: Array
    affine: Array
    notes: tuple[str, ...] = ()
    facts: tuple[Fact, ...] = field(default=(), kw_only=True)
    metadata: Metadata = field(default=NO_METADATA, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        signal = np.asarray(self.signal)
        b_values = np.asarray(self.b_values, float).ravel()
        affine = np.asarray(self.affine, float)
        if signal.ndim != 4 or not signal.size:
            raise InputError(
                "A diffusion series has four dimensions (x, y, z and one volume per b-value), "
                f"but this image has shape {signal.shape}."
            )
        if len(b_values) != signal.shape[3]:
            raise InputError(
                f"There are {len(b_values)} b-values, but the series has {signal.shape[3]} volumes."
            )
        if not (np.isfinite(b_values) & (b_values >= 0)).all():
            raise InputError("Every b-value must be a number, zero or more.")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
            raise InputError("The affine must be an invertible 4 x 4 matrix.")
        if np.iscomplexobj(signal):
            signal = np.abs(signal)
        if signal.dtype != np.float64:
            signal = signal.astype(np.float32, copy=False)
        if (restored := unwrapped(signal)) is not signal:
            object.__setattr__(self, "notes", (*self.notes, UNWRAPPED))
        object.__setattr__(self, "signal", restored)
        object.__setattr__(self, "b_values", b_values)
        object.__setattr__(self, "affine", affine)

    @property
    def shape(self) -> Shape:
        """(x, y, z)."""
        return self.signal.shape[:3]

    @property
    def dicom(self) -> DicomSource | None:
        """Its DICOM files, if it came from any."""
        return self.metadata.dicom

    @cached_property
    def slice_axis(self) -> int:
        """The voxel axis that crosses the acquired plane."""
        return geometry.slice_axis(self.shape, self.affine)

    @property
    def registered(self) -> bool:
        """Whether images were moved to correct motion."""
        return any(fact.kind is FactKind.REGISTERED for fact in self.facts)

    @cached_property
    def sample_range(self) -> SampleRange:
        return sample_range(self.signal)

    @cached_property
    def body(self) -> Array:
        """`body_mask`, read-only and found only once."""
        body = body_mask(self)
        body.flags.writeable = False
        return body

    def checked_mask(self, mask: ArrayLike) -> Array:
        """Boolean (x, y, z): the non-zero voxels of a mask that must fit and not be empty."""
        mask = np.asarray(mask)
        if mask.shape != self.shape:
            raise InputError(f"The mask has shape {mask.shape}, but the series has {self.shape}.")
        inside = mask if mask.dtype == bool else np.nan_to_num(mask) != 0
        if not inside.any():
            raise InputError("The ROI is empty: there is no voxel to fit.")
        return inside

    def noting(self, *facts: Fact) -> Self:
        """The same series with more facts, whose sentences join the notes."""
        notes = dict.fromkeys((*self.notes, *(fact.text for fact in facts)))
        return replace(self, notes=tuple(notes), facts=tuple(dict.fromkeys((*self.facts, *facts))))


# Telling the body from the air around it.

# As shares of the brightest tissue: ghosts lie below the first, and air never reaches the second.
FAINTEST_TISSUE, BRIGHTEST_AIR = 0.03, 0.25
SPECK_VOXELS = 20
# Tissue's signal falls with b by this many times the SD of that fall in a window of this side.
LEAST_DECAY, DECAY_WINDOW = 1.5, 5


def body_mask(series: Series) -> Array:
    """Boolean (x, y, z): the body, without the air around it."""
    body = _find_body(series.signal, series.b_values, series.slice_axis)
    if not body.any():
        raise InputError("The series has no signal: no voxel stands out at the low b-values.")
    return body


def _find_body(signal: Array, b_values: Array, slice_axis: int) -> Array:
    """Boolean (x, y, z): the voxels clearly above the noise floor.

    The floor is measured where the signal does not decay with b. A threshold on brightness alone
    would drop muscle and liver, and would split an image that has no air. In a series that was
    divided by its first image, the decay is all there is to go by.
    """
    from scipy import ndimage

    size = [1 if axis == slice_axis else 3 for axis in range(3)]
    order = np.argsort(b_values, kind="stable")
    few = max(1, len(order) // 3)
    low, high = _mean_image(signal, order[:few]), _mean_image(signal, order[-few:])
    if not (low > 0).any():
        return low > 0
    first = _mean_image(signal, np.flatnonzero(b_values == b_values.min()))
    if first.max() > 0 and first[first > 0].min() > 0.999 * first.max():
        ends = np.moveaxis(np.stack([low, high]) / (np.hypot(low, high) + 1e-30), slice_axis + 1, 0)
        inner = np.stack([find_decay(each) for each in ends], slice_axis)
        # The window leaves out a rim of half its side.
        return ndimage.maximum_filter(inner, np.array(size) * 2 - 1) & (low > 0)
    bright = np.quantile(low[low > 0], 0.98, method="lower")
    local_low, local_high = (
        ndimage.uniform_filter(image.clip(-bright, bright), size) for image in (low, high)
    )
    flat = (local_low <= local_high) & (low > 0) & (local_low < BRIGHTEST_AIR * bright)
    floor = np.median(local_low[flat]) if flat.mean() > 0.005 else 0
    threshold = np.clip(2 * floor, FAINTEST_TISSUE * bright, BRIGHTEST_AIR * bright)
    body = (low > threshold) & (local_low > threshold)

    in_plane = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(in_plane, slice_axis, 0)[::2] = False
    pieces, _ = ndimage.label(body, in_plane)
    voxels = np.bincount(pieces.ravel())
    body &= (voxels >= min(SPECK_VOXELS, voxels[1:].max(initial=0) / 10))[pieces]
    gaps, _ = ndimage.label(~body, in_plane)
    small = np.bincount(gaps.ravel()) < SPECK_VOXELS
    for axis in np.flatnonzero(np.array(size) > 1):
        small[gaps.take([0, -1], axis)] = False
    return body | small[gaps]


def find_decay(shapes: Array) -> Array:
    """Where the signal falls with b in all the voxels around; everywhere, if that is nowhere.

    `shapes` (m, rows, columns) are one slice's curves by ascending b, each divided by its length.
    """
    present, few = np.asarray(shapes.any(axis=0)), max(len(shapes) // 3, 1)
    decay = shapes[:few].sum(axis=0) - shapes[-few:].sum(axis=0)
    number, total, power = window_mean(np.stack([present, decay, decay**2]), DECAY_WINDOW)
    found = present & (total > 0) & (total**2 > LEAST_DECAY**2 * (power * number - total**2))
    return found if found.any() else present


def window_mean(images: Array, side: int) -> Array:
    """Over squares in the last two axes, with zeros beyond the edge."""
    from scipy import ndimage

    return ndimage.uniform_filter(images, side, axes=(-2, -1), mode="constant")


def _mean_image(signal: Array, volumes: Array) -> Array:
    total = np.zeros_like(signal[..., 0], float)
    count = np.zeros_like(total, np.uint16)
    for volume in volumes:
        finite = np.isfinite(signal[..., volume])
        total += np.where(finite, signal[..., volume], 0)
        count += finite
    return total / np.maximum(count, 1)
