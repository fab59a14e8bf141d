"""The table of ROI statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QLocale, QModelIndex, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent, QKeySequence
from qtpy.QtWidgets import (
    QApplication,
    QDialog,
    QHeaderView,
    QTableView,
    QWidget,
)

from napari_voxelwise.formats.tables import table_text
from napari_voxelwise.gui.widgets import controls
from napari_voxelwise.gui.widgets.controls import plain_label, plain_tooltip
from napari_voxelwise.ivim.statistics import RoiRow
from napari_voxelwise.reports.comparison import wording

ROW_HEIGHT = 20
MOST_ROWS = 12
SIZED_ROWS = 100  # column widths are measured on this many
TEXT_COLUMNS = ("roi", "method", "parameter", "unit")
STALE_COLOUR = QColor(220, 120, 40)
Role = Qt.ItemDataRole


class RowsModel(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.rows: Sequence[RoiRow] = []
        self.columns: Sequence[str] = []
        self.stale: Mapping[str, str] = {}

    def fill(
        self, rows: Sequence[RoiRow], columns: Sequence[str], stale: Mapping[str, str]
    ) -> None:
        self.beginResetModel()
        self.rows, self.columns, self.stale = rows, columns, stale
        self.endResetModel()

    def rowCount(self, parent: object = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: object = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Any, role: int = Role.DisplayRole) -> Any:
        if role == Role.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return wording.HEADINGS[self.columns[section]]
        return None

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        row, column = self.rows[index.row()], self.columns[index.column()]
        reason = self.stale.get(row.method)
        if role == Role.DisplayRole:
            text = wording.number(wording.shown_value(row, column))
            return f"{text} (stale)" if reason and column == "method" else text
        if role == Role.ForegroundRole and reason:
            return STALE_COLOUR
        if role == Role.ToolTipRole:
            return plain_tooltip(
                f"{row.roi}, {row.method}: {row.voxels:,} of {row.roi_voxels:,} voxels estimated"
                + (f". Stale: {reason}." if reason else "")
            )
        if role == Role.TextAlignmentRole and column not in TEXT_COLUMNS:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None


class RowsView(QTableView):
    copy_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows_model = RowsModel(self)
        self.setModel(self.rows_model)
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(ROW_HEIGHT)
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        self.horizontalHeader().setMinimumSectionSize(30)
        self.horizontalHeader().setResizeContentsPrecision(SIZED_ROWS)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy_requested.emit()
        else:
            super().keyPressEvent(event)


class RoiTable(QWidget):
    """The main statistics of one parameter. All the rest are a click away, and all are copied."""

    report_requested = Signal()
    copied = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[RoiRow] = []
        self.stale: Mapping[str, str] = {}
        self.title, self.note = plain_label(), plain_label()
        self.view = RowsView()
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.view.copy_requested.connect(self.copy)
        self.full_view: RowsView | None = None
        self.all_button = controls.button("All statistics…", "Every row and column.", self.show_all)
        self.copy_button = controls.button(
            "Copy", "Copy them all, to paste into a spreadsheet.", self.copy
        )
        self.report_button = controls.button(
            "Report…", "Save a printable page of maps, curves and numbers."
        )
        self.report_button.clicked.connect(self.report_requested)
        buttons = controls.row(self.all_button, self.copy_button, self.report_button)
        controls.column(self, self.title, self.view, self.note, buttons)
        self.hide()

    def show_rows(
        self,
        rows: Sequence[RoiRow],
        stale: Mapping[str, str],
        parameter: str,
        method: str | None = None,
        remark: str = "",
    ) -> None:
        """Show a parameter by one method, or by all of them side by side."""
        self.rows, self.stale = rows, stale
        shown = [row for row in rows if row.parameter == parameter and method in (None, row.method)]
        columns = ["roi", "voxels", "mean", "sd", "median"]
        if method is None:
            columns[1] = "method"
            columns += ["mae"] if "mae" in wording.shown_columns(rows) else []
        self.view.rows_model.fill(shown, columns, stale)
        header = self.view.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        body = ROW_HEIGHT * min(len(shown), MOST_ROWS) + 2 * self.view.frameWidth()
        self.view.setFixedHeight(header.sizeHint().height() + body)
        self.title.setText(wording.axis_title(parameter) + (f", {method}" if method else ""))
        reasons = {reason for name, reason in stale.items() if method in (None, name)}
        notes = [f"Stale: {reason}. Fit again." for reason in sorted(reasons)]
        self.note.setText(" ".join([*notes, remark]).strip())
        self.note.setVisible(bool(self.note.text()))
        self.setVisible(bool(shown))
        if self.full_view:
            self.full_view.rows_model.fill(rows, wording.shown_columns(rows), stale)

    def copy(self) -> None:
        """Tab-separated, in the units shown."""
        columns = wording.shown_columns(self.rows)
        lines = [
            [
                *(_cell(wording.shown_value(row, name)) for name in columns),
                self.stale.get(row.method, ""),
            ]
            for row in self.rows
        ]
        headings = [*(wording.HEADINGS[name] for name in columns), "Stale because"]
        QApplication.clipboard().setText(table_text(headings, lines, "\t"))
        self.copied.emit()

    def show_all(self) -> None:
        """Open a wide window with every row and column. It keeps up with the ROIs too."""
        if self.full_view is None:
            window = QDialog(self)
            window.setWindowTitle("ROI statistics")
            window.resize(1250, 480)
            self.full_view = RowsView()
            self.full_view.copy_requested.connect(self.copy)
            layout = controls.column(window, self.full_view, margin=6)
            layout.addWidget(controls.button("Copy", "", self.copy), 0, Qt.AlignmentFlag.AlignRight)
        self.full_view.rows_model.fill(self.rows, wording.shown_columns(self.rows), self.stale)
        self.full_view.resizeColumnsToContents()
        self.full_view.window().show()
        self.full_view.window().raise_()


class _LocalNumber(float):
    """Written with the system's decimal mark: elsewhere a spreadsheet reads 1.052 as 1052."""

    def __repr__(self) -> str:
        return f"{self:.7g}".replace(".", QLocale().decimalPoint())


def _cell(value: str | float) -> str | float:
    return _LocalNumber(value) if isinstance(value, float) else value
