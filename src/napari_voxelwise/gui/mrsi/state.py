"""What the scoring widget shows, and the rules by which that changes. It has no widgets."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import (
    ADJUDICATION,
    ANATOMY,
    BLINDED,
    OUTSIDE,
    PRACTICE,
    REJECT,
    WORDS,
    Item,
    Value,
    describe,
)
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.display import Overlay, ShownCase, StoredCase, View
from napari_voxelwise.mrsi.loading import CaseFiles, gather
from napari_voxelwise.mrsi.preview import Preview, with_drawing
from napari_voxelwise.mrsi.study import Reading, Study, StudyCase, Unblinding
from napari_voxelwise.mrsi.study.order import Plan

# A request is a score or a command. Each has its key.
KEYS: dict[Value, str] = {1: "1", 2: "2", 3: "3", 4: "4", 5: "5", REJECT: "R", OUTSIDE: "O"}
KEYS |= {"skip": "S", "back": "B", "undo": "U", "view": "V"}
Step = tuple[int, int, int]  # slices, rows and columns on screen


class ScoringState(QObject):
    """`item` is the voxel on screen, in `shown`. Without a `reading` it cannot be scored.

    `region` is boolean (x, y, z): what the next score goes to, if it has any. `overlay`,
    `other_scores` and `fit` (a `Quantification`'s record) belong to the shown case, and go with it.

    `drafts` are files that are not yet in a study, and `checks` says what is wrong with each.
    While `previewing`, the `chosen` one is shown, as soon as its `preview` has been made.
    """

    opened = Signal()
    mode_changed = Signal()
    leaving_case = Signal()  # the last moment to hand in what was drawn on it
    case_changed = Signal()
    item_changed = Signal()
    display_changed = Signal()  # the region, the view, the contrast or an overlay
    scores_changed = Signal()
    drafts_changed = Signal()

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
        self.tool, self.brush_size, self.underlay = "", 15, ""
        self.drafts: list[CaseFiles] = []
        self.checks: dict[CaseFiles, str] = {}
        self.chosen: int | None = None
        self.previewing = False
        self._put_down: Reading | None = None
        self._guide: Callable[[str], list[Item]] | None = None
        self._guided_case: str | None = None
        self._recorded: set[Unblinding | str] = set()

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

    @property
    def remark(self) -> str:
        """In an adjudication the others' scores, and in a practice the answer to the last score."""
        study, reading, item = self.study, self.reading, self.item
        if study is None or reading is None or item is None:
            return ""
        if reading.mode == ADJUDICATION:
            others = study.others_scores(item, reading.reader)
            return "; ".join(f"{name}: {describe(value)}" for name, value in others.items())
        if reading.mode != PRACTICE:
            return ""
        if feedback := study.feedback(reading, item):
            return f"This voxel. {feedback.describe()}"
        if feedback := study.feedback(reading, next(reversed(list(reading.given)), item)):
            return f"The last voxel. {feedback.describe()} Press {KEYS['back']} to see it again."
        return "Practice does not count. The answer is shown after each score."

    @property
    def scores(self) -> Overlay | None:
        """The scores to lay over the case."""
        if self.other_scores or self.reading is None or self.case is None:
            return self.other_scores
        return Overlay(self.reading.reader, self.reading.score_map(self.case.name))

    @property
    def draft(self) -> CaseFiles | None:
        return None if self.chosen is None else self.drafts[self.chosen]

    @property
    def preview(self) -> Preview | None:
        return self.shown if isinstance(self.shown, Preview) else None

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

    def begin(self, reader: str, mode: str, plan: Plan | None = None, **options: Any) -> None:
        """Begin or resume a reading. `options` are those of an adjudication or a practice.

        `plan` counts only for a blinded reading that is new, in a study without a fixed protocol.
        """
        study = self.study
        assert study is not None
        if mode in (ADJUDICATION, PRACTICE):
            begin = study.adjudication if mode == ADJUDICATION else study.practice
            self.set_reading(begin(reader, **options))
            return
        if plan and not study.protocol and study.reader_name(reader) not in study.plans():
            options = asdict(plan)
        self.set_reading(study.reading(reader, mode == BLINDED, **options))

    def resume(self, reading: Reading | None) -> None:
        """After a change to the study, unless that has renamed or withdrawn the reader."""
        study = self.study
        if self.reading is not None or self.previewing or study is None:
            return
        same = reading and study.reader_name(reading.reader) == reading.reader
        counts = reading and reading.reader not in study.withdrawn
        self.set_reading(reading if same and counts and study.cases else None)

    def set_reading(self, reading: Reading | None, previewing: bool = False) -> None:
        self._show(None)
        if self.previewing:
            self.spectra_on_image = False
        self._put_down = self.reading if previewing else None
        self.previewing, self.underlay = previewing, ""
        self.reading, self.view, self._guide, self._recorded = reading, View.PROCESSED, None, set()
        self.mode_changed.emit()
        if reading is not None:
            self._show(reading.current or (None if reading.blinded else self._middle()))
        self.scores_changed.emit()
        self.drafts_changed.emit()

    def add_drafts(self, paths: list[Path]) -> None:
        """Turn to the files that are not in a study, and choose the first of those at `paths`."""
        known = [files.spectra for files in self.drafts]
        found = gather(paths)
        self.drafts += [with_drawing(files) for files in found if files.spectra not in known]
        if not self.previewing:
            self.set_reading(None, previewing=True)
        listed = [files.spectra for files in self.drafts]
        self.choose_draft(listed.index(found[0].spectra) if found else self.chosen)

    def choose_draft(self, number: int | None) -> None:
        if number != self.chosen:
            self._show(None)
            self.chosen = number if number is not None and 0 <= number < len(self.drafts) else None
        self.drafts_changed.emit()

    def replace_draft(self, field: str, path: Path | None) -> None:
        """Give the chosen spectra another "t2" or "gland"."""
        if self.chosen is not None and path != getattr(self.draft, field):
            self._show(None)  # which may hand in a drawing
            files: dict[str, Any] = self.drafts[self.chosen]._asdict() | {field: path}
            self.drafts[self.chosen] = CaseFiles(**files)
            self.drafts_changed.emit()

    def remove_draft(self) -> None:
        if (number := self.chosen) is not None:
            self.choose_draft(None)
            self.checks.pop(self.drafts.pop(number), None)
            self.choose_draft(min(number, len(self.drafts) - 1))

    def close_drafts(self) -> None:
        """Forget the files, and return to the reading that they interrupted."""
        self._show(None)
        self.drafts, self.checks, self.chosen = [], {}, None
        self.previewing = self.spectra_on_image = False
        self.set_reading(self._put_down)

    def note_check(self, files: CaseFiles, problem: str) -> None:
        self.checks[files] = problem
        self.drafts_changed.emit()

    def show_preview(self, preview: Preview) -> None:
        self._show(_middle(preview.info), preview)
        self.note_check(preview.files, preview.warning)

    def keep_gland(self, preview: Preview, drawn: Image) -> None:
        preview.keep_drawing(drawn)
        self.drafts = [
            preview.files if files.spectra == preview.files.spectra else files
            for files in self.drafts
        ]
        self.checks[preview.files] = preview.warning
        self.drafts_changed.emit()
        self.display_changed.emit()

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
        if self.item is None and self.study and self.study.cases:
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
        if study is None or reading is None or reading.mode != ANATOMY:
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

    def show_underlay(self, name: str) -> None:
        """A diffusion map in place of the T2, in every case that has it; with "", the T2."""
        if name and self.reading and name not in self._recorded:
            self.reading.record(f"read with the diffusion map of {name} in view")
            self._recorded.add(name)
        self.display(underlay=name)

    def select(self, region: Array | None) -> None:
        self.display(region=region if region is not None and region.any() else None)

    def display(self, **settings: object) -> None:
        """Set attributes that change only how the voxel and its case are shown."""
        if any(getattr(self, name) is not value for name, value in settings.items()):
            for name, value in settings.items():
                setattr(self, name, value)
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

    def _show(self, item: Item | None, preview: Preview | None = None) -> None:
        shown = None if item is None else preview or self.shown
        if item is not None:
            if shown is None or shown.info.name != item.case:
                assert self.study is not None
                shown = StoredCase(self.study, item.case)
            shown.spectrum(item.voxel)  # if it cannot be read, say so before any view asks for it
        if changed := shown is not self.shown:
            self.leaving_case.emit()
        self.shown, self.item = shown, item
        if changed and not self.blinded:
            self.grid = DisplayGrid(shown.info.shape, shown.info.affine) if shown else None
            self.region = self.overlay = self.other_scores = self.fit = None
            self.tool = ""
            self.case_changed.emit()
        self.item_changed.emit()

    def _middle(self, name: str | None = None) -> Item:
        assert self.study is not None
        return _middle(self.study.cases[name or next(iter(self.study.cases))])


def _middle(case: StudyCase) -> Item:
    voxels = np.argwhere(case.pool)
    middle = voxels[((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1).argmin()]
    return Item(case.name, *middle.tolist())
