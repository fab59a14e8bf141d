"""adaptive: each voxel is fitted together with the neighbours that decay like it."""

import numpy as np

from napari_voxelwise.geometry import Array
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
from napari_voxelwise.progress import part

BATCH = 8192
NAMED_IMAGES = 3


def estimate(roi: Curves, _: Settings, run: Run, tuning: Tuning = TUNING) -> Estimate:
    """Looks at the whole of the ROI's slices and of those beside them, whatever the ROI's shape."""
    own = np.unique(roi.voxels // np.prod(roi.shape[1:]))
    slices = np.unique(np.add.outer(own, [-1, 0, 1]).clip(0, roi.shape[0] - 1))
    curves, corrupted = _whole_slices(roi, slices, run)
    count = np.bincount(group_by_b(run.series.b_values, run.volumes)[1][run.volumes])
    prior = Prior(run.model, tuning)
    shapes = Shapes(curves, slices, count.astype(np.float32), prior, tuning)
    run.pool.map(
        shapes.add_slice, slices.tolist(), part(run.progress, 0.15, 0.5), "Finding borders"
    )
    if corrupted:
        roi = curves.of(np.searchsorted(curves.voxels, roi.voxels))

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
    if len(count) <= len(model.estimated) + 1:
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


def _whole_slices(roi: Curves, slices: Array, run: Run) -> tuple[Curves, list[list[int]]]:
    """The curves of `slices` without their corrupted images, and the slice and volume of those."""
    series, axes = run.series, grid_axes(run.series)
    signal = series.signal.transpose(*axes, 3)
    valid = np.tile(run.volumes, (len(signal), 1))
    valid[slices] = run.pool.map(
        lambda k: valid_images(signal[k], run.volumes, series.b_values),
        slices.tolist(),
        part(run.progress, 0, 0.1),
        "Checking the images",
    )
    corrupted = np.argwhere(run.volumes & ~valid).tolist()
    inside = np.zeros(roi.shape, bool)
    inside[slices] = True
    if not corrupted and len(roi) == np.count_nonzero(inside):
        return roi, []
    mask, progress = inside.transpose(np.argsort(axes)), part(run.progress, 0.1, 0.15)
    return gather(series, mask, run.volumes, run.pool, progress, valid, roi.voxels), corrupted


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
)
