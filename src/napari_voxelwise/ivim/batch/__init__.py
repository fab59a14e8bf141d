"""Fitting a folder of patients."""

from napari_voxelwise.ivim.batch.run import run_batch

__all__ = ["run_batch"]
