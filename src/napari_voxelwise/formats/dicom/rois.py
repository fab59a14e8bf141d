"""ROIs from the DICOM objects that hold them: segmentations and RT structure sets."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import LPS_TO_RAS, DicomSource
from napari_voxelwise.formats.common.segments import Segment, check_count
from napari_voxelwise.formats.dicom import contours
from napari_voxelwise.formats.dicom.frames import patient_key
from napari_voxelwise.formats.dicom.header import STRUCTURE_SET_CLASS
from napari_voxelwise.geometry import Array, Image, Shape


def read_segments(
    dataset: Any, path: Path, shape: Shape, affine: Array, beside: DicomSource | None
) -> list[Segment]:
    """Of a SEG or RTSTRUCT. One of another patient or examination than `beside` is refused."""
    is_contours = dataset.SOPClassUID == STRUCTURE_SET_CLASS
    if beside:
        patient = patient_key(dataset.get("PatientID", ""), str(dataset.get("PatientName", "")))
        for frame in _frames_of_reference(dataset):
            beside.refuse_other(path.name, patient, frame)
    if is_contours:
        return contours.read_segments(dataset, path.name, shape, affine)
    return _read_segmentation(dataset, path)


def referenced_uids(dataset: Any) -> set[str]:
    """The study, frames of reference and series that a SEG or RTSTRUCT was drawn on."""
    series = list(dataset.get("ReferencedSeriesSequence", []))
    for frame in dataset.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            series += study.get("RTReferencedSeriesSequence", [])
    uids = {dataset.get("StudyInstanceUID"), *(each.get("SeriesInstanceUID") for each in series)}
    return set(filter(None, uids | _frames_of_reference(dataset)))


def _frames_of_reference(dataset: Any) -> set[str]:
    structures = dataset.get("StructureSetROISequence", [])
    frames = {item.get("ReferencedFrameOfReferenceUID", "") for item in structures}
    return frames or {dataset.get("FrameOfReferenceUID", "")}


def _read_segmentation(dataset: Any, path: Path) -> list[Segment]:
    """Binary, fractional or label map, on the grid of the frames.

    Frames without any segment are often left out.
    """
    import pydicom.pixels
    from highdicom.color import CIELabColor

    count, rows, columns = int(dataset.get("NumberOfFrames", 1)), dataset.Rows, dataset.Columns
    files.check_size((columns, rows, count), path.name)
    planes, affine = _grid(dataset, count, path.name)
    files.check_size((columns, rows, planes.max() + 1), path.name)
    described = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
    check_count(len(described.keys() - {0}), path.name)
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
        name = item.get("SegmentLabel") or item.get("SegmentDescription")
        if not number:  # a label map's background
            continue
        if not len(own):
            segments.append(Segment(None, 1, number, name))
            continue
        first = planes[own].min()
        voxels = np.zeros((planes[own].max() - first + 1, rows, columns), np.uint8)
        for frame in own:
            inside = frames[frame] == number if is_label_map else frames[frame] >= half
            voxels[planes[frame] - first][inside] = 1
        colour = None
        if lab := item.get("RecommendedDisplayCIELabValue"):
            colour = "#" + bytes(CIELabColor.from_dicom_value(lab).to_rgb(clip=True)).hex()
        placed = affine.copy()
        placed[:, 3] += first * affine[:, 2]
        image = Image(voxels.T, placed) if voxels.any() else None
        segments.append(Segment(image, 1, number, name, colour))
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
