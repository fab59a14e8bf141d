"""adaptive: each voxel is fitted together with the neighbours that decay like it."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.ivim.engine import adaptive_kernels
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.methods.adaptive import laplace
from napari_voxelwise.ivim.methods.adaptive.borders import find_borders
from napari_voxelwise.ivim.methods.adaptive.coarse_to_fine import CoarseToFine
from napari_voxelwise.ivim.methods.adaptive.decay_shapes import DecayShapes, survey
from napari_voxelwise.ivim.methods.adaptive.padded_grid import BATCH
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.parallel import batches
from napari_voxelwise.progress import part

SDS_IN_95 = 1.96
NAMED_IMAGES = 3


def _fit(curves: Curves, _: Settings, run: Run) -> Estimate:
    scene = survey(curves, replace(run, progress=part(run.progress, 0, 0.25)))
    guide = find_borders(scene, run.pool, part(run.progress, 0.25, 0.5))
    fitter = CoarseToFine(scene, guide)
    values, low, high = np.empty((3, len(curves), 3), np.float32)
    converged = np.empty(len(curves), bool)

    def fit_batch(batch: slice) -> None:
        theta, sd, converged[batch] = fitter.fit(scene.roi[batch])
        values[batch] = laplace.natural(theta)
        low[batch] = laplace.natural(theta - SDS_IN_95 * sd)
        high[batch] = laplace.natural(theta + SDS_IN_95 * sd)

    run.pool.map(fit_batch, batches(len(curves), BATCH), part(run.progress, 0.5, 1), "Fitting")
    diagnostics = {
        "noise_sd": scene.noise_sd,
        "voxels_sharing_noise": scene.correlated_voxels,
        "graininess": scene.graininess,
        "prior_median": laplace.natural(fitter.prior[None, laplace.MEAN])[0].tolist(),
        "corrupted_images": [{"slice": k + 1, "volume": v + 1} for k, v in scene.corrupted],
    }
    sound = scene.curves.of(scene.roi) if scene.corrupted else None
    extreme = (values < run.model.low) | (values > run.model.high)
    flags = converged, extreme, run.model.undetermined(values, (high - low) / (2 * SDS_IN_95))
    return Estimate(values, *flags, low, high, {}, diagnostics, _notes(scene, run), sound)


def _notes(scene: DecayShapes, run: Run) -> tuple[str, ...]:
    if not scene.corrupted:
        return ()
    named = [f"b = {run.series.b_values[v]:g} in slice {k + 1}" for k, v in scene.corrupted]
    more = f" and {len(named) - NAMED_IMAGES} more" if len(named) > NAMED_IMAGES else ""
    return (f"Images that look corrupted were left out: {', '.join(named[:NAMED_IMAGES])}{more}.",)


ADAPTIVE = Method(
    "adaptive",
    "Fits each voxel together with the neighbours that decay like it: smooth maps, sharp borders.",
    Settings,
    _fit,
    kernels=(adaptive_kernels.__name__,),
    intervals=True,
)
