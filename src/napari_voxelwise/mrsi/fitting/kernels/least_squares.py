"""The Gauss-Newton steps of `solver`, and the covariance of their result."""

import math

import numpy as np

from napari_voxelwise import compiled
from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.kernels.algebra import (
    BLOCKS,
    COMPLEX,
    LANES,
    REAL,
    add_product,
    factorise,
    get,
    inner,
    packed,
    parts,
    phasor,
    put,
    scale,
    substitute,
    transform,
    unpacked,
    zero,
)
from napari_voxelwise.mrsi.fitting.kernels.matching import (
    BASELINE,
    Baseline,
    baseline_tables,
    unpack_weights,
    weigh_row,
)
from napari_voxelwise.mrsi.metabolites import METABOLITES
from napari_voxelwise.simd import (
    WIDTH,
    Lanes,
    Mask,
    anywhere,
    broadcast,
    empty,
    inline,
    load,
    maximum,
    pack,
    store,
    where,
)
from napari_voxelwise.simd_math import clip, exp

COUNT = len(METABOLITES)
CONVERGED = 0.05  # the fall in chi squared of a last step
LEAST_CURVATURE = 0.3  # of chi squared, in the logarithm of the baseline's strength
# The exponent's derivative by phase, shift and the two widths is a factor times a power of time.
FACTORS = np.array([1j, -2j * math.pi, -math.pi, -(math.pi**2) / (4 * math.log(2))], np.complex64)
ORDERS = np.array([0, 1, 1, 2])
MEAN, PRECISION, LOW, HIGH, LONGEST_STEP = range(5)  # the rows of `priors`
FREE, GRADIENT, STEP, TO_BOUND = range(4)  # the rows of `vectors`


@inline
def _jacobian(
    parameters: Array,
    block: int,
    model: tuple[Array, ...],
    signal: Array,
    moments: Array,
    out: Array,
) -> None:
    """As in `SpectralModel`. The rows of `out` are sums of `moments`: signals times 1, t and t^2.

    Taking those to the band is most of the work, so metabolites with the same leader go together.
    """
    members, effects, basis, time_axis, to_band, leaders = model
    count = out.shape[1] // 2
    for m in range(COUNT):
        phase = shift = lorentz = gauss = broadcast(0.0)
        for p in range(len(effects)):
            value = members[p, m] * load(parameters, block, COUNT + p, 0)
            if effects[p] == 0:
                phase += value
            elif effects[p] == 1:
                shift += value
            elif effects[p] == 2:
                lorentz += value
            else:
                gauss += value
        shift *= FACTORS[1].imag
        lorentz = FACTORS[2].real * maximum(lorentz, -0.03)
        gauss = FACTORS[3].real * maximum(gauss, 0.0)
        for n in range(len(time_axis)):
            t = time_axis[n]
            envelope = scale(exp(t * (lorentz + t * gauss)), phasor(phase + t * shift))
            put(signal, m, n, add_product(zero(), envelope, parts(basis[m, n])))
        transform(to_band, signal, m, 0, out, m)
        for k in range(count):
            put(moments, m, k, scale(load(parameters, block, m, 0), get(out, m, k)))
    for row in range(COUNT, len(moments)):
        order, leader = divmod(row, COUNT)
        if leaders[order, leader] == leader:
            for n in range(len(time_axis)):
                total, t = zero(), time_axis[n]
                for m in range(leader, COUNT):
                    if leaders[order, m] == leader:
                        amplitude = load(parameters, block, m, 0), broadcast(0.0)
                        total = add_product(total, amplitude, get(signal, m, n))
                put(signal, COUNT, n, scale(broadcast(t if order == 1 else t * t), total))
            transform(to_band, signal, COUNT, 0, moments, row)
    for p in range(len(effects)):
        first, order, factor = True, ORDERS[effects[p]], parts(FACTORS[effects[p]])
        for m in range(COUNT):
            if members[p, m] and leaders[order, m] == m:
                for k in range(count):
                    total = zero() if first else get(out, COUNT + p, k)
                    moment = get(moments, order * COUNT + m, k)
                    put(out, COUNT + p, k, add_product(total, factor, moment))
                first = False


def _leaders(members: Array, effects: Array) -> Array:
    """(order, metabolite): the first one that no parameter of that order tells from it."""
    leaders = np.tile(np.arange(COUNT, dtype=np.int64), (3, 1))
    for order in 1, 2:
        ties = members[ORDERS[effects] == order]
        leaders[order] = (ties[:, :, None] == ties[:, None]).all(axis=0).argmax(axis=0)
    return leaders


@inline
def _products(rows: Array, size: int, weights: Array, block: int, room: Array, out: Array) -> None:
    """The weighted inner products of the first `size` rows."""
    for i in range(size):
        for k in range(rows.shape[1] // 2):
            put(room, 0, k, scale(load(weights, block, k, 0), get(rows, i, k)))
        for j in range(i + 1):
            value = inner(rows, j, room, 0)
            store(out, i, j, 0, value)
            store(out, j, i, 0, value)


@inline
def _step(
    parameters: Array, block: int, priors: Array, system: tuple[Array, ...], active: Mask
) -> Lanes:
    """Move the `active` voxels within the bounds, and return the fall in chi squared.

    `curvature` holds the `_products` of the Jacobian, with the residual as one more row.
    """
    curvature, factors, vectors = system
    size = priors.shape[1]
    for p in range(size):
        value, precision = load(parameters, block, p, 0), priors[PRECISION, p]
        gradient = load(curvature, size, p, 0) - precision * (value - priors[MEAN, p])
        held = (value <= priors[LOW, p]) & (gradient < 0.0)
        held = held | (value >= priors[HIGH, p]) & (gradient > 0.0)
        store(curvature, p, p, 0, (load(curvature, p, p, 0) + precision) * (1 + 1e-4))
        store(vectors, FREE, p, 0, where(held, 0.0, 1.0))
        store(vectors, GRADIENT, p, 0, gradient)
        store(vectors, TO_BOUND, p, 0, broadcast(0.0))
    # A parameter that would cross its bound stops there, and the others make up for it.
    for again in range(2):
        for p in range(size):
            target = load(vectors, GRADIENT, p, 0)
            for q in range(size * again):
                target -= load(curvature, p, q, 0) * load(vectors, TO_BOUND, q, 0)
            store(vectors, STEP, p, 0, target)
        factorise(curvature, vectors, size, factors)
        substitute(factors, size, vectors, STEP)
        for p in range(size * (1 - again)):
            value, step = load(parameters, block, p, 0), load(vectors, STEP, p, 0)
            allowed = clip(step, priors[LOW, p] - value, priors[HIGH, p] - value)
            crossed = abs(allowed - step) > 0.0
            store(vectors, FREE, p, 0, where(crossed, 0.0, load(vectors, FREE, p, 0)))
            store(vectors, TO_BOUND, p, 0, where(crossed, allowed, 0.0))
    excess, fall = broadcast(1.0), broadcast(0.0)
    for p in range(size):
        step = load(vectors, STEP, p, 0) + load(vectors, TO_BOUND, p, 0)
        store(vectors, STEP, p, 0, step)
        excess = maximum(abs(step) / priors[LONGEST_STEP, p], excess)
    for p in range(size):
        value = load(parameters, block, p, 0)
        moved = clip(value + load(vectors, STEP, p, 0) / excess, priors[LOW, p], priors[HIGH, p])
        fall += (moved - value) * load(vectors, GRADIENT, p, 0)
        store(parameters, block, p, 0, where(active, moved, value))
    return abs(fall)


@kernel(
    f"void({LANES}, {LANES}, Tuple(({REAL}, i8[::1], {COMPLEX}, f4[::1], {COMPLEX}, i8[:,::1])),"
    f" {REAL}, {BASELINE}, i8, UniTuple({LANES}, 2), UniTuple({LANES}, 3), {BLOCKS}, {LANES})"
)
def _solve(
    data: Array,
    parameters: Array,
    model: tuple[Array, ...],
    priors: Array,
    baseline: Baseline,
    iterations: int,
    room: tuple[Array, Array],
    system: tuple[Array, ...],
    jacobians: Array,
    weights: Array,
) -> None:
    size, (signal, moments) = priors.shape[1], room
    for block in range(len(data)):
        rows, active = jacobians[block], broadcast(1.0) > 0.0
        for iteration in range(iterations + 1):
            _jacobian(parameters, block, model, signal, moments, rows)
            for n in range(data.shape[1]):
                residual = load(data, block, n, 0)
                for m in range(COUNT):
                    residual -= load(parameters, block, m, 0) * load(rows, m, n, 0)
                store(rows, size, n, 0, residual)
            weigh_row(rows[size:], 0, baseline, np.inf, weights[block:])
            if iteration == iterations or not anywhere(active):
                break
            _products(rows, size + 1, weights, block, signal, system[0])
            active = active & (_step(parameters, block, priors, system, active) > CONVERGED)


def solve(
    data: Array,
    start: Array,
    model: tuple[Array, ...],
    priors: Array,
    variances: Array,
    iterations: int,
) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """See `solver.solve`. Returns the parameters, blocks for `complex_rows`, and as `weigh`.

    The blocks hold the Jacobian's rows, and then the residual.
    """
    compiled.load(__name__)
    blocks, parameters, (count, k), size = packed(data), pack(start), data.shape, start.shape[1]
    jacobians = empty(len(blocks) * (size + 1), 2 * k).reshape(-1, size + 1, 2 * k, WIDTH)
    weights = empty(len(blocks), k + 2)
    room = empty(COUNT + 1, 2 * len(model[3])), empty(3 * COUNT, 2 * k)
    settings = (*model, _leaders(*model[:2])), priors, baseline_tables(variances), iterations
    _solve(blocks, parameters, *settings, room, _system(size + 1), jacobians, weights)
    return unpacked(parameters, count).astype(float), jacobians, unpack_weights(weights, count)


def _system(size: int) -> tuple[Array, Array, Array]:
    return empty(size, size), empty(size, size), empty(1 + 2 * COUNT, size)


@kernel(f"void({BLOCKS}, {LANES}, {LANES}, {REAL}, UniTuple({LANES}, 3), {LANES}, {BLOCKS})")
def _covariance(
    jacobians: Array,
    weights: Array,
    resting: Array,
    priors: Array,
    system: tuple[Array, ...],
    rows: Array,
    out: Array,
) -> None:
    size, count = priors.shape[1], rows.shape[1] // 2
    (curvature, factors, vectors), room = system, rows[size + 1 :]
    for block in range(len(jacobians)):
        given, white = jacobians[block], load(weights, block, count, 0)
        for p in range(size + 1):
            store(vectors, FREE, p, 0, broadcast(1.0))
            for k in range(count):
                # The last row is the baseline's share of the residual.
                share = 1.0 - load(weights, block, k, 0) * white * (1.0 if p == size else 0.0)
                put(rows, p, k, scale(share, get(given, p, k)))
        _products(rows, size + 1, weights, block, room, curvature)
        for p in range(size):
            store(curvature, p, p, 0, (load(curvature, p, p, 0) + priors[PRECISION, p]) * 1.000001)
        for held in range(2):
            factorise(curvature, vectors, size + 1, factors)
            if not held:
                # The strength scales a variance, which halves its curvature. The other parameters
                # are kept from explaining more than half of that, so that it stays positive.
                explained = broadcast(0.0)
                for p in range(size):
                    explained += load(factors, size, p, 0) * load(factors, p, size, 0)
                own = 0.5 * load(curvature, size, size, 0) + LEAST_CURVATURE
                own = maximum(own, 2.0 * explained)
                store(curvature, size, size, 0, own)
                store(factors, size, size, 0, 1.0 / (own - explained))
            for m in range(COUNT):
                for p in range(size + 1):
                    store(vectors, 1 + held * COUNT + m, p, 0, broadcast(1.0 if p == m else 0.0))
                substitute(factors, size + 1, vectors, 1 + held * COUNT + m)
                store(vectors, FREE, m, 0, 1.0 - load(resting, block, m, 0))
        for m in range(COUNT):
            rests = load(resting, block, m, 0) > 0.0
            for n in range(2 * count):
                total = broadcast(0.0)
                for p in range(size + 1):
                    both = load(vectors, 1 + m, p, 0), load(vectors, 1 + COUNT + m, p, 0)
                    total += where(rests, both[0], both[1]) * load(rows, p, n, 0)
                store(room, m, n, 0, total * load(weights, block, n // 2, 0))
        result = out[block]
        for i in range(COUNT):
            for j in range(COUNT):
                store(result, i, j, 0, inner(room, i, room, j))


def covariance(
    jacobians: Array, weights: Array, white_variance: Array, resting: Array, priors: Array
) -> Array:
    """See `SpectralSolution.covariance`. `jacobians` are the blocks from `solve`."""
    blocks, size, width = jacobians.shape[:3]
    out = empty(blocks * COUNT, COUNT).reshape(blocks, COUNT, COUNT, WIDTH)
    packed = pack(np.column_stack([weights, white_variance])), pack(resting)
    _covariance(jacobians, *packed, priors, _system(size), empty(size + COUNT, width), out)
    return unpacked(out, len(weights)).astype(float)
