"""The adaptive method's kernels: averaging over like neighbours, and the posterior's mode."""

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.likelihood import choose_misfit, misfit
from napari_voxelwise.ivim.engine.simd import (
    anywhere,
    inline,
    load,
    maximum,
    minimum,
    spread,
    sqrt,
    store,
    where,
)
from napari_voxelwise.ivim.engine.simd_math import (
    TINY,
    Triangle,
    Vector,
    add_scaled,
    backward,
    choose,
    dot,
    exp,
    factorise,
    forward,
    load_vector,
    rescale,
    scaled,
    store_vector,
    times,
)

# Planes of a guide: three components of decay shape, log brightness, and the shape's variance.
LEVEL, VARIANCE = 3, 4
# Rows of a Gaussian: its mean, then a triangle of its precision or covariance.
TRIANGLE, SQUARES, UNSETTLED, MODE_ROWS = 3, 9, 10, 11
STEPS = 60


@inline
def _planes(image: Array, r: int, first: int, c: int) -> Vector:
    return load(image, r, first, c), load(image, r, first + 1, c), load(image, r, first + 2, c)


@kernel(
    "void(f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], i8[:,::1], i8[:,::1], f4[::1], "
    "UniTuple(f8, 6), f4[:,:,::1], f4[:,:,::1])",
    _nrt=False,
)
def average_alike(
    own: Array,
    others: Array,
    values: Array,
    mass: Array,
    places: Array,
    offsets: Array,
    nearness: Array,
    tolerance: tuple[float, ...],
    weights: Array,
    result: Array,
) -> None:
    """Average `values` around each of `places`, over neighbours whose guide is like its own.

    The first four arrays are (rows, planes, columns), and the next two hold (row, column). A
    neighbour weighs mass * exp(nearness - excess); see `Tolerance` for the excess. The last row of
    `result` is the average's variance, if each value's is 1 / mass. `weights` is scratch space.
    """
    own_noise, other_noise, shape_slack, level_slack, level_noise, plateau = tolerance
    for block in range(len(places)):
        row, column = places[block, 0], places[block, 1]
        shape, level = _planes(own, row, 0, column), load(own, row, LEVEL, column)
        variance = load(own, row, VARIANCE, column)
        shape_scale = shape_slack + own_noise * variance
        level_weight = 1.0 / (level_slack + level_noise * variance)
        total, squares = spread(1e-30), spread(0.0)
        for k in range(len(offsets)):
            r, c = row + offsets[k, 0], column + offsets[k, 1]
            gap = add_scaled(shape, -1.0, _planes(others, r, 0, c))
            step = level - load(others, r, LEVEL, c)
            distance = dot(gap, gap) / (shape_scale + other_noise * load(others, r, VARIANCE, c))
            share = exp(nearness[k] - maximum(distance + step * step * level_weight - plateau, 0.0))
            weight = share * load(mass, r, 0, c)
            store(weights, 0, k, 0, weight)
            total += weight
            squares += weight * share
        # Three planes at a time keep the processor busy; the last three may overlap the others.
        for first in range(0, values.shape[1], 3):
            plane = min(first, values.shape[1] - 3)
            weighted = (spread(0.0), spread(0.0), spread(0.0))
            for k in range(len(offsets)):
                value = _planes(values, row + offsets[k, 0], plane, column + offsets[k, 1])
                weighted = add_scaled(weighted, load(weights, 0, k, 0), value)
            store_vector(result, block, plane, scaled(1.0 / total, weighted))
        store(result, block, values.shape[1], 0, squares / total / total)


@inline
def _natural(theta: Vector) -> Vector:
    return exp(theta[0]), 1.0 / (1.0 + exp(-theta[1])), exp(theta[2])


@inline
def _product(m: Triangle, x: Vector) -> Vector:
    return dot((m[0], m[1], m[3]), x), dot((m[1], m[2], m[4]), x), dot((m[3], m[4], m[5]), x)


@inline
def _inverse(m: Triangle) -> Triangle:
    lower, inverse = factorise(m)
    zero, one = spread(0.0), spread(1.0)
    first = backward(lower, times(inverse, forward(lower, (one, zero, zero))))
    second = backward(lower, times(inverse, forward(lower, (zero, one, zero))))
    return first[0], first[1], second[1], first[2], second[2], inverse[2]


@kernel("void(f4[::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1])", _nrt=False)
def find_modes(b_values: Array, mean: Array, weight: Array, prior: Array, result: Array) -> None:
    """The posterior of theta = (log D, logit f, log D*), as a Gaussian at its mode.

    `weight` is 1 / the variance of `mean`. `prior` and `result` hold a mean and a covariance.
    """
    zero = spread(0.0)
    for block in range(len(mean)):
        centre = load_vector(prior, block, 0)
        p = _inverse(load_vector(prior, block, TRIANGLE) + load_vector(prior, block, TRIANGLE + 3))
        theta, precision = centre, p
        fit = misfit(b_values, mean, weight, block, _natural(theta), 1.0, load(mean, block, 0, 0))
        cost, length, moving = fit.squares, spread(1.0), fit.norm > 0.0
        for _ in range(STEPS):
            d, f, d_star = _natural(theta)
            scale = scaled(fit.amplitude, (d, f - f * f, d_star))
            h = rescale(fit.curvature, scale, (zero, zero, zero))
            precision = h[0] + p[0], h[1] + p[1], h[2] + p[2], h[3] + p[3], h[4] + p[4], h[5] + p[5]
            homeward = _product(p, add_scaled(centre, -1.0, theta))
            slope = add_scaled(times(scale, fit.descent), 1.0, homeward)
            move = _product(_inverse(precision), slope)
            moving = moving & (length * dot(move, slope) > 1e-3 + 1e-5 * cost)
            if not anywhere(moving):
                break
            point = add_scaled(theta, length / maximum(sqrt(dot(move, move) + TINY), 1.0), move)
            trial = misfit(b_values, mean, weight, block, _natural(point), 1.0, fit.amplitude)
            away = add_scaled(point, -1.0, centre)
            trial_cost = trial.squares + dot(away, _product(p, away))
            better = moving & (trial_cost < cost)
            theta, fit = choose(better, point, theta), choose_misfit(better, trial, fit)
            cost = where(better, trial_cost, cost)
            length = where(better, minimum(2.0 * length, 1.0), 0.3 * length)
        covariance = _inverse(precision)
        store_vector(result, block, 0, theta)
        store_vector(result, block, TRIANGLE, covariance[:3])
        store_vector(result, block, TRIANGLE + 3, covariance[3:])
        store(result, block, SQUARES, 0, fit.squares)
        store(result, block, UNSETTLED, 0, where(moving, 1.0, 0.0))
