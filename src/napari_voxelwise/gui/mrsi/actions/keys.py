"""The scoring keys. napari's own bindings lose digits to its layers, and repeat when held."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtWidgets import QApplication, QWidget

from napari_voxelwise.formats.scores import Value
from napari_voxelwise.gui.mrsi.state import KEYS

Key, Modifier = Qt.Key, Qt.KeyboardModifier
REQUESTS = {ord(key): request for request, key in KEYS.items()}
REQUESTS |= {int(Key.Key_Backspace): "back", int(Key.Key_Escape): "deselect"}
# (slices, rows, columns) on screen. These alone repeat while held.
STEPS = {
    int(Key.Key_Left): (0, 0, -1),
    int(Key.Key_Right): (0, 0, 1),
    int(Key.Key_Up): (0, -1, 0),
    int(Key.Key_Down): (0, 1, 0),
    int(Key.Key_PageUp): (-1, 0, 0),
    int(Key.Key_PageDown): (1, 0, 0),
}
# Some displays send a held key as unmarked releases and presses. No finger is this quick.
REPEAT_MILLISECONDS = 5
KEY_EVENTS = (QEvent.Type.KeyPress, QEvent.Type.KeyRelease, QEvent.Type.ShortcutOverride)


class ScoringKeys(QObject):
    """Takes the keys from whichever part of the widget's window has the focus, but for fields."""

    requested = Signal(object)
    stepped = Signal(tuple)

    def __init__(self, widget: QWidget, listening: Callable[[QWidget, object], bool]) -> None:
        super().__init__(widget)
        self._listening = listening
        self._released: tuple[int, int] = (0, 0)
        widget.installEventFilter(self)
        QApplication.instance().focusChanged.connect(self._follow_focus)

    def eventFilter(self, target: Any, event: Any) -> bool:
        kind = event.type()
        if kind not in KEY_EVENTS:
            return False
        key, request = int(event.key()), _request(event)
        if request is None or _is_typing(target) or not self._listening(target, request):
            return False
        event.accept()
        if kind == QEvent.Type.KeyRelease:
            self._released = key, event.timestamp()
        elif kind == QEvent.Type.KeyPress:
            if isinstance(request, tuple):
                self.stepped.emit(request)
            elif not self._is_held(event):
                self.requested.emit(request)
        return True

    def _is_held(self, event: Any) -> bool:
        # The keyboard's clock, not ours: presses that queued up behind slow work all count.
        key, released = self._released
        just_released = released > 0 and 0 <= event.timestamp() - released < REPEAT_MILLISECONDS
        return event.isAutoRepeat() or (key == int(event.key()) and just_released)

    def _follow_focus(self, before: QWidget | None, focused: QWidget | None) -> None:
        if focused is not None and focused.window() is self.parent().window():
            focused.installEventFilter(self)


def _request(event: Any) -> Value | tuple[int, int, int] | None:
    # French keyboards need Shift for digits.
    held = event.modifiers() & ~(Modifier.KeypadModifier | Modifier.ShiftModifier)
    key = int(event.key())
    if held == Modifier.ControlModifier and key == ord("Z"):
        return None if event.modifiers() & Modifier.ShiftModifier else "undo"
    return (REQUESTS.get(key) or STEPS.get(key)) if held == Modifier.NoModifier else None


def _is_typing(target: QWidget) -> bool:
    """A field passes on the keys that it has no use for, so its parents must let them be too."""
    fields = ("QLineEdit", "QAbstractSpinBox", "QTextEdit", "QPlainTextEdit", "QComboBox")
    widgets = (target, QApplication.focusWidget() or target)
    return any(widget.inherits(field) for widget in widgets for field in fields)
