"""Scatter and Bland-Altman plots of two methods within an ROI."""

from typing import Any

from napari_voxelwise import ivim
from napari_voxelwise.gui.fitting.controls import Choice, button, combo, row
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.jobs import Work
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.review.background import Refresher
from napari_voxelwise.gui.review.chart_view import ChartView
from napari_voxelwise.gui.review.page import Page
from napari_voxelwise.ivim import comparison
from napari_voxelwise.reports import charts, sheets, wording

Result = tuple[list[comparison.Agreement], str, str]


class AgreementPanel(Page):
    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self._pair: tuple[ivim.Maps, ivim.Maps] | None = None
        self._parameter = ""
        self._result: Result | None = None
        self.kinds, self.region = Choice(), combo()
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
            [comparison.agreement(*pair, parameter, roi) for roi in comparison.regions(pair, rois)],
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
        colours = sheets.roi_colours([pair.roi for pair in pairs])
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
