"""What the readers of series return, whatever the format, and joining several into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.geometry import Array, Image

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
    """Whose images these are, and a (file, frame from 0) for each slice of the grid."""

    slices: tuple[tuple[Path, int], ...]
    frame_of_reference: str
    patient: tuple[str, str]
    repetition_time: float = 0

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


@dataclass(frozen=True, eq=False)
class Stack:
    """An (x, y, z, n) image and its n volumes. `notes` never name a patient or a path."""

    image: Image
    volumes: tuple[Volume, ...]
    notes: tuple[str, ...] = ()
    dicom: DicomSource | None = field(default=None, repr=False)


def as_stack(image: Image, volumes: Sequence[Volume] | None = None) -> Stack:
    """A 3D or 4D image as a stack; without `volumes`, one whose b-values are not known."""
    data = image.data.reshape(*image.data.shape[:3], -1, order="A")
    volumes = volumes or [Volume(None)] * data.shape[3]
    return Stack(Image(data, image.affine), set_aside(volumes))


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


def join(stacks: Sequence[Stack], names: Sequence[str]) -> Stack:
    """One stack of several that were acquired alike. `names` are for messages."""
    first, *others = stacks
    if not others:
        return first
    for name, stack in zip(names[1:], others, strict=True):
        if difference := _difference(first, stack):
            raise InputError(f"{name} cannot be joined to {names[0]}: they differ in {difference}.")
    volumes = [volume for stack in stacks for volume in stack.volumes]
    files.check_size((*first.image.data.shape[:3], len(volumes)), "The joined series")
    data = np.concatenate([stack.image.data.T for stack in stacks]).T
    notes = (
        *dict.fromkeys(note for stack in stacks for note in stack.notes),
        f"{len(stacks)} series were joined, which assumes that the scanner kept its gain.",
    )
    return Stack(Image(data, first.image.affine), set_aside(volumes), notes, first.dicom)


def _difference(one: Stack, other: Stack) -> str:
    if one.dicom and other.dicom:
        if one.dicom.patient != other.dicom.patient:
            return "patient"
        if one.dicom.frame_of_reference != other.dicom.frame_of_reference:
            return "frame of reference"
    shape = one.image.data.shape[:3]
    if shape != other.image.data.shape[:3]:
        return "geometry (matrix size or number of slices)"
    drift = np.abs(np.linalg.inv(one.image.affine) @ other.image.affine - np.eye(4))
    if (drift @ [*shape, 1]).max() > 0.25:  # voxels, at the far corner
        return "geometry (position, orientation or voxel size)"
    times = [("echo time (TE)", one.volumes[0].echo_time, other.volumes[0].echo_time)]
    if one.dicom and other.dicom:
        pair = (one.dicom.repetition_time, other.dicom.repetition_time)
        times.append(("repetition time (TR)", *pair))
    for what, first, second in times:
        if abs(first - second) > max(SAME_TIME, first / 200):
            return f"{what}, {second:g} and {first:g} ms"
    return ""


# What the readers of masks return, whatever the format.

MAX_SEGMENTS = 255


@dataclass(frozen=True, eq=False)
class Segment:
    """The voxels of a 3D `image` that equal `label`. Segments may share an image."""

    image: Image
    label: int
    name: str | None = None
    colour: str | None = None


def split_labels(image: Image, name: str) -> list[Segment]:
    """A segment for each label of each volume. Fractions count as inside from one half."""
    volumes = np.moveaxis(image.data.reshape(*image.data.shape[:3], -1), 3, 0)
    segments = []
    for volume in volumes:
        labels = Image(_whole_numbers(volume, name), image.affine)
        values = np.unique(labels.data[labels.data != 0])
        segments += [Segment(labels, int(value)) for value in values[: MAX_SEGMENTS + 1]]
        if len(segments) > MAX_SEGMENTS:
            raise InputError(
                f"{name} has more than {MAX_SEGMENTS} different values: it is an image, not a mask."
            )
    return segments


def hex_colour(red: float, green: float, blue: float) -> str:
    """#rrggbb of components from 0 to 1."""
    return "#" + "".join(f"{round(255 * min(max(part, 0), 1)):02x}" for part in (red, green, blue))


def _whole_numbers(volume: Array, name: str) -> Array:
    if volume.dtype.kind in "biu":
        return volume
    volume = np.nan_to_num(volume.real, posinf=0, neginf=0)
    rounded = np.floor(volume + 0.5)
    largest = np.abs(rounded).max()
    if largest >= 2**31 or (largest > 1 and np.abs(volume - rounded).max() > 0.05):
        raise InputError(f"{name} holds values that are not labels: it is an image, not a mask.")
    return rounded.astype(np.int32)
