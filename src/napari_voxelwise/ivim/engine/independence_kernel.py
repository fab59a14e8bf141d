"""Independence Metropolis-Hastings updates, for voxels without a spatial prior.

Given the noise SD, such a voxel's posterior stands still, so proposals can cover all of it at once.
D and the root of the rate, in which the posterior is nearly symmetric, follow the mean and
covariance of the chain's warm-up. Given those the curve is linear in f, which is drawn from close
to its own conditional posterior. All proposals have Student's heavy tails.
"""

from napari_voxelwise.compiled import kernel
from napari_voxelwise.ivim.engine.car_prior import HIGH, MEAN, PRECISION, column
from napari_voxelwise.ivim.engine.likelihood import (
    Free,
    linearise_rss,
    only,
    shift_f,
)
from napari_voxelwise.ivim.engine.slab import (
    AMPLITUDE,
    FIT,
    Slab,
    draw_number,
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
    uniform,
    where,
)
from napari_voxelwise.simd_math import (
    TINY,
    Vector,
    add_scaled,
    choose,
    clip,
    dot,
    load_vector,
    log,
    scaled,
    store_vector,
    times,
)

# Rows of `learnt`: the mean coordinates, then the variance of D, its covariance with the root of
# the rate, and that root's variance.
CENTRE, COVARIANCE, MOMENT_ROWS = 0, 3, 6
# Rows of `moves`. The first block is the chain's own point, and the others are proposals. DENSITY
# is the square of the proposal's. A proposal is taken if LOG_WEIGHT - LOG_UNIFORM exceeds the
# chain's LOG_WEIGHT, which is the logarithm of the posterior's density divided by the proposal's.
LINE, POINT, DENSITY, LOG_WEIGHT, LOG_UNIFORM = 3, 6, 9, 10, 11
# In the moments, the point at which a call starts counts as so many sweeps.
START_WEIGHT = 4
# The proposals' scale, in SDs: of D and the rate, and of f.
SCALE, F_SCALE = 1.35, 0.85


@inline
def _student(p: Lanes) -> Lanes:
    """Student's t with two degrees of freedom, at the quantile (p + 1) / 2."""
    return p * sqrt(2.0 / maximum(1.0 - p * p, 1e-7))


@inline
def _level(t: Lanes) -> Lanes:
    """The inverse of `_student`."""
    return t / sqrt(2.0 + t * t)


@inline
def _density(t: Lanes) -> Lanes:
    """The square of Student's density, up to a constant."""
    q = 1.0 / (2.0 + t * t)
    return q * q * q


@inline
def _draw_rates(
    count: int, x: Vector, centre: Vector, covariance: Vector, free: Free, slab: Slab
) -> None:
    """Propose D and the rate, and leave f at its centre."""
    moves, generator = slab.moves, slab.generator
    variance = maximum(covariance[0], TINY)
    slope = where(free[0], covariance[1] / variance, 0.0)
    rest = maximum(covariance[2] - slope * covariance[1], 1e-6 * covariance[2] + TINY)
    scale = SCALE * sqrt(variance), SCALE * sqrt(rest)
    for k in range(count):
        if k:
            first = _student(2.0 * uniform(generator) - 1.0)
            second = _student(2.0 * uniform(generator) - 1.0) if free[0] and free[2] else first
        else:
            first = (x[0] - centre[0]) / scale[0]
            second = (sqrt(x[2]) - centre[2] - slope * (x[0] - centre[0])) / scale[1]
        step = where(free[0], scale[0] * first, 0.0)
        d, root = centre[0] + step, centre[2] + slope * step + scale[1] * second
        density = where(free[0], _density(first), 1.0) * where(free[2], _density(second), 1.0)
        inside = minimum(d, where(free[2], root, 0.0)) >= 0.0
        store_vector(moves, k, POINT, (abs(d), centre[1], root * root))
        store(moves, k, DENSITY, 0, density)
        store(moves, k, LOG_UNIFORM, 0, where(inside, log(uniform(generator)), 1e30))


@inline
def _evaluate(count: int, block: int, guess: Lanes, free: Free, slab: Slab) -> None:
    for k in range(count):
        point = load_vector(slab.moves, k, POINT)
        fit, growth = linearise_rss(slab.b_values, slab.curves, block, point, free, guess)
        store_vector(slab.moves, k, FIT, (fit.rss, fit.amplitude, fit.norm))
        store_vector(slab.moves, k, LINE, (fit.descent[1], fit.curvature[2], growth))


@inline
def _draw_f(count: int, own: Lanes, slab: Slab) -> None:
    """Propose f within its bounds. A peak beyond a bound leaves a steep flank inside it."""
    moves, priors = slab.moves, slab.priors
    for k in range(count):
        f, gain = load(moves, k, POINT + 1, 0), slab.weight * load(moves, k, FIT + 1, 0)
        descent, curvature, _ = load_vector(moves, k, LINE)
        precision = priors[1, PRECISION] + gain * gain * maximum(curvature, 0.0)
        slope = priors[1, PRECISION] * (priors[1, MEAN] - f) + slab.weight * gain * descent
        peak = f + slope / precision
        centre = clip(peak, 0.0, priors[1, HIGH])
        beyond = (peak - centre) * precision
        steepness = sqrt(precision + beyond * beyond) * (1 / F_SCALE)
        low, high = _level(-centre * steepness), _level((priors[1, HIGH] - centre) * steepness)
        t = (
            _student(low + (high - low) * uniform(slab.generator))
            if k
            else (own - centre) * steepness
        )
        store(moves, k, POINT + 1, 0, clip(centre + t / steepness, 0.0, priors[1, HIGH]))
        share = steepness / (high - low)
        store(moves, k, DENSITY, 0, load(moves, k, DENSITY, 0) * _density(t) * share * share)


@inline
def _weigh(count: int, centre: Lanes, free: Free, slab: Slab) -> None:
    moves, priors = slab.moves, slab.priors
    for k in range(count):
        x, fit = load_vector(moves, k, POINT), load_vector(moves, k, FIT)
        rss, norm = shift_f(fit, load_vector(moves, k, LINE), x[1] - centre)
        offset = only(free, add_scaled(x, -1.0, column(priors, MEAN)))
        prior = dot(offset, times(offset, column(priors, PRECISION)))
        # Integrating S0 out leaves a factor of norm**-0.5; the root's Jacobian is rate**0.5.
        rate = where(free[2], maximum(x[2], 1e-8), 1.0)
        factor = maximum(load(moves, k, DENSITY, 0) * norm / rate, 1e-36)
        store(
            moves, k, LOG_WEIGHT, 0, -0.5 * (prior + slab.weight * slab.weight * rss + log(factor))
        )
        store(moves, k, FIT, 0, rss)


@inline
def _propose(
    count: int,
    block: int,
    x: Vector,
    guess: Lanes,
    moments: tuple[Vector, Vector],
    free: Free,
    slab: Slab,
) -> None:
    """No proposal depends on another, so the processor can overlap them in each stage."""
    _draw_rates(count, x, moments[0], moments[1], free, slab)
    _evaluate(count, block, guess, free, slab)
    if free[1]:
        _draw_f(count, x[1], slab)
    _weigh(count, moments[0][1], free, slab)


@inline
def _coordinates(x: Vector) -> Vector:
    return x[0], x[1], sqrt(x[2])


@inline
def _products(offset: Vector) -> Vector:
    return offset[0] * offset[0], offset[0] * offset[2], offset[2] * offset[2]


@kernel(signature(int, bool), _nrt=False)
def advance(given: Slab, sweeps: int, thin: int, draw: int, seen: int, adapt: bool) -> None:
    """Go on from `mcmc_kernel.advance`. `moves` needs a block more than there are `sweeps`.

    The moments in `learnt` are those of `seen` sweeps. With `adapt` they gain these, and the start.
    """
    slab, free = shaped(given), free_in(given.priors)
    state, moments, moves = slab.state, slab.learnt, slab.moves
    for block in range(len(state)):
        x, guess = load_vector(state, block, 0), load(state, block, AMPLITUDE, 0)
        centre = load_vector(moments, block, CENTRE) if seen else _coordinates(x)
        covariance = load_vector(moments, block, COVARIANCE)
        start = (sweeps + 1, block, x, guess, (centre, covariance))
        # Each call is compiled for its own free parameters.
        if not free[0]:
            _propose(*start, (False, True, True), slab)
        elif not free[2]:
            _propose(*start, (True, free[1], False), slab)
        else:
            _propose(*start, (True, True, True), slab)

        own, rss = load(moves, 0, LOG_WEIGHT, 0), load(moves, 0, FIT, 0)
        offset = add_scaled(_coordinates(x), -1.0, centre)
        sums = scaled(START_WEIGHT, offset)
        products = add_scaled(scaled(seen, covariance), START_WEIGHT, _products(offset))
        for k in range(1, sweeps + 1):
            new = load(moves, k, LOG_WEIGHT, 0)
            accept = new - load(moves, k, LOG_UNIFORM, 0) > own
            own, rss = where(accept, new, own), where(accept, load(moves, k, FIT, 0), rss)
            x = choose(accept, load_vector(moves, k, POINT), x)
            if adapt:
                offset = add_scaled(_coordinates(x), -1.0, centre)
                sums = add_scaled(sums, 1.0, offset)
                products = add_scaled(products, 1.0, _products(offset))
            kept = draw_number(k - 1, thin, draw)
            if kept >= 0:
                keep(slab.summary, block, x, free, kept)

        store_vector(state, block, 0, x)
        store(slab.linearisations, block, FIT, 0, rss)
        if adapt:
            held = seen + START_WEIGHT + sweeps
            shift = scaled(1 / held, sums)
            store_vector(moments, block, CENTRE, add_scaled(centre, 1.0, shift))
            covariance = add_scaled(scaled(1 / held, products), -1.0, _products(shift))
            store_vector(moments, block, COVARIANCE, covariance)
