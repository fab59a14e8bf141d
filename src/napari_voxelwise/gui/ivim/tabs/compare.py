"""The Compare tab: fits side by side, by eye and in numbers."""

from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QGridLayout, QLabel

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.ivim.tabs.model_choice import ModelChoicePanel
from napari_voxelwise.gui.ivim.tabs.roi_table import RoiTable
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import (
    Choice,
    ComboBox,
    button,
    heading,
    plain_label,
    plain_tooltip,
    row,
)
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim import statistics
from napari_voxelwise.ivim.exam import Fit
from napari_voxelwise.ivim.maps import method_label, parameters_of
from napari_voxelwise.ivim.model_choice import WINDOW
from napari_voxelwise.ivim.statistics import in_order, shared_parameters
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.comparison import charts, map_grid, wording

Result = tuple[list[statistics.MapAgreement], str, str]


class AgreementPanel(Tab):
    def __init__(self, viewer: Any, state: State, tasks: TaskRunner) -> None:
        super().__init__()
        self._state, self._tasks = state, tasks
        self._pair: tuple[ivim.Maps, ivim.Maps] | None = None
        self._parameter = ""
        self._result: Result | None = None
        self.kinds, self.region = Choice(), ComboBox()
        self.kinds.add("scatter", "Scatter", "One method against the other, voxel by voxel.")
        self.kinds.add("bland-altman", "Bland–Altman", "Their difference against their mean.")
        self.kinds.select("scatter")
        self.view, self.summary = ChartView(viewer, 200), plain_label()
        self.save_button = button("Save…", "Save this plot as PNG or SVG.", self._save)
        self.add(
            row(self.kinds, self.region, stretch=self.region),
            self.view,
            row(self.summary, self.save_button, stretch=self.summary),
        )
        self.kinds.chosen.connect(self._draw)
        self.region.activated.connect(self._draw)
        state.rois_changed.connect(self._refresh)

    def compare(self, pair: tuple[ivim.Maps, ivim.Maps] | None, parameter: str) -> None:
        self.setVisible(pair is not None)
        if (pair, parameter) != (self._pair, self._parameter):
            self._pair, self._parameter, self._result = pair, parameter, None
            self._refresh(restart=True)

    def showEvent(self, event: object) -> None:
        self._refresh()

    def _refresh(self, restart: bool = False) -> None:
        self._tasks.refresh(self._prepare, self._receive, restart)

    def _prepare(self) -> Work | None:
        if self._pair is None or not self.isVisibleTo(self.window()):
            return None
        pair, parameter, rois = self._pair, self._parameter, self._state.rois
        return lambda progress: (
            [statistics.agreement(*pair, parameter, roi) for roi in statistics.regions(pair, rois)],
            *(maps.label for maps in pair),
        )

    def _receive(self, result: Result | None) -> None:
        if result is None:
            return
        self._result, chosen = result, self.region.currentText()
        names = [pair.roi.name for pair in result[0]]
        self.region.offer((name, name) for name in [*names, *["all ROIs"] * (len(names) > 1)])
        fullest = max(range(len(names)), key=lambda place: result[0][place].voxels)
        self.region.setCurrentIndex(fullest)
        self.region.setCurrentText(chosen)
        self._draw()

    def _draw(self) -> None:
        if self._result is None or self._pair is None:
            return
        pairs, first, second = self._result
        parameter = self._pair[0].parameter(self._parameter)
        colours = map_grid.roi_colours([pair.roi for pair in pairs])
        summary = "Each ROI is in its own colour."
        if (place := self.region.currentIndex()) < len(pairs):
            pairs, colours = [pairs[place]], [colours[place]]
            summary = (
                f"Bias {wording.bias_and_limits(pairs[0], parameter)}; concordance "
                f"{wording.number(pairs[0].concordance)} in {wording.voxel_count(pairs[0].voxels)}."
            )
        scatter = self.kinds.buttons["scatter"].isChecked()
        chart = charts.scatter_chart if scatter else charts.bland_altman_chart
        self.view.show_chart(chart(pairs, parameter, colours, first, second))
        self.summary.setText(summary)

    def _save(self) -> None:
        self.request_figure([self.view.chart], "agreement")


FIRST_TICKED = ("lsq-full", "lsq-seg", ivim.DEFAULT_METHOD)
CHOICE_CAPTION = f"Each voxel is judged with the {WINDOW} × {WINDOW} around it."
SCOPES = {"rois": "the ROIs", "slice": "this slice", "volume": "the volume"}


class CompareTab(Tab):
    fit_requested = Signal(list, list)  # names of methods and of models
    import_requested = Signal()
    grids_requested = Signal(list, str)  # map grids to show in turn, and a caption

    def __init__(self, viewer: Any, state: State, tasks: TaskRunner, table: RoiTable) -> None:
        super().__init__()
        self._state, self._tasks, self.table = state, tasks, table
        self.view = ""
        self.boxes = {name: QCheckBox(method_label(name)) for name in ivim.METHODS}
        for name, box in self.boxes.items():
            box.setChecked(name in FIRST_TICKED)
            box.setToolTip(plain_tooltip(ivim.METHODS[name].summary))
            box.toggled.connect(self._update_buttons)
        self.model_boxes = {name: QCheckBox(each.label) for name, each in ivim.MODELS.items()}
        self._model = ""
        self.compare_button = button(
            "",
            "Where to fit, and each method's settings, are chosen in the Fit tab.",
            self._compare,
        )
        self.import_button = button(
            "Import maps…", "Another tool's maps, as one more method.", self.import_requested.emit
        )
        self.remove_button = button("Remove…", "Choose fits to remove.", self._remove)
        self.hint = plain_label(
            "Tick methods or models, and press Compare to see their maps. To compare two "
            "settings of one method, fit it with each in the Fit tab."
        )
        self.views, self.first, self.second = Choice(optional=True), ComboBox(), ComboBox()
        self.views.add("grid", "Grid", "Every fit of the ticked methods, side by side.")
        self.views.add("flicker", "Flicker", "The two fits below, in turn.")
        self.views.add("difference", "Difference", "The second fit below minus the first.")
        self.views.add("models", "Best model", "Where the data support which of the fitted models.")
        self.model_choice = ModelChoicePanel(state, tasks)
        self.pair_row = row(self.first, QLabel("and"), self.second)
        for box in (self.first, self.second):
            self.pair_row.layout().setStretchFactor(box, 1)
        self.agreement = AgreementPanel(viewer, state, tasks)
        for title, boxes in (("Methods", self.boxes), ("Models", self.model_boxes)):
            ticks = QGridLayout()
            ticks.setSpacing(2)
            for place, box in enumerate(boxes.values()):
                ticks.addWidget(box, *divmod(place, 3))
            self.add(heading(title))
            self.column.addLayout(ticks)
        buttons = self.compare_button, self.import_button, self.remove_button
        self.add(row(*buttons, stretch=self.compare_button), self.hint, self.views)
        self.add(self.model_choice, self.pair_row, self.agreement)
        self.column.addWidget(table, 100)
        self.column.addStretch(1)
        self.agreement.figure_requested.connect(self.figure_requested)
        self.views.chosen.connect(self.present)
        for signal in (self.first.activated, self.second.activated, state.display_changed):
            signal.connect(self._follow)
        state.stale_changed.connect(self._follow)
        state.fits_changed.connect(self._list_fits)
        state.choices_changed.connect(self._update_buttons)
        state.series_changed.connect(self._update_buttons)
        self._list_fits()

    @property
    def ticked(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isChecked()]

    def present(self, view: str) -> None:
        """Ask for one of `views` to be shown, or with "" for nothing."""
        self.view = view if not view or self._can_show(view) else "grid"
        self.views.select(self.view)
        self._tasks.refresh(self._prepare, self._show, restart=True)

    def withdraw(self) -> None:
        """The map grids are no longer showing."""
        self.view = ""
        self.views.select(None)

    def show_compared(self, fits: list[Fit]) -> None:
        names = {each.key: each.maps.name for each in self._state.current.fits}
        if len(fits) > 1:
            self.first.select(names.get(fits[0].key))
            self.second.select(names.get(fits[-1].key))
        if self.isVisibleTo(self.window()):
            self.view = self.view or "grid"
            self._follow()

    def _compare(self) -> None:
        boxes = self.model_boxes.items()
        self.fit_requested.emit(self.ticked, [name for name, box in boxes if box.isChecked()])

    def _can_show(self, view: str) -> bool:
        return bool(self.model_choice.models if view == "models" else self._pair())

    def _remove(self) -> None:
        fits = self._state.current.fits
        labels = [each.maps.label for each in fits]
        for index in dialogs.choose(self, "Remove which fits? It cannot be undone.", labels, True):
            self._state.remove_fit(fits[index])

    def _prepare(self) -> Work | None:
        state, pair, view = self._state, self._pair(), self.view
        if not view or not state.fits:
            return None
        everything, stale, truth = in_order(state.fits.values()), state.stale, state.current.truth
        unticked = set(self.boxes) - set(self.ticked)
        fits = [maps for maps in everything if maps.method not in unticked] or everything
        parameter = self._shared_parameter(*pair) if pair else ""
        choice, own, caption = self.model_choice.map, None, ""
        if view == "grid" and state.maps and len(parameters_of(fits)) > map_grid.MOST_COLUMNS:
            own = [*dict.fromkeys([state.parameter, *state.maps.parameters])][
                : map_grid.MOST_COLUMNS
            ]
            caption = "For other parameters, choose a fit and a map below the tabs."

        def work(progress: Progress) -> tuple[list[map_grid.MapGrid], str]:
            if view == "models" and choice:
                return [map_grid.choice_grid(choice.get(progress))], CHOICE_CAPTION
            if pair is None or view == "grid":
                grids = [map_grid.methods_grid(fits, truth, own)]
            elif view == "flicker":
                grids = map_grid.flicker_grids(pair, parameter)
            else:
                grids = [map_grid.difference_grid(*pair, parameter)]
            shown = fits if pair is None or view == "grid" else pair
            names = ", ".join(maps.label for maps in shown if maps.name in stale)
            return grids, f"Stale: {names}. Compare again." if names else caption

        return work

    def _show(self, result: tuple[list[map_grid.MapGrid], str] | None) -> None:
        self.grids_requested.emit(*(result if result and self.view else ([], "")))

    def _offer_models(self) -> None:
        """Those that the b-values support. A single tick follows the Fit tab's model."""
        state, boxes = self._state, self.model_boxes
        before, self._model = self._model, state.request("lsq-full").model
        follows = before != self._model and sum(box.isChecked() for box in boxes.values()) < 2
        for name, box in boxes.items():
            lack = ivim.MODELS[name].lack(state.series.b_values) if state.series else None
            box.setEnabled(not lack)
            box.setChecked(not lack and (name == self._model if follows else box.isChecked()))
            box.setToolTip(plain_tooltip(f"{lack}." if lack else ivim.MODELS[name].equation))

    def _update_buttons(self) -> None:
        self._offer_models()
        self.compare_button.setText(f"Compare in {SCOPES[self._state.scope]}")
        self.compare_button.setEnabled(self._state.exam is not None and bool(self.ticked))
        self.import_button.setEnabled(self._state.exam is not None)
        self.remove_button.setEnabled(bool(self._state.fits))

    def _list_fits(self) -> None:
        fits = self._state.fits
        for box, usual in ((self.first, 0), (self.second, -1)):
            kept = box.value if box.count() > 1 and box.value in fits else None
            box.offer([(maps.label, name) for name, maps in fits.items()])
            box.select(kept or [*fits][usual] if fits else None)
        self.views.setVisible(bool(fits))
        self.pair_row.setVisible(len(fits) > 1)
        self.hint.setVisible(not fits)
        self._update_buttons()
        self._follow()

    def _follow(self) -> None:
        pair = self._pair()
        for name in ("flicker", "difference", "models"):
            self.views.buttons[name].setEnabled(self._can_show(name))
        self.agreement.compare(pair, self._shared_parameter(*pair) if pair else "")
        if self.view:
            self.present(self.view)

    def _pair(self) -> tuple[ivim.Maps, ivim.Maps] | None:
        first, second = (self._state.fits.get(box.value) for box in (self.first, self.second))
        return None if first is None or second is None or first is second else (first, second)

    def _shared_parameter(self, first: ivim.Maps, second: ivim.Maps) -> str:
        shared = shared_parameters(first, second)
        return self._state.parameter if self._state.parameter in shared else shared[0]
