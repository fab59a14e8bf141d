"""A voxel's prior given all other voxels, as a Gaussian.

The spatial prior is a mixture, so each voxel i draws a component: z = 1 for the spatial one. With
n neighbours, its gap t = n x - (the sum of the neighbours' x) and its coupling c = z / n, the
spatial terms are exp(-sum(c t**2) / (2 s**2)): Gaussian in any one x.

Voxels are laid out so that the 16 of a block can be updated together. A slab is a few slices,
cropped and strung out row after row. The string is cut into 16 equal lengths that lie side by side,
one a lane. A voxel's neighbours then lie a fixed number of blocks away in its own lane, or one lane
over where a length ends. Lanes are more than two rows apart, beyond the reach of the spatial prior.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from napari_voxelwise import simd
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.likelihood import Free, store_free
from napari_voxelwise.ivim.engine.problem import AROUND, Problem
from napari_voxelwise.parallel import batches
from napari_voxelwise.simd import (
    WIDTH,
    Lanes,
    broadcast,
    inline,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    uniform,
    where,
)
from napari_voxelwise.simd_math import (
    Vector,
    add_scaled,
    exp,
    load_vector,
    scaled,
    times,
)

# Columns of `priors`, which has a row for each parameter. ODDS is the log of the spatial
# component's prior odds and of the ratio of the two densities' constants.
FREE, MEAN, PRECISION, HIGH, SCALE_PRECISION, ODDS, COLUMNS = range(7)
# The row of `links` that follows one for each neighbour.
DEGREE = 8
# Rows of `field`: each is followed by the other two parameters'.
GAP, COUPLING, FIELD_ROWS = 0, 3, 6
# About so many make a slab.
VOXELS = 8192
# Up to TOGETHER blocks of a row are updated together, spaced beyond the prior's reach.
TOGETHER, APART = 8, 3


@inline
def measure_gaps(state: Array, links: Array, reach: Array, field: Array) -> None:
    """Add to each gap, which starts at zero, the parts of its own voxel and of the neighbours."""
    for block in range(len(state)):
        shift_gaps(load_vector(state, block, 0), (True, True, True), links, reach, field, block)


@inline
def draw_component(
    x: Lanes, links: Array, field: Array, priors: Array, generator: Array, block: int, j: int
) -> None:
    degree, gap = load(links, block, DEGREE, 0), load(field, block, GAP + j, 0)
    share, offset = 1.0 / maximum(degree, 1.0), x - priors[j, MEAN]
    contrast = (
        offset * offset * priors[j, PRECISION] - gap * gap * share * priors[j, SCALE_PRECISION]
    )
    odds = sqrt(degree) * exp(minimum(priors[j, ODDS] + 0.5 * contrast, 40.0))
    store(
        field, block, COUPLING + j, 0, where(uniform(generator) * (1.0 + odds) < odds, share, 0.0)
    )


@inline
def conditional(
    x: Vector, links: Array, reach: Array, field: Array, priors: Array, block: int
) -> tuple[Vector, Vector]:
    """The precision of each parameter's prior, and the slope of its logarithm at x."""
    alone, offset = column(priors, PRECISION), add_scaled(column(priors, MEAN), -1.0, x)
    if not len(reach):
        return alone, times(alone, offset)
    degree = load(links, block, DEGREE, 0)
    z = scaled(degree, load_vector(field, block, COUPLING))
    stiffness, pull = scaled(degree, z), scaled(-1.0, times(z, load_vector(field, block, GAP)))
    for k in range(DEGREE):
        coupling = scaled(
            load(links, block, k, 0), load_vector(field, 0, COUPLING, reach[block, k])
        )
        stiffness = add_scaled(stiffness, 1.0, coupling)
        pull = add_scaled(pull, 1.0, times(coupling, load_vector(field, 0, GAP, reach[block, k])))
    alone = (
        where(z[0] > 0.0, 0.0, alone[0]),
        where(z[1] > 0.0, 0.0, alone[1]),
        where(z[2] > 0.0, 0.0, alone[2]),
    )
    spatial = column(priors, SCALE_PRECISION)
    return (
        add_scaled(alone, 1.0, times(stiffness, spatial)),
        add_scaled(times(alone, offset), 1.0, times(pull, spatial)),
    )


@inline
def column(priors: Array, k: int) -> Vector:
    return broadcast(priors[0, k]), broadcast(priors[1, k]), broadcast(priors[2, k])


@inline
def shift_gaps(
    change: Vector, free: Free, links: Array, reach: Array, field: Array, block: int
) -> None:
    """Follow a change of the parameters in this block."""
    own = add_scaled(load_vector(field, block, GAP), load(links, block, DEGREE, 0), change)
    store_free(field, block, GAP, own, free)
    for k in range(DEGREE):
        there = reach[block, k]
        gap = add_scaled(load_vector(field, 0, GAP, there), -load(links, block, k, 0), change)
        store_free(field, 0, GAP, gap, free, there)


@dataclass(frozen=True, eq=False)
class GraphLayout:
    """The voxels `span` of a problem, each at one of the `slots` of `length` blocks."""

    span: slice
    slots: Array
    length: int
    # (length, 8): where in the flattened `field` the neighbours at each step of AROUND begin.
    # Empty without a graph.
    reach: Array
    together: int = TOGETHER

    def pack(self, values: Array, dtype: type = np.float32) -> Array:
        """The slab's (voxels, rows) as blocks; empty slots are zero."""
        spaced = np.zeros((self.length * WIDTH, values.shape[1]), values.dtype)
        spaced[self.slots] = values
        return simd.pack(spaced, dtype)

    def unpack(self, packed: Array) -> Array:
        return simd.unpack(packed)[self.slots]


def lay_out(problem: Problem) -> list[GraphLayout]:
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


def _dense(span: slice) -> GraphLayout:
    size = span.stop - span.start
    return GraphLayout(
        span, np.arange(size, dtype=np.int32), -(-size // WIDTH), np.empty((0, DEGREE), np.int32)
    )


def _strung(span: slice, lines: Array, columns: Array) -> GraphLayout:
    # Dropping empty rows and columns keeps neighbours adjacent; the graph says which really are.
    row, column = (np.unique(axis, return_inverse=True)[1] for axis in (lines, columns))
    width = int(column.max()) + 1
    place = row * width + column
    length = max(int(place.max()) // WIDTH + 1, 2 * width + APART)
    # They must stay out of reach of each other's next row, and of the next lane.
    together = max(min(TOGETHER, width // APART, (length - 2 * width) // APART), 1)
    lane, block = np.divmod(place, length)
    steps = [down * width + across for down, across in AROUND]
    shift, other = np.divmod(np.arange(length)[:, None] + steps, length)
    reach = (other * FIELD_ROWS * WIDTH + shift).astype(np.int32)
    return GraphLayout(span, (block * WIDTH + lane).astype(np.int32), length, reach, together)
