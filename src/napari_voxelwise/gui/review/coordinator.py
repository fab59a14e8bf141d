"""Wires the review tabs to the fitting widget. Each tab is built when it is first opened."""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from napari.utils.events import disconnect_events
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.fitting.controls import column
from napari_voxelwise.gui.jobs import Job
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.review.live import LiveResults
from napari_voxelwise.gui.review.pointer import Pointer
from napari_voxelwise.gui.review.saving import Saving
from napari_voxelwise.gui.review.stage import Stage
from napari_voxelwise.gui.review.table import RoiTable
from napari_voxelwise.ivim.inspection import MEAN_SIGNAL
from napari_voxelwise.ivim.model import PARAMETERS
from napari_voxelwise.reports import wording
from napari_voxelwise.reports.sheets import Sheet

if TYPE_CHECKING:
    from napari_voxelwise.gui.fitting.widget import FittingWidget
    from napari_voxelwise.gui.review.compare import CompareTab
    from napari_voxelwise.gui.review.inspector import Inspector
    from napari_voxelwise.gui.review.motion import MotionPanel
    from napari_voxelwise.gui.review.trust import TrustPanel

TABS = {"Inspect": ("inspector",), "Compare": ("compare",), "Trust": ("trust", "motion")}


class Review(QObject):
    def __init__(self, widget: "FittingWidget") -> None:
        super().__init__(widget)
        self._widget, self._desk = widget, widget.desk
        self._viewer, self._state = widget.viewer, widget.state
        self.live = LiveResults(self, self._state)
        self.saving = Saving(self._desk, self.live)
        self.table, self.mean_fit = RoiTable(), plain_label()
        self.mean_fit.setToolTip(f"A fit of the selected ROI's mean signal. {wording.UNITS_NOTE}")
        self.mean_fit.hide()
        widget.results_layout.addWidget(self.mean_fit)
        widget.results_layout.addWidget(self.table)
        widget.results_layout.addStretch()
        self._pages = {title: QWidget() for title in TABS}
        for title, page in self._pages.items():
            column(page, margin=4)
            widget.add_tab(page, title)
        self._tables: list[RoiTable] = []
        self._add_table(self.table)
        self._state.display_changed.connect(self._show_rows)
        self._state.stale_changed.connect(self._show_rows)
        self.live.rows_changed.connect(self._show_rows)
        self.live.decay_changed.connect(self._show_decay)
        self.live.motion_changed.connect(self._show_motion)
        widget.tabs.currentChanged.connect(self._open_tab)
        widget.installEventFilter(self)
        self._state.opened.connect(self._preload)

    @property
    def busy(self) -> bool:
        """Whether something on screen is about to change."""
        return self.live.busy or (self._built("compare") and self.compare.busy)

    @cached_property
    def stage(self) -> Stage:
        stage = Stage(self._viewer, self._state, self._desk.layers)
        stage.figure_requested.connect(self.saving.figure)
        stage.voxel_hovered.connect(self._hover)
        stage.voxel_clicked.connect(self._click)
        stage.left.connect(self._withdraw)
        self._state.opened.connect(stage.close_sheets)
        return stage

    @cached_property
    def pointer(self) -> Pointer:
        pointer = Pointer(self, self._viewer, self._state)
        pointer.hovered.connect(self._hover)
        pointer.clicked.connect(self._click)
        return pointer

    @cached_property
    def inspector(self) -> "Inspector":
        from napari_voxelwise.gui.review.inspector import Inspector

        inspector = Inspector(self._viewer, self._state)
        inspector.figure_requested.connect(self.saving.figure)
        inspector.pin_changed.connect(self.pointer.mark)
        inspector.modes.chosen.connect(self._choose_mode)
        inspector.show_roi(self.live.decay)
        return inspector

    @cached_property
    def compare(self) -> "CompareTab":
        from napari_voxelwise.gui.review.compare import CompareTab

        compare = CompareTab(self._viewer, self._state)
        compare.figure_requested.connect(self.saving.figure)
        compare.sheets_requested.connect(self._present)
        self._add_table(compare.table)
        return compare

    @cached_property
    def trust(self) -> "TrustPanel":
        from napari_voxelwise.gui.review.trust import TrustPanel

        trust = TrustPanel(self._desk)
        trust.hiding_changed.connect(self._show_rows)
        return trust

    @cached_property
    def motion(self) -> "MotionPanel":
        from napari_voxelwise.gui.review.motion import MotionPanel

        motion = MotionPanel(self._desk)
        motion.figure_requested.connect(self.saving.figure)
        motion.sheets_requested.connect(self._present)
        motion.reveal_requested.connect(self._desk.layers.reveal)
        motion.show_motion(self.live.motion)
        return motion

    def open_tab(self, title: str) -> None:
        tabs = self._widget.tabs
        tabs.setCurrentIndex([tabs.tabText(place) for place in range(tabs.count())].index(title))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange and watched.parent() is None:
            self._leave_viewer()
        return False

    @property
    def _title(self) -> str:
        return self._widget.tabs.tabText(self._widget.tabs.currentIndex())

    def _preload(self) -> None:
        """Import pyqtgraph now, or the first tab to be opened would stall on it."""
        self._state.opened.disconnect(self._preload)
        Job(lambda progress: import_module("pyqtgraph")).start()

    def _built(self, name: str) -> bool:
        return name in vars(self)

    def _open_tab(self) -> None:
        title = self._title
        # The inspector works over a comparison too; the other tabs need the canvas itself.
        if self._built("stage") and title not in ("Inspect", "Compare"):
            self.stage.leave()
        if title in TABS and not (layout := self._pages[title].layout()).count():
            for name in TABS[title]:
                layout.addWidget(getattr(self, name), int(name == "inspector"))
            layout.addStretch()
        if title == "Inspect" and self._desk.drawing.tool:
            self.inspector.modes.select("roi")

    def _add_table(self, table: RoiTable) -> None:
        self._tables.append(table)
        table.report_requested.connect(self._save_report)
        table.copied.connect(self._copied)
        self._show_rows()

    def _show_rows(self) -> None:
        state, remark = self._state, self.trust.remark if self._built("trust") else ""
        for table in self._tables:
            method = state.shown_method if table is self.table else None
            table.show_rows(self.live.rows, state.stale, state.parameter, method, remark)

    def _show_decay(self) -> None:
        text = ""
        if self.live.decay:
            name, decay = self.live.decay
            for trace in decay.traces:
                if trace.method == MEAN_SIGNAL:
                    values = wording.parameter_list(trace.values)
                    unit = f"D in {PARAMETERS['D'].display_unit}"
                    text = f"Mean curve of {name} ({unit}):\n{values}"
        self.mean_fit.setText(text)
        self.mean_fit.setVisible(bool(text))
        if self._built("inspector"):
            self.inspector.show_roi(self.live.decay)

    def _show_motion(self) -> None:
        found, scan = self.live.motion, self._state.scan
        if self._built("motion"):
            self.motion.show_motion(found)
        if found and found.noticeable and scan and self._state.series is scan.series:
            offer = self._desk.offer
            if offer.buttons:  # another question is waiting for an answer
                self._desk.message.inform(f"{self._desk.message.text()} {found.finding()}".strip())
            else:
                offer.make(found.finding(), {"Register": self._register, "Leave it": None})

    def _register(self) -> None:
        self.open_tab("Trust")
        self.motion.register()

    def _present(self, sheets: Sequence[Sheet], caption: str) -> None:
        if sheets:
            self._withdraw(keep=self.sender())
            self._desk.drawing.put_down()
            self.stage.present(sheets, caption)
        else:
            self.stage.leave()

    def _withdraw(self, keep: object = None) -> None:
        for name in ("compare", "motion"):
            if self._built(name) and getattr(self, name) is not keep:
                getattr(self, name).withdraw()

    def _hover(self, voxel: tuple[int, ...] | None) -> None:
        if self._built("inspector"):
            self.inspector.hover(voxel)

    def _click(self, voxel: tuple[int, ...] | None) -> None:
        if self._title == "Inspect" and not self._desk.drawing.tool:
            self.inspector.pin(voxel)

    def _choose_mode(self, mode: str) -> None:
        if mode == "voxel":
            self._desk.drawing.put_down()  # or the click that pins would paint

    def _save_report(self) -> None:
        self.saving.report()

    def _copied(self) -> None:
        self._desk.message.inform("The table is on the clipboard, ready to paste.")

    def _leave_viewer(self) -> None:
        if self._built("pointer"):
            self.pointer.leave_viewer()
            del self.pointer
        if self._built("stage"):
            stage = self.stage
            del self.stage
            stage.leave()
            for group in (self._viewer.events, self._viewer.dims.events):
                disconnect_events(group, stage)
            stage.deleteLater()
