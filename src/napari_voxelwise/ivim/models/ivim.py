"""Intravoxel incoherent motion: diffusion and one perfusion term."""

import operator
from dataclasses import replace

import numpy as np

from napari_voxelwise.ivim.models import adc
from napari_voxelwise.ivim.models.base import (
    DIFFUSIVITY,
    FRACTION,
    HIGH_B,
    PERFUSION_B,
    Derived,
    Need,
    Parameter,
    SignalModel,
)

CONVENTION = "Tools that write exp(-b D*) for the fast term report this D + D* as their D*."
D = replace(adc.D, dicom=("113291", "Slow Diffusion Coefficient"))
F = Parameter(
    "f",
    "f",
    "perfusion fraction",
    **FRACTION,
    colour_map="magma",
    dicom=("113293", "Fast Diffusion Coefficient Fraction"),
    low=0.0005,
    high=0.9995,
    typical=0.1,
)
D_STAR = Parameter(
    "Dstar",
    "D*",
    "pseudo-diffusion coefficient",
    **DIFFUSIVITY,
    colour_map="plasma",
    dicom=("113292", "Fast Diffusion Coefficient"),
    low=0.34e-3,
    high=1.0,
    typical=20e-3,
    logarithmic=True,
    fraction="f",
)
FLOW = Parameter("fDstar", "fD*", "flow-related product", **DIFFUSIVITY, colour_map="inferno")

MODEL = SignalModel(
    name="ivim",
    label="IVIM",
    equation=f"S(b) = S0 [f exp(-b (D + D*)) + (1 - f) exp(-b D)]. {CONVENTION}",
    function=lambda b, d, f, d_star: np.exp(-b * d) * (f * np.exp(-b * d_star) + (1 - f)),
    estimated=(D, F, D_STAR),
    derived=(Derived(FLOW, ("f", "Dstar"), operator.mul),),
    # One in each basin of the sum of squares: slow, usual and instant perfusion, and a curve that
    # is mostly one exponential over a floor.
    starts=((0.75, 0.15, 6e-3), (0.85, 0.1, 30e-3), (0.9, 0.05, 250e-3), (0.1, 0.8, 1.5e-3)),
    needs=(Need(2, high=PERFUSION_B), Need(1, low=PERFUSION_B)),
    b_range=(0, HIGH_B),
    tissue=adc.MODEL,
    dicom=("113251", "Bi-exponential (IVIM) diffusion model"),
)
