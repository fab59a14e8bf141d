"""Prostate MRSI: cases, preprocessing, readers, studies and agreement."""

from napari_voxelwise.mrsi.case import Case, Quantification, Spectra, Verdict, VoxelFit
from napari_voxelwise.mrsi.fitting.calibration import assess
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS
from napari_voxelwise.mrsi.loading import load_case, save_case, with_anatomy
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.quantification import fit_voxel, quantify
from napari_voxelwise.mrsi.simulation.spectra import cohort, simulate, write_cohort
from napari_voxelwise.mrsi.study import Study

__all__ = [
    "FITTERS",
    "Case",
    "Quantification",
    "Spectra",
    "Study",
    "Verdict",
    "VoxelFit",
    "assess",
    "cohort",
    "fit_voxel",
    "load_case",
    "preprocess",
    "quantify",
    "save_case",
    "simulate",
    "with_anatomy",
    "write_cohort",
]
