"""One reader's way through a study, in one mode."""

import itertools
import statistics
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import (
    ANATOMY,
    BLINDED,
    CODES,
    VALUES,
    Item,
    Score,
    Value,
    code_of,
)
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.mrsi.study.events import Kind, Unblinding
from napari_voxelwise.mrsi.study.store import Store

PACE_SCORES = 100  # the time left is judged from this many recent scores


class Reading:
    """Made by `Study.reading`. Whatever a method changes is on disk when it returns.

    Its place is not stored but follows from its history, so it is right after a crash or a merge.
    """

    def __init__(self, store: Store, reader: str, mode: str, items: Sequence[Item]) -> None:
        self._store, self._key, self.mode = store, store.roster.key_for(reader), mode
        self.resume(items)

    def resume(self, items: Sequence[Item]) -> None:
        """Read the history again, and continue after its last score."""
        self.items = self._order = list(items)
        self._planned = self._places = {item: place for place, item in enumerate(self.items)}
        self._place = 0
        self._given: dict[Item, Value] = {}
        self._undoable: dict[str, dict[Item, Value | None]] = {}
        self._pace: deque[float] = deque(maxlen=PACE_SCORES)
        self._maps = {
            name: np.zeros(case.shape, np.int8) for name, case in self._store.cases.items()
        }
        self.done = 0
        entries = self._store.entries(self.reader, self.mode)
        latest = entries[-1].score.time if entries else None
        entries = [entry for entry in entries if entry.score.case in self._maps]
        for entry in records.not_undone(entries):
            self._apply(*entry)
        self.latest: float | None = latest
        self._trail = list(self._given)
        if entries and self.mode in (ANATOMY, BLINDED):
            self._show(entries[-1].score.item)
        self._show(self._next_open(start=0, finish_case=bool(entries)))

    @property
    def reader(self) -> str:
        """The reader's present name."""
        return self._store.roster.name_of(self._key)

    @property
    def blinded(self) -> bool:
        return self.mode == BLINDED

    @property
    def current(self) -> Item | None:
        """The item to score; None when the reading is finished."""
        return self._current

    @property
    def total(self) -> int:
        return len(self.items)

    @property
    def finished(self) -> bool:
        return self.done == self.total

    @property
    def given(self) -> Mapping[Item, Value]:
        """This reading's standing scores."""
        return self._given

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    @property
    def seconds_left(self) -> float | None:
        """At the recent median pace, which a coffee break does not change; None before it shows."""
        if len(self._pace) < 3:
            return None
        return statistics.median(self._pace) * (self.total - self.done)

    def score_map(self, case: str) -> Array:
        """The standing scores in a case, as `CODES` (x, y, z)."""
        return self._maps[case].copy()

    def score(self, value: Value) -> None:
        """Score the current item 1-5, "reject" or "outside", and move to the next unscored one."""
        if self._current is None:
            raise InputError("This reading is finished: there is nothing left to score.")
        self._write({self._current: VALUES[code_of(value)]}, time.monotonic() - self._shown_at)
        self._move(self._next_open(finish_case=True))

    def score_region(self, case: str, voxels: Iterable[Sequence[int]], value: Value) -> None:
        """Give (x, y, z) voxels of a case one score, which one undo takes back."""
        items = [self._checked(Item(case, *map(int, voxel))) for voxel in voxels]
        self._write(dict.fromkeys(items, VALUES[code_of(value)]))
        if self._current in items:
            self._move(self._next_open(finish_case=True))

    def skip(self) -> None:
        """Move on without a score. The item comes round again after the others."""
        self._move(self._next_open())

    def back(self) -> None:
        """Return to the item shown before. Its score stands until another is given."""
        if self._trail:
            self._show(self._trail.pop())

    def undo(self) -> dict[Item, Value | None]:
        """Take back the last score or region and return there. Gives the scores now in force."""
        if not self._undoable:
            return {}
        action = next(reversed(self._undoable))
        before = self._undoable[action]
        self._write(before, undoes=action)
        item = min(before, key=lambda each: self._places.get(each, self.total))
        if self._trail[-1:] == [item]:
            self._trail.pop()
        self._show(item)
        return before

    def go_to(self, item: Item) -> None:
        """Make any voxel the current one, in the gland or not. Only with anatomy."""
        self._move(self._checked(item))

    def set_order(self, items: Iterable[Item] = ()) -> None:
        """Offer these items first, then the rest. With none, return to the usual order."""
        first = [self._checked(item) for item in items]
        self._order = list(dict.fromkeys([*first, *self.items])) if first else self.items
        self._places = {item: place for place, item in enumerate(self._order)}
        self._place = 0
        self._move(self._next_open(start=0) if first else self._current)
        self._place = self._places.get(self._current, 0) if self._current else 0

    def record(self, what: str) -> None:
        """Add a note to the study's events."""
        self._add_event(Kind.NOTE, what)

    def record_unblinding(self, way: Unblinding, someone: bool = False) -> None:
        """Record that the reader, or `someone` else, did this before the reading's end."""
        self._add_event(Kind.UNBLINDING, way.describe(someone), way=way.name)

    def mark_consensus(self, consensus: bool = True) -> None:
        """State that several people gave these scores together."""
        what = f"{'' if consensus else 'no longer '}marked as a consensus"
        self._add_event(Kind.CONSENSUS, what, marked=consensus)

    def _add_event(self, kind: Kind, what: str, **details: object) -> None:
        self._store.add_event(kind, what, details, reading=(self.reader, self.mode))

    def _checked(self, item: Item) -> Item:
        if self.blinded:
            raise InputError("Voxels cannot be chosen in a blinded reading.")
        if not (case := self._store.cases.get(item.case)) or not case.holds(*item.voxel):
            raise InputError(f"The study has no voxel {item.voxel} in a case named {item.case}.")
        return item

    def _write(
        self,
        values: Mapping[Item, Value | None],
        seconds: float | None = None,
        undoes: str | None = None,
    ) -> None:
        action, now = records.new_id(), records.now(self.latest)
        reader = self.reader
        scores = [
            Score(item.case, *item.voxel, reader, self.mode, item.repeat, value, now, seconds)
            for item, value in values.items()
        ]
        self._store.add_scores(scores, action, undoes)
        for score in scores:
            self._apply(score, action, undoes)

    def _apply(self, score: Score, action: str, undoes: str | None) -> None:
        item = score.item
        before = self._given.pop(item, None)
        if score.score is not None:
            self._given[item] = score.score
        if not item.repeat:
            self._maps[item.case][item.voxel] = CODES[score.score] if score.score else 0
        if item in self._planned:
            self.done += (score.score is not None) - (before is not None)
        if undoes:
            self._undoable.pop(undoes, None)
        else:
            self._undoable.setdefault(action, {})[item] = before
        if score.seconds is not None:
            self._pace.append(score.seconds)
        self.latest = score.time

    def _next_open(self, start: int = 1, finish_case: bool = False) -> Item | None:
        """The first item without a score, from `start` places on and then round from the top."""
        order = self._order
        if self.finished and order is self.items:
            return None
        if start and self._current not in self._places:
            start = 0
        places = itertools.chain(range(self._place + start, len(order)), range(self._place + start))
        found = next((order[at] for at in places if order[at] not in self._given), None)
        if finish_case and found and self.mode == ANATOMY and order is self.items and self._current:
            case = self._current.case
            if found.case != case:
                left = (item for item in order if item.case == case and item not in self._given)
                return next(left, found)
        return found

    def _move(self, item: Item | None) -> None:
        if self._current is not None and self._current != item:
            self._trail.append(self._current)
        self._show(item)

    def _show(self, item: Item | None) -> None:
        self._current = item
        self._shown_at = time.monotonic()
        if item is not None:
            self._place = self._places.get(item, self._place)
