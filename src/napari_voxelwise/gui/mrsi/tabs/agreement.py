"""The Agreement tab: the ticked readers' tau or accuracy, and the way to the whole report."""

import math
import re
from collections.abc import Callable

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor, QTextOption
from qtpy.QtWidgets import (
    QAbstractItemView,
    QDialog,
    QHBoxLayout,
    QHeaderView,
    QListWidget,
    QListWidgetItem,
    QTableWidget,
    QTableWidgetItem,
    QTextBrowser,
    QWidget,
)

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.base import ResultTab
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import ComboBox, MessageLine, button, plain_label
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.mrsi.agreement import Agreement, Ratings, compare, study_ratings
from napari_voxelwise.mrsi.agreement.accuracy import VOXELS, Accuracy
from napari_voxelwise.mrsi.agreement.measures import FEWEST_VOXELS
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.html import number, shade

PERFORMANCE = ("AUC", "Sensitivity", "Specificity")
IN_PAIRS = "The table gives tau-b on the voxels that each pair shares instead."


class AgreementTab(ResultTab):
    """`agreement` is None while there is none of the present scores and choices."""

    def __init__(self, state: ScoringState, tasks: TaskRunner, message: MessageLine) -> None:
        super().__init__(state, tasks, message)
        self.readers, self.table, self.against = QListWidget(), QTableWidget(), ComboBox()
        self.notes, self.reference = plain_label(), ComboBox()
        self.reference.setToolTip("Measure accuracy against a reference standard, or a reader")
        self.may_see_reference: Callable[[], bool] = bool
        self.figure_button = button("Save a figure…", "Any figure of the report, as PNG or SVG")
        self.mean_button = button("Add mean…", "Add the mean of some readers", self._add_mean)
        self.report_button = button(
            "Full report", "Kappa, bootstraps, trees, cross-tables and maps"
        )
        self.export_button = button("Export…", "Write the report as HTML, and its tables as CSV")
        self.readers.setWordWrap(True)
        self.readers.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.readers.setToolTip("Click a tick to leave that reader out, or to take them in again")
        # napari's theme draws nothing where there is no tick.
        self.readers.setStyleSheet("QListView::indicator:unchecked { border: 1px solid grey; }")
        self.table.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        for header in (self.table.horizontalHeader(), self.table.verticalHeader()):
            header.setMinimumSectionSize(self.fontMetrics().height() + 2)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        row = QHBoxLayout()
        row.addWidget(self.readers, 2)
        row.addWidget(self.table, 3)
        self.column.addWidget(self.notes)
        self.column.addLayout(row, 1)
        self.add_row("Reference", self.reference, "Box plots by", self.against)
        self.add_row(self.mean_button, self.report_button, self.figure_button, self.export_button)
        self._places: dict[str, int] = {}
        self._ratings: Ratings | None = None
        self._means: list[list[str]] = []
        self._unticked: set[str] = set()
        self._show(None)
        self.readers.itemChanged.connect(self._tick)
        self.against.currentIndexChanged.connect(self._compare)
        self.reference.currentIndexChanged.connect(self._choose_reference)

    def fill(self, study: Study) -> None:
        self._show(None)
        self.notes.setText("Collecting scores…")
        self.tasks.refresh(self._collecting, self._list, restart=True)

    def clear(self) -> None:
        self._means, self._unticked = [], set()
        self._list(None)
        self.tasks.refresh(self._collecting, restart=True)

    def _collecting(self) -> Work | None:
        study = self.state.study
        return (lambda _: study_ratings(study)) if study and not self._stale else None

    def _list(self, ratings: Ratings | None) -> None:
        for members in self._means:
            if ratings and set(members) <= set(ratings.readers):
                ratings = ratings.with_mean(members)
        self._ratings, names = ratings, ratings.readers if ratings else []
        # An adjudicator has seen the others' scores, and has only the disputed voxels.
        self._unticked |= set(ratings.adjudicators if ratings else ()) - set(self._places)
        self._places = {name: place for place, name in enumerate(names, 1)}
        references = [*ratings.references, *names] if ratings else []
        self.reference.offer([("None: show tau", None), *((name, name) for name in references)])
        with QSignalBlocker(self.readers):
            self.readers.clear()
            for place, name in enumerate(names, 1):
                item = QListWidgetItem(f"{place}  {name}", self.readers)
                ticked = name not in self._unticked
                item.setCheckState(Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked)
        self.against.offer((name, name) for name in names)
        self._compare()

    def _choose_reference(self) -> None:
        hidden = self._ratings is not None and self.reference.value in self._ratings.references
        if hidden and not self.may_see_reference():
            self.reference.setCurrentIndex(0)
        self._compare()

    def _tick(self, item: QListWidgetItem) -> None:
        if self._ratings:
            self._unticked ^= {self._ratings.readers[self.readers.row(item)]}
            self._compare()

    def _add_mean(self) -> None:
        if self._ratings is None:
            return
        names = [name for name in self._ratings.readers if name not in self._ratings.members]
        question = "Choose two or more readers, holding Ctrl. Their mean becomes one more reader."
        members = [names[index] for index in dialogs.choose(self, question, names, several=True)]
        if len(members) == 1:
            self.notes.setText("A mean needs at least two readers.")
        elif members and members not in self._means and self.state.study:
            self._means.append(members)
            self.fill(self.state.study)

    def _compare(self) -> None:
        self._show(None)
        self.tasks.refresh(self._comparing, self._show, restart=True)

    def _comparing(self) -> Work | None:
        def work(progress: Progress) -> Agreement | str:
            assert ratings is not None
            try:
                return compare(ratings, readers, against, progress=progress, reference=reference)
            except InputError as error:  # too few readers, which is no fault of the user's
                return str(error)

        if (ratings := self._ratings) is None:
            return None
        readers = [name for name in ratings.readers if name not in self._unticked]
        against, reference = self.against.value, self.reference.value
        return work

    def _show(self, result: Agreement | str | None) -> None:
        agreement = self.agreement = result if isinstance(result, Agreement) else None
        for each in (self.report_button, self.figure_button, self.export_button):
            each.setEnabled(agreement is not None)
        self.table.clear()
        self.table.setRowCount(len(agreement.readers) if agreement else 0)
        self.table.setColumnCount(self.table.rowCount())
        if agreement is None:
            self.notes.setText(result or "")
            return
        places = [str(self._places[name]) for name in agreement.readers]
        self.table.setVerticalHeaderLabels(places)
        if agreement.accuracy:
            self._show_accuracy(agreement.accuracy)
        else:
            self.table.setHorizontalHeaderLabels(places)
            self._show_tau(agreement)

    def _show_accuracy(self, accuracy: Accuracy) -> None:
        self.table.setColumnCount(len(PERFORMANCE))
        self.table.setHorizontalHeaderLabels(PERFORMANCE)
        for row, each in enumerate(accuracy.readers[VOXELS]):
            for column, (value, low, high) in enumerate(each.performance):
                limits = f"\n{number(low, 2)} to {number(high, 2)}" * math.isfinite(low)
                tip = f"{each.positives:,} voxels with tumour and {each.negatives:,} without"
                self._set_cell(row, column, value, tip, limits)
        about = (
            f"Per voxel against {accuracy.reference}, with 95 % limits; 4 and 5 count as tumour. "
            "The report has ROC curves, lesions and paired differences."
        )
        self.notes.setText(" ".join([about, *accuracy.notes]))

    def _show_tau(self, agreement: Agreement) -> None:
        shared = agreement.shared.sum()
        in_pairs = shared < FEWEST_VOXELS
        taus = agreement.pairwise_tau if in_pairs else agreement.tau
        for (row, column), tau in np.ndenumerate(taus):
            tip = f"{agreement.overlap[row, column] if in_pairs else shared:,} voxels"
            self._set_cell(row, column, float(tau), tip)
        about = f"Kendall's tau-b on the {shared:,} voxels that these readers share."
        notes = [*agreement.notes, IN_PAIRS] if in_pairs else [about, *agreement.notes]
        self.notes.setText(" ".join(notes))

    def _set_cell(self, row: int, column: int, value: float, tip: str, more: str = "") -> None:
        cell = QTableWidgetItem(number(value, 2) + more)
        cell.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
        cell.setBackground(QColor(shade(value)))
        cell.setForeground(QColor("black"))
        cell.setToolTip(tip)
        self.table.setItem(row, column, cell)
        self.table.setRowHeight(row, self.fontMetrics().height() * (1 + bool(more)) + 6)


class ReportWindow(QDialog):
    """Shows `page`, with a list of its `sections` (title by anchor) to jump to."""

    def __init__(self, parent: QWidget, page: str, sections: dict[str, str]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Agreement between MRSI readers")
        self._anchors = list(sections)
        self.contents, self.browser = QListWidget(), QTextBrowser()
        self.contents.addItems(["Summary", *sections.values()])
        self.contents.setFixedWidth(self.contents.sizeHintForColumn(0) + 24)
        self.contents.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.browser.setStyleSheet("QTextBrowser { background: white; color: #1a1a1a; }")
        self.browser.setWordWrapMode(QTextOption.WrapMode.WordWrap)
        # Qt reads the unit rem as zero.
        style, end, body = page.partition("</style>")
        style = re.sub(r"([\d.]+)rem", lambda size: f"{16 * float(size[1]):.0f}px", style)
        self.browser.setHtml(style + end + body)
        layout = QHBoxLayout(self)
        layout.addWidget(self.contents)
        layout.addWidget(self.browser, 1)
        screen = parent.screen().availableGeometry()
        self.resize(min(1250, screen.width() - 60), screen.height() - 90)
        self.contents.currentRowChanged.connect(self._jump)

    def _jump(self, row: int) -> None:
        if row > 0:
            self.browser.scrollToAnchor(self._anchors[row - 1])
        else:
            self.browser.verticalScrollBar().setValue(0)
