"""The Change tab's two visits, and the switch between them that is in reach from every tab."""

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QLabel, QSizePolicy, QWidget

from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.ivim.layers.visits import VisitPanes
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.ivim.tabs.fit import FILES
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import (
    Choice,
    MessageLine,
    button,
    column,
    heading,
    plain_label,
    row,
    without_wheel,
)
from napari_voxelwise.gui.widgets.tasks import TaskRunner
from napari_voxelwise.gui.widgets.text_table import TextTable
from napari_voxelwise.ivim.follow_up import FollowUp
from napari_voxelwise.ivim.visits import Change
from napari_voxelwise.ivim.visits.registration import LARGEST_NUDGE
from napari_voxelwise.reports.change_lines import CAVEAT, CHANGE_HEADINGS, change_lines
from napari_voxelwise.reports.comparison.wording import UNITS_NOTE
from napari_voxelwise.reports.visit_panes import visit_name

VIEWS = {
    "images": ("Images", "Both visits side by side, at the b-value of the slider."),
    "maps": ("Maps", "Both maps on one colour scale, and the voxels that changed."),
    "flicker": ("Flicker", "One visit and the other in turn. The anatomy should stand still."),
}
WAYS = {"R": "right", "A": "front", "S": "head"}


class VisitSwitch(Choice):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.chosen.connect(self._choose)
        state.opened.connect(self._show)
        self._show()

    def _choose(self, index: str) -> None:
        if (key := list(self._state.exams)[int(index)]) != self._state.current.key:
            self._state.select_exam(key)

    def _show(self) -> None:
        visits, tip = self._state.visits or (), "Outline, fit and export this visit."
        names = [visit_name(exam, at).replace("&", "&&") for at, exam in enumerate(visits)]
        self.offer({str(at): (name, f"{name}. {tip}") for at, name in enumerate(names)})
        for each in self.buttons.values():  # a long name must not widen the dock
            each.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.select(str(visits.index(self._state.current)) if visits else None)
        if self.parentWidget() or not visits:  # or it would open as a window
            self.setVisible(bool(visits))


class VisitsPanel(QWidget):
    paths_requested = Signal(list)
    close_requested = Signal()
    export_requested = Signal(bool)  # whether with the dates

    def __init__(self, layers: ExamLayers, tasks: TaskRunner) -> None:
        super().__init__()
        self._state = layers.state
        self._view, self._open = "images", False
        self.panes = VisitPanes(layers, tasks)
        self.file_button = button("Open files…", "A series, or saved work.", self._open_files)
        self.folder_button = button("DICOM folder…", "A series or a study.", self._open_folder)
        self._one = QWidget()
        hint = "Open another visit of this patient. The earlier visit's ROIs are carried over."
        column(self._one, plain_label(hint), row(self.file_button, self.folder_button))
        self.views = Choice()
        self.views.offer(VIEWS)
        self.views.chosen.connect(self._view_chosen)
        self.nudges = [self._nudge_box(*way) for way in WAYS.items()]
        self.verdict, self.table, self.notes = (
            MessageLine(),
            TextTable(CHANGE_HEADINGS),
            plain_label(),
        )
        units = f"{UNITS_NOTE} Bold: the interval excludes zero. A dash: undetermined."
        self.caveat = plain_label(f"{CAVEAT} {units}")
        self.dates = QCheckBox("With the dates", toolTip="Otherwise only the days between them")
        self.export_button = button("Export the change…", "A report and a table.", self._export)
        self.swap_button = button("Swap the visits", "If the later one is first.", self._swap)
        self.close_button = button(
            "Close this visit", "The one chosen at the top.", self.close_requested.emit
        )
        self._two = QWidget()
        column(
            self._two,
            self.views,
            row(QLabel("Nudge"), *self.nudges),
            *(self.verdict, self.table, self.notes, self.caveat),
            row(self.export_button, self.dates),
            row(self.swap_button, self.close_button),
        )
        column(self, heading("Two visits"), self._one, self._two)
        self._state.opened.connect(self._opened)
        for name in ("view", "tool", "display"):
            getattr(self._state, f"{name}_changed").connect(self._show_view)

    def set_open(self, is_open: bool) -> None:
        """The visits are shown together only under this tab."""
        self._open = is_open
        self._state.show_visits(self._view if is_open and self._state.visits else "")

    def _nudge_box(self, letter: str, way: str) -> QDoubleSpinBox:
        box = QDoubleSpinBox(prefix=f"{letter} ", decimals=1, keyboardTracking=False)
        box.setRange(-LARGEST_NUDGE, LARGEST_NUDGE)
        box.setToolTip(f"Move the carried ROIs towards the patient's {way}, in mm")
        box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        box.valueChanged.connect(self._nudged)
        without_wheel(box)
        return box

    def _nudged(self) -> None:
        self._state.nudge(box.value() for box in self.nudges)

    def _open_files(self) -> None:
        if paths := dialogs.open_files(self, "Open the other visit", FILES, self._state.folder):
            self.paths_requested.emit(paths)

    def _open_folder(self) -> None:
        if path := dialogs.open_folder(self, "The other visit's folder", self._state.folder):
            self.paths_requested.emit([path])

    def _export(self) -> None:
        self.export_requested.emit(self.dates.isChecked())

    def _swap(self) -> None:
        self._state.keep_visits(*reversed(self._state.exams))

    def _view_chosen(self, view: str) -> None:
        self._view = view
        self.set_open(True)

    def _opened(self) -> None:
        self.dates.setChecked(False)
        self._one.setEnabled(self._state.exam is not None)
        self.set_open(self._open)

    def _show_view(self) -> None:
        self.views.select(self._state.visit_view)

    def show_change(self, pair: FollowUp | None, change: Change | None, problem: str) -> None:
        """`problem` says why there will be no change."""
        visits = self._state.visits
        self._one.setVisible(visits is None)
        self._one.setEnabled(self._state.exam is not None)
        self._two.setVisible(visits is not None)
        self.panes.show(pair, change, not (change or problem))
        for box, millimetres in zip(self.nudges, visits[1].nudge if visits else (), strict=False):
            with QSignalBlocker(box):
                box.setValue(millimetres)
        self.swap_button.setVisible(not self._state.dates_give_order)
        self.export_button.setEnabled(change is not None)
        self.caveat.setVisible(change is not None)
        self.table.show_lines(change_lines(change) if change else [])
        self.notes.setText(" ".join(change.notes) if change else "")
        self.notes.setVisible(bool(self.notes.text()))
        if pair is None:
            self.verdict.inform("Registering the visits…")
            return
        failed = pair.registration.failed
        said = ["The registration failed" if failed else "Registered"]
        said[0] += f" (match {pair.registration.similarity:.2f})."
        if change is None:
            said.append(problem or "Comparing…")
        elif change.days is not None:
            said.append(f"{change.days} days apart.")
        (self.verdict.show_error if failed else self.verdict.inform)(" ".join(said))
