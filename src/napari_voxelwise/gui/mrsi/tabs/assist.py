"""The Assist tab: an automatic reader chooses what to read next, and disagreements are listed."""

from itertools import combinations
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QPushButton, QTableView

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import AUTOMATIC, describe
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.base import ResultTab
from napari_voxelwise.gui.widgets.controls import (
    ComboBox,
    MessageLine,
    plain_label,
    plain_tooltip,
)
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.mrsi.readers.assisted import ORDERS, disagreements, guides
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.mrsi.study.consensus import Disagreement

COLUMNS = ("Case", "Voxel", "Lowest score", "Highest score")
MOST_READERS_IN_PAIRS = 12


class DisagreementModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Disagreement] = []

    def replace(self, rows: list[Disagreement]) -> None:
        self.beginResetModel()
        self.rows = rows
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Any, role: Any = 0) -> str | None:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return COLUMNS[section] if wanted else None

    def data(self, index: QModelIndex, role: Any = 0) -> str | None:
        item, _, scores = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tooltip("\n".join(f"{name}: {describe(s)}" for name, s in scores.items()))
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        extremes = [
            f"{describe(score)}: {', '.join(name for name in scores if scores[name] == score)}"
            for score in (min(scores.values()), max(scores.values()))
        ]
        return [item.case, ", ".join(map(str, item.voxel)), *extremes][index.column()]


class AssistTab(ResultTab):
    guided = Signal()  # the reading's order has been set

    def __init__(self, state: ScoringState, tasks: TaskRunner, message: MessageLine) -> None:
        super().__init__(state, tasks, message)
        self.guide, self.order = (
            ComboBox(),
            ComboBox((text, key) for key, text in ORDERS.items()),
        )
        self.start_button, self.stop_button = QPushButton("Start"), QPushButton("Usual order")
        self.among, self.apart = (
            ComboBox(),
            ComboBox([("2 or more apart", 2), ("Any difference", 1)]),
        )
        self.count = plain_label()
        self.model, self.table = DisagreementModel(), QTableView()
        self.model.setParent(self)
        self.table.setModel(self.model)
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.setWordWrap(False)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        header = self.table.horizontalHeader()
        header.setDefaultSectionSize(self.fontMetrics().horizontalAdvance("00, 00, 00  ") + 8)
        for column in (2, 3):
            header.setSectionResizeMode(column, QHeaderView.ResizeMode.Stretch)
        self.add_row("Reading guided by", self.guide)
        self.add_row("Order", self.order, self.start_button, self.stop_button)
        self.add_row("Disagreements", self.among, self.apart)
        self.add(self.count, self.table)
        self.on(self.start_button.clicked, self._start)
        self.on(self.stop_button.clicked, self._stop)
        self.among.currentIndexChanged.connect(self._search)
        self.apart.currentIndexChanged.connect(self._search)
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.clicked.connect(self._choose)

    def fill(self, study: Study) -> None:
        self.guide.offer((name, name) for name in guides(study))
        names = study.named_readers()
        everyone = list(names.values())
        people = [name for (_, mode), name in names.items() if mode != AUTOMATIC]
        pairs = combinations(everyone, 2) if len(everyone) <= MOST_READERS_IN_PAIRS else ()
        self.among.offer(
            [("Among all readers", everyone)]
            + [("Among people", people)] * (1 < len(people) < len(everyone))
            + [(" and ".join(pair), pair) for pair in pairs]
        )
        self._search()

    def clear(self) -> None:
        self.guide.offer([])
        self.among.offer([])
        self.model.replace([])
        self._search()

    def _start(self) -> None:
        if (guide := self.guide.value) is None:
            raise InputError("Run an automatic reader first, on the Automatic tab.")
        self.state.guide(guide, self.order.value)
        self.guided.emit()
        self.message.inform(f"{ORDERS[self.order.value]}, according to {guide}.")

    def _stop(self) -> None:
        self.state.guide(None)
        self.guided.emit()

    def _search(self) -> None:
        self.count.setText("Looking for disagreements…" if self.among.count() else "")
        self.tasks.refresh(self._searching, self._show, restart=True)

    def _searching(self) -> Work | None:
        study, readers, apart = self.state.study, self.among.value, self.apart.value
        return (
            None
            if study is None or readers is None
            else lambda _: disagreements(study, readers, apart)
        )

    def _show(self, rows: list[Disagreement] | None) -> None:
        if rows is None:
            return
        scrolled = self.table.verticalScrollBar().value()
        self.model.replace(rows)
        self.table.verticalScrollBar().setValue(scrolled)
        found = f"{len(rows):,} voxel{'s' * (len(rows) > 1)}. Click one to see its spectrum."
        self.count.setText(found if rows else "No two of these readers disagree so far.")

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid():
            self.message.attempt(lambda: self.state.go_to(self.model.rows[index.row()].item))
