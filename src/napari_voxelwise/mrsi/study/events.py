"""What a study records besides scores: amendments, unblinding, and marks on readings.

An event's kind and details decide its effect. Its sentence is for people only.
"""

import json
from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from napari_voxelwise.mrsi.study.database import VERSION, Database


class Kind(StrEnum):
    """The values are stored. Each comment names the details; a case is given by its identity."""

    NOTE = auto()
    UNBLINDING = auto()  # way
    CONSENSUS = auto()  # marked
    CASE = auto()  # case
    EXCLUSION = auto()  # case, reason (empty when it is included again)
    T2 = auto()  # case
    GLAND = auto()  # case
    UNDERLAY = auto()  # case, name, and perhaps removed
    REFERENCE = auto()  # case, name, and perhaps removed
    RENAMING = auto()  # readers, name
    JOINING = auto()  # readers, of which the first gives the name
    WITHDRAWAL = auto()  # readers, withdrawn
    PROTOCOL = auto()  # as a plan's settings
    ADJUDICATION = auto()  # readers, apart
    PRACTICE = auto()  # source, cases, count


class Unblinding(Enum):
    """Ways to see what could bias a reading, with their words. The names are stored."""

    RESULTS = "opened the results"
    EXPORT = "exported the scores"
    AUTOMATIC = "ran automatic readers"
    ANATOMY = "opened the anatomy"
    LEFT = "left blinded mode"
    REFERENCE = "opened the reference standard"

    def describe(self, someone: bool = False) -> str:
        return f"{'someone ' * someone}{self.value} before the end"


class Event(NamedTuple):
    """An event as people see it. `reader` and `mode` are empty if it concerns the whole study."""

    time: float
    reader: str
    mode: str
    what: str


class StoredEvent(NamedTuple):
    """`reader` is the stored key. Arrays that belong to the event have its `id` as their owner."""

    id: str
    time: float
    reader: str
    mode: str
    what: str
    kind: str
    details: Mapping[str, Any]


def read_events(database: Database) -> list[StoredEvent]:
    """Oldest first, in an order that is the same in every merged copy."""
    rows = database.rows("SELECT * FROM events ORDER BY time, id")
    if database.version == 1:
        return [StoredEvent._make((*row, *_VERSION_1.get(row[4], (Kind.NOTE, {})))) for row in rows]
    return [StoredEvent._make((*row[:6], json.loads(row[6]))) for row in rows]


def insert_event(database: Database, event: StoredEvent) -> int:
    """1 if the event is new, else 0."""
    row = (*event[:5], str(event.kind), json.dumps(event.details))
    return database.insert("events", [row[:5] if database.version == 1 else row])


def migrate(database: Database) -> None:
    """Bring a study of format 1 up to date, whole or not at all.

    Nothing is drawn at random, so copies that are migrated apart still merge. The cases of format 1
    keep their pseudonyms as identities: none could be added, so these are the same in every copy.
    """
    if database.version == VERSION:
        return
    events = read_events(database)
    with database.transaction():
        database.rows("DROP TABLE events")
        database.create_table("events")
        database.rows(f"PRAGMA user_version = {VERSION}")
        for event in events:
            insert_event(database, event)


# Format 1 had sentences only.
_VERSION_1: dict[str, tuple[Kind, dict[str, Any]]] = {
    "marked as a consensus": (Kind.CONSENSUS, {"marked": True}),
    "no longer marked as a consensus": (Kind.CONSENSUS, {"marked": False}),
    **{
        f"{who}{words} before the end": (Kind.UNBLINDING, {"way": way})
        for who in ("", "someone ")
        for way, words in {
            "RESULTS": "opened the results",
            "EXPORT": "exported the scores",
            "AUTOMATIC": "ran automatic readers",
            "ANATOMY": "opened the anatomy",
            "LEFT": "left blinded mode",
        }.items()
    },
}
