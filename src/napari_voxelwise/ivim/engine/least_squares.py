"""Least-squares fits of many curves at once, for any signal model."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import compiled, simd
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import descent
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.models import ADC, IVIM, SignalModel

FINAL_STEPS = 60
# The lowest and the highest values, (2, p).
Bounds = ArrayLike


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` (n, p) are the model's estimated parameters; `se` are theirs for noise of SD 1.

    The rest are (n,) in the curves' units. `rss` is that of the means at each b, weighted by count.
    """

    values: Array
    se: Array
    amplitude: Array
    rss: Array
    converged: Array


def kernels(model: SignalModel) -> tuple[str, ...]:
    """What `compiled.load` must make ready for a model's `Solver`."""
    needed = (ADC, model.tissue or model, model)
    return tuple(dict.fromkeys(f"{descent.__name__}:{each.name}" for each in needed))


class Solver:
    """Fits one batch of curves on the calling thread, with their counts as weights.

    Models with a `noise_floor` are fitted as the mean magnitude under noise of the SD `floor`.
    """

    def __init__(self, curves: Curves, model: SignalModel = IVIM, floor: float = 0) -> None:
        self._model, self._floor, self._size = model, floor, len(curves)
        self._b_values = curves.b_values.astype(np.float32)
        self._mean, self._count = simd.pack(curves.mean), simd.pack(curves.count)

    def full(self, bounds: Bounds | None = None) -> Solution:
        """All parameters at once, within `bounds` or else the model's own."""
        return self._canonical(self._solution(self._from_starts(self._model, self._limits(bounds))))

    def segmented(self, high_b: Array, bounds: Bounds | None = None) -> Solution:
        """The model's `tissue` from the b-values where `high_b` is true, then the rest from all."""
        model, limits = self._model, self._limits(bounds)
        assert model.tissue
        shared = [model.names.index(name) for name in model.tissue.names]
        tissue = self._from_starts(model.tissue, limits[:, shared], int(np.argmax(high_b)))
        factor, starts = self._ones(model), np.array(model.starts)
        factor[:, shared] = tissue[:, descent.VALUES :][:, : len(shared)]
        # Starts that put most of the signal outside the tissue cannot agree with the first step.
        starts = starts[starts[:, 0] > 0.5]
        starts[:, shared] = 1
        free = ~np.isin(model.names, model.tissue.names)
        found = self._solution(self._descend(model, starts, factor, free, limits))
        found.se[:, shared] = self._rows(tissue)[descent.VALUES + len(shared) :].T
        return self._canonical(found)

    def evaluate(self, values: Array) -> Solution:
        """The best amplitude at `values` (n, p), with its RSS and the standard errors there."""
        model = self._model
        ones = np.ones((1, len(model.names)))
        anywhere = np.vstack([-np.inf * ones, np.inf * ones])
        return self._solution(
            self._descend(model, ones, simd.pack(values), ones[0] > 0, anywhere, steps=0)
        )

    def _canonical(self, found: Solution) -> Solution:
        values = self._model.canonical(found.values)
        if values is found.values:
            return found
        return replace(self.evaluate(values), converged=found.converged)

    def _limits(self, bounds: Bounds | None) -> Array:
        return np.array((self._model.low, self._model.high) if bounds is None else bounds)

    def _ones(self, model: SignalModel) -> Array:
        return simd.full(len(self._mean), len(model.names), 1)

    def _from_starts(
        self, model: SignalModel, limits: Array, first: int = 0, steps: int = FINAL_STEPS
    ) -> Array:
        factor = self._ones(model)
        if model is ADC:
            factor *= ADC.estimated[0].typical
        else:
            factor[:, 0] = self._from_starts(ADC, limits[:, :1], first, 2)[:, descent.VALUES]
        free = np.ones(len(model.names), bool)
        return self._descend(model, np.array(model.starts), factor, free, limits, first, steps)

    def _descend(
        self,
        model: SignalModel,
        starts: Array,
        factor: Array,
        free: Array,
        limits: Array,
        first: int = 0,
        steps: int = FINAL_STEPS,
    ) -> Array:
        """Take a few steps from each start, then follow the best. Uses b-values from `first`."""
        compiled.load(*kernels(model))
        scouting = [4 * max(len(free) - 2, 1)] * len(starts) if len(starts) > 1 else []
        result = simd.empty(len(self._mean), descent.VALUES + 2 * len(free))
        descent.KERNELS[model.name](
            self._b_values[first:],
            *(np.ascontiguousarray(each[:, first:]) for each in (self._mean, self._count)),
            self._floor,
            np.ascontiguousarray(starts, np.float32),
            factor,
            free,
            *np.ascontiguousarray(limits, np.float32),
            np.array([*scouting, steps]),
            result,
        )
        return result

    def _rows(self, result: Array) -> Array:
        return result.transpose(1, 0, 2).reshape(result.shape[1], -1)[:, : self._size]

    def _solution(self, result: Array) -> Solution:
        rows = self._rows(result)
        values, se = np.split(rows[descent.VALUES :].T, 2, axis=1)
        converged = rows[descent.UNSETTLED] == 0
        return Solution(values, se, rows[descent.AMPLITUDE], rows[descent.RSS], converged)
