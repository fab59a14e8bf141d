"""One exponential."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.ivim.models.base import DIFFUSIVITY, HIGH_B, Parameter, SignalModel

D = Parameter(
    "D",
    "D",
    "diffusion coefficient",
    **DIFFUSIVITY,
    colour_map="viridis",
    dicom=("113289", "Diffusion Coefficient"),
    low=0.045e-3,
    high=18e-3,
    typical=1e-3,
)
ADC = replace(
    D,
    label="ADC",
    meaning="apparent diffusion coefficient",
    dicom=("113041", "Apparent Diffusion Coefficient"),
)

MODEL = SignalModel(
    name="adc",
    label="ADC",
    equation="S(b) = S0 exp(-b ADC).",
    function=lambda b, d: np.exp(-b * d),
    estimated=(ADC,),
    starts=((1,),),
    b_range=(0, HIGH_B),
    dicom=("113250", "Mono-exponential diffusion model"),
)
