"""The sampler's general update: Metropolis-Hastings, for one voxel's parameters at a time.

Proposals come from the Gaussian of the prior and the linearised likelihood at the current point,
so there is nothing to tune. A proposal is mean - alpha (x - mean) + sqrt(1 - alpha**2) noise.
Where neighbours outweigh the data, alpha nears 1 (Adler's overrelaxation), which moves the smooth
features of a map far faster than independent draws do.
"""

from typing import NamedTuple

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import car_prior
from napari_voxelwise.ivim.engine.car_prior import APART, HIGH
from napari_voxelwise.ivim.engine.likelihood import (
    Free,
    Linearisation,
    choose_linearisation,
    linearise_rss,
    only,
    store_free,
)
from napari_voxelwise.ivim.engine.slab import (
    AMPLITUDE,
    HASTINGS,
    MOVE,
    NOISE,
    POINT,
    PRECISION,
    RISE,
    SLOPE,
    THRESHOLD,
    Slab,
    allowed,
    draw_number,
    draw_prior_and_noise,
    free_in,
    keep,
    shaped,
    signature,
)
from napari_voxelwise.simd import (
    Lanes,
    inline,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from napari_voxelwise.simd_math import (
    Vector,
    add_scaled,
    backward,
    choose,
    clip,
    dot,
    factorise,
    forward,
    load_vector,
    log,
    scaled,
    store_vector,
    times,
)

# Alpha where the prior decides, and in kept sweeps where the data do.
OVERRELAXED, RELAXED = 0.9, 0.25
# Short steps, on every second discarded sweep and every fifth kept one, get a voxel out of places
# where the linearisation is poor.
UNDERRELAXED = -0.7
# Proposals take this part of the likelihood's curvature, since its tails are heavier than normal.
CURVATURE = 0.9


class Proposal(NamedTuple):
    """A move is L'^-1 (sd (drift + jitter e)), for standard normal e."""

    lower: Vector
    sd: Vector
    drift: Vector
    jitter: Lanes


@inline
def _cushion(x: Lanes, precision: Lanes, slope: Lanes, priors: Array, j: int) -> Lanes:
    """`precision`, raised to shorten steps towards a near bound, where the density is exponential.

    Neighbours that hold a voxel more tightly need no help, which would spoil the overrelaxation.
    """
    steepness = abs(slope)
    lengths = steepness * where(slope > 0.0, minimum(priors[j, HIGH] - x, 1e6), x)
    extra = 1.5 * steepness * steepness / (1.0 + lengths + 0.1 * lengths * lengths)
    return maximum(precision, minimum(precision, priors[j, car_prior.PRECISION]) + extra)


@inline
def linearise(
    x: Vector,
    fit: Linearisation,
    prior: tuple[Vector, Vector],
    free: Free,
    priors: Array,
    weight: float,
    lean: float,
) -> Proposal:
    """`prior` is the log prior's precision and slope; `weight` is 1 / the noise SD.

    `lean` is alpha where the data decide.
    """
    gain, precision = fit.amplitude * weight, only(free, prior[0], 1.0)
    slope = only(free, add_scaled(prior[1], weight * gain, fit.descent))
    cushioned = (
        precision[0],
        _cushion(x[1], precision[1], slope[1], priors, 1),
        _cushion(x[2], precision[2], slope[2], priors, 2),
    )
    square, c = gain * gain * CURVATURE, fit.curvature
    along = only(free, add_scaled(cushioned, square, (c[0], c[2], c[5])), 1.0)
    across = only(_pairs(free), scaled(square, (c[1], c[3], c[4])))
    lower, inverse = factorise((along[0], across[0], along[1], across[1], across[2], along[2]))
    lower, inverse = only(_pairs(free), lower), only(free, inverse, 1.0)
    sd = (sqrt(inverse[0]), sqrt(inverse[1]), sqrt(inverse[2]))
    share = times(precision, inverse)
    alpha = lean + (OVERRELAXED - lean) * minimum(share[0] * share[1] * share[2], 1.0)
    away = times(sd, forward(lower, slope))
    return Proposal(lower, sd, only(free, scaled(1.0 + alpha, away)), sqrt(1.0 - alpha * alpha))


@inline
def _pairs(free: Free) -> Free:
    """For the entries 10, 20 and 21 of a matrix."""
    return free[1] & free[0], free[2] & free[0], free[2] & free[1]


@inline
def propose_move(out: Proposal, noise: Vector) -> Vector:
    return backward(out.lower, times(out.sd, add_scaled(out.drift, out.jitter, noise)))


@inline
def return_noise(back: Proposal, step: Vector) -> Vector:
    """The e with which `back` would undo `step`, but for its sign."""
    lower, sd = back.lower, back.sd
    whitened = (
        (step[0] + lower[0] * step[1] + lower[1] * step[2]) / sd[0],
        (step[1] + lower[2] * step[2]) / sd[1],
        step[2] / sd[2],
    )
    return scaled(1.0 / back.jitter, add_scaled(whitened, 1.0, back.drift))


@inline
def volume(proposal: Proposal, free: Free) -> Lanes:
    """The proposal's normalising constant."""
    sd = only(free, scaled(proposal.jitter, proposal.sd), 1.0)
    return sd[0] * sd[1] * sd[2]


@inline
def _load_linearisation(array: Array, block: int) -> Linearisation:
    rss, amplitude, norm = load_vector(array, block, 0)
    along, across = load_vector(array, block, 6), load_vector(array, block, 9)
    curvature = (along[0], across[0], along[1], across[1], across[2], along[2])
    return Linearisation(rss, amplitude, norm, load_vector(array, block, 3), curvature)


@inline
def _store_linearisation(array: Array, block: int, fit: Linearisation, free: Free) -> None:
    c = fit.curvature
    store_vector(array, block, 0, (fit.rss, fit.amplitude, fit.norm))
    store_free(array, block, 3, fit.descent, free)
    store_free(array, block, 6, (c[0], c[2], c[5]), free)
    store_free(array, block, 9, (c[1], c[3], c[4]), _pairs(free))


@inline
def _short_of_bounds(point: Vector, x: Vector, highest_f: float) -> Vector:
    """At most three quarters of the way from x to a bound."""
    low = scaled(0.25, x)
    f = clip(point[1], low[1], low[1] + 0.75 * highest_f)
    return maximum(point[0], low[0]), f, maximum(point[2], low[2])


@inline
def _propose(blocks: range, free: Free, slab: Slab, lean: float, greedy: bool) -> None:
    """A move that leaves the prior's range becomes one of length zero.

    A greedy one stops short of the bound instead, or a voxel whose data point beyond it would never
    start. It may not make D the faster rate: that is a minor mode, and hard to leave.
    """
    moves = slab.moves
    for k, block in enumerate(blocks):
        x, fit = load_vector(slab.state, block, 0), _load_linearisation(slab.linearisations, block)
        prior = load_vector(moves, k, PRECISION), load_vector(moves, k, SLOPE)
        out = linearise(x, fit, prior, free, slab.priors, slab.weight, lean)
        move = only(free, propose_move(out, only(free, load_vector(moves, k, NOISE))))
        point = add_scaled(x, 1.0, move)
        if greedy:
            point = _short_of_bounds(point, x, slab.priors[1, HIGH])
        swapped = (point[2] < point[0]) & (greedy and free[0] and free[2])
        point = choose(allowed(point, slab.priors) & ~swapped, point, x)
        store_vector(moves, k, POINT, point)
        store_free(moves, k, MOVE, add_scaled(point, -1.0, x), free)
        store(moves, k, THRESHOLD, 0, load(moves, k, THRESHOLD, 0) / volume(out, free))


@inline
def _evaluate(blocks: range, free: Free, slab: Slab) -> None:
    for k, block in enumerate(blocks):
        point = load_vector(slab.moves, k, POINT)
        guess = _load_linearisation(slab.linearisations, block).amplitude
        trial, _ = linearise_rss(slab.b_values, slab.curves, block, point, free, guess)
        _store_linearisation(slab.moves, k, trial, free)


@inline
def _reverse(blocks: range, free: Free, slab: Slab, lean: float) -> None:
    """The log prior's rise, and the density of the move back."""
    moves = slab.moves
    for k in range(len(blocks)):
        precision, slope = load_vector(moves, k, PRECISION), load_vector(moves, k, SLOPE)
        point, move = load_vector(moves, k, POINT), only(free, load_vector(moves, k, MOVE))
        trial, bend = _load_linearisation(moves, k), times(precision, move)
        prior = precision, add_scaled(slope, -1.0, bend)
        back = linearise(point, trial, prior, free, slab.priors, slab.weight, lean)
        noise, undo = only(free, load_vector(moves, k, NOISE)), only(free, return_noise(back, move))
        store(moves, k, RISE, 0, dot(move, only(free, add_scaled(slope, -0.5, bend))))
        store(moves, k, HASTINGS, 0, 0.5 * (dot(noise, noise) - dot(undo, undo)))
        store(moves, k, THRESHOLD, 0, load(moves, k, THRESHOLD, 0) * volume(back, free))


@inline
def _decide(blocks: range, free: Free, slab: Slab, greedy: bool) -> None:
    """Take or refuse each move, and leave in MOVE the change that was made."""
    moves, held = slab.moves, slab.linearisations
    for k, block in enumerate(blocks):
        fit, trial = _load_linearisation(held, block), _load_linearisation(moves, k)
        rise = load(moves, k, RISE, 0) + 0.5 * slab.weight * slab.weight * (fit.rss - trial.rss)
        # Integrating S0 out leaves a factor of norm**-0.5.
        threshold = load(moves, k, THRESHOLD, 0) * sqrt(trial.norm / fit.norm)
        accept = (log(threshold) < rise + load(moves, k, HASTINGS, 0)) | (rise > 0.0) & greedy
        x = load_vector(slab.state, block, 0)
        point = choose(accept, load_vector(moves, k, POINT), x)
        store_free(slab.state, block, 0, point, free)
        store_free(moves, k, MOVE, add_scaled(point, -1.0, x), free)
        _store_linearisation(held, block, choose_linearisation(accept, trial, fit), free)


@inline
def _update(blocks: range, free: Free, slab: Slab, lean: float, greedy: bool) -> None:
    """Each operation of an update waits for the one before. So several blocks, out of each other's
    reach, go through each stage together, which lets the processor overlap them.
    """
    draw_prior_and_noise(blocks, free, slab)
    _propose(blocks, free, slab, lean, greedy)
    _evaluate(blocks, free, slab)
    _reverse(blocks, free, slab, lean)
    _decide(blocks, free, slab, greedy)
    if len(slab.reach):
        for k, block in enumerate(blocks):
            change = load_vector(slab.moves, k, MOVE)
            car_prior.shift_gaps(change, free, slab.links, slab.reach, slab.field, block)


@kernel(signature(bool), _nrt=False)
def advance(given: Slab, sweeps: int, thin: int, draw: int, greedy: bool) -> None:
    """Update every voxel of a slab `sweeps` times, given the noise SD and the maps' scales.

    Every `thin`th sweep is recorded in `summary`, from number `draw` on; none if `thin` is 0.
    `greedy` also takes every move uphill, to leave a poor start.
    """
    slab, free = shaped(given), free_in(given.priors)
    state, links, reach, field = slab.state, slab.links, slab.reach, slab.field
    if len(reach):
        car_prior.measure_gaps(state, links, reach, field)
    for block in range(len(state)):
        x, guess = load_vector(state, block, 0), load(state, block, AMPLITUDE, 0)
        fit, _ = linearise_rss(slab.b_values, slab.curves, block, x, free, guess)
        _store_linearisation(slab.linearisations, block, fit, (True, True, True))
        for j in range(3):
            if len(reach) and free[j]:
                car_prior.draw_component(x[j], links, field, slab.priors, slab.generator, block, j)

    # Without a graph, a few blocks take all their sweeps while they are in the cache.
    run = APART * len(slab.moves)
    tile = len(state) if len(reach) else run
    for first in range(0, len(state), tile):
        last = min(first + tile, len(state))
        for sweep in range(sweeps):
            period, usual = (5, RELAXED) if thin else (2, 0.0)
            lean = usual if (sweeps - 1 - sweep) % period else UNDERRELAXED
            kept = draw_number(sweep, thin, draw)
            for start in range(first, last, run):
                for offset in range(APART):
                    blocks = range(start + offset, min(start + run, last), APART)
                    # Each call is compiled for its own free parameters.
                    if not free[0]:
                        _update(blocks, (False, True, True), slab, lean, greedy)
                    elif not free[2]:
                        _update(blocks, (True, free[1], False), slab, lean, greedy)
                    else:
                        _update(blocks, (True, True, True), slab, lean, greedy)
                    if kept >= 0:
                        for block in blocks:
                            keep(slab.summary, block, load_vector(state, block, 0), free, kept)

    for block in range(len(state)):
        store(state, block, AMPLITUDE, 0, _load_linearisation(slab.linearisations, block).amplitude)
