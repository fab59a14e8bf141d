"""IVIM whose tissue term has kurtosis."""

import numpy as np

from napari_voxelwise.ivim.models import ivim, kurtosis
from napari_voxelwise.ivim.models.base import PERFUSION_B, Need, SignalModel

MODEL = SignalModel(
    name="ivim-kurtosis",
    label="IVIM-kurtosis",
    equation="S(b) = S0 [f exp(-b (D + D*)) + (1 - f) exp(-b D + (b D)² K / 6)]. "
    + ivim.CONVENTION,
    function=lambda b, d, f, d_star, k: (
        f * np.exp(-b * (d + d_star)) + (1 - f) * kurtosis.decay(b, d, k)
    ),
    estimated=(*ivim.MODEL.estimated, kurtosis.K),
    derived=ivim.MODEL.derived,
    starts=(
        (0.9, 0.15, 6e-3, 0.5),
        (1.0, 0.1, 30e-3, 0.5),
        (1.1, 0.05, 250e-3, 0.5),
        (0.4, 0.5, 1.5e-3, 0.3),
    ),
    needs=(Need(2, high=PERFUSION_B), Need(3, low=PERFUSION_B), kurtosis.HIGH_B_NEED),
    tissue=kurtosis.MODEL,
    upturn="K",
)
