"""The signal models. Each module of this package that has a `MODEL` adds one."""

import importlib
import pkgutil

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.models.adc import MODEL as ADC
from napari_voxelwise.ivim.models.base import Parameter, SignalModel
from napari_voxelwise.ivim.models.ivim import MODEL as IVIM

__all__ = ["ADC", "IVIM", "MODELS", "Parameter", "SignalModel", "model_named", "signal"]

_modules = [
    importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)
]
# The simplest first.
MODELS: dict[str, SignalModel] = {
    model.name: model
    for model in sorted(
        (module.MODEL for module in _modules if hasattr(module, "MODEL")),
        key=lambda model: (len(model.estimated), model.name),
    )
}


def model_named(name: str) -> SignalModel:
    if name not in MODELS:
        raise InputError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    return MODELS[name]


def signal(
    b_values: ArrayLike, s0: ArrayLike, d: ArrayLike, f: ArrayLike, d_star: ArrayLike
) -> Array:
    """The IVIM signal (..., n) of parameters (...) at `b_values` (n,), for simulations."""
    s0, *values = (np.asarray(value)[..., None] for value in (s0, d, f, d_star))
    return s0 * IVIM.function(np.asarray(b_values), *values)
