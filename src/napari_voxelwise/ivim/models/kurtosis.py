"""Diffusion kurtosis, above the perfusion range."""

import math
from typing import Any

import numpy as np

from napari_voxelwise.ivim.models.adc import D
from napari_voxelwise.ivim.models.base import PERFUSION_B, Need, Parameter, SignalModel

K = Parameter(
    "K", "K", "kurtosis", dicom=("113294", "Kurtosis Diffusion Coefficient"), high=3, typical=0.8
)
# Below this b, K hardly bends the curve.
HIGH_B_NEED = Need(1, low=1200)


def decay(b: Any, d: Any, k: Any) -> Any:
    # The parabola turns upwards at b = 3 / (D K). It is stopped at S0, long before it overflows.
    return np.exp(np.minimum(b * d * (b * d * (k / 6) - 1), 0))


MODEL = SignalModel(
    name="kurtosis",
    label="Kurtosis",
    equation="S(b) = S0 exp(-b D + (b D)² K / 6).",
    function=decay,
    estimated=(D, K),
    starts=((1.2, 0.5),),
    needs=(HIGH_B_NEED,),
    b_range=(PERFUSION_B, math.inf),
    upturn="K",
    dicom=("113252", "Kurtosis diffusion model"),
)
