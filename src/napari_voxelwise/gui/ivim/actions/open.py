"""Opening a series with whatever comes with it: from files, a layer, a sample or saved work."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, Signal

from napari_voxelwise import ivim
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.formats.detect.series import SeveralSeries
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim import opening
from napari_voxelwise.ivim.opening import Drop, Opened
from napari_voxelwise.ivim.phantoms import Phantom
from napari_voxelwise.ivim.workspace import DataChanged, DataMissing

WHICH_SERIES = (
    "Which diffusion series? Select several (Ctrl or Shift) to join series that hold different "
    "b-values, or one of each date to compare two visits."
)
VISITS = ("The earlier visit", "The later visit")


class Opening(Action):
    """The series on screen stays until another has been read whole and the user agrees.

    Until then every further drop joins that series' `drops`, and so cannot land on this one.
    `when_safe(proceed)` calls `proceed` once no unsaved work would be lost, or never.
    """

    b_values_wanted = Signal(bool, int)  # and how many, or 0 if that is not known
    layer_opened = Signal(object)  # the user's layer that the series came from
    visit_opened = Signal()  # there are now two

    def __init__(self, when_safe: Callable[[Callable[[], None]], None], *parts: Any) -> None:
        super().__init__(*parts)
        self.drops: list[Drop] = []
        self._when_safe, self._reading = when_safe, False
        self._layers: dict[Drop, Any] = {}
        self.tasks.cancelled.connect(self._stopped)

    def add(self, drop: Drop) -> None:
        self.drops.append(drop)
        if self._reading:
            self._read()
        else:
            self.tasks.when_free(self._read)

    def open_paths(self, paths: Iterable[str | Path]) -> None:
        self.add(Drop([Path(path) for path in paths]))

    def open_sample(self, kind: str, made: Phantom | None = None) -> None:
        self.add(Drop(make=lambda _: opening.sample(kind, made or ivim.phantoms.make(kind))))

    def open_layer(self, layer: Any) -> None:
        path = layer.source.path  # the file knows its orientation; the layer does not
        known = path and kind_of(path) == "series"
        drop = Drop([Path(path)]) if known else Drop(make=partial(convert.exam_from_layer, layer))
        self._layers[drop] = layer
        self.add(drop)

    def forget(self) -> None:
        """Give up what is waiting."""
        self.drops, self._layers, self._reading = [], {}, False
        self.b_values_wanted.emit(False, 0)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Take drops that are ours. For a folder napari would first ask which reader to use."""
        if event.type() not in (QEvent.Type.DragEnter, QEvent.Type.Drop):
            return False
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        widget, dropped = self.tasks.parent(), event.type() == QEvent.Type.Drop
        in_sight = widget.parent() is not None and widget.isVisibleTo(widget.window())
        ours = watched is widget or (dropped and in_sight and any(map(kind_of, paths)))
        if ours and paths:
            event.acceptProposedAction()
            if dropped:
                self.open_paths(paths)
        return bool(ours and paths)

    def _read(self) -> None:
        drops, visits = list(self.drops), self.state.visits or ()
        work = partial(opening.open_drops, drops, self.state.exam, visits=visits)
        questions: dict[type[Exception], Callable[[Any], None]] = {
            opening.NeedsSeries: self._wait_for_series,
            opening.NeedsBValues: self._ask_for_b_values,
            opening.NeedsVisit: self._ask_which_visit,
            SeveralSeries: self._ask_which,
            DataChanged: self._ask_about_changes,
            DataMissing: self._ask_where,
            Exception: self._fail,
        }
        handlers = {kind: partial(self._ended, call) for kind, call in questions.items()}
        if drops:
            self._reading = True
            self.tasks.run(work, partial(self._ended, self._was_read), "Loading", handlers)

    def _ended(self, call: Callable[[Any], None], outcome: Any) -> None:
        self._reading = False
        call(outcome)

    def _stopped(self) -> None:
        if self._reading:
            self.forget()

    def _fail(self, error: Exception) -> None:
        self.forget()
        self.tasks.fail(error)

    def _wait_for_series(self, error: Exception) -> None:
        self.status.offer.make(str(error), {"Do not add it": self.forget})

    def _ask_for_b_values(self, error: opening.NeedsBValues) -> None:
        self.status.show_error(f"{error} Type the b-values, or choose their file.")
        self.status.offer.make(
            "Files that you add now wait for it.", {"Do not open it": self._give_up}
        )
        self.b_values_wanted.emit(True, error.count)

    def _give_up(self) -> None:
        self.status.inform("")
        self.forget()

    def _ask_which(self, error: SeveralSeries) -> None:
        found, series = error.candidates, isinstance(error, opening.NeedsChoice)
        labels = [each.label + " (cannot be fitted)" * bool(each.problem) for each in found]
        question = WHICH_SERIES if series else "Which series is the anatomy?"
        picked = [found[at] for at in dialogs.choose(self.status, question, labels, series)]
        self._answer(picked and (Drop(chosen=picked) if series else Drop(anatomy=picked[0])))

    def _ask_which_visit(self, error: Exception) -> None:
        answer = dialogs.ask(self.status, str(error), VISITS)
        self._answer(answer and Drop(visit=VISITS.index(answer)))

    def _ask_about_changes(self, error: Exception) -> None:
        self.status.show_error(str(error))
        agreed = dialogs.ask(self.status, str(error), ["Open with the ROIs alone"])
        self._answer(agreed and Drop(accept_changed=True))

    def _ask_where(self, error: Exception) -> None:
        self.status.show_error(str(error))
        folder = dialogs.ask(self.status, str(error), ["Show its folder…"]) and dialogs.open_folder(
            self.status, "The folder that holds the series", self.state.folder
        )
        self._answer(folder and Drop(data=Path(folder)))

    def _answer(self, drop: Any) -> None:
        if drop:
            self.add(drop)
        else:
            self.forget()

    def _was_read(self, opened: Opened) -> None:
        layer = self._layers.get(opened.source) if opened.source else None
        self.forget()
        if opened.source and opened.source.beside and len(self.state.exams) == 1:
            self._show(opened, layer, beside=True)
        elif opened.exam is not None:
            self._when_safe(partial(self._show, opened, layer))
        elif self.state.exam is not None:
            self._add(opened)

    def _show(self, opened: Opened, layer: Any, beside: bool = False) -> None:
        state, later = self.state, opened.later
        if opened.exam is None or not self.layers.group.take_viewer():
            return
        # Of a series that was open, not the ROIs that were just saved or discarded.
        offered = {old.scan.fingerprint: old.recovered for old in state.exams.values()}
        for each in filter(None, (opened, later)):
            assert each.exam is not None
            recovered = offered.get(each.exam.scan.fingerprint, each.exam.recovered)
            state.open(replace(each.exam, recovered=recovered), beside or each is later)
            if each.anatomy is not None:
                state.set_anatomy(each.anatomy, each.anatomy_source)
        self._add(opened, anatomy=False)
        if state.visits and state.exam is not state.visits[0]:
            state.select_exam(state.visits[0].key)
        if not beside:
            state.restore(opened.choices)
        if state.visits:
            self.visit_opened.emit()
        if layer is not None:
            self.layer_opened.emit(layer)

    def _add(self, opened: Opened, anatomy: bool = True) -> None:
        state, said = self.state, []
        if opened.scan is not None:
            state.correct(opened.scan)
        if anatomy and opened.anatomy is not None:
            state.set_anatomy(opened.anatomy, opened.anatomy_source)
        for index, key in enumerate(list(state.exams)):
            if found := opened.rois.get(key):
                if key != state.current.key:
                    state.select_exam(key)
                rois = state.add_rois(found, stored=True)
                self.layers.images.reveal(rois[0].mask)
                where = f" to {VISITS[index].lower()}" * bool(state.visits)
                said.append(f"Added {len(rois)} ROI{'s' * (len(rois) > 1)}{where}.")
        problems = [*opened.problems, *(opened.later.problems if opened.later else ())]
        show = self.status.show_error if problems else self.status.inform
        show(" ".join([*problems, *said, *opened.notes]))
