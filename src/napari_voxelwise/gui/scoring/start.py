"""Choosing who reads, and how."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QFormLayout,
    QGridLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QSpinBox,
    QWidget,
)

from napari_voxelwise.formats.scores import ANATOMY, BLINDED, MAX_NAME_LENGTH
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.mrsi.study.order import Plan

MODE_WORDS = {ANATOMY: "with anatomy", BLINDED: "blinded"}


class StartPanel(QWidget):
    """The name starts empty, so that nobody scores under the last reader's by accident."""

    reading_requested = Signal(str, bool, object)

    def __init__(self) -> None:
        super().__init__()
        self.reader = QLineEdit()
        self.reader.setMaxLength(MAX_NAME_LENGTH)
        self.reader.setPlaceholderText("Your initials")
        self.anatomy_button = QPushButton("Score with anatomy")
        self.blinded_button = QPushButton("Score blinded")
        self.blinded_button.setToolTip("Only the spectra, of all cases, in random order")
        self.subsample = QSpinBox()
        self.subsample.setRange(0, 10**7)
        self.subsample.setSingleStep(50)
        self.subsample.setSpecialValueText("all")
        self.subsample.setToolTip("Readers who choose the same number get the same spectra")
        self.balance = QComboBox()
        self.balance.setEnabled(False)
        self.repeats = QSpinBox()
        self.repeats.setRange(0, 100)
        self.repeats.setSingleStep(5)
        self.repeats.setSuffix(" %")
        self.repeats.setToolTip("Shown a second time, unannounced, for intra-reader agreement")
        self.readings = QListWidget()
        self.readings.setMinimumHeight(50)
        self.resume_label = plain_label("Or click a reading to resume it:")
        options = QFormLayout()
        options.setVerticalSpacing(3)
        options.addRow("Spectra", self.subsample)
        options.addRow("Equally from", self.balance)
        options.addRow("Hidden repeats", self.repeats)
        name = QFormLayout()
        name.addRow("Reader", self.reader)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(name, 0, 0, 1, 2)
        layout.addWidget(self.anatomy_button, 1, 0)
        layout.addWidget(self.blinded_button, 1, 1)
        layout.addWidget(
            plain_label("Voxel by voxel over the T2, with the neighbouring spectra in view."),
            2,
            0,
            Qt.AlignmentFlag.AlignTop,
        )
        layout.addLayout(options, 2, 1)
        layout.addWidget(self.resume_label, 3, 0, 1, 2)
        layout.addWidget(self.readings, 4, 0, 1, 2)
        layout.setRowStretch(4, 100)
        layout.setRowStretch(5, 1)
        for column in (0, 1):
            layout.setColumnStretch(column, 1)
        self.subsample.valueChanged.connect(self._subsample_changed)
        self.anatomy_button.clicked.connect(self._begin)
        self.blinded_button.clicked.connect(self._begin)
        self.readings.itemClicked.connect(self._resume)
        self.readings.itemActivated.connect(self._resume)

    def show_study(self, study: Study | None) -> None:
        self.readings.clear()
        self.balance.clear()
        self.balance.addItem("each case", None)
        if study is None:
            return
        for reader, mode, done, total in study.progress():
            if self.balance.findData(reader) < 0 and done:
                self.balance.addItem(f"each score by {reader}", reader)
            if total is not None:
                row = QListWidgetItem(f"{reader}, {MODE_WORDS[mode]}: {done:,} of {total:,}")
                row.setData(Qt.ItemDataRole.UserRole, [reader, mode == BLINDED])
                self.readings.addItem(row)
        for widget in (self.resume_label, self.readings):
            widget.setVisible(self.readings.count() > 0)
        # A second reader should see the same spectra as the first.
        plan = next(iter(study.plans().values()), Plan())
        self.subsample.setValue(plan.subsample or 0)
        self.repeats.setValue(round(100 * plan.repeats))
        self.balance.setCurrentIndex(max(self.balance.findData(plan.balance_by), 0))

    def _subsample_changed(self, count: int) -> None:
        self.balance.setEnabled(count > 0)

    def _begin(self) -> None:
        count = self.subsample.value()
        balance_by = self.balance.currentData() if count else None
        plan = Plan(count or None, self.repeats.value() / 100, balance_by)
        self.reading_requested.emit(self.reader.text(), self.sender() is self.blinded_button, plan)

    def _resume(self, row: QListWidgetItem) -> None:
        reader, blinded = row.data(Qt.ItemDataRole.UserRole)
        self.reading_requested.emit(reader, blinded, Plan())
