"""Kernels for bounded least squares, by Levenberg and Marquardt's method."""

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.functions import (
    TINY,
    Vector,
    backward,
    choose,
    clip,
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
from napari_voxelwise.ivim.engine.lanes import (
    Lanes,
    anywhere,
    inline,
    load,
    maximum,
    spread,
    sqrt,
    store,
    where,
)
from napari_voxelwise.ivim.engine.likelihood import Misfit, choose_misfit, misfit

# Rows of the result, after the three parameters.
AMPLITUDE, SQUARES, UNSETTLED, F_SPREAD, RATE_SPREAD, ROWS = range(3, 9)
TOLERANCE = 1e-5


@inline
def _movable(x: Lanes, descent: Lanes, free: bool, low: float, high: float) -> Lanes:
    """1 where a parameter is free and not pressed against a bound, otherwise 0."""
    pressed = ((x <= low) & (descent < 0.0)) | ((x >= high) & (descent > 0.0))
    return where(~pressed & free, 1.0, 0.0)


@inline
def _step(
    x: Vector, fit: Misfit, damping: Lanes, free: Array, low: Array, high: Array
) -> tuple[Vector, Lanes]:
    """The next point, and the fall in the sum of squares that the linear model expects."""
    downhill = scaled(fit.amplitude, fit.descent)
    movable = (
        _movable(x[0], downhill[0], free[0], low[0], high[0]),
        _movable(x[1], downhill[1], free[1], low[1], high[1]),
        _movable(x[2], downhill[2], free[2], low[2], high[2]),
    )
    # D* spans three decades, so it moves in its logarithm.
    stretch = (movable[0], movable[1], movable[2] * x[2])
    scale = scaled(fit.amplitude, stretch)
    # Damping by the misfit itself bounds the steps of parameters that the data hardly see.
    resistance = damping * (fit.squares + TINY)
    ridge = (resistance / (x[0] * x[0] + 0.1), 10.0 * resistance, resistance)
    lower, inverse = factorise(rescale(fit.curvature, scale, ridge))
    pull = forward(lower, times(stretch, downhill))
    move = backward(lower, times(inverse, pull))
    point = (
        clip(x[0] + move[0], low[0], high[0]),
        clip(x[1] + move[1], low[1], high[1]),
        clip(x[2] * exp(clip(move[2], -1.5, 1.5)), low[2], high[2]),
    )
    return point, dot(pull, times(inverse, pull))


@inline
def _store_spreads(result: Array, block: int, fit: Misfit, free: Array) -> None:
    """The standard errors of f and D* for noise of SD 1."""
    scale = scaled(fit.amplitude, (spread(1.0 * free[0]), spread(1.0), spread(1.0)))
    lower, inverse = factorise(rescale(fit.curvature, scale, (TINY, TINY, TINY)))
    store(result, block, F_SPREAD, 0, sqrt(inverse[1] + lower[2] * lower[2] * inverse[2]))
    store(result, block, RATE_SPREAD, 0, sqrt(inverse[2]))


@kernel(
    "void(f4[::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], b1[::1], f4[::1], f4[::1], i8, "
    "f4[:,:,::1])",
    _nrt=False,
)
def descend(
    b_values: Array,
    mean: Array,
    count: Array,
    start: Array,
    free: Array,
    low: Array,
    high: Array,
    steps: int,
    result: Array,
) -> None:
    """Descend from `start` (D, f, D*), and replace `result` where the end point is better.

    A lane stops by itself, so a voxel's result does not depend on the others in its block.
    """
    for block in range(len(mean)):
        x = load_vector(start, block, 0)
        fit = misfit(b_values, mean, count, block, x, 1.0, load(mean, block, 0, 0))
        damping, moving = spread(0.1), fit.norm > 0.0
        for _ in range(steps):
            point, gain = _step(x, fit, damping, free, low, high)
            moving = moving & (gain > TOLERANCE * fit.squares) & (damping < 1e14)
            if not anywhere(moving):
                break
            trial = misfit(b_values, mean, count, block, point, 1.0, fit.amplitude)
            better = moving & (trial.squares < fit.squares)
            x, fit = choose(better, point, x), choose_misfit(better, trial, fit)
            damping = where(better, 0.3 * damping, maximum(8.0 * damping, 0.3))
        best = fit.squares <= load(result, block, SQUARES, 0)
        store_vector(result, block, 0, choose(best, x, load_vector(result, block, 0)))
        found = (fit.amplitude, fit.squares, where(moving, 1.0, 0.0))
        store_vector(
            result, block, AMPLITUDE, choose(best, found, load_vector(result, block, AMPLITUDE))
        )
        _store_spreads(result, block, fit, free)
