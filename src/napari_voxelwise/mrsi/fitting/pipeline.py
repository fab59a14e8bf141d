"""The steps from raw FIDs to fitted ones, a batch of voxels at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import call
from typing import Any, TypeVar

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.band import band_of, turn
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis, Fitter
from napari_voxelwise.mrsi.fitting.solver import (
    Match,
    SpectralModel,
    SpectralSolution,
    Templates,
    solve,
)
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned, clean
from napari_voxelwise.parallel import Pool, batches, thread_count
from napari_voxelwise.progress import Progress, part

BATCH_SAMPLES = 2**18  # smaller batches hold the GIL for a larger share of the time
CLEANED_AHEAD = 3  # batches a thread
SAMPLES_AT_ONCE = 2**24  # of the cases that are worked on side by side
Result = TypeVar("Result")

_templates = lru_cache(maxsize=8)(Templates)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A batch of voxels after `Pipeline.fit`."""

    fids: Array
    """(v, n) clean and of unit noise, with `shift` removed."""
    shift: Array
    """(v,) ppm. The solution's own shifts are what remains."""
    solution: SpectralSolution


def realign(fids: Array, case: Case, shift: Array, phase: Array | float = 0) -> Array:
    """Move the peaks of `fids` (v, n) down by `shift` ppm, and take away `phase`."""
    time_axis = (2 * np.pi * case.frequency * case.times).astype(np.float32)
    angle = shift.astype(np.float32)[:, None] * time_axis - np.asarray(phase, np.float32)[..., None]
    return fids * turn(angle)


class Pipeline:
    """One fitter, set up for one case. It may be used from several threads.

    `case` is `referenced`, and shifts are relative to that.
    """

    def __init__(self, case: Case, basis: CalibratedBasis, fitter: Fitter) -> None:
        self.case, self.basis = case, basis
        self.model = SpectralModel(fitter)
        self.band = band_of(case, fitter.baseline)
        self.signals = basis.signals(self.band.time_axis)

    @property
    def templates(self) -> Templates:
        return _templates(self.basis, band_of(self.case))

    def match(self, fids: Array) -> Match:
        """The best template for each of `fids` (v, n) from `clean`; the same for every fitter."""
        return self.templates.match(band_of(self.case).observe(fids))

    def fit(self, fids: Array, match: Match, iterations: int) -> Fitted:
        """Align and fit `fids` (v, n) from `clean`."""
        return next(fit_each([self], fids, match, iterations))

    def components(self, parameters: Array, points: Array) -> Array:
        """(v, metabolite, t) fitted signals at the given `points` of `Fitted.fids`."""
        time_axis = self.case.times[points] * self.case.frequency
        signals = self.basis.signals(time_axis, self.case.centre)
        amplitudes = parameters[:, : len(signals), None].astype(np.float32)
        return amplitudes * signals * self.model.envelopes(parameters, time_axis)


def fit_each(
    pipelines: Sequence[Pipeline], fids: Array, match: Match, iterations: int
) -> Iterator[Fitted]:
    """`Pipeline.fit` by several fitters of one case, which share the alignment."""
    fids = realign(fids, pipelines[0].case, match.shift)
    data = {band: band.observe(fids) for band in {each.band for each in pipelines}}
    for each in pipelines:
        model, band = each.model, each.band
        solution = solve(model, each.signals, band, data[band], match.start(model), iterations)
        yield Fitted(fids, match.shift, solution)


def for_batches(
    set_up: Callable[[], Sequence[Pipeline]],
    work: Callable[[Sequence[Pipeline], Array, Cleaned], None],
    case: Case,
    voxels: Array,
    threads: int | None,
    progress: Progress,
    message: str,
) -> Sequence[Pipeline]:
    """Clean runs of the flat indices `voxels`, and give each to `work` with what `set_up` made.

    Setting up takes one thread. The others clean the first runs meanwhile, which is of use unless
    the case's reference turns out to be wrong.
    """
    load_kernels(part(progress, 0, 0))
    runs = voxel_runs(case, voxels)

    def finish(number: int) -> None:
        cleaned = early[number] if number < len(early) else clean(pipelines[0].case, runs[number])
        work(pipelines, runs[number], cleaned)

    with Pool(threads) as pool:
        ahead = runs[: CLEANED_AHEAD * (pool.threads - 1)]
        first: list[Callable[[], Any]] = [set_up, *(partial(clean, case, run) for run in ahead)]
        pipelines: Sequence[Pipeline]
        pipelines, *early = pool.map(call, first, lambda *_: progress(0, message))
        if pipelines[0].case is not case:
            early = []
        # Those already cleaned come last, where short tasks let the threads end together.
        pool.map(finish, range(len(runs))[::-1], progress, message)
    return pipelines


def for_cases(
    work: Callable[[int, int, Progress], Result],
    sizes: Sequence[int],
    threads: int | None,
    progress: Progress,
) -> list[Result]:
    """`work(number, threads, progress)` for cases of `sizes` samples.

    As many as memory allows run side by side, which also shares out what takes only one thread.
    """
    fractions, threads = [0.0] * len(sizes), thread_count(threads)
    at_once = max(min(threads, len(sizes), SAMPLES_AT_ONCE // max(sizes, default=1)), 1)

    def task(number: int) -> Result:
        def step(fraction: float, message: str) -> None:
            fractions[number] = max(fraction, fractions[number])
            progress(sum(fractions) / len(sizes), message)

        result = work(number, threads // at_once, step)
        fractions[number] = 1
        return result

    with Pool(at_once) as pool:
        return pool.map(task, range(len(sizes)))


def load_kernels(progress: Progress) -> None:
    """They would load by themselves, but without saying why the first time takes long."""
    from napari_voxelwise import compiled
    from napari_voxelwise.mrsi.fitting import kernels

    compiled.load(*kernels.MODULES, progress=progress)


def voxel_runs(case: Case, voxels: Array) -> list[Array]:
    """`voxels` (v,) in batches of a size that suits the case's FIDs."""
    size = max(BATCH_SAMPLES // min(case.fids.shape[3], 2**13), 1)
    return [voxels[run] for run in batches(len(voxels), size)]
