"""gauss-full, gauss-seg and car: the posterior means of Lanzarone et al.'s models."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import mcmc
from napari_voxelwise.ivim.engine.curves import BATCH, Curves
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.engine.noise import voxel_sd
from napari_voxelwise.ivim.engine.problem import Posterior, Prior, Problem, neighbour_table
from napari_voxelwise.ivim.methods.b_values import from_threshold
from napari_voxelwise.ivim.methods.base import (
    DIFFUSIVITY,
    Estimate,
    Method,
    Run,
    SegmentedSettings,
    Settings,
)
from napari_voxelwise.ivim.methods.least_squares import FullSettings
from napari_voxelwise.ivim.setting import setting
from napari_voxelwise.ivim.stan import sampling
from napari_voxelwise.parallel import batches
from napari_voxelwise.progress import part

# The paper's Gamma shapes for the spatial scales of D, f and D*. The floors are ours: without them
# the scales drift to zero, and the maps depend on the length of the chain.
SCALE_SHAPES = (1e-3, 0.25, 10e-3)
SCALE_FLOORS = (1e-4, 0.02, 5e-3)
# A posterior that keeps half the variance of the prior, whose truncation leaves 0.8 of its SD.
MOSTLY_PRIOR = 0.8 * 0.5**0.5
# A prior that holds an estimate this many standard errors from the data's own has decided it.
OVERRULED = 3
SUMMARIES = ("mean", "sd", "low", "high")


def _warm_up(sweeps: int) -> int:
    words = "Discarded sweeps of each built-in chain."
    return setting(sweeps, "Warm-up", words, 60, 100_000, engine="native")


def _iterations(sweeps: int) -> int:
    words = "Kept sweeps of each built-in chain."
    return setting(sweeps, "Iterations", words, 160, 100_000, engine="native")


@dataclass(frozen=True, kw_only=True)
class GaussSettings(sampling.StanSettings, Settings):
    prior_d: float = setting(1e-3, "Prior D", "Prior mean of D.", 1e-5, 0.02, **DIFFUSIVITY)
    prior_f: float = setting(0.1, "Prior f", "Prior mean of f.", 0.001, 1)
    prior_d_star: float = setting(10e-3, "Prior D*", "Prior mean of D*.", 1e-4, 1, **DIFFUSIVITY)
    prior_width: float = setting(1.0, "Prior width", "The SD divided by the mean.", 0.01, 100)
    f_cap: float = setting(0.5, "Highest f", "The prior of f ends here.", 0.01, 1)
    centre_priors: bool = setting(
        False,
        "Centre priors on the ROI",
        "Take the prior means from a least-squares fit of the fitted voxels' mean signal.",
    )
    warm_up: int = _warm_up(180)
    iterations: int = _iterations(320)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior_f >= self.f_cap:
            raise InputError("The prior mean of f must be below the highest f.")


@dataclass(frozen=True, kw_only=True)
class GaussSegSettings(GaussSettings, SegmentedSettings):
    warm_up: int = _warm_up(120)


@dataclass(frozen=True, kw_only=True)
class CarSettings(GaussSegSettings):
    warm_up: int = _warm_up(180)
    iterations: int = _iterations(800)
    spatial_weight: float = setting(
        0.75, "Spatial weight", "Weight of the neighbours' part of the prior.", 0, 0.999
    )


def _fit_full(curves: Curves, settings: GaussSettings, run: Run) -> Estimate:
    _prepare(curves, settings, run)
    priors = _priors(curves, settings, rate_is_sum=True)
    posterior = _sample(Problem(curves, priors), settings, run, 0, "Sampling")
    return _estimate(posterior, curves, priors, run, _notes([posterior], settings, run))


def fit_in_steps(
    curves: Curves,
    settings: GaussSegSettings,
    run: Run,
    neighbours: Array | None = None,
    spatial_weight: float = 0.0,
    loners: Array | None = None,
) -> Estimate:
    """D from b = 0 and the high b-values, then f and D* from all with D at its posterior mean.

    `loners` (n,) marks whole parts of the graph that lose their links, in `neighbours` itself,
    for the second step.
    """
    _prepare(curves, settings, run)
    d, f, d_star = _priors(curves, settings)
    graph = Problem(curves, (), neighbours if spatial_weight else None, spatial_weight)
    used = (curves.b_values == 0) | from_threshold(curves.b_values, settings.b_threshold)
    # Without b = 0, the amplitude takes the place of S0 (1 - f).
    first_f = f if curves.b_values[0] == 0 else 0.0
    first = _sample(
        replace(graph, curves=curves.at(used), parameters=(d, first_f, math.inf)),
        settings,
        replace(run, progress=part(run.progress, 0, 0.3)),
        1,
        "Sampling D",
    )
    if loners is not None and graph.neighbours is not None:
        graph.neighbours[loners] = -1
    # Large volumes have no memory to spare for the first f.
    first = replace(first, **{name: getattr(first, name)[:, :1].copy() for name in SUMMARIES})
    second = _sample(
        replace(graph, parameters=(first.mean[:, 0], f, d_star)),
        settings,
        replace(run, progress=part(run.progress, 0.3, 1)),
        2,
        "Sampling f and D*",
    )
    for name in SUMMARIES:
        getattr(second, name)[:, 0] = getattr(first, name)[:, 0]
    diagnostics = {"step_1": first.diagnostics, "step_2": second.diagnostics}
    both = replace(second, converged=first.converged & second.converged, diagnostics=diagnostics)
    return _estimate(both, curves, (d, f, d_star), run, _notes([first, second], settings, run))


def _fit_car(curves: Curves, settings: CarSettings, run: Run) -> Estimate:
    return fit_in_steps(curves, settings, run, neighbour_table(curves), settings.spatial_weight)


def _priors(
    curves: Curves, settings: GaussSettings, rate_is_sum: bool = False
) -> tuple[Prior, ...]:
    d, f, d_star = settings.prior_d, settings.prior_f, settings.prior_d_star
    if settings.centre_priors:
        bounds = FullSettings(f_min=0.005, f_max=0.9 * settings.f_cap).bounds()
        d, f, d_star = Solver(curves.pooled()).full(bounds).values[0].tolist()
    means, highs = (d, f, d_star + d * rate_is_sum), (math.inf, settings.f_cap, math.inf)
    return tuple(
        Prior(mean, mean * settings.prior_width, high, shape, floor)
        for mean, high, shape, floor in zip(means, highs, SCALE_SHAPES, SCALE_FLOORS, strict=True)
    )


def _sample(
    problem: Problem, settings: GaussSettings, run: Run, step: int, message: str
) -> Posterior:
    seed = np.random.SeedSequence([run.seed, step])
    if run.engine == "stan":
        prefix = f"Step {step} of 2: " if step else ""
        return sampling.sample(
            problem,
            settings,
            seed,
            run.pool.threads,
            lambda fraction, words: run.progress(fraction, prefix + words),
        )
    # The first step is nearly Gaussian, and mixes at least twice as fast as the others.
    shorter = 2 if step == 1 else 1
    return mcmc.sample(
        problem,
        settings.warm_up // shorter,
        settings.iterations // shorter,
        seed,
        run.pool,
        lambda fraction, _: run.progress(fraction, message),
    )


def _prepare(curves: Curves, settings: GaussSettings, run: Run) -> None:
    if run.engine == "stan":
        sampling.prepare(settings, len(curves), run.pool.threads, part(run.progress, 0, 0))


def _notes(steps: list[Posterior], settings: GaussSettings, run: Run) -> tuple[str, ...]:
    unused = tuple(
        f"The setting {item.name} belongs to the other engine, and was not used."
        for item in fields(settings)
        if item.metadata.get("engine", run.engine) != run.engine
        and getattr(settings, item.name) != item.default
    )
    if run.engine == "stan":
        return sampling.notes([step.diagnostics for step in steps]) + unused
    return unused


def _estimate(
    posterior: Posterior,
    curves: Curves,
    priors: tuple[Prior, ...],
    run: Run,
    notes: tuple[str, ...],
) -> Estimate:
    centre, width, cap = np.array([(prior.mean, prior.sd, prior.high) for prior in priors]).T
    at_bound, undetermined = np.empty((2, *posterior.mean.shape), bool)

    def judge(batch: slice) -> None:
        mean, sd, part = posterior.mean[batch], posterior.sd[batch], curves.of(batch)
        free = Solver(part).full()
        margin = OVERRULED * voxel_sd(part, free, 0).clip(run.noise_sd) * free.se
        # Neighbours can carry an estimate far beyond the prior, whose width is then no measure.
        reach = np.maximum(mean / (centre + 2 * width), 1)
        capped = (posterior.high[batch] > 0.99 * cap) | (free.values - margin > cap)
        at_bound[batch] = capped | (mean <= 0)
        undetermined[batch] = (
            run.model.undetermined(mean, sd, part.b_values)
            | (sd > MOSTLY_PRIOR * width * reach)
            | (abs(free.values - mean) > margin + OVERRULED * sd)
        )

    run.pool.map(judge, batches(len(curves), BATCH))
    limits = posterior.low, posterior.high
    flags = posterior.converged, at_bound, undetermined
    return Estimate(posterior.mean, *flags, *limits, diagnostics=posterior.diagnostics, notes=notes)


GAUSS_FULL = Method(
    "gauss-full",
    "Bayesian, all parameters at once: steadier than least squares, but D* leans to its prior.",
    GaussSettings,
    _fit_full,
    kernels=mcmc.KERNELS,
    engines=("native", "stan"),
    intervals=True,
)
GAUSS_SEG = replace(
    GAUSS_FULL,
    name="gauss-seg",
    summary="Bayesian in two steps, D first: each voxel by itself, with D* leaning to its prior.",
    settings=GaussSegSettings,
    fit=fit_in_steps,
)
CAR = replace(
    GAUSS_FULL,
    name="car",
    summary="Bayesian with help from neighbouring voxels: smooth maps, but blurred borders.",
    settings=CarSettings,
    fit=_fit_car,
)
