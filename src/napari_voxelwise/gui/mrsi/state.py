"""What the scoring widget is showing, and the requests that change it."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import Item, Value
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import Reading, Study, StudyCase, cases


class ScoringState(QObject):
    """`item` is the voxel on screen. Without a `reading` it can be looked at but not scored.

    `region` is boolean (x, y, z) in the shown case: what the next score goes to, if it has any.
    """

    opened = Signal()
    mode_changed = Signal()
    case_changed = Signal()
    item_changed = Signal()
    region_changed = Signal()
    scores_changed = Signal()
    merged = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.study: Study | None = None
        self.reading: Reading | None = None
        self.item: Item | None = None
        self.region: Array | None = None
        self.grid: DisplayGrid | None = None
        self._slice = lru_cache(maxsize=4)(self._load_slice)

    @property
    def blinded(self) -> bool:
        return self.reading is not None and self.reading.blinded

    @property
    def case(self) -> StudyCase | None:
        """The case whose anatomy may be shown: never one while blinded."""
        if self.study is None or self.item is None or self.blinded:
            return None
        return self.study.cases[self.item.case]

    def spectrum(self, item: Item) -> Array:
        return self._slice(item.case, item.z)[item.x, item.y]

    def open(self, study: Study | None) -> None:
        """Close the study, and take over another. Nothing is shown until a mode is chosen."""
        self.set_reading(None)
        self._slice.cache_clear()
        previous, self.study = self.study, study
        if previous is not None:
            previous.close()
        self.opened.emit()

    def release(self, *_: object) -> None:
        """Free the study when Qt has already deleted the views."""
        if self.study is not None:
            self.study.close()

    def set_reading(self, reading: Reading | None) -> None:
        self._show(None)
        self.reading = reading
        self.mode_changed.emit()
        if reading is not None:
            self._show(reading.current or (None if reading.blinded else self._middle()))
        self.scores_changed.emit()

    def browse(self) -> None:
        """Show some voxel with its anatomy, if none is shown."""
        if self.item is None:
            self.go_to(self._middle())

    def go_to(self, item: Item) -> None:
        if self.blinded or self.study is None:
            return
        if self.reading is not None:
            self.reading.go_to(item)
        self._show(item)

    def go_to_case(self, name: str) -> None:
        """To its first voxel without a score, or else to its middle."""
        items, given = (self.reading.items, self.reading.given) if self.reading else ([], {})
        left = (item for item in items if item.case == name and item not in given)
        self.go_to(next(left, None) or self._middle(name))

    def set_order(self, items: Iterable[Item]) -> None:
        if self.reading is None:
            raise InputError("Begin a reading with anatomy first, on the Score tab.")
        self._follow(lambda reading: reading.set_order(items))

    def select(self, region: Array | None) -> None:
        region = region if region is not None and region.any() else None
        if region is not None or self.region is not None:
            self.region = region
            self.region_changed.emit()

    def score(self, value: Value) -> None:
        item, region = self.item, self.region
        if item is None or self.reading is None:
            return
        if region is not None:
            voxels = np.argwhere(region).tolist()
            self._follow(lambda reading: reading.score_region(item.case, voxels, value))
            self.select(None)
            return
        if self.reading.current != item:
            self.reading.go_to(item)  # after the end, the last voxel stays on screen
        self._follow(lambda reading: reading.score(value))

    def skip(self) -> None:
        self._follow(Reading.skip)

    def back(self) -> None:
        self._follow(Reading.back)

    def undo(self) -> None:
        self._follow(Reading.undo)

    def _follow(self, change: Callable[[Reading], object]) -> None:
        if self.reading is not None:
            change(self.reading)
            self._show(self.reading.current or (None if self.blinded else self.item))
            self.scores_changed.emit()

    def _show(self, item: Item | None) -> None:
        if item is not None:
            self.spectrum(item)  # if it cannot be read, say so before any view asks for it
        before, self.item = self.case, item
        case = self.case
        if case is not before:
            self.grid = DisplayGrid(case.shape, case.affine) if case else None
            self.region = None
            self.case_changed.emit()
        self.item_changed.emit()

    def _middle(self, name: str | None = None) -> Item:
        assert self.study is not None
        case = self.study.cases[name or next(iter(self.study.cases))]
        voxels = np.argwhere(case.pool)
        middle = voxels[((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1).argmin()]
        return Item(case.name, *middle.tolist())

    def _load_slice(self, case: str, z: int) -> Array:
        assert self.study is not None
        return cases.load_slice(self.study.database, case, z)
