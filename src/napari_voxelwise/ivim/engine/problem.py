"""One Bayesian estimation, stated apart from the engine that samples it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves

# The noise SD, in units of the mean lowest-b signal, is Gamma(NOISE_SHAPE, 1). The floor keeps
# noise-free data within the reach of float32.
NOISE_SHAPE = 0.5
NOISE_FLOOR = 1e-4
RHAT_LIMIT = 1.1
# (row, column) steps to the eight voxels around one, in the acquired plane.
AROUND = tuple((row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column)


@dataclass(frozen=True)
class Prior:
    """Normal(mean, sd), truncated to (0, high).

    Under the spatial prior, the map's scale s is Gamma(scale_shape, 1), truncated to s >=
    scale_floor.
    """

    mean: float
    sd: float
    high: float
    scale_shape: float
    scale_floor: float


@dataclass(frozen=True, eq=False)
class Problem:
    """The posterior of three parameters in every voxel, given one noise SD for all and a flat S0.

    Each of `parameters` (D, f, rate) is a `Prior`, or is fixed at a number or an (n,) array. The
    rate is D + D* if `rate_is_sum`, and otherwise D*; fixed at infinity, it leaves perfusion only
    at b = 0. With `neighbours` (see `neighbour_table`), each prior is mixed with the conditional
    autoregressive one, which has the weight `spatial_weight`.

    The fixed parameters may be: none, D, the rate, or f and the rate.
    """

    curves: Curves
    parameters: tuple[Prior | float | Array, ...]
    neighbours: Array | None = None
    spatial_weight: float = 0.0

    @property
    def rate_is_sum(self) -> bool:
        """Whether the rate is D + D*, as it is when the two are sampled together."""
        return isinstance(self.parameters[0], Prior) and isinstance(self.parameters[2], Prior)


@dataclass(frozen=True, eq=False)
class Posterior:
    """(n, 3) summaries of D, f and D* in mm2/s, `low` and `high` being the 95 % limits.

    A fixed parameter's columns mean nothing. `converged` is (n,); `diagnostics` is plain JSON.
    """

    mean: Array
    sd: Array
    low: Array
    high: Array
    converged: Array
    diagnostics: dict[str, Any] = field(default_factory=dict)


def neighbour_table(curves: Curves, regions: Array | None = None) -> Array:
    """(n, 8): the index of each voxel's neighbour at each step of `AROUND`, or -1.

    With `regions` (n,), only voxels of the same region are neighbours.
    """
    slices, rows, columns = curves.shape
    index = np.full((slices, rows + 2, columns + 2), -1, np.int32)
    slice_, row, column = curves.positions
    places = np.ravel_multi_index((slice_, row + 1, column + 1), index.shape)
    index.flat[places] = np.arange(len(curves))
    table = np.empty((len(AROUND), len(curves)), np.int32)
    for found, (down, across) in zip(table, AROUND, strict=True):
        index.take(places + down * (columns + 2) + across, out=found)
        if regions is not None:
            found[regions[found] != regions] = -1
    return table.T
