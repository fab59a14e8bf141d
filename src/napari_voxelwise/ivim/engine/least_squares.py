"""Least-squares fits of many curves at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import simd
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.engine.likelihood import INSTANT, Misfit, choose_misfit, misfit
from napari_voxelwise.ivim.engine.simd import (
    TO_ENGINE,
    UNIT,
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
from napari_voxelwise.ivim.engine.simd_math import (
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

# Kernels for bounded least squares, by Levenberg and Marquardt's method.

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


SCOUTING_STEPS = 4
FINAL_STEPS = 60
# (D as a multiple of the ADC, f, D* in 0.001 mm2/s), one in each basin of the sum of squares: slow,
# usual and instant perfusion, and a curve that is mostly one exponential over a floor.
FULL_STARTS = ((0.75, 0.15, 6), (0.85, 0.1, 30), (0.9, 0.05, 250), (0.1, 0.8, 1.5))
PERFUSION_STARTS = FULL_STARTS[:3]


@dataclass(frozen=True)
class Bounds:
    """Of (D, f, D*), in mm2/s."""

    low: tuple[float, float, float]
    high: tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` (n, 3) are D, f and D* in mm2/s; the rest are (n,) in the curves' units.

    `f_spread` and `d_star_spread` are standard errors for noise of SD 1.
    """

    values: Array
    amplitude: Array
    squares: Array
    converged: Array
    f_spread: Array
    d_star_spread: Array


class Solver:
    """Fits one batch of curves on the calling thread. Points are blocks in the engine's units."""

    def __init__(self, curves: Curves) -> None:
        self._size = len(curves)
        self._b_values = (curves.b_values / UNIT).astype(np.float32)
        self._mean, self._count = simd.pack(curves.mean), simd.pack(curves.count)

    def exponential(self, bounds: Bounds) -> Solution:
        """One exponential: f is 0."""
        return self._solution(self._exponential(bounds))

    def segmented(self, bounds: Bounds, high_b: Array) -> Solution:
        """D from the b-values where `high_b` is true, then f and D* from all."""
        d = self._exponential(bounds, int(np.argmax(high_b)))[:, 0]
        starts = [(d, f, d_star) for _, f, d_star in PERFUSION_STARTS]
        return self._solution(self._best(starts, (False, True, True), bounds))

    def full(self, bounds: Bounds) -> Solution:
        adc = self._exponential(bounds, steps=2)[:, 0]
        starts = [(share * adc, f, d_star) for share, f, d_star in FULL_STARTS]
        return self._solution(self._best(starts, (True, True, True), bounds))

    def evaluate(self, values: Array) -> Solution:
        """The best amplitude and its sum of squares at `values` (n, 3)."""
        point = simd.pack(values * TO_ENGINE)
        anywhere = Bounds((-np.inf,) * 3, (np.inf,) * 3)
        return self._solution(self._best([point.transpose(1, 0, 2)], (False,) * 3, anywhere, 0))

    def _exponential(self, bounds: Bounds, first: int = 0, steps: int = FINAL_STEPS) -> Array:
        one_rate = Bounds((bounds.low[0], 0, INSTANT), (bounds.high[0], 0, INSTANT))
        return self._best([(1, 0, 0)], (True, False, False), one_rate, steps, first)

    def _best(
        self,
        starts: Sequence[Any],
        free: tuple[bool, ...],
        bounds: Bounds,
        steps: int = FINAL_STEPS,
        first: int = 0,
    ) -> Array:
        """Take a few steps from each start, then follow the best. Uses b-values from `first`."""
        b_values = self._b_values[first:]
        mean, count = (np.ascontiguousarray(a[:, first:]) for a in (self._mean, self._count))
        low, high = (np.array(side, np.float32) * TO_ENGINE for side in (bounds.low, bounds.high))
        result = simd.full(len(mean), ROWS, np.inf)
        point = simd.empty(len(mean), 3)

        def run(steps: int) -> None:
            descend(b_values, mean, count, point, np.array(free), low, high, steps, result)

        for start in starts:
            for row in range(3):
                point[:, row] = np.clip(start[row], low[row], high[row])
            if len(starts) > 1:
                run(SCOUTING_STEPS)
        if len(starts) > 1:
            point[:] = result[:, :3]
            result[:, SQUARES] = np.inf
        run(steps)
        return result

    def _solution(self, result: Array) -> Solution:
        rows = result.transpose(1, 0, 2).reshape(ROWS, -1)[:, : self._size]
        return Solution(
            (rows[:3] / TO_ENGINE[:, None]).T,
            rows[AMPLITUDE],
            rows[SQUARES],
            rows[UNSETTLED] == 0,
            rows[F_SPREAD],
            rows[RATE_SPREAD] / UNIT,
        )
