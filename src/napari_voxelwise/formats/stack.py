"""What the readers of diffusion series return, whatever the format."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_voxelwise.geometry import Image


@dataclass(frozen=True)
class Volume:
    """`b_value` is in s/mm2, or None if the file gives none. `source` is where it was found.

    `set_aside` is why a volume is not fitted unless the user asks, or empty.
    """

    b_value: float | None
    source: str = ""
    set_aside: str = ""


@dataclass(frozen=True)
class DicomSource:
    """Enough to write results into a study: a (file, frame from 0) for each slice of the grid."""

    slices: tuple[tuple[Path, int], ...] = field(repr=False)
    frame_of_reference: str = field(repr=False)
    patient: tuple[str, str] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Stack:
    """An (x, y, z, n) image and its n volumes. `notes` never name a patient or a path."""

    image: Image
    volumes: tuple[Volume, ...]
    notes: tuple[str, ...] = ()
    dicom: DicomSource | None = None
