"""The Compare tab: methods side by side, by eye and in numbers."""

from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QGridLayout, QLabel

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.state import FittingState
from napari_voxelwise.gui.ivim.tabs.roi_table import RoiTable
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import (
    Choice,
    ComboBox,
    button,
    plain_label,
    plain_tooltip,
    row,
)
from napari_voxelwise.gui.widgets.old_tasks import Refresher, Work
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.ivim import statistics
from napari_voxelwise.ivim.statistics import shared_parameters
from napari_voxelwise.reports.comparison import charts, map_grid, wording

# Scatter and Bland-Altman plots of two methods within an ROI.

Result = tuple[list[statistics.MapAgreement], str, str]


class AgreementPanel(Tab):
    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._state = state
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
        self.refresher = Refresher(self, self._prepare, self._receive)
        self.kinds.chosen.connect(self._draw)
        self.region.activated.connect(self._draw)
        state.rois_changed.connect(self.refresher.request)

    def compare(self, pair: tuple[ivim.Maps, ivim.Maps] | None, parameter: str) -> None:
        self.setVisible(pair is not None)
        if (pair, parameter) != (self._pair, self._parameter):
            self._pair, self._parameter, self._result = pair, parameter, None
            self.refresher.restart()

    def showEvent(self, event: object) -> None:
        self.refresher.request()

    def _prepare(self) -> Work | None:
        if self._pair is None or not self.isVisibleTo(self.window()):
            return None
        pair, parameter, rois = self._pair, self._parameter, self._state.roi_copies()
        return lambda progress: (
            [statistics.agreement(*pair, parameter, roi) for roi in statistics.regions(pair, rois)],
            *(maps.method for maps in pair),
        )

    def _receive(self, result: Result) -> None:
        self._result, chosen = result, self.region.currentText()
        names = [pair.roi.name for pair in result[0]]
        self.region.clear()
        self.region.addItems([*names, "all ROIs"] if len(names) > 1 else names)
        fullest = max(range(len(names)), key=lambda place: result[0][place].voxels)
        self.region.setCurrentIndex(fullest)
        self.region.setCurrentText(chosen)
        self._draw()

    def _draw(self) -> None:
        if self._result is None:
            return
        pairs, first, second = self._result
        colours = map_grid.roi_colours([pair.roi for pair in pairs])
        summary = "Each ROI is in its own colour."
        if (place := self.region.currentIndex()) < len(pairs):
            pairs, colours = [pairs[place]], [colours[place]]
            summary = (
                f"Bias {wording.bias_and_limits(pairs[0])}; concordance "
                f"{wording.number(pairs[0].concordance)} in {wording.voxel_count(pairs[0].voxels)}."
            )
        scatter = self.kinds.buttons["scatter"].isChecked()
        chart = charts.scatter_chart if scatter else charts.bland_altman_chart
        self.view.show_chart(chart(pairs, colours, first, second))
        self.summary.setText(summary)

    def _save(self) -> None:
        self.request_figure([self.view.chart], "agreement")


FIRST_TICKED = ("lsq-full", "lsq-seg", ivim.DEFAULT_METHOD)
SCOPES = {"rois": "the ROIs", "slice": "this slice", "volume": "the volume"}


class CompareTab(Tab):
    sheets_requested = Signal(list, str)  # sheets to show in turn, and a caption

    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self._awaited: list[str] = []
        self.view = ""
        # One fit sends several signals, in a turn that napari's layers already fill.
        self._again = QTimer(self)
        self._again.setSingleShot(True)
        self._again.timeout.connect(self._present_again)
        self.boxes = {name: QCheckBox(name) for name in ivim.METHODS}
        ticks = QGridLayout()
        ticks.setSpacing(2)
        for place, (name, box) in enumerate(self.boxes.items()):
            box.setChecked(name in FIRST_TICKED)
            box.setToolTip(plain_tooltip(ivim.METHODS[name].summary))
            box.toggled.connect(self._update_button)
            ticks.addWidget(box, *divmod(place, 3))
        self.compare_button = button(
            "",
            "Where to fit, and each method's settings, are chosen in the Fit tab.",
            self._compare,
        )
        self.hint = plain_label("Tick methods and press Compare to see their maps side by side.")
        self.views, self.first, self.second = Choice(optional=True), ComboBox(), ComboBox()
        self.views.add("grid", "Grid", "Every ticked method and every parameter, side by side.")
        self.views.add("flicker", "Flicker", "The two methods below, in turn.")
        self.views.add("difference", "Difference", "The second method below minus the first.")
        self.pair_row = row(self.first, QLabel("and"), self.second)
        self.agreement, self.table = AgreementPanel(viewer, state), RoiTable()
        self.column.addLayout(ticks)
        self.add(self.compare_button, self.hint, self.views, self.pair_row, self.agreement)
        self.add(self.table)
        self.agreement.figure_requested.connect(self.figure_requested)
        self.views.chosen.connect(self.present)
        self.first.activated.connect(self._follow)
        self.second.activated.connect(self._follow)
        state.fits_changed.connect(self._list_fits)
        state.fit_finished.connect(self._finish)
        state.display_changed.connect(self._follow)
        state.stale_changed.connect(self._follow)
        state.choices_changed.connect(self._update_button)
        self._list_fits()

    @property
    def busy(self) -> bool:
        return self._again.isActive() or self.agreement.refresher.busy

    @property
    def ticked(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isChecked()]

    def present(self, view: str) -> None:
        """Ask for "grid", "flicker" or "difference" to be shown, or with "" for nothing."""
        state, pair = self._state, self._pair()
        fits = [state.fits[name] for name in self.ticked if name in state.fits]
        if not view or not state.fits:
            view, shown = "", []
        elif pair is None or view == "grid":
            view, fits = "grid", fits or list(state.fits.values())
            shown = [map_grid.methods_sheet(fits, state.truth)]
        elif view == "flicker":
            fits, shown = list(pair), map_grid.flicker_sheets(pair, self._shared_parameter(*pair))
        else:
            fits, shown = (
                list(pair),
                [map_grid.difference_sheet(*pair, self._shared_parameter(*pair))],
            )
        reasons = [state.stale[maps.method] for maps in fits if maps.method in state.stale]
        self.sheets_requested.emit(shown, f"Stale: {reasons[0]}. Compare again." if reasons else "")
        self.view = view
        self.views.select(view)

    def withdraw(self) -> None:
        """The sheets are no longer showing."""
        self.view = ""
        self.views.select(None)

    def _compare(self) -> None:
        self._awaited = [name for name in self.ticked if not self._is_current(name)]
        if self._awaited:
            self._state.fit_requested.emit(self._awaited)
        else:
            self._finish([])

    def _is_current(self, method: str) -> bool:
        """Whether fitting again would change nothing. The slice, though, may be another."""
        state = self._state
        if method not in state.fits or method in state.stale or state.scope == "slice":
            return False
        made, wanted = state.requests[method], state.request(method)
        return (made.scope, made.engine) == (wanted.scope, wanted.engine)

    def _finish(self, names: list[str]) -> None:
        if names == self._awaited and self.isVisibleTo(self.window()):
            if len(self.ticked) > 1:
                self.first.setCurrentText(self.ticked[0])
                self.second.setCurrentText(self.ticked[-1])
            self.view = self.view or "grid"
            self._follow()
        self._awaited = []

    def _update_button(self) -> None:
        self.compare_button.setText(f"Compare in {SCOPES[self._state.scope]}")
        self.compare_button.setEnabled(self._state.series is not None and bool(self.ticked))

    def _list_fits(self) -> None:
        names = list(self._state.fits)
        for box, usual in ((self.first, 0), (self.second, len(names) - 1)):
            kept = box.currentText() if box.count() > 1 else ""
            box.clear()
            box.addItems(names)
            box.setCurrentIndex(names.index(kept) if kept in names else usual)
        self.views.setVisible(bool(names))
        self.pair_row.setVisible(len(names) > 1)
        self.hint.setVisible(not names)
        self._update_button()
        self._follow()

    def _follow(self) -> None:
        pair = self._pair()
        for name in ("flicker", "difference"):
            self.views.buttons[name].setEnabled(pair is not None)
        self.agreement.compare(pair, self._shared_parameter(*pair) if pair else "")
        self._again.start()

    def _present_again(self) -> None:
        if self.view:
            self.present(self.view)

    def _pair(self) -> tuple[ivim.Maps, ivim.Maps] | None:
        first, second = (self._state.fits.get(b.currentText()) for b in (self.first, self.second))
        return None if first is None or second is None or first is second else (first, second)

    def _shared_parameter(self, first: ivim.Maps, second: ivim.Maps) -> str:
        shared = shared_parameters(first, second)
        return self._state.parameter if self._state.parameter in shared else shared[0]
