"""Overrelaxed updates under the spatial prior, with the likelihood linearised at a fixed anchor.

The linearised likelihood and the prior make a Gaussian that does not depend on the voxel's own
value. Overrelaxation leaves that Gaussian unchanged, however far it goes, so a move is refused only
for what the linearisation missed. That needs no derivatives at the proposed point and no move back.
The anchor is the voxel's mean in the warm-up. Only two parameters may be free.
"""

from napari_voxelwise.compiled import kernel
from napari_voxelwise.ivim.engine import car_prior
from napari_voxelwise.ivim.engine.car_prior import APART, HIGH
from napari_voxelwise.ivim.engine.likelihood import Free, linearise_rss, only, store_free
from napari_voxelwise.ivim.engine.slab import (
    AMPLITUDE,
    FIT,
    NOISE,
    POINT,
    PRECISION,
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
from napari_voxelwise.simd import Lanes, inline, load, maximum, minimum, sqrt, store, where
from napari_voxelwise.simd_math import (
    Vector,
    add_scaled,
    choose,
    exp,
    load_vector,
    scaled,
    store_vector,
)

# Alpha, as in `mcmc_kernel`, where the prior decides and where the data do.
OVERRELAXED, RELAXED = 0.97, 0.8
# Rows of `linearisations`: the linearised log likelihood's slope at the voxel's present point, by f
# and by the other parameter, and its curvature: by f, by both, and by the other.
SLOPES, CURVATURE = 3, 5


@inline
def _pair(x: Vector, free: Free) -> tuple[Lanes, Lanes]:
    """f, and whichever of D and the rate is free."""
    return x[1], x[0] if free[0] else x[2]


@inline
def _vector(f: Lanes, other: Lanes, free: Free) -> Vector:
    return only(free, (other, f, other))


@inline
def _bend(curvature: Vector, f: Lanes, other: Lanes) -> tuple[Lanes, Lanes]:
    return curvature[0] * f + curvature[1] * other, curvature[1] * f + curvature[2] * other


@inline
def _linearise(block: int, free: Free, slab: Slab) -> None:
    anchors, held = slab.learnt, slab.linearisations
    x, anchor = load_vector(slab.state, block, 0), load_vector(anchors, block, 0)
    guess = load(anchors, block, AMPLITUDE, 0)
    fit, _ = linearise_rss(slab.b_values, slab.curves, block, anchor, free, guess)
    gain, c = slab.weight * fit.amplitude, fit.curvature
    slope_f, slope = _pair(scaled(slab.weight * gain, fit.descent), free)
    curvature = scaled(gain * gain, (c[2], c[1], c[0]) if free[0] else (c[2], c[4], c[5]))
    # Where the likelihood still rises at a bound of f, the posterior is exponential. A Gaussian
    # factor stands in for the bound, and gives it the anchor's mean.
    room = maximum(where(slope_f > 0.0, slab.priors[1, HIGH] - anchor[1], anchor[1]), 1e-7)
    excess = maximum(abs(slope_f) - room * curvature[0], 0.0)
    excess = minimum(excess, 1.0 / room)
    slope_f -= where(slope_f > 0.0, excess, -excess)
    curvature = (
        where(free[1], curvature[0] + excess / room, 1.0),
        where(free[1], curvature[1], 0.0),
        curvature[2],
    )
    bend = _bend(curvature, *_pair(add_scaled(x, -1.0, anchor), free))
    store(held, block, SLOPES, 0, slope_f - bend[0])
    store(held, block, SLOPES + 1, 0, slope - bend[1])
    store_vector(held, block, CURVATURE, curvature)


@inline
def _propose(blocks: range, free: Free, slab: Slab) -> None:
    """A move that leaves the prior's range becomes one of length zero."""
    moves, state, held = slab.moves, slab.state, slab.linearisations
    for k, block in enumerate(blocks):
        prior_f, prior = _pair(only(free, load_vector(moves, k, PRECISION), 1.0), free)
        pull_f, pull = _pair(load_vector(moves, k, SLOPE), free)
        noise_f, noise = _pair(load_vector(moves, k, NOISE), free)
        slope_f, slope = load(held, block, SLOPES, 0), load(held, block, SLOPES + 1, 0)
        curvature = load_vector(held, block, CURVATURE)
        # The other parameter's variance with f integrated out, and f's given the other.
        variance_f = 1.0 / (prior_f + curvature[0])
        tilt, pull_f = curvature[1] * variance_f, where(free[1], pull_f + slope_f, 0.0)
        variance = 1.0 / (prior + maximum(curvature[2] - tilt * curvature[1], 0.0))
        share = prior * variance * where(free[1], prior_f * variance_f, 1.0)
        alpha = RELAXED + (OVERRELAXED - RELAXED) * minimum(share, 1.0)
        reach, jitter = 1.0 + alpha, 1.0 - alpha * alpha
        step = reach * variance * (pull + slope - tilt * pull_f) + sqrt(jitter * variance) * noise
        step_f = reach * variance_f * pull_f + sqrt(jitter * variance_f) * noise_f - tilt * step
        x = load_vector(state, block, 0)
        point = add_scaled(x, 1.0, _vector(step_f, step, free))
        store_vector(moves, k, POINT, choose(allowed(point, slab.priors), point, x))


@inline
def _decide(blocks: range, free: Free, slab: Slab) -> None:
    moves, state, held = slab.moves, slab.state, slab.linearisations
    for k, block in enumerate(blocks):
        point, guess = load_vector(moves, k, POINT), load(held, block, FIT + 1, 0)
        trial, _ = linearise_rss(slab.b_values, slab.curves, block, point, free, guess)
        store_vector(moves, k, FIT, (trial.rss, trial.amplitude, trial.norm))
    for k, block in enumerate(blocks):
        x, point = load_vector(state, block, 0), load_vector(moves, k, POINT)
        fit, trial = load_vector(held, block, FIT), load_vector(moves, k, FIT)
        step_f, step = _pair(add_scaled(point, -1.0, x), free)
        slope_f, slope = load(held, block, SLOPES, 0), load(held, block, SLOPES + 1, 0)
        bend_f, bend = _bend(load_vector(held, block, CURVATURE), step_f, step)
        expected = step_f * (slope_f - 0.5 * bend_f) + step * (slope - 0.5 * bend)
        missed = 0.5 * slab.weight * slab.weight * (fit[0] - trial[0]) - expected
        odds, chance = exp(minimum(missed, 20.0)), load(moves, k, THRESHOLD, 0)
        # Integrating S0 out leaves a factor of norm**-0.5, so both sides are squared.
        accept = chance * chance * trial[2] < odds * odds * fit[2]
        store_vector(held, block, FIT, choose(accept, trial, fit))
        store(held, block, SLOPES, 0, where(accept, slope_f - bend_f, slope_f))
        store(held, block, SLOPES + 1, 0, where(accept, slope - bend, slope))
        store_free(state, block, 0, choose(accept, point, x), free)
        change = _vector(where(accept, step_f, 0.0), where(accept, step, 0.0), free)
        car_prior.shift_gaps(change, free, slab.links, slab.reach, slab.field, block)


@inline
def _update(blocks: range, free: Free, slab: Slab) -> None:
    draw_prior_and_noise(blocks, free, slab)
    _propose(blocks, free, slab)
    _decide(blocks, free, slab)


@kernel(signature(), _nrt=False)
def advance(given: Slab, sweeps: int, thin: int, draw: int) -> None:
    """Go on from `mcmc_kernel.advance`, with the same scratch space. `learnt` has the anchors."""
    slab, free = shaped(given), free_in(given.priors)
    length, run = len(slab.state), APART * len(slab.moves)
    for block in range(length):
        _linearise(block, free, slab)
    for sweep in range(sweeps):
        kept = draw_number(sweep, thin, draw)
        for start in range(0, length, run):
            last = min(start + run, length)
            for offset in range(APART):
                blocks = range(start + offset, last, APART)
                if free[0]:
                    _update(blocks, (True, free[1], False), slab)
                else:
                    _update(blocks, (False, True, True), slab)
            if kept >= 0:
                for block in range(start, last):
                    keep(slab.summary, block, load_vector(slab.state, block, 0), free, kept)
