"""The sampler's kernel: Metropolis-Hastings updates of one voxel's parameters at a time.

Proposals come from the Gaussian of the prior and the linearised likelihood at the current point,
so there is nothing to tune. A proposal is mean - alpha (x - mean) + sqrt(1 - alpha**2) noise.
Where neighbours outweigh the data, alpha nears 1 (Adler's overrelaxation), which moves the smooth
features of a map far faster than independent draws do.
"""

from typing import NamedTuple

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import car_prior
from napari_voxelwise.ivim.engine.car_prior import COUPLING, FREE, GAP, HIGH
from napari_voxelwise.ivim.engine.likelihood import (
    Linearisation,
    choose_linearisation,
    linearise_rss,
)
from napari_voxelwise.ivim.engine.simd import (
    Lanes,
    Mask,
    inline,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    uniform,
    where,
)
from napari_voxelwise.ivim.engine.simd_math import (
    Vector,
    add_scaled,
    backward,
    choose,
    dot,
    factorise,
    forward,
    load_vector,
    log,
    normal_pair,
    rescale,
    scaled,
    store_vector,
    times,
)

OVERRELAXED = 0.9
# Short steps, on alternate sweeps, get a voxel out of places where the linearisation is poor.
UNDERRELAXED = -0.7
AMPLITUDE, STATE_ROWS = 3, 4
LINEARISATION_ROWS = 12
# Rows of `summary`, for each free parameter in turn: the running mean and sum of squares, the
# lowest draws and the negatives of the highest. The 4th of 160 is the 2.5 % quantile.
DRAWS, TAIL = 160, 4
MEAN, SQUARES, LOWEST, HIGHEST, SUMMARY_ROWS = 0, 1, 2, 2 + TAIL, 2 + 2 * TAIL
# Rows of `totals`: the sum of squares, then for each parameter sum(z) and sum(c t**2).
MEMBERS, ROUGHNESS, TOTAL_ROWS = 1, 4, 7


class Proposal(NamedTuple):
    """A move is L'^-1 (sd (drift + jitter e)), for standard normal e."""

    lower: Vector
    sd: Vector
    drift: Vector
    jitter: Lanes


@inline
def _cushion(x: Lanes, slope: Lanes, high: float) -> Lanes:
    """Precision that shortens steps towards a near bound, where the density is exponential."""
    steepness = abs(slope)
    lengths = steepness * where(slope > 0.0, minimum(high - x, 1e6), x)
    return 1.5 * steepness * steepness / (1.0 + lengths + 0.1 * lengths * lengths)


@inline
def linearise(
    x: Vector,
    fit: Linearisation,
    weight: float,
    priors: Array,
    precision: Vector,
    slope: Vector,
    lean: float,
) -> Proposal:
    """`precision` and `slope` are the log prior's; `weight` is 1 / the noise SD.

    `lean` is alpha where the data decide.
    """
    scale = scaled(fit.amplitude * weight, (priors[0, FREE], priors[1, FREE], priors[2, FREE]))
    slope = add_scaled(slope, weight, times(scale, fit.descent))
    cushioned = (
        precision[0],
        precision[1] + _cushion(x[1], slope[1], priors[1, HIGH]),
        precision[2] + _cushion(x[2], slope[2], priors[2, HIGH]),
    )
    lower, inverse = factorise(rescale(fit.curvature, scale, cushioned))
    sd = (sqrt(inverse[0]), sqrt(inverse[1]), sqrt(inverse[2]))
    share = times(precision, inverse)
    alpha = lean + (OVERRELAXED - lean) * minimum(share[0] * share[1] * share[2], 1.0)
    drift = scaled(1.0 + alpha, times(sd, forward(lower, slope)))
    return Proposal(lower, sd, drift, sqrt(1.0 - alpha * alpha))


@inline
def draw_noise(priors: Array, generator: Array) -> Vector:
    """Standard normal for the free parameters, and zero for the others."""
    first, second = normal_pair(generator)
    if priors[0, FREE] and priors[2, FREE]:
        return first, second, normal_pair(generator)[0]
    return first * priors[0, FREE], second * priors[1, FREE], first * priors[2, FREE]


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
def volume_ratio(back: Proposal, out: Proposal, priors: Array) -> Lanes:
    """The ratio of the two proposals' normalising constants."""
    above = back.sd[0] * back.sd[1] * back.sd[2]
    below = out.sd[0] * out.sd[1] * out.sd[2]
    for j in range(3):
        if priors[j, FREE]:
            above, below = above * back.jitter, below * out.jitter
    return above / below


@inline
def _allowed(x: Vector, priors: Array) -> Mask:
    positive = minimum(minimum(x[0], x[1]), x[2]) >= 0.0
    return positive & (x[1] <= priors[1, HIGH])


@inline
def _load_linearisation(linearisations: Array, block: int) -> Linearisation:
    rss, amplitude, norm = load_vector(linearisations, block, 0)
    curvature = load_vector(linearisations, block, 6) + load_vector(linearisations, block, 9)
    return Linearisation(rss, amplitude, norm, load_vector(linearisations, block, 3), curvature)


@inline
def _store_linearisation(linearisations: Array, block: int, fit: Linearisation) -> None:
    store_vector(linearisations, block, 0, (fit.rss, fit.amplitude, fit.norm))
    store_vector(linearisations, block, 3, fit.descent)
    store_vector(linearisations, block, 6, fit.curvature[:3])
    store_vector(linearisations, block, 9, fit.curvature[3:])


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


@kernel(
    "void(f4[::1], f4[:,:,::1], u2[:,:,::1], u1[:,:,::1], i8[::1], f4[:,::1], f4, f4, b1, i8, i8, "
    "i8, f4[:,:,::1], u4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1])",
    _nrt=False,
)
def advance(
    b_values: Array,
    mean: Array,
    count: Array,
    links: Array,
    reach: Array,
    priors: Array,
    share: float,
    weight: float,
    greedy: bool,
    sweeps: int,
    thin: int,
    draw: int,
    state: Array,
    generator: Array,
    summary: Array,
    linearisations: Array,
    field: Array,
    totals: Array,
) -> None:
    """Update every voxel of a slab `sweeps` times, given the noise SD and the maps' scales.

    Every `thin`th sweep is recorded in `summary`, from number `draw` on; none if `thin` is 0.
    `greedy` also takes every move uphill, to leave a poor start. `linearisations` and `field` are
    scratch space; `field` and `totals` start at zero.
    """
    for block in range(len(state)):
        x, guess = load_vector(state, block, 0), load(state, block, AMPLITUDE, 0)
        _store_linearisation(
            linearisations, block, linearise_rss(b_values, mean, count, block, x, share, guess)
        )
        for j in range(3):
            if len(reach) and priors[j, FREE]:
                car_prior.measure_gap(state, links, reach, field, block, j)
                car_prior.draw_component(x[j], links, field, priors, generator, block, j)

    for sweep in range(sweeps):
        lean = UNDERRELAXED if sweep % 2 else 0.0
        for block in range(len(state)):
            x, fit = load_vector(state, block, 0), _load_linearisation(linearisations, block)
            p0, s0 = car_prior.conditional(x[0], links, reach, field, priors, generator, block, 0)
            p1, s1 = car_prior.conditional(x[1], links, reach, field, priors, generator, block, 1)
            p2, s2 = car_prior.conditional(x[2], links, reach, field, priors, generator, block, 2)
            precision, slope = (p0, p1, p2), (s0, s1, s2)

            out = linearise(x, fit, weight, priors, precision, slope, lean)
            noise = draw_noise(priors, generator)
            move = propose_move(out, noise)
            point = add_scaled(x, 1.0, move)
            allowed = _allowed(point, priors)
            inner = choose(allowed, point, x)
            trial = linearise_rss(b_values, mean, count, block, inner, share, fit.amplitude)
            bend = times(precision, move)
            back = linearise(
                inner, trial, weight, priors, precision, add_scaled(slope, -1.0, bend), lean
            )
            undo = return_noise(back, move)

            rise = dot(move, add_scaled(slope, -0.5, bend))
            rise += 0.5 * weight * weight * (fit.rss - trial.rss)
            hastings = 0.5 * (dot(noise, noise) - dot(undo, undo))
            # Integrating S0 out leaves a factor of norm**-0.5.
            factors = sqrt(trial.norm / fit.norm) * volume_ratio(back, out, priors)
            accept = log(uniform(generator) * factors) < rise + hastings
            accept = allowed & (accept | (rise > 0.0) & greedy)

            point = choose(accept, point, x)
            store_vector(state, block, 0, point)
            _store_linearisation(linearisations, block, choose_linearisation(accept, trial, fit))
            row = 0
            for j in range(3):
                if priors[j, FREE]:
                    if len(reach):
                        car_prior.shift_gaps(point[j] - x[j], links, reach, field, block, j)
                    if thin and (sweep + 1) % thin == 0:
                        value = point[j] - (1.0 - share) * point[0] if j == 2 else point[j]
                        _record(summary, block, row, value, draw + sweep // thin)
                    row += SUMMARY_ROWS

    for block in range(len(state)):
        fit = _load_linearisation(linearisations, block)
        store(state, block, AMPLITUDE, 0, fit.amplitude)
        store(totals, 0, 0, 0, load(totals, 0, 0, 0) + fit.rss)
        if len(reach):
            coupling, gap = load_vector(field, block, COUPLING), load_vector(field, block, GAP)
            degree = load(links, block, car_prior.DEGREE, 0)
            members = add_scaled(load_vector(totals, 0, MEMBERS), degree, coupling)
            store_vector(totals, 0, MEMBERS, members)
            roughness = times(coupling, times(gap, gap))
            store_vector(
                totals, 0, ROUGHNESS, add_scaled(load_vector(totals, 0, ROUGHNESS), 1.0, roughness)
            )
