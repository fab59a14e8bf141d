"""A fit's arrays, each made when it is first asked for.

The fit of a small ROI then costs neither the time nor the memory of whole volumes.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array, Shape, Voxels

Box = tuple[slice, ...]


class Grids(Mapping[str, Array]):
    """Maps by name. Each is given as an array, or as a function that makes it."""

    def __init__(self, maps: Mapping[str, Array | Callable[[], Array]]) -> None:
        self._maps = dict(maps)

    def __getitem__(self, name: str) -> Array:
        if callable(values := self._maps[name]):
            values = self._maps[name] = values()
        return values

    def __contains__(self, name: object) -> bool:
        return name in self._maps

    def __iter__(self) -> Iterator[str]:
        return iter(self._maps)

    def __len__(self) -> int:
        return len(self._maps)

    @property
    def shape(self) -> tuple[int, ...]:
        return self["D"].shape

    def mask(self) -> Array:
        return np.isfinite(self["flags"])

    def within(self, where: Voxels | Box) -> "Grids":
        part = self._part(where)
        return Grids({name: partial(part, name) for name in self})

    def _part(self, where: Voxels | Box) -> Callable[[str], Array]:
        """What gives a named map's values there."""
        return lambda name: self[name][where]


class SparseGrids(Grids):
    """(x, y, z) maps of which `columns` (n,) hold the values at `voxels`. They are NaN elsewhere.

    `voxels` (n,) are ascending flat indices into a grid of `shape`, whose `axes` are those of the
    maps in another order.
    """

    def __init__(
        self, columns: Mapping[str, Array], voxels: Array, shape: Shape, axes: Sequence[int]
    ) -> None:
        super().__init__(columns)
        self._voxels, self._shape, self._axes = voxels, shape, axes

    def __getitem__(self, name: str) -> Array:
        if (values := super().__getitem__(name)).ndim == 1:
            column = np.require(values, np.float32, ["C", "W"])
            values = self._maps[name] = self._grid(column, self._voxels, self._shape, np.nan)
        return values

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._shape[axis] for axis in np.argsort(self._axes))

    def mask(self) -> Array:
        return self._grid(np.ones(len(self._voxels), bool), self._voxels, self._shape, False)

    def _part(self, where: Voxels | Box) -> Callable[[str], Array]:
        locate = cache(partial(self._in_box if type(where[0]) is slice else self._among, where))

        def part(name: str) -> Array:
            values = Grids.__getitem__(self, name)
            return values[where] if values.ndim > 1 else locate()(values)

        return part

    def _among(self, where: Any) -> Callable[[Array], Array]:
        """What picks a column's values at these voxels."""
        wanted = np.ravel_multi_index([where[axis] for axis in self._axes], self._shape)
        rows = np.searchsorted(self._voxels, wanted).clip(max=len(self._voxels) - 1)
        known = self._voxels[rows] == wanted
        return lambda column: np.where(known, column[rows], np.nan).astype(np.float32, copy=False)

    def _in_box(self, box: Any) -> Callable[[Array], Array]:
        """What lays a column out in this box."""
        spans = [range(self.shape[axis])[box[axis]] for axis in self._axes]
        shape = tuple(map(len, spans))
        indices = np.array(np.unravel_index(self._voxels, self._shape))
        indices -= [[span.start] for span in spans]
        inside = ((indices >= 0) & (indices < np.array(shape)[:, None])).all(axis=0)
        voxels = np.array([shape[1] * shape[2], shape[2], 1]) @ indices[:, inside]
        return lambda column: self._grid(np.float32(column[inside]), voxels, shape, np.nan)

    def _grid(self, values: Any, voxels: Array, shape: Sequence[int], outside: float) -> Array:
        if len(values) < (size := math.prod(shape)):
            values, inside = np.full(size, outside, values.dtype), values
            values[voxels] = inside
        return values.reshape(shape).transpose(np.argsort(self._axes))
