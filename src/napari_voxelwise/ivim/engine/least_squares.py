"""Least-squares fits of many curves at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.curves import Curves
from napari_voxelwise.ivim.engine import blocks, descent
from napari_voxelwise.ivim.engine.blocks import TO_ENGINE, UNIT
from napari_voxelwise.ivim.engine.likelihood import INSTANT

SCOUTING_STEPS = 4
FINAL_STEPS = 60
# (D as a multiple of the ADC, f, D* in 0.001 mm2/s), one in each basin of the sum of squares: slow,
# usual and instant perfusion, and a curve that is mostly one exponential over a floor.
FULL_STARTS = ((0.75, 0.15, 6), (0.85, 0.1, 30), (0.9, 0.05, 250), (0.1, 0.8, 1.5))
PERFUSION_STARTS = FULL_STARTS[:3]


@dataclass(frozen=True)
class Bounds:
    """Of (D, f, D*), in mm2/s."""

    low: tuple[float, float, float]
    high: tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` (n, 3) are D, f and D* in mm2/s; the rest are (n,) in the curves' units.

    `f_spread` and `d_star_spread` are standard errors for noise of SD 1.
    """

    values: Array
    amplitude: Array
    squares: Array
    converged: Array
    f_spread: Array
    d_star_spread: Array


class Solver:
    """Fits one batch of curves on the calling thread. Points are blocks in the engine's units."""

    def __init__(self, curves: Curves) -> None:
        self._size = len(curves)
        self._b_values = (curves.b_values / UNIT).astype(np.float32)
        self._mean, self._count = blocks.pack(curves.mean), blocks.pack(curves.count)

    def exponential(self, bounds: Bounds) -> Solution:
        """One exponential: f is 0."""
        return self._solution(self._exponential(bounds))

    def segmented(self, bounds: Bounds, high_b: Array) -> Solution:
        """D from the b-values where `high_b` is true, then f and D* from all."""
        d = self._exponential(bounds, int(np.argmax(high_b)))[:, 0]
        starts = [(d, f, d_star) for _, f, d_star in PERFUSION_STARTS]
        return self._solution(self._best(starts, (False, True, True), bounds))

    def full(self, bounds: Bounds) -> Solution:
        adc = self._exponential(bounds, steps=2)[:, 0]
        starts = [(share * adc, f, d_star) for share, f, d_star in FULL_STARTS]
        return self._solution(self._best(starts, (True, True, True), bounds))

    def evaluate(self, values: Array) -> Solution:
        """The best amplitude and its sum of squares at `values` (n, 3)."""
        point = blocks.pack(values * TO_ENGINE)
        anywhere = Bounds((-np.inf,) * 3, (np.inf,) * 3)
        return self._solution(self._best([point.transpose(1, 0, 2)], (False,) * 3, anywhere, 0))

    def _exponential(self, bounds: Bounds, first: int = 0, steps: int = FINAL_STEPS) -> Array:
        one_rate = Bounds((bounds.low[0], 0, INSTANT), (bounds.high[0], 0, INSTANT))
        return self._best([(1, 0, 0)], (True, False, False), one_rate, steps, first)

    def _best(
        self,
        starts: Sequence[Any],
        free: tuple[bool, ...],
        bounds: Bounds,
        steps: int = FINAL_STEPS,
        first: int = 0,
    ) -> Array:
        """Take a few steps from each start, then follow the best. Uses b-values from `first`."""
        b_values = self._b_values[first:]
        mean, count = (np.ascontiguousarray(a[:, first:]) for a in (self._mean, self._count))
        low, high = (np.array(side, np.float32) * TO_ENGINE for side in (bounds.low, bounds.high))
        result = blocks.full(len(mean), descent.ROWS, np.inf)
        point = blocks.empty(len(mean), 3)

        def descend(steps: int) -> None:
            descent.descend(b_values, mean, count, point, np.array(free), low, high, steps, result)

        for start in starts:
            for row in range(3):
                point[:, row] = np.clip(start[row], low[row], high[row])
            if len(starts) > 1:
                descend(SCOUTING_STEPS)
        if len(starts) > 1:
            point[:] = result[:, :3]
            result[:, descent.SQUARES] = np.inf
        descend(steps)
        return result

    def _solution(self, result: Array) -> Solution:
        rows = result.transpose(1, 0, 2).reshape(descent.ROWS, -1)[:, : self._size]
        return Solution(
            (rows[:3] / TO_ENGINE[:, None]).T,
            rows[descent.AMPLITUDE],
            rows[descent.SQUARES],
            rows[descent.UNSETTLED] == 0,
            rows[descent.F_SPREAD],
            rows[descent.RATE_SPREAD] / UNIT,
        )
