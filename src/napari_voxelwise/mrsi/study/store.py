"""What a study's file holds, as its amendments leave it.

Rows are never changed. Cases and readers are stored under identities, and what they are now called,
and whether they count, follows from the events. Copies with the same rows therefore agree.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.scores import AUTOMATIC, PRACTICE, Item, Score, Value
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis
from napari_voxelwise.mrsi.study import cases, records
from napari_voxelwise.mrsi.study.cases import CaseRow, StudyCase
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.mrsi.study.events import Event, Kind, StoredEvent, insert_event, read_events
from napari_voxelwise.mrsi.study.records import Entry, ReaderRun
from napari_voxelwise.mrsi.study.roster import Roster
from napari_voxelwise.progress import Progress, silent

PRACTISED = "answer seen in practice"


class Store:
    """`cases` and `excluded` go by pseudonym, and `case_names` gives that for each identity."""

    def __init__(self, database: Database) -> None:
        self.database, self.path = database, database.path
        self._verdicts: dict[str, Verdict] = {}
        self._bases: dict[tuple[str, str], CalibratedBasis] = {}
        self._stored: dict[str, CaseRow] = {}
        try:
            [(self.id, self.seed)] = database.rows("SELECT id, seed FROM study")
            self._load()
        except (ValueError, KeyError, TypeError):
            database.close()
            raise database.damaged() from None

    def refresh(self) -> None:
        """Take in new amendments."""
        with self.database.lock:
            self._load()

    def _load(self) -> None:
        self._score_maps: dict[tuple[str, str], dict[str, Array]] = {}
        self._stored = cases.load_rows(self.database, self._stored)
        self.case_names = cases.pseudonyms(self._stored.values())
        self.case_rows = {self.case_names[row.id]: row for row in reversed(self._stored.values())}
        self._identities: dict[str, list[str]] = {}
        for identity, name in self.case_names.items():
            self._identities.setdefault(name, []).append(identity)
        events = read_events(self.database)
        self._amended: dict[tuple[str, str], dict[str, StoredEvent]] = {}
        for event in events:
            if "case" in event.details:
                named = self._amended.setdefault(
                    (event.kind, self.case_names[event.details["case"]]), {}
                )
                named[event.details.get("name", "")] = event
        found = {name: self._masked(name) for name in self._identities}
        self.cases = {name: case for name, case in found.items() if not self.exclusion(name)}
        self.excluded = {name: case for name, case in found.items() if self.exclusion(name)}
        keys = self.database.rows(
            "SELECT reader FROM (SELECT reader, time FROM scores WHERE mode != ? UNION ALL "
            "SELECT reader, time FROM plans UNION ALL "
            "SELECT reader, time FROM events WHERE reader != '') GROUP BY 1 ORDER BY min(time), 1",
            AUTOMATIC,
        )
        self.roster = Roster((key for (key,) in keys), events)

    def _masked(self, name: str) -> StudyCase:
        case = replace(self.case_rows[name].case, name=name)
        if revision := self.mask_revision(name):
            arrays = self.database.arrays(revision)
            return replace(case, pool=arrays["pool"], gland=arrays.get("gland"))
        return case

    # Cases

    def case_id(self, name: str) -> str:
        if name not in self.case_rows:
            raise InputError(f"The study has no case named {name}.")
        return self.case_rows[name].id

    def info(self, name: str) -> StudyCase:
        """Of any case, excluded or not."""
        self.case_id(name)
        return self.cases.get(name) or self.excluded[name]

    def amendments(self, kind: Kind, case: str) -> dict[str, StoredEvent]:
        """A case's standing events of one kind, by the name in their details or else under ""."""
        events = self._amended.get((kind, case), {})
        return {name: event for name, event in events.items() if not event.details.get("removed")}

    def exclusion(self, name: str) -> str:
        """The key of the reason why a case is excluded; empty if it is not."""
        event = self.amendments(Kind.EXCLUSION, name).get("")
        return event.details["reason"] if event else ""

    def mask_revision(self, name: str) -> str:
        """The event that last replaced a case's gland mask; empty if none has."""
        event = self.amendments(Kind.GLAND, name).get("")
        return event.id if event else ""

    def case(self, name: str) -> Case:
        """The signals, protocol and anatomy of a case."""
        case = cases.load_case(self.database, self.case_id(name))
        return replace(case, t2=self.t2(name), gland=self.info(name).gland)

    def t2(self, name: str) -> Image | None:
        event = self.amendments(Kind.T2, name).get("")
        owner = (event.id, "") if event else ("t2", self.case_id(name))
        arrays = self.database.arrays(*owner)
        return Image(**arrays) if arrays else None

    def underlays(self, name: str) -> dict[str, Image]:
        """A case's diffusion maps, each on its own grid, in mm2/s and NaN where not fitted."""
        events = self.amendments(Kind.UNDERLAY, name)
        return {key: Image(**self.database.arrays(event.id)) for key, event in events.items()}

    def spectra(self, name: str) -> Spectra:
        """A case's spectra from 0 to 5 ppm, as they were preprocessed when it was added."""
        depth = self.info(name).shape[2]
        return cases.load_spectra(self.database, self.case_id(name), depth, self.verdict(name))

    def spectrum(self, item: Item) -> Array:
        """One preprocessed spectrum (m,), on `cases[item.case].ppm`."""
        return self.spectra_slice(item.case, item.z)[item.x, item.y]

    def spectra_slice(self, name: str, z: int) -> Array:
        """The preprocessed spectra (x, y, m) of one slice."""
        return cases.load_slice(self.database, self.case_id(name), z)

    def spectra_maps(self, name: str) -> dict[str, Array]:
        """The arrays of `spectra(name)` other than its values, such as noise and snr."""
        return self.database.arrays("spectra", self.case_id(name))

    def acquisition(self, name: str) -> Case:
        """The field and timing of `case(name)`, without loading its signals."""
        return cases.load_acquisition(self.database, self.case_id(name))

    def basis(self, name: str, progress: Progress = silent) -> CalibratedBasis:
        """A case's calibration under its present gland mask. It keeps the case's first verdict."""
        cause, key = (
            self.verdict(name, progress).cause,
            (self.case_id(name), self.mask_revision(name)),
        )
        if key not in self._bases:
            basis = cases.load_basis(self.database, *key, lambda: self.case(name), progress)
            self._bases[key] = replace(basis, cause=cause or basis.cause)
        return self._bases[key]

    def verdict(self, name: str, progress: Progress = silent) -> Verdict:
        """Whether a case holds prostate spectra."""
        if name not in self._verdicts:
            self._verdicts[name] = cases.load_verdict(self.database, self.case_id(name), progress)
        return self._verdicts[name]

    def warnings(self, sources: Sequence[PathLike] = ()) -> list[str]:
        """What is wrong with any case. `sources` are the last cases' files, to name beside them."""
        files = dict(zip(reversed(self.cases), reversed(sources), strict=False))
        titles = {name: f"{name} ({Path(file).name})" for name, file in files.items()}
        found = (
            case.warning(self.verdict(name), titles.get(name, ""))
            for name, case in self.cases.items()
        )
        return [warning for warning in found if warning]

    def summary(self) -> str:
        """The study's size, in a sentence."""
        count, simulated = len(self.cases), sum(case.simulated for case in self.cases.values())
        size = f"{count} {'simulated ' * (simulated == count)}case{'s' * (count != 1)}"
        size += f" ({simulated} simulated)" * (0 < simulated < count)
        size += f" and {len(self.excluded)} excluded" * bool(self.excluded)
        voxels = sum(int(case.pool.sum()) for case in self.cases.values())
        return f"{size}, {voxels:,} voxels to score."

    def placed(self, scores: Sequence[Score], file: str) -> list[Score]:
        """A table's scores under the study's pseudonyms. Each must lie in its case's grid."""
        names = {c: scale.known_spelling(c, self.case_rows) for c in {s.case for s in scores}}
        for score in scores:
            if names[score.case] not in self.case_rows:
                first, *_, last = [*self.case_names.values()] * 2
                raise InputError(
                    f"{file} has a case named {score.case}, but this study's cases are {first} to "
                    f"{last}. The key file beside the study says which is which."
                )
            if not (case := self.info(names[score.case])).holds(*score[1:4]):
                raise InputError(
                    f"{file} has voxel {score[1:4]} in {case.name}, whose grid is {case.shape}. "
                    "Voxels are counted from 0."
                )
        return [score._replace(case=names[score.case]) for score in scores]

    # Reference standards

    def references(self) -> list[str]:
        """The names of the reference standards. None of them is a reader."""
        return sorted({name for c in self.cases for name in self.amendments(Kind.REFERENCE, c)})

    def is_reference(self, name: str) -> bool:
        return scale.folded(name) in map(scale.folded, self.references())

    def reference_maps(self, name: str) -> dict[str, Array]:
        """`CODES` (x, y, z) of the cases that it covers: 4 and 5 are tumour, and 0 is unknown."""
        events = {case: self.amendments(Kind.REFERENCE, case).get(name) for case in self.cases}
        return {case: self.database.array(e.id, "", "score") for case, e in events.items() if e}

    # Readers and their scores

    def reader_name(self, typed: str) -> str:
        """The study's spelling of a person's name: "E1" on one day is "e1" on the next."""
        return self.roster.spelling(scale.checked_name(typed))

    @property
    def withdrawn(self) -> list[str]:
        return self.roster.withdrawn

    def people(self) -> list[str]:
        """Everyone who has scored or begun a blinded reading, and is not withdrawn."""
        query = "SELECT reader FROM scores WHERE mode != ? UNION SELECT reader FROM plans"
        names = {self.roster.name_of(key) for (key,) in self.database.rows(query, AUTOMATIC)}
        return sorted(names.difference(self.withdrawn))

    def readers(self) -> list[tuple[str, str]]:
        """The (reader, mode) of everyone whose scores count; automatic readers last."""
        rows = self.database.rows("SELECT DISTINCT reader, mode FROM scores")
        found = sorted(filter(self._counts, {(self.name_of(*row), row[1]) for row in rows}))
        return list(dict.fromkeys(found + [(name, AUTOMATIC) for name in self.runs()]))

    def named_readers(self) -> dict[tuple[str, str], str]:
        """The name in reports of each of `readers`."""
        # A copy that did not know of a reference standard may have had a reader of that name.
        names = scale.names_of(self.readers()).items()
        return {key: f"{n} ({key[1]})" if self.is_reference(n) else n for key, n in names}

    def name_of(self, key: str, mode: str) -> str:
        """The present name of the reader of a stored row."""
        return key if mode == AUTOMATIC or not key else self.roster.name_of(key)

    def _counts(self, reader: tuple[str, str]) -> bool:
        name, mode = reader
        return mode == AUTOMATIC or (mode != PRACTICE and name not in self.withdrawn)

    def entries(self, reader: str | None = None, mode: str = "") -> list[Entry]:
        """The history of one reading, or of all, excluded cases and withdrawn readers too."""
        where: dict[str, Sequence[object]] = {"mode": [mode]} if mode else {}
        if reader is not None:
            where["reader"] = [reader] if mode == AUTOMATIC else self.roster.keys_of(reader)
        return records.history(self.database, self.case_names, self.name_of, where)

    def add_scores(self, scores: Sequence[Score], action: str, undoes: str | None = None) -> None:
        keys = {
            (reader, mode): reader if mode == AUTOMATIC else self.roster.key_for(reader)
            for reader, mode in {score[4:6] for score in scores}
        }
        stored = (s._replace(case=self.case_id(s.case), reader=keys[s[4:6]]) for s in scores)
        with self.database.lock:
            records.add_scores(self.database, stored, action, undoes)
            for reader in keys:
                self._score_maps.pop(reader, None)

    def history(self) -> list[Score]:
        """Every score that was given or imported, oldest first, whether it counts or not."""
        return [entry.score for entry in self.entries()]

    def standing(self, reader: str | None = None, mode: str = "") -> list[Score]:
        """The latest scores of `entries` that were not undone."""
        return scale.standing(e.score for e in records.not_undone(self.entries(reader, mode)))

    def scores(self, automatic: bool = True) -> list[Score]:
        """The standing scores, in scoring order. Automatic readers' come last.

        Those of excluded cases, withdrawn readers and practice are in `history` only.
        """
        runs, readers = self.runs(), set(self.readers())
        found = [
            score
            for score in self.standing()
            if score.case in self.cases and score[4:6] in readers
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

    def left_out(self, scores: Sequence[Score]) -> list[str]:
        """Why each score enters no statistics; empty if it does."""
        reasons = {
            case: self.verdict(case).reason if case in self.cases else "excluded case"
            for case in {score.case for score in scores}
        }
        uncounted = {
            reader: PRACTICE if reader[1] == PRACTICE else "withdrawn reader"
            for reader in {score[4:6] for score in scores}
            if not self._counts(reader)
        }
        seen = {e.score[:5]: e.score.time or 0 for e in reversed(self.entries(mode=PRACTICE))}
        return [
            uncounted.get(s[4:6])
            or reasons[s.case]
            or PRACTISED * (s[:5] in seen and seen[s[:5]] < (s.time or 0))
            for s in scores
        ]

    def score_maps(self, reader: str, mode: str) -> dict[str, Array]:
        """A reader's `CODES` (x, y, z) in every case, 0 where unscored. Repeats do not count."""
        maps = {name: np.zeros(case.shape, np.int8) for name, case in self.cases.items()}
        if mode == AUTOMATIC and (run := self.runs().get(reader)):
            for name, identity in self._cases_of(run).items():
                maps[name] = self.database.array(run.id, identity, "score")
            return maps
        key = reader if mode == AUTOMATIC else self.roster.spelling(reader), mode
        with self.database.lock:
            if key not in self._score_maps:
                for score in self.standing(*key):
                    if score.score and not score.repeat and score.case in maps:
                        maps[score.case][score[1:4]] = scale.CODES[score.score]
                self._score_maps[key] = maps
            return {name: codes.copy() for name, codes in self._score_maps[key].items()}

    def score_at(self, reader: str, mode: str, item: Item) -> Value | None:
        """A reader's standing score of one voxel."""
        if mode == AUTOMATIC:
            return scale.VALUES.get(int(self.score_maps(reader, mode)[item.case][item.voxel]))
        where: dict[str, Sequence[object]] = {
            "reader": self.roster.keys_of(reader),
            "case_name": self._identities[item.case],
        }
        where |= {"mode": [mode], "x": [item.x], "y": [item.y], "z": [item.z], "repeat": [0]}
        entries = records.history(self.database, self.case_names, self.name_of, where)
        return next((entry.score.score for entry in records.not_undone(entries)[::-1]), None)

    # Events

    def events(self) -> list[Event]:
        return [Event(*event[1:5]) for event in self.stored_events()]

    def stored_events(self, *kinds: Kind) -> list[StoredEvent]:
        """Those of some kinds, or all, oldest first and under the readers' present names."""
        return [
            event._replace(reader=self.name_of(event.reader, event.mode))
            for event in read_events(self.database)
            if not kinds or event.kind in kinds
        ]

    def latest_details(self, kind: Kind, reader: str, mode: str) -> Mapping[str, Any]:
        """Of a reading's last event of one kind; empty if it has none."""
        found = (e.details for e in self.stored_events(kind)[::-1] if e[2:4] == (reader, mode))
        return next(found, {})

    def add_event(
        self,
        kind: Kind,
        what: str,
        details: Mapping[str, Any],
        arrays: Mapping[str, Array] | None = None,
        reading: tuple[str, str] | None = None,
    ) -> None:
        """`reading` is the (reader, mode) that it concerns, if any."""
        key, mode = (self.roster.key_for(reading[0]), reading[1]) if reading else ("", "")
        with self.database.transaction():
            time = records.now(self.database.rows("SELECT max(time) FROM events")[0][0])
            event = StoredEvent(records.new_id(), time, key, mode, what, kind, details)
            insert_event(self.database, event)
            self.database.add_arrays(event.id, "", arrays or {})

    def is_consensus(self, reader: str, mode: str) -> bool:
        return bool(self.latest_details(Kind.CONSENSUS, reader, mode).get("marked"))

    def plan_rows(self) -> list[tuple[str, str, dict[str, Any]]]:
        """The id, reader and settings of each blinded reading that was begun, oldest first."""
        rows = self.database.rows("SELECT id, reader, settings FROM plans ORDER BY time, id")
        return [(plan, self.roster.name_of(key), json.loads(text)) for plan, key, text in rows]

    # Automatic readers

    def runs(self) -> dict[str, ReaderRun]:
        """The standing run of each automatic reader."""
        return records.runs(self.database, "reader")

    def run_maps(self, reader: str, case: str) -> dict[str, Array]:
        """What `add_run` was given for a case; empty if nothing."""
        run = records.runs(self.database, "reader", reader).get(reader)
        if run is None or case not in self.cases:
            return {}
        found = (self.database.arrays(run.id, each) for each in self._identities[case])
        return next(filter(None, found), {})

    def amended_since(self, run: ReaderRun) -> list[str]:
        """The cases that a run did not know, or whose gland mask has been replaced since."""
        masks, known = run.settings.get("masks", {}), self._cases_of(run)
        return [
            name
            for name in self.cases
            if masks.get(known.get(name), "") != self.mask_revision(name)
            or (name not in known and self.case_rows[name].added)
        ]

    def model(self, name: str) -> tuple[ReaderRun, dict[str, Array]] | None:
        run = records.runs(self.database, "model", name).get(name)
        return (run, self.database.arrays(run.id)) if run else None

    def _cases_of(self, run: ReaderRun) -> dict[str, str]:
        """The identity under which a run holds each case that is not excluded."""
        query = "SELECT case_name FROM arrays WHERE owner = ? AND name = 'score'"
        named = {self.case_names[each]: each for (each,) in self.database.rows(query, run.id)}
        return {name: identity for name, identity in named.items() if name in self.cases}
