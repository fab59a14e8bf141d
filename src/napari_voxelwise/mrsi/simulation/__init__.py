"""Simulated prostate MRSI with known truth."""

from napari_voxelwise.mrsi.simulation.spectra import write_cohort

__all__ = ["write_cohort"]
