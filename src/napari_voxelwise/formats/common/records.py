"""What the readers of series return, whatever the format."""

import datetime
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image, Shape
from napari_voxelwise.progress import Progress

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # and back
SAME_TIME = 0.6  # ms


@dataclass(frozen=True)
class Volume:
    """`b_value` is in s/mm2, or None if the file gives none; `source` is where it was found.

    `echo_time` is in ms, 0 if unknown. `set_aside` is why it is not fitted unless the user asks.
    """

    b_value: float | None
    source: str = ""
    echo_time: float = 0
    directional: bool = False
    isotropic: bool = False
    set_aside: str = ""


@dataclass(frozen=True, repr=False)
class DicomSource:
    """Whose images these are, their UIDs, and a (file, frame from 0) for each slice."""

    slices: tuple[tuple[Path, int], ...]
    frame_of_reference: str
    patient: tuple[str, str]
    repetition_time: float = 0
    study: str = ""
    series: tuple[str, ...] = ()

    def same_exam(self, other: "DicomSource | None") -> bool:
        """Whether positions in the two are known to be comparable."""
        if other is None:
            return False
        if self.frame_of_reference and other.frame_of_reference:
            return self.frame_of_reference == other.frame_of_reference
        return self.study == other.study

    def refuse_other(self, name: str, patient: tuple[str, str], frame_of_reference: str) -> None:
        """Refuse to lay `name` over these images if it is of another patient or examination."""
        # Tools respell names, so a name decides only where there is no ID.
        part = 0 if patient[0] and self.patient[0] else 1
        if patient[part] and self.patient[part] and patient[part] != self.patient[part]:
            raise InputError(f"{name} is of a different patient than the series.")
        if frame_of_reference and self.frame_of_reference not in ("", frame_of_reference):
            raise InputError(
                f"{name} has a different frame of reference than the series, "
                "so their positions cannot be compared."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Metadata:
    """What the files tell besides the signal. It may identify a patient, so it stays in memory.

    `scanner` is the maker, model and field strength, and `protocol` the name of the protocol.
    `placements` are the sform and the qform of a NIfTI file in which the two disagree.
    """

    date: datetime.date | None = None
    scanner: str = ""
    protocol: str = ""
    placements: tuple[Array, ...] = ()
    dicom: DicomSource | None = None


NO_METADATA = Metadata()


@dataclass(frozen=True, eq=False)
class Candidate:
    """A series as its headers describe it. It can be read, or has a `problem` that says why not.

    `key` is its DICOM series number or its file's name, unique among those found at `path`.
    `read` gives the (x, y, z, n) image of its n `volumes`. `computed` marks a scanner's map, or a
    computed or phase image. `other_b_values` are those of the fields that were not preferred, by
    their source. `notes` never name a patient or a path.
    """

    path: Path
    key: str
    name: str
    read: Callable[[Progress], Image] = field(repr=False)
    files: tuple[str, ...] = field(repr=False)
    volumes: tuple[Volume, ...] = field(default=(), repr=False)
    shape: Shape = ()
    affine: Array = field(default_factory=lambda: np.eye(4), repr=False)
    problem: str = ""
    computed: bool = False
    notes: tuple[str, ...] = ()
    other_b_values: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)
    metadata: Metadata = field(default=NO_METADATA, repr=False)

    @property
    def b_values(self) -> list[float]:
        """The distinct ones, ascending."""
        return sorted({volume.b_value for volume in self.volumes if volume.b_value is not None})

    @property
    def summary(self) -> str:
        """Its name, size and b-values."""
        parts = [self.name, " × ".join(map(str, self.shape))]
        if any(b_values := self.b_values):
            few = ", ".join(f"{b_value:g}" for b_value in b_values)
            many = f"{len(b_values)} b-values, {b_values[0]:g} to {b_values[-1]:g}"
            parts.append(f"b = {few}" if len(b_values) < 5 else many)
        return ", ".join(filter(None, parts))

    @property
    def label(self) -> str:
        """One line for a list on screen: the summary, after the exam's date."""
        date = self.metadata.date
        return f"{date}, {self.summary}" if date else self.summary

    def difference(self, other: "Candidate") -> str:
        """What keeps the two from being joined; empty if they were acquired alike."""
        mine, theirs = self.metadata.dicom, other.metadata.dicom
        times = [("echo time (TE)", self.volumes[0].echo_time, other.volumes[0].echo_time)]
        if mine and theirs:
            if mine.patient != theirs.patient:
                return "patient"
            if mine.frame_of_reference != theirs.frame_of_reference:
                return "frame of reference"
            if not mine.frame_of_reference and self.metadata.date != other.metadata.date:
                return "date"
            times.append(("repetition time (TR)", mine.repetition_time, theirs.repetition_time))
        if self.shape != other.shape:
            return "geometry (matrix size or number of slices)"
        drift = np.abs(np.linalg.inv(self.affine) @ other.affine - np.eye(4))
        if (drift @ [*self.shape, 1]).max() > 0.25:  # voxels, at the far corner
            return "geometry (position, orientation or voxel size)"
        for what, first, second in times:
            if abs(first - second) > max(SAME_TIME, first / 200):
                return f"{what}, {second:g} and {first:g} ms"
        return ""


def file_candidate(
    path: Path,
    read: Callable[[Path], Image],
    volumes: Sequence[Volume],
    shape: Shape,
    affine: Array,
    notes: Sequence[str] = (),
    metadata: Metadata = NO_METADATA,
) -> Candidate:
    """The series that is one file. `read` may give a 3D image."""

    def read_4d(progress: Progress) -> Image:
        image = read(path)
        return Image(image.data.reshape(*image.data.shape[:3], -1, order="A"), image.affine)

    described = Candidate(path, path.name, path.name, read_4d, (str(path),), set_aside(volumes))
    return replace(described, shape=shape, affine=affine, notes=tuple(notes), metadata=metadata)


def b_values_agree(some: Sequence[float], others: Sequence[float]) -> bool:
    """Within what rounding, and the weighting by the imaging gradients, can explain."""
    pairs = zip(some, others, strict=True)
    return all(abs(one - other) <= 5 + 0.04 * min(one, other) for one, other in pairs)


def scale_by_gradients(b_values: Sequence[float], squares: Sequence[float]) -> list[float]:
    """Each b-value times the squared length of its gradient vector, where that is short of 1.

    A zero vector marks a trace image, and leaves its b-value as it is.
    """
    pairs = zip(b_values, squares, strict=True)
    return [round(b * square, 1) if 1e-6 < square < 0.975 else b for b, square in pairs]


def parse_date(text: str) -> datetime.date | None:
    """Of text that starts with the year, month and day. Anonymisers leave anything there."""
    with suppress(ValueError):
        date = datetime.date.fromisoformat("".join(filter(str.isdigit, text))[:8])
        return date if date.year > 1900 else None
    return None


def scanner_name(maker: object, model: object, tesla: object) -> str:
    """Such as "SIEMENS Skyra 3 T". Any part may be missing."""
    strength = f"{tesla:.2g} T" if tesla and isinstance(tesla, int | float) else ""
    return " ".join(part for part in (maker, model, strength) if part and isinstance(part, str))


def set_aside(volumes: Sequence[Volume]) -> tuple[Volume, ...]:
    """Mark the volumes that would bias a fit: a mean of other volumes, or another echo time."""
    directional = {round(volume.b_value or 0) for volume in volumes if volume.directional} - {0}
    times = Counter(round(volume.echo_time, 1) for volume in volumes)
    usual = max(sorted(times), key=times.__getitem__)

    def reason(volume: Volume) -> str:
        if volume.isotropic and round(volume.b_value or 0) in directional:
            return "the scanner's mean of the directional volumes"
        if abs(volume.echo_time - usual) > SAME_TIME:
            return f"echo time {volume.echo_time:g} ms, not {usual:g} ms"
        return ""

    return tuple(replace(volume, set_aside=reason(volume)) for volume in volumes)
