"""What the sampler's kernels share: one chain's arrays for a slab of voxels, and the shared SDs."""

import math
import random
from typing import Any, NamedTuple

import numba

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import car_prior
from napari_voxelwise.ivim.engine.car_prior import COUPLING, FREE, GAP, HIGH
from napari_voxelwise.ivim.engine.likelihood import Free, store_free
from napari_voxelwise.simd import (
    Lanes,
    Mask,
    broadcast,
    in_blocks,
    inline,
    load,
    maximum,
    minimum,
    store,
    uniform,
    where,
)
from napari_voxelwise.simd_math import (
    Vector,
    add_scaled,
    load_vector,
    normal_pair,
    store_vector,
    times,
)

AMPLITUDE, STATE_ROWS = 3, 4
# Rows of `linearisations`. The first three are the RSS, the amplitude and the norm.
FIT, LINEARISATION_ROWS = 0, 12
# Rows of `moves`, after the linearisation at the proposed point. The log prior has PRECISION and
# SLOPE. A move is taken if the log posterior's rise plus HASTINGS exceeds log(THRESHOLD).
PRECISION, SLOPE, NOISE, MOVE, POINT = range(LINEARISATION_ROWS, LINEARISATION_ROWS + 15, 3)
RISE, HASTINGS, THRESHOLD, MOVE_ROWS = range(POINT + 3, POINT + 7)
# Rows of `summary`, for each free parameter in turn: the running mean and sum of squares, the
# lowest draws and the negatives of the highest. The 4th of 160 is the 2.5 % quantile.
DRAWS, TAIL = 160, 4
MEAN, SQUARES, LOWEST, HIGHEST, SUMMARY_ROWS = 0, 1, 2, 2 + TAIL, 2 + 2 * TAIL
# Rows of the totals: the sum of squares, then for each parameter sum(z) and sum(c t**2).
MEMBERS, ROUGHNESS, TOTAL_ROWS = 1, 4, 7
SLICE_STEPS = 4


class Slab(NamedTuple):
    """One chain's voxels, given what all voxels share. `weight` is 1 / the noise SD.

    `learnt` is what the warm-up has learnt of each voxel. The last three are scratch space.
    """

    b_values: Array
    curves: Array
    links: Array
    reach: Array
    priors: Array
    weight: float
    state: Array
    generator: Array
    summary: Array
    learnt: Array
    linearisations: Array
    moves: Array
    field: Array


def signature(*more: type) -> Any:
    """That of a kernel which takes a slab, the three numbers `sweeps, thin, draw`, and `more`."""
    f4, blocks = numba.float32, numba.float32[:, :, ::1]
    given = (
        f4[::1],
        blocks,
        numba.uint8[:, :, ::1],
        numba.int32[:, ::1],
        f4[:, ::1],
        numba.float64,
    )
    slab = numba.types.NamedTuple((*given, blocks, numba.uint32[:, :, ::1], *[blocks] * 5), Slab)
    return numba.void(slab, *(numba.typeof(kind()) for kind in (int, int, int, *more)))


@inline
def shaped(given: Slab) -> Slab:
    """The same arrays, with their shapes known to the compiler."""
    return Slab(
        given.b_values,
        in_blocks(given.curves, 2 * len(given.b_values)),
        in_blocks(given.links, car_prior.DEGREE + 1),
        given.reach,
        given.priors,
        broadcast(given.weight),
        in_blocks(given.state, STATE_ROWS),
        in_blocks(given.generator, 4),
        in_blocks(given.summary, given.summary.shape[1]),
        in_blocks(given.learnt, given.learnt.shape[1]),
        in_blocks(given.linearisations, LINEARISATION_ROWS),
        in_blocks(given.moves, MOVE_ROWS),
        in_blocks(given.field, car_prior.FIELD_ROWS),
    )


@inline
def draw_number(sweep: int, thin: int, first: int) -> int:
    """The number under which a sweep is kept, or -1."""
    return first + sweep // thin if thin and (sweep + 1) % thin == 0 else -1


@inline
def _draw_noise(free: Free, generator: Array) -> Vector:
    """Standard normal, and independent among the free parameters."""
    first, second = normal_pair(generator)
    return first, second, normal_pair(generator)[0] if free[0] and free[2] else first


@inline
def allowed(x: Vector, priors: Array) -> Mask:
    positive = minimum(minimum(x[0], x[1]), x[2]) >= 0.0
    return positive & (x[1] <= priors[1, HIGH])


@inline
def _record(summary: Array, block: int, row: int, x: Lanes, draw: int) -> None:
    """Add the `draw`th value (from 0) to a parameter's summary, which starts at `row`."""
    mean = load(summary, block, row + MEAN, 0)
    updated = mean + (x - mean) * (1 / (draw + 1))
    store(summary, block, row + MEAN, 0, updated)
    total = load(summary, block, row + SQUARES, 0) + (x - mean) * (x - updated)
    store(summary, block, row + SQUARES, 0, total)
    for first, value in ((row + LOWEST, x), (row + HIGHEST, -x)):
        for rank in range(first, first + TAIL):
            held = load(summary, block, rank, 0)
            store(summary, block, rank, 0, minimum(value, held))
            value = maximum(value, held)


@inline
def draw_prior_and_noise(blocks: range, free: Free, slab: Slab) -> None:
    """Each block's conditional prior, and the random numbers of its move."""
    links, field, priors, moves = slab.links, slab.field, slab.priors, slab.moves
    for j in range(3):
        if free[j] and len(slab.reach):
            for block in blocks:
                x = load(slab.state, block, j, 0)
                car_prior.draw_component(x, links, field, priors, slab.generator, block, j)
    for k, block in enumerate(blocks):
        point = load_vector(slab.state, block, 0)
        precision, slope = car_prior.conditional(point, links, slab.reach, field, priors, block)
        store_free(moves, k, PRECISION, precision, free)
        store_free(moves, k, SLOPE, slope, free)
    for k in range(len(blocks)):
        store_free(moves, k, NOISE, _draw_noise(free, slab.generator), free)
        store(moves, k, THRESHOLD, 0, uniform(slab.generator))


@inline
def keep(summary: Array, block: int, x: Vector, free: Free, draw: int) -> None:
    """Record D, f and D*, as far as they are free."""
    values, row = (x[0], x[1], x[2] - where(free[0], x[0], 0.0)), 0
    for j in range(3):
        if free[j]:
            _record(summary, block, row, values[j], draw)
            row += SUMMARY_ROWS


@inline
def free_in(priors: Array) -> Free:
    return priors[0, FREE] > 0, priors[1, FREE] > 0, priors[2, FREE] > 0


@kernel("void(f4[:,:,::1], u1[:,:,::1], f4[:,:,::1], f4[:,:,::1])", _nrt=False)
def add_up(linearisations: Array, links: Array, field: Array, totals: Array) -> None:
    """The sums, lane by lane, from which the shared SDs are drawn."""
    rss = broadcast(0.0)
    members = roughness = (rss, rss, rss)
    for block in range(len(linearisations)):
        rss += load(linearisations, block, FIT, 0)
        if len(field):
            coupling, gap = load_vector(field, block, COUPLING), load_vector(field, block, GAP)
            members = add_scaled(members, load(links, block, car_prior.DEGREE, 0), coupling)
            roughness = add_scaled(roughness, 1.0, times(coupling, times(gap, gap)))
    store(totals, 0, 0, 0, rss)
    store_vector(totals, 0, MEMBERS, members)
    store_vector(totals, 0, ROUGHNESS, roughness)


@kernel("f8(f8, f8, f8, f8, u4)")
def draw_scale(terms: float, sum_of_squares: float, shape: float, floor: float, seed: int) -> float:
    """Draw s >= floor, given normal `terms` with this sum of squares and a Gamma(shape, 1) prior.

    The log density of u = log s is concave, so a few steps of slice sampling from near its peak
    forget where they began.
    """

    def log_density(u: float) -> float:
        return (shape - terms) * u - sum_of_squares / 2 * math.exp(-2 * u) - math.exp(u)

    random.seed(seed)  # numba's own generator, of which each thread has one
    lowest, width = math.log(floor), 3 / math.sqrt(max(terms, 1))
    u = math.log(max(math.sqrt(sum_of_squares / max(terms, 1)), floor))
    # Against the floor, the density falls exponentially.
    width /= 1 + width * max(terms - sum_of_squares / floor**2, 0) / 3
    for _ in range(SLICE_STEPS):
        level = log_density(u) - random.expovariate(1.0)
        left = right = u
        while left > lowest and log_density(left) >= level:
            left = max(left - width, lowest)
        while log_density(right) >= level:
            right += width
        while True:
            point = left + (right - left) * random.random()
            if log_density(point) >= level:
                break
            left, right = (point, right) if point < u else (left, point)
        u = point
    return math.exp(u)
