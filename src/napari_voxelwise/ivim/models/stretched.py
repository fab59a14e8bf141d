"""The stretched exponential: a spread of diffusion rates within the voxel."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.ivim.models import adc
from napari_voxelwise.ivim.models.base import Need, Parameter, SignalModel

D = replace(
    adc.D,
    meaning="distributed diffusion coefficient",
    dicom=("113298", "Distributed Diffusion Coefficient"),
)
ALPHA = Parameter(
    "alpha",
    "α",
    "stretching exponent",
    dicom=("113299", "Anomalous Exponent Parameter"),
    low=0.1,
    high=1,
    typical=0.8,
)

MODEL = SignalModel(
    name="stretched",
    label="Stretched exponential",
    equation="S(b) = S0 exp(-(b D)^α).",
    function=lambda b, d, alpha: np.exp(-((b * d) ** alpha)),
    estimated=(D, ALPHA),
    starts=((1, 0.8),),
    needs=(Need(1, low=500),),
    dicom=("113254", "Stretched exponential diffusion model"),
)
