"""The sampler's proposals.

They come from the Gaussian that the prior and the linearised likelihood make at the current point,
so there is nothing to tune. A proposal is mean - alpha (x - mean) + sqrt(1 - alpha**2) noise.
Where neighbours outweigh the data, alpha nears 1 (Adler's overrelaxation), which moves the smooth
features of a map far faster than independent draws do.
"""

from typing import NamedTuple

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.functions import (
    Vector,
    add_scaled,
    backward,
    factorise,
    forward,
    normal_pair,
    rescale,
    scaled,
    times,
)
from napari_voxelwise.ivim.engine.lanes import Lanes, inline, minimum, sqrt, where
from napari_voxelwise.ivim.engine.likelihood import Misfit
from napari_voxelwise.ivim.engine.spatial import FREE, HIGH

OVERRELAXED = 0.9
# Short steps, on alternate sweeps, get a voxel out of places where the linearisation is poor.
TIMID = -0.7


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
    fit: Misfit,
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
def move(out: Proposal, noise: Vector) -> Vector:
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
