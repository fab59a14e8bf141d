"""The "IVIM fitting" dock widget, which wires the panels to the work."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.utils.events import disconnect_events
from qtpy.QtCore import QEvent, QObject, QSize, QTimer
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QWidget

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.actions.add import Imports
from napari_voxelwise.gui.ivim.actions.export import ReportExport, Saving
from napari_voxelwise.gui.ivim.actions.fit import Fits
from napari_voxelwise.gui.ivim.actions.open import Drops, Opened, Opening
from napari_voxelwise.gui.ivim.actions.workspace import Autosaver, Reopening
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.ivim.layers.map_grid import MapGridPane
from napari_voxelwise.gui.ivim.layers.mouse import Pointer
from napari_voxelwise.gui.ivim.state import LiveResults
from napari_voxelwise.gui.ivim.tabs.data import DataPanel
from napari_voxelwise.gui.ivim.tabs.fit import FitPanel, LoadPanel, MapBar, RoiPanel
from napari_voxelwise.gui.ivim.tabs.roi_table import RoiTable
from napari_voxelwise.gui.viewer.compat import guard_layer_removal, load_units, preload
from napari_voxelwise.gui.widgets.controls import button, column, plain_label, row, scrolling
from napari_voxelwise.gui.widgets.old_tasks import Task
from napari_voxelwise.ivim.decay import MEAN_SIGNAL
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.comparison import wording
from napari_voxelwise.reports.comparison.map_grid import MapGrid

if TYPE_CHECKING:
    from napari_voxelwise.gui.ivim.tabs.compare import CompareTab
    from napari_voxelwise.gui.ivim.tabs.inspect import Inspector
    from napari_voxelwise.gui.ivim.tabs.trust import MotionPanel, TrustPanel


class FittingWidget(QWidget):
    review: Any

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari's proxy would wrap our own objects too, and slow every call.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        guard_layer_removal(self.viewer)
        load_units()
        desk = self.desk = Desk(self.viewer, self)
        self.state, self.layers, self.rois = desk.state, desk.layers, desk.rois
        self.jobs, self.message = desk.jobs, desk.message
        self.keeping = Autosaver(desk)
        self.saving = Saving(desk, self.keeping)
        self.opening = Opening(desk, self.saving.when_safe)
        self.reopening = Reopening(desk, self.opening)
        self.imports, self.fits = Imports(desk), Fits(desk)
        self.drops = Drops(desk, self.opening, self.imports, self.reopening.open)
        self._lay_out()
        self._wire_loading()
        self._wire_drawing()
        self._wire_fitting()
        self._enable()
        self.review = Review(self)
        self.tabs.addTab(scrolling(self.data_panel), "Data")
        self._warming = Task(_warm_up)
        self.destroyed.connect(self._warming.cancel)
        QTimer.singleShot(100, self._warming.start)  # once the window has been painted

    @property
    def busy(self) -> bool:
        """Whether anything asked for is not yet on screen."""
        parts = (self.jobs, self.drops, self.desk.steps, self.rois, self.review)
        return any(part.busy for part in parts) or self._removals.isActive()

    @property
    def is_warm(self) -> bool:
        """Whether every method's kernels are loaded."""
        return self._warming.ident is not None and not self._warming.is_alive()

    def open_paths(self, paths: Iterable[str | Path]) -> None:
        """A series or saved work, and any b-values, masks and anatomy, in any order."""
        self.drops.add(map(Path, paths))

    def add_tab(self, page: QWidget, title: str) -> None:
        self.tabs.addTab(scrolling(page), title)

    def sizeHint(self) -> QSize:
        return QSize(380, 600)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._leave_viewer()
        return super().event(event)

    def _lay_out(self) -> None:
        self.load_panel = LoadPanel(self.viewer, self.state)
        self.roi_panel = RoiPanel(self.viewer, self.state)
        self.fit_panel = FitPanel(self.state)
        self.data_panel = DataPanel(self.state)
        self.map_bar = MapBar(self.state)
        self.export_button = button(
            "Export…", "Maps, ROIs and their table. More formats are under Data."
        )
        self.save_button = button(
            "Save work…", "ROIs, fits and settings as one file, to reopen later."
        )
        self.anatomy_button = button(
            "Anatomy", "Switch between the anatomy and the diffusion series."
        )
        self.anatomy_button.setCheckable(True)
        page, results = QWidget(), QWidget()
        self.results_layout = column(results)
        layout = column(page, self.load_panel, self.roi_panel, self.fit_panel, margin=4)
        layout.addWidget(results)
        layout.addStretch(1)
        self.tabs = QTabWidget()
        self.add_tab(page, "Fit")
        foot = row(self.anatomy_button, self.export_button, self.save_button)
        notices = (self.jobs, self.message, self.desk.offer, self.keeping.offer)
        column(self, self.tabs, *notices, self.map_bar, foot, margin=2).setStretch(0, 1)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def _wire_loading(self) -> None:
        panel, data = self.load_panel, self.data_panel
        panel.paths_requested.connect(self.drops.add)
        panel.layer_requested.connect(self.opening.open_layer)
        panel.sample_requested.connect(self.opening.open_sample)
        panel.b_values.given.connect(self.opening.give_b_values)
        self.opening.b_values_wanted.connect(self._ask_for_b_values)
        self.opening.anatomy_found.connect(self.imports.anatomy)
        self.opening.shown.connect(self._shown)
        self.reopening.reopened.connect(self.saving.remember_path)
        data.correction_requested.connect(self.imports.correct)
        data.volume_requested.connect(self.layers.show_volume)
        data.anatomy_requested.connect(self.imports.anatomy)
        self.anatomy_button.clicked.connect(self.layers.show_anatomy)
        self.layers.visibility_changed.connect(self._enable)
        self.state.opened.connect(data.forget_patient)
        self.state.opened.connect(self._enable)
        self._removals = QTimer(self)
        self._removals.setSingleShot(True)
        self._removals.timeout.connect(self._forget_removed)
        self.viewer.layers.events.removed.connect(self._layer_removed)
        self.viewer.layers.events.inserted.connect(self._layer_inserted)
        self.setAcceptDrops(True)
        for target in (self, self.viewer.window._qt_viewer):
            target.installEventFilter(self.drops)

    def _wire_drawing(self) -> None:
        panel, drawing = self.roi_panel, self.desk.drawing
        panel.tools.chosen.connect(drawing.choose)
        drawing.tool_changed.connect(panel.tools.select)
        panel.brush_size.currentTextChanged.connect(drawing.set_brush_size)
        panel.new_requested.connect(drawing.start_roi)
        panel.select_requested.connect(self._select_roi)
        panel.undo_requested.connect(self.rois.undo)
        panel.delete_requested.connect(self.rois.delete)
        panel.rename_requested.connect(self.rois.rename)
        panel.colour_requested.connect(self.rois.recolour)
        panel.file_requested.connect(self.imports.rois_from_file)
        panel.layer_requested.connect(self.imports.rois_from_layer)

    def _wire_fitting(self) -> None:
        self.fit_panel.fit_requested.connect(self._fit)
        self.fit_panel.refused.connect(self.message.show_error)
        self.state.fit_requested.connect(self.fits.fit)
        self.layers.map_shown.connect(self._select_map)
        self.jobs.failed.connect(self.message.show_error)
        self.jobs.cancelled.connect(self._cancelled)
        self.jobs.busy_changed.connect(self._enable)
        self.export_button.clicked.connect(self._export)
        self.data_panel.export_requested.connect(self._export)
        self.save_button.clicked.connect(self._save)

    def _enable(self) -> None:
        """Drawing goes on during a job; what would start another job waits."""
        loaded, idle = self.state.series is not None, not self.jobs.busy
        self.load_panel.setEnabled(idle)
        self.roi_panel.setEnabled(loaded)
        self.roi_panel.import_button.setEnabled(idle)
        for each in (
            self.fit_panel.fit_button,
            self.export_button,
            self.save_button,
            self.data_panel,
        ):
            each.setEnabled(loaded and idle)
        anatomy = self.layers.anatomy_layer
        self.anatomy_button.setVisible(anatomy is not None)
        self.anatomy_button.setChecked(anatomy is not None and anatomy.visible)

    def _ask_for_b_values(self, asking: bool) -> None:
        if asking:
            self.tabs.setCurrentIndex(0)
        self.load_panel.ask_for_b_values(asking)

    def _shown(self, opened: Opened) -> None:
        self.keeping.offer_back(opened.recovered)

    def _select_roi(self, roi: Roi) -> None:
        self.rois.select(roi)
        if not self.desk.drawing.tool:
            self.layers.reveal(roi.mask)

    def _select_map(self, layer: Any) -> None:
        """napari shows the selected layer's contrast slider, and its value under the mouse."""
        if not self.desk.drawing.tool:
            self.viewer.layers.selection.active = layer

    def _fit(self) -> None:
        self.imports.take_offered_layers()
        self.fits.fit()

    def _cancelled(self) -> None:
        self.message.inform("Cancelled. Nothing was changed.")

    def _export(self) -> None:
        try:
            self.saving.export(self.data_panel.outputs)
        except InputError as error:
            self.message.show_error(str(error))

    def _save(self) -> None:
        self.saving.save()

    def _layer_inserted(self, event: Any) -> None:
        if self.state.series is not None and convert.is_drawing(event.value):
            self.imports.offer_layer(event.value)

    def _layer_removed(self) -> None:
        """Wait for the rest: ROIs that go with their series were not deleted by the user."""
        self.rois.notice_edits()
        self._removals.start()

    def _forget_removed(self) -> None:
        series_layer = self.layers.series_layer
        if series_layer is None or series_layer in self.viewer.layers:
            self.layers.forget_removed()
            self.rois.forget_removed()
        elif self.viewer.window.dock_widgets and self.parent() is not None:
            kept = "The series was closed. Its ROIs will be offered back when it is opened again."
            unsaved = self.keeping.unsaved
            self.jobs.cancel()
            self.state.open(None)
            self.message.inform(kept if unsaved else "")

    def _leave_viewer(self) -> None:
        """The dock was closed. The layers stay, and the next widget can take them up."""
        self.rois.notice_edits()
        self.jobs.cancel()
        self.desk.leave_viewer(self)


def _warm_up(progress: Progress) -> None:
    preload()
    ivim.warm_up(progress)


# Wires the review tabs to the fitting widget. Each tab is built when it is first opened.

TABS = {"Inspect": ("inspector",), "Compare": ("compare",), "Trust": ("trust", "motion")}


class Review(QObject):
    def __init__(self, widget: "FittingWidget") -> None:
        super().__init__(widget)
        self._widget, self._desk = widget, widget.desk
        self._viewer, self._state = widget.viewer, widget.state
        self.live = LiveResults(self, self._state)
        self.saving = ReportExport(self._desk, self.live)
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
    def stage(self) -> MapGridPane:
        stage = MapGridPane(self._viewer, self._state, self._desk.layers)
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
        from napari_voxelwise.gui.ivim.tabs.inspect import Inspector

        inspector = Inspector(self._viewer, self._state)
        inspector.figure_requested.connect(self.saving.figure)
        inspector.pin_changed.connect(self.pointer.mark)
        inspector.modes.chosen.connect(self._choose_mode)
        inspector.show_roi(self.live.decay)
        return inspector

    @cached_property
    def compare(self) -> "CompareTab":
        from napari_voxelwise.gui.ivim.tabs.compare import CompareTab

        compare = CompareTab(self._viewer, self._state)
        compare.figure_requested.connect(self.saving.figure)
        compare.sheets_requested.connect(self._present)
        self._add_table(compare.table)
        return compare

    @cached_property
    def trust(self) -> "TrustPanel":
        from napari_voxelwise.gui.ivim.tabs.trust import TrustPanel

        trust = TrustPanel(self._desk)
        trust.hiding_changed.connect(self._show_rows)
        return trust

    @cached_property
    def motion(self) -> "MotionPanel":
        from napari_voxelwise.gui.ivim.tabs.trust import MotionPanel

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
        Task(lambda progress: import_module("pyqtgraph")).start()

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

    def _present(self, sheets: Sequence[MapGrid], caption: str) -> None:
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
