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
from napari_voxelwise.ivim.body import find_body
from napari_voxelwise.ivim.samples import SampleRange, sample_range, unwrapped
from napari_voxelwise.parallel import Pool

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
        axes = sorted(range(3), key=lambda a: (a != self.slice_axis, -abs(self.signal.strides[a])))
        with Pool() as pool:
            body = find_body(self.signal.transpose(*axes, 3), self.b_values, pool)
        if not body.any():
            raise InputError("The series has no signal: no voxel stands out at the low b-values.")
        body.flags.writeable = False
        return body.transpose(np.argsort(axes))

    def checked_mask(self, mask: ArrayLike) -> Array:
        """Boolean (x, y, z): the non-zero voxels of a mask that must fit and not be empty."""
        mask = np.asarray(mask)
        if mask.shape != self.shape:
            raise InputError(f"The mask has shape {mask.shape}, but the series has {self.shape}.")
        inside = mask if mask.dtype == bool else (mask > 0) | (mask < 0)
        if not inside.any():
            raise InputError("The ROI is empty: there is no voxel to fit.")
        return inside

    def noting(self, *facts: Fact) -> Self:
        """The same series with more facts, whose sentences join the notes."""
        notes = dict.fromkeys((*self.notes, *(fact.text for fact in facts)))
        return replace(self, notes=tuple(notes), facts=tuple(dict.fromkeys((*self.facts, *facts))))


def body_mask(series: Series) -> Array:
    """Boolean (x, y, z): the body, without the air around it."""
    return series.body.copy(order="K")
