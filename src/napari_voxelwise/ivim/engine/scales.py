"""Gibbs draws of the SDs that all voxels share: the noise's, and each map's spatial scale."""

import math
from random import Random

STEPS = 6


def draw_scale(terms: float, squares: float, shape: float, floor: float, rng: Random) -> float:
    """Draw s >= floor, given normal `terms` with this sum of `squares` and a Gamma(shape, 1) prior.

    The log density of u = log s is concave, so a few steps of slice sampling from near its peak
    forget where they began.
    """

    def log_density(u: float) -> float:
        return (shape - terms) * u - squares / 2 * math.exp(-2 * u) - math.exp(u)

    lowest, width = math.log(floor), 3 / math.sqrt(max(terms, 1))
    u = math.log(max(math.sqrt(squares / max(terms, 1)), floor))
    for _ in range(STEPS):
        level = log_density(u) - rng.expovariate(1)
        left = right = u
        while left > lowest and log_density(left) >= level:
            left = max(left - width, lowest)
        while log_density(right) >= level:
            right += width
        while log_density(point := left + (right - left) * rng.random()) < level:
            left, right = (point, right) if point < u else (left, point)
        u = point
    return math.exp(u)
