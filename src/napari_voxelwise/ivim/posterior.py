"""One Bayesian estimation, stated apart from the engine that samples it."""

from dataclasses import dataclass, field
from typing import Any

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.curves import Curves

# The noise SD, in units of the mean lowest-b signal, is Gamma(NOISE_SHAPE, 1). The floor keeps
# noise-free data within the reach of float32.
NOISE_SHAPE = 0.5
NOISE_FLOOR = 1e-4
RHAT_LIMIT = 1.1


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
    at b = 0. With `neighbours` (see neighbours.py), each prior is mixed with the conditional
    autoregressive one, which has the weight `spatial_weight`.
    """

    curves: Curves
    parameters: tuple[Prior | float | Array, ...]
    rate_is_sum: bool = False
    neighbours: Array | None = None
    spatial_weight: float = 0.0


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
