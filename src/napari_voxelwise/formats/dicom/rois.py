"""Regions from either kind of DICOM object that holds them."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import (
    LPS_TO_RAS,
    MAX_SEGMENTS,
    DicomSource,
    Segment,
    hex_colour,
)
from napari_voxelwise.formats.dicom import series
from napari_voxelwise.formats.dicom.frames import patient_key
from napari_voxelwise.geometry import Array, Image, Shape

# DICOM Segmentation objects: binary, fractional and label map.


def _read_segmentation(dataset: Any, path: Path) -> list[Segment]:
    """Each segment on the grid of the frames. Frames without any segment are often left out."""
    import pydicom.pixels
    from highdicom.color import CIELabColor

    count, rows, columns = int(dataset.get("NumberOfFrames", 1)), dataset.Rows, dataset.Columns
    files.check_size((columns, rows, count), path.name)
    planes, affine = _grid(dataset, count, path.name)
    files.check_size((columns, rows, planes.max() + 1), path.name)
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


# RT structure sets: contours, filled on a grid.

SAME_PLANE = 0.1  # mm


def frames_of_reference(dataset: Any) -> list[str]:
    return [
        item.get("ReferencedFrameOfReferenceUID", "") for item in dataset.StructureSetROISequence
    ]


def _read_structure_set(dataset: Any, shape: Shape, affine: Array) -> list[Segment]:
    """A voxel is inside if its centre is within the contours of the nearest contoured plane.

    Contours within contours are holes. The planes may be at any angle to the grid.
    """
    names = {item.ROINumber: item.get("ROIName") for item in dataset.StructureSetROISequence}
    drawn = [(item, _polygons(item)) for item in dataset.get("ROIContourSequence", [])]
    structures = [(item, polygons, _axes(polygons)) for item, polygons in drawn if polygons]
    segments = []
    for label, (item, polygons, axes) in enumerate(structures, 1):
        parallel = [
            polygon
            for _, others, other_axes in structures
            if abs(axes[2] @ other_axes[2]) > 0.9999
            for polygon in others
        ]
        to_plane = axes @ (LPS_TO_RAS @ affine)[:3]
        spacing = _spacing([polygon[0] @ axes[2] for polygon in parallel], to_plane)
        mask = _fill([polygon @ axes.T for polygon in polygons], spacing, shape, to_plane)
        colour = item.get("ROIDisplayColor")
        colour = hex_colour(*(part / 255 for part in colour)) if colour else None
        image = Image(mask * np.min_scalar_type(label).type(label), affine)
        segments.append(Segment(image, label, names.get(item.ReferencedROINumber), colour))
    return segments


def _polygons(item: Any) -> list[Array]:
    """(points, 3) in LPS mm. Points and open lines enclose nothing."""
    contours = item.get("ContourSequence", [])
    closed = [each for each in contours if each.ContourGeometricType.startswith("CLOSED")]
    polygons = [np.array(each.ContourData, float).reshape(-1, 3) for each in closed]
    return [polygon for polygon in polygons if len(polygon) > 2]


def _axes(polygons: list[Array]) -> Array:
    """Rows: two unit vectors in the contours' plane, and its normal."""
    centred = np.concatenate([polygon - polygon.mean(axis=0) for polygon in polygons])
    return np.linalg.svd(centred, full_matrices=False)[2]


def _spacing(heights: list[float], to_plane: Array) -> float:
    """Between contoured planes, which a structure set does not state.

    Contours that lie on the grid's own slices are one slice thick, even if some are skipped.
    """
    step = to_plane[2, np.abs(to_plane[2, :3]).argmax()]
    slices = (np.array(heights) - to_plane[2, 3]) / step
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > SAME_PLANE]
    parallel = np.abs(to_plane[2, :3]).sum() < 1.001 * abs(step)
    if not len(gaps) or (parallel and np.abs(slices - np.rint(slices)).max() < 0.05):
        return float(abs(step))
    return float(gaps.min())


def _fill(polygons: list[Array], spacing: float, shape: Shape, to_plane: Array) -> Array:
    """`polygons` are in plane coordinates (u, v, height), to which `to_plane` maps voxels."""
    from skimage.measure import points_in_poly

    mask = np.zeros(shape, bool)
    points = np.concatenate(polygons)
    box = np.stack([points.min(axis=0) - spacing, points.max(axis=0) + spacing], axis=1)
    corners = np.stack(np.meshgrid(*box), axis=-1).reshape(-1, 3)
    corners = (corners - to_plane[:, 3]) @ np.linalg.inv(to_plane[:, :3]).T
    low = np.clip(np.floor(corners.min(axis=0)), 0, shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, shape).astype(int)
    voxels = np.indices(high - low).reshape(3, -1).T + low
    centres = voxels @ to_plane[:, :3].T + to_plane[:, 3]
    order = np.argsort(centres[:, 2])
    voxels, centres = voxels[order], centres[order]
    heights = np.ascontiguousarray(centres[:, 2])
    plane = -np.inf
    for polygon in sorted(polygons, key=lambda polygon: polygon[:, 2].mean()):
        if polygon[:, 2].mean() - plane > SAME_PLANE:
            plane = polygon[:, 2].mean()
        # The nudge gives a centre midway between two planes to just one of them.
        bounds = plane + np.array([-0.5, 0.5]) * spacing + 0.01
        slab = slice(*np.searchsorted(heights, bounds))
        inside = points_in_poly(centres[slab, :2], polygon[:, :2])
        mask[tuple(voxels[slab][inside].T)] ^= True
    return mask


def read_segments(
    path: Path, shape: Shape, affine: Array, beside: DicomSource | None
) -> list[Segment]:
    import pydicom

    with files.reading(path, "a NIfTI, NRRD, DICOM SEG or RTSTRUCT mask"):
        dataset = pydicom.dcmread(path, force=True)
        is_contours = dataset.SOPClassUID == series.STRUCTURE_SET_CLASS
        if not is_contours and dataset.SOPClassUID not in series.SEGMENTATION_CLASSES:
            raise InputError(f"{path.name} is DICOM, but neither a SEG nor an RTSTRUCT.")
        if beside:
            frames = [dataset.get("FrameOfReferenceUID", "")]
            frames = frames_of_reference(dataset) if is_contours else frames
            patient = patient_key(dataset.get("PatientID", ""), str(dataset.get("PatientName", "")))
            for frame in frames:
                beside.refuse_other(path.name, patient, frame)
        if is_contours:
            return _read_structure_set(dataset, shape, affine)
        return _read_segmentation(dataset, path)
