"""What the review tabs have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.fitting.controls import column
from napari_voxelwise.reports.charts import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Page(QWidget):
    """A column of controls, which can ask for its charts to be saved."""

    figure_requested = Signal(object, str)  # what makes the figure, and a name for its file

    def __init__(self) -> None:
        super().__init__()
        self.column = column(self)

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self.column.addWidget(widget)

    def request_figure(self, charts: Iterable[Chart | None], name: str) -> None:
        rows = [[chart] for chart in charts if chart]

        def make() -> "Figure":
            from napari_voxelwise.reports.figures import chart_figure

            return chart_figure(rows, width=4.5, height=2.6)

        if rows:
            self.figure_requested.emit(make, name)
