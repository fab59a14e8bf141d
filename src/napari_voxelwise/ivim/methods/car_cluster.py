"""car-cluster: car, with neighbours only from a voxel's own cluster (Scalco et al.).

Clusters are groups of similar decay curves: k-means after smoothing that stops at borders.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import BATCH, Curves
from napari_voxelwise.ivim.engine.problem import neighbour_table
from napari_voxelwise.ivim.methods.base import Estimate, Run
from napari_voxelwise.ivim.methods.bayesian import CAR, CarSettings, fit_in_steps
from napari_voxelwise.ivim.setting import setting
from napari_voxelwise.parallel import Pool, batches
from napari_voxelwise.progress import Progress, part, silent

MESSAGE = "Clustering"
# The curves of tissues differ in three ways, as D, f and D* do.
COMPONENTS = 3
# Components and centres are learnt from at most this many voxels, evenly spread.
SAMPLE = 4096
# In each pass of smoothing, the difference at which a neighbour's weight falls to 1/e, in SDs of
# the difference that noise makes.
TOLERANCES = (2.5, 1.5, 1.0, 0.8)
# Clusters are added until voxels lie this near their centres (RMS), in noise SDs.
CLUSTER_RADIUS = 1.3
MOST_CLUSTERS = 12
LLOYD_STEPS = 8
# A voxel's amplitude, in units of the mean, counts as within these limits.
AMPLITUDES = (0.05, 20)
# The spatial prior ties voxels to one another but to no level, and a few voxels' data set no upper
# limit to D*: in a smaller patch it would drift far upwards.
SMALLEST_PATCH = 9


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(CarSettings):
    clusters: int = setting(
        0, "Clusters (0: automatic)", "The number of clusters; 0 chooses it from the data.", 0, 64
    )


def _fit(curves: Curves, settings: ClusterSettings, run: Run) -> Estimate:
    labels = cluster(curves, settings.clusters, run.pool, part(run.progress, 0, 0.02))
    estimate = fit_in_steps(
        curves,
        settings,
        replace(run, progress=part(run.progress, 0.02, 1)),
        neighbour_table(curves, labels),
        settings.spatial_weight,
        loners=patch_sizes(curves, labels) < SMALLEST_PATCH,
    )
    count = int(labels.max())
    return replace(
        estimate,
        extra={"clusters": labels},
        diagnostics={**estimate.diagnostics, "clusters": count},
        notes=(f"The voxels form {count} cluster{'s' * (count != 1)}.", *estimate.notes),
    )


def cluster(curves: Curves, count: int, pool: Pool, progress: Progress = silent) -> Array:
    """Labels (n,) from 1, the slowest decay first. A `count` of 0 lets the data choose it."""
    features, amplitude = _features(curves, pool, part(progress, 0, 0.1))
    table = neighbour_table(curves).T
    features /= _noise(features, amplitude, table)[:, None]

    def smooth(span: slice) -> None:
        features[:, span] = _smoothed(
            features[:, span], amplitude[span], table[:, span] - span.start
        )

    pool.map(smooth, _whole_slices(curves), part(progress, 0.1, 0.9), MESSAGE)
    shapes, some = features[1:], _sample(len(curves))
    centres = _k_means(shapes[:, some], np.minimum(amplitude[some], 1) ** 2, count)
    labels = np.concatenate(
        pool.map(
            lambda batch: _nearest(shapes[:, batch], centres),
            batches(len(curves), BATCH),
            part(progress, 0.9, 1),
            MESSAGE,
        )
    )
    return np.cumsum(np.bincount(labels) > 0)[labels]


def patch_sizes(curves: Curves, labels: Array) -> Array:
    """For each voxel (n,), how many of its cluster are joined to it through neighbours."""
    from skimage import measure

    slices, rows, columns = curves.positions
    # One image of all the slices, with an empty row between each and the next.
    place = slices * (curves.shape[1] + 1) + rows, columns
    image = np.zeros([axis.max() + 1 for axis in place], np.uint8)
    image[place] = labels
    patches = measure.label(image, connectivity=2)[place]
    return np.bincount(patches)[patches]


def _sample(size: int) -> Array:
    return np.linspace(0, size - 1, min(size, SAMPLE)).astype(int)


def _features(curves: Curves, pool: Pool, progress: Progress) -> tuple[Array, Array]:
    """The log amplitude and the main components of the curve's shape (4, n); the amplitude (n,)."""
    sample = curves.of(_sample(len(curves)))
    # The mean curve, in which no very bright voxel counts for more than a bright one.
    peaks = abs(sample.mean).max(axis=1, keepdims=True) + 1e-30
    dimmed = sample.mean * np.minimum(1, np.quantile(peaks, 0.9, method="lower") / peaks)
    pooled = replace(sample, mean=dimmed).pooled()
    usual, root_count = pooled.mean[0], np.sqrt(pooled.count[0])

    def split(some: Curves) -> tuple[Array, Array]:
        """Each curve's amplitude, and its departure from the usual shape: none where unmeasured."""
        weighted = some.count * usual
        amplitude = (weighted * some.mean).sum(axis=1) / np.maximum(weighted @ usual, 1e-30)
        departure = some.mean / np.maximum(amplitude, AMPLITUDES[0])[:, None] - usual
        departure = np.clip(departure, -1, 1) * root_count * (some.count > 0)
        return np.clip(amplitude, *AMPLITUDES), departure

    amplitude, departure = split(sample)
    weighted = departure * np.minimum(amplitude, 1)[:, None]
    axes = np.linalg.eigh(weighted.T @ weighted)[1][:, ::-1][:, :COMPONENTS]
    axes *= np.copysign(1, axes[0])

    def describe(batch: slice) -> Array:
        amplitude, departure = split(curves.of(batch))
        return np.vstack([np.log(amplitude), (departure @ axes).T], dtype=np.float32)

    described = pool.map(describe, batches(len(curves), BATCH), progress, MESSAGE)
    features = np.concatenate(described, axis=1)
    return features, np.exp(features[0])


def _noise(features: Array, amplitude: Array, table: Array) -> Array:
    """Each feature's SD at amplitude 1, from the median difference between neighbours."""
    some = _sample(len(amplitude))
    direction, which = np.nonzero(table[:, some] >= 0)
    if not len(which):
        return np.ones(len(features))
    one, other = some[which], table[direction, some[which]]
    gaps = abs(features[:, one] - features[:, other])
    gaps /= np.hypot(1 / amplitude[one], 1 / amplitude[other])
    sd = np.maximum(1.4826 * np.median(gaps, axis=1), 1e-3)
    # Noise is the same in every component of shape; where they differ, it is by structure.
    sd[1:] = sd[1:].min()
    return sd


def _whole_slices(curves: Curves) -> list[slice]:
    slices = curves.positions[0]
    cuts = np.unique(np.searchsorted(slices, slices[::BATCH])).tolist()
    return [slice(*ends) for ends in pairwise([*cuts, len(curves)])]


def _smoothed(features: Array, amplitude: Array, table: Array) -> Array:
    """Bilateral passes. Clusters of raw curves would sort the voxels of a tissue by their noise."""
    variance = amplitude**-2
    for tolerance in TOLERANCES:
        total, weights = np.zeros_like(features), np.ones_like(amplitude)
        for found in table:
            gap = features.take(found, axis=1, mode="clip") - features
            allowed = (variance + variance.take(found, mode="clip")) * tolerance**2
            weight = np.exp(-np.minimum((gap * gap).sum(axis=0) / allowed, 50)) * (found >= 0)
            total += weight * gap
            weights += weight
        features = features + total / weights
    return features


def _nearest(points: Array, centres: Array) -> Array:
    return ((centres**2).sum(axis=1) - 2 * points.T @ centres.T).argmin(axis=1)


def _k_means(points: Array, weights: Array, count: int) -> Array:
    """Centres (k, 3), grown by halving the widest cluster, so that no random start is needed."""
    centres = np.average(points, axis=1, weights=weights)[None]
    labels = np.zeros(len(weights), int)
    while len(centres) < (count or MOST_CLUSTERS):
        offsets = (points - centres[labels].T) * np.sqrt(weights)
        rss = np.bincount(labels, (offsets**2).sum(axis=0))
        if not count and rss.sum() < CLUSTER_RADIUS**2 * len(weights):
            break
        widest = int(rss.argmax())
        inside = offsets[:, labels == widest]
        variances, axes = np.linalg.eigh(inside @ inside.T / inside.shape[1])
        step = axes[:, -1] * np.sqrt(abs(variances[-1])) / 2
        centres = np.vstack([centres, centres[widest] + step])
        centres[widest] -= step
        for _ in range(LLOYD_STEPS):
            labels = _nearest(points, centres)
            mass = np.bincount(labels, weights, len(centres))
            sums = np.transpose([np.bincount(labels, weights * row, len(mass)) for row in points])
            np.divide(sums, mass[:, None], out=centres, where=mass[:, None] > 0)
    return centres[np.argsort(centres[:, 0])]


CAR_CLUSTER = replace(
    CAR,
    name="car-cluster",
    summary="Bayesian with help from neighbours of the same tissue: smooth maps, sharper borders.",
    settings=ClusterSettings,
    fit=_fit,
)
