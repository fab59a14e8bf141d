"""The study as its users see it."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.scores import ANATOMY, AUTOMATIC, BLINDED, Item, Score
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict
from napari_voxelwise.mrsi.study import cases, exchange, order, records
from napari_voxelwise.mrsi.study.cases import CaseSource, key_path
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.mrsi.study.reading import Reading
from napari_voxelwise.mrsi.study.records import Event, ReaderRun
from napari_voxelwise.progress import Progress, silent

SUFFIX = ".mrsistudy"
SAMPLE_CASES = 10
__all__ = ["SUFFIX", "Study", "key_path"]


class Study:
    """Cases under pseudonyms, and every reader's scores. Any thread may use it."""

    def __init__(self, database: Database) -> None:
        self.database, self.path = database, database.path
        self._readings: dict[tuple[str, str], Reading] = {}
        self._verdicts: dict[str, Verdict] = {}
        try:
            [(self.id, self.seed)] = database.rows("SELECT id, seed FROM study")
            self.cases = cases.load_cases(database)
        except (ValueError, KeyError, TypeError):
            database.close()
            raise database.damaged() from None

    @classmethod
    def create(
        cls,
        path: PathLike,
        case_paths: Iterable[CaseSource],
        seed: int = 0,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> Self:
        """Preprocess cases into a new study, and write the key to its pseudonyms beside it.

        A case is a spectroscopy file, a tuple (spectroscopy, T2, gland mask) in which the last two
        may be None, or a `Case`. They become case-01, case-02, ... in this order.
        """
        sources = [case_paths] if isinstance(case_paths, str | os.PathLike) else list(case_paths)
        cases.create(Path(path), sources, len(sources), seed, threads, progress)
        return cls(Database(Path(path)))

    @classmethod
    def create_sample(
        cls, path: PathLike, count: int = SAMPLE_CASES, progress: Progress = silent, **options: Any
    ) -> Self:
        """A study of simulated patients; `options` are those of `simulation.simulate`."""
        from napari_voxelwise.mrsi.simulation.spectra import cohort

        patients = (patient.case for patient in cohort(count, **options))
        cases.create(Path(path), patients, count, 0, None, progress)
        return cls(Database(Path(path)))

    @classmethod
    def open(cls, path: PathLike, read_only: bool = False, progress: Progress = silent) -> Self:
        """Open a study, and keep others from it until `close`.

        `read_only` does not check the spectra first, so that scores can be had from a damaged one.
        It changes nothing, except through `record_sighting`.
        """
        study = cls(Database(Path(path), read_only))
        try:
            if not read_only:
                study.database.verify_arrays(progress)
        except BaseException:
            study.close()
            raise
        return study

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def case(self, name: str) -> Case:
        """The signals, protocol and anatomy of a case."""
        return cases.load_case(self.database, self._known(name))

    def t2(self, name: str) -> Image | None:
        return cases.load_t2(self.database, self._known(name))

    def spectra(self, name: str) -> Spectra:
        """A case's spectra from 0 to 5 ppm, as they were preprocessed when the study was made."""
        return cases.load_spectra(self.database, self.cases[self._known(name)], self.verdict(name))

    def verdict(self, name: str) -> Verdict:
        """Whether a case holds prostate spectra."""
        if name not in self._verdicts:
            self._verdicts[name] = cases.load_verdict(self.database, self._known(name))
        return self._verdicts[name]

    def warnings(self, sources: Sequence[PathLike] = ()) -> list[str]:
        """What is wrong with any case. `sources` are their files, to name beside the pseudonyms."""
        files = dict(zip(self.cases, sources, strict=False))
        found = (
            case.warning(self.verdict(name), f"{name} ({Path(files[name]).name})" if files else "")
            for name, case in self.cases.items()
        )
        return [warning for warning in found if warning]

    def reader_name(self, typed: str) -> str:
        """The study's spelling of a person's name: "E1" on one day is "e1" on the next."""
        people = [reader for reader, mode in self.readers() if mode != AUTOMATIC]
        known = [*self.plans(), *people, *(reader for reader, _ in self._readings)]
        return scale.known_spelling(scale.checked_name(typed), known)

    def spectrum(self, item: Item) -> Array:
        """One preprocessed spectrum (m,), on `cases[item.case].ppm`."""
        return self.spectra_slice(item.case, item.z)[item.x, item.y]

    def spectra_slice(self, name: str, z: int) -> Array:
        """The preprocessed spectra (x, y, m) of one slice."""
        return cases.load_slice(self.database, self._known(name), z)

    def spectra_maps(self, name: str) -> dict[str, Array]:
        """The arrays of `spectra(name)` other than its values, such as noise and snr."""
        return self.database.arrays("spectra", self._known(name))

    def reading(
        self,
        reader: str,
        blinded: bool = False,
        subsample: int | None = None,
        repeats: float = 0.0,
        balance_by: str | None = None,
    ) -> Reading:
        """Begin or resume a reading. The other arguments are those of `order.Plan`.

        A blinded reading keeps the plan that it began with. If the reader turns to the anatomy
        before finishing it, that is recorded.
        """
        reader, mode = self.reader_name(reader), BLINDED if blinded else ANATOMY
        if balance_by:
            balance_by = scale.known_spelling(balance_by, [name for name, _ in self.readers()])
        plan = order.Plan(subsample, repeats, balance_by)
        if plan != order.Plan() and not blinded:
            raise InputError("A subsample and hidden repeats are for blinded readings only.")
        if blinded:
            order.begin(self, reader, plan)
        elif self.is_blinded(reader):
            records.add_event(self.database, reader, BLINDED, "opened the anatomy before the end")
        return self._reading(reader, mode)

    def is_blinded(self, reader: str) -> bool:
        """Whether this reader has begun a blinded reading and not finished it."""
        plans = self.plans()
        reader = scale.known_spelling(reader, plans)
        return reader in plans and not self._reading(reader, BLINDED).finished

    def record_sighting(self, what: str) -> None:
        """Note in each unfinished blinded reading that someone, say, "opened the results"."""
        for reader in self.plans():
            try:
                unfinished = self.is_blinded(reader)
            except InputError:  # its order is damaged, which must not lock the scores in
                unfinished = True
            if unfinished:
                records.add_sighting(self.database, reader, f"{what} before the end")

    def plans(self) -> dict[str, order.Plan]:
        """The plan of each blinded reading that has begun, by reader."""
        rows = self.database.rows("SELECT reader, settings FROM plans ORDER BY time DESC, id")
        return {reader: order.Plan(**json.loads(settings)) for reader, settings in rows}

    def history(self) -> list[Score]:
        """Every score that was given or imported, oldest first, replaced and undone ones too."""
        return [entry.score for entry in records.history(self.database)]

    def scores(self, automatic: bool = True) -> list[Score]:
        """The standing scores, in scoring order. Automatic readers' come last."""
        runs = self.runs()
        found = [
            score
            for score in scale.standing(self.history())
            if score.mode != AUTOMATIC or (automatic and score.reader not in runs)
        ]
        for run in runs.values() if automatic else ():
            for case, codes in self.score_maps(run.reader, AUTOMATIC).items():
                voxels, values = np.argwhere(codes).tolist(), codes[codes != 0].tolist()
                found += [
                    Score(case, x, y, z, run.reader, AUTOMATIC, 0, scale.VALUES[code], run.time)
                    for (x, y, z), code in zip(voxels, values, strict=True)
                ]
        return found

    def score_maps(self, reader: str, mode: str) -> dict[str, Array]:
        """A reader's `CODES` (x, y, z) in every case, 0 where unscored. Repeats do not count."""
        maps = {name: np.zeros(case.shape, np.int8) for name, case in self.cases.items()}
        if mode == AUTOMATIC and (run := self.runs().get(reader)):
            query = "SELECT case_name FROM arrays WHERE owner = ? AND name = 'score'"
            for (case,) in self.database.rows(query, run.id):
                maps[case] = self.database.array(run.id, case, "score")
            return maps
        for score, *_ in records.history(self.database, reader, mode):
            if not score.repeat:
                maps[score.case][score[1:4]] = scale.CODES[score.score] if score.score else 0
        return maps

    def readers(self) -> list[tuple[str, str]]:
        """The (reader, mode) of everyone who has scored; automatic readers last."""
        people = self.database.rows("SELECT DISTINCT reader, mode FROM scores ORDER BY 1, 2")
        return list(dict.fromkeys(people + [(name, AUTOMATIC) for name in self.runs()]))

    def summary(self) -> str:
        """The study's size, in a sentence."""
        count, simulated = len(self.cases), sum(case.simulated for case in self.cases.values())
        size = f"{count} {'simulated ' * (simulated == count)}case{'s' * (count > 1)}"
        size += f" ({simulated} simulated)" * (0 < simulated < count)
        voxels = sum(int(case.pool.sum()) for case in self.cases.values())
        return f"{size}, {voxels:,} voxels to score."

    def progress(self) -> list[tuple[str, str, int, int | None]]:
        """(reader, mode, scored, total) of every reading. Only a person's own has a total."""
        rows: list[tuple[str, str, int, int | None]] = []
        plans = self.plans()
        for reader, mode in dict.fromkeys([(name, BLINDED) for name in plans] + self.readers()):
            if mode == ANATOMY or (mode == BLINDED and reader in plans):
                reading = self._reading(reader, mode)
                rows.append((reader, mode, reading.done, reading.total))
            else:
                scored = sum(map(np.count_nonzero, self.score_maps(reader, mode).values()))
                rows.append((reader, mode, int(scored), None))
        return rows

    def events(self) -> list[Event]:
        return records.events(self.database)

    def is_consensus(self, reader: str, mode: str) -> bool:
        marks = {records.CONSENSUS, records.NO_CONSENSUS}
        found = [e.what for e in self.events() if e[1:3] == (reader, mode) and e.what in marks]
        return found[-1:] == [records.CONSENSUS]

    def add_run(
        self,
        reader: str,
        maps: Mapping[str, Mapping[str, Array]],
        label: str = "",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Store an automatic reader's named maps by case; they replace its earlier ones.

        "score" holds `CODES` (x, y, z). `label` goes wherever the scores go; `settings` is JSON.
        """
        for case, named in maps.items():
            codes = np.asarray(named["score"])
            valid = codes.dtype.kind in "iu" and np.isin(codes, [0, *scale.VALUES]).all()
            if codes.shape != self.cases[self._known(case)].shape or not valid:
                raise InputError(f"The score map of {case} must hold 0 to 7 on that case's grid.")
        records.add_run(self.database, "reader", scale.checked_name(reader), maps, label, settings)
        self.record_sighting("ran automatic readers")

    def runs(self) -> dict[str, ReaderRun]:
        """The standing run of each automatic reader."""
        return records.runs(self.database, "reader")

    def run_maps(self, reader: str, case: str) -> dict[str, Array]:
        """What `add_run` was given for a case; empty if nothing."""
        run = self.runs().get(reader)
        return self.database.arrays(run.id, case) if run else {}

    def add_model(
        self,
        name: str,
        arrays: Mapping[str, Array],
        settings: Mapping[str, Any] | None = None,
        label: str = "",
    ) -> None:
        """Store a trained model as plain numbers; it replaces an earlier one of that name."""
        records.add_run(self.database, "model", name, {"": arrays}, label, settings)

    def model(self, name: str) -> tuple[ReaderRun, dict[str, Array]] | None:
        run = records.runs(self.database, "model").get(name)
        return (run, self.database.arrays(run.id)) if run else None

    def merge(self, other: PathLike, progress: Progress = silent) -> int:
        """Add all that another copy of this study holds, and count the new history entries."""
        if self.database.is_at(Path(other)):
            raise InputError("That is this study itself. Choose another copy of it.")
        with Study.open(other, read_only=True) as copy, self.database.lock:
            added = exchange.merge(self, copy, progress)
            self._resume()
        return added

    def import_scores(
        self,
        path: PathLike,
        reversed_scale: bool = False,
        overwrite: bool = False,
        progress: Progress = silent,
    ) -> int:
        """Add the scores of a CSV file, and count the new ones.

        Scores that differ from standing ones need `overwrite`; the history keeps both.
        """
        with self.database.lock:
            added = exchange.import_scores(self, path, reversed_scale, overwrite, progress)
            self._resume()
        return added

    def export(
        self, folder: PathLike, overwrite: bool = False, progress: Progress = silent
    ) -> list[Path]:
        """Write scores.csv, history.csv, events.csv and a NIfTI map for each case and reader."""
        return exchange.export(self, Path(folder), overwrite, progress)

    def _reading(self, reader: str, mode: str) -> Reading:
        if (reader, mode) not in self._readings:
            items = order.items(self, reader, mode)
            self._readings[reader, mode] = Reading(self.database, self.cases, reader, mode, items)
        return self._readings[reader, mode]

    def _resume(self) -> None:
        for (reader, mode), reading in self._readings.items():
            reading.resume(order.items(self, reader, mode))

    def _known(self, case: str) -> str:
        if case not in self.cases:
            raise InputError(f"The study has no case named {case}.")
        return case
