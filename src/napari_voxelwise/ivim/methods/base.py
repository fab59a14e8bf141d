"""What a fitting method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.models import IVIM, MODELS, SignalModel
from napari_voxelwise.ivim.models.base import HIGH_B
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.setting import setting
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress

_D = IVIM.parameters["D"]
DIFFUSIVITY = {"scale": _D.display_scale, "unit": _D.display_unit}


@dataclass(frozen=True, kw_only=True)
class Settings:
    include_high_b: bool = setting(
        False,
        f"Use b above {HIGH_B}",
        f"Keep b-values above {HIGH_B} s/mm2 even when the others suffice.",
    )

    @property
    def allow_for_floor(self) -> bool:
        return True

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
        200.0,
        "b threshold",
        "D is fitted to b-values from here up.",
        1,
        5000,
        unit="s/mm²",
        needs="f",
    )


@dataclass(frozen=True)
class Run:
    """How one fit is carried out. `volumes` marks those of `series` that are in use.

    `noise_sd` and `floor_sd` are in the curves' units; see engine/noise.py. In `cache` a method
    may leave what it has found out about the images, for the next fit.
    """

    series: Series
    volumes: Array
    engine: str
    seed: int
    pool: Pool
    progress: Progress
    model: SignalModel = IVIM
    noise_sd: float = 0
    floor_sd: float = 0
    cache: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """A method's answer for n voxels.

    `values`, and the 95 % limits `low` and `high`, are (n, p): the model's estimated parameters.
    So are the booleans `at_bound`, and `undetermined`, which marks values that the data leave open
    or that come mostly from the prior. `converged` and the `extra` maps are (n,).

    `diagnostics` is plain JSON, and `notes` are sentences for the user. `curves` are the same
    voxels, if the method left out some of their data. A method that knows each voxel's best
    `amplitude` and its `rss` saves their computation by giving them.
    """

    values: Array
    converged: Array
    at_bound: Array
    undetermined: Array
    low: Array | None = None
    high: Array | None = None
    extra: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curves: Curves | None = None
    amplitude: Array | None = None
    rss: Array | None = None


@dataclass(frozen=True)
class Method:
    """`fit(curves, settings, run)` gives an `Estimate`, using the numba modules in `kernels`.

    "{model}" in the name of a kernel stands for the model's. `models` names those that the method
    serves, and is empty if it serves all. If it `uses_cache`, one fit makes later fits of the same
    slices quick.
    """

    name: str
    summary: str
    settings: type[Settings]
    fit: Callable[..., Estimate]
    kernels: tuple[str, ...] = ()
    engines: tuple[str, ...] = ("native",)
    models: tuple[str, ...] = (IVIM.name,)
    intervals: bool = False
    uses_cache: bool = False

    @property
    def served(self) -> tuple[str, ...]:
        """The names of its models."""
        return self.models or tuple(MODELS)

    @property
    def default_model(self) -> str:
        return self.models[0] if self.models else IVIM.name
