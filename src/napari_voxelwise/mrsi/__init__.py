"""Prostate MRSI: cases, preprocessing, readers, studies and agreement."""

from napari_voxelwise.mrsi.study import Study

__all__ = ["Study"]

from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.loading import load_case, save_case, with_anatomy
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.results import Quantification, Spectra, VoxelFit
from napari_voxelwise.mrsi.simulation import cohort, simulate, write_cohort

__all__ = [
    "Case",
    "Quantification",
    "Spectra",
    "VoxelFit",
    "cohort",
    "load_case",
    "preprocess",
    "save_case",
    "simulate",
    "with_anatomy",
    "write_cohort",
]
