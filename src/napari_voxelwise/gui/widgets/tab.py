"""What the review tabs have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QVBoxLayout, QWidget

from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets.controls import column
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.reports.comparison.charts import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tab(QWidget):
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
            from napari_voxelwise.reports.comparison.figures import chart_figure

            return chart_figure(rows, width=4.5, height=2.6)

        if rows:
            self.figure_requested.emit(make, name)


# What the tabs of results share: they fill when seen, and hold nothing once the mode changes.


class ReaderTab(QWidget):
    """A subclass shows a study in `fill`, and removes every trace of it in `clear`."""

    fill_requested = Signal()

    def __init__(self, state: ScoringState) -> None:
        super().__init__()
        self.state, self._stale = state, True
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(2, 4, 2, 2)
        self.column.setSpacing(4)
        state.mode_changed.connect(self._reset)
        state.scores_changed.connect(self.mark_stale)

    def fill(self, study: Study) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    def mark_stale(self) -> None:
        self._stale = True
        if self.isVisible():
            self.fill_requested.emit()

    def refresh(self) -> None:
        if self._stale and self.state.study and not self.state.blinded:
            self._stale = False
            self.fill(self.state.study)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.fill_requested.emit()

    def add_row(self, *parts: str | QWidget) -> None:
        """Text becomes a label, and combo boxes share the spare width."""
        row = QHBoxLayout()
        for part in parts:
            row.addWidget(
                QLabel(part) if isinstance(part, str) else part, type(part) is ReaderChoice
            )
        self.column.addLayout(row)

    def _reset(self) -> None:
        self._stale = True
        self.clear()


class ReaderChoice(QComboBox):
    """A combo box that a long name cannot widen, and that leaves the scoring keys their focus."""

    def __init__(self, items: Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(10)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.offer(items)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self.count() else None

    def offer(self, items: Iterable[tuple[str, Any]]) -> None:
        """Replace the (text, value) choices without a signal, keeping the chosen text."""
        items, chosen = list(items), self.currentText()
        self._values = [value for _, value in items]
        with QSignalBlocker(self):
            self.clear()
            self.addItems([text for text, _ in items])
            self.setCurrentIndex(max(self.findText(chosen), 0))
