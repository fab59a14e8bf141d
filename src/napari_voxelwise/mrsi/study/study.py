"""The study as its users see it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.scores import ADJUDICATION, ANATOMY, BLINDED, PRACTICE, Item, Value
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.study import consensus, creation, events, exchange, order, records
from napari_voxelwise.mrsi.study.amendments import Amendable
from napari_voxelwise.mrsi.study.consensus import Feedback
from napari_voxelwise.mrsi.study.creation import CaseSource
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.mrsi.study.events import Kind, Unblinding
from napari_voxelwise.mrsi.study.export import export
from napari_voxelwise.mrsi.study.reading import Reading
from napari_voxelwise.progress import Progress, silent

SUFFIX = ".mrsistudy"
SAMPLE_CASES = 10


class Study(Amendable):
    """Cases under pseudonyms, and every reader's scores. Any thread may use it."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._readings: list[Reading] = []
        self._answers: dict[str, dict[str, Array]] = {}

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
        creation.create(Path(path), _listed(case_paths), seed, threads, progress)
        return cls(Database(Path(path)))

    @classmethod
    def create_sample(
        cls, path: PathLike, count: int = SAMPLE_CASES, progress: Progress = silent, **options: Any
    ) -> Self:
        """A study of simulated patients; `options` are those of `simulation.simulate`."""
        from napari_voxelwise.mrsi.simulation.spectra import cohort_seeds, simulate

        def patient(seed: int) -> Case:
            return simulate(seed, **options).case

        seeds = cohort_seeds(max(count, 0), options.pop("seed", 0))
        creation.create(Path(path), [partial(patient, seed) for seed in seeds], 0, None, progress)
        return cls(Database(Path(path)))

    @classmethod
    def open(cls, path: PathLike, read_only: bool = False, progress: Progress = silent) -> Self:
        """Open a study, bring its format up to date, and keep others from it until `close`.

        `read_only` does not check the spectra first, so that scores can be had from a damaged one.
        It changes nothing, except through `record_unblinding`.
        """
        study = cls(Database(Path(path), read_only))
        try:
            if not read_only:
                study.database.verify_arrays(progress)
                events.migrate(study.database)
                for name in sorted(study.case_rows):  # format 1 has no verdicts, and gets them once
                    progress(1, "Checking the study")
                    study.verdict(name, progress)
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

    def refresh(self) -> None:
        with self.database.lock:
            super().refresh()
            self._answers = {}
            for reading in self._readings:
                reading.resume(self._items(reading.reader, reading.mode))

    def add_cases(
        self,
        case_paths: Iterable[CaseSource],
        threads: int | None = None,
        progress: Progress = silent,
    ) -> list[str]:
        """Add cases as `create` takes them, all or none, and return their pseudonyms."""
        return creation.add_cases(self, _listed(case_paths), threads, progress)

    # Readings

    def reading(
        self,
        reader: str,
        blinded: bool = False,
        subsample: int | None = None,
        repeats: float = 0.0,
        balance_by: str | None = None,
    ) -> Reading:
        """Begin or resume a reading. The other arguments are those of `order.Plan`.

        A blinded reading keeps the plan that it began with, which is the study's protocol if one
        is fixed. If the reader turns to the anatomy before finishing it, that is recorded.
        """
        reader, plan = self._admitted(reader), order.Plan(subsample, repeats, balance_by)
        if blinded:
            order.begin(self, reader, plan)
        elif plan != order.Plan():
            raise InputError("A subsample and hidden repeats are for blinded readings only.")
        elif self.is_blinded(reader):
            self._reading(reader, BLINDED).record_unblinding(Unblinding.ANATOMY)
        return self._reading(reader, BLINDED if blinded else ANATOMY)

    def adjudication(
        self, reader: str, readers: Sequence[str] = (), apart: int | None = None
    ) -> Reading:
        """Begin or resume a reading of the voxels where `readers` disagree, worst first.

        They default to those of this reader's earlier adjudication or else to all people, and
        `apart`, the fewest classes between two scores, likewise or to 2.
        """
        reader = self._admitted(reader, unblinded=True)
        before = self.latest_details(Kind.ADJUDICATION, reader, ADJUDICATION)
        details: dict[str, Any] = {
            "readers": consensus.choose(self, readers) or before.get("readers", []),
            "apart": before.get("apart", consensus.APART) if apart is None else apart,
        }
        if not 1 <= details["apart"] <= 4:
            raise InputError(f"Two scores are 1 to 4 classes apart, not {apart}.")
        if not before and not consensus.disputed(self, details):
            raise InputError(
                f"There is nothing to adjudicate: no two readers are {details['apart']} or more "
                "classes apart on any voxel."
            )
        what = f"adjudicates scores that are {details['apart']} or more classes apart"
        return self._begin(Kind.ADJUDICATION, reader, ADJUDICATION, what, details)

    def others_scores(self, item: Item, adjudicator: str | None = None) -> dict[str, Value]:
        """A voxel's scores by name: of all people, or of those whom `adjudicator` has chosen."""
        details = self.latest_details(Kind.ADJUDICATION, adjudicator or "", ADJUDICATION)
        readers, names = consensus.panel(self, details.get("readers", ())), self.named_readers()
        return {
            names[reader]: value
            for reader in readers
            if (value := self.score_at(*reader, item)) is not None
        }

    def practice(
        self,
        reader: str,
        source: str | None = None,
        cases: Sequence[str] = (),
        count: int = consensus.PRACTICE_COUNT,
    ) -> Reading:
        """Begin or resume a reading of `count` voxels from `cases` (default: all) with `feedback`.

        `source` is a reference standard or "consensus"; by default the first of them that there
        is. Practice never counts, nor does a score that this reader later gives the same voxel.
        """
        reader, known = self._admitted(reader, unblinded=True), self.references()
        sources = [*known, consensus.CONSENSUS]
        if (source := scale.known_spelling(source or sources[0], sources)) not in sources:
            raise InputError(f"Feedback comes from {' or '.join(sources)}, not “{source}”.")
        details = {
            "source": source if source in known else "",
            "cases": [self.case_id(name) for name in cases],
            "count": count,
        }
        if not consensus.practice_items(self, details):
            raise InputError("Practice needs a reference standard, or other readers' scores.")
        self._answers = {}
        what = f"practised with feedback from {source}"
        return self._begin(Kind.PRACTICE, reader, PRACTICE, what, details)

    def feedback(self, reading: Reading, item: Item) -> Feedback | None:
        """The answer for an item of a practice reading, once that item has been scored."""
        if reading.mode != PRACTICE or item not in reading.given:
            return None
        source = self.latest_details(Kind.PRACTICE, reading.reader, PRACTICE).get("source", "")
        if source not in self._answers:
            self._answers[source] = consensus.answers(self, source)
        codes = self._answers[source].get(item.case)
        if codes is None or not codes[item.voxel]:
            return None
        expected = scale.VALUES[int(codes[item.voxel])]
        return Feedback(reading.given[item], expected, source or consensus.CONSENSUS)

    def plans(self) -> dict[str, order.Plan]:
        """The plan of each blinded reading that has begun, by reader."""
        return order.plans(self)

    def progress(self) -> list[tuple[str, str, int, int | None]]:
        """(reader, mode, scored, total). Imported and automatic readers have no total."""
        rows: list[tuple[str, str, int, int | None]] = []
        plans = self.plans()
        for reader, mode in dict.fromkeys([(name, BLINDED) for name in plans] + self.readers()):
            if mode in (ANATOMY, ADJUDICATION) or (mode == BLINDED and reader in plans):
                reading = self._reading(reader, mode)
                rows.append((reader, mode, reading.done, reading.total))
            else:
                scored = sum(map(np.count_nonzero, self.score_maps(reader, mode).values()))
                rows.append((reader, mode, int(scored), None))
        return rows

    def is_blinded(self, reader: str) -> bool:
        """Whether this reader has begun a blinded reading and not finished it."""
        reader = self.roster.spelling(reader)
        return reader in self.plans() and not self._reading(reader, BLINDED).finished

    def record_unblinding(self, way: Unblinding) -> None:
        """Note in each unfinished blinded reading that someone saw results, once between scores."""
        for reader in self.plans():
            try:
                if not self.is_blinded(reader):
                    continue
            except InputError:  # its order is damaged, which must not lock the scores in
                pass
            scored = max(
                (entry.score.time or 0 for entry in self.entries(reader, BLINDED)), default=0
            )
            if not any(
                event[2:4] == (reader, BLINDED) and event.details["way"] == way.name
                for event in self.stored_events(Kind.UNBLINDING)
                if event.time > scored
            ):
                with self.database.writable():
                    what, details = way.describe(someone=True), {"way": way.name}
                    self.add_event(Kind.UNBLINDING, what, details, reading=(reader, BLINDED))

    # Automatic readers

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
            if codes.shape != self.info(case).shape or not valid:
                raise InputError(f"The score map of {case} must hold 0 to 7 on that case's grid.")
        if masks := {self.case_id(c): mask for c in maps if (mask := self.mask_revision(c))}:
            settings = {**(settings or {}), "masks": masks}
        stored = {self.case_id(case): named for case, named in maps.items()}
        name = scale.checked_name(reader)
        records.add_run(self.database, "reader", name, stored, label, settings)
        self.record_unblinding(Unblinding.AUTOMATIC)

    def add_model(
        self,
        name: str,
        arrays: Mapping[str, Array],
        settings: Mapping[str, Any] | None = None,
        label: str = "",
    ) -> None:
        """Store a trained model as plain numbers; it replaces an earlier one of that name."""
        records.add_run(self.database, "model", name, {"": arrays}, label, settings)

    # In and out

    def merge(self, other: PathLike, progress: Progress = silent) -> exchange.Merged:
        """Add all that another copy of this study holds, and count the new history entries."""
        if self.database.is_at(Path(other)):
            raise InputError("That is this study itself. Choose another copy of it.")
        with Study.open(other, read_only=True) as copy, self.database.lock:
            return exchange.merge(self, copy, progress)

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
            return exchange.import_scores(self, path, reversed_scale, overwrite, progress)

    def export(
        self,
        folder: PathLike,
        overwrite: bool = False,
        progress: Progress = silent,
        references: bool = False,
    ) -> list[Path]:
        """Write tables and NIfTI maps; those of the reference standards only with `references`."""

        def record() -> None:
            self.record_unblinding(Unblinding.EXPORT)
            if references and self.references():
                self.record_unblinding(Unblinding.REFERENCE)

        return export(self, Path(folder), references, overwrite, progress, record)

    def _admitted(self, typed: str, unblinded: bool = False) -> str:
        reader = self.reader_name(typed)
        if reader in self.withdrawn:
            raise InputError(
                f"{reader} is withdrawn from this study, and must be reinstated first."
            )
        if self.is_reference(reader) and not self.roster.keys_of(reader):
            raise InputError(f"{reader} is a reference standard. Read under another name.")
        if unblinded and self.is_blinded(reader):
            raise InputError(
                f"The blinded reading of {reader} is not finished, and this would show answers. "
                "Finish it first."
            )
        if not self.cases:
            raise InputError("Every case of this study is excluded.")
        return reader

    def _begin(
        self, kind: Kind, reader: str, mode: str, what: str, details: Mapping[str, Any]
    ) -> Reading:
        if details != self.latest_details(kind, reader, mode):
            self.add_event(kind, what, details, reading=(reader, mode))
        reading = self._reading(reader, mode)
        reading.resume(self._items(reader, mode))
        return reading

    def _reading(self, reader: str, mode: str) -> Reading:
        # Two readers who were joined leave two, and the one in use is the one that is up to date.
        found = [each for each in self._readings if (each.reader, each.mode) == (reader, mode)]
        if not found:
            found = [Reading(self, reader, mode, self._items(reader, mode))]
            self._readings += found
        return max(found, key=lambda reading: reading.latest or 0)

    def _items(self, reader: str, mode: str) -> list[Item]:
        if mode == ANATOMY:
            return order.anatomy_items(self)
        if mode == BLINDED:
            return order.blinded_items(self, reader)
        if mode == PRACTICE:
            return consensus.practice_items(self, self.latest_details(Kind.PRACTICE, reader, mode))
        return consensus.disputed(self, self.latest_details(Kind.ADJUDICATION, reader, mode))


def _listed(sources: Iterable[CaseSource]) -> list[CaseSource]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)
