"""What a fitting method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.maps import Flag
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress

DIFFUSIVITY = {"scale": PARAMETERS["D"].display_scale, "unit": PARAMETERS["D"].display_unit}
# Above this b, in s/mm2, the decay is no longer two exponentials.
HIGH_B = 1100


def setting(
    default: Any, label: str, help: str, minimum: float = 0, maximum: float = 1, **display: Any
) -> Any:
    """A settings field. The widget's form, the command's options and the docs are made from it."""
    described = {"label": label, "help": help, "minimum": minimum, "maximum": maximum}
    return field(default=default, metadata={**described, "scale": 1, "unit": "", **display})


@dataclass(frozen=True, kw_only=True)
class Settings:
    include_high_b: bool = setting(
        False,
        f"Use b above {HIGH_B}",
        f"Keep b-values above {HIGH_B} s/mm2 even when the others suffice.",
    )

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            low, high = item.metadata["minimum"], item.metadata["maximum"]
            if not low <= value <= high:
                raise InputError(f"{item.name} must be from {low:g} to {high:g}, not {value:g}.")
            kind: Any = type(item.default)  # numpy's numbers would not go into the JSON record
            object.__setattr__(self, item.name, kind(value))


@dataclass(frozen=True, kw_only=True)
class SegmentedSettings(Settings):
    b_threshold: float = setting(
        200.0, "b threshold", "D is fitted to b-values from here up.", 1, 5000, unit="s/mm²"
    )


@dataclass(frozen=True)
class Run:
    """How one fit is carried out. `volumes` marks those of `series` that are in use."""

    series: Series
    volumes: Array
    engine: str
    seed: int
    pool: Pool
    progress: Progress


@dataclass(frozen=True, eq=False)
class Estimate:
    """A method's answer for n voxels.

    `values`, and the 95 % limits `low` and `high`, are (n, 3): D, f and D* in mm2/s. `flags` and
    the `extra` maps are (n,). `diagnostics` is plain JSON, and `notes` are sentences for the user.
    `curves` are the same voxels, if the method left out some of their data.
    """

    values: Array
    flags: Array
    low: Array | None = None
    high: Array | None = None
    extra: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curves: Curves | None = None


@dataclass(frozen=True)
class Method:
    """`fit(curves, settings, run)` gives an `Estimate`, using the numba modules in `kernels`."""

    name: str
    summary: str
    settings: type[Settings]
    fit: Callable[..., Estimate]
    kernels: tuple[str, ...] = ()
    engines: tuple[str, ...] = ("native",)
    parameters: tuple[str, ...] = tuple(PARAMETERS)
    intervals: bool = False


def combine_flags(at_bound: Array, unidentified: Array, converged: Array) -> Array:
    return (
        at_bound * np.uint8(Flag.AT_BOUND)
        | unidentified * np.uint8(Flag.NOT_IDENTIFIABLE)
        | ~converged * np.uint8(Flag.NOT_CONVERGED)
    )


def unidentified(values: Array, f_sd: Array, d_star_sd: Array) -> Array:
    """Where f is within two SDs of zero, or D* within one."""
    return ~((values[:, 1] > 2 * f_sd) & (values[:, 2] > d_star_sd))
