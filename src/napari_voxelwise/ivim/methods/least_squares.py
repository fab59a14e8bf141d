"""adc, lsq-full and lsq-seg: each voxel by itself, by bounded least squares."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import BATCH, Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.engine.noise import voxel_sd
from napari_voxelwise.ivim.methods.b_values import from_threshold
from napari_voxelwise.ivim.methods.base import (
    DIFFUSIVITY,
    Estimate,
    Method,
    Run,
    SegmentedSettings,
    Settings,
)
from napari_voxelwise.ivim.models import IVIM, SignalModel
from napari_voxelwise.ivim.setting import setting

D, F, D_STAR = IVIM.estimated
# How the settings that bound a parameter start.
PREFIXES = {"D": "d", "f": "f", "Dstar": "d_star", "Dstar1": "d_star", "Dstar2": "d_star"}


@dataclass(frozen=True, kw_only=True)
class AdcSettings(Settings):
    d_min: float = setting(D.low, "Lowest D", "Lower bound of D.", 0, 0.1, **DIFFUSIVITY)
    d_max: float = setting(D.high, "Highest D", "Upper bound of D.", 0, 0.1, **DIFFUSIVITY)

    def __post_init__(self) -> None:
        super().__post_init__()
        for parameter, low, high in zip(IVIM.estimated, *self.bounds(), strict=True):
            if low >= high:
                raise InputError(
                    f"The lower bound of {parameter.label} must be below its upper bound."
                )

    def bounds(self, model: SignalModel = IVIM) -> Array:
        """The lowest and highest values (2, p): the model's own, where no setting gives them."""
        return np.array(
            [
                (
                    getattr(self, f"{PREFIXES.get(parameter.name)}_min", parameter.low),
                    getattr(self, f"{PREFIXES.get(parameter.name)}_max", parameter.high),
                )
                for parameter in model.estimated
            ]
        ).T


@dataclass(frozen=True, kw_only=True)
class FullSettings(AdcSettings):
    f_min: float = setting(F.low, "Lowest f", "Lower bound of f.", needs="f")
    f_max: float = setting(F.high, "Highest f", "Upper bound of f.", needs="f")
    d_star_min: float = setting(
        D_STAR.low, "Lowest D*", "Lower bound of D*.", 1e-5, 5, needs="f", **DIFFUSIVITY
    )
    d_star_max: float = setting(
        D_STAR.high, "Highest D*", "Upper bound of D*.", 1e-5, 5, needs="f", **DIFFUSIVITY
    )
    ignore_floor: bool = setting(
        False,
        "Ignore the noise floor",
        "Fit the plain equation at high b, as most other tools do.",
        needs="K alpha",
    )

    @property
    def allow_for_floor(self) -> bool:
        return not self.ignore_floor


@dataclass(frozen=True, kw_only=True)
class SegSettings(FullSettings, SegmentedSettings):
    pass


def _fit(curves: Curves, settings: AdcSettings, run: Run) -> Estimate:
    model, size = run.model, len(curves)
    bounds, shape = settings.bounds(model), (len(model.estimated), size)
    low, high = (bounds * [[1.0001], [0.9999]]).astype(np.float32)
    values, at_bound, undetermined = (np.empty(shape, kind).T for kind in (np.float32, bool, bool))
    (amplitude, rss), converged = np.empty((2, size), np.float32), np.empty(size, bool)
    high_b, notes = None, []
    if isinstance(settings, SegSettings) and model.tissue:
        high_b = from_threshold(curves.b_values, settings.b_threshold)
    elif isinstance(settings, SegSettings):
        notes.append(
            f"The {model.label} model has no perfusion term, so it was fitted in one step."
        )

    def fit_batch(batch: slice) -> None:
        part = curves.of(batch)
        solver = Solver(part, model, run.floor_sd)
        found = solver.full(bounds) if high_b is None else solver.segmented(high_b, bounds)
        se = voxel_sd(part, found, run.noise_sd) * found.se
        values[batch], converged[batch] = found.values, found.converged
        amplitude[batch], rss[batch] = found.amplitude, found.rss
        at_bound[batch] = (found.values <= low) | (found.values >= high)
        undetermined[batch] = model.undetermined(found.values, se, part.b_values)

    run.pool.map(fit_batch, run.pool.batches(size, BATCH), run.progress, "Fitting")
    return Estimate(
        values, converged, at_bound, undetermined, notes=tuple(notes), amplitude=amplitude, rss=rss
    )


ADC = Method(
    "adc",
    "One exponential: a single diffusion map, from as few as two b-values.",
    AdcSettings,
    _fit,
    models=("adc",),
)
LSQ_FULL = Method(
    "lsq-full",
    "Least squares of all parameters at once: no prior, and the noisiest maps.",
    FullSettings,
    _fit,
    models=(),
)
LSQ_SEG = Method(
    "lsq-seg",
    "Least squares in two steps, D from the high b-values first: the most widely used method.",
    SegSettings,
    _fit,
    models=(),
)
