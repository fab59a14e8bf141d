"""The image series among a set of files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.dicom import tags
from napari_voxelwise.formats.dicom.frames import Acquisition, Frame, read_frames
from napari_voxelwise.formats.dicom.header import Header, read_header, text
from napari_voxelwise.progress import Progress, silent

STORAGE = "1.2.840.10008.5.1.4.1.1."
# MR and CT, each classic, enhanced and converted from classic.
IMAGE_CLASSES = {STORAGE + end for end in ("4", "4.1", "4.4", "2", "2.1", "2.2")}
SEGMENTATION_CLASSES = {STORAGE + "66.4", STORAGE + "66.7"}
STRUCTURE_SET_CLASS = STORAGE + "481.3"
SECONDARY_CAPTURE = STORAGE + "7"
DIRECTORY_CLASS = "1.2.840.10008.1.3.10"


@dataclass(eq=False)
class DicomSeries:
    """`damage` names a file that is, or may be, part of the series and cannot be read.

    A series none of whose files can be read has no frames.
    """

    frames: list[Frame] = field(default_factory=list)
    damage: str = ""

    @property
    def first(self) -> Acquisition:
        return self.frames[0].acquisition


def storage_class(header: Header) -> str:
    return text(header.elements, tags.SOP_CLASS) or text(header.elements, tags.STORAGE_CLASS)


def scan_files(
    paths: Sequence[str], progress: Progress = silent, only: set[str] | None = None
) -> list[DicomSeries]:
    """Series in order of their numbers; with `only`, just those of these UIDs."""
    found: dict[str, DicomSeries] = {}
    known: dict[Any, Acquisition] = {}
    instances = set()
    damaged = []
    for done, path in enumerate(paths):
        if done % 16 == 0:
            progress(done / len(paths), "Looking through the files")
        header = read_header(path)
        if header is None:
            if path.lower().endswith((".dcm", ".ima")) and os.path.getsize(path) < 132:  # noqa: PTH202
                damaged.append((path, "", _unreadable(path)))
            continue
        uid = text(header.elements, tags.SERIES)
        instance = (uid, text(header.elements, tags.SOP_INSTANCE) or path)
        if not _is_image(header) or (only and uid and uid not in only) or instance in instances:
            continue
        try:
            if not header.has_pixels:
                raise InputError(_unreadable(path))
            if frames := list(read_frames(path, header, known)):
                found.setdefault(uid, DicomSeries()).frames.extend(frames)
                instances.add(instance)
        except InputError as error:
            damaged.append((path, uid, str(error)))
    if damaged and not found:
        raise InputError(damaged[0][2])
    lost = {}
    folders = {uid: Path(series.frames[0].path).parent for uid, series in found.items()}
    for path, owner, message in damaged:
        # A file cut off before its series' UID could be of any series in its folder.
        known_owner = owner in found or (owner and not any(uid.startswith(owner) for uid in found))
        spoilt = [
            uid
            for uid in found
            if (uid == owner if known_owner else folders[uid] == Path(path).parent)
        ]
        for uid in spoilt:
            found[uid].damage = message
        if not spoilt:
            lost[owner] = DicomSeries([], message)
    _refuse_mixed_patients([frame for series in found.values() for frame in series.frames])
    return [*sorted(found.values(), key=lambda series: series.first.number), *lost.values()]


def _is_image(header: Header) -> bool:
    kind = storage_class(header)
    if kind == SECONDARY_CAPTURE:
        return header.has_pixels
    # A file may be cut off in the middle of this very UID.
    is_cut = not header.has_pixels and any(each.startswith(kind) for each in IMAGE_CLASSES)
    return is_cut or kind in IMAGE_CLASSES


def _unreadable(path: str) -> str:
    return f"{Path(path).name} is truncated or damaged. Export the series again."


def _refuse_mixed_patients(frames: list[Frame]) -> None:
    for frame in frames:
        if frame.acquisition.patient != frames[0].acquisition.patient:
            one, other = (Path(*Path(each.path).parts[-2:]) for each in (frames[0], frame))
            raise InputError(
                f"The files {one} and {other} are of different patients. "
                "Open a folder that holds one patient only."
            )
