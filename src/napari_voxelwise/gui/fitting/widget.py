"""The "IVIM fitting" dock widget, which wires the panels to the work."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QSize, QTimer
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QWidget

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui import review
from napari_voxelwise.gui.fitting import user_layers
from napari_voxelwise.gui.fitting.controls import button, column, row, scrolling
from napari_voxelwise.gui.fitting.data_panel import DataPanel
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.gui.fitting.drops import Drops
from napari_voxelwise.gui.fitting.fit_panel import FitPanel
from napari_voxelwise.gui.fitting.fits import Fits
from napari_voxelwise.gui.fitting.imports import Imports
from napari_voxelwise.gui.fitting.keeping import Keeping
from napari_voxelwise.gui.fitting.load_panel import LoadPanel
from napari_voxelwise.gui.fitting.map_bar import MapBar
from napari_voxelwise.gui.fitting.opening import Opened, Opening
from napari_voxelwise.gui.fitting.placed import load_units, preload
from napari_voxelwise.gui.fitting.reopening import Reopening
from napari_voxelwise.gui.fitting.roi_panel import RoiPanel
from napari_voxelwise.gui.fitting.saving import Saving
from napari_voxelwise.gui.jobs import Job
from napari_voxelwise.gui.opengl import guard_layer_removal
from napari_voxelwise.progress import Progress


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
        self.keeping = Keeping(desk)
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
        review.add_tabs(self)
        self.tabs.addTab(scrolling(self.data_panel), "Data")
        self._warming = Job(_warm_up)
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
        self.fit_panel.refused.connect(self.message.complain)
        self.state.fit_requested.connect(self.fits.fit)
        self.layers.map_shown.connect(self._select_map)
        self.jobs.failed.connect(self.message.complain)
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
            self.message.complain(str(error))

    def _save(self) -> None:
        self.saving.save()

    def _layer_inserted(self, event: Any) -> None:
        if self.state.series is not None and user_layers.is_drawing(event.value):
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
