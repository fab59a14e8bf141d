"""The Score tab: who reads and how, then the score buttons and what goes with the anatomy."""

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QCheckBox,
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
    QWidget,
)

from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.scores import ADJUDICATION, ANATOMY, BLINDED, PRACTICE, Value
from napari_voxelwise.gui.mrsi.layers.mouse import Drag
from napari_voxelwise.gui.mrsi.neighbours import NeighbourGrid
from napari_voxelwise.gui.mrsi.state import KEYS, ScoringState
from napari_voxelwise.gui.widgets.controls import ComboBox, MessageLine, button, column, plain_label
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.mrsi.study.order import Plan

MODE_WORDS = {
    ANATOMY: "with anatomy",
    BLINDED: "blinded",
    ADJUDICATION: "adjudicating",
    PRACTICE: "practising",
}
TIPS: dict[Value, str] = {
    scale.REJECT: "The spectrum is too poor to judge",
    scale.OUTSIDE: "The voxel is outside the gland",
    "skip": "Leave it for later",
    "back": "Show the previous spectrum again (also Backspace)",
    "undo": "Take back the last score (also Ctrl+Z)",
}
FLASH_MILLISECONDS = 120


class StartPanel(QWidget):
    """The name starts empty, so that nobody scores under the last reader's by accident."""

    reading_requested = Signal(str, str, object)  # the reader, the mode, and a `Plan` or None
    protocol_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.reader = QLineEdit(maxLength=scale.MAX_NAME_LENGTH, placeholderText="Your initials")
        self.anatomy_button = button("Score with anatomy", "", lambda: self._begin(ANATOMY))
        self.blinded_button = button(
            "Score blinded",
            "Only the spectra, of all cases, shuffled",
            lambda: self._begin(BLINDED),
        )
        self.adjudicate_button = button(
            "Adjudicate",
            "Decide where readers disagree, worst first",
            lambda: self._begin(ADJUDICATION),
        )
        self.practice_button = button(
            "Practise", "Score with feedback. It never counts.", lambda: self._begin(PRACTICE)
        )
        self.protocol_button = button("", "Give all readers the same spectra", self._fix_protocol)
        self._fixed = False
        self.subsample = QSpinBox(maximum=10**7, singleStep=50, specialValueText="all")
        self.subsample.setToolTip("Readers who choose the same number get the same spectra")
        self.balance = ComboBox()
        self.repeats = QSpinBox(maximum=100, singleStep=5, suffix=" %")
        self.repeats.setToolTip("Shown a second time, unannounced, for intra-reader agreement")
        self.readings = QListWidget(minimumHeight=50)
        self.resume_label = plain_label("Or click a reading to resume it:")
        name, options = QFormLayout(), QFormLayout(verticalSpacing=3)
        name.addRow("Reader", self.reader)
        options.addRow("Spectra", self.subsample)
        options.addRow("Equally from", self.balance)
        options.addRow("Hidden repeats", self.repeats)
        options.addRow(self.protocol_button)
        about = plain_label("Voxel by voxel over the T2, with the neighbouring spectra in view.")
        modes = QGridLayout()
        modes.addWidget(self.anatomy_button, 0, 0)
        modes.addWidget(self.blinded_button, 0, 1)
        modes.addWidget(about, 1, 0, Qt.AlignmentFlag.AlignTop)
        modes.addWidget(self.adjudicate_button, 2, 0)
        modes.addWidget(self.practice_button, 3, 0)
        modes.addLayout(options, 1, 1, 3, 1)
        for index in (0, 1):
            modes.setColumnStretch(index, 1)
        layout = column(self)
        layout.addLayout(name)
        layout.addLayout(modes)
        layout.addWidget(self.resume_label)
        layout.addWidget(self.readings, 100)
        layout.addStretch(1)
        self.subsample.valueChanged.connect(self._enable)
        self.readings.itemClicked.connect(self._resume)
        self.readings.itemActivated.connect(self._resume)

    def show_study(self, study: Study | None) -> None:
        self.readings.clear()
        progress = study.progress() if study else []
        for reader, mode, done, total in progress:
            if total is not None:
                row = QListWidgetItem(f"{reader}, {MODE_WORDS[mode]}: {done:,} of {total:,}")
                row.setData(Qt.ItemDataRole.UserRole, [reader, mode])
                self.readings.addItem(row)
        for widget in (self.resume_label, self.readings):
            widget.setVisible(self.readings.count() > 0)
        # A second reader should see the same spectra as the first.
        protocol = study.protocol if study else None
        plan = protocol or next(iter(study.plans().values() if study else ()), Plan())
        self.subsample.setValue(plan.subsample or 0)
        self.repeats.setValue(round(100 * plan.repeats))
        readers = {f"each score by {reader}": reader for reader, _, done, _ in progress if done}
        self.balance.offer([("each case", ""), *readers.items()], plan.balance_by or "")
        self._fixed = protocol is not None
        self.blinded_button.setEnabled(True)
        self._enable()

    def _enable(self) -> None:
        for field in (self.subsample, self.repeats):
            field.setEnabled(not self._fixed)
        self.balance.setEnabled(self.subsample.value() > 0 and not self._fixed)
        text = "Fixed for all readers. Change…" if self._fixed else "Fix for all readers"
        self.protocol_button.setText(text)

    def _plan(self) -> Plan:
        count = self.subsample.value() or None
        return Plan(count, self.repeats.value() / 100, (count and self.balance.value) or None)

    def _fix_protocol(self) -> None:
        if self._fixed:
            self._fixed = False
            self.blinded_button.setEnabled(False)  # it would follow the old protocol
            self._enable()
        else:
            self.protocol_requested.emit(self._plan())

    def _begin(self, mode: str) -> None:
        self.reading_requested.emit(self.reader.text(), mode, self._plan())

    def _resume(self, row: QListWidgetItem) -> None:
        self.reading_requested.emit(*row.data(Qt.ItemDataRole.UserRole), None)


class ScorePad(QWidget):
    """The score buttons, which are also the overlay's legend, and the reading's progress."""

    requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = {request: self._button(request) for request in KEYS if request != "view"}
        self.progress = QProgressBar(alignment=Qt.AlignmentFlag.AlignCenter)
        self.progress.setFixedHeight(20)
        # Its text must stay readable over both the filled and the empty part, in any theme.
        self.progress.setStyleSheet("QProgressBar::chunk { background: rgba(60, 140, 220, 110); }")
        self.given = plain_label()
        self.given.setWordWrap(False)
        self.remark = MessageLine()
        layout, buttons = column(self, self.remark), list(self.buttons.values())
        for group in (buttons[:5], buttons[5:], [self.given, self.progress]):
            row = QHBoxLayout()
            for part in group:
                row.addWidget(part, 2 if part is self.progress else 1)
            layout.addLayout(row)
        self._flash = QTimer(self, singleShot=True, timeout=self.flash)

    def show_state(self, state: ScoringState) -> None:
        given, reading = state.given, state.reading
        self.given.setText(f"Given: {scale.describe(given)}" if given else "Not scored")
        if (remark := state.remark) != self.remark.text():
            self.remark.inform(remark)
        for request, each in self.buttons.items():
            each.setCheckable(request == given)
            each.setChecked(request == given)
        if reading is None:
            return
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

    def flash(self, request: Value | None = None) -> None:
        """Show that a key has been taken."""
        for key, each in self.buttons.items():
            each.setDown(key == request)
        if request is not None:
            self._flash.start(FLASH_MILLISECONDS)

    def _button(self, request: Value) -> QPushButton:
        gap = "\n" if isinstance(request, int) else "  "
        text = f"{KEYS[request]}{gap}{scale.WORDS.get(request, request)}"
        made = button(text, TIPS.get(request, ""), lambda: self.requested.emit(request))
        made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        made.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        stripe = scale.COLOURS.get(request, "transparent")
        made.setStyleSheet(f"QPushButton {{ border-bottom: 5px solid {stripe}; padding: 2px; }}")
        return made


class AnatomyPanel(QWidget):
    """What a reader with anatomy has beside the spectrum."""

    def __init__(self) -> None:
        super().__init__()
        self.neighbours, self.cases, self.place = NeighbourGrid(), ComboBox(), plain_label()
        self.contrast = QSlider(Qt.Orientation.Horizontal, maximum=100, value=100)
        self.contrast.setToolTip("Lower it until only the gland's outline shows, and no lesion")
        self.tool = ComboBox((drag.value, drag) for drag in Drag)
        self.tool.setToolTip("The next score goes to the whole region. Shift adds, Esc drops it.")
        self.image = ComboBox()
        self.image.setToolTip("The T2, or one of this case's diffusion maps")
        self.spectra = QCheckBox("Spectra on the image")
        self.consensus = QCheckBox("Read in consensus")
        self.consensus.setToolTip("Several people are giving these scores together")
        for control in (
            self.cases,
            self.image,
            self.contrast,
            self.tool,
            self.spectra,
            self.consensus,
        ):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        side = QWidget()
        side.setFixedWidth(self.fontMetrics().horizontalAdvance("x" * 32))
        form = self._form = QFormLayout(side, verticalSpacing=2)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Case", self.cases)
        form.addRow("Image", self.image)
        form.addRow("T2 contrast", self.contrast)
        form.addRow("Dragging", self.tool)
        for part in (self.spectra, self.consensus, self.place):
            form.addRow(part)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.neighbours, 1)
        layout.addWidget(side)

    def show_state(self, state: ScoringState, broadening: float) -> None:
        """Say which voxel is shown. While blinded, hold no such text at all."""
        self.neighbours.show_around(state, broadening)
        self.spectra.setChecked(state.spectra_on_image)
        item, names = state.item, state.shown.underlay_names if state.shown and state.case else []
        if names or self.image.count() != 1:
            shown = state.underlay if state.underlay in names else ""
            self.image.offer([("T2", ""), *zip(names, names, strict=True)], shown)
            self._form.setRowVisible(self.image, bool(names))
        self.consensus.setVisible(state.reading is None or state.reading.mode != PRACTICE)
        if state.case is None or state.study is None or item is None:
            self.cases.offer([])
            self.place.clear()
            return
        if self.cases.value != item.case:
            self.cases.offer(((name, name) for name in state.study.cases), item.case)
        if state.region is None:
            self.place.setText(f"Voxel {item.x}, {item.y}, {item.z}")
        else:
            self.place.setText(f"Selected voxels: {state.region.sum():,}")
