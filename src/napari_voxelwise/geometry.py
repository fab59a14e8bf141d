"""Arrays placed in the world: (x, y, z) voxel order and an affine to RAS millimetres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Voxels = tuple[Array, ...]  # an array of indices for each axis
# A point this close to an outline is on it, in the units of the corners: voxels or millimetres.
ON_OUTLINE = 2e-3
MOST_SUBVOXELS = 2**22


@dataclass(frozen=True, eq=False)
class Image:
    """`data` is (x, y, z) or (x, y, z, n); `affine` is (4, 4)."""

    data: Array
    affine: Array


@dataclass(frozen=True, eq=False)
class Roi:
    """A named region. `mask` is boolean (x, y, z) on its series' grid; `colour` is #rrggbb.

    `reader` is who drew it, if that is known, and `label` its number in the file that it came from.
    """

    name: str
    mask: Array
    colour: str | None = None
    reader: str = ""
    label: int | None = None


def voxels_of(mask: Array) -> Voxels:
    """`np.nonzero(mask)` in no particular order; far quicker, as it follows the memory layout."""
    axes = np.argsort([-abs(stride) for stride in mask.strides], kind="stable")
    stored = mask.transpose(axes)
    indices = np.unravel_index(np.flatnonzero(stored), stored.shape)
    return tuple(indices[place] for place in np.argsort(axes))


def bounding_box(mask: Array, margin: Any = 0) -> tuple[slice, ...]:
    """Around a mask's voxels, with `margin` more along each axis. It is empty if the mask is."""
    box = [slice(None)] * mask.ndim
    for axis in np.argsort([-abs(stride) for stride in mask.strides]):  # the quickest order
        others = tuple(other for other in range(mask.ndim) if other != axis)
        if not (held := np.flatnonzero(mask[tuple(box)].any(axis=others))).size:
            return (slice(0, 0),) * mask.ndim
        box[axis] = slice(held[0], held[-1] + 1)
    return tuple(
        slice(int(max(span.start - more, 0)), int(min(span.stop + more, length)))
        for span, more, length in zip(
            box, np.broadcast_to(margin, mask.ndim), mask.shape, strict=True
        )
    )


def voxel_size(affine: Array) -> Array:
    """Millimetres along each of the three voxel axes."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def voxel_volume(affine: Array) -> float:
    """Cubic millimetres."""
    return float(abs(np.linalg.det(affine[:3, :3])))


def transform(affine: Array, points: Array) -> Array:
    """`points` (n, 3) through a (4, 4) affine."""
    return np.asarray(points @ affine[:3, :3].T + affine[:3, 3])


def in_grid(voxels: Array, shape: Shape) -> Array:
    """Which of the voxel coordinates (n, 3) lie within a grid."""
    return np.asarray(((voxels >= -0.5) & (voxels < np.array(shape[:3]) - 0.5)).all(axis=1))


def slice_axis(shape: Shape, affine: Array) -> int:
    """The voxel axis that crosses the acquired plane.

    Scanners store it last. A reoriented file betrays it by a single slice, or by thick slices of
    square pixels.
    """
    size = voxel_size(affine)
    for axis in (2, 1, 0):
        if shape[axis] == 1:
            return axis
    for axis in (1, 0):
        pixel = np.delete(size, axis)
        if pixel.max() < 1.05 * pixel.min() and size[axis] > 1.1 * pixel.max():
            return axis
    return 2


def resample(image: Image, shape: Shape, affine: Array, order: int = 0) -> Array:
    """A 3D image on another grid, through world coordinates; zero where it has no data.

    `order` 0 takes the nearest voxel, as masks need; 1 interpolates linearly.
    """
    to_source = np.linalg.inv(image.affine) @ affine
    if image.data.shape == shape[:3] and np.allclose(to_source, np.eye(4), atol=1e-4):
        return image.data
    from scipy import ndimage  # slow to import, and most masks are on the grid already

    inside = ndimage.affine_transform(
        np.ones(image.data.shape, bool), to_source, 0, shape[:3], order=0, mode="grid-constant"
    )
    values = ndimage.affine_transform(
        image.data, to_source, 0, shape[:3], order=order, mode="nearest"
    )
    values[~inside] = 0
    return values


def subdivide(shape: Shape, affine: Array, steps: int = 5) -> tuple[Shape, Array]:
    """The grid that splits each voxel `steps` times along each axis, or less if that is large."""
    steps = int(np.clip((MOST_SUBVOXELS / np.prod(shape)) ** (1 / 3), 1, steps))
    to_coarse = np.diag([1 / steps] * 3 + [1.0])
    to_coarse[:3, 3] = 0.5 / steps - 0.5
    return tuple(steps * length for length in shape), affine @ to_coarse


def by_voxel(fine: Array, shape: Shape) -> Array:
    """Values on `subdivide`'s grid as (x, y, z, samples), where `shape` is (x, y, z)."""
    steps = len(fine) // shape[0]
    blocks = fine.reshape([size for length in shape for size in (length, steps)])
    return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(*shape, -1)


def in_polygon(points: Array, corners: Array, outline: bool = True) -> Array:
    """Which of `points` (m, 2) lie within the closed polygon of `corners` (n, 2).

    `outline` is the answer for a point on the outline itself. By default it is inside, so that a
    contour through the centres of border voxels keeps them all.
    """
    starts = np.asarray(corners, float)
    ends = np.roll(starts, -1, axis=0)
    order = np.argsort(points[:, 1], kind="stable")
    heights = points[order, 1]
    # Each edge meets only the points that are level with it.
    first = np.searchsorted(heights, np.minimum(starts, ends)[:, 1] - ON_OUTLINE)
    counts = np.searchsorted(heights, np.maximum(starts, ends)[:, 1] + ON_OUTLINE) - first
    edge = np.repeat(np.arange(len(starts)), counts)
    point = order[np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)]
    (x, y), (dx, dy) = (points[point] - starts[edge]).T, (ends - starts)[edge].T
    spans = (y < 0) != (points[point, 1] < ends[edge, 1])
    crossed = spans & ((x * dy < y * dx) == (dy > 0))
    inside = np.bincount(point[crossed], minlength=len(points)) % 2 == 1
    along = np.clip((x * dx + y * dy) / np.maximum(dx**2 + dy**2, 1e-30), 0, 1)
    inside[point[np.hypot(x - along * dx, y - along * dy) <= ON_OUTLINE]] = outline
    return inside


def fill_polygon(corners: Array, shape: Shape) -> Array:
    """A boolean plane of `shape`: the voxels whose centres lie within `corners` (n, 2).

    Corners are in voxel coordinates, in which a centre is a whole number.
    """
    corners = np.asarray(corners, float)
    low = np.clip(np.floor(corners.min(axis=0)), 0, shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, shape).astype(int)
    centres = np.indices(high - low).reshape(2, -1).T + low
    plane = np.zeros(shape, bool)
    plane[tuple(centres[in_polygon(centres, corners)].T)] = True
    return plane


def fill_ellipse(box: Array, shape: Shape) -> Array:
    """As `fill_polygon`, for the ellipse within four corners (4, 2) that go round its box."""
    box = np.asarray(box, float)
    angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)[:, None]
    first, second = (box[1] - box[0]) / 2, (box[3] - box[0]) / 2
    return fill_polygon(box.mean(axis=0) + np.cos(angle) * first + np.sin(angle) * second, shape)


def central_voxel(mask: Array) -> tuple[int, ...]:
    """A voxel of a mask that is not empty: in its largest slice, and there in its longest row."""
    index: list[int] = []
    while mask.ndim:
        counts = np.count_nonzero(mask, axis=tuple(range(1, mask.ndim)))
        largest = np.flatnonzero(counts == counts.max())
        index.append(int(largest[len(largest) // 2]))
        mask = mask[index[-1]]
    return tuple(index)
