"""The singular value decomposition behind `hsvd`."""

from napari_voxelwise import compiled
from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.kernels.algebra import (
    BLOCKS,
    COMPLEX,
    LANES,
    add_product,
    complex_rows,
    conjugate,
    get,
    packed,
    power,
    put,
    scale,
    transform,
    zero,
)
from napari_voxelwise.simd import (
    WIDTH,
    Mask,
    anywhere,
    broadcast,
    empty,
    inline,
    sqrt,
    where,
)

MOST_SWEEPS = 12


@inline
def _orthogonalise(rows: Array, i: int, j: int) -> Mask:
    """One Jacobi rotation of two rows, judged without their last column. True where it was due."""
    columns = rows.shape[1] // 2
    overlap, first, second = zero(), broadcast(0.0), broadcast(0.0)
    for n in range(columns - 1):
        a, b = get(rows, i, n), get(rows, j, n)
        overlap = add_product(overlap, conjugate(a), b)
        first, second = first + power(a), second + power(b)
    due = power(overlap) > 1e-12 * first * second + 1e-12
    if anywhere(due):
        half = 0.5 * (second - first)
        root = sqrt(half * half + power(overlap))
        tangent = scale(where(due, 1.0 / (half + where(half < 0.0, -root, root)), 0.0), overlap)
        cosine = 1.0 / sqrt(1.0 + power(tangent))
        for n in range(columns):
            a, b = get(rows, i, n), get(rows, j, n)
            put(rows, i, n, scale(cosine, add_product(a, (-tangent[0], tangent[1]), b)))
            put(rows, j, n, scale(cosine, add_product(b, tangent, a)))
    return due


@kernel(f"void({LANES}, {COMPLEX}, i8, {LANES}, {LANES}, {BLOCKS})")
def _decompose(
    fids: Array, fourier: Array, stride: int, column: Array, rows: Array, out: Array
) -> None:
    count, columns = len(rows), rows.shape[1] // 2
    for block in range(len(fids)):
        for n in range(columns):
            transform(fourier, fids, block, n * stride, column, 0)
            for i in range(count):
                put(rows, i, n, get(column, 0, i))
        for _ in range(MOST_SWEEPS):
            rotated = False
            for i in range(count):
                for j in range(i):
                    rotated |= anywhere(_orthogonalise(rows, i, j))
            if not rotated:
                break
        result = out[block]
        for i in range(count):
            for j in range(count + 1):
                total, other, shift = zero(), j if j < count else i, int(j < count)
                for n in range(columns - 1):
                    total = add_product(
                        total, conjugate(get(rows, i, n)), get(rows, other, n + shift)
                    )
                put(result, i, j, total)


def decompose(fids: Array, fourier: Array, stride: int, columns: int) -> tuple[Array, Array]:
    """The SVD of `fourier` (r, length) times a Hankel matrix of each FID, less its last column.

    Returns the squared singular values (v, r), unsorted, and the products (v, r, r) of the
    orthogonal rows with the same rows a column later. Rotating the rows themselves, by Jacobi's
    one-sided method, keeps weak lines beside strong ones in single precision.
    """
    compiled.load(__name__)
    blocks, count = packed(fids), len(fourier)
    out = empty(len(blocks) * count, 2 * count + 2).reshape(len(blocks), count, -1, WIDTH)
    _decompose(blocks, fourier, stride, empty(1, 2 * count), empty(count, 2 * columns), out)
    products = complex_rows(out, len(fids))
    return products[..., -1].real, products[..., :-1]
