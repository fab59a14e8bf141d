"""What all tabs have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QWidget

from napari_voxelwise.gui.widgets.controls import ComboBox, column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from napari_voxelwise.reports.comparison.charts import Chart


class Tab(QWidget):
    """A column of controls, which can ask for its charts to be saved."""

    figure_requested = Signal(object, str)  # what makes the figure, and a name for its file

    def __init__(self) -> None:
        super().__init__()
        self.column = column(self)

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self.column.addWidget(widget)

    def add_row(self, *parts: str | QWidget) -> None:
        """Text becomes a label, and combo boxes share the spare width."""
        line = QHBoxLayout()
        for part in parts:
            widget = QLabel(part) if isinstance(part, str) else part
            line.addWidget(widget, isinstance(part, ComboBox))
        self.column.addLayout(line)

    def request_figure(self, charts: Iterable["Chart | None"], name: str) -> None:
        rows = [[chart] for chart in charts if chart]

        def make() -> "Figure":
            from napari_voxelwise.reports.comparison.figures import chart_figure

            return chart_figure(rows, width=4.5, height=2.6)

        if rows:
            self.figure_requested.emit(make, name)
