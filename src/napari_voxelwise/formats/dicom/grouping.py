"""Which images make a series. UIDs alone do not tell: they are split, shared and duplicated."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom.frames import Frame, FrameAcquisition, read_frames
from napari_voxelwise.formats.dicom.header import Header, read_header, text
from napari_voxelwise.formats.dicom.packed import Unpacker, unreadable
from napari_voxelwise.formats.dicom.series import DicomSeries, arrange, read_stored
from napari_voxelwise.progress import Progress, silent

Item = TypeVar("Item")
Frames = list[Frame]


@dataclass(frozen=True)
class _DamagedFile:
    path: str
    series: str
    instance: str
    message: str


def find_series(
    paths: Sequence[str],
    unpacker: Unpacker,
    progress: Progress = silent,
    only: set[int] | None = None,
) -> list[DicomSeries]:
    """Series in order of their numbers; with `only`, just those of these numbers."""
    frames, damaged = _read_headers(paths, unpacker, progress, only)
    if damaged and not frames:
        raise InputError(damaged[0].message)
    parts = [
        part
        for labelled in _grouped(frames, lambda frame: frame.acquisition.identity)
        for part in _separated(labelled, unpacker)
    ]
    found = [
        series
        for alike in _grouped(parts, lambda part: _protocol(part[0].acquisition))
        for series in _merged(alike, unpacker)
    ]
    found.sort(key=lambda series: series.first.number)
    return [*found, *_mark_damage(found, damaged)]


def refuse_mixed_patients(found: Sequence[DicomSeries]) -> None:
    examples = {frame.acquisition: frame for series in found for frame in series.frames}
    patients = {acquisition.patient: frame for acquisition, frame in examples.items()}
    if len(patients) > 1:
        one, other, *_ = (Path(*Path(frame.path).parts[-2:]) for frame in patients.values())
        raise InputError(
            f"The files {one} and {other} are of different patients. "
            "Open a folder that holds one patient only."
        )


def _read_headers(
    paths: Sequence[str], unpacker: Unpacker, progress: Progress, only: set[int] | None
) -> tuple[Frames, list[_DamagedFile]]:
    frames: Frames = []
    known: dict[Any, FrameAcquisition] = {}
    damaged, whole = [], set()
    for done, path in enumerate(paths):
        if done % 16 == 0:
            progress(done / len(paths), "Looking through the files")
        series = instance = ""
        try:
            if (header := read_header(path, unpacker)) is None:
                named = path.lower().endswith((".dcm", ".ima", ".dcm.gz", ".ima.gz"))
                if named and Path(path).is_file() and Path(path).stat().st_size < 132:
                    raise unreadable(path)
                continue
            series = text(header.elements, tags.SERIES)
            instance = text(header.elements, tags.SOP_INSTANCE)
            if not _is_image(header) or (only and header.has_pixels and header.number not in only):
                continue
            if not header.has_pixels:
                raise unreadable(path)
            frames += list(read_frames(path, header, known))
            whole.add((series, instance or path))
        except InputError as error:
            damaged.append(_DamagedFile(path, series, instance, str(error)))
    # A damaged copy of a whole file does no harm, if the UIDs do tell files apart.
    copies = whole if len(whole) > 1 else set()
    return frames, [file for file in damaged if (file.series, file.instance) not in copies]


def _is_image(header: Header) -> bool:
    kind = header.storage_class
    if header.has_pixels:
        return kind in tags.IMAGE_CLASSES or kind == tags.SECONDARY_CAPTURE
    # A file may be cut off in the middle of this very UID.
    return any(each.startswith(kind) for each in tags.IMAGE_CLASSES)


def _separated(frames: Frames, unpacker: Unpacker) -> list[Frames]:
    """Frames of one UID and number, without copies, as the one or several series that they are."""
    if _has_clash(frames):
        firsts = [
            frame for alike in _grouped(frames, _image) for frame in _distinct(alike, unpacker)
        ]
        # Blank slices of true repeats look like copies too.
        if len(firsts) < len(frames) and (_is_whole(firsts) or not _is_whole(frames)):
            frames = firsts
        folders = _grouped(frames, lambda frame: os.path.dirname(frame.path))  # noqa: PTH120
        repeated = len(set(map(_image, frames))) < len(frames)
        if repeated and _are_series(folders) and all(map(_is_weighted, folders)):
            return folders
    if len({each.size for each in {frame.acquisition for frame in frames}}) > 1:
        # An anonymiser left nothing but the images to tell a T2 from the diffusion series.
        kinds = _grouped(frames, lambda frame: _timing(frame.acquisition))
        if _are_series(kinds):
            return kinds
    return [frames]


def _merged(parts: list[Frames], unpacker: Unpacker) -> list[DicomSeries]:
    """Parts that differ in their UIDs alone: one series in pieces, copies, or repeats of it."""
    if len(parts) == 1:
        return [DicomSeries(parts[0])]
    # An anonymiser that gave each file its own study has hidden which files belong together.
    exams = _grouped(parts, lambda part: part[0].acquisition.exam)
    if len(exams) == len(parts) and all(_is_one_image(part) for part in parts):
        exams = [parts]
    found = []
    for exam in exams:
        pieces = [
            piece
            for alike in _grouped(exam, lambda part: frozenset(map(_image, part)))
            for piece in _distinct_parts(alike, unpacker)
        ]
        if len(pieces) > 1 and _complement(pieces):
            note = f"Images with {len(pieces)} different series UIDs were read as one series."
            found.append(DicomSeries([frame for piece in pieces for frame in piece], notes=(note,)))
        else:
            found += map(DicomSeries, pieces)
    return found


def _complement(pieces: list[Frames]) -> bool:
    frames = [frame for piece in pieces for frame in piece]
    places = [{_place(frame) for frame in piece} for piece in pieces]
    volumes = all(len(piece) == len(own) for piece, own in zip(pieces, places, strict=True))
    # Instance numbers may start again with each volume.
    if len(set(map(_image, frames))) < len(frames) or (_has_clash(frames) and not volumes):
        return False
    # Pieces that belong together and make no whole are a series with a gap, which must be told.
    slices = all(len(own) == 1 for own in places)
    stacked = volumes and bool(places[0] & places[1])
    return slices or stacked or _is_whole(frames) or not all(map(_is_whole, pieces))


def _distinct(alike: Frames, unpacker: Unpacker) -> Frames:
    """Of frames with the same headers, those that differ in their pixels."""
    if len(alike) == 1:
        return alike
    return [copies[0] for copies in _grouped(alike, lambda frame: _digest([frame], unpacker))]


def _distinct_parts(alike: list[Frames], unpacker: Unpacker) -> list[Frames]:
    if len(alike) == 1:
        return alike
    return [copies[0] for copies in _grouped(alike, lambda part: _digest(part, unpacker))]


def _digest(frames: Frames, unpacker: Unpacker) -> Hashable:
    try:
        return frozenset(
            (_image(frames[index]), hash(stored.astype(np.int64).tobytes()))
            for index, stored in read_stored(frames, unpacker)
        )
    except InputError:
        return object()  # reading the series will name the file


def _mark_damage(found: list[DicomSeries], damaged: list[_DamagedFile]) -> list[DicomSeries]:
    """Spoil the series that each file is, or may be, part of. Returns those that are lost whole."""
    if not damaged:
        return []
    by_uid, by_folder = defaultdict(set), defaultdict(set)
    for series in found:
        for frame in series.frames:
            by_uid[frame.acquisition.series].add(series)
            by_folder[os.path.dirname(frame.path)].add(series)  # noqa: PTH120
    lost = {}
    for file in damaged:
        spoilt = by_uid.get(file.series, set())
        beside = by_folder.get(os.path.dirname(file.path), set())  # noqa: PTH120
        if not spoilt and any(uid.startswith(file.series) for uid in by_uid):
            spoilt = beside  # cut off before the end of its UID
        elif not spoilt:
            spoilt = {series for series in beside if series.notes}  # a UID for each piece
        for series in spoilt:
            series.damage = file.message
        if not spoilt:
            lost[file.series] = DicomSeries([], file.message)
    return list(lost.values())


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _protocol(each: FrameAcquisition) -> Hashable:
    return each.patient, each.number, each.description, each.date, each.vendor, _timing(each)


def _timing(each: FrameAcquisition) -> Hashable:
    return each.size, round(each.echo_time), round(each.repetition_time)


def _place(frame: Frame) -> Hashable:
    return tuple(round(part, 1) for part in frame.position)


def _image(frame: Frame) -> Hashable:
    """All that the headers say of which image a frame is."""
    each = frame.acquisition
    contrast = each.diffusion.b_value, each.diffusion.direction, each.echo_time, each.not_signal
    return _place(frame), frame.order, frame.acquisition_number, contrast


def _has_clash(frames: Frames) -> bool:
    """Whether two frames have the same place and instance number."""
    if len({(frame.order, frame.window) for frame in frames}) == len(frames):
        return False
    places = {(_place(frame), frame.order, frame.acquisition_number) for frame in frames}
    return len(places) < len(frames)


def _is_one_image(frames: Frames) -> bool:
    """Whether they are a slice or a volume from one file."""
    return len({frame.path for frame in frames}) == 1 and not _is_weighted(frames)


def _is_weighted(frames: Frames) -> bool:
    return len({frame.acquisition.diffusion.b_value for frame in frames}) > 1


def _is_whole(frames: Frames) -> bool:
    try:
        arrange(DicomSeries(frames), measured_only=False)
    except InputError:
        return False
    return True


def _are_series(parts: list[Frames]) -> bool:
    return len(parts) > 1 and all(len(part) > 1 and _is_whole(part) for part in parts)
