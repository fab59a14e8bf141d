"""A short table of text that is as tall as its lines, so that only its tab scrolls."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem


class TextTable(QTableWidget):
    def __init__(self, headings: Sequence[str]) -> None:
        super().__init__(0, len(headings))
        self.setHorizontalHeaderLabels(list(headings))
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QTableView::item, QHeaderView::section { padding: 0 2px }")
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(10)
        self.horizontalHeader().setMinimumSectionSize(10)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.horizontalHeader().setStretchLastSection(True)

    def show_lines(self, lines: Sequence[tuple[Sequence[str], bool]]) -> None:
        """Each has its cells, and whether they are bold. The last cell takes the columns left."""
        spacing = self.fontMetrics().lineSpacing()
        self.clearSpans()
        self.setRowCount(0)
        self.setRowCount(len(lines))
        for row, (cells, bold) in enumerate(lines):
            self.setRowHeight(row, spacing * (1 + cells[-1].count("\n")) + 4)
            for column, text in enumerate(cells):
                font = (item := QTableWidgetItem(text)).font()
                font.setBold(bold)
                item.setFont(font)
                self.setItem(row, column, item)
            if (left := self.columnCount() - len(cells)) > 0:
                self.setSpan(row, len(cells) - 1, 1, left + 1)
        bars = self.horizontalHeader(), self.horizontalScrollBar()
        around = sum(bar.sizeHint().height() for bar in bars) + 2
        self.setFixedHeight(around + self.verticalHeader().length())
        self.setVisible(bool(lines))
