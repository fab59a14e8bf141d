"""Small parts that the panels are built from."""

import html
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qtpy.QtCore import QEvent, QObject, QSignalBlocker, QSize, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.errors import InputError, explain


def plain_label(text: str = "") -> QLabel:
    """A label that wraps, and that a long word cannot widen."""
    label = QLabel()
    _make_plain(label)
    label.setText(text)
    return label


def plain_tooltip(text: str) -> str:
    """`text` for `setToolTip`, which has no plain mode."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


def _make_plain(label: QLabel) -> None:
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    label.setWordWrap(True)


class MessageLine(QLabel):
    """What just happened, or why it did not. Hidden while empty."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        _make_plain(self)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.inform("")

    def inform(self, text: str) -> None:
        self._show(text, is_error=False)

    def show_error(self, text: str) -> None:
        self._show(text, is_error=True)

    def attempt(self, action: Callable[[], object]) -> bool:
        """Call `action`. If it raises an error that a user should read, show that and be false."""
        with reported(self):
            action()
            return True
        return False

    def _show(self, text: str, is_error: bool) -> None:
        self.is_error = is_error
        # A translucent tint keeps the theme's own text colour readable, dark or light.
        tint = "220, 60, 50" if is_error else "60, 140, 220"
        self.setStyleSheet(
            f"QLabel {{ background: rgba({tint}, 45); border-left: 3px solid rgb({tint}); "
            "padding: 4px; }"
        )
        self.setText(text)
        self.setVisible(bool(text))


NARROWEST = 344  # pixels, of a tab


def button(text: str, tip: str = "", clicked: Callable[[], object] | None = None) -> QPushButton:
    made = QPushButton(text)
    if tip:
        made.setToolTip(plain_tooltip(tip))
    if clicked is not None:
        made.clicked.connect(lambda: clicked())
    return made


def heading(text: str) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold; margin-top: 3px")
    return label


class ComboBox(QComboBox):
    """(text, value) choices. A long text cannot widen it, and it leaves the keys their focus."""

    def __init__(self, items: Iterable[tuple[str, Any]] = (), characters: int = 8) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setIconSize(QSize(0, 0))
        self.setMinimumContentsLength(characters)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        without_wheel(self)
        self.offer(items)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None

    def offer(self, items: Iterable[tuple[str, Any]], value: Any = None) -> None:
        """Replace the choices without a signal. Choose `value`, or else keep the chosen text."""
        items, chosen = list(items), self.currentText()
        self._values = [each for _, each in items]
        with QSignalBlocker(self):
            self.clear()
            self.addItems([text for text, _ in items])
            self.setCurrentIndex(max(self.findText(chosen), 0))
        if value is not None:
            self.select(value)

    def showPopup(self) -> None:
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 30)
        super().showPopup()

    def select(self, value: Any) -> None:
        """Without a signal, and only if it is among the choices."""
        if value in self._values:
            with QSignalBlocker(self):
                self.setCurrentIndex(self._values.index(value))


class _WheelGuard(QObject):
    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Wheel:
            event.ignore()
            return True
        return False


def without_wheel(widget: Any) -> Any:
    """Scrolling the panel must not change a setting that passes under the mouse."""
    widget.installEventFilter(_WheelGuard(widget))
    return widget


def row(*widgets: QWidget, stretch: QWidget | None = None) -> QWidget:
    made = QWidget()
    layout = QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch))
    return made


def column(parent: QWidget, *widgets: QWidget, margin: int = 0) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


class _VerticalScroll(QScrollArea):
    def minimumSizeHint(self) -> QSize:
        """Wide enough for the page beside its scroll bar, so that it never scrolls sideways."""
        width = self.widget().minimumSizeHint().width()
        width += self.verticalScrollBar().sizeHint().width()
        return QSize(max(width, NARROWEST), super().minimumSizeHint().height())


def scrolling(page: QWidget) -> QScrollArea:
    area = _VerticalScroll()
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidget(page)
    return area


class Choice(QWidget):
    """A row of buttons of which at most one is down. `chosen` fires for clicks alone."""

    chosen = Signal(str)  # the key, or "" when an optional choice was let go

    def __init__(self, optional: bool = False) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._optional = optional
        self._layout = QHBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(2)

    def add(self, key: str, text: str, tip: str) -> None:
        made = self.buttons[key] = button(text, tip)
        made.setCheckable(True)
        made.clicked.connect(self._clicked)
        self._layout.addWidget(made)

    def offer(self, choices: Mapping[str, tuple[str, str]]) -> None:
        """Replace the buttons by these texts and tips, unless they are the same."""
        shown = [(key, each.text()) for key, each in self.buttons.items()]
        if shown != [(key, text) for key, (text, _) in choices.items()]:
            _discard(self.buttons)
            for key, (text, tip) in choices.items():
                self.add(key, text, tip)

    def select(self, key: str | None) -> None:
        for name, each in self.buttons.items():
            each.setChecked(name == key)

    def _clicked(self, down: bool) -> None:
        key = next(name for name, each in self.buttons.items() if each is self.sender())
        key = "" if self._optional and not down else key
        self.select(key)
        self.chosen.emit(key)


class Offer(QWidget):
    """A suggestion with buttons. Unlike a dialog, it can be ignored."""

    def __init__(self) -> None:
        super().__init__()
        self.line, self._row = MessageLine(), row()
        self.buttons: dict[str, QPushButton] = {}
        self._actions: Mapping[str, Callable[[], object] | None] = {}
        column(self, self.line, self._row)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def make(self, text: str, actions: Mapping[str, Callable[[], object] | None]) -> None:
        self.withdraw()
        self.line.inform(text)
        self._actions = actions
        for label in actions:
            made = self.buttons[label] = button(label)
            made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            made.clicked.connect(self._accept)
            self._row.layout().addWidget(made)
        self.show()

    def withdraw(self) -> None:
        _discard(self.buttons)
        self._actions = {}
        self.hide()

    def _accept(self) -> None:
        action = self._actions[self.sender().text()]
        self.withdraw()
        if action is not None:
            action()


def _discard(buttons: dict[str, QPushButton]) -> None:
    for each in buttons.values():
        each.hide()
        each.deleteLater()
    buttons.clear()


@contextmanager
def reported(message: MessageLine) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        message.show_error(explain(error))
