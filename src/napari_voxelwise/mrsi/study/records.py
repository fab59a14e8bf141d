"""The append-only parts of a study: scores, and automatic readers' runs."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from napari_voxelwise import __version__
from napari_voxelwise.formats.scores import VALUES, Score, code_of
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study.database import Database

TICK = 2e-6  # seconds; the least step between two times in one history
# Stored calibrations, fits and models are used again only if they carry this. Raise the revision
# whenever processing gives other results.
MADE_BY = {"version": __version__, "revision": 3}


class ReaderRun(NamedTuple):
    """How an automatic reader's maps, or a model's numbers, were made."""

    id: str
    reader: str
    label: str
    settings: dict[str, Any]
    time: float

    @property
    def is_current(self) -> bool:
        return MADE_BY.items() <= self.settings.items()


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


def history(
    database: Database,
    cases: Mapping[str, str],
    reader_of: Callable[[str, str], str],
    where: Mapping[str, Sequence[object]],
) -> list[Entry]:
    """Oldest first, in an order that is the same in every merged copy.

    `cases` names each identity, and `reader_of` each key and mode. `where` has values by column.
    """
    tests = [f"{column} IN ({', '.join('?' * len(values))})" for column, values in where.items()]
    rows = database.rows(
        "SELECT case_name, x, y, z, reader, mode, repeat, score, time, seconds, action, undoes "
        f"FROM scores WHERE {' AND '.join(['1', *tests])} "
        "ORDER BY time, action, case_name, x, y, z, repeat, reader, mode",
        *(value for values in where.values() for value in values),
    )
    name = cache(reader_of)
    return [
        Entry(
            Score(cases[case], x, y, z, name(key, mode), mode, again, VALUES.get(code), when, took),
            action,
            undoes,
        )
        for case, x, y, z, key, mode, again, code, when, took, action, undoes in rows
    ]


def not_undone(entries: Sequence[Entry]) -> list[Entry]:
    """Without undos and what they took back.

    An undo's own row holds the score that it restored, which is not the right one if a merge or a
    joined reader has since brought in a score between the two.
    """
    undone = {(entry.undoes, entry.score.key) for entry in entries if entry.undoes}
    if not undone:
        return list(entries)
    return [e for e in entries if not e.undoes and (e.action, e.score.key) not in undone]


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


def runs(database: Database, kind: str, name: str | None = None) -> dict[str, ReaderRun]:
    """The latest run under each name, or under one."""
    rows = database.rows(
        "SELECT id, name, label, settings, time FROM runs "
        "WHERE kind = ? AND name = coalesce(?, name) ORDER BY time, id",
        kind,
        name,
    )
    return {
        name: ReaderRun(run, name, label, json.loads(settings), when)
        for run, name, label, settings, when in rows
    }
