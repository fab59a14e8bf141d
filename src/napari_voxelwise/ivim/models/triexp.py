"""Three exponentials: diffusion and two perfusion terms, as in liver and kidney."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.models import adc, ivim
from napari_voxelwise.ivim.models.base import (
    HIGH_B,
    PERFUSION_B,
    Derived,
    Need,
    Parameter,
    SignalModel,
)


def _like(parameter: Parameter, name: str, meaning: str, **changes: Any) -> Parameter:
    label = name.replace("star", "*")
    return replace(parameter, name=name, label=label, meaning=meaning, dicom=None, **changes)


# Estimating the whole of f and a share of it keeps f1 + f2 below 1 with plain bounds.
SHARE = _like(ivim.F, "share", "faster term's share of f", typical=0.5, fraction="f")
FASTER = _like(ivim.D_STAR, "Dstar1", "faster pseudo-diffusion coefficient", typical=0.2)
SLOWER = _like(ivim.D_STAR, "Dstar2", "slower pseudo-diffusion coefficient", typical=0.015)
F1 = _like(ivim.F, "f1", "faster perfusion fraction")
F2 = _like(ivim.F, "f2", "slower perfusion fraction")


def _decay(b: Any, d: Any, f: Any, share: Any, faster: Any, slower: Any) -> Any:
    perfusion = share * np.exp(-b * faster) + (1 - share) * np.exp(-b * slower)
    return np.exp(-b * d) * (f * perfusion + (1 - f))


def _faster_first(values: Array) -> Array:
    swapped = values[..., [0, 1, 2, 4, 3]]
    swapped[..., 2] = 1 - values[..., 2]
    return np.where(values[..., 3:4] < values[..., 4:], swapped, values)


MODEL = SignalModel(
    name="triexp",
    label="Tri-exponential",
    equation="S(b) = S0 [f1 exp(-b (D + D*1)) + f2 exp(-b (D + D*2)) + (1 - f) exp(-b D)], where "
    f"f = f1 + f2, share = f1 / f and D*1 > D*2. {ivim.CONVENTION}",
    function=_decay,
    estimated=(ivim.D, ivim.F, SHARE, FASTER, SLOWER),
    derived=(
        Derived(F1, ("f", "share"), operator.mul),
        Derived(F2, ("f", "share"), lambda f, share: f * (1 - share)),
    ),
    starts=(
        (0.8, 0.2, 0.5, 0.3, 0.03),
        (0.7, 0.3, 0.3, 0.3, 0.006),
        (0.7, 0.3, 0.5, 0.04, 0.006),
        (0.1, 0.8, 0.15, 0.2, 0.0015),
        (0.1, 0.8, 0.15, 0.02, 0.0015),
    ),
    needs=(Need(3, high=50), Need(5, high=PERFUSION_B), Need(2, low=PERFUSION_B)),
    b_range=(0, HIGH_B),
    tissue=adc.MODEL,
    canonical=_faster_first,
)
