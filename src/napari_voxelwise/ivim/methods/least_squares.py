"""adc, lsq-full and lsq-seg: each voxel by itself, by bounded least squares."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.ivim.engine.curves import BATCH, Curves
from napari_voxelwise.ivim.engine.least_squares import Bounds, Solution, Solver
from napari_voxelwise.ivim.methods.b_values import from_threshold
from napari_voxelwise.ivim.methods.base import (
    DIFFUSIVITY,
    Estimate,
    Method,
    Run,
    SegmentedSettings,
    Settings,
    combine_flags,
    setting,
    unidentified,
)
from napari_voxelwise.parallel import batches


@dataclass(frozen=True, kw_only=True)
class AdcSettings(Settings):
    d_min: float = setting(0.045e-3, "Lowest D", "Lower bound of D.", 0, 0.1, **DIFFUSIVITY)
    d_max: float = setting(18e-3, "Highest D", "Upper bound of D.", 0, 0.1, **DIFFUSIVITY)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, low, high in zip(
            ("D", "f", "D*"), self.bounds.low, self.bounds.high, strict=True
        ):
            if low >= high:
                raise InputError(f"The lower bound of {name} must be below its upper bound.")

    @property
    def bounds(self) -> Bounds:
        return Bounds((self.d_min, -np.inf, -np.inf), (self.d_max, np.inf, np.inf))


@dataclass(frozen=True, kw_only=True)
class FullSettings(AdcSettings):
    f_min: float = setting(0.0005, "Lowest f", "Lower bound of f.")
    f_max: float = setting(0.9995, "Highest f", "Upper bound of f.")
    d_star_min: float = setting(0.34e-3, "Lowest D*", "Lower bound of D*.", 1e-5, 5, **DIFFUSIVITY)
    d_star_max: float = setting(1.0, "Highest D*", "Upper bound of D*.", 1e-5, 5, **DIFFUSIVITY)

    @property
    def bounds(self) -> Bounds:
        return Bounds(
            (self.d_min, self.f_min, self.d_star_min), (self.d_max, self.f_max, self.d_star_max)
        )


@dataclass(frozen=True, kw_only=True)
class SegSettings(FullSettings, SegmentedSettings):
    pass


def _fit_adc(curves: Curves, settings: AdcSettings, run: Run) -> Estimate:
    return _fit(curves, Solver.exponential, settings.bounds, run, perfusion=False)


def _fit_full(curves: Curves, settings: FullSettings, run: Run) -> Estimate:
    return _fit(curves, Solver.full, settings.bounds, run)


def _fit_segmented(curves: Curves, settings: SegSettings, run: Run) -> Estimate:
    high_b = from_threshold(curves.b_values, settings.b_threshold)
    return _fit(
        curves, lambda solver, bounds: solver.segmented(bounds, high_b), settings.bounds, run
    )


def _fit(
    curves: Curves,
    solve: Callable[[Solver, Bounds], Solution],
    bounds: Bounds,
    run: Run,
    perfusion: bool = True,
) -> Estimate:
    estimate = Estimate(np.empty((3, len(curves)), np.float32).T, np.empty(len(curves), np.uint8))
    low, high = (np.array([bounds.low, bounds.high]) * [[1.0001], [0.9999]]).astype(np.float32)

    def fit_batch(batch: slice) -> None:
        part = curves.of(batch)
        found = solve(Solver(part), bounds)
        at_bound = np.logical_or.reduce((found.values <= low) | (found.values >= high), axis=1)
        vague = np.zeros(len(part), bool)
        if perfusion:
            spare = np.einsum("nm->n", part.count).astype(np.float32) - 4
            noise = np.sqrt((found.squares + part.scatter.sum(axis=1)) / np.maximum(spare, 1))
            vague = unidentified(found.values, noise * found.f_spread, noise * found.d_star_spread)
        estimate.values[batch] = found.values
        estimate.flags[batch] = combine_flags(at_bound, vague, found.converged)

    run.pool.map(fit_batch, batches(len(curves), BATCH), run.progress, "Fitting")
    return estimate


ADC = Method(
    "adc",
    "One exponential: a single diffusion map, from as few as two b-values.",
    AdcSettings,
    _fit_adc,
    parameters=("D",),
)
LSQ_FULL = Method(
    "lsq-full",
    "Least squares of all parameters at once: no prior, and the noisiest maps.",
    FullSettings,
    _fit_full,
)
LSQ_SEG = Method(
    "lsq-seg",
    "Least squares in two steps, D from the high b-values first: the most widely used method.",
    SegSettings,
    _fit_segmented,
)
