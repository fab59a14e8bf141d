"""The result of a fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import model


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
        return model.signal(b_values, self["S0"][where], self["D"][where], f, d_star)
