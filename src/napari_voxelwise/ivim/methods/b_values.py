"""Which b-values a model and a method can use, and whether they suffice."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.methods.base import Method, SegmentedSettings, Settings
from napari_voxelwise.ivim.models import MODELS, SignalModel
from napari_voxelwise.ivim.models.base import Need, nominal_b_values


class TooFewBValues(InputError):
    """The series cannot support this model or method, but it can give an ADC."""


def from_threshold(b_values: Array, threshold: float) -> Array:
    """Where b reaches a threshold, jitter allowed for."""
    return Need(1, low=threshold).within(b_values)


def supported_models(b_values: ArrayLike) -> list[SignalModel]:
    """The models that a series with these b-values can be fitted with, the simplest first."""
    return [model for model in MODELS.values() if not model.lack(np.asarray(b_values))]


def model_volumes(
    b_values: Array, model: SignalModel, include_high_b: bool = False
) -> tuple[Array, tuple[str, ...]]:
    """A boolean for each volume, and notes on those left out."""
    return _volumes(b_values, model, include_high_b, model.lack)


def usable_volumes(
    b_values: Array, model: SignalModel, method: Method, settings: Settings
) -> tuple[Array, tuple[str, ...]]:
    """`model_volumes`, with what a method that fits in two steps needs besides."""
    lack = partial(_lack, model, method, settings)
    return _volumes(b_values, model, settings.include_high_b, lack)


def _volumes(
    b_values: Array, model: SignalModel, include_high_b: bool, lack: Callable[[Array], str | None]
) -> tuple[Array, tuple[str, ...]]:
    if len(nominal_b_values(b_values)) < 2:
        raise InputError(
            f"Every volume has b = {b_values.min():g}; a fit needs different b-values."
        )
    if reason := lack(b_values):
        others = [each.name for each in supported_models(b_values) if each is not model]
        raise TooFewBValues(
            f"{reason}, but the series has b = {listed(b_values)}. "
            f"Use {' or '.join(others)} instead."
        )
    low, high = model.b_range
    kept, notes = np.ones(len(b_values), bool), []
    below, above = ~from_threshold(b_values, low), ~Need(1, high=high).within(b_values)
    if above.any() and not include_high_b and not lack(b_values[~above]):
        kept &= ~above
        notes.append(
            f"b = {listed(b_values[above])} was left out, because the model does not hold "
            f'above {high:g}. The setting "Use b above {high:g}" puts it back.'
        )
    if below.any() and lack(b_values[kept & ~below]):
        notes.append(
            f"There are too few b-values from {low:g} up, so b = {listed(b_values[below])} was "
            "fitted too. Perfusion may bias the result."
        )
    elif below.any():
        kept &= ~below
        notes.append(f"b = {listed(b_values[below])} was left out, because it holds perfusion.")
    return kept, tuple(notes)


def _lack(model: SignalModel, method: Method, settings: Settings, b_values: Array) -> str | None:
    if reason := model.lack(b_values):
        return reason
    if isinstance(settings, SegmentedSettings) and model.tissue:
        high = from_threshold(nominal_b_values(b_values), settings.b_threshold)
        if high.sum() <= len(model.tissue.estimated) or high.all():
            return (
                f"Too few b-values: {method.name} needs {len(model.tissue.estimated) + 1} from its "
                f"b threshold of {settings.b_threshold:g} up and one below it"
            )
    return None


def listed(b_values: Array) -> str:
    return ", ".join(f"{b:g}" for b in nominal_b_values(b_values))
