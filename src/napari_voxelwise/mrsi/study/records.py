"""The append-only parts of a study: scores, events, and automatic readers' runs."""

import json
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from napari_voxelwise.formats.scores import BLINDED, VALUES, Score, code_of
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study.database import Database

CONSENSUS, NO_CONSENSUS = "marked as a consensus", "no longer marked as a consensus"
TICK = 2e-6  # seconds; the least step between two times in one history


class Event(NamedTuple):
    """Something that bears on a reading's validity, such as leaving blinded mode early."""

    time: float
    reader: str
    mode: str
    what: str


class ReaderRun(NamedTuple):
    """How an automatic reader's maps, or a model's numbers, were made."""

    id: str
    reader: str
    label: str
    settings: dict[str, Any]
    time: float


class Entry(NamedTuple):
    """A score in the history. Scores given at once share an `action`, which an undo names."""

    score: Score
    action: str
    undoes: str | None


def new_id() -> str:
    return uuid.uuid4().hex[:20]


def now(after: float | None) -> float:
    """The time, but never before `after`: a clock set back must not revive a replaced score."""
    return max(time.time(), (after or 0) + TICK)


def add_scores(
    database: Database, scores: Iterable[Score], action: str, undoes: str | None = None
) -> None:
    rows = [
        (action, *each.key, code_of(each.score) if each.score else 0, *each[8:], undoes)
        for each in scores
    ]
    database.insert("scores", rows)


def history(database: Database, reader: str | None = None, mode: str = "") -> list[Entry]:
    """Oldest first, in an order that is the same in every merged copy."""
    where, values = ("WHERE reader = ? AND mode = ?", (reader, mode)) if reader else ("", ())
    rows = database.rows(
        "SELECT case_name, x, y, z, reader, mode, repeat, score, time, seconds, action, undoes "
        f"FROM scores {where} ORDER BY time, action, case_name, x, y, z, repeat",
        *values,
    )
    return [
        Entry(Score._make((*row[:7], VALUES.get(row[7]), *row[8:10])), *row[10:]) for row in rows
    ]


def add_event(database: Database, reader: str, mode: str, what: str) -> None:
    latest = database.rows("SELECT max(time) FROM events")[0][0]
    database.insert("events", [(new_id(), now(latest), reader, mode, what)])


def add_sighting(database: Database, reader: str, what: str) -> None:
    """Record that someone did `what`, unless that was done since the reader's last score."""
    [(last,)] = database.rows(
        "SELECT max(time) FROM scores WHERE reader = ? AND mode = ?", reader, BLINDED
    )
    since = [
        e.what for e in events(database) if e[1:3] == (reader, BLINDED) and e.time > (last or 0)
    ]
    if not any(said.endswith(what) for said in since):
        with database.writable():
            add_event(database, reader, BLINDED, f"someone {what}")


def events(database: Database) -> list[Event]:
    rows = database.rows("SELECT time, reader, mode, what FROM events ORDER BY time, id")
    return [Event(*row) for row in rows]


def add_run(
    database: Database,
    kind: str,
    name: str,
    arrays: Mapping[str, Mapping[str, Array]],
    label: str,
    settings: Mapping[str, Any] | None,
) -> None:
    """`kind` is "reader" or "model"; `arrays` are by case, or under "" if of no case."""
    run, text = new_id(), json.dumps(dict(settings or {}))
    with database.transaction():
        latest = database.rows("SELECT max(time) FROM runs")[0][0]
        database.insert("runs", [(run, kind, name, label, text, now(latest))])
        for case, named in arrays.items():
            database.add_arrays(run, case, named)


def runs(database: Database, kind: str) -> dict[str, ReaderRun]:
    """The latest run under each name."""
    rows = database.rows(
        "SELECT id, name, label, settings, time FROM runs WHERE kind = ? ORDER BY time, id", kind
    )
    return {
        name: ReaderRun(run, name, label, json.loads(settings), when)
        for run, name, label, settings, when in rows
    }
