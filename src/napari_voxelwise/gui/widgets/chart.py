"""A chart on screen, redrawn quickly enough to follow the mouse."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QFont

from napari_voxelwise.gui.widgets.theme import colours, style_plot
from napari_voxelwise.reports.comparison.charts import Chart, Mark, log_ticks

FONT_PIXELS = 11
TALL_WINDOW = 950


class ChartView(pg.PlotWidget):
    def __init__(self, viewer: Any, height: int) -> None:
        super().__init__(enableMenu=False)
        self.chart: Chart | None = None
        self._viewer = viewer
        # Items are reused: adding one to a scene costs more than drawing it.
        self._lines: list[pg.PlotCurveItem] = []
        self._points: list[pg.ScatterPlotItem] = []
        self._titles: dict[str, str] = {}
        # Fixed, or it would jump as the words beside it change; taller on a tall screen.
        tall = viewer.window.geometry()[3] > TALL_WINDOW
        self.setFixedHeight(round(1.5 * height) if tall else height)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.scene().setItemIndexMethod(self.scene().ItemIndexMethod.NoIndex)
        font = QFont(self.font())
        font.setPixelSize(FONT_PIXELS)
        for side in ("left", "bottom"):
            self.getAxis(side).setStyle(tickFont=font, maxTickLevel=1, tickLength=3)
            self.getAxis(side).enableAutoSIPrefix(False)
        self.getPlotItem().setContentsMargins(0, FONT_PIXELS / 2, 0, 0)  # for the top tick's label
        self.getAxis("left").setWidth(54)
        self.getAxis("bottom").setHeight(36)
        self._apply_theme()
        viewer.events.theme.connect(self._apply_theme)

    def sizeHint(self) -> QSize:
        return QSize(200, self.minimumHeight())

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # the page scrolls instead

    def show_chart(self, chart: Chart | None) -> None:
        self.chart = chart
        if self.parentWidget():  # or it would open as a window
            self.setVisible(chart is not None)
        marks = chart.marks if chart else []
        lines = [mark for mark in marks if mark.style in ("line", "dashes")]
        points = [mark for mark in marks if mark.style in ("points", "cloud")]
        for item, mark in self._paired(self._points, points, pg.ScatterPlotItem):
            colour = QColor(mark.colour or self._palette.text)
            colour.setAlpha(255 if mark.style == "points" else 130)
            size = 5 if mark.style == "points" else 3
            item.setData(*self._coordinates(mark), pen=None, brush=colour, size=size)
        for item, mark in self._paired(self._lines, lines, pg.PlotCurveItem):
            style = Qt.PenStyle.SolidLine if mark.style == "line" else Qt.PenStyle.DashLine
            width = 2 if mark.colour else 1
            pen = pg.mkPen(mark.colour or self._palette.text, width=width, style=style)
            item.setData(*self._coordinates(mark), pen=pen, antialias=True)
        if chart:
            self._set_axes(chart)

    def _set_axes(self, chart: Chart) -> None:
        for side, title in (("bottom", chart.x_title), ("left", chart.y_title)):
            if self._titles.get(side) != title:
                self._titles[side] = title
                style = {"color": self._palette.text, "font-size": f"{FONT_PIXELS}px"}
                self.getAxis(side).setLabel(title, **style)
                self.getAxis(side).resizeEvent()  # centres the label on an axis of fixed size
        y_range, ticks = chart.y_range, None
        if chart.log:
            ticks = [[(np.log10(value), f"{value:g}") for value in log_ticks(y_range)]]
            y_range = tuple(np.log10(y_range))
        self.getAxis("left").setTicks(ticks)
        self.getViewBox().setRange(xRange=chart.x_range, yRange=y_range, padding=0)
        self.scene().prepareForPaint()  # left until the paint, this causes a second one

    def _coordinates(self, mark: Mark) -> tuple[Any, Any]:
        log = self.chart is not None and self.chart.log
        known = np.isfinite(mark.y) & ((mark.y > 0) | (not log))
        return mark.x[known], np.log10(mark.y[known]) if log else mark.y[known]

    def _paired(self, items: list[Any], marks: list[Mark], kind: Any) -> list[tuple[Any, Mark]]:
        while len(items) < len(marks):
            items.append(kind())
            self.getViewBox().addItem(items[-1], ignoreBounds=True)
        for place, item in enumerate(items):
            item.setVisible(place < len(marks))
        return list(zip(items, marks, strict=False))

    def _apply_theme(self, event: object = None) -> None:
        self._palette = colours(self._viewer)
        style_plot(self, self._palette)
        self._titles.clear()
        self.show_chart(self.chart)
