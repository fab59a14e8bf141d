"""DICOM Segmentation objects: binary, fractional and label map."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import guards
from napari_voxelwise.formats.segments import MAX_SEGMENTS, Segment
from napari_voxelwise.formats.stack import LPS_TO_RAS
from napari_voxelwise.geometry import Array, Image


def read_segments(dataset: Any, path: Path) -> list[Segment]:
    """Each segment on the grid of the frames. Frames without any segment are often left out."""
    import pydicom.pixels
    from highdicom.color import CIELabColor

    count, rows, columns = int(dataset.get("NumberOfFrames", 1)), dataset.Rows, dataset.Columns
    guards.check_size((columns, rows, count), path.name)
    planes, affine = _grid(dataset, count, path.name)
    guards.check_size((columns, rows, planes.max() + 1), path.name)
    described = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
    if len(described) > MAX_SEGMENTS:
        raise InputError(f"{path.name} has more than {MAX_SEGMENTS} segments.")
    frames = pydicom.pixels.pixel_array(dataset, raw=True).reshape(count, rows, columns)
    is_label_map = dataset.SegmentationType == "LABELMAP"
    half = dataset.get("MaximumFractionalValue", 1) / 2
    owners = np.array(
        [
            0
            if is_label_map
            else _group(dataset, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber
            for frame in range(count)
        ]
    )
    segments = []
    for number, item in described.items():
        own = np.flatnonzero(is_label_map | (owners == number))
        if not number or not len(own):  # segment 0 is a label map's background
            continue
        first = planes[own].min()
        voxels = np.zeros((planes[own].max() - first + 1, rows, columns), np.uint16)
        for frame in own:
            inside = frames[frame] == number if is_label_map else frames[frame] >= half
            voxels[planes[frame] - first][inside] = number
        colour = None
        if lab := item.get("RecommendedDisplayCIELabValue"):
            colour = "#" + bytes(CIELabColor.from_dicom_value(lab).to_rgb(clip=True)).hex()
        placed = affine.copy()
        placed[:, 3] += first * affine[:, 2]
        if voxels.any():
            name = item.get("SegmentLabel") or item.get("SegmentDescription")
            segments.append(Segment(Image(voxels.T, placed), number, name, colour))
    return segments


def _group(dataset: Any, frame: int, keyword: str) -> Any:
    own = dataset.PerFrameFunctionalGroupsSequence[frame]
    return (own.get(keyword) or dataset.SharedFunctionalGroupsSequence[0].get(keyword))[0]


def _grid(dataset: Any, count: int, name: str) -> tuple[Array, Array]:
    """The plane of each frame, and the affine of those planes."""
    orientation = _group(dataset, 0, "PlaneOrientationSequence").ImageOrientationPatient
    along_row, along_column = np.array(orientation, float).reshape(2, 3)
    normal = np.cross(along_row, along_column)
    measures = _group(dataset, 0, "PixelMeasuresSequence")
    places = [_group(dataset, frame, "PlanePositionSequence") for frame in range(count)]
    positions = np.array([place.ImagePositionPatient for place in places], float)
    heights = positions @ normal
    origin, heights = positions[heights.argmin()], heights - heights.min()
    stated = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1))
    gaps = np.diff(np.sort(heights))
    nearest = min(gaps[gaps > 0.05], default=stated)
    # The stated spacing may be a thickness without the gap; the nearest frames then know better.
    for spacing in (stated, nearest / max(math.floor(nearest / stated), 1), nearest):
        planes = np.rint(heights / spacing).astype(int)
        span = positions[heights.argmax()] - origin
        step = span / planes.max() if planes.max() else normal * spacing
        errors = [*(origin + planes[:, None] * step - positions).ravel(), step @ normal - spacing]
        if np.abs(errors).max() < 0.05 * spacing:
            break
    else:
        raise InputError(f"The frames of {name} do not lie on an even grid.")
    affine = np.eye(4)
    between_rows, between_columns = map(float, measures.PixelSpacing)
    affine[:3] = np.transpose(
        [along_row * between_columns, along_column * between_rows, step, origin]
    )
    return planes, LPS_TO_RAS @ affine
