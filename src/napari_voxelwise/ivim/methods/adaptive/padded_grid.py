"""Voxels on a padded grid, where the pooling kernel finds a neighbour at a fixed offset."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import adaptive_kernels, simd
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.simd import WIDTH
from napari_voxelwise.parallel import batches

REACH = 2.3  # of a window, in its SDs
WIDEST = 8
BATCH = 8192


class Tolerance(NamedTuple):
    """How unlike two voxels may be and still be averaged. Their excess is

    |shape gap|**2 / (shape_slack + own_noise v + other_noise v')
    + (level gap)**2 / (level_slack + level_noise v) - plateau,

    or 0 if that is negative, where v and v' are the variances of their guides.
    """

    own_noise: float
    other_noise: float
    shape_slack: float
    level_slack: float
    level_noise: float
    plateau: float


@dataclass(frozen=True, eq=False)
class Window:
    offsets: Array
    nearness: Array
    tolerance: Tolerance


class PaddedGrid:
    """Images are (rows, planes, columns); slices follow each other down the rows."""

    def __init__(self, curves: Curves) -> None:
        slices, rows, columns = (axis - axis.min() for axis in curves.positions)
        extent = np.array([slices.max(), rows.max(), columns.max()], int)
        self._spacing = curves.spacing / curves.spacing[1:].min()
        self._margin = np.minimum(extent, [1, int(REACH * WIDEST), int(REACH * WIDEST)])
        across, down, along = self._margin.tolist()
        self._height = int(extent[1]) + 1 + down
        self._rows = (slices + across) * self._height + rows + down
        self._columns = columns + along
        self._size = (
            (extent[0] + 1 + 2 * across) * self._height + down,
            extent[2] + 2 * along + WIDTH + 2,
        )
        self.batches = batches(len(curves), BATCH)

    def blank(self, planes: int) -> Array:
        return np.zeros((self._size[0], planes, self._size[1]), np.float32)

    def paint(self, image: Array, voxels: slice | Array, values: Array) -> None:
        """Set the voxels to `values` (voxels, planes)."""
        image[self._rows[voxels], :, self._columns[voxels]] = values

    def read(self, image: Array, voxels: slice | Array) -> Array:
        return image[self._rows[voxels], :, self._columns[voxels]]

    def read_beside(self, image: Array, voxels: Array, lag: int) -> Array:
        """(2, voxels, planes): the voxels `lag` rows down and `lag` columns along; zero if none."""
        rows, columns = self._rows[voxels], self._columns[voxels]
        down = image[rows + lag, :, columns] if lag <= self._margin[1] else 0 * image[rows, :, 0]
        return np.stack([down, image[rows, :, columns + lag]])

    def window(self, width: float, tolerance: Tolerance) -> Window:
        """A Gaussian of real distance: of SD `width` pixels in one slice, and narrower with more.

        Adjacent slices offer nearer voxels, so the window keeps its number of voxels instead.
        """
        steps = np.indices(2 * self._margin + 1).reshape(3, -1).T - self._margin
        distance = np.linalg.norm(steps * self._spacing, axis=1) / width
        size = np.count_nonzero((distance <= REACH) & (steps[:, 0] == 0))
        if size < np.count_nonzero(distance <= REACH):
            distance *= REACH / np.sort(distance)[size]
        near = distance <= REACH * 1.0001
        steps, distance = steps[near], distance[near]
        offsets = np.column_stack([steps[:, 0] * self._height + steps[:, 1], steps[:, 2]])
        return Window(offsets, (-(distance**2) / 2).astype(np.float32), tolerance)

    def average(
        self,
        window: Window,
        voxels: slice | Array,
        own: Array,
        others: Array,
        values: Array,
        mass: Array,
    ) -> Array:
        """`pooling.average_alike` at ascending `voxels`: (voxels, planes + 1)."""
        rows = self._rows[voxels]
        lane = (self._columns[voxels] - self._margin[2]) % WIDTH
        starts = self._columns[voxels] - lane
        first = np.concatenate([[True], (np.diff(rows) != 0) | (np.diff(starts) != 0)])
        places = np.column_stack([rows[first], starts[first]]).astype(np.int64)
        result = simd.empty(len(places), values.shape[1] + 1)
        adaptive_kernels.average_alike(
            own,
            others,
            values,
            mass,
            places,
            window.offsets,
            window.nearness,
            tuple(map(float, window.tolerance)),
            simd.empty(1, len(window.offsets)),
            result,
        )
        return result[np.cumsum(first) - 1, :, lane]
