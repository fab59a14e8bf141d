"""A series' slices as volumes on a regular grid, or why they make none."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import (
    LPS_TO_RAS,
    DicomSource,
    Metadata,
    Volume,
    set_aside,
)
from napari_voxelwise.formats.dicom import vendors
from napari_voxelwise.formats.dicom.frames import Frame, FrameAcquisition
from napari_voxelwise.formats.dicom.packed import Unpacker, unreadable
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.progress import Progress, silent

SAME_PLANE = 0.05  # mm; archives round positions to as few as two decimals
SAME_DIRECTION = 2e-3
EVEN_SPACING = 0.05  # of the step between slices


@dataclass(eq=False)
class DicomSeries:
    """`damage` names a file that is, or may be, part of the series and cannot be read.

    A series none of whose files can be read has no frames.
    """

    frames: list[Frame] = field(default_factory=list)
    damage: str = ""
    notes: tuple[str, ...] = ()

    @property
    def first(self) -> FrameAcquisition:
        return self.frames[0].acquisition

    def metadata(self, slices: Sequence[Frame] = ()) -> Metadata:
        """`slices` are those of the first volume."""
        first, acquisitions = self.first, dict.fromkeys(frame.acquisition for frame in self.frames)
        # A frame of reference that differs from file to file is an anonymiser's.
        shared = len({each.frame_of_reference for each in acquisitions}) == 1
        source = DicomSource(
            tuple((Path(frame.path).absolute(), frame.stored) for frame in slices),
            first.frame_of_reference if shared else "",
            first.patient,
            first.repetition_time,
            first.study,
            tuple(dict.fromkeys(each.series for each in acquisitions)),
        )
        return Metadata(first.date, first.scanner, first.protocol, dicom=source)


@dataclass(frozen=True, eq=False)
class Layout:
    """`frames[volume][slice]`, with volumes in the order of acquisition."""

    frames: list[tuple[Frame, ...]]
    affine: Array
    volumes: tuple[Volume, ...]
    notes: tuple[str, ...]
    other_b_values: dict[str, list[float]]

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
    acquisitions = [volume[0].acquisition for volume in ordered]
    diffusion = [each.diffusion for each in acquisitions]
    b_values, others = vendors.series_b_values(diffusion, acquisitions[0].vendor)
    volumes = [
        Volume(*b_value, each.echo_time, each.diffusion.directional, each.diffusion.isotropic)
        for b_value, each in zip(b_values, acquisitions, strict=True)
    ]
    layout = Layout(ordered, affine, set_aside(volumes), (*series.notes, *notes), others)
    files.check_size(layout.shape, f"The series of {frames[0].name}")
    return layout


def _contrast(frame: Frame) -> tuple[object, ...]:
    acquisition = frame.acquisition
    diffusion = acquisition.diffusion
    contrast = diffusion.b_value or 0, round(acquisition.echo_time), diffusion.direction
    return *contrast, frame.order, frame.acquisition_number.zfill(12)


def _check_alike(frames: list[Frame]) -> None:
    def grid(frame: Frame) -> tuple[object, ...]:
        return frame.window[2:], frame.acquisition.pixel_spacing, frame.acquisition.orientation

    grids = list(map(grid, frames))
    examples = dict(zip(grids, frames, strict=True))
    usual = examples[Counter(grids).most_common(1)[0][0]]
    for frame in examples.values():
        names = ("matrix size", "pixel size", "orientation")
        for what, one, other in zip(names, grid(frame), grid(usual), strict=True):
            if not np.abs(np.subtract(one, other)).max() <= SAME_DIRECTION:  # type: ignore[call-overload]
                raise InputError(
                    f"{frame.name} differs in {what} from {usual.name}, "
                    "so the images do not share one geometry."
                )
    unscaled = [frame for frame in frames if not frame.acquisition.philips_scale]
    if 0 < len(unscaled) < len(frames):
        raise InputError(
            f"{unscaled[0].name} lacks the Philips scale slope that the other images have, so "
            "their signals cannot be compared. Export the series again with its private attributes."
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
    corners = np.array([_median(positions[plane]) for plane in members])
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


def _median(positions: Array) -> Array:
    return positions[0] if (positions == positions[0]).all() else np.median(positions, axis=0)


def _check_complete(planes: list[list[Frame]]) -> None:
    """Every position must hold the same b-values, or volumes would mix them."""
    lists = [[frame.acquisition.diffusion.b_value or 0 for frame in plane] for plane in planes]
    fullest = max(lists, key=len)
    for number, (plane, b_values) in enumerate(zip(planes, lists, strict=True), 1):
        if b_values == fullest:
            continue
        if len(b_values) == len(fullest) and np.allclose(b_values, fullest, rtol=0.01, atol=0.5):
            continue
        absent = next(iter(Counter(fullest) - Counter(b_values)))
        image = f"An image with b = {absent:g}" if any(fullest) else "An image"
        raise InputError(
            f"{image} is missing at slice {number} of {len(planes)}, the position of "
            f"{plane[0].name}. Export the series again."
        )


def read_image(layout: Layout, progress: Progress = silent) -> Image:
    """The (x, y, z, n) signal."""
    signal = np.empty(layout.shape[::-1], np.float32)
    planes = signal.reshape(-1, *signal.shape[2:])
    frames = [frame for volume in layout.frames for frame in volume]
    with Unpacker() as unpacker:
        for done, (index, stored) in enumerate(read_stored(frames, unpacker)):
            if done % 8 == 0:
                progress(done / len(frames), "Reading the images")
            frame, plane = frames[index], planes[index]
            plane[...] = stored
            if frame.slope != 1:
                plane *= frame.slope
            if frame.intercept:
                plane += frame.intercept
    return Image(signal.T, layout.affine)


def read_stored(frames: Sequence[Frame], unpacker: Unpacker) -> Iterator[tuple[int, Array]]:
    """The index and unscaled (rows, columns) values of each frame, file by file."""
    order = sorted(range(len(frames)), key=lambda index: (frames[index].path, frames[index].stored))
    for path, group in groupby(order, lambda index: frames[index].path):
        indices = list(group)
        if (file := unpacker.open(path)) is None:
            raise unreadable(path)
        with file:
            first = frames[indices[0]]
            read = _decoder(file, first) if first.offset is None else partial(_plain, file, first)
            held = None
            for index in indices:
                frame = frames[index]
                if held != frame.stored:
                    held, stored = frame.stored, read(frame.stored)
                top, left, rows, columns = frame.window
                yield index, stored[top : top + rows, left : left + columns]


def _plain(file: Any, frame: Frame, stored: int) -> Array:
    acquisition = frame.acquisition
    values = np.empty(acquisition.size, acquisition.dtype)
    file.seek((frame.offset or 0) + stored * values.nbytes)
    if file.readinto(values.data) < values.nbytes:
        raise files.truncated(Path(frame.path))
    # The bits above those stored may hold an overlay, or lack the sign.
    if 0 < (unused := 8 * values.itemsize - acquisition.bits_stored) < 8 * values.itemsize:
        values <<= unused
        values >>= unused
    return values


def _decoder(file: Any, frame: Frame) -> Callable[[int], Array]:
    import pydicom.pixels

    problem = f"{frame.name} is damaged, or compressed in a way that cannot be read."
    dataset = cache(lambda: pydicom.dcmread(io.BytesIO(file.read()), force=True))

    def decode(stored: int) -> Array:
        try:
            return pydicom.pixels.pixel_array(dataset(), index=stored, raw=True)
        except Exception as error:  # a decoder raises almost anything on damaged bytes
            raise InputError(problem) from error

    return decode
