"""Complex numbers and small matrices on lanes: each line of code serves 16 voxels at once.

Arrays are (rows, columns, 16). A complex column takes two, its real and its imaginary part.
"""

import math

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.simd import (
    WIDTH,
    Lanes,
    broadcast,
    inline,
    load,
    maximum,
    pack,
    split_power_of_two,
    store,
    unpack,
    where,
)

Complex = tuple[Lanes, Lanes]
LANES, BLOCKS, REAL, COMPLEX = "f4[:,:,::1]", "f4[:,:,:,::1]", "f4[:,::1]", "c8[:,::1]"


def packed(values: Array) -> Array:
    """(v, k) complex, as (blocks, 2 k, 16)."""
    return pack(np.ascontiguousarray(values, np.complex64).view(np.float32))


def unpacked(blocks: Array, count: int) -> Array:
    """(count, ...) from (blocks, ..., 16)."""
    rows = unpack(blocks.reshape(len(blocks), math.prod(blocks.shape[1:-1]), WIDTH))[:count]
    return np.ascontiguousarray(rows).reshape(count, *blocks.shape[1:-1])


def complex_rows(blocks: Array, count: int) -> Array:
    """(count, ..., k) complex, from (blocks, ..., 2 k, 16)."""
    return unpacked(blocks, count).view(np.complex64)


@inline
def get(array: Array, row: int, column: int) -> Complex:
    return load(array, row, 2 * column, 0), load(array, row, 2 * column + 1, 0)


@inline
def put(array: Array, row: int, column: int, z: Complex) -> None:
    store(array, row, 2 * column, 0, z[0])
    store(array, row, 2 * column + 1, 0, z[1])


@inline
def zero() -> Complex:
    return broadcast(0.0), broadcast(0.0)


@inline
def parts(number: complex) -> Complex:
    return broadcast(number.real), broadcast(number.imag)


@inline
def conjugate(z: Complex) -> Complex:
    return z[0], -z[1]


@inline
def power(z: Complex) -> Lanes:
    return z[0] * z[0] + z[1] * z[1]


@inline
def scale(factor: Lanes, z: Complex) -> Complex:
    return factor * z[0], factor * z[1]


@inline
def add_product(total: Complex, a: Complex, b: Complex) -> Complex:
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@inline
def phasor(angle: Lanes) -> Complex:
    """exp(i angle), by the series of the half angle."""
    half = math.pi * split_power_of_two(angle * (0.5 / math.pi))[1]
    u = half * half
    sine = -1 / 5040 + u * (1 / 362880 - u * (1 / 40550000))
    sine = half * (1.0 + u * (-1 / 6 + u * (1 / 120 + u * sine)))
    cosine = -1 / 720 + u * (1 / 40320 + u * (-1 / 3628800 + u * (1 / 485000000)))
    cosine = 1.0 + u * (-1 / 2 + u * (1 / 24 + u * cosine))
    return cosine * cosine - sine * sine, 2.0 * sine * cosine


@inline
def transform(matrix: Array, source: Array, i: int, start: int, target: Array, j: int) -> None:
    """Row `j` of `target` = a plain complex `matrix` times row `i` of `source` from `start` on."""
    last = len(matrix) - 1
    # Two sums at once keep the processor's multipliers busy, and more would overflow its registers.
    for a in range(0, last + 1, 2):
        b, sum_a, sum_b = min(a + 1, last), zero(), zero()
        for n in range(matrix.shape[1]):
            z = get(source, i, start + n)
            sum_a = add_product(sum_a, z, parts(matrix[a, n]))
            sum_b = add_product(sum_b, z, parts(matrix[b, n]))
        put(target, j, a, sum_a)
        put(target, j, b, sum_b)


@inline
def weighted_sum(matrix: Array, i: int, source: Array, j: int) -> Lanes:
    """Row `i` of a plain real `matrix` times row `j` of `source`."""
    total = broadcast(0.0)
    for n in range(matrix.shape[1]):
        total += matrix[i, n] * load(source, j, n, 0)
    return total


@inline
def inner(left: Array, i: int, right: Array, j: int) -> Lanes:
    """The real inner product of two complex rows."""
    real, imaginary = zero()
    for n in range(left.shape[1] // 2):
        a, b = get(left, i, n), get(right, j, n)
        real += a[0] * b[0]
        imaginary += a[1] * b[1]
    return real + imaginary


@inline
def factorise(matrix: Array, free: Array, size: int, factors: Array) -> None:
    """A symmetric `matrix` = L D L', in its first `size` rows.

    `factors` gets L below its diagonal, 1 / D on it, and L D above. Unknowns for which row 0 of
    `free` is zero are left out, so that `substitute` gives them zero.
    """
    for i in range(size):
        for j in range(i + 1):
            value = load(matrix, i, j, 0)
            for n in range(j):
                value -= load(factors, n, i, 0) * load(factors, j, n, 0)
            if j < i:
                store(factors, j, i, 0, value)
                store(factors, i, j, 0, value * load(factors, j, j, 0))
            else:
                pivot = maximum(value, 1e-6 * load(matrix, i, i, 0) + 1e-30)  # against rounding
                store(factors, i, i, 0, where(load(free, 0, i, 0) > 0.0, 1.0 / pivot, 0.0))


@inline
def substitute(factors: Array, size: int, vectors: Array, row: int) -> None:
    """Solve for one `row` of `vectors`, in place, with the result of `factorise`."""
    for i in range(size):
        value = load(vectors, row, i, 0)
        for n in range(i):
            value -= load(factors, i, n, 0) * load(vectors, row, n, 0)
        store(vectors, row, i, 0, value)
    for i in range(size - 1, -1, -1):
        value = load(vectors, row, i, 0) * load(factors, i, i, 0)
        for n in range(i + 1, size):
            value -= load(factors, n, i, 0) * load(vectors, row, n, 0)
        store(vectors, row, i, 0, value)
