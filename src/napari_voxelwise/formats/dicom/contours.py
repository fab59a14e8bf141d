"""RT structure sets: contours, filled on a grid."""

from typing import Any

import numpy as np

from napari_voxelwise.formats.common.records import LPS_TO_RAS
from napari_voxelwise.formats.common.segments import Segment, check_count, hex_colour
from napari_voxelwise.geometry import Array, Image, Shape, in_polygon

# In mm. Planning systems round coordinates to as little as one decimal.
ROUNDING = 0.09
SAME_PLANE = 0.2
# A wider gap than this is one of slices that were not drawn on. Two planes alone prove less.
THICKEST_SLICE, THICKEST_OF_TWO = 10.0, 6.0


def read_segments(dataset: Any, name: str, shape: Shape, affine: Array) -> list[Segment]:
    """A voxel is inside if its centre is within or on the contours of the nearest drawn plane.

    Contours within contours are holes. The planes may be at any angle to the grid, and no
    structure depends on the others in its file.
    """
    check_count(len(dataset.StructureSetROISequence), name)
    drawn = {item.ReferencedROINumber: item for item in dataset.get("ROIContourSequence", [])}
    to_lps = (LPS_TO_RAS @ affine)[:3]
    segments = []
    for described in dataset.StructureSetROISequence:
        number, title = int(described.ROINumber), described.get("ROIName")
        item = drawn.get(number, {})
        contours = item.get("ContourSequence", [])
        closed = [each for each in contours if each.ContourGeometricType.startswith("CLOSED")]
        polygons = [np.array(each.ContourData, float).reshape(-1, 3) for each in closed]
        if not polygons:  # points and open lines enclose nothing
            segments.append(Segment(None, 1, number, title))
            continue
        exclusive = closed[0].ContourGeometricType.endswith("XOR")
        stated = float(closed[0].get("ContourSlabThickness") or 0)
        mask, points = np.zeros(shape, bool), []
        for axes, parallel in _by_orientation(_snapped(polygons, to_lps), to_lps):
            planes = _planes([polygon @ axes.T for polygon in parallel])
            slabs = _slabs(np.array(list(planes)), axes @ to_lps, stated)
            _fill(mask, axes @ to_lps, list(planes.values()), slabs, exclusive)
            points.append(_sample(planes, exclusive) @ axes @ LPS_TO_RAS[:3, :3])
        colour = item.get("ROIDisplayColor")
        colour = hex_colour(*(part / 255 for part in colour)) if colour else None
        image = Image(mask.view(np.uint8), affine)
        segments.append(Segment(image, 1, number, title, colour, np.concatenate(points)))
    return segments


def _snapped(polygons: list[Array], to_lps: Array) -> list[Array]:
    """Contours that were traced through voxel centres, without the rounding of their corners."""
    inverse = np.linalg.inv(to_lps[:, :3])
    centres = [
        np.rint((polygon - to_lps[:, 3]) @ inverse.T) @ to_lps[:, :3].T + to_lps[:, 3]
        for polygon in polygons
    ]
    errors = np.linalg.norm(np.concatenate(centres) - np.concatenate(polygons), axis=1)
    return centres if errors.max() < ROUNDING else polygons


def _by_orientation(polygons: list[Array], to_lps: Array) -> list[tuple[Array, list[Array]]]:
    """Parallel polygons, with their axes as rows: two unit vectors in plane, then the normal."""
    grid_normals = np.linalg.inv(to_lps[:, :3])[::-1]
    grid_normals /= np.linalg.norm(grid_normals, axis=1, keepdims=True)
    groups = []
    waiting = sorted(polygons, key=_area, reverse=True)
    while waiting:
        # The grid's own planes come first, because rounding tilts the plane of a small contour.
        normal = next(
            (each for each in grid_normals if np.ptp(waiting[0] @ each) < 2 * ROUNDING),
            None,
        )
        guess = _axes(waiting[:1])[2] if normal is None else normal
        flat = [
            np.ptp(each @ guess) < SAME_PLANE + 0.05 * np.ptp(each, axis=0).max()
            for each in waiting
        ]
        flat[0] = True
        parallel = [each for each, is_flat in zip(waiting, flat, strict=True) if is_flat]
        axes = _axes(parallel) if normal is None else np.roll(np.linalg.svd([normal])[2], 2, 0)
        groups.append((axes * np.sign(axes[2] @ grid_normals[0] or 1), parallel))
        waiting = [each for each, is_flat in zip(waiting, flat, strict=True) if not is_flat]
    return groups


def _area(polygon: Array) -> float:
    return float(np.linalg.norm(np.cross(polygon, np.roll(polygon, 1, axis=0)).sum(axis=0)) / 2)


def _axes(polygons: list[Array]) -> Array:
    centred = np.concatenate([polygon - polygon.mean(axis=0) for polygon in polygons])
    return np.linalg.eigh(centred.T @ centred)[1].T[::-1]


def _planes(polygons: list[Array]) -> dict[float, list[Array]]:
    """By rising height, the (n, 2) polygons of each plane, the largest first and each once."""
    heights = np.array([polygon[:, 2].mean() for polygon in polygons])
    order = np.argsort(heights, kind="stable")
    planes = {}
    for members in np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_PLANE) + 1):
        distinct = {polygons[index].tobytes(): polygons[index][:, :2] for index in sorted(members)}
        planes[float(heights[members].mean())] = list(distinct.values())
    return planes


def _slabs(heights: Array, to_plane: Array, stated: float) -> Array:
    """The (n, 2) lower and upper heights that each plane stands for."""
    axis = np.abs(to_plane[2, :3]).argmax()
    step = abs(to_plane[2, axis])
    slices = (heights - to_plane[2, 3]) / step
    parallel = np.abs(to_plane[2, :3]).sum() < 1.001 * step
    on_slices = parallel and np.abs(slices - np.rint(slices)).max() < 0.05
    gaps = np.diff(heights)
    thickness = stated or (step if on_slices else _spacing(gaps)) or step
    slabs = heights[:, None] + np.array([-0.5, 0.5]) * thickness
    joined = gaps < 1.25 * thickness
    slabs[:-1, 1][joined] = slabs[1:, 0][joined] = (heights[:-1] + gaps / 2)[joined]
    # A run of planes that is thinner than a slice could fall between two slices, and vanish.
    breaks = np.flatnonzero(~joined)
    for first, last in zip([0, *(breaks + 1)], [*breaks, len(heights) - 1], strict=True):
        lack = max(step - (slabs[last, 1] - slabs[first, 0]), 0) / 2
        slabs[first, 0] -= lack
        slabs[last, 1] += lack
    # The nudge gives a centre midway between two planes to the same one, whatever the rounding.
    return slabs + 0.0517


def _spacing(gaps: Array) -> float:
    """That of the slices drawn on, of which every gap is a multiple; 0 if the gaps do not tell."""
    if not len(gaps):
        return 0
    spacings = (gaps.min() / parts for parts in (1, 2, 3))
    fitting = (each for each in spacings if np.abs(gaps / each - np.rint(gaps / each)).max() < 0.1)
    spacing = float(next(fitting, gaps.min()))
    return (
        spacing
        if spacing < ROUNDING + (THICKEST_SLICE if len(gaps) > 1 else THICKEST_OF_TWO)
        else 0
    )


def _fill(
    mask: Array, to_plane: Array, planes: list[list[Array]], slabs: Array, exclusive: bool
) -> None:
    """Mark the voxels inside. `to_plane` maps them to (u, v, height) in mm."""
    to_voxels = np.linalg.inv(to_plane[:, :3])
    for polygons, slab in zip(planes, slabs, strict=True):
        points = np.concatenate(polygons)
        box = [*np.transpose([points.min(axis=0), points.max(axis=0)]), slab]
        corners = (
            np.stack(np.meshgrid(*box), axis=-1).reshape(-1, 3) - to_plane[:, 3]
        ) @ to_voxels.T
        low = np.clip(np.floor(corners.min(axis=0)), 0, mask.shape).astype(int)
        high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, mask.shape).astype(int)
        grid = np.ix_(*map(np.arange, low, high))
        heights = to_plane[2, 3] + sum(to_plane[2, axis] * grid[axis] for axis in range(3))
        voxels = np.argwhere((heights >= slab[0]) & (heights < slab[1])) + low
        centres = voxels @ to_plane[:2, :3].T + to_plane[:2, 3]
        mask[tuple(voxels[_inside(centres, polygons, exclusive)].T)] = True


def _inside(points: Array, polygons: list[Array], exclusive: bool) -> Array:
    """A contour within the larger ones is a hole. One that only overlaps them adds to them."""
    inside = in_polygon(points, polygons[0])
    for polygon in polygons[1:]:
        covered = in_polygon(points, polygon)
        overlap = inside & in_polygon(points, polygon, outline=False)
        is_hole = exclusive or inside[covered].all()
        inside |= covered
        if is_hole:
            inside &= ~overlap
    return inside


def _sample(planes: dict[float, list[Array]], exclusive: bool) -> Array:
    """Points (n, 3) at an even density within the contours; their corners if they enclose none."""
    corners = np.concatenate([polygon for polygons in planes.values() for polygon in polygons])
    low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    lattice = low + (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24 * extent
    found = {height: lattice[_inside(lattice, each, exclusive)] for height, each in planes.items()}
    if not any(map(len, found.values())):
        found = {height: np.concatenate(polygons) for height, polygons in planes.items()}
    return np.concatenate([np.insert(each, 2, height, axis=1) for height, each in found.items()])
