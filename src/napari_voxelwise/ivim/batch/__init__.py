"""Fitting a cohort."""

from napari_voxelwise.ivim.batch.run import COHORT, PATIENTS, Batch, run_batch
from napari_voxelwise.ivim.batch.task import FAILED, FITTED, PLANNED, UNCHANGED, Outcome

__all__ = [
    "COHORT",
    "FAILED",
    "FITTED",
    "PATIENTS",
    "PLANNED",
    "UNCHANGED",
    "Batch",
    "Outcome",
    "run_batch",
]
