"""Elementary functions and 3 x 3 algebra on lanes."""

import math

from napari_voxelwise.geometry import Array
from napari_voxelwise.simd import (
    Lanes,
    Mask,
    inline,
    load,
    maximum,
    minimum,
    split_exponent,
    split_power_of_two,
    sqrt,
    store,
    uniform,
    where,
)

Vector = tuple[Lanes, Lanes, Lanes]
# The lower triangle, row by row: 00, 10, 11, 20, 21, 22.
Triangle = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]
LN2 = math.log(2)
TINY = 1e-12


@inline
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(x * (1 / LN2))


@inline
def exp2(x: Lanes) -> Lanes:
    """2**x to 3e-7, for x < 126. It stops at 2**-36, so that no square of it is denormal."""
    power, t = split_power_of_two(maximum(x, -36.0))
    tail = 0.0555071327 + t * (0.00967554133 + t * 0.00132764720)
    return power * (1.0 + t * (0.693146967 + t * (0.240221197 + t * tail)))


@inline
def log(x: Lanes) -> Lanes:
    """By the series of 2 artanh((m - 1) / (m + 1))."""
    n, m = split_exponent(x)
    t = (m - 1.0) / (m + 1.0)
    u = t * t
    return n * LN2 + t * (2.0 + u * (2 / 3 + u * (2 / 5 + u * (2 / 7))))


@inline
def normal_pair(generator: Array) -> tuple[Lanes, Lanes]:
    """Two standard normal draws, by Box and Muller's method with the angle halved."""
    radius = sqrt(-2.0 * log(uniform(generator)))
    half = math.pi * (uniform(generator) - 0.5)
    u = half * half
    sine = half * (1.0 + u * (-1 / 6 + u * (1 / 120 + u * (-1 / 5040 + u * (1 / 372000)))))
    cosine = 1.0 + u * (-1 / 2 + u * (1 / 24 + u * (-1 / 720 + u * (1 / 41430))))
    return radius * (cosine * cosine - sine * sine), radius * 2.0 * sine * cosine


@inline
def load_vector(array: Array, block: int, row: int, lane: int = 0) -> Vector:
    return (
        load(array, block, row, lane),
        load(array, block, row + 1, lane),
        load(array, block, row + 2, lane),
    )


@inline
def store_vector(array: Array, block: int, row: int, x: Vector) -> None:
    store(array, block, row, 0, x[0])
    store(array, block, row + 1, 0, x[1])
    store(array, block, row + 2, 0, x[2])


@inline
def choose(condition: Mask, x: Vector, y: Vector) -> Vector:
    return where(condition, x[0], y[0]), where(condition, x[1], y[1]), where(condition, x[2], y[2])


@inline
def dot(x: Vector, y: Vector) -> Lanes:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2]


@inline
def times(x: Vector, y: Vector) -> Vector:
    return x[0] * y[0], x[1] * y[1], x[2] * y[2]


@inline
def scaled(a: Lanes, x: Vector) -> Vector:
    return a * x[0], a * x[1], a * x[2]


@inline
def add_scaled(x: Vector, a: Lanes, y: Vector) -> Vector:
    """x + a y."""
    return x[0] + a * y[0], x[1] + a * y[1], x[2] + a * y[2]


@inline
def add_outer(m: Triangle, x: Vector, y: Vector) -> Triangle:
    """m + x y', for parallel x and y."""
    return (
        m[0] + x[0] * y[0],
        m[1] + x[1] * y[0],
        m[2] + x[1] * y[1],
        m[3] + x[2] * y[0],
        m[4] + x[2] * y[1],
        m[5] + x[2] * y[2],
    )


@inline
def factorise(m: Triangle) -> tuple[Vector, Vector]:
    """m = L diag(p) L', as the entries 10, 20, 21 of unit triangular L, and 1 / p.

    The pivots p are kept positive against rounding.
    """
    i0 = 1.0 / maximum(m[0], TINY)
    l10, l20 = m[1] * i0, m[3] * i0
    i1 = 1.0 / maximum(m[2] - l10 * m[1], 1e-6 * abs(m[2]) + TINY)
    rest = m[4] - l20 * m[1]
    l21 = rest * i1
    i2 = 1.0 / maximum(m[5] - l20 * m[3] - l21 * rest, 1e-6 * abs(m[5]) + TINY)
    return (l10, l20, l21), (i0, i1, i2)


@inline
def forward(lower: Vector, x: Vector) -> Vector:
    """Solve L y = x."""
    y1 = x[1] - lower[0] * x[0]
    return x[0], y1, x[2] - lower[1] * x[0] - lower[2] * y1


@inline
def backward(lower: Vector, x: Vector) -> Vector:
    """Solve L' y = x."""
    y1 = x[1] - lower[2] * x[2]
    return x[0] - lower[0] * y1 - lower[1] * x[2], y1, x[2]
