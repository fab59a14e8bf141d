"""The fits of a study's cases, each worked out once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Quantification
from napari_voxelwise.mrsi.fitting.pipeline import for_cases
from napari_voxelwise.mrsi.quantification import quantify_each
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.progress import Progress, part

Maps = dict[str, dict[str, Array]]
Result = TypeVar("Result")


def by_case(
    work: Callable[[str, int, Progress], Result],
    study: Study,
    names: Sequence[str],
    threads: int | None,
    progress: Progress,
) -> dict[str, Result]:
    """`for_cases`, for some cases of a study."""
    sizes = [study.cases[name].pool.size * study.acquisition(name).fids.size for name in names]
    results = for_cases(lambda number, *rest: work(names[number], *rest), sizes, threads, progress)
    return dict(zip(names, results, strict=True))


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
        def fit(name: str, threads: int, step: Progress) -> dict[str, Quantification]:
            basis, pool = study.basis(name, part(step, 0, 0)), study.cases[name].pool
            return quantify_each(study.case(name), self._missing, threads, step, pool, basis)

        study = self._study
        return by_case(fit, study, list(study.cases), self._threads, progress)
