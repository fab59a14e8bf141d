"""A whole cohort: a folder of results for each patient, and one table."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.archive import check_version
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text
from napari_voxelwise.formats.detect.rois import name_words
from napari_voxelwise.formats.tables import FORMULA_STARTS, write_csv, write_xlsx
from napari_voxelwise.ivim.batch.changes import InputFiles
from napari_voxelwise.ivim.batch.patients import MARKER, Patient, find_patients
from napari_voxelwise.ivim.export import BIDS_PREFIX, RECORD, read_record, written_files
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.statistics import COLUMNS, RoiRow
from napari_voxelwise.progress import Progress, silent

VERSION = 1
FITTED, UNCHANGED, FAILED = "fitted", "unchanged", "failed"
COHORT, PATIENTS = "cohort.csv", "patients.csv"
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Outcome:
    """`notes` are the fit's, or the cause of a failure; `rows` are those of its rois.csv."""

    patient: Patient
    status: str
    notes: tuple[str, ...] = ()
    rows: tuple[tuple[object, ...], ...] = ()


@dataclass(frozen=True)
class Task:
    """One patient's work, complete in itself so that it can be sent to a cluster."""

    patient: Patient
    job: Job
    folder: Path
    threads: int | None
    redo: bool
    needs_mask: bool

    def __call__(self, progress: Progress = silent) -> Outcome:
        try:
            return self._run(progress)
        except Exception as error:  # whatever is wrong with one patient, the rest go on
            return self.failed(error)

    def failed(self, error: Exception) -> Outcome:
        expected = isinstance(error, InputError | OSError)
        cause = explain(error) if expected else f"{type(error).__name__}: {error}"  # type: ignore[arg-type]
        return Outcome(self.patient, FAILED, (cause,))

    def _run(self, progress: Progress) -> Outcome:
        patient, name = self.patient, self.job.outputs.name
        if self.needs_mask and not patient.masks:
            raise InputError("No file matches the pattern for masks.")
        inputs = InputFiles(patient, self.job)
        path = self.folder / name(RECORD)
        record = read_record(path)
        whole = "inputs" in record and all(file.exists() for file in written_files(path))
        status = UNCHANGED if whole and not self.redo and inputs.match(record["inputs"]) else FITTED
        if status == FITTED:
            # What a killed run was writing.
            for partial in self.folder.rglob("." + "[0-9a-f]" * 8 + ".*"):
                partial.unlink()
            extra = {"inputs": inputs.record()}
            self.job.run(
                patient.series, patient.masks, self.folder, self.threads, True, progress, extra
            )
            record = read_record(path)
        notes = [*record["notes"]]
        if not patient.masks:
            notes.append("No mask was found, so the whole body was fitted.")
        return Outcome(patient, status, tuple(notes), _read_rows(self.folder / name("rois.csv")))


def run_batch(
    folder: PathLike,
    out: PathLike,
    job: Job | None = None,
    *,
    masks: str | None = None,
    bids_names: bool = False,
    threads: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Outcome]:
    """Fit each patient whose results are absent or out of date, then write the tables.

    `masks` is a pattern for the masks' file names, and `cluster` a Dask scheduler's address.
    """
    folder, out = Path(folder).resolve(), Path(out).resolve()
    job = (job or Job()).portable()
    progress(0, "Looking for patients")
    patients = [each for each in find_patients(folder, masks) if each.series != out]
    if out == folder or any(out.is_relative_to(each.series) for each in patients):
        raise InputError("The results need a folder of their own, apart from the patients' files.")
    if bids_names and not all(BIDS_PREFIX.fullmatch(each.name) for each in patients):
        raise InputError("BIDS-style names need a BIDS tree, whose patients are named like sub-01.")
    # A word in the masks' names of several patients says what they mark, and not whose they are.
    words = [{word for mask in each.masks for word in name_words(mask)} for each in patients]
    uses = Counter(word for own in words for word in own)
    tasks = []
    for patient, own in zip(patients, words, strict=True):
        shared = tuple(sorted(word for word in own if uses[word] > max(1, len(patients) / 4)))
        outputs = replace(job.outputs, bids_prefix=patient.name if bids_names else None, xlsx=False)
        own_threads = threads or (1 if cluster else None)
        own_job = replace(job, outputs=outputs, loading=replace(job.loading, safe_words=shared))
        tasks.append(
            Task(patient, own_job, out / patient.name, own_threads, overwrite, bool(masks))
        )
    _claim(out, patients, overwrite)
    finished = _on_cluster(tasks, cluster, progress) if cluster else _here(tasks, progress)
    outcomes = sorted(finished, key=lambda outcome: outcome.patient.name)
    _write_tables(out, outcomes, job.outputs.xlsx)
    return outcomes


def _claim(out: Path, patients: Sequence[Patient], overwrite: bool) -> None:
    """Only in a folder that a batch has marked as its own are results replaced unasked."""
    marker = out / MARKER
    if marker.exists():
        with files.reading(marker, "the record of a batch"):
            check_version(json.loads(marker.read_bytes()), VERSION, marker.name)
        return
    if not overwrite:
        names = (COHORT, "cohort.xlsx", PATIENTS, *(patient.name for patient in patients))
        refuse_existing(out / name for name in names)
    write_text(marker, json.dumps({"format_version": VERSION}))


def _here(tasks: Sequence[Task], progress: Progress) -> Iterator[Outcome]:
    for done, task in enumerate(tasks):

        def report(fraction: float, message: str, done: int = done) -> None:
            progress((done + fraction) / len(tasks), f"{done + 1} of {len(tasks)}: {message}")

        report(0, "Checking for changes")
        yield task(report)


def _on_cluster(tasks: Sequence[Task], address: str, progress: Progress) -> Iterator[Outcome]:
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}.") from error
    with client, client.as_current():
        # Keys show on the cluster's dashboard, so they are not the patients' names.
        waiting = {client.submit(Task.__call__, task, pure=False): task for task in tasks}
        while waiting:
            done = len(tasks) - len(waiting)
            progress(done / len(tasks), f"{done} of {len(tasks)} done on the cluster")
            with suppress(TimeoutError):
                distributed.wait(list(waiting), timeout=0.25, return_when="FIRST_COMPLETED")
            for future in [future for future in waiting if future.done()]:
                task = waiting.pop(future)
                try:
                    yield future.result()
                except Exception as error:  # such as a worker that ran out of memory
                    yield task.failed(error)


def _read_rows(path: Path) -> tuple[tuple[object, ...], ...]:
    def value(kind: type, cell: str) -> object:
        if kind is str:
            return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell
        return kind(cell) if cell else None

    kinds = RoiRow.__annotations__.values()
    with (
        files.reading(path, "the table that was written"),
        path.open(encoding="utf-8", newline="") as file,
    ):
        _, *rows = csv.reader(file)
        return tuple(tuple(value(*pair) for pair in zip(kinds, row, strict=True)) for row in rows)


def _write_tables(out: Path, outcomes: Sequence[Outcome], xlsx: bool) -> None:
    rows = [(outcome.patient.name, *row) for outcome in outcomes for row in outcome.rows]
    write_csv(out / COHORT, ("patient", *COLUMNS), rows, overwrite=True)
    if xlsx or (out / "cohort.xlsx").exists():
        write_xlsx(out / "cohort.xlsx", ("patient", *COLUMNS), rows, overwrite=True)
    summary = [(each.patient.name, each.status, _told(each)) for each in outcomes]
    write_csv(out / PATIENTS, ("patient", "status", "notes"), summary, overwrite=True)


def _told(outcome: Outcome) -> str:
    """A failure names files, and those of a patient whose folder names them may do so too."""
    if outcome.status == FAILED and outcome.patient.coded:
        return "The command printed the cause, which names files."
    return " ".join(outcome.notes).replace(str(outcome.patient.series.parent), "…")
