"""The result of a fit, and how far each voxel of it can be trusted."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array, Voxels, bounding_box
from napari_voxelwise.ivim.grids import Box, Grids
from napari_voxelwise.ivim.models import ADC, IVIM, Parameter, SignalModel, model_named
from napari_voxelwise.ivim.models.base import rician_mean

BY_PARAMETER = "flags_by_parameter"
# The maps that say how well the fit went, rather than what the tissue is like.
DIAGNOSTIC_MAPS = ("S0", "rmse", "flags", BY_PARAMETER)
# What a record holds of each parameter.
DESCRIBED = ("label", "meaning", "unit", "display_unit", "display_scale", "colour_map", "dicom")
IMPORTED = "imported"
# A parameter that is undetermined in more than this share of an ROI is not shown as a number.
MOSTLY = 0.5


class Flag(IntFlag):
    """The bits of the `flags` map."""

    AT_BOUND = 1
    NO_SIGNAL = 2
    NOT_IDENTIFIABLE = 4
    NOT_CONVERGED = 8
    POOR_FIT = 16


FLAG_WORDS = {
    Flag.AT_BOUND: "a parameter is at its bound",
    Flag.NO_SIGNAL: "no signal",
    Flag.NOT_IDENTIFIABLE: "a parameter is undetermined",
    Flag.NOT_CONVERGED: "the fit did not converge",
    Flag.POOR_FIT: "the residual is far above the noise",
}
# The flags that `BY_PARAMETER` holds for each parameter.
PARAMETER_FLAGS = (Flag.NOT_IDENTIFIABLE, Flag.AT_BOUND)


def parameter_bit(names: Sequence[str], name: str, flag: Flag) -> int:
    """The bit of `BY_PARAMETER`. float32 holds those of twelve parameters exactly."""
    return 1 << (2 * names.index(name) + PARAMETER_FLAGS.index(flag))


def model_record(model: SignalModel) -> dict[str, Any]:
    """The part of a fit's record that describes its maps."""
    parameters, names = model.parameters, list(model.parameters)
    return {
        "model": model.name,
        "model_label": model.label,
        "model_dicom": model.dicom and list(model.dicom),
        "convention": model.equation,
        "parameters": names,
        "estimated": list(model.names),
        "descriptions": {
            name: {key: getattr(parameter, key) for key in DESCRIBED}
            | {"dicom": parameter.dicom and list(parameter.dicom)}
            for name, parameter in parameters.items()
        },
        "units": {name: parameter.unit for name, parameter in parameters.items()}
        | dict.fromkeys(["S0", "rmse"], "signal"),
        "flags": {str(flag.name).lower(): flag.value for flag in Flag},
        BY_PARAMETER: {
            name: {str(f.name).lower(): parameter_bit(names, name, f) for f in PARAMETER_FLAGS}
            for name in names
        },
    }


@dataclass(frozen=True, eq=False)
class Maps(Mapping[str, Array]):
    """Float32 (x, y, z) maps by name, NaN outside the fitted mask, and how they were made.

    Always the model's parameters and `DIAGNOSTIC_MAPS`; methods with intervals add D_low, D_high
    and the same for each other estimated parameter. `record` is plain JSON: method, engine,
    settings, seed, b_values, notes, diagnostics, version, and `model_record`'s keys.
    """

    arrays: Mapping[str, Array] = field(repr=False)
    affine: Array = field(repr=False)
    record: dict[str, Any]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def method(self) -> str:
        return self.record["method"]

    @property
    def name(self) -> str:
        """What stored tables call the fit: its method, unless it was given a name."""
        return self.record.get("name", self.method)

    @property
    def label(self) -> str:
        """The name as a reader sees it."""
        return method_label(self.name)

    @property
    def model(self) -> str:
        return self.description["model"]

    @property
    def equation(self) -> str:
        """The signal's, with the convention of its D*."""
        return self.description["convention"]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the maps that describe the tissue."""
        return tuple(self.record["parameters"])

    def parameter(self, name: str) -> Parameter:
        """How one of `parameters` is stored and shown."""
        described = {key: self.description["descriptions"][name][key] for key in DESCRIBED}
        described["dicom"] = described["dicom"] and tuple(described["dicom"])
        return Parameter(name, **described)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._grids.shape

    @property
    def mask(self) -> Array:
        """The voxels that were given to the fit, with or without signal."""
        return self._grids.mask()

    def within(self, where: Voxels | Box) -> "Maps":
        """The maps at some voxels, given as indices by axis, or in a box. No whole grid is made."""
        return replace(self, arrays=self._grids.within(where))

    def undetermined(self, name: str, where: Any = ...) -> Array:
        """Where the data leave a parameter open, or it comes mostly from the prior."""
        return self._flagged(name, Flag.NOT_IDENTIFIABLE, where)

    def at_bound(self, name: str, where: Any = ...) -> Array:
        """Where a parameter is held by one of its bounds."""
        return self._flagged(name, Flag.AT_BOUND, where)

    def undetermined_share(self, name: str, where: Any = ...) -> float:
        """Of the voxels with an estimate, those where it is undetermined or at a bound."""
        flagged = self.undetermined(name, where) | self.at_bound(name, where)
        return int(flagged.sum()) / max(int(np.isfinite(self[name][where]).sum()), 1)

    def predict(self, b_values: Array, where: Any = ...) -> Array:
        """The fitted signal (..., n) of the voxels that `where` indexes, with any noise floor."""
        model = model_named(self.model)
        values = np.stack([self[name][where] for name in model.names], axis=-1)
        signal = np.asarray(self["S0"][where])[..., None] * model.decay(b_values, values)
        floor = self.record.get("noise_floor_sd")
        return floor * rician_mean(signal / floor, 1) if floor else signal

    def renamed(self, name: str) -> "Maps":
        return replace(self, record=self.record | {"name": name})

    @cached_property
    def description(self) -> dict[str, Any]:
        """`model_record`'s keys. Version 1 named no model: it had IVIM and ADC."""
        if "model" in self.record:
            return self.record
        return model_record(IVIM if "f" in self.parameters else ADC)

    @property
    def _grids(self) -> Grids:
        return self.arrays if isinstance(self.arrays, Grids) else Grids(self.arrays)

    def _flagged(self, name: str, flag: Flag, where: Any) -> Array:
        if BY_PARAMETER in self:
            source, bit = BY_PARAMETER, parameter_bit(self.parameters, name, flag)
        else:  # version 1 said this only of D*
            about_d_star = flag is Flag.NOT_IDENTIFIABLE and "Dstar" in name
            source, bit = "flags", flag.value * about_d_star
        return np.nan_to_num(self[source][where]).astype(np.uint32) & bit > 0


def method_label(name: str) -> str:
    """The name of a method or of a fit, as a reader sees it."""
    return re.sub(rf"(^|(?<=\()){ADC.name}\b", ADC.label, name)


def parameters_of(fits: Iterable[Maps]) -> dict[str, Parameter]:
    """Those that any of the fits has. A label that differs reads like "D or ADC"."""
    versions: dict[str, list[Parameter]] = {}
    for maps in fits:
        for name in maps.parameters:
            versions.setdefault(name, []).append(maps.parameter(name))
    merged = {}
    for name, some in versions.items():
        some.sort(key=lambda parameter: len(parameter.label))
        merged[name] = replace(some[0], label=" or ".join(dict.fromkeys(p.label for p in some)))
    return merged


def named_apart(fits: Iterable[Maps]) -> list[Maps]:
    """The same fits. Those that share a name get what tells them apart added to it."""
    fits, named = list(fits), []
    taken = Counter[str]()
    for maps in fits:
        namesakes = [other for other in fits if other.name == maps.name]
        own, others = _choices(maps), list(map(_choices, namesakes))
        words = [text for key, text in own.items() if any(o.get(key, text) != text for o in others)]
        name = f"{maps.name} ({', '.join(words)})" if words else maps.name
        taken[name] += 1
        name += f" #{taken[name]}" * (taken[name] > 1)
        named.append(maps if name == maps.name else maps.renamed(name))
    return named


def _choices(maps: Maps) -> dict[str, str]:
    """What the user chose for a fit, in words."""
    record = maps.record
    numbers = record.get("settings", {}) | {"seed": record.get("seed", 0)}
    return {"model": maps.model, "engine": record.get("engine", "")} | {
        key: f"{key.replace('_', ' ')} "
        + (("off", "on")[value] if isinstance(value, bool) else f"{value:g}")
        for key, value in numbers.items()
    }


@dataclass(frozen=True)
class Measure:
    """Of how far a voxel can be trusted; larger is worse. `limit` is offered first, in `unit`."""

    label: str
    meaning: str
    unit: str
    limit: float


MEASURES = {
    "rmse": Measure("RMSE", "How far the signal lies from the fitted curve.", "% of S0", 5),
    "interval": Measure("Interval width", "How wide the 95 % interval is.", "% of value", 100),
    "flags": Measure("Flags", "Voxels that the fit itself flagged.", "", 0),
}


def has_interval(maps: Maps, parameter: str) -> bool:
    return f"{parameter}_low" in maps


def measure(maps: Maps, name: str, parameter: str) -> Array:
    """An (x, y, z) map of one of `MEASURES`. The interval is that of `parameter`."""
    if name == "flags":
        return maps["flags"]
    if name == "rmse":
        size, whole = maps["rmse"], maps["S0"]
    else:
        size, whole = maps[f"{parameter}_high"] - maps[f"{parameter}_low"], maps[parameter]
    return 100 * size / np.maximum(whole, np.float32(1e-20))


def unreliable(maps: Maps, limits: dict[str, float], parameter: str) -> Array:
    """The voxels with an estimate in which any of the named measures exceeds its limit."""
    worse = np.zeros_like(fitted := maps.mask)
    boxed = maps.within(box := bounding_box(fitted))
    for name, limit in limits.items():
        worse[box] |= measure(boxed, name, parameter) > limit
    worse[box] &= np.isfinite(boxed[parameter])
    return worse


def flag_shares(flags: Array) -> dict[Flag, float]:
    """The fraction of the fitted voxels that has each flag."""
    bits = flags[np.isfinite(flags)].astype(np.uint8)
    return {flag: np.count_nonzero(bits & flag.value) / max(bits.size, 1) for flag in Flag}


def flag_words(maps: Maps, where: Any = ...) -> list[str]:
    """What the flags of some voxels say; for several voxels, those in 1 % or more."""
    flags = np.asarray(maps["flags"][where])
    fitted = max(np.count_nonzero(np.isfinite(flags)), 1)
    shares = {FLAG_WORDS[flag]: share for flag, share in flag_shares(flags).items()}
    if BY_PARAMETER in maps:
        del shares[FLAG_WORDS[Flag.AT_BOUND]], shares[FLAG_WORDS[Flag.NOT_IDENTIFIABLE]]
        for name in maps.record["estimated"]:
            label = maps.parameter(name).label
            shares[f"{label} is undetermined"] = maps.undetermined(name, where).sum() / fitted
            shares[f"{label} is at its bound"] = maps.at_bound(name, where).sum() / fitted
    return [
        words + (f" ({100 * share:.0f} %)" if flags.size > 1 else "")
        for words, share in shares.items()
        if share >= 0.01
    ]
