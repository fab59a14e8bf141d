"""The result of a fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import models


class Flag(IntFlag):
    """The bits of the `flags` map."""

    AT_BOUND = 1
    NO_SIGNAL = 2
    NOT_IDENTIFIABLE = 4
    NOT_CONVERGED = 8


FLAG_WORDS = {
    Flag.AT_BOUND: "a parameter is at its bound",
    Flag.NO_SIGNAL: "no signal",
    Flag.NOT_IDENTIFIABLE: "the data say little about D*",
    Flag.NOT_CONVERGED: "the fit did not converge",
}


@dataclass(frozen=True, eq=False)
class Maps(Mapping[str, Array]):
    """Float32 (x, y, z) maps by name, NaN outside the fitted mask, and how they were made.

    Always D, f, Dstar, fDstar, S0, rmse and flags; Bayesian methods add D_low, D_high and the
    same for f and Dstar. `record` is plain JSON: method, engine, settings, seed, b_values, notes,
    diagnostics, units, convention and version.
    """

    arrays: dict[str, Array] = field(repr=False)
    affine: Array = field(repr=False)
    record: dict[str, Any]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def method(self) -> str:
        return self.record["method"]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The keys of `model.PARAMETERS` that the method estimates; the others are all NaN."""
        return tuple(self.record["parameters"])

    @property
    def mask(self) -> Array:
        """The voxels that were given to the fit, with or without signal."""
        return np.isfinite(self["flags"])

    def predict(self, b_values: Array, where: Any = ...) -> Array:
        """The fitted signal (..., n) of the voxels that `where` indexes."""
        f, d_star = (np.nan_to_num(self[name][where]) for name in ("f", "Dstar"))
        return models.signal(b_values, self["S0"][where], self["D"][where], f, d_star)


# Maps of how far each voxel's estimate can be trusted. Larger is worse in all of them.


@dataclass(frozen=True)
class Measure:
    """`limit` is the threshold offered first, in `unit`."""

    label: str
    meaning: str
    unit: str
    limit: float


MEASURES = {
    "rmse": Measure("RMSE", "How far the signal lies from the fitted curve.", "% of S0", 5),
    "interval": Measure("Interval width", "How wide the 95 % interval is.", "% of value", 100),
    "flags": Measure("Flags", "Voxels that the fit itself marked as doubtful.", "", 0),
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
    worse = np.zeros_like(maps[parameter], bool)
    for name, limit in limits.items():
        worse |= measure(maps, name, parameter) > limit
    return worse & np.isfinite(maps[parameter])


def flag_shares(flags: Array) -> dict[Flag, float]:
    """The fraction of the fitted voxels that has each flag."""
    bits = flags[np.isfinite(flags)].astype(np.uint8)
    return {flag: np.count_nonzero(bits & flag.value) / max(bits.size, 1) for flag in Flag}


def flag_words(flags: Array) -> list[str]:
    """What the flags of some voxels say; for several voxels, those in 1 % or more."""
    return [
        FLAG_WORDS[flag] + (f" ({100 * share:.0f} %)" if flags.size > 1 else "")
        for flag, share in flag_shares(flags).items()
        if share >= 0.01
    ]
