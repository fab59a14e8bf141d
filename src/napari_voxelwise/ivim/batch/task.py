"""One visit's part of a batch."""

import csv
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_type_hints

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.records import Candidate
from napari_voxelwise.formats.detect.series import SeveralSeries
from napari_voxelwise.formats.tables import FORMULA_STARTS
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import loading
from napari_voxelwise.ivim.batch.changes import Changes
from napari_voxelwise.ivim.batch.identity import Coder, Label
from napari_voxelwise.ivim.batch.visit import AMBIGUOUS, AmbiguousMask, Refusal, Visit, check_masks
from napari_voxelwise.ivim.export import RECORD, read_record
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.statistics import COLUMNS, RoiRow
from napari_voxelwise.progress import Progress, part, silent

FITTED, UNCHANGED, FAILED, PLANNED = "fitted", "unchanged", "failed", "to be fitted"
NO_MASK = "No file matches the pattern for masks."
# A cause may quote a file's name or header. The tables get only these.
SUMMARIES = {
    AmbiguousMask: AMBIGUOUS,
    loading.MissingBValues: "No b-values were found for the series.",
    SeveralSeries: "There are several series, and none was chosen.",
}


@dataclass(frozen=True)
class Outcome:
    """`label`, `notes` and `rows` (those of rois.csv) name nobody. The other fields may.

    `detail` is the cause of a failure, or the series that a dry run chose. `codes` says what those
    in the ROIs' names stand for.
    """

    visit: Visit
    label: Label
    status: str
    notes: tuple[str, ...] = ()
    rows: tuple[tuple[object, ...], ...] = ()
    detail: str = ""
    codes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """Complete in itself, so that it can be sent to a cluster. `codes` are those in the key."""

    visit: Visit
    label: Label
    job: Job
    folder: Path
    coder: Coder
    codes: frozenset[str]
    threads: int | None
    redo: bool
    needs_mask: bool

    def __call__(self, progress: Progress = silent, dry_run: bool = False) -> Outcome:
        """With `dry_run`, the series is chosen and its masks checked, but nothing is written."""
        visit, coder = self.visit, replace(self.coder)
        if visit.problem or (self.needs_mask and not visit.masks):
            summary, cause = visit.problem or Refusal(NO_MASK, NO_MASK)
            return self.failed(summary, InputError(cause))
        summary = "The series could not be read."
        try:
            naming = coder.keep_names, sorted(coder.typed)
            changes = Changes(visit, self.job, self.folder, naming)
            if not self.redo and (kept := changes.kept_notes(self.codes)) is not None:
                return self._finished(UNCHANGED, kept, {})
            if not dry_run:
                changes.begin()
            chosen, notes = self._choose_series(part(progress, 0, 0.1))
            if dry_run:
                series = "; ".join(each.summary for each in chosen)
                return Outcome(visit, self.label, PLANNED, tuple(notes), detail=series)
            summary = "The series or a mask could not be used, or the results not written."
            fitting = part(progress, 0.1, 1)
            self.job.run(
                chosen, visit.masks, self.folder, self.threads, True, fitting, coder.roi_name
            )
            changes.finish(coder.used, notes)
            return self._finished(FITTED, notes, coder.used)
        except Exception as error:  # whatever is wrong with one patient, the rest go on
            return self.failed(SUMMARIES.get(type(error), summary), error)

    def load(self, progress: Progress = silent) -> tuple[Series, list[Roi]]:
        """The visit's series and ROIs, as its fit has them."""
        chosen, _ = self._choose_series(progress)
        how = self.threads, progress, self.coder.roi_name
        return self.job.loading.load(chosen, self.visit.masks, *how)

    def failed(self, summary: str, error: Exception) -> Outcome:
        expected = isinstance(error, InputError | OSError)
        cause = explain(error) if expected else f"{type(error).__name__}: {error}"  # type: ignore[arg-type]
        notes = [summary, "The command printed the cause."]
        if (self.folder / self.job.outputs.name(RECORD)).exists():
            notes.append("The results in its folder are of an earlier run.")
        return Outcome(self.visit, self.label, FAILED, tuple(notes), detail=cause)

    def _choose_series(self, progress: Progress) -> tuple[list[Candidate], list[str]]:
        """With notes on what is left out or lacking."""
        found = loading.find_series(self.visit.series, progress)
        others = [each for each in found if each.path not in self.visit.masks] or found
        chosen = loading.choose(others, self.job.loading.series)
        for each in chosen:
            if each.problem:
                raise InputError(each.problem)
        if not (self.job.loading.bvals or any(any(each.b_values) for each in chosen)):
            self.job.loading.scan(chosen)  # which says what is lacking, also in a dry run
        check_masks(self.visit, chosen, found, self.needs_mask)
        notes = [] if self.visit.masks else ["No mask was found, so the whole body is fitted."]
        if left := sum(not (each in chosen or each.computed) for each in others):
            notes.append(f"Other series that may be diffusion series are not fitted: {left}.")
        return chosen, notes

    def _finished(self, status: str, notes: list[str], codes: dict[str, str]) -> Outcome:
        name = self.job.outputs.name
        notes = [*read_record(self.folder / name(RECORD))["notes"], *notes]
        rows = _read_rows(self.folder / name("rois.csv"))
        return Outcome(self.visit, self.label, status, tuple(notes), rows, codes=codes)


def _read_rows(path: Path) -> tuple[tuple[object, ...], ...]:
    """Of a table that its fingerprint shows to be as we wrote it."""

    def value(kind: type, cell: str) -> object:
        if kind is str:
            return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell
        return kind(cell) if cell else None

    kinds = get_type_hints(RoiRow)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        return tuple(tuple(value(kinds[name], row[name]) for name in COLUMNS) for row in rows)
