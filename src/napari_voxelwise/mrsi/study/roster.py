"""Who a study's readers are, after every renaming, joining and withdrawal."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from napari_voxelwise.formats.scores import folded
from napari_voxelwise.mrsi.study.events import Kind, StoredEvent


@dataclass(eq=False)
class _Person:
    name: str
    withdrawn: bool = False


class Roster:
    """Rows are stored under a key, which is the name that the reader first typed.

    Events give a key another name, so scores that arrive later from a copy with the old name still
    find their reader. If a name is taken again after a renaming, its key gets a number on a second
    line, which nobody can type. Keys that end up with one name, in any case, are one reader.
    """

    def __init__(self, keys: Iterable[str], events: Iterable[StoredEvent]) -> None:
        """`keys` are in the order of their first use, and `events` oldest first."""
        self._people: dict[str, _Person] = {}
        self._keys: dict[str, None] = {}
        for key in keys:
            self._person(key)
        for event in events:
            if event.kind in (Kind.RENAMING, Kind.JOINING, Kind.WITHDRAWAL):
                kept, *others = map(self._person, event.details["readers"])
                self._people = {k: kept if p in others else p for k, p in self._people.items()}
                kept.name = event.details.get("name", kept.name)
                kept.withdrawn = event.details.get("withdrawn", kept.withdrawn)

    @property
    def names(self) -> list[str]:
        return sorted({self.name_of(key) for key in self._keys})

    @property
    def withdrawn(self) -> list[str]:
        return sorted({self.spelling(p.name) for p in self._people.values() if p.withdrawn})

    def spelling(self, name: str) -> str:
        """`name` as the study has it, in whatever case it was typed; unchanged if it is new."""
        wanted = folded(name)
        return next((p.name for p in self._people.values() if folded(p.name) == wanted), name)

    def name_of(self, key: str) -> str:
        return self.spelling(self._person(key).name)

    def keys_of(self, name: str) -> list[str]:
        return [key for key in self._keys if folded(self._person(key).name) == folded(name)]

    def key_for(self, name: str) -> str:
        """The key under which to store a reader's rows. A new reader is entered."""
        if keys := self.keys_of(name):
            return keys[0]
        numbered = (f"{name}\n{number}" for number in itertools.count(2))
        key = next(k for k in itertools.chain([name], numbered) if folded(k) not in self._people)
        self._person(key)
        return key

    def successor(self, name: str) -> str | None:
        """The present name of the reader who was first known as `name`."""
        person = self._people.get(folded(name))
        return self.spelling(person.name) if person else None

    def _person(self, key: str) -> _Person:
        self._keys.setdefault(key)
        return self._people.setdefault(folded(key), _Person(key.partition("\n")[0]))
