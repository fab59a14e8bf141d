"""The settings of a Stan run, and the time and space that it takes."""

import logging
import math
from dataclasses import dataclass
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.ivim.methods.base import setting
from napari_voxelwise.ivim.stan.models import COMPILE_SECONDS, FULL, STEP_1, STEP_2, Model
from napari_voxelwise.parallel import thread_count
from napari_voxelwise.progress import Progress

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
        COMPILE_SECONDS * (not Model.read(name).program.exists())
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
        Model.read(name).compile(progress)


def in_words(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 1.5 * size:
            return f"about {round(seconds / size)} {unit}"
    return f"about {max(10, round(seconds, -1)):.0f} seconds"
