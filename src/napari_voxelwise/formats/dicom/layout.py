"""Sorting slices into volumes on a regular grid, or saying why they do not make one."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import guards
from napari_voxelwise.formats.dicom import vendors
from napari_voxelwise.formats.dicom.folder import DicomSeries
from napari_voxelwise.formats.dicom.frames import Frame
from napari_voxelwise.formats.stack import LPS_TO_RAS, Volume, set_aside
from napari_voxelwise.geometry import Array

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
    guards.check_size(layout.shape, f"The series of {frames[0].name}")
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
