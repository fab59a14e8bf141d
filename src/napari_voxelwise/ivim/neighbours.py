"""The graph of the spatial prior."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.curves import Curves

# (row, column) steps to the eight voxels around one, in the acquired plane.
AROUND = tuple((row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column)


def neighbour_table(curves: Curves, regions: Array | None = None) -> Array:
    """(n, 8): the index of each voxel's neighbour at each step of `AROUND`, or -1.

    With `regions` (n,), only voxels of the same region are neighbours.
    """
    slices, rows, columns = curves.shape
    index = np.full((slices, rows + 2, columns + 2), -1, np.int32)
    slice_, row, column = curves.positions
    places = np.ravel_multi_index((slice_, row + 1, column + 1), index.shape)
    index.flat[places] = np.arange(len(curves))
    table = np.empty((len(AROUND), len(curves)), np.int32)
    for found, (down, across) in zip(table, AROUND, strict=True):
        index.take(places + down * (columns + 2) + across, out=found)
        if regions is not None:
            found[regions[found] != regions] = -1
    return table.T
