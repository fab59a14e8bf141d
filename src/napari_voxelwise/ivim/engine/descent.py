"""The kernel of bounded least squares, by Levenberg and Marquardt's method, for every model.

S0 is solved in closed form. A fit's state is the tuple (x, S0, gram), where gram is the lower
triangle of the inner products of the p derivatives and the residual, with the curve itself
projected out: its last row holds the direction of descent, and ends with the RSS.
"""

from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.tracing import call, model_kernel, unrolled
from napari_voxelwise.ivim.models import MODELS
from napari_voxelwise.ivim.models.base import rician_mean
from napari_voxelwise.ivim.models.derivatives import differentiate
from napari_voxelwise.simd import (
    Lanes,
    Mask,
    anywhere,
    broadcast,
    load,
    maximum,
    store,
    where,
)
from napari_voxelwise.simd_math import TINY

# Rows of the result. The p parameters and their p standard errors follow.
AMPLITUDE, RSS, UNSETTLED, VALUES = range(4)
TOLERANCE = 1e-5
LONGEST_LOG_STEP = 1.5
Triangle = list[list[Lanes]]
Fit = tuple[list[Lanes], Lanes, Triangle]


def factorise(matrix: Triangle) -> tuple[Triangle, list[Lanes]]:
    """matrix = L diag(d) L', as unit triangular L and 1 / d. Rounding never makes d negative."""
    lower: Triangle = []
    inverse: list[Lanes] = []
    for row in matrix:
        scaled = forward(lower, row[:-1])
        lower.append([a * b for a, b in zip(scaled, inverse, strict=True)])
        pivot = _less(row[-1], scaled, lower[-1])
        inverse.append(1.0 / np.maximum(pivot, 1e-6 * abs(row[-1]) + TINY))
    return lower, inverse


def forward(lower: Triangle, x: list[Lanes]) -> list[Lanes]:
    """Solve L y = x."""
    y: list[Lanes] = []
    for row, value in zip(lower, x, strict=True):
        y.append(_less(value, row, y))
    return y


def backward(lower: Triangle, x: list[Lanes]) -> list[Lanes]:
    """Solve L' y = x."""
    y: list[Lanes] = []
    for j in reversed(range(len(x))):
        y.insert(0, _less(x[j], [row[j] for row in lower[j + 1 :]], y))
    return y


def _less(value: Lanes, x: list[Lanes], y: list[Lanes]) -> Lanes:
    """value - x . y"""
    for a, b in zip(x, y, strict=True):
        value = value - a * b
    return value


def _clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return np.minimum(np.maximum(x, low), high)


def _select(condition: Mask, yes: Any, no: Any) -> Any:
    if isinstance(yes, list):
        return [_select(condition, a, b) for a, b in zip(yes, no, strict=True)]
    return call(where, condition, yes, no)


def curvature(fit: Fit, scale: list[Lanes], ridge: Lanes) -> Triangle:
    """Of the RSS, for steps in units of `scale`."""
    _, amplitude, gram = fit
    size = [amplitude * each for each in scale]
    rows = [[gram[i][j] * (a * b) for j, b in enumerate(size[: i + 1])] for i, a in enumerate(size)]
    return [[*row[:-1], row[-1] + ridge] for row in rows]


choose = unrolled(_select)


@unrolled
def _start(name: str, start: Array, factor: Array, block: int, low: Array, high: Array) -> Any:
    size = range(len(MODELS[name].estimated))
    return [_clip(call(load, factor, block, j, 0) * start[j], low[j], high[j]) for j in size]


@unrolled
def no_sums(x: list[Lanes], zero: Lanes) -> Triangle:
    return [[zero] * (i + 1) for i in range(len(x) + 2)]


def add_point(
    name: str,
    sums: Triangle,
    point: tuple[Lanes, Lanes, Lanes],
    x: list[Lanes],
    guess: Lanes,
    floor: Lanes,
    always_floor: bool = False,
) -> Triangle:
    """Add one (b, signal, weight) to the products of the curve, its derivatives and the residual.

    Residuals are taken from the amplitude `guess` and corrected later: near the best amplitude,
    float32 then loses nothing to cancellation.
    """
    b, signal, weight = point
    curve, slopes = MODELS[name].differentiate(b, x)
    expected, terms = guess * curve, [curve, *slopes]
    if always_floor or MODELS[name].noise_floor:
        expected, (gain,) = differentiate(lambda clean: rician_mean(clean, floor), [expected])
        terms = [gain * each for each in terms]
    terms.append(signal - expected)
    return [
        [total + (weight * a) * b for total, b in zip(row, terms, strict=False)]
        for row, a in zip(sums, terms, strict=True)
    ]


_add_point = unrolled(add_point)


@unrolled
def solve_amplitude(sums: Triangle, x: list[Lanes], guess: Lanes) -> Fit:
    inverse, overlap = 1.0 / (sums[0][0] + TINY), [row[0] for row in sums[1:]]
    gram = [
        [total - (inverse * row[0]) * b for total, b in zip(row[1:], overlap, strict=False)]
        for row in sums[1:]
    ]
    gram[-1][-1] = abs(gram[-1][-1])
    return x, guess + inverse * overlap[-1], gram


@unrolled
def _step(name: str, fit: Fit, damping: Lanes, free: Array, low: Array, high: Array) -> Any:
    """The next point, and the fall in the RSS that the linear model expects."""
    x, amplitude, (*_, (*descent, rss)) = fit
    parameters, scale = MODELS[name].estimated, []
    for j, parameter in enumerate(parameters):
        downhill = amplitude * descent[j]
        pressed = ((x[j] <= low[j]) & (downhill < 0.0)) | ((x[j] >= high[j]) & (downhill > 0.0))
        size = x[j] if parameter.logarithmic else abs(x[j]) + parameter.typical
        scale.append(call(where, ~pressed & free[j], size, 0.0))
    # Damping by the RSS itself bounds the steps of parameters that the data hardly see.
    lower, inverse = factorise(curvature(fit, scale, damping * (rss + TINY)))
    pull = forward(lower, [amplitude * a * b for a, b in zip(scale, descent, strict=True)])
    weighted = [a * b for a, b in zip(inverse, pull, strict=True)]
    point = []
    for j, move in enumerate(backward(lower, weighted)):
        if parameters[j].logarithmic:
            moved = x[j] * np.exp(_clip(move, -LONGEST_LOG_STEP, LONGEST_LOG_STEP))
        else:
            moved = x[j] + move * scale[j]
        point.append(_clip(moved, low[j], high[j]))
    return point, -_less(0.0, pull, weighted)


@unrolled
def _store(result: Array, block: int, fit: Fit, free: Array) -> int:
    """The standard errors are for noise of SD 1, given the parameters that are not `free`."""
    x, amplitude, gram = fit
    scale = [call(where, free[j], 1.0, 0.0) for j in range(len(x))]
    lower, inverse = factorise(curvature(fit, scale, TINY))
    for j, value in enumerate(x):
        column = forward([row[j:] for row in lower[j:]], [scale[j]] + [0.0] * (len(x) - j - 1))
        variance = -_less(0.0, [each * each for each in column], inverse[j:])
        call(store, result, block, VALUES + j, 0, value)
        call(store, result, block, VALUES + len(x) + j, 0, np.sqrt(variance))
    call(store, result, block, AMPLITUDE, 0, amplitude)
    call(store, result, block, RSS, 0, gram[-1][-1])
    return 0


def _kernel_of(name: str) -> Any:
    has_floor = MODELS[name].noise_floor

    def descend(
        b_values: Array,
        mean: Array,
        count: Array,
        floor: float,
        starts: Array,
        factor: Array,
        free: Array,
        low: Array,
        high: Array,
        steps: Array,
        result: Array,
    ) -> None:
        """Take `steps[i]` from each of `starts` (s, p) times `factor`, then the rest from the best.

        A lane stops by itself, so a voxel's result does not depend on the others in its block.
        """

        def linearise(block: int, x: Any, guess: Lanes) -> Any:
            sums = no_sums(x, broadcast(0.0))
            for k in range(len(b_values)):
                point = broadcast(b_values[k]), load(mean, block, k, 0), load(count, block, k, 0)
                sums = _add_point(name, sums, point, x, guess, broadcast(floor))
            return solve_amplitude(sums, x, guess)

        for block in range(len(mean)):
            x, guess = _start(name, starts[0], factor, block, low, high), load(mean, block, 0, 0)
            best = solve_amplitude(no_sums(x, broadcast(0.0)), x, guess)
            moving = guess > 0.0
            for attempt in range(len(steps)):
                if attempt < len(starts):
                    x = _start(name, starts[attempt], factor, block, low, high)
                    fit = linearise(block, x, guess)
                    # Above a floor, the amplitude's closed form is only a Gauss-Newton step.
                    for _ in range(2 * has_floor):
                        fit = linearise(block, x, fit[1])
                else:
                    fit = best
                damping = broadcast(0.1)
                moving = damping > 0.0
                for _ in range(steps[attempt]):
                    x, gain = _step(name, fit, damping, free, low, high)
                    moving = moving & (gain > TOLERANCE * fit[2][-1][-1]) & (damping < 1e14)
                    if not anywhere(moving):
                        break
                    trial = linearise(block, x, fit[1])
                    better = moving & (trial[2][-1][-1] < fit[2][-1][-1])
                    fit = choose(better, trial, fit)
                    damping = where(better, 0.3 * damping, maximum(8.0 * damping, 0.3))
                best = choose((fit[2][-1][-1] <= best[2][-1][-1]) | (attempt == 0), fit, best)
            _store(result, block, best, free)
            store(result, block, UNSETTLED, 0, where(moving, 1.0, 0.0))

    signature = (
        "void(f4[::1], f4[:,:,::1], f4[:,:,::1], f4, f4[:,::1], f4[:,:,::1], b1[::1], f4[::1], "
        "f4[::1], i8[::1], f4[:,:,::1])"
    )
    return model_kernel(name, signature)(descend)


KERNELS = {name: _kernel_of(name) for name in MODELS}
