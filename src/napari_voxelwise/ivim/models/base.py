"""What defines a signal model: its parameters, its equation and the b-values that it needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.models.derivatives import differentiate

# In s/mm2. Perfusion has died away by the first; above the second, diffusion is not Gaussian.
PERFUSION_B = 200
HIGH_B = 1100
# Scanners report one nominal b-value as, say, 995, 1000 and 1005.
JITTER = 0.025
DIFFUSIVITY: dict[str, Any] = {"unit": "mm2/s", "display_unit": "10⁻³ mm²/s", "display_scale": 1e3}
FRACTION: dict[str, Any] = {"unit": "fraction", "display_unit": "fraction"}


@dataclass(frozen=True)
class Parameter:
    """A map that is stored in `unit`, and shown times `display_scale` in `display_unit`.

    `colour_map` is known to both napari and matplotlib. `dicom` is a value and its meaning from
    PS3.16, if there is one. The rest serves estimation: the bounds, a `typical` value, whether the
    parameter spans decades, and the fraction without which it has no effect on the signal.
    """

    name: str
    label: str
    meaning: str
    unit: str = "no unit"
    display_unit: str = "no unit"
    display_scale: float = 1
    colour_map: str = "cividis"
    dicom: tuple[str, str] | None = None
    low: float = 0
    high: float = math.inf
    typical: float = 1
    logarithmic: bool = False
    fraction: str | None = None


class Derived(NamedTuple):
    """`function` of the estimated parameters that `inputs` names."""

    parameter: Parameter
    inputs: tuple[str, ...]
    function: Callable[..., Any]


class Need(NamedTuple):
    """At least `number` different b-values from `low` to `high`."""

    number: int
    low: float = 0
    high: float = math.inf

    def within(self, b_values: Array) -> Array:
        return (b_values >= self.low * (1 - JITTER)) & (b_values <= self.high * (1 + JITTER))

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"{self.number} {f'from {self.low:g} ' * bool(self.low)}up to {self.high:g}"
        return (
            f"{self.number} from {self.low:g} up" if self.low else f"{self.number} different ones"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class SignalModel:
    """S(b) = S0 `function`(b, *estimated), where D comes first and diffusivities are in mm2/s.

    `function` may use arithmetic, powers and numpy's exp, log, sqrt, minimum and maximum. Its
    derivatives and its vectorised kernel are made from it. Least squares tries each of `starts`,
    whose D is a multiple of the voxel's ADC.

    b-values outside `b_range` are left out if the others meet `needs`. `tissue` is the model that
    remains above the perfusion range. `canonical` picks one of several sets of values (..., p)
    that give the same curve. `upturn` names a parameter that can make the curve rise again.
    """

    name: str
    label: str
    equation: str
    function: Callable[..., Any] = field(repr=False)
    estimated: tuple[Parameter, ...]
    starts: tuple[tuple[float, ...], ...]
    derived: tuple[Derived, ...] = ()
    needs: tuple[Need, ...] = ()
    b_range: tuple[float, float] = (0, math.inf)
    tissue: "SignalModel | None" = None
    upturn: str | None = None
    canonical: Callable[[Array], Array] = np.asarray
    dicom: tuple[str, str] | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the estimated parameters."""
        return tuple(parameter.name for parameter in self.estimated)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The estimated ones, then the derived ones."""
        every = (*self.estimated, *(each.parameter for each in self.derived))
        return {parameter.name: parameter for parameter in every}

    @property
    def low(self) -> Array:
        return np.array([parameter.low for parameter in self.estimated], float)

    @property
    def high(self) -> Array:
        return np.array([parameter.high for parameter in self.estimated], float)

    @property
    def typical(self) -> Array:
        return np.array([parameter.typical for parameter in self.estimated], float)

    @property
    def noise_floor(self) -> bool:
        """Whether it is fitted at b so high that the floor of magnitude noise would bias it."""
        return self.b_range[1] > HIGH_B

    def decay(self, b_values: ArrayLike, values: ArrayLike) -> Array:
        """S / S0 (..., m) at `b_values` (m,), for `values` (..., p)."""
        return self.function(np.asarray(b_values), *_each(values))

    def differentiate(self, b: Any, values: Sequence[Any]) -> tuple[Any, list[Any]]:
        """S / S0 and its derivative by each of p `values`, which may be any kind of number."""
        return differentiate(lambda *x: self.function(b, *x), values)

    def linearise(self, b_values: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
        """`decay` (..., m) and its Jacobian (..., m, p)."""
        decay, slopes = self.differentiate(np.asarray(b_values), _each(values))
        return decay, np.stack([np.broadcast_to(each, decay.shape) for each in slopes], axis=-1)

    def columns(self, values: Array) -> dict[str, Array]:
        """Each of `parameters` (...,), from `values` (..., p)."""
        columns = dict(zip(self.names, np.moveaxis(values, -1, 0), strict=True))
        for parameter, inputs, function in self.derived:
            columns[parameter.name] = function(*(columns[name] for name in inputs))
        return columns

    def undetermined(self, values: Array, sd: Array, b_values: Array | None = None) -> Array:
        """Where `values` (..., p) are smaller than their `sd`, or their fraction than twice its.

        Zero is a value like any other, unless the parameter is logarithmic: an SD below the
        typical value then determines it. Given the `b_values`, a rate is also undetermined if its
        term is within two SDs of zero at the second of them, so that any faster rate fits too.
        """
        unknown = np.empty_like(values, bool)
        for j, parameter in enumerate(self.estimated):
            size = np.maximum(values[..., j], 0 if parameter.logarithmic else parameter.typical)
            if b_values is not None and parameter.logarithmic and parameter.unit == "mm2/s":
                size = np.minimum(size, float(0.5 / np.ptp(nominal_b_values(b_values)[:2])))
            known = size > sd[..., j]
            if parameter.fraction:
                k = self.names.index(parameter.fraction)
                known &= values[..., k] > 2 * sd[..., k]
            unknown[..., j] = ~known
        return unknown

    def rising(self, values: Array, highest_b: float) -> Array:
        """Where `values` (..., p) of `upturn` are beyond what the equation allows up to this b."""
        marked = np.zeros_like(values, bool)
        if self.upturn:
            ends = self.decay(np.array([0.8 * highest_b, highest_b], values.dtype), values)
            marked[..., self.names.index(self.upturn)] = ends[..., 1] >= ends[..., 0]
        return marked

    def lack(self, b_values: Array) -> str | None:
        """Why a series' `b_values` do not suffice, or None if they do."""
        nominal = nominal_b_values(b_values)
        for need in (Need(len(self.estimated) + 1), *self.needs):
            if need.within(nominal).sum() < need.number:
                return f"Too few b-values: {self.label} needs at least {need}"
        return None


def nominal_b_values(b_values: Array) -> Array:
    """The different ones in ascending order, jitter allowed for."""
    b = np.sort(b_values)
    return b[np.diff(b, prepend=-np.inf) > JITTER * b + 0.5]


def rician_mean(signal: Any, sd: Any) -> Any:
    """The mean magnitude of a signal with complex noise of this SD per channel, within 0.2 %."""
    power, variance = signal * signal, sd * sd + 1e-12
    # The mean's square goes from pi / 2 variances without signal, to the power plus one variance.
    near_floor = variance**2 / (variance**2 + power * (0.376 * variance + 0.06 * power))
    return np.sqrt(power + variance * (1 + (math.pi / 2 - 1) * near_floor))


def _each(values: ArrayLike) -> list[Array]:
    return list(np.moveaxis(np.asarray(values), -1, 0)[..., None])
