"""The IVIM curve's residual sum of squares (RSS) for the sampler, with S0 in closed form."""

from typing import NamedTuple

from napari_voxelwise.geometry import Array
from napari_voxelwise.simd import Lanes, Mask, broadcast, inline, load, store, where
from napari_voxelwise.simd_math import (
    TINY,
    Triangle,
    Vector,
    add_outer,
    add_scaled,
    choose,
    exp,
    scaled,
)

# A fast rate that leaves no perfusion signal at any b above zero.
INSTANT = 1e6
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
    b_values: Array, mean: Array, count: Array, block: int, x: Vector, share: float, guess: Lanes
) -> Linearisation:
    """Linearise S0 [f exp(-b (x2 + share D)) + (1 - f) exp(-b D)] at x = (D, f, x2).

    x2 is D* when `share` is 1, and D + D* when it is 0. Residuals are taken from the amplitude
    `guess` and then corrected: near the best amplitude, float32 loses nothing to cancellation.
    """
    d, f, rate = x[0], x[1], x[2] + share * x[0]
    zero = broadcast(0.0)
    norm, along, rss = broadcast(TINY), zero, zero
    overlap = descent = (zero, zero, zero)
    curvature = (zero, zero, zero, zero, zero, zero)
    for k in range(len(b_values)):
        minus_b, weight = broadcast(-b_values[k]), load(count, block, k, 0)
        slow, fast = exp(minus_b * d), exp(minus_b * rate)
        tissue, blood = slow - f * slow, f * fast
        curve = tissue + blood
        slope = (minus_b * (tissue + share * blood), fast - slow, minus_b * blood)
        residual = load(mean, block, k, 0) - guess * curve
        weighted = scaled(weight, slope)
        norm += weight * curve * curve
        along += weight * curve * residual
        rss += weight * residual * residual
        overlap = add_scaled(overlap, curve, weighted)
        descent = add_scaled(descent, residual, weighted)
        curvature = add_outer(curvature, weighted, slope)
    inverse = 1.0 / norm
    correction = along * inverse
    return Linearisation(
        abs(rss - correction * along),
        guess + correction,
        norm,
        add_scaled(descent, -correction, overlap),
        add_outer(curvature, overlap, scaled(-inverse, overlap)),
    )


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
