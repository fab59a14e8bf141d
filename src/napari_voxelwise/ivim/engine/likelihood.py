"""The IVIM curve's residual sum of squares (RSS) for the sampler, with S0 in closed form."""

from typing import NamedTuple

from napari_voxelwise.geometry import Array
from napari_voxelwise.simd import Lanes, Mask, broadcast, inline, load, store, where
from napari_voxelwise.simd_math import (
    LN2,
    TINY,
    Triangle,
    Vector,
    add_outer,
    add_scaled,
    choose,
    exp2,
    scaled,
)

# Which of D, f and the rate are sampled. Where these are constants, the compiler drops all
# arithmetic on the others.
Free = tuple[bool, bool, bool]


class Linearisation(NamedTuple):
    """Near x the RSS is `rss - 2 descent . u + u' curvature u`, u = amplitude dx."""

    rss: Lanes
    amplitude: Lanes
    norm: Lanes  # the weighted sum of the unit curve's squares
    descent: Vector
    curvature: Triangle


@inline
def linearise_rss(
    b_values: Array, curves: Array, block: int, x: Vector, free: Free, guess: Lanes
) -> tuple[Linearisation, Lanes]:
    """Linearise S0 [f exp(-b rate) + (1 - f) exp(-b D)] at x = (D, f, rate).

    `curves` has two rows for each b: the mean, and the factor of the model's curve, both times the
    root of the count. A fixed D is part of that factor, which makes the rate D* and not D + D*.
    A fixed rate is infinite. Residuals are taken from the amplitude `guess` and then corrected:
    near the best amplitude, float32 loses nothing to cancellation.

    Also returns the growth, with f, of the unit curve along itself.
    """
    d, f, rate = x[0] * (1 / LN2), x[1], x[2] * (1 / LN2)
    zero = broadcast(0.0)
    norm, along, rss = broadcast(TINY), zero, zero
    overlap = descent = (zero, zero, zero)
    curvature = (zero, zero, zero, zero, zero, zero)
    for k in range(len(b_values)):
        minus_b, factor = broadcast(-b_values[k]), load(curves, block, 2 * k + 1, 0)
        slow = factor * exp2(minus_b * d) if free[0] else factor
        fast = factor * exp2(minus_b * rate) if free[2] else where(minus_b < 0.0, 0.0, factor)
        curve = slow + f * (fast - slow)
        slope = (minus_b * (1.0 - f) * slow, fast - slow, minus_b * f * fast)
        residual = load(curves, block, 2 * k, 0) - guess * curve
        norm += curve * curve
        along += curve * residual
        rss += residual * residual
        overlap = add_scaled(overlap, curve, slope)
        descent = add_scaled(descent, residual, slope)
        curvature = add_outer(curvature, slope, slope)
    inverse = 1.0 / norm
    correction = along * inverse
    fit = Linearisation(
        abs(rss - correction * along),
        guess + correction,
        norm,
        add_scaled(descent, -correction, overlap),
        add_outer(curvature, overlap, scaled(-inverse, overlap)),
    )
    return fit, overlap[1] * inverse


@inline
def shift_f(fit: Vector, line: Vector, change: Lanes) -> tuple[Lanes, Lanes]:
    """The RSS and the norm after a change of f alone. They are exact: the curve is linear in f.

    `fit` is the RSS, amplitude and norm before it, and `line` f's descent, curvature and growth.
    """
    rss, amplitude, norm = fit
    descent, across, along = change * line[0], change * change * line[1], 1.0 + change * line[2]
    rise = amplitude * norm * (amplitude * across - 2.0 * along * descent) - descent * descent
    norm = along * along * norm + across
    return abs(rss + rise / norm), norm


@inline
def only(free: Free, x: Vector, otherwise: float = 0.0) -> Vector:
    return (
        where(free[0], x[0], otherwise),
        where(free[1], x[1], otherwise),
        where(free[2], x[2], otherwise),
    )


@inline
def store_free(array: Array, block: int, row: int, x: Vector, free: Free, lane: int = 0) -> None:
    if free[0]:
        store(array, block, row, lane, x[0])
    if free[1]:
        store(array, block, row + 1, lane, x[1])
    if free[2]:
        store(array, block, row + 2, lane, x[2])


@inline
def choose_linearisation(condition: Mask, a: Linearisation, b: Linearisation) -> Linearisation:
    return Linearisation(
        where(condition, a.rss, b.rss),
        where(condition, a.amplitude, b.amplitude),
        where(condition, a.norm, b.norm),
        choose(condition, a.descent, b.descent),
        choose(condition, a.curvature[:3], b.curvature[:3])
        + choose(condition, a.curvature[3:], b.curvature[3:]),
    )
