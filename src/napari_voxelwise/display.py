"""Showing a grid radiologically: upright, to scale, and the patient's left on the right.

napari slices oblique layers wrongly, so it never sees a scanner affine. An image is shown on its
own grid, with its axes flipped and ordered to run towards (inferior, posterior, left).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array, Image, Shape

# The letters at the low and the high end of each display axis, and the axis' slider label.
LETTERS = ("SI", "AP", "RL")
AXIS_LABELS = ("S–I", "A–P", "R–L")
MAX_PIXELS = 1024  # along a side of an underlay


class DisplayGrid:
    """Converts between a file's (x, y, z) voxels and napari's (I, P, L) layers."""

    def __init__(self, shape: Shape, affine: Array) -> None:
        from nibabel import orientations  # slow to import, and no widget needs it to open

        self.voxel_shape, self.affine = tuple(shape[:3]), affine
        change = orientations.ornt_transform(
            orientations.io_orientation(affine), orientations.axcodes2ornt("IPL")
        )
        self._display_axes = tuple(int(axis) for axis in change[:, 0])
        self._voxel_axes = tuple(int(axis) for axis in np.argsort(self._display_axes))
        self._flipped = tuple(int(axis) for axis in np.flatnonzero(change[:, 1] < 0))
        self.shape = tuple(self.voxel_shape[axis] for axis in self._voxel_axes)
        self.scale = tuple(float(geometry.voxel_size(affine)[axis]) for axis in self._voxel_axes)
        # The display axis that crosses the acquired plane.
        self.slice_axis = self._display_axes[geometry.slice_axis(shape, affine)]

    @property
    def to_patient(self) -> Array:
        """(4, 4), from napari's world positions to the patient's millimetres."""
        origin, *ends = map(self.position, np.eye(4, 3, -1).tolist())
        to_world = np.eye(4)
        to_world[:3] = np.c_[np.subtract(ends, origin).T, origin]
        return self.affine @ np.linalg.inv(to_world)

    def to_display(self, data: Array) -> Array:
        """A view of (x, y, z) as (I, P, L), or of (x, y, z, n) as (n, I, P, L)."""
        return np.flip(data, self._flipped).transpose(*range(3, data.ndim), *self._voxel_axes)

    def from_display(self, data: Array) -> Array:
        """The inverse of `to_display`, also a view."""
        extra = data.ndim - 3
        axes = (*(axis + extra for axis in self._display_axes), *range(extra))
        return np.flip(data.transpose(axes), self._flipped)

    def voxel(self, position: Sequence[float]) -> tuple[int, ...] | None:
        """The (x, y, z) index under a napari world position; None outside the grid."""
        index = np.rint(np.asarray(position[-3:]) / self.scale)[list(self._display_axes)]
        if not ((index >= 0) & (index < self.voxel_shape)).all():
            return None
        return tuple(int(value) for value in self._flip(index))

    def nearest(self, position: Sequence[float]) -> tuple[int, ...]:
        """As `voxel`, for a position that may lie outside."""
        last = (np.array(self.shape) - 1) * self.scale
        return self.voxel(np.clip(position[-3:], 0, last).tolist()) or ()

    def position(self, voxel: Sequence[float]) -> tuple[float, ...]:
        """The napari world position (I, P, L), in mm, of an (x, y, z) index."""
        index = self._flip(np.array(voxel, float))[list(self._voxel_axes)]
        return tuple(float(value) for value in index * self.scale)

    def placement(self, ndim: int = 3, reference: "DisplayGrid | None" = None) -> dict[str, Any]:
        """Arguments that put a layer on this grid where it lies on the viewer's `reference`."""
        extra = ndim - 3
        origin: tuple[float, ...] = (0.0, 0.0, 0.0)
        if reference is not None and reference is not self:
            corners = [self._flip(index[list(self._display_axes)]) for index in np.eye(4, 3, -1)]
            to_reference = np.linalg.inv(reference.affine) @ self.affine
            origin, *ends = (reference.position((to_reference @ [*at, 1])[:3]) for at in corners)
            if not np.allclose(np.subtract(ends, origin), np.diag(self.scale), atol=0.01):
                raise ValueError("An image at an angle to the reference must be resampled first.")
        return {
            "scale": (1.0,) * extra + self.scale,
            "translate": (0.0,) * extra + origin,
            "units": ("pixel",) * extra + ("mm",) * 3,
            "axis_labels": ("volume",) * extra + AXIS_LABELS,
        }

    def order(self, ndim: int = 3, across: int | None = None) -> tuple[int, ...]:
        """The `viewer.dims.order` for the slices across a display axis, or the acquired ones."""
        extra, across = ndim - 3, self.slice_axis if across is None else across
        axes = [across, *(axis for axis in range(3) if axis != across)]
        return (*range(extra), *(axis + extra for axis in axes))

    def _flip(self, index: Array) -> Array:
        for axis in self._flipped:
            index[axis] = self.voxel_shape[axis] - 1 - index[axis]
        return index


def edges(mask: Array, across: int) -> Array:
    """The outline of a boolean 3D mask in each slice across one axis, along voxel borders.

    The result is straight runs (n, 2, 3): a start and an extent, in voxels.
    """
    spans = geometry.bounding_box(mask)
    if not (box := mask[spans]).size:
        return np.empty((0, 2, 3))
    in_plane = [axis for axis in range(3) if axis != across]
    corner = np.array([span.start for span in spans], float)
    corner[in_plane] -= 0.5
    runs = []
    for normal, along in (in_plane, in_plane[::-1]):
        order = (across, normal, along)
        border = np.diff(box.transpose(order), axis=1, prepend=False, append=False)
        turns = np.diff(border, axis=2, prepend=False, append=False)
        ends = np.transpose(np.unravel_index(np.flatnonzero(turns), turns.shape))
        ends = ends[:, np.argsort(order)] + corner
        runs.append(np.stack([ends[::2], ends[1::2] - ends[::2]], axis=1))
    return np.concatenate(runs)


def underlay(image: Image, shape: Shape, affine: Array) -> Image:
    """`image` on the slices of another grid, with each pixel split so that no detail is lost."""
    ratio = geometry.voxel_size(affine) / geometry.voxel_size(image.affine).min()
    split = np.clip(np.ceil(ratio - 0.1), 1, np.maximum(MAX_PIXELS // np.array(shape), 1))
    split[geometry.slice_axis(shape, affine)] = 1
    to_coarse = np.diag([*(1 / split), 1])
    to_coarse[:3, 3] = (1 / split - 1) / 2
    finer = affine @ to_coarse
    values = Image(np.nan_to_num(image.data.astype(np.float32)), image.affine)
    finer_shape = tuple(int(size) for size in split * shape)
    return Image(geometry.resample(values, finer_shape, finer, order=1), finer)
