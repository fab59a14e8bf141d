"""The score buttons, which are also the overlay's legend, and the reading's progress."""

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from napari_voxelwise.formats.scores import COLOURS, OUTSIDE, REJECT, WORDS, Value
from napari_voxelwise.gui.scoring.keys import KEYS
from napari_voxelwise.mrsi.study import Reading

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
