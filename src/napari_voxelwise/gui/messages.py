"""Text on screen that is never read as markup."""

import html

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSizePolicy, QWidget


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

    def complain(self, text: str) -> None:
        self._show(text, is_error=True)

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
