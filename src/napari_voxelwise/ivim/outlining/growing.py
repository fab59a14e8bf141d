"""Growing a lesion in 3D from a point inside it and a rough radius.

A threshold leaks wherever the tissue around a lesion varies as much as the lesion differs from it,
as in a prostate. So the border is sought as a step of the lesion's contrast, in two stages:

1. A smooth closed surface near the user's sphere is fitted to the steps along rays from the seed.
2. Each voxel is classed by mean-field iteration: by the steps to its neighbours, their classes, its
   own value, and its depth within that surface. A clear border outweighs the surface.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array

REACH = 1.9  # radii from the seed, beyond which nothing is taken
CORE, SHELL = 0.6, 1.6  # radii: the lesion is sampled within the first, its surroundings the second
MOST_VOXELS = 45_000  # of a larger neighbourhood, only every second or third is classed
RAYS, RAY_STEP = 96, 0.05  # the step is in radii
SURFACES, EFFECTIVE_SURFACES = 300, 25  # tried in each round, and the fewest that carry its weight
BINS, ROUNDS = 40, 4


class Weights(NamedTuple):
    """Found by `python -m benchmarks.outlining tune`."""

    # The prior SD of the surface's size, centre, elongation and height, in radii.
    size_sd: float = 0.125
    centre_sd: float = 0.15
    shape_sd: float = 0.07
    height_sd: float = 0.3
    rays: float = 1.25  # for each voxel of the border
    ray_contrast: float = 0.67  # the share of the contrast that a ray's step is expected to show
    texture: float = 2.2  # the scale of ordinary steps, in medians
    # The terms of a voxel's log odds.
    steps: float = 1.6
    neighbours: float = 1.1
    value: float = 0.27
    depth: float = 8.0
    fullness: float = 1.08  # the depth at which its term changes sign


WEIGHTS = Weights()


def grow(
    images: Sequence[Array],
    affine: Array,
    seed: Sequence[int],
    radius: float,
    weights: Weights = WEIGHTS,
) -> Array:
    """Boolean (x, y, z): the lesion around `seed`, be it brighter or darker than its surroundings.

    The mean of `images`, each (x, y, z), is used: one image, or the repeats of a b-value. NaN is
    left out. `seed` is a voxel near the middle, and `radius` about the mm from there to the edge.
    """
    size, region = geometry.voxel_size(affine), np.zeros_like(images[0], bool)
    if not all(np.isfinite(image[tuple(seed)]) for image in images):
        return region
    centre, radius = np.array(seed), max(radius, size.min())
    reach = np.ceil(REACH * radius / size).astype(int)
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, region.shape)
    step = np.ones(3, int)
    while np.prod((high - low) / step) > MOST_VOXELS:
        step[np.argmin(np.where(high - low > 8 * step, step * size, np.inf))] += 1
    low += (centre - low) % step
    samples = [image[tuple(map(slice, low, high, step))] for image in images]
    mean = np.asarray(np.mean(samples, axis=0, dtype=np.float32))
    patch = _Patch(mean, (centre - low) // step, step * size / radius)
    inside = _classify(patch, _surface(patch, weights), weights)
    near = geometry.bounding_box(inside > 0.5, 1)
    inside, low = inside[near], low + step * [span.start for span in near]
    for axis in np.flatnonzero(step > 1).tolist():
        inside = _stretched(inside, axis, step[axis], high[axis] - low[axis])
    box = tuple(map(slice, low, low + inside.shape))
    region[box] = (inside > 0.5) & np.isfinite(images[0][box])
    return region


class _Patch:
    """The image around the seed. Lengths are in radii; `values` are centred on the lesion's."""

    def __init__(self, image: Array, seed: Array, size: Array) -> None:
        self.seed, self.size, self.known = seed, size, np.isfinite(image)
        self.offsets = np.ix_(
            *(((np.arange(image.shape[a]) - seed[a]) * size[a]).astype("f4") for a in range(3))
        )
        self.distance = np.sqrt(sum(each**2 for each in self.offsets))
        centred = np.where(self.known, image - np.median(image[self.within(CORE)]), 0)
        self.values = centred / max(np.abs(centred).mean(), np.float32(1e-30))

    def within(self, radii: float) -> Array:
        return np.asarray(self.known & (self.distance <= radii))

    def contrast(self, depth: Array, inner: float = 1) -> float:
        """The lesion less its surroundings, where `depth` is 1 on its surface."""
        inside = self.values[self.known & (depth <= inner)]
        around = self.values[self.known & (depth > 1) & (depth < SHELL)]
        return float(np.median(inside) - np.median(around)) if around.size else 0.0


def _harmonics(x: Array, y: Array, z: Array) -> list[Array]:
    """Of a unit vector, up to the second degree: they move and stretch a sphere."""
    return [
        np.ones_like(x),
        x,
        y,
        z,
        2 * x * y,
        2 * x * z,
        2 * y * z,
        x**2 - y**2,
        1.5 * z**2 - 0.5,
    ]


def _step_evidence(steps: Array, contrast: float, texture: float) -> tuple[Array, Array]:
    """The log likelihood ratio that `steps` hold the contrast, and that they hold its negative.

    Ordinary steps are taken to have heavy tails, so that another, stronger edge attracts little.
    """
    typical = np.median(np.abs(steps.ravel()[:: 1 + steps.size // 4000]))
    scale = np.float32(max(texture * typical, 0.05 * abs(contrast), 1e-6))
    plain, down, up = (np.log1p(((steps - by) / scale) ** 2) for by in (0, contrast, -contrast))
    return plain - down, plain - up


def _surface(patch: _Patch, weights: Weights) -> Array:
    """Each voxel's distance from the seed, divided by that of the posterior mean surface."""
    from scipy import ndimage

    shape, size = patch.values.shape, patch.size
    across = geometry.slice_axis(shape, np.diag([*size, 1]))
    order = [*(axis for axis in range(3) if axis != across), across]
    turn = np.arange(RAYS) + 0.5  # a Fibonacci lattice, or a circle in a single slice
    height = (1 - 2 * turn / RAYS) * (shape[across] > 1)
    around = np.sqrt(1 - height**2) * np.exp(1j * np.pi * (1 + np.sqrt(5)) * turn)
    directions = np.array([around.real, around.imag, height])
    along = np.arange(RAY_STEP, REACH, RAY_STEP)
    points = (directions[np.argsort(order)].T * along[:, None, None] / size + patch.seed).T
    profiles = ndimage.map_coordinates(patch.values, points, order=1, mode="nearest")
    seen = ndimage.map_coordinates(patch.known, points, order=0, mode="grid-constant")
    half = max(1, round(0.7 * size.min() / RAY_STEP))
    padded = np.pad(profiles, ((0, 0), (half, half)), "edge")
    steps = padded[:, : -2 * half] - padded[:, 2 * half :]
    border = 4 * np.pi / size.prod() ** (2 / 3) if shape[across] > 1 else 2 * np.pi / size.min()
    prior = np.diag(np.repeat(weights[:4], (1, 3, 4, 1)))
    prior[0, -1] = weights.height_sd / 2  # a drag within the slice says little about the height
    basis, precision = np.array(_harmonics(*directions)), np.linalg.inv(prior @ prior.T)
    draws = np.random.default_rng(0).standard_normal((SURFACES // 2, len(prior)))
    draws = np.vstack([draws, -draws])
    units = _harmonics(*(patch.offsets[a] / np.maximum(patch.distance, 1e-6) for a in order))
    mean, root, depth = np.zeros(len(prior)), prior, patch.distance
    for inner in (CORE, 1):  # the contrast is measured again within the first surface
        contrast = weights.ray_contrast * patch.contrast(depth, inner)
        evidence = _step_evidence(steps, contrast, weights.texture)[0] * seen
        evidence *= weights.rays * min(border, 400) / RAYS
        for _ in range(3):  # adaptive importance sampling
            tried = mean + draws @ root.T
            ends = np.clip(((1 + tried @ basis) / RAY_STEP - 0.5).astype(int), 0, len(along) - 1)
            log_weight = evidence[np.arange(RAYS), ends].sum(axis=1)
            log_weight += ((draws**2).sum(axis=1) - (tried @ precision * tried).sum(axis=1)) / 2
            share = _tempered(log_weight)
            mean = share @ tried
            covariance = ((tried - mean).T * share) @ (tried - mean)
            root = np.linalg.cholesky(0.7 * covariance + 0.3 * root @ root.T)
        radii = sum(float(factor) * unit for factor, unit in zip(mean, units, strict=True))
        depth = patch.distance / np.maximum(1 + radii, 0.1)
    return np.asarray(depth)


def _tempered(log_weight: Array) -> Array:
    """Weights that sum to 1, flattened until enough surfaces share them."""
    log_weight = log_weight - log_weight.max()
    while (weight := np.exp(log_weight)).sum() ** 2 < EFFECTIVE_SURFACES * (weight**2).sum():
        log_weight /= 1.5
    return np.asarray(weight / weight.sum())


def _classify(patch: _Patch, depth: Array, weights: Weights) -> Array:
    """Each voxel's probability of being lesion. Those above a half are connected."""
    from scipy import ndimage

    values, known, contrast = patch.values, patch.known, patch.contrast(depth)
    pairs: list[tuple[Any, ...]] = []
    for axis in np.flatnonzero(np.array(values.shape) > 1).tolist():
        first, second = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        both = known[first] & known[second]
        evidence = _step_evidence(values[first] - values[second], contrast, weights.texture)
        pairs.append((first, second, *(weights.steps * each * both for each in evidence)))
    bins = np.clip((values / 6 + 0.5) * BINS, 0, BINS - 1).astype(np.intp)
    width = np.where(patch.size < 4 * patch.size.min(), patch.size.min() / patch.size, 0)
    inside, near = (known & (depth <= 1)).astype(np.float32), known & (depth < SHELL)
    fixed = np.where(patch.within(REACH), weights.depth * (weights.fullness - depth), -1e3)
    for _ in range(ROUNDS):
        odds = fixed + weights.value * _value_evidence(bins, inside, (1 - inside) * near)
        odds += weights.neighbours * (2 * ndimage.gaussian_filter(inside, width, truncate=2) - 1)
        for first, second, first_alone, second_alone in pairs:
            odds[first] += first_alone - inside[second] * (first_alone + second_alone)
            odds[second] += second_alone - inside[first] * (first_alone + second_alone)
        inside = 0.3 * inside + 0.35 * (1 + np.tanh(odds / 2))
    inside[tuple(patch.seed)] = 1
    labels, _ = ndimage.label(inside > 0.5)
    largest = np.bincount(labels[labels > 0]).argmax()
    return np.where((labels == 0) | (labels == largest), inside, 0)


def _value_evidence(bins: Array, inside: Array, around: Array) -> Array:
    """The log ratio of how common each voxel's value is inside the lesion and around it."""
    kernel = np.exp(-(np.subtract.outer(np.arange(BINS), np.arange(BINS)) ** 2) / 8)
    own, other = (
        kernel @ np.bincount(bins.ravel(), each.ravel(), BINS) / max(each.sum(), 1e-6)
        for each in (inside, around)
    )
    rare = 0.05 * own.max() + 1e-30
    return np.asarray(np.log((own + rare) / (other + rare)).astype(np.float32)[bins])


def _stretched(samples: Array, axis: int, step: int, room: int) -> Array:
    """Linear interpolation between `samples` that lie `step` voxels apart, within `room` voxels."""
    last = samples.shape[axis] - 1
    below, part = np.divmod(np.arange(min((last + 1) * step, room)), step)
    share = (part / step).astype(np.float32).reshape([-1 if a == axis else 1 for a in range(3)])
    lower, upper = (samples.take(np.minimum(at, last), axis) for at in (below, below + 1))
    return np.asarray(lower + share * (upper - lower))
