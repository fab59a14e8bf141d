"""The weights that allow for a baseline, and the best template under them."""

import numpy as np

from napari_voxelwise import compiled
from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.kernels.algebra import (
    COMPLEX,
    LANES,
    REAL,
    complex_rows,
    get,
    packed,
    power,
    put,
    transform,
    unpacked,
    weighted_sum,
    zero,
)
from napari_voxelwise.simd import (
    broadcast,
    empty,
    inline,
    minimum,
    pack,
    store,
    where,
)
from napari_voxelwise.simd_math import clip, exp, log

STRENGTHS = np.geomspace(1, 1e8, 33, dtype=np.float32)
LOG_STRENGTHS = np.log(STRENGTHS)
BASELINE = f"Tuple((f4[::1], {REAL}, f4[::1], {LANES}))"
Baseline = tuple[Array, Array, Array, Array]


def baseline_tables(variances: Array) -> Baseline:
    """What `weigh_row` needs: the variances, two tables by strength, and room to work."""
    inverse = 1 / (1 + STRENGTHS[:, None] * variances)
    room = empty(2, max(len(variances), 2 * len(STRENGTHS)))
    return variances, inverse / (2 * len(variances)), -np.log(inverse).mean(axis=1), room


@inline
def weigh_row(residual: Array, row: int, baseline: Baseline, most_white: float, out: Array) -> None:
    """Row `row` of `out` gets the weights, then the strength and the white variance."""
    variances, inverse, log_variance, room = baseline
    count, least = len(variances), broadcast(np.inf)
    for k in range(count):
        store(room, 0, k, 0, power(get(residual, row, k)))
    for s in range(len(STRENGTHS)):
        mean_square = weighted_sum(inverse, s, room, 0)
        white = clip(mean_square, 1.0, most_white)
        cost = mean_square / white + log(white) + log_variance[s]
        put(room, 1, s, (cost, white))
        least = minimum(least, cost)
    # A soft minimum, so that the result changes smoothly with the data.
    total = log_strength = white = broadcast(0.0)
    for s in range(len(STRENGTHS)):
        cost, own_white = get(room, 1, s)
        posterior = exp(count * (least - cost))
        total += posterior
        log_strength += posterior * LOG_STRENGTHS[s]
        white += posterior * own_white
    strength, white = exp(log_strength / total), white / total
    for k in range(count):
        store(out, row, k, 0, 1.0 / (white * (1.0 + strength * variances[k])))
    store(out, row, count, 0, strength)
    store(out, row, count + 1, 0, white)


@kernel(f"void({LANES}, {BASELINE}, f8, {LANES})")
def _weigh_all(residual: Array, baseline: Baseline, most_white: float, out: Array) -> None:
    for block in range(len(residual)):
        weigh_row(residual, block, baseline, most_white, out)


def weigh(residual: Array, variances: Array, most_white: float) -> tuple[Array, Array, Array]:
    """See `band.weigh`."""
    compiled.load(__name__)
    blocks = packed(residual)
    out = empty(len(blocks), len(variances) + 2)
    _weigh_all(blocks, baseline_tables(variances), most_white, out)
    return unpack_weights(out, len(residual))


def unpack_weights(blocks: Array, count: int) -> tuple[Array, Array, Array]:
    rows = unpacked(blocks, count)
    return rows[:, :-2], rows[:, -2], rows[:, -1]


@kernel(f"void({LANES}, {LANES}, {COMPLEX}, {REAL}, f4[::1], {LANES}, {LANES})")
def _match(
    data: Array,
    weights: Array,
    conjugates: Array,
    powers: Array,
    penalty: Array,
    room: Array,
    out: Array,
) -> None:
    for block in range(len(data)):
        transform(conjugates, data, block, 0, room, 0)
        most, best, best_norm, product = broadcast(-np.inf), broadcast(0.0), broadcast(1.0), zero()
        for n in range(len(penalty)):
            z, norm = get(room, 0, n), weighted_sum(powers, n, weights, block)
            merit = power(z) / norm - penalty[n]
            better = merit > most
            most, best = where(better, merit, most), where(better, n, best)
            product = where(better, z[0], product[0]), where(better, z[1], product[1])
            best_norm = where(better, norm, best_norm)
        put(out, block, 0, product)
        put(out, block, 1, (best_norm, best))


def match(
    data: Array, weights: Array, conjugates: Array, powers: Array, penalty: Array
) -> tuple[Array, Array, Array]:
    """For `data` (v, k): the best of the templates (n, k), its product with them, and its norm."""
    compiled.load(__name__)
    blocks = packed(data * weights)
    room, out = empty(1, 2 * len(penalty)), empty(len(blocks), 4)
    _match(blocks, pack(weights), conjugates, powers, penalty, room, out)
    product, rest = complex_rows(out, len(data)).T
    return rest.imag.astype(int), product, rest.real
