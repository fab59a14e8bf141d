"""Choosing who reads, and how."""

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFormLayout,
    QGridLayout,
    QHBoxLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QSlider,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.formats.scores import (
    ANATOMY,
    BLINDED,
    COLOURS,
    MAX_NAME_LENGTH,
    OUTSIDE,
    REJECT,
    WORDS,
    Value,
    describe,
)
from napari_voxelwise.gui.mrsi.actions.keys import KEYS
from napari_voxelwise.gui.mrsi.layers.mouse import BOX, PAINT, PAN
from napari_voxelwise.gui.mrsi.spectrum import NeighbourGrid
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets.controls import plain_label
from napari_voxelwise.mrsi.study import Reading, Study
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


# The score buttons, which are also the overlay's legend, and the reading's progress.

TIPS: dict[Value, str] = {
    REJECT: "The spectrum is too poor to judge",
    OUTSIDE: "The voxel is outside the gland",
    "skip": "Leave it for later",
    "back": "Show the previous spectrum again (also Backspace)",
    "undo": "Take back the last score (also Ctrl+Z)",
}
FLASH_MILLISECONDS = 120


class ScorePad(QWidget):
    requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = {request: self._button(request) for request in KEYS}
        self.progress = QProgressBar()
        self.progress.setFixedHeight(20)
        # Its text must stay readable over both the filled and the empty part, in any theme.
        self.progress.setStyleSheet("QProgressBar::chunk { background: rgba(60, 140, 220, 110); }")
        self.progress.setAlignment(Qt.AlignmentFlag.AlignCenter)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        buttons = list(self.buttons.values())
        for group in (buttons[:5], buttons[5:]):
            row = QHBoxLayout()
            for button in group:
                row.addWidget(button, 1)
            layout.addLayout(row)
        layout.addWidget(self.progress)
        self._flash = QTimer(self)
        self._flash.setSingleShot(True)
        self._flash.timeout.connect(self._raise_buttons)

    def show_progress(self, reading: Reading) -> None:
        self.progress.setRange(0, reading.total)
        self.progress.setValue(reading.done)
        text = f"{reading.done:,} of {reading.total:,} scored"
        if reading.finished:
            text += ", finished"
        elif reading.seconds_left is not None:
            hours, minutes = divmod(max(round(reading.seconds_left / 60), 1), 60)
            text += f", about {f'{hours} h ' if hours else ''}{minutes} min left"
        self.progress.setFormat(text)
        self.buttons["undo"].setEnabled(reading.can_undo)

    def flash(self, request: Value) -> None:
        """Show that a key has been taken."""
        self._raise_buttons()
        if request in self.buttons:
            self.buttons[request].setDown(True)
            self._flash.start(FLASH_MILLISECONDS)

    def _raise_buttons(self) -> None:
        for button in self.buttons.values():
            button.setDown(False)

    def _button(self, request: Value) -> QPushButton:
        words = WORDS.get(request, request)
        gap = "\n" if isinstance(request, int) else "  "
        button = QPushButton(f"{KEYS[request]}{gap}{words}")
        button.setToolTip(TIPS.get(request, ""))
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        button.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        stripe = COLOURS.get(request, "transparent")
        button.setStyleSheet(f"QPushButton {{ border-bottom: 5px solid {stripe}; padding: 2px; }}")
        button.clicked.connect(self._clicked)
        return button

    def _clicked(self) -> None:
        self.requested.emit(
            next(key for key, each in self.buttons.items() if each is self.sender())
        )


# What a reader with anatomy has beside the spectrum.


class AnatomyPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.neighbours = NeighbourGrid()
        self.cases = QComboBox()
        self.place = plain_label()
        self.contrast = QSlider(Qt.Orientation.Horizontal)
        self.contrast.setRange(0, 100)
        self.contrast.setValue(100)
        self.contrast.setToolTip("Lower it until only the gland's outline shows, and no lesion")
        self.tool = QComboBox()
        self.tool.addItems([BOX, PAINT, PAN])
        self.tool.setToolTip(
            "The next score goes to the whole region. Shift adds to it, and Esc drops it."
        )
        self.consensus = QCheckBox("Read in consensus")
        self.consensus.setToolTip("Several people are giving these scores together")
        for control in (self.cases, self.contrast, self.tool, self.consensus):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        side = QWidget()
        side.setFixedWidth(self.fontMetrics().horizontalAdvance("x" * 32))
        form = QFormLayout(side)
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(3)
        form.addRow("Case", self.cases)
        form.addRow("T2 contrast", self.contrast)
        form.addRow("Dragging", self.tool)
        form.addRow(self.consensus)
        form.addRow(self.place)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.neighbours, 1)
        layout.addWidget(side)

    def show_place(self, state: ScoringState) -> None:
        """Say which voxel is shown and how it stands. While blinded, hold no such text at all."""
        item, reading = state.item, state.reading
        if state.case is None or state.study is None or item is None:
            self.cases.clear()
            self.place.clear()
            self.neighbours.show_cells({})
            return
        if not self.cases.count():
            self.cases.addItems(list(state.study.cases))
        self.cases.setCurrentText(item.case)
        if state.region is not None:
            self.place.setText(f"Selected voxels: {state.region.sum():,}")
        else:
            given = reading.given.get(item) if reading else None
            words = describe(given) if given else "not scored"
            self.place.setText(f"{item.x}, {item.y}, {item.z}: {words}")
