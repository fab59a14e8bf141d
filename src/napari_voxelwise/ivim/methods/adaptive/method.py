"""adaptive: each voxel is fitted together with the neighbours that decay like it."""

from functools import partial
from typing import Any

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
from napari_voxelwise.parallel import batches
from napari_voxelwise.progress import Progress, part

BATCH = 8192
NAMED_IMAGES = 3


def estimate(roi: Curves, _: Settings, run: Run, tuning: Tuning = TUNING) -> Estimate:
    """Looks at the whole of the ROI's slices and of those beside them, whatever the ROI's shape."""
    own = np.unique(roi.voxels // np.prod(roi.shape[1:]))
    shapes, valid = prepare(own, run, tuning, roi)
    slices, prior = _with_neighbours(own, len(valid)), Prior(run.model, tuning)
    corrupted = [[int(slices[k]), int(v)] for k, v in np.argwhere(run.volumes & ~valid[slices])]
    if (run.volumes & ~valid[own]).any():
        roi = _gather(roi.voxels, valid, run, part(run.progress, 0.5, 0.5), keep=roi.voxels)

    values, low, high, prior_share = np.empty((4, len(roi), len(prior.order)), np.float32)
    converged = np.empty(len(roi), bool)

    def fit_batch(batch: slice) -> None:
        *found, converged[batch] = _fit(roi.of(batch), shapes, prior, tuning)
        for whole, some in zip((values, low, high, prior_share), found, strict=True):
            whole[batch] = some.T

    run.pool.map(fit_batch, batches(len(roi), BATCH), part(run.progress, 0.5, 1), "Fitting")
    model = run.model
    at_bound = (values <= model.low * 1.001 + 1e-7) | (values >= model.high * 0.9999)
    undetermined = (prior_share > 0.5) | model.undetermined(values, (high - low) / (2 * SDS_IN_95))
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


def prepare(
    own: Array, run: Run, tuning: Tuning = TUNING, roi: Curves | None = None
) -> tuple[Shapes, Array]:
    """The shapes in and beside the slices `own`, and which images (slices, volumes) are valid.

    Neither depends on the voxels to be fitted, so slices in `run.cache` are not looked at again.
    """
    series, (shapes, valid) = run.series, _cached(run, tuning)
    slices = _with_neighbours(own, len(valid))
    if not len(new := slices[~shapes.added[slices]]):
        return shapes, valid
    signal = series.signal.transpose(*grid_axes(series), 3)
    valid[new] = run.pool.map(
        lambda k: valid_images(signal[k], run.volumes, series.b_values),
        new.tolist(),
        part(run.progress, 0, 0.1),
        "Checking the images",
    )
    whole = roi is not None and len(roi) == len(slices) * np.prod(roi.shape[1:])
    if roi is None or not whole or (run.volumes & ~valid[new]).any():
        area = np.prod(signal.shape[1:3])
        voxels = np.add.outer(new * area, np.arange(area))
        roi = _gather(voxels, valid, run, part(run.progress, 0.1, 0.15), exact=True)
    progress = part(run.progress, 0.15, 0.5)
    run.pool.map(partial(shapes.add_slice, roi), new.tolist(), progress, "Finding borders")
    return shapes, valid


def _cached(run: Run, tuning: Tuning) -> tuple[Shapes, Array]:
    """They are about as large as the series, so only those of the latest choices are kept."""
    series, axes = run.series, list(grid_axes(run.series))
    choices = series.b_values.tolist(), run.volumes.tolist(), run.model.name, tuning
    signal, made_for, shapes, valid = run.cache.get(__name__, [None] * 4)
    if signal is not series.signal or made_for != choices:
        b_values, group = group_by_b(series.b_values, run.volumes)
        grid = series.signal.transpose(*axes, 3).shape[:3], voxel_size(series.affine)[axes]
        count = np.bincount(group[run.volumes]).astype(np.float32)
        shapes = Shapes(*grid, b_values, count, Prior(run.model, tuning), tuning)
        valid = np.tile(run.volumes, (len(shapes.added), 1))
        run.cache[__name__] = series.signal, choices, shapes, valid
    return shapes, valid


def _with_neighbours(slices: Array, depth: int) -> Array:
    return np.unique(np.add.outer(slices, [-1, 0, 1]).clip(0, depth - 1))


def _gather(voxels: Array, valid: Array, run: Run, progress: Progress, **options: Any) -> Curves:
    """The curves of flat indices into the grid, without their corrupted images."""
    axes = grid_axes(run.series)
    inside = np.zeros([run.series.shape[axis] for axis in axes], bool)
    inside.reshape(-1)[voxels] = True
    mask = inside.transpose(np.argsort(axes))
    return gather(run.series, mask, run.volumes, run.pool, progress, valid, **options)


def _fit(curves: Curves, shapes: Shapes, prior: Prior, tuning: Tuning) -> tuple[Array, ...]:
    """The values, their limits and the prior's share in them, each (p, n); and convergence (n,)."""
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
    return tuple(map(blocks.unpack, (*found, posterior.prior_share, posterior.converged)))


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
    prepare=prepare,
)
