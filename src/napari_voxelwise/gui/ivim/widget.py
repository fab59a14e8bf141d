"""The "IVIM fitting" dock widget, which wires the tabs to the actions."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.utils.events import disconnect_events
from qtpy.QtCore import QEvent, QEventLoop, QSize
from qtpy.QtWidgets import QApplication, QSizePolicy, QTabWidget, QWidget

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.actions.add import Imports
from napari_voxelwise.gui.ivim.actions.align import Aligning
from napari_voxelwise.gui.ivim.actions.autosave import Autosaver
from napari_voxelwise.gui.ivim.actions.edit import Editing
from napari_voxelwise.gui.ivim.actions.export import Saving
from napari_voxelwise.gui.ivim.actions.fit import Fitting
from napari_voxelwise.gui.ivim.actions.live import LiveFitting
from napari_voxelwise.gui.ivim.actions.open import Opening
from napari_voxelwise.gui.ivim.actions.visits import Following
from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.ivim.layers.map_grid import MapGridPane
from napari_voxelwise.gui.ivim.tabs.data import DataPanel
from napari_voxelwise.gui.ivim.tabs.facts import Facts
from napari_voxelwise.gui.ivim.tabs.fit import FitPanel, LoadPanel, MapBar
from napari_voxelwise.gui.ivim.tabs.readers import ReadersPanel
from napari_voxelwise.gui.ivim.tabs.roi_table import RoiResults, RoiTable
from napari_voxelwise.gui.ivim.tabs.rois import RoiPanel
from napari_voxelwise.gui.ivim.tabs.view_bar import ViewBar
from napari_voxelwise.gui.ivim.tabs.visits import VisitsPanel, VisitSwitch
from napari_voxelwise.gui.viewer import compat, docks, garbage
from napari_voxelwise.gui.widgets.controls import button, column, reported, row, scrolling
from napari_voxelwise.gui.widgets.tasks import StatusArea, TaskRunner, Work
from napari_voxelwise.ivim.opening import Drop
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.comparison.map_grid import MapGrid

if TYPE_CHECKING:
    from napari_voxelwise.gui.ivim.tabs.compare import CompareTab
    from napari_voxelwise.gui.ivim.tabs.inspect import Inspector
    from napari_voxelwise.gui.ivim.tabs.trust import MotionPanel, TrustPanel

# Each tab's panels. Those with plots are slow to import and build, and wait until they are opened.
TABS = {
    "Fit": ("load_panel", "roi_panel", "fit_panel", "table"),
    "Inspect": ("inspector",),
    "Compare": ("compare",),
    "Trust": ("trust", "motion"),
    "Data": ("data_panel",),
    "Change": ("visits", "readers"),
}
STRETCH = dict.fromkeys(("table", "inspector", "compare", "data_panel"), 100) | {"roi_panel": 60}


class FittingWidget(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = compat.unwrap(napari_viewer)
        garbage.shorten_collections(self.viewer)
        self.layers = ExamLayers.of(self.viewer)
        self.state, self.tasks = self.layers.state, TaskRunner(self)
        self.status, self.autosaver = StatusArea(self.tasks), Autosaver.of(self.state)
        self.message, parts = self.status.message, (self.layers, self.tasks, self.status)
        self.saving, self.imports, self.fitting = Saving(*parts), Imports(*parts), Fitting(*parts)
        self.opening = Opening(self.saving.when_safe, *parts)
        self.aligning = Aligning(*parts)
        self.editing = Editing(*parts)
        self.following = Following(*parts)
        self.results = RoiResults(self.state, self.tasks)
        self.live = LiveFitting(self.results, *parts)
        self._lay_out()
        self._wire()
        self._enable()
        self.layers.close_exams = self.saving.close
        self.layers.show()
        self.layers.panes.show()
        self.warming = TaskRunner(self)
        self._warm()

    @property
    def busy(self) -> bool:
        """Whether anything asked for is not yet on screen."""
        return not self.tasks.idle or self.layers.busy

    def open_paths(self, paths: Iterable[str | Path]) -> None:
        """A series or saved work, and any b-values, masks and anatomy, in any order."""
        self.opening.open_paths(paths)

    def layers_from(self, begin_opening: Callable[[], None]) -> list[Any]:
        """Open something and wait for it. Its new layers are returned, for napari to add."""
        updates = self.layers.group.updates
        updates.paused = True
        try:
            begin_opening()
            while self.tasks.busy or self.tasks.waiting:
                QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        finally:
            updates.paused = False
        compat.load_units()
        return self.layers.offer_missing()

    def open_tab(self, title: str) -> None:
        self.tabs.setCurrentIndex(list(TABS).index(title))

    def sizeHint(self) -> QSize:
        return QSize(380, 600)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._leave_viewer()
        return super().event(event)

    @cached_property
    def pane(self) -> MapGridPane:
        pane = MapGridPane(self.viewer, self.state, self.layers.images)
        pane.figure_requested.connect(self.saving.figure)
        pane.voxel_hovered.connect(self.layers.pointer.hovered)
        pane.voxel_clicked.connect(self.layers.pointer.clicked)
        pane.left.connect(self._withdraw)
        pane.left.connect(partial(self.layers.panes.grid.set_covered, False))
        self.state.opened.connect(pane.close_grids)
        return pane

    @cached_property
    def inspector(self) -> "Inspector":
        from napari_voxelwise.gui.ivim.tabs.inspect import Inspector

        inspector = Inspector(self.viewer, self.state, self.tasks, self.layers.pointer)
        inspector.figure_requested.connect(self.saving.figure)
        return inspector

    @cached_property
    def compare(self) -> "CompareTab":
        from napari_voxelwise.gui.ivim.tabs.compare import CompareTab

        compare = CompareTab(self.viewer, self.state, self.tasks, self._new_table(every_fit=True))
        compare.figure_requested.connect(self.saving.figure)
        compare.grids_requested.connect(self._present)
        compare.fit_requested.connect(self._fit)
        compare.import_requested.connect(self.imports.import_maps)
        self.fitting.compared.connect(compare.show_compared)
        return compare

    @cached_property
    def trust(self) -> "TrustPanel":
        from napari_voxelwise.gui.ivim.tabs.trust import TrustPanel

        return TrustPanel(self.state)

    @cached_property
    def motion(self) -> "MotionPanel":
        from napari_voxelwise.gui.ivim.tabs.trust import MotionPanel

        motion = MotionPanel(self.viewer, self.state)
        motion.figure_requested.connect(self.saving.figure)
        motion.grids_requested.connect(self._present)
        motion.reveal_requested.connect(self.layers.images.reveal)
        return motion

    @cached_property
    def data_panel(self) -> DataPanel:
        panel = DataPanel(self.state)
        panel.setEnabled(self.save_button.isEnabled())
        panel.anatomy_requested.connect(lambda path: self.opening.add(Drop(anatomy=path)))
        panel.volume_requested.connect(self.layers.images.show_volume)
        panel.export_requested.connect(self._export)
        panel.refused.connect(self.message.show_error)
        self._page("Data").addWidget(panel, STRETCH["data_panel"])
        return panel

    @cached_property
    def visits(self) -> VisitsPanel:
        panel = VisitsPanel(self.layers, self.tasks)
        panel.paths_requested.connect(lambda paths: self.opening.add(Drop(paths, beside=True)))
        panel.close_requested.connect(self.saving.close_visit)
        panel.export_requested.connect(self.following.export)
        self.following.changed.connect(panel.show_change)
        self.following.announce()
        return panel

    @cached_property
    def readers(self) -> ReadersPanel:
        panel = ReadersPanel(self.state, self.tasks)
        panel.name_requested.connect(self.editing.name_reader)
        panel.file_requested.connect(self.roi_panel.file_requested)
        return panel

    def _new_table(self, every_fit: bool) -> RoiTable:
        table = RoiTable(self.state, self.results, every_fit)
        table.report_requested.connect(self.saving.report)
        table.copied.connect(self.message.inform)
        return table

    def _lay_out(self) -> None:
        self.load_panel = LoadPanel(self.viewer, self.state)
        self.roi_panel = RoiPanel(self.viewer, self.state)
        self.fit_panel, self.table = FitPanel(self.state), self._new_table(every_fit=False)
        self.facts, self.map_bar = Facts(self.state), MapBar(self.state)
        self.export_button = button(
            "Export…", "Maps, ROIs and their table. More formats are under Data.", self._export
        )
        self.save_button = button(
            "Save work…", "ROIs, fits and settings as one file, to reopen later.", self.saving.save
        )
        self.view_bar = ViewBar(self.layers)
        compat.put_above_canvas(self.viewer, self.view_bar)
        self.view_bar.hide()
        self.tabs = QTabWidget()
        for title in TABS:
            column(page := QWidget(), margin=4)
            self.tabs.addTab(scrolling(page), title)
        self._fill_tab("Fit")
        foot = row(self.export_button, self.save_button)
        self.visit_switch = VisitSwitch(self.state)
        parts = self.visit_switch, self.tabs, self.facts, self.status, self.map_bar, foot
        column(self, *parts, margin=2).setStretch(1, 1)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def _page(self, title: str) -> Any:
        return self.tabs.widget(list(TABS).index(title)).widget().layout()

    def _fill_tab(self, title: str) -> None:
        if not (layout := self._page(title)).count():
            for name in TABS[title]:
                layout.addWidget(getattr(self, name), STRETCH.get(name, 0))
            layout.addStretch(1)

    def _wire(self) -> None:
        load, rois, opening = self.load_panel, self.roi_panel, self.opening
        load.paths_requested.connect(opening.open_paths)
        load.layer_requested.connect(opening.open_layer)
        load.sample_requested.connect(opening.open_sample)
        load.b_values.given.connect(lambda given: opening.add(Drop(b_values=given)))
        rois.file_requested.connect(lambda path: opening.add(Drop(rois=path)))
        opening.b_values_wanted.connect(self._ask_for_b_values)
        opening.visit_opened.connect(partial(self.open_tab, "Change"))
        opening.layer_opened.connect(self.imports.take_over)
        rois.edit_menu.aboutToShow.connect(partial(self.editing.fill_menu, rois.edit_menu))
        rois.layer_requested.connect(self.imports.rois_from_layer)
        rois.reveal_requested.connect(self.layers.images.reveal)
        self.fit_panel.fit_requested.connect(self._fit)
        bar = self.view_bar
        bar.figure_requested.connect(self._save_screen)
        bar.colour_series_requested.connect(
            partial(self.message.attempt, self.saving.colour_series)
        )
        bar.align_requested.connect(self.aligning.align)
        bar.nudge_requested.connect(self.aligning.nudge)
        bar.reset_requested.connect(self.aligning.reset)
        # Or the list would keep the arrow keys, which page through the slices.
        rois.list.itemDelegate().closeEditor.connect(self._focus_canvas)
        rois.list.clicked.connect(self._focus_canvas)
        self.tabs.currentChanged.connect(self._tab_opened)
        self.state.opened.connect(self._opened)
        background = self.autosaver.tasks.failed, self.layers.panes.tasks.failed
        for refused in (self.fit_panel.refused, *background):
            refused.connect(self.message.show_error)
        for signal in (self.layers.visibility_changed, self.tasks.busy_changed):
            signal.connect(self._enable)
        self.setAcceptDrops(True)
        for target in (self, compat.drop_target(self.viewer)):
            target.installEventFilter(opening)
        compat.drop_target(self.viewer).window().installEventFilter(self.saving)

    def _enable(self) -> None:
        """Drawing goes on during a task; what would start another task waits."""
        loaded, idle = self.state.exam is not None, not self.tasks.busy
        self.load_panel.setEnabled(idle)
        self.roi_panel.setEnabled(loaded)
        buttons = self.fit_panel.fit_button, self.export_button, self.save_button
        for each in filter(None, (*buttons, vars(self).get("data_panel"))):
            each.setEnabled(loaded and idle)

    def _warming_work(self) -> Work | None:
        """Loading kernels holds Python's lock, so an image that is on its way goes first."""
        if not (self.tasks.busy or self.tasks.waiting or self.layers.group.updates.busy):
            return _warm_up
        return _wait

    def _warm(self, again: bool | None = True) -> None:
        garbage.shorten_collections(self.viewer)
        if again:
            self.warming.refresh(self._warming_work, self._warm)
        else:
            self.layers.prepare()

    def _opened(self) -> None:
        if self.state.exam is not None:
            docks.bring_forward(self)

    def _ask_for_b_values(self, asking: bool, count: int) -> None:
        if asking:
            self.open_tab("Fit")
        self.load_panel.ask_for_b_values(asking, count)

    def _fit(self, methods: Sequence[str] = (), models: Sequence[str] = ()) -> None:
        self.tasks.when_free(lambda: self.fitting.fit(methods, models, self.imports.before_fit()))

    def _export(self) -> None:
        with reported(self.message):
            self.saving.export(self.data_panel.outputs)

    def _save_screen(self, roi_slices: bool) -> None:
        if "pane" in vars(self) and self.pane.map_grids:
            self.pane.request_figure()
        else:
            self.message.attempt(partial(self.saving.screen, roi_slices))

    def _focus_canvas(self) -> None:
        compat.drop_target(self.viewer).setFocus()

    def _tab_opened(self, index: int) -> None:
        title = list(TABS)[index]
        # The inspector works over a comparison too; the other tabs need the canvas itself.
        if "pane" in vars(self) and title not in ("Inspect", "Compare"):
            self.pane.leave()
        self._fill_tab(title)
        if "visits" in vars(self):
            self.visits.set_open(title == "Change")
        if title == "Inspect" and self.state.tool:
            self.inspector.modes.select("roi")

    def _present(self, grids: Sequence[MapGrid], caption: str) -> None:
        if grids:
            self._withdraw(keep=self.sender())
            self.state.take_tool("")
            self.layers.panes.grid.set_covered(True)
            self.pane.view.wheel_pages = self.layers.mouse.enabled
            self.pane.present(grids, caption)
        elif "pane" in vars(self):
            self.pane.leave()

    def _withdraw(self, keep: object = None) -> None:
        for name in ("compare", "motion"):
            if vars(self).get(name, keep) is not keep:
                getattr(self, name).withdraw()

    def _leave_viewer(self) -> None:
        """The dock was closed. The state and its layers stay, for the next widget to take up."""
        if self.layers.close_exams != self.saving.close:
            return
        self.layers.close_exams = None
        self.tasks.cancel()
        if "visits" in vars(self):
            self.visits.panes.leave()
        disconnect_events(self.viewer.dims.events, self.view_bar)
        disconnect_events(self.viewer.dims.events, self.live)
        self.view_bar.deleteLater()
        self.layers.pointer.mark(None)
        disconnect_events(self.viewer.layers.events, self.imports)
        disconnect_events(self.viewer.layers.selection.events, self.editing)
        if (pane := self.__dict__.pop("pane", None)) is not None:
            pane.leave()
            for group in (self.viewer.events, self.viewer.dims.events):
                disconnect_events(group, pane)
            pane.deleteLater()
        self.deleteLater()


def _wait(_: Progress) -> bool:
    time.sleep(0.05)
    return True


def _warm_up(progress: Progress) -> None:
    time.sleep(0.1)  # until the window has been painted
    compat.preloading().join()
    ivim.warm_up(progress)
    import_module("pyqtgraph")  # or the first tab with a plot would stall on it
