"""Laying voxels out in blocks, so that the 16 voxels of a block can be updated together.

A sheet is a few slices, cropped and strung out row after row. The string is cut into 16 equal
lengths that lie side by side, one a lane. A voxel's neighbours then lie a fixed number of blocks
away in its own lane, or one lane over where a length ends; and lanes are more than two rows apart,
beyond the reach of the spatial prior.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import blocks
from napari_voxelwise.ivim.engine.blocks import WIDTH
from napari_voxelwise.ivim.neighbours import AROUND
from napari_voxelwise.ivim.posterior import Problem
from napari_voxelwise.parallel import batches

VOXELS = 8192


@dataclass(frozen=True, eq=False)
class Sheet:
    """The voxels `span` of a problem, each at one of the `slots` of `length` blocks."""

    span: slice
    slots: Array
    length: int
    reach: Array  # blocks to the neighbour at each step of AROUND; empty without a graph

    def pack(self, values: Array, dtype: type = np.float32) -> Array:
        """The sheet's (voxels, rows) as blocks; empty slots are zero."""
        spaced = np.zeros((self.length * WIDTH, values.shape[1]), values.dtype)
        spaced[self.slots] = values
        return blocks.pack(spaced, dtype)

    def unpack(self, packed: Array) -> Array:
        return blocks.unpack(packed)[self.slots]


def lay_out(problem: Problem) -> list[Sheet]:
    if problem.neighbours is None:
        return [_dense(span) for span in batches(len(problem.curves), VOXELS)]
    slices, rows, columns = problem.curves.positions
    cuts = [0]
    for start in np.flatnonzero(np.diff(slices)) + 1:
        if start - cuts[-1] >= VOXELS:
            cuts.append(int(start))
    spans = [slice(*ends) for ends in pairwise([*cuts, len(slices)])]
    lines = slices * problem.curves.shape[1] + rows
    return [_strung(span, lines[span], columns[span]) for span in spans]


def _dense(span: slice) -> Sheet:
    size = span.stop - span.start
    return Sheet(span, np.arange(size, dtype=np.int32), -(-size // WIDTH), np.empty(0, np.int64))


def _strung(span: slice, lines: Array, columns: Array) -> Sheet:
    # Dropping empty rows and columns keeps neighbours adjacent; the graph says which really are.
    row, column = (np.unique(axis, return_inverse=True)[1] for axis in (lines, columns))
    width = int(column.max()) + 1
    place = row * width + column
    length = max(int(place.max()) // WIDTH + 1, 2 * width + 3)
    lane, block = np.divmod(place, length)
    reach = np.array([down * width + across for down, across in AROUND], np.int64)
    return Sheet(span, (block * WIDTH + lane).astype(np.int32), length, reach)
