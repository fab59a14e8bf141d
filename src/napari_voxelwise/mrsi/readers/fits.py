"""The calibrations and fits of a study's cases, each worked out once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_voxelwise import __version__
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case, Quantification
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis
from napari_voxelwise.mrsi.quantification import quantify_each
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.parallel import Pool, thread_count
from napari_voxelwise.progress import Progress, part, silent

# Stored fits and models are used again only if they carry this. Raise the revision whenever
# processing gives other results.
MADE_BY = {"version": __version__, "revision": 2}
LARGEST_SHARED = 2**23  # samples of a case that is small enough to be one thread's task
Maps = dict[str, dict[str, Array]]


def is_current(settings: dict[str, Any]) -> bool:
    return MADE_BY.items() <= settings.items()


class StudyFits:
    """For the fitters `methods`. A study's FIDs never change, so its current runs still hold."""

    def __init__(self, study: Study, methods: Sequence[str], threads: int | None) -> None:
        self._study, self._threads = study, thread_count(threads)
        runs = (run for run in study.runs().values() if "fits" in run.settings)
        self._stored = {run.settings["method"]: run for run in runs if is_current(run.settings)}
        self._fitted: dict[str, dict[str, Quantification]] = {}
        self._bases = {
            name: CalibratedBasis.from_record(record["protocol"])
            for run in self._stored.values()
            for name, record in run.settings["fits"].items()
        }
        whole = [
            m
            for m, run in self._stored.items()
            if set(run.settings["fits"]) >= set(study.cases) and not study.amended_since(run)
        ]
        self._missing = [method for method in methods if method not in whole]

    def basis(self, name: str, case: Case | None = None) -> CalibratedBasis:
        """Of the case called `name`, which is loaded if need be."""
        if name not in self._bases:
            basis = calibrate(case or self._study.case(name))
            self._bases[name] = replace(basis, cause=self._study.verdict(name).cause or basis.cause)
        return self._bases[name]

    def of(self, method: str, progress: Progress) -> tuple[Maps, dict[str, Any]]:
        """Each case's maps and record. The first call fits by all the missing methods at once."""
        if method not in self._missing:
            run = self._stored[method]
            maps = {name: self._study.run_maps(run.reader, name) for name in self._study.cases}
            return maps, run.settings["fits"]
        self._fitted = self._fitted or self._fit_all(progress)
        fits = {name: by_method[method] for name, by_method in self._fitted.items()}
        return {name: dict(fit) for name, fit in fits.items()}, {n: fits[n].record for n in fits}

    def _fit_all(self, progress: Progress) -> dict[str, dict[str, Quantification]]:
        """Small cases go one to a thread, which also shares out their calibrations."""
        names, fitted = list(self._study.cases), {}
        waiting: list[tuple[str, Case]] = []

        def fit(name: str, case: Case, threads: int, step: Progress) -> None:
            pool, basis = self._study.cases[name].pool, self.basis(name, case)
            fitted[name] = quantify_each(case, self._missing, threads, step, pool, basis)

        with Pool(self._threads) as threads:
            for number, name in enumerate(names):
                step = part(progress, len(fitted) / len(names), (number + 1) / len(names))
                step(0, "Fitting spectra")
                case = self._study.case(name)
                if case.fids.size > LARGEST_SHARED or len(names) == 1:
                    fit(name, case, self._threads, step)
                else:
                    waiting.append((name, case))
                if len(waiting) == self._threads or name == names[-1]:
                    threads.map(lambda task: fit(*task, 1, silent), waiting)
                    waiting = []
        return {name: fitted[name] for name in names}
