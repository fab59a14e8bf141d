"""Arrays placed in the world: (x, y, z) voxel order and an affine to RAS millimetres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Image:
    """`data` is (x, y, z) or (x, y, z, n); `affine` is (4, 4)."""

    data: Array
    affine: Array


@dataclass(frozen=True, eq=False)
class Roi:
    """A named region. `mask` is boolean (x, y, z) on its series' grid; `colour` is #rrggbb."""

    name: str
    mask: Array
    colour: str | None = None


def voxel_size(affine: Array) -> Array:
    """Millimetres along each of the three voxel axes."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def voxel_volume(affine: Array) -> float:
    """Cubic millimetres."""
    return float(abs(np.linalg.det(affine[:3, :3])))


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
