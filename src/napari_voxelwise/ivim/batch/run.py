"""A whole cohort: a folder of results for each visit, and one table."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.archive import check_version
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.detect.rois import name_words
from napari_voxelwise.formats.tables import write_csv, write_xlsx
from napari_voxelwise.ivim.batch import names, visit_changes
from napari_voxelwise.ivim.batch.cluster import run_on_cluster
from napari_voxelwise.ivim.batch.identity import Coder, Key
from napari_voxelwise.ivim.batch.pairing import MARKER, find_cohort
from napari_voxelwise.ivim.batch.task import Outcome, Task
from napari_voxelwise.ivim.export import BIDS_PREFIX
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.statistics import COLUMNS
from napari_voxelwise.progress import Progress, silent

VERSION = 2
COHORT, WORKBOOK, PATIENTS = "cohort.csv", "cohort.xlsx", "patients.csv"
CHANGE = "change.csv"
WHOSE = ("subject", "visit")


class Batch:
    """The visits in `folder`, paired with their masks and ready to be fitted into `out`.

    `masks` is a pattern for the masks' file names. `key` is the file that says what each code in
    the results stands for, by default beside `out`; with `keep_names` there are no codes.
    """

    def __init__(
        self,
        folder: PathLike,
        out: PathLike,
        job: Job | None = None,
        *,
        masks: str | None = None,
        bids_names: bool = False,
        key: PathLike | None = None,
        keep_names: bool = False,
        threads: int | None = None,
        cluster: str | None = None,
        overwrite: bool = False,
    ) -> None:
        folder, out = Path(folder).resolve(), Path(out).resolve()
        job = (job or Job()).portable()
        self.out, self._job, self._cluster, self._overwrite = out, job, cluster, overwrite
        self.key = Key(Path(key).resolve() if key else out.parent / f"{out.name}.key.csv")
        if self.key.path.is_relative_to(out):
            raise InputError("The key names the patients, so it must lie outside the results.")
        self.cohort = find_cohort(folder, out, masks, split=not job.loading.series)
        self.cohort.unused.pop(self.key.path, None)
        visits = self.cohort.visits
        if folder == out or any(out.is_relative_to(each.series) for each in visits):
            raise InputError(
                "The results need a folder of their own, apart from the patients' files."
            )
        self._coder = Coder(self.key.secret, keep_names, frozenset(names.words(masks or "")))
        # A word in the masks' names of several patients may say what they mark. It is still coded.
        words = [{word for mask in each.masks for word in name_words(mask)} for each in visits]
        said = {
            (each.patient.rstrip("abcd"), word)  # p01a and p01b are one patient
            for each, own in zip(visits, words, strict=True)
            for word in own
        }
        uses, several = Counter(word for _, word in said), max(1, len({p for p, _ in said}) / 4)
        codes = frozenset(code for code in self.key.codes if code.startswith("x"))
        self.tasks = []
        for visit, own in zip(visits, words, strict=True):
            label = self._coder.label(visit)
            prefix = label.name if bids_names and not visit.problem else None
            if prefix and not BIDS_PREFIX.fullmatch(prefix):
                raise InputError(
                    "BIDS-style names need a BIDS tree, with patients named like sub-01."
                )
            safe = [
                word
                for word in sorted(own)
                if uses[word] > several or names.is_region_word(word) or word in self._coder.typed
            ]
            own_job = replace(
                job,
                outputs=replace(job.outputs, bids_prefix=prefix, xlsx=False),
                loading=replace(job.loading, safe_words=tuple(safe)),
            )
            how = replace(self._coder), codes, threads or (1 if cluster else None), overwrite
            self.tasks.append(Task(visit, label, own_job, out / label.name, *how, bool(masks)))

    @property
    def codes(self) -> dict[str, str]:
        """What each code in the visits' names stands for."""
        return self._coder.used

    def dry_run(self, progress: Progress = silent) -> list[Outcome]:
        """What `run` would do with each visit. Only headers are read, and nothing is written."""
        return list(_run_here(self.tasks, progress, dry_run=True))

    def run(self, progress: Progress = silent) -> list[Outcome]:
        """Fit each visit whose results are absent or out of date, then write the tables."""

        def refuse() -> None:
            raise InputError(f"Another batch is writing to {self.out}. Wait until it has ended.")

        with (
            files.exclusive(self.out / ".batch", refuse),
            files.protecting(self._job.loading.bvals),
        ):
            self._claim()
            outcomes = []
            for outcome in (
                run_on_cluster(self.tasks, self._cluster, progress)
                if self._cluster
                else _run_here(self.tasks, progress)
            ):
                self.key.add(outcome.codes)
                outcomes.append(outcome)
            outcomes.sort(key=lambda outcome: outcome.label.name)
            outcomes, changes = visit_changes.compare_cohort(self.tasks, outcomes, progress)
            self._write_tables(outcomes, changes, progress)
        return outcomes

    def _claim(self) -> None:
        """Only in a folder that a batch has marked as its own are results replaced unasked."""
        marker, tables = (
            self.out / MARKER,
            [self.out / name for name in (COHORT, WORKBOOK, PATIENTS, CHANGE)],
        )
        stored = {}
        if is_ours := marker.exists():
            with files.reading(marker, "the record of a batch"):
                stored = json.loads(marker.read_bytes())
            check_version(stored, VERSION, marker.name)
        files.refuse_existing(tables, is_ours or self._overwrite)
        for task in self.tasks:
            if task.folder.exists() and not (is_ours or self._overwrite):
                raise files.ExistsError(f"{task.folder} already exists.")
        if stored.get("key", self.key.fingerprint) != self.key.fingerprint and not self._overwrite:
            raise InputError(
                f"The codes in {self.out} were made with a key that is not at {self.key.path}. "
                "Name it with --key, or add --overwrite to fit everyone under new codes."
            )
        self.key.add(self._coder.used)
        if is_ours:
            self._rename_earlier_results()
        coded = {"key": self.key.fingerprint} if self._coder.used else {}
        files.write_text(marker, json.dumps({"format_version": VERSION, **coded}), overwrite=True)

    def _rename_earlier_results(self) -> None:
        """Those that have the files' own name, or version 1's code, which was its plain hash."""
        for task in self.tasks:
            name = task.visit.name
            plain = f"patient-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
            coded = Coder(self.key.secret).label(task.visit).name
            for earlier in (self.out / each for each in (name, plain, coded)):
                if earlier.is_dir() and not task.folder.exists():
                    earlier.rename(task.folder)

    def _write_tables(
        self, outcomes: Sequence[Outcome], changes: list[list[Any]], progress: Progress
    ) -> None:
        out, columns = self.out, ("patient", *COLUMNS, *WHOSE)
        rows = [(each.label.name, *row, *each.label[1:]) for each in outcomes for row in each.rows]
        summary = [
            (each.label.name, each.status, " ".join(each.notes), *each.label[1:])
            for each in outcomes
        ]
        with files.writing(out, progress):
            write_csv(out / COHORT, columns, rows, overwrite=True)
            if changes or (out / CHANGE).exists():
                write_csv(out / CHANGE, visit_changes.COLUMNS, changes, overwrite=True)
            if self._job.outputs.xlsx or (out / WORKBOOK).exists():
                write_xlsx(out / WORKBOOK, columns, rows, overwrite=True)
            write_csv(
                out / PATIENTS, ("patient", "status", "notes", *WHOSE), summary, overwrite=True
            )


def run_batch(
    folder: PathLike,
    out: PathLike,
    job: Job | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> list[Outcome]:
    """Fit a cohort. `options` are those of `Batch`."""
    progress(0, "Looking for patients")
    return Batch(folder, out, job, **options).run(progress)


def _run_here(
    tasks: Sequence[Task], progress: Progress, dry_run: bool = False
) -> Iterator[Outcome]:
    for done, task in enumerate(tasks):

        def report(fraction: float, message: str, done: int = done) -> None:
            progress((done + fraction) / len(tasks), f"{done + 1} of {len(tasks)}: {message}")

        report(0, "Checking for changes")
        yield task(report, dry_run)
