"""Which b-values a method can use, and whether they suffice."""

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.methods.base import HIGH_B, Method, SegmentedSettings, Settings

# Scanners report one nominal b-value as, say, 995, 1000 and 1005.
JITTER = 0.025
PERFUSION_B = 200
IVIM_MINIMUM = 4


class TooFewBValues(InputError):
    """The series cannot give IVIM maps by this method, but it can give an ADC."""


def from_threshold(b_values: Array, threshold: float) -> Array:
    """Where b reaches a threshold, jitter allowed for."""
    return b_values >= threshold * (1 - JITTER)


def usable_volumes(
    b_values: Array, method: Method, settings: Settings
) -> tuple[Array, tuple[str, ...]]:
    """A boolean for each volume, and a note on those left out."""
    nominal = _nominal(b_values)
    if len(nominal) < 2:
        raise InputError(f"Every volume has b = {nominal[0]:g}; a fit needs different b-values.")
    if lack := _lack(nominal, method, settings):
        raise TooFewBValues(f"{lack}, but the series has b = {_listed(nominal)}. Use adc instead.")
    kept = b_values <= HIGH_B * (1 + JITTER)
    if settings.include_high_b or kept.all() or _lack(_nominal(b_values[kept]), method, settings):
        return np.ones_like(kept), ()
    return kept, (
        f"b = {_listed(_nominal(b_values[~kept]))} was left out, because the model does not hold "
        f'above {HIGH_B}. The setting "Use b above {HIGH_B}" puts it back.',
    )


def _nominal(b_values: Array) -> Array:
    b = np.sort(b_values)
    return b[np.diff(b, prepend=-np.inf) > JITTER * b + 0.5]


def _lack(nominal: Array, method: Method, settings: Settings) -> str | None:
    if len(nominal) < 2:
        return "A fit needs two b-values"
    if "f" not in method.parameters:
        return None
    if len(nominal) < IVIM_MINIMUM:
        return f"Too few b-values: IVIM needs at least {IVIM_MINIMUM} different ones"
    if nominal[1] > PERFUSION_B * (1 + JITTER) or nominal[-1] < PERFUSION_B * (1 - JITTER):
        return f"Too few b-values: IVIM needs two up to {PERFUSION_B} and one from there up"
    if isinstance(settings, SegmentedSettings):
        high = from_threshold(nominal, settings.b_threshold)
        if high.sum() < 2 or high.all():
            return (
                f"Too few b-values: {method.name} needs two from its b threshold of "
                f"{settings.b_threshold:g} up and one below it"
            )
    return None


def _listed(b_values: Array) -> str:
    return ", ".join(f"{b:g}" for b in b_values)
