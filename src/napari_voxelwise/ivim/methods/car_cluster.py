"""car-cluster: car, with neighbours only from a voxel's own cluster (Scalco et al.)."""

from dataclasses import dataclass, replace

from napari_voxelwise.ivim.clusters import cluster, patch_sizes
from napari_voxelwise.ivim.curves import Curves
from napari_voxelwise.ivim.methods.base import Estimate, Run, setting
from napari_voxelwise.ivim.methods.bayesian import CAR, CarSettings, fit_in_steps
from napari_voxelwise.ivim.neighbours import neighbour_table
from napari_voxelwise.progress import part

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


CAR_CLUSTER = replace(
    CAR,
    name="car-cluster",
    summary="Bayesian with help from neighbours of the same tissue: smooth maps, sharper borders.",
    settings=ClusterSettings,
    fit=_fit,
)
