"""The fits of a study's cases, each worked out once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Quantification
from napari_voxelwise.mrsi.fitting.pipeline import load_kernels
from napari_voxelwise.mrsi.quantification import quantify_each
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

LARGEST_SHARED = 2**23  # samples of a case that is small enough to be one thread's task
Maps = dict[str, dict[str, Array]]
Result = TypeVar("Result")


def for_cases(
    study: Study,
    names: Sequence[str],
    work: Callable[[str, int | None, Progress], Result],
    threads: int | None,
    progress: Progress,
    message: str,
) -> dict[str, Result]:
    """`work(name, threads, progress)` for each case. Small ones run side by side."""
    progress(0, message)
    sizes = {
        name: study.cases[name].pool.size * study.acquisition(name).fids.size for name in names
    }
    small = [name for name in names if sizes[name] <= LARGEST_SHARED and len(names) > 1]
    with Pool(threads) as pool:
        step = part(progress, 0, len(small) / max(len(names), 1))
        found = pool.map(lambda name: work(name, 1, silent), small, step, message)
    results = dict(zip(small, found, strict=True))
    for name in names:
        if name not in results:
            step = part(progress, len(results) / len(names), (len(results) + 1) / len(names))
            results[name] = work(name, threads, step)
    return {name: results[name] for name in names}


class StudyFits:
    """For the fitters `methods`. A study's FIDs never change, so its current runs still hold."""

    def __init__(self, study: Study, methods: Sequence[str], threads: int | None) -> None:
        self._study, self._threads = study, threads
        runs = (run for run in study.runs().values() if "fits" in run.settings)
        self._stored = {run.settings["method"]: run for run in runs if run.is_current}
        self._fitted: dict[str, dict[str, Quantification]] = {}
        whole = [
            m
            for m, run in self._stored.items()
            if set(run.settings["fits"]) >= set(study.cases) and not study.amended_since(run)
        ]
        self._missing = [method for method in methods if method not in whole]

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
        def fit(name: str, threads: int | None, step: Progress) -> dict[str, Quantification]:
            basis, pool = study.basis(name), study.cases[name].pool
            return quantify_each(study.case(name), self._missing, threads, step, pool, basis)

        study = self._study
        load_kernels(part(progress, 0, 0))
        return for_cases(study, list(study.cases), fit, self._threads, progress, "Fitting spectra")
