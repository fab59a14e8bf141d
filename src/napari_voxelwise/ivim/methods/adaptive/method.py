"""adaptive: each voxel is fitted together with the neighbours that decay like it."""

import math
import threading
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import cast

import numpy as np

from napari_voxelwise.geometry import Array, voxel_size
from napari_voxelwise.ivim.engine import adaptive_kernels, least_squares
from napari_voxelwise.ivim.engine.curves import Curves, gather, grid_axes, group_by_b
from napari_voxelwise.ivim.engine.noise import plateau_sd
from napari_voxelwise.ivim.methods.adaptive.pooling import Shapes
from napari_voxelwise.ivim.methods.adaptive.posterior import SDS_IN_95, Posterior, Prior
from napari_voxelwise.ivim.methods.adaptive.screening import valid_images
from napari_voxelwise.ivim.methods.adaptive.tuning import TUNING, Tuning
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.parallel import Pool

BATCH = 16384  # in smaller ones, threads wait for each other between numpy's calls
NAMED_IMAGES = 3

_lock = threading.Lock()


class Findings:
    """What is known of a series whatever the mask, and so serves every later fit.

    `valid` (slices, volumes) marks the images that are not corrupted. Fits that run at once may
    share all this.
    """

    def __init__(self, run: Run, tuning: Tuning) -> None:
        self.series, self.choices = run.series, _choices(run, tuning)
        self._volumes, axes = run.volumes, list(grid_axes(run.series))
        self._signal = run.series.signal.transpose(*axes, 3)
        b_values, group = group_by_b(run.series.b_values, run.volumes)
        grid = self._signal.shape[:3], voxel_size(run.series.affine)[axes]
        count = np.bincount(group[run.volumes]).astype(np.float32)
        self.shapes = Shapes(*grid, b_values, count, Prior(run.model, tuning), tuning)
        self.valid = np.tile(run.volumes, (len(self._signal), 1))
        self.added = np.zeros(len(self._signal), bool)
        self._locks = [threading.Lock() for _ in self._signal]
        # Memory is taken up only where these are written.
        kept = self._signal[..., 0].size * (run.cache is not None)
        self._known = np.zeros(kept, bool)
        self._posteriors = np.empty((4 * len(run.model.estimated) + 1, kept), np.float32)

    def add_slice(self, k: int) -> None:
        with self._locks[k]:
            if not self.added[k]:
                self.valid[k] = valid_images(self._signal[k], self._volumes, self.series.b_values)
                area = self._signal[k, ..., 0].size
                voxels = np.arange(k * area, (k + 1) * area)
                curves = gather(self.series, voxels, self._volumes, Pool(1), valid=self.valid)
                self.shapes.add_slice(curves, k)
                self.added[k] = True

    def screened(self, curves: Curves, pool: Pool) -> Curves:
        """The same voxels without corrupted images, once all the slices around them are added."""
        own, around = _slices(curves)
        for k in around:
            self.add_slice(k)
        if not (self._volumes & ~self.valid[own]).any():
            return curves
        how = self._volumes, pool
        return gather(self.series, curves.voxels, *how, valid=self.valid, keep_all=True)

    def posteriors(self, curves: Curves, fit: Callable[[Curves], Array]) -> Array:
        """`fit` (rows, n) of the curves. With a cache, no voxel is fitted twice."""
        if not len(self._known):
            return fit(curves)
        if len(new := curves.of(~self._known[curves.voxels])):
            for kept, row in zip(self._posteriors, fit(new), strict=True):
                kept[new.voxels] = row
            self._known[new.voxels] = True
        return self._posteriors.take(curves.voxels, axis=1)


def estimate(roi: Curves, _: Settings, run: Run, tuning: Tuning = TUNING) -> Estimate:
    """Looks at the whole of the ROI's slices and of those beside them, whatever the ROI's shape."""
    found, model = _findings(run, tuning), run.model
    shapes, (own, slices) = found.shapes, _slices(roi)
    size = len(model.estimated), len(roi)
    values, low, high = (np.empty(size, np.float32).T for _ in range(3))
    at_bound, undetermined = (np.empty(size, bool).T for _ in range(2))
    converged = np.empty(len(roi), bool)
    lowest, highest = np.array([model.low * 1.001 + 1e-7, model.high * 0.9999], np.float32)
    fit = partial(_fit, shapes=shapes, prior=Prior(model, tuning), tuning=tuning)

    def fit_batch(batch: slice) -> None:
        rows = found.posteriors(found.screened(roi.of(batch), Pool(1)), fit)
        value, below, above, prior_share = (each.T for each in np.split(rows[:-1], 4))
        values[batch], low[batch], high[batch], converged[batch] = value, below, above, rows[-1]
        at_bound[batch] = (value <= lowest) | (value >= highest)
        sd = (above - below) / (2 * SDS_IN_95)
        undetermined[batch] = (prior_share > 0.5) | model.undetermined(value, sd)

    # Adding slices holds the GIL far more than fitting does, so they alternate, with slices ahead.
    lead, area = run.pool.threads + 1, math.prod(roi.shape[1:])
    tasks = [(k - lead, partial(found.add_slice, k)) for k in slices if not found.added[k]]
    for batch in run.pool.batches(len(roi), BATCH):
        tasks.append((roi.voxels[batch][-1] // area, partial(fit_batch, batch)))
    run.pool.map(lambda task: task[1](), sorted(tasks, key=itemgetter(0)), run.progress, "Fitting")
    roi = found.screened(roi, run.pool)
    corrupted = [[slices[k], int(v)] for k, v in np.argwhere(run.volumes & ~found.valid[slices])]
    if len(roi.b_values) <= len(model.estimated) + 1:
        # Any one image's error would pass for a rate such as D*, and leave no residual.
        undetermined |= [parameter.logarithmic for parameter in model.estimated]
    diagnostics = {
        "noise_sd": float(np.median(shapes.noise_sd[own])),
        "voxels_sharing_noise": float(np.median(shapes.sharing[own])),
        "roughness": float(np.median(shapes.roughness[own, 0])),
        "corrupted_images": [{"slice": k + 1, "volume": v + 1} for k, v in corrupted],
    }
    notes = _notes(corrupted, run.series.b_values)
    flags = converged, at_bound, undetermined
    return Estimate(values, *flags, low, high, {}, diagnostics, notes, roi)


def _slices(curves: Curves) -> tuple[Array, list[int]]:
    """Those that hold the voxels; and those with the ones beside them."""
    depth, area = curves.shape[0], math.prod(curves.shape[1:])
    own = np.flatnonzero(np.diff(np.searchsorted(curves.voxels, np.arange(depth + 1) * area)))
    return own, np.unique(np.add.outer(own, [-1, 0, 1]).clip(0, depth - 1)).tolist()


def _choices(run: Run, tuning: Tuning) -> tuple[object, ...]:
    grid = run.series.b_values.tolist(), run.series.affine.tolist()
    return id(run.series.signal), *grid, run.volumes.tolist(), run.model.name, tuning


def _findings(run: Run, tuning: Tuning) -> Findings:
    """They are larger than the series, so only those of the latest choices are kept."""
    cache = {} if run.cache is None else run.cache
    with _lock:
        if __name__ not in cache or cache[__name__].choices != _choices(run, tuning):
            cache[__name__] = Findings(run, tuning)
        return cast(Findings, cache[__name__])


def _fit(curves: Curves, shapes: Shapes, prior: Prior, tuning: Tuning) -> Array:
    """(4 p + 1, n): the values, both limits and the prior's share in them; and convergence."""
    blocks, size = shapes.blocks(curves.voxels), len(prior.order)
    roughness, sharing = shapes.roughness[blocks.slices, :size].T, shapes.sharing[blocks.slices]
    texture = _texture_to_noise(roughness, sharing, tuning)[..., None]
    wide = shapes.pool(blocks, tuning.wide)
    # Averaged or combined magnitudes have a higher floor than their noise suggests.
    plateau = plateau_sd(wide.mean.swapaxes(0, 1), curves.b_values)
    wide, near, fine, own = (
        each._replace(floor=np.maximum(each.floor, plateau))
        for each in (wide, *(shapes.pool(blocks, width) for width in (tuning.near, tuning.fine, 0)))
    )
    posterior = Posterior(prior, tuning, curves.b_values, blocks.pack(curves.count), wide)
    posterior.refine(near, texture, tuning.near_texture)
    posterior.refine(fine, texture)
    posterior.refine(own, texture)
    found = [prior.natural(scores) for scores in (posterior.scores, *posterior.limits())]
    return blocks.unpack(np.concatenate([*found, posterior.prior_share, [posterior.converged]]))


def _texture_to_noise(roughness: Array, sharing: Array, tuning: Tuning) -> Array:
    """(p, n), from the `roughness` (p, n) of as many components of shape.

    Where a scan is rough or its noise is shared, borders cannot be found reliably and pooling would
    blur small lesions. D then follows each voxel's own data more than its texture alone would ask.
    """
    ratio = (np.maximum(roughness - 1, 0) / tuning.rough) ** 2
    unevenness = np.log(np.maximum(roughness[0] * sharing / tuning.smooth, 1))
    ratio[0] = np.maximum(ratio[0], tuning.d_texture * np.sqrt(unevenness))
    return ratio


def _notes(corrupted: list[list[int]], b_values: Array) -> tuple[str, ...]:
    if not corrupted:
        return ()
    named = [f"b = {b_values[v]:g} in slice {k + 1}" for k, v in corrupted]
    more = f" and {len(named) - NAMED_IMAGES} more" if len(named) > NAMED_IMAGES else ""
    return (f"Images that look corrupted were left out: {', '.join(named[:NAMED_IMAGES])}{more}.",)


ADAPTIVE = Method(
    "adaptive",
    "Fits each voxel together with the neighbours that decay like it: smooth maps, sharp borders.",
    Settings,
    estimate,
    kernels=(
        adaptive_kernels.__name__,
        f"{adaptive_kernels.__name__}:{{model}}",
        *least_squares.kernels(IVIM),
    ),
    models=(),
    intervals=True,
    uses_cache=True,
)
