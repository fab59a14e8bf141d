"""From files to a folder of results: the steps that `fit`, `compare` and `batch` share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_voxelwise import compiled
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.formats.detect.rois import unused_name
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.export import PLAIN, RECORD, Outputs, export_fit
from napari_voxelwise.ivim.fitting import COMMON_KERNELS, checked_method, fit, kernels_of
from napari_voxelwise.ivim.loading import Source, place_rois, read_scan
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.methods.base import Settings
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD
from napari_voxelwise.ivim.scan import Scan, is_file_name
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, part, silent

QUOTED = re.compile("(?<=“).*(?=”)", re.DOTALL)


@dataclass(frozen=True)
class Loading:
    """How to read a series. `exclude`, `include` and `set_b` number its volumes from 1."""

    bvals: str | None = None
    series: tuple[str, ...] = ()
    exclude: tuple[int, ...] = ()
    include: tuple[int, ...] = ()
    set_b: Mapping[int, float] = field(default_factory=dict)
    register: bool = True
    safe_words: tuple[str, ...] = ()  # see formats.rois.read_rois

    def scan(self, source: Source, progress: Progress = silent) -> Scan:
        scan = read_scan(source, self.bvals, progress, self.series)
        numbers = range(1, len(scan.b_values) + 1)
        for number in (*self.exclude, *self.include, *self.set_b):
            if number not in numbers:
                raise InputError(f"There is no volume {number}: they run from 1 to {numbers[-1]}.")
        b_values = [self.set_b.get(number, scan.b_values[number - 1]) for number in numbers]
        include = [
            (scan.include[number - 1] or number in self.include) and number not in self.exclude
            for number in numbers
        ]
        return scan.corrected(b_values, include)

    def load(
        self,
        source: Source,
        masks: Sequence[Path] = (),
        threads: int | None = None,
        progress: Progress = silent,
        rename: Callable[[str], str] = str,
        kernels: Sequence[str] = COMMON_KERNELS,
    ) -> tuple[Series, list[Roi]]:
        """The corrected series and the ROIs of every mask; notes on both are the series'.

        `rename` changes each ROI's name, also where a note quotes it. `kernels` are those
        that will be needed next: at their first use, they are compiled meanwhile.
        """
        series, rois = self.placed(self.scan(source, part(progress, 0, 0.5)).series, masks, rename)
        compiled.begin(*motion.KERNELS, *kernels)
        if self.register:
            return motion.correct(series, threads, part(progress, 0.5, 1)), rois
        return motion.uncorrected(series, motion.estimate(series, threads, quick=True)), rois

    def placed(
        self, series: Series, masks: Sequence[Path], rename: Callable[[str], str] = str
    ) -> tuple[Series, list[Roi]]:
        """The series with notes on the masks, and their ROIs on its grid."""
        rois: list[Roi] = []
        for mask in masks:
            placed = place_rois(mask, series, self.safe_words)
            notes = [QUOTED.sub(lambda name: rename(name[0]), note) for note in placed.notes]
            series = replace(series, notes=(*series.notes, *notes))
            for roi in placed.rois:
                name = unused_name(rename(roi.name), [each.name for each in rois])
                rois.append(replace(roi, name=name))
        return series, rois


@dataclass(frozen=True)
class Job:
    """All that decides a folder of results, but for the files that it is made from."""

    loading: Loading = field(default_factory=Loading)
    method: str = DEFAULT_METHOD
    settings: Settings | None = None
    engine: str = "native"
    seed: int = 0
    outputs: Outputs = PLAIN
    model: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", self.outputs.of_model(self.model))

    def portable(self) -> "Job":
        """The same job, meaning the same in any working folder."""
        bvals = self.loading.bvals
        if bvals and is_file_name(bvals):
            return replace(self, loading=replace(self.loading, bvals=str(Path(bvals).absolute())))
        return self

    def run(
        self,
        source: Source,
        masks: Sequence[Path],
        folder: Path,
        threads: int | None = None,
        overwrite: bool = False,
        progress: Progress = silent,
        rename: Callable[[str], str] = str,
    ) -> Maps:
        inputs = source, *masks, self.loading.bvals
        with protecting(*inputs):
            names = (RECORD, "rois.nii.gz", "rois.csv")
            refuse_existing([folder / self.outputs.name(name) for name in names], overwrite)
        kernels = kernels_of(*checked_method(self.method, self.model, self.engine))
        reading = part(progress, 0, 0.15)
        series, rois = self.loading.load(source, masks, threads, reading, rename, kernels)
        self.outputs.check(series)
        fitting, writing = part(progress, 0.15, 0.9), part(progress, 0.9, 1)
        mask = fit_mask(rois)
        maps = fit(
            series,
            self.method,
            mask,
            self.seed,
            threads,
            self.engine,
            self.settings,
            fitting,
            self.model,
        )
        with protecting(*inputs):
            export_fit(folder, series, maps, rois, self.outputs, overwrite, writing)
        return maps


def fit_mask(rois: Sequence[Roi]) -> Array | None:
    """Their union; None, which fits the body, if there are none."""
    return np.any([roi.mask for roi in rois], axis=0) if rois else None
