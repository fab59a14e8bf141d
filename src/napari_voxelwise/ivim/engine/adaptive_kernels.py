"""The adaptive method's kernels: averaging over like neighbours, and the posterior's mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_voxelwise.compiled import kernel
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import descent
from napari_voxelwise.ivim.engine.descent import Fit, choose, no_sums, solve_amplitude
from napari_voxelwise.ivim.engine.tracing import call, model_kernel, unrolled
from napari_voxelwise.ivim.models import MODELS
from napari_voxelwise.ivim.models.base import rician_mean
from napari_voxelwise.simd import (
    Lanes,
    anywhere,
    broadcast,
    inline,
    load,
    maximum,
    minimum,
    store,
    where,
)
from napari_voxelwise.simd_math import Vector, add_scaled, dot, exp, scaled

# A guide's planes are three components of decay shape, and then the variance of each.
VARIANCE, GUIDE_PLANES = 3, 4
# Rows of a fit. The p scores follow, then p slopes and the curvature's lower triangle.
AMPLITUDE, UNSETTLED, WEIGHT, SCORES = range(4)
# Rows of a prior.
CENTRE, SD, LOWEST, HIGHEST = range(4)


@inline
def _three_planes(image: Array, r: int, first: int, c: int) -> Vector:
    return load(image, r, first, c), load(image, r, first + 1, c), load(image, r, first + 2, c)


@kernel(
    "void(f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], f4[:,:,::1], i8[:,::1], i8[:,::1], f4[::1], "
    "UniTuple(f4, 3), f4[:,:,::1], f4[:,:,::1])",
    _nrt=False,
)
def average_alike(
    own_guide: Array,
    guide: Array,
    values: Array,
    precision: Array,
    places: Array,
    offsets: Array,
    nearness: Array,
    tolerance: tuple[float, float, float],
    weights: Array,
    result: Array,
) -> None:
    """Average `values` around each block of `places`, over neighbours whose guide is like its own.

    The first four arrays are (rows, planes, columns), and the next two hold (row, column). A
    neighbour weighs precision * exp(nearness - max(distance - 1 / 2, 0)), where the distance is
    the squared difference of the guides over `tolerance` . (1, own variance, the neighbour's).

    `result` has a row for each plane of `values`, and one for the average's variance if the values
    are independent. `weights` is scratch space.
    """
    for block in range(len(places)):
        row, column = places[block, 0], places[block, 1]
        own = _three_planes(own_guide, row, 0, column)
        scale = tolerance[0] + tolerance[1] * load(own_guide, row, VARIANCE, column)
        # The processor overlaps the turns of two short loops better than those of one long one.
        for k in range(len(offsets)):
            r, c = row + offsets[k, 0], column + offsets[k, 1]
            gap = add_scaled(own, -1.0, _three_planes(guide, r, 0, c))
            distance = dot(gap, gap) / (scale + tolerance[2] * load(guide, r, VARIANCE, c))
            store(weights, 0, k, 0, nearness[k] - maximum(distance - 0.5, 0.0))
        total, variance = broadcast(1e-30), broadcast(0.0)
        for k in range(len(offsets)):
            share = exp(load(weights, 0, k, 0))
            weight = share * load(precision, row + offsets[k, 0], 0, column + offsets[k, 1])
            store(weights, 0, k, 0, weight)
            total += weight
            variance += weight * share
        # Twice three planes at a time fill its registers; the last ones may overlap the others.
        for start in range(0, values.shape[1], 6):
            first, second = min(start, values.shape[1] - 3), min(start + 3, values.shape[1] - 3)
            sums = others = (broadcast(0.0), broadcast(0.0), broadcast(0.0))
            for k in range(len(offsets)):
                r, c, weight = row + offsets[k, 0], column + offsets[k, 1], load(weights, 0, k, 0)
                sums = add_scaled(sums, weight, _three_planes(values, r, first, c))
                others = add_scaled(others, weight, _three_planes(values, r, second, c))
            for plane, found in (first, sums), (second, others):
                for j, mean in enumerate(scaled(1.0 / total, found)):
                    store(result, block, plane + j, 0, mean)
        store(result, block, values.shape[1], 0, variance / total / total)


def natural(name: str, scores: Any, prior: Array) -> list[Any]:
    """A model's p parameters, from how many of the prior's SDs each lies above its centre."""
    return [
        prior[CENTRE][j] * np.exp(prior[SD][j] * score)
        if parameter.logarithmic
        else prior[CENTRE][j] + prior[SD][j] * score
        for j, (parameter, score) in enumerate(zip(MODELS[name].estimated, scores, strict=True))
    ]


def _slopes(name: str, fit: Fit, prior: Array) -> tuple[list[Lanes], descent.Triangle]:
    """Half the RSS's downhill slope and curvature, by the scores."""
    x, amplitude, (*_, (*downhill, _)) = fit
    scale = [
        prior[SD][j] * (x[j] if parameter.logarithmic else 1.0)
        for j, parameter in enumerate(MODELS[name].estimated)
    ]
    slopes = [amplitude * a * b for a, b in zip(scale, downhill, strict=True)]
    return slopes, descent.curvature(fit, scale, 0.0)


_natural = unrolled(natural)
_add_point = unrolled(partial(descent.add_point, always_floor=True))


@unrolled
def _scores(name: str, state: Array, block: int) -> Any:
    return [call(load, state, block, SCORES + j, 0) for j in range(len(MODELS[name].estimated))]


@unrolled
def _cost(fit: Fit, scores: list[Lanes], weight: Lanes) -> Lanes:
    return sum((each * each for each in scores), weight * fit[2][-1][-1])


@unrolled
def _step(
    name: str, fit: Fit, scores: list[Lanes], weight: Lanes, length: Lanes, prior: Array
) -> Any:
    """A share `length` of a Gauss-Newton step of at most one SD, and the full step's gain."""
    slopes, curvature = _slopes(name, fit, prior)
    slopes = [weight * slope - score for slope, score in zip(slopes, scores, strict=True)]
    precision = []
    for j, row in enumerate(curvature):
        low, high = scores[j] <= prior[LOWEST][j], scores[j] >= prior[HIGHEST][j]
        pressed = (low & (slopes[j] < 0.0)) | (high & (slopes[j] > 0.0))
        *rest, diagonal = (weight * each for each in row)
        precision.append([*rest, call(where, pressed, 1e15, diagonal + 1.0)])
    lower, inverse = descent.factorise(precision)
    pull = descent.forward(lower, slopes)
    moves = descent.backward(lower, [a * b for a, b in zip(inverse, pull, strict=True)])
    longest = 1.0
    for move in moves:
        longest = np.maximum(abs(move), longest)
    point = [
        np.minimum(np.maximum(score + move * length / longest, prior[LOWEST][j]), prior[HIGHEST][j])
        for j, (score, move) in enumerate(zip(scores, moves, strict=True))
    ]
    return point, sum(a * b for a, b in zip(moves, slopes, strict=True))


@unrolled
def _fitted(name: str, b: Lanes, fit: Fit, floor: Lanes) -> Lanes:
    return rician_mean(fit[1] * MODELS[name].function(b, *fit[0]), floor)


@unrolled
def _store(name: str, state: Array, block: int, fit: Fit, scores: list[Lanes], prior: Array) -> int:
    slopes, curvature = _slopes(name, fit, prior)
    for j, value in enumerate([*scores, *slopes, *(each for row in curvature for each in row)]):
        call(store, state, block, SCORES + j, 0, value)
    call(store, state, block, AMPLITUDE, 0, fit[1])
    return 0


def _kernel_of(name: str) -> Callable[..., None]:
    def find_mode(
        b_values: Array,
        mean: Array,
        precision: Array,
        floor: Array,
        prior: Array,
        expected_rss: float,
        inflation: float,
        steps: int,
        state: Array,
        fitted: Array,
    ) -> None:
        """Move the amplitude and scores in `state` to the posterior's mode, and linearise there.

        The curves are magnitudes with noise of the SD `floor`. Their weight is 1 / (1 + inflation
        * the RSS beyond `expected_rss`). With no `steps`, only the linearisation is renewed.
        """

        def linearise(block: int, scores: Any, guess: Lanes) -> Any:
            x = _natural(name, scores, prior)
            sums = no_sums(x, broadcast(0.0))
            for k in range(len(b_values)):
                point = (
                    broadcast(b_values[k]),
                    load(mean, block, k, 0),
                    load(precision, block, k, 0),
                )
                sums = _add_point(name, sums, point, x, guess, load(floor, block, 0, 0))
            return solve_amplitude(sums, x, guess)

        for block in range(len(state)):
            scores = _scores(name, state, block)
            fit = linearise(block, scores, load(state, block, AMPLITUDE, 0))
            length = weight = broadcast(1.0)
            moving = length > 0.0
            for _ in range(steps):
                weight = 1.0 / (1.0 + inflation * maximum(fit[2][-1][-1] - expected_rss, 0.0))
                cost = _cost(fit, scores, weight)
                point, gain = _step(name, fit, scores, weight, length, prior)
                moving = moving & (length * gain > 0.003 + 1e-5 * cost)
                if not anywhere(moving):
                    break
                trial = linearise(block, point, fit[1])
                better = moving & (_cost(trial, point, weight) < cost)
                scores, fit = choose(better, point, scores), choose(better, trial, fit)
                length = where(better, minimum(2.0 * length, 1.0), 0.3 * length)
            _store(name, state, block, fit, scores, prior)
            if steps:
                store(state, block, UNSETTLED, 0, where(moving, 1.0, 0.0))
                store(state, block, WEIGHT, 0, weight)
                for k in range(len(b_values)):
                    curve = _fitted(name, broadcast(b_values[k]), fit, load(floor, block, 0, 0))
                    store(fitted, block, k, 0, curve)

    blocks = "f4[:,:,::1]"
    signature = (
        f"void(f4[::1], {blocks}, {blocks}, {blocks}, f4[:,::1], f4, f4, i8, {blocks}, {blocks})"
    )
    return model_kernel(name, signature)(find_mode)


FIND_MODE = {name: _kernel_of(name) for name in MODELS}
