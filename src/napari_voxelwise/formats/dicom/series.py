"""The image series among a set of files."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import (
    LPS_TO_RAS,
    DicomSource,
    Stack,
    Volume,
    set_aside,
)
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom import vendors
from napari_voxelwise.formats.dicom.frames import Frame, FrameAcquisition, read_frames
from napari_voxelwise.formats.dicom.header import Header, read_header, text
from napari_voxelwise.geometry import Array, Image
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
    def first(self) -> FrameAcquisition:
        return self.frames[0].acquisition


def storage_class(header: Header) -> str:
    return text(header.elements, tags.SOP_CLASS) or text(header.elements, tags.STORAGE_CLASS)


def scan_files(
    paths: Sequence[str], progress: Progress = silent, only: set[str] | None = None
) -> list[DicomSeries]:
    """Series in order of their numbers; with `only`, just those of these UIDs."""
    found: dict[str, DicomSeries] = {}
    known: dict[Any, FrameAcquisition] = {}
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


# Sorting slices into volumes on a regular grid, or saying why they do not make one.

SAME_PLANE = 0.05  # mm; archives round positions to as few as two decimals
SAME_DIRECTION = 2e-3
EVEN_SPACING = 0.05  # of the step between slices


@dataclass(frozen=True, eq=False)
class Layout:
    """`frames[volume][slice]`, with volumes in the order of acquisition."""

    frames: list[tuple[Frame, ...]]
    affine: Array
    volumes: tuple[Volume, ...]
    notes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        _, _, rows, columns = self.frames[0][0].window
        return columns, rows, len(self.frames[0]), len(self.frames)


def arrange(series: DicomSeries, measured_only: bool = True) -> Layout:
    """With `measured_only` false, a series of nothing but computed images is accepted."""
    if series.damage:
        raise InputError(series.damage)
    frames = [frame for frame in series.frames if not frame.acquisition.not_signal]
    left_out = Counter(frame.acquisition.not_signal for frame in series.frames if frames)
    notes = tuple(
        f"{count} images were left out, each {kind}." for kind, count in left_out.items() if kind
    )
    if not frames and measured_only:
        raise InputError(
            f"{series.frames[0].name} is {series.first.not_signal}, and cannot be fitted. "
            "Open the series of measured diffusion images."
        )
    frames = frames or series.frames
    _check_alike(frames)
    planes, affine = _planes(frames)
    for plane in planes:
        plane.sort(key=_contrast)
    _check_complete(planes)
    ordered = sorted(zip(*planes, strict=True), key=lambda volume: volume[0].order)
    layout = Layout(ordered, affine, _volumes([volume[0] for volume in ordered]), notes)
    files.check_size(layout.shape, f"The series of {frames[0].name}")
    return layout


def _contrast(frame: Frame) -> tuple[object, ...]:
    acquisition = frame.acquisition
    diffusion = acquisition.diffusion
    return diffusion.b_value or 0, round(acquisition.echo_time), diffusion.direction, frame.order


def _check_alike(frames: list[Frame]) -> None:
    def grid(frame: Frame) -> tuple[object, ...]:
        return frame.window[2:], frame.acquisition.pixel_spacing, frame.acquisition.orientation

    examples = {grid(frame): frame for frame in frames}
    usual = examples[Counter(map(grid, frames)).most_common(1)[0][0]]
    for frame in examples.values():
        names = ("matrix size", "pixel size", "orientation")
        for what, one, other in zip(names, grid(frame), grid(usual), strict=True):
            if not np.abs(np.subtract(one, other)).max() <= SAME_DIRECTION:  # type: ignore[call-overload]
                raise InputError(
                    f"{frame.name} differs in {what} from {usual.name}, "
                    "so the images do not share one geometry."
                )


def _planes(frames: list[Frame]) -> tuple[list[list[Frame]], Array]:
    """The frames at each position along the normal, and the affine of that grid."""
    first = frames[0].acquisition
    along_row, along_column = np.reshape(first.orientation, (2, 3))
    normal = np.cross(along_row, along_column)
    positions = np.array([frame.position for frame in frames])
    if not (abs(np.linalg.norm(normal) - 1) < 0.01 and np.isfinite(positions).all()):
        raise InputError(f"{frames[0].name} has no usable orientation or position.")
    order = np.argsort(positions @ normal, kind="stable")
    starts = np.flatnonzero(np.diff(positions[order] @ normal) > SAME_PLANE) + 1
    members = np.split(order, starts)
    planes = [[frames[index] for index in plane] for plane in members]
    corners = np.array([np.median(positions[plane], axis=0) for plane in members])
    step = normal * first.slice_spacing
    if len(planes) > 1:
        step = (corners[-1] - corners[0]) / (len(planes) - 1)
        gaps = np.diff(corners @ normal)
        worst = int(np.abs(gaps - gaps.min()).argmax())
        if gaps[worst] - gaps.min() > EVEN_SPACING * gaps.min() + 0.02:
            raise InputError(
                f"A slice is missing or out of place between {planes[worst][0].name} and "
                f"{planes[worst + 1][0].name}: they are {gaps[worst]:.3g} mm apart, "
                f"and others {gaps.min():.3g} mm."
            )
    index = np.repeat(np.arange(len(planes)), [len(plane) for plane in planes])
    errors = np.linalg.norm(positions[order] - corners[0] - index[:, None] * step, axis=1)
    if errors.max() > 0.25 * min(float(np.linalg.norm(step)), *first.pixel_spacing) + 0.02:
        raise InputError(
            f"{frames[order[errors.argmax()]].name} lies {errors.max():.3g} mm from its place in "
            "the stack, so the images do not share one geometry."
        )
    affine = np.eye(4)
    between_rows, between_columns = first.pixel_spacing
    axes = [along_row * between_columns, along_column * between_rows, step, corners[0]]
    affine[:3] = np.transpose(axes)
    return planes, LPS_TO_RAS @ affine


def _check_complete(planes: list[list[Frame]]) -> None:
    """Every position must hold the same b-values, or volumes would mix them."""
    lists = [[frame.acquisition.diffusion.b_value or 0 for frame in plane] for plane in planes]
    fullest = max(lists, key=len)
    for number, (plane, b_values) in enumerate(zip(planes, lists, strict=True), 1):
        if len(b_values) == len(fullest) and np.allclose(b_values, fullest, rtol=0.01, atol=0.5):
            continue
        absent = next(iter(Counter(fullest) - Counter(b_values)))
        image = f"An image with b = {absent:g}" if any(fullest) else "An image"
        raise InputError(
            f"{image} is missing at slice {number} of {len(planes)}, the position of "
            f"{plane[0].name}. Export the series again."
        )


def _volumes(frames: list[Frame]) -> tuple[Volume, ...]:
    acquisitions = [frame.acquisition for frame in frames]
    weighted = any(each.diffusion.b_value for each in acquisitions)
    volumes = []
    for each in acquisitions:
        b_value, source, _, directional, isotropic = each.diffusion
        if b_value is None and weighted and each.vendor in vendors.OMIT_ZERO:
            b_value, source = 0.0, "omitted, as this vendor does at b = 0"
        volumes.append(Volume(b_value, source, each.echo_time, directional, isotropic))
    return set_aside(volumes)


# The signal of arranged slices.


def read_stack(layout: Layout, progress: Progress = silent) -> Stack:
    signal = np.empty(layout.shape[::-1], np.float32)
    places = [
        (frame, (volume, plane))
        for volume, frames in enumerate(layout.frames)
        for plane, frame in enumerate(frames)
    ]
    places.sort(key=lambda place: (place[0].path, place[0].stored))
    done = 0
    for path, group in groupby(places, lambda place: place[0].path):
        in_file = list(group)
        with open(path, "rb") as file:  # noqa: PTH123
            stored_values = _frame_reader(file, in_file[0][0])
            held = None
            for frame, index in in_file:
                if done % 8 == 0:
                    progress(done / len(places), "Reading the images")
                done += 1
                if held != frame.stored:
                    held, stored = frame.stored, stored_values(frame.stored)
                top, left, rows, columns = frame.window
                target = signal[index]
                target[...] = stored[top : top + rows, left : left + columns]
                if frame.slope != 1:
                    target *= frame.slope
                if frame.intercept:
                    target += frame.intercept
    first = layout.frames[0][0].acquisition
    slices = tuple((Path(frame.path).absolute(), frame.stored) for frame in layout.frames[0])
    source = DicomSource(slices, first.frame_of_reference, first.patient, first.repetition_time)
    return Stack(Image(signal.T, layout.affine), layout.volumes, layout.notes, source)


def _frame_reader(file: BufferedReader, frame: Frame) -> Callable[[int], Array]:
    """A function from the number of a stored frame to its (rows, columns) values."""
    acquisition, offset = frame.acquisition, frame.offset
    if offset is None:
        return _decoder(Path(frame.path))

    def read(stored: int) -> Array:
        values = np.empty(acquisition.size, acquisition.dtype)
        file.seek(offset + stored * values.nbytes)
        if file.readinto(values.data) < values.nbytes:
            raise files.truncated(Path(frame.path))
        # The bits above those stored may hold an overlay, or lack the sign.
        if 0 < (unused := 8 * values.itemsize - acquisition.bits_stored) < 8 * values.itemsize:
            values <<= unused
            values >>= unused
        return values

    return read


def _decoder(path: Path) -> Callable[[int], Array]:
    import pydicom.pixels

    kind = "compressed in a way that can be read"
    with files.reading(path, kind):
        dataset = pydicom.dcmread(path)

    def decode(stored: int) -> Array:
        with files.reading(path, kind):
            return pydicom.pixels.pixel_array(dataset, index=stored, raw=True)

    return decode
