"""Moving, copying, growing and shrinking a mask, and restricting it by a map."""

from collections.abc import Sequence

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array


def moved(mask: Array, steps: Sequence[int]) -> Array:
    """Shifted by whole voxels along each axis. What leaves the grid is lost."""
    result = np.zeros_like(mask)
    add_shifted(result, mask, steps)
    return result


def copy_slice(mask: Array, axis: int, index: int, step: int) -> Array:
    """With the voxels of one slice across `axis` added to the slice `step` further on."""
    if not 0 <= index + step < mask.shape[axis]:
        raise InputError("There is no further slice in that direction.")
    result = mask.copy(order="K")
    slices = np.moveaxis(result, axis, 0)
    if not slices[index].any():
        raise InputError("The ROI has no voxel in this slice.")
    slices[index + step] |= slices[index]
    return result


def with_margin(mask: Array, affine: Array, millimetres: float, in_plane: bool = False) -> Array:
    """Grown, or shrunk if `millimetres` is negative; `in_plane`, only within acquired slices.

    Distances are between voxel centres. The edge of the grid is not a border of the ROI.
    """
    size, radius = geometry.voxel_size(affine), abs(millimetres) + geometry.ON_OUTLINE
    reach = np.minimum(radius // size, mask.shape).astype(int)
    if in_plane:
        reach[geometry.slice_axis(mask.shape, affine)] = 0
    box = geometry.bounding_box(mask, reach if millimetres > 0 else 1)
    shrinks, result = millimetres < 0, np.zeros_like(mask)
    result[box] = _dilated(mask[box] ^ shrinks, size, radius, reach) ^ shrinks
    return result


def within_range(mask: Array, values: Array, low: float, high: float) -> Array:
    """The voxels whose `values` (x, y, z) are from `low` to `high`. NaN is in no range."""
    return np.asarray(mask & (values >= low) & (values <= high))


def _dilated(mask: Array, size: Array, radius: float, reach: Array) -> Array:
    """A ball is a bundle of rows, so the mask is widened along x once for all rows of a length.

    That is many times quicker than a distance transform.
    """
    offsets = np.indices(2 * reach[1:] + 1).reshape(2, -1).T - reach[1:]
    left = radius**2 - ((offsets * size[1:]) ** 2).sum(axis=1)
    offsets, halves = offsets[left >= 0], np.minimum(np.sqrt(left[left >= 0]) // size[0], reach[0])
    result, widened = np.zeros_like(mask), np.zeros_like(mask)
    for half in range(reach[0] + 1):
        for step in {half, -half}:
            add_shifted(widened, mask, (step, 0, 0))
        for y, z in offsets[halves == half]:
            add_shifted(result, widened, (0, y, z))
    return result


def add_shifted(target: Array, mask: Array, steps: Sequence[int] | Array) -> None:
    """Set the voxels of `mask` in `target`, `steps` further on, as far as they lie within it."""
    low = np.maximum(steps, 0)
    high = np.maximum(np.minimum(np.add(steps, mask.shape), target.shape), low)
    if (high > low).all():
        target[tuple(map(slice, low, high))] |= mask[tuple(map(slice, low - steps, high - steps))]
