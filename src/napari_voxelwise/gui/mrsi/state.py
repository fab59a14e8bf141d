"""What the scoring widget shows, and the rules by which that changes. It has no widgets."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import OUTSIDE, REJECT, WORDS, Item, Value
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.display import ShownCase, StoredCase, View
from napari_voxelwise.mrsi.study import Reading, Study, StudyCase, Unblinding
from napari_voxelwise.mrsi.study.order import Plan

# A request is a score or a command. Each has its key.
KEYS: dict[Value, str] = {1: "1", 2: "2", 3: "3", 4: "4", 5: "5", REJECT: "R", OUTSIDE: "O"}
KEYS |= {"skip": "S", "back": "B", "undo": "U", "view": "V"}
Step = tuple[int, int, int]  # slices, rows and columns on screen


@dataclass(frozen=True, eq=False)
class Overlay:
    """A map (x, y, z) over the shown case: floats within `limits`, or else score `CODES`."""

    title: str
    values: Array
    limits: tuple[float, float] | None = None
    like_scores: bool = False


class ScoringState(QObject):
    """`item` is the voxel on screen, in `shown`. Without a `reading` it cannot be scored.

    `region` is boolean (x, y, z): what the next score goes to, if it has any. `overlay`,
    `other_scores` and `fit` (a `Quantification`'s record) belong to the shown case, and go with it.
    """

    opened = Signal()
    mode_changed = Signal()
    case_changed = Signal()
    item_changed = Signal()
    display_changed = Signal()  # the region, the view, the contrast or an overlay
    scores_changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.study: Study | None = None
        self.reading: Reading | None = None
        self.shown: ShownCase | None = None
        self.item: Item | None = None
        self.grid: DisplayGrid | None = None
        self.region: Array | None = None
        self.overlay: Overlay | None = None
        self.other_scores: Overlay | None = None
        self.fit: dict[str, Any] | None = None
        self.view, self.contrast, self.spectra_on_image = View.PROCESSED, 1.0, False
        self._guide: Callable[[str], list[Item]] | None = None
        self._guided_case: str | None = None
        self._recorded: set[Unblinding] = set()

    @property
    def blinded(self) -> bool:
        return self.reading is not None and self.reading.blinded

    @property
    def case(self) -> StudyCase | None:
        """The case whose anatomy may be shown: never one while blinded."""
        return None if self.shown is None or self.blinded else self.shown.info

    @property
    def given(self) -> Value | None:
        """The score that this reading has given to the item on screen."""
        return self.reading.given.get(self.item) if self.reading and self.item else None

    def open(self, study: Study | None) -> None:
        """Close the study, and take over another. Nothing is shown until a mode is chosen."""
        self.set_reading(None)
        previous, self.study = self.study, study
        if previous is not None:
            previous.close()
        self.opened.emit()

    def release(self, *_: object) -> None:
        """Free the study when Qt has already deleted the views."""
        if self.study is not None:
            self.study.close()

    def begin(self, reader: str, blinded: bool, plan: Plan | None = None) -> None:
        """Begin or resume a reading. `plan` counts only for a blinded one that is new."""
        assert self.study is not None
        new = plan and blinded and self.study.reader_name(reader) not in self.study.plans()
        self.set_reading(self.study.reading(reader, blinded, **asdict(plan) if new else {}))

    def set_reading(self, reading: Reading | None) -> None:
        self._show(None)
        self.reading, self.view, self._guide, self._recorded = reading, View.PROCESSED, None, set()
        self.mode_changed.emit()
        if reading is not None:
            self._show(reading.current or (None if reading.blinded else self._middle()))
        self.scores_changed.emit()

    def leave_early(self) -> None:
        assert self.reading is not None
        self.reading.record_unblinding(Unblinding.LEFT)
        self.set_reading(None)

    def readers_at_risk(self, way: Unblinding) -> list[str]:
        """Whom results could bias. Before a reader has given a name, any of the blinded ones."""
        if self.study is None or way in self._recorded:
            return []
        readers = [self.reading.reader] if self.reading else list(self.study.plans())
        return [reader for reader in readers if self.study.is_blinded(reader)]

    def record_unblinding(self, way: Unblinding) -> None:
        """Once in a sitting. It raises if it cannot be recorded, and nothing may be shown then."""
        assert self.study is not None
        reading = self.reading
        for reader in (readers := self.readers_at_risk(way)):
            self.study.reading(reader, blinded=True).record_unblinding(way, someone=not reading)
        if reading and not (reading.finished or readers or way in self._recorded):
            reading.record_unblinding(way)
        self._recorded.add(way)

    def browse(self) -> None:
        """Show some voxel with its anatomy, if none is shown."""
        if self.item is None:
            self.go_to(self._middle())

    def go_to(self, item: Item) -> None:
        if not self.blinded:
            if self.reading is not None:
                self.reading.go_to(item)
            self._show(item)

    def go_to_case(self, name: str) -> None:
        """To its first voxel without a score, or else to its middle."""
        items, given = (self.reading.items, self.reading.given) if self.reading else ([], {})
        left = (item for item in items if item.case == name and item not in given)
        self.go_to(next(left, None) or self._middle(name))

    def neighbour(self, step: Step) -> Item | None:
        if self.grid is None or self.item is None:
            return None
        position, order = np.array(self.grid.position(self.item.voxel)), list(self.grid.order())
        position[order] += np.take(self.grid.scale, order) * step
        voxel = self.grid.voxel(position.tolist())
        return Item(self.item.case, *voxel) if voxel else None

    def step(self, step: Step) -> None:
        if item := self.neighbour(step):
            self.select(None)
            self.go_to(item)

    def guide(self, reader: str | None, order: str = "both") -> None:
        """Read each case in the order that an automatic reader suggests; with None, as usual."""
        from napari_voxelwise.mrsi.readers import assisted_order  # slow to import

        study, reading = self.study, self.reading
        if study is None or reading is None or reading.blinded:
            raise InputError("Begin a reading with anatomy first, on the Score tab.")
        self._guide = self._guided_case = None
        if reader is None:
            self._follow(Reading.set_order)
            return
        reading.record(f"read in the order suggested by {reader}")
        self._guide = lambda case: assisted_order(study, reader, case, order)
        self.follow_guide()

    def follow_guide(self) -> None:
        """Order the shown case, if the guide has not yet."""
        if self._guide and self.case and self.case.name != self._guided_case:
            self._guided_case = self.case.name
            items = self._guide(self.case.name)
            self._follow(lambda reading: reading.set_order(items))

    def select(self, region: Array | None) -> None:
        self.display(region=region if region is not None and region.any() else None)

    def display(self, **settings: object) -> None:
        """Set attributes that change only how the voxel and its case are shown."""
        if any(getattr(self, name) is not value for name, value in settings.items()):
            vars(self).update(settings)
            self.display_changed.emit()

    def request(self, request: Value) -> None:
        """Carry out one of `KEYS`, or "deselect"."""
        if request in WORDS:
            self._score(request)
        elif request == "view":
            self.display(view=self.view.next())
        elif request == "deselect":
            self.select(None)
        else:
            self._follow(getattr(Reading, str(request)))

    def _score(self, value: Value) -> None:
        item, region = self.item, self.region
        if item is None or self.reading is None:
            return
        if region is not None:
            self.reading.score_region(item.case, np.argwhere(region).tolist(), value)
        else:
            if self.reading.current != item:
                self.reading.go_to(item)  # after the end, the last voxel stays on screen
            self.reading.score(value)
        # Nobody should score the next spectrum unphased without having asked for that.
        self.region, self.view = None, View.PROCESSED
        self._follow(lambda _: None)

    def _follow(self, change: Callable[[Reading], object]) -> None:
        if self.reading is not None:
            change(self.reading)
            self._show(self.reading.current or (None if self.blinded else self.item))
            self.scores_changed.emit()

    def _show(self, item: Item | None) -> None:
        shown = None if item is None else self.shown
        if item is not None:
            if shown is None or shown.info.name != item.case:
                assert self.study is not None
                shown = StoredCase(self.study, item.case)
            shown.spectrum(item.voxel)  # if it cannot be read, say so before any view asks for it
        changed, self.shown, self.item = shown is not self.shown, shown, item
        if changed and not self.blinded:
            self.grid = DisplayGrid(shown.info.shape, shown.info.affine) if shown else None
            self.region = self.overlay = self.other_scores = self.fit = None
            self.case_changed.emit()
        self.item_changed.emit()

    def _middle(self, name: str | None = None) -> Item:
        assert self.study is not None
        case = self.study.cases[name or next(iter(self.study.cases))]
        voxels = np.argwhere(case.pool)
        middle = voxels[((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1).argmin()]
        return Item(case.name, *middle.tolist())
