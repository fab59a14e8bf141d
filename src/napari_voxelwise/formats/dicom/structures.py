"""RT structure sets: contours, filled on a grid."""

from typing import Any

import numpy as np

from napari_voxelwise.formats.segments import Segment, hex_colour
from napari_voxelwise.formats.stack import LPS_TO_RAS
from napari_voxelwise.geometry import Array, Image, Shape

SAME_PLANE = 0.1  # mm


def frames_of_reference(dataset: Any) -> list[str]:
    return [
        item.get("ReferencedFrameOfReferenceUID", "") for item in dataset.StructureSetROISequence
    ]


def read_segments(dataset: Any, shape: Shape, affine: Array) -> list[Segment]:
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
