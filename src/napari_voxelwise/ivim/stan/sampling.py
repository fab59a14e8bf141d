"""Sampling a `Problem` in Stan."""

import json
import logging
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.mcmc import START_NOISE, START_SCALE
from napari_voxelwise.ivim.engine.problem import (
    NOISE_FLOOR,
    NOISE_SHAPE,
    RHAT_LIMIT,
    Posterior,
    Prior,
    Problem,
)
from napari_voxelwise.ivim.setting import setting
from napari_voxelwise.ivim.stan import processes
from napari_voxelwise.ivim.stan.installation import find_cmdstan
from napari_voxelwise.ivim.stan.models import COMPILE_SECONDS, FULL, STEP_1, STEP_2, StanModel
from napari_voxelwise.parallel import thread_count
from napari_voxelwise.progress import Progress, part

# The settings of a Stan run, and the time and space that it takes.

# A run that is expected to take longer is announced.
LONG_SECONDS = 30
# Draws are thinned to this many for all voxels and chains together.
MOST_DRAWS = 20_000_000
# That leaves 200 draws of each voxel, after a day or more of sampling.
MOST_VOXELS = 100_000
START_SECONDS = 2
# Seconds of one iteration for each voxel in an ROI of 100, without and with the spatial prior.
ITERATION_SECONDS = {FULL: (3e-5, 0), STEP_1: (1e-5, 4e-5), STEP_2: (2e-5, 6e-5)}


def _stan_setting(*described: Any) -> Any:
    return setting(*described, engine="stan")


@dataclass(frozen=True, kw_only=True)
class StanSettings:
    stan_warm_up: int = _stan_setting(
        1000, "Warm-up", "Discarded iterations of each Stan chain.", 100, 100_000
    )
    stan_iterations: int = _stan_setting(
        1000, "Iterations", "Kept iterations of each Stan chain.", 100, 100_000
    )
    stan_chains: int = _stan_setting(2, "Chains", "The number of Stan chains.", 1, 8)
    stan_acceptance: float = _stan_setting(
        0.8, "Target acceptance", "Stan's adapt_delta. Raise it against divergences.", 0.5, 0.999
    )


def thinning(voxels: int, settings: StanSettings) -> int:
    """Keep one draw in this many, which bounds the files and the memory of a run."""
    if voxels > MOST_VOXELS:
        raise InputError(
            f"Stan takes at most {MOST_VOXELS:,} voxels, and these {voxels:,} would need days. "
            "Fit a smaller ROI, or use the built-in engine."
        )
    return math.ceil(voxels * settings.stan_chains * settings.stan_iterations / MOST_DRAWS) or 1


def models_of(settings: StanSettings) -> tuple[str, ...]:
    """The models of the method that has these settings."""
    return (STEP_1, STEP_2) if hasattr(settings, "b_threshold") else (FULL,)


def estimate_seconds(settings: StanSettings, voxels: int, threads: int | None = None) -> float:
    """Roughly how long a fit with a method's `settings` takes, with any compilation.

    Raises an `InputError` if it could not start, `StanMissing` among them.
    """
    thinning(voxels, settings)
    spatial = getattr(settings, "spatial_weight", 0) > 0
    turns = math.ceil(settings.stan_chains / thread_count(threads))
    iterations = turns * (settings.stan_warm_up + settings.stan_iterations)
    # Trajectories lengthen with the fourth root of the number of parameters.
    size = voxels * (voxels / 100) ** 0.25
    return sum(
        COMPILE_SECONDS * (not StanModel.read(name).program.exists())
        + START_SECONDS
        + iterations * size * ITERATION_SECONDS[name][spatial]
        for name in models_of(settings)
    )


def prepare(settings: StanSettings, voxels: int, threads: int, progress: Progress) -> None:
    """Announce a long fit, and compile: a mistake in step 2 must not show only after step 1."""
    seconds = estimate_seconds(settings, voxels, threads)
    if seconds > LONG_SECONDS:
        # Unless the program has set up logging, this goes to standard error.
        logging.getLogger(__name__).warning("Stan will take %s for this fit.", in_words(seconds))
    for name in models_of(settings):
        StanModel.read(name).compile(progress)


def in_words(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 1.5 * size:
            return f"about {round(seconds / size)} {unit}"
    return f"about {max(10, round(seconds, -1)):.0f} seconds"


NAMES = ("D", "f", "Dstar")
# Rows of the worker's summary of a variable.
MEAN, SD, LOW, HIGH, RHAT, BULK_ESS, TAIL_ESS = range(7)
ITERATION = re.compile(r"Chain \[(\d+)\] Iteration: +(\d+)")
# JSON has no infinity. No diffusivity comes near this.
UNBOUNDED = 1e9
# Stands for the R-hat of a chain that never moved, which has none.
STUCK = 99


def sample(
    problem: Problem,
    settings: StanSettings,
    seed: np.random.SeedSequence,
    threads: int,
    progress: Progress,
) -> Posterior:
    """Run the model that states `problem`. Each chain is a process, `threads` of them at a time."""
    first_step = isinstance(problem.parameters[0], Prior)
    model = StanModel.read(FULL if problem.rate_is_sum else STEP_1 if first_step else STEP_2)
    free = [NAMES[j] for j, given in enumerate(problem.parameters) if isinstance(given, Prior)]
    scales = [f"{name}_scale" for name in free if problem.neighbours is not None]
    thin, cmdstan = thinning(len(problem.curves), settings), find_cmdstan()
    arguments = {
        "program": str(model.compile(part(progress, 0, 0))),
        "names": [*free, "noise", *scales],
        "options": {
            "chains": settings.stan_chains,
            "parallel_chains": min(threads, settings.stan_chains),
            "iter_warmup": settings.stan_warm_up,
            "iter_sampling": settings.stan_iterations,
            "adapt_delta": settings.stan_acceptance,
            "seed": int(seed.generate_state(1)[0] >> 1),
            "thin": thin,
            "refresh": 5,
            "sig_figs": 6,
        },
    }
    with processes.scratch_folder() as folder:
        for name, values in zip(("data", "inits"), stan_inputs(problem), strict=True):
            text = json.dumps(values, default=lambda array: array.tolist())
            (folder / f"{name}.json").write_text(text, "utf-8")
        watch, failure = _watch(settings, progress), f"Stan could not sample {model.name}.stan."
        processes.run_worker("sample", arguments, cmdstan.environment, folder, watch, failure)
        with np.load(folder / "summary.npz") as stored:
            summary = dict(stored)
    made = {"model": model.name, "source": model.digest, "edited": model.is_edited}
    return _posterior(problem, summary, {**made, "cmdstan": cmdstan.version, "thin": thin}, scales)


def stan_inputs(problem: Problem) -> tuple[dict[str, Any], dict[str, Any]]:
    """The models' data, and the chains' start: as in the paper, the prior means."""
    curves, spatial = problem.curves, problem.neighbours is not None
    size = len(curves)
    table = np.empty((size, 0), int) if problem.neighbours is None else problem.neighbours
    data = {
        "N": size,
        "M": len(curves.b_values),
        "b": curves.b_values,
        "signal": curves.mean,
        "count": curves.count,
        "scatter": curves.within_ss.sum(dtype=float),
        "noise_shape": NOISE_SHAPE,
        "noise_floor": NOISE_FLOOR,
        "spatial": int(spatial),
        "weight": problem.spatial_weight,
        "K": table.shape[1],
        "degree": (table >= 0).sum(axis=1),
        "neighbours": np.sort(table + 1, axis=1)[:, ::-1],
    }
    inits: dict[str, Any] = {"noise": START_NOISE}
    names = ("D", "f", "Dsum") if problem.rate_is_sum else NAMES
    for name, given in zip(names, problem.parameters, strict=True):
        if isinstance(given, Prior):
            high = min(given.high, UNBOUNDED)
            data[f"{name}_prior"] = given.mean, given.sd, high, given.scale_shape, given.scale_floor
            inits[name] = np.full(size, given.mean)
            inits[f"{name}_scale"] = [START_SCALE * given.scale_floor] * spatial
        elif isinstance(given, np.ndarray):
            data[name] = given
    return data, inits


def _watch(settings: StanSettings, progress: Progress) -> processes.Watch:
    done: dict[str, int] = {}
    total = settings.stan_chains * (settings.stan_warm_up + settings.stan_iterations)
    # The first iterations, before Stan has learnt the scales, say nothing about the pace.
    paced: list[tuple[float, float]] = []

    def watch(printed: str) -> None:
        for chain, iteration in ITERATION.findall(printed):
            done[chain] = max(done.get(chain, 0), int(iteration))
        fraction, now, message = sum(done.values()) / total, time.monotonic(), "Stan"
        if not paced and fraction > 0.1:
            paced.append((now, fraction))
        if fraction == 1:
            message = "Summarising Stan's draws"
        elif paced and (gained := fraction - paced[0][1]) > 0.02:
            message = f"Stan, {in_words((now - paced[0][0]) * (1 - fraction) / gained)} left"
        progress(fraction, message)

    return watch


def _posterior(
    problem: Problem, summary: Mapping[str, Array], made: dict[str, Any], scales: list[str]
) -> Posterior:
    columns = [j for j, name in enumerate(NAMES) if name in summary]
    rows = np.stack([summary[NAMES[j]] for j in columns], axis=-1)
    rhat = np.fmin(rows[RHAT], STUCK).max(axis=1)
    ess = np.nan_to_num(rows[BULK_ESS:]).min(axis=-1)
    shared = np.hstack([summary[name] for name in ("noise", *scales)])
    mean, sd, low, high = found = np.zeros((4, len(problem.curves), 3), np.float32)
    found[..., columns] = rows[:RHAT]
    diagnostics = {
        **made,
        "noise_sd": float(shared[MEAN, 0]) * problem.curves.scale,
        "spatial_scales": shared[MEAN, 1:].tolist(),
        "median_rhat": float(np.median(rhat)),
        "max_rhat": float(max(rhat.max(), np.fmin(shared[RHAT], STUCK).max())),
        "median_ess": float(np.median(ess[0])),
        "min_ess": float(min(ess[0].min(), np.nan_to_num(shared[BULK_ESS]).min())),
        "min_tail_ess": float(ess[1].min()),
        "divergences": int(summary["divergences"].sum()),
        "max_treedepths": int(summary["max_treedepths"].sum()),
        "not_converged": int((rhat > RHAT_LIMIT).sum()),
    }
    return Posterior(mean, sd, low, high, rhat <= RHAT_LIMIT, diagnostics)


def notes(steps: list[dict[str, Any]]) -> tuple[str, ...]:
    """The diagnostics of a fit's steps, in words."""
    rhat, ess = max(step["max_rhat"] for step in steps), min(step["min_ess"] for step in steps)
    divergences, thin = sum(step["divergences"] for step in steps), steps[0]["thin"]
    said = [
        f"Stan: R-hat at most {rhat:.3f}, effective sample size at least {ess:,.0f}, "
        f"{divergences:,} divergence{'s' * (divergences != 1)}."
    ]
    if rhat == STUCK:
        said = ["Stan's chains are stuck, so do not trust these maps: raise its warm-up."]
    elif rhat > RHAT_LIMIT:
        said.append("Some chains disagree: raise Stan's warm-up and iterations.")
    if divergences:
        said.append("Divergences can bias the maps: raise Stan's target acceptance.")
    if thin > 1:
        said.append(f"One draw in {thin} was kept, to save space.")
    said += [f"An edited {step['model']}.stan was used." for step in steps if step["edited"]]
    return tuple(said)
