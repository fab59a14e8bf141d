"""Independence Metropolis-Hastings updates, for voxels without a spatial prior.

Given the noise SD, such a voxel's posterior stands still, so proposals can cover all of it at once.
They follow the mean and covariance of the chain's warm-up, with Student's heavy tails. They need no
derivatives, which makes them cheaper than those of `mcmc_kernel`. The coordinates are D, f and the
root of the rate, in which the posterior is nearly symmetric.
"""

from typing import NamedTuple

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.car_prior import MEAN, PRECISION, column
from napari_voxelwise.ivim.engine.likelihood import Free, linearise_rss, only
from napari_voxelwise.ivim.engine.mcmc_kernel import AMPLITUDE, allowed, free_in, keep
from napari_voxelwise.simd import (
    Lanes,
    broadcast,
    inline,
    load,
    maximum,
    sqrt,
    store,
    uniform,
    where,
)
from napari_voxelwise.simd_math import (
    Triangle,
    Vector,
    add_outer,
    add_scaled,
    choose,
    dot,
    factorise,
    forward,
    load_vector,
    log,
    scaled,
    store_vector,
    times,
)

# Rows of `moments`: the mean, and the lower triangle of the covariance.
CENTRE, COVARIANCE, MOMENT_ROWS = 0, 3, 9
# In the moments, the point at which a call starts counts as so many sweeps.
START_WEIGHT = 4
# The proposals' scale, in SDs of the chain.
SCALE = 1.3


class Proposal(NamedTuple):
    """A point is centre + L (scale e), where each e is Student's t with two degrees of freedom."""

    centre: Vector
    lower: Vector
    scale: Vector


@inline
def _coordinates(x: Vector) -> Vector:
    return x[0], x[1], sqrt(x[2])


@inline
def _student(generator: Array, wanted: bool) -> tuple[Lanes, Lanes]:
    """A draw t, and 1 / (2 + t**2)."""
    if not wanted:
        return broadcast(0.0), broadcast(1.0)
    u = uniform(generator)
    inverse = 2.0 * u * (1.0 - u)
    return (2.0 * u - 1.0) / sqrt(inverse), inverse


@inline
def _density(proposal: Proposal, at: Vector, free: Free) -> Lanes:
    """The proposal's density at these coordinates, up to a constant."""
    e, scale = forward(proposal.lower, add_scaled(at, -1.0, proposal.centre)), proposal.scale
    t = only(free, (e[0] / scale[0], e[1] / scale[1], e[2] / scale[2]))
    each = only(free, (2.0 + t[0] * t[0], 2.0 + t[1] * t[1], 2.0 + t[2] * t[2]), 1.0)
    product = 1.0 / (each[0] * each[1] * each[2])
    return product * sqrt(product)


@inline
def _draw(proposal: Proposal, free: Free, generator: Array) -> tuple[Vector, Lanes]:
    """Coordinates, and their `_density`."""
    e0, q0 = _student(generator, free[0])
    e1, q1 = _student(generator, free[1])
    e2, q2 = _student(generator, free[2])
    product = q0 * q1 * q2
    y, lower = times(proposal.scale, (e0, e1, e2)), proposal.lower
    step = (y[0], y[1] + lower[0] * y[0], y[2] + lower[1] * y[0] + lower[2] * y[1])
    return add_scaled(proposal.centre, 1.0, step), product * sqrt(product)


@inline
def _weigh(
    x: Vector, density: Lanes, fit: tuple[Lanes, Lanes], free: Free, priors: Array, weight: float
) -> tuple[Lanes, Lanes]:
    """(a, b), for which exp(-a) / b is the posterior's density over the proposal's."""
    rss, norm = fit
    offset = only(free, add_scaled(x, -1.0, column(priors, MEAN)))
    prior = dot(offset, times(offset, column(priors, PRECISION)))
    # Integrating S0 out leaves a factor of norm**-0.5; the root's Jacobian is rate**0.5.
    rate = where(free[2], maximum(x[2], 1e-8), 1.0)
    return 0.5 * (prior + weight * weight * rss), density * sqrt(norm / rate)


@inline
def _scaled(a: float, m: Triangle) -> Triangle:
    return scaled(a, m[:3]) + scaled(a, m[3:])


@kernel(
    "i8(f4[::1], f4[:,:,::1], u2[:,:,::1], f4[:,::1], f4, f4, b1, i8, i8, i8, i8, f4[:,:,::1], "
    "u4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1])",
    _nrt=False,
)
def advance(
    b_values: Array,
    mean: Array,
    count: Array,
    priors: Array,
    share: float,
    weight: float,
    adapt: bool,
    seen: int,
    sweeps: int,
    thin: int,
    draw: int,
    state: Array,
    generator: Array,
    summary: Array,
    moments: Array,
    totals: Array,
) -> int:
    """Update every voxel of a slab `sweeps` times, as `mcmc_kernel.advance` does.

    `moments` holds `seen` sweeps, and gains these if `adapt`. Returns how many it then holds.
    """
    free, total = free_in(priors), broadcast(0.0)
    held = seen + sweeps + START_WEIGHT if adapt else seen
    for block in range(len(state)):
        x, guess = load_vector(state, block, 0), load(state, block, AMPLITUDE, 0)
        at = _coordinates(x)
        centre = load_vector(moments, block, CENTRE) if seen else at
        upper = load_vector(moments, block, COVARIANCE)
        covariance = upper + load_vector(moments, block, COVARIANCE + 3)
        lower, inverse = factorise(covariance)
        sd = (1.0 / sqrt(inverse[0]), 1.0 / sqrt(inverse[1]), 1.0 / sqrt(inverse[2]))
        proposal = Proposal(centre, lower, scaled(SCALE, sd))

        fit = linearise_rss(b_values, mean, count, block, x, share, guess)
        rss, density = fit.rss, _density(proposal, at, free)
        energy, factor = _weigh(x, density, (rss, fit.norm), free, priors, weight)
        offset = only(free, add_scaled(at, -1.0, centre))
        sums = scaled(START_WEIGHT, offset)
        products = add_outer(_scaled(seen, covariance), sums, offset)
        for sweep in range(sweeps):
            at, density = _draw(proposal, free, generator)
            point = (at[0], at[1], where(free[2], at[2] * abs(at[2]), x[2]))
            inside = allowed(point, priors)
            point = choose(inside, point, x)
            trial = linearise_rss(b_values, mean, count, block, point, share, guess)
            new = _weigh(point, density, (trial.rss, trial.norm), free, priors, weight)
            accept = inside & (log(uniform(generator) * new[1] / factor) < energy - new[0])
            energy, factor, rss = choose(accept, (*new, trial.rss), (energy, factor, rss))
            x = choose(accept, point, x)
            if adapt:
                offset = choose(accept, add_scaled(at, -1.0, centre), offset)
                sums, products = add_scaled(sums, 1.0, offset), add_outer(products, offset, offset)
            if thin and (sweep + 1) % thin == 0:
                keep(summary, block, x, free, share, draw + sweep // thin)

        store_vector(state, block, 0, x)
        total += rss
        if adapt:
            shift = scaled(1 / held, sums)
            covariance = add_outer(_scaled(1 / held, products), shift, scaled(-1.0, shift))
            store_vector(moments, block, CENTRE, add_scaled(centre, 1.0, shift))
            store_vector(moments, block, COVARIANCE, covariance[:3])
            store_vector(moments, block, COVARIANCE + 3, covariance[3:])
    store(totals, 0, 0, 0, total)
    return held
