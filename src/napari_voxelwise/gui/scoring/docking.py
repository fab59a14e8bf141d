"""The widget's share of napari's window: a good part of it, or while blinded the whole."""

from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

SHARE = 0.42


class Docking(QObject):
    """The user's own layers and other plugins may show anatomy or scores too.

    They are put out of sight rather than closed, which could lose work.
    """

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._alone = False
        self._widths: dict[QWidget, int] = {}
        self._window: QMainWindow | None = None

    def set_alone(self, alone: bool) -> None:
        self._alone = alone
        self.apply()

    def apply(self) -> None:
        dock = self.parent().parent()
        window = dock.parent() if isinstance(dock, QDockWidget) else None
        if not isinstance(window, QMainWindow):
            self._restore()
        elif self._alone:
            self._window = window
            window.installEventFilter(self)
            for part in _parts(window):
                if part is not dock and not part.isHidden():
                    self._widths[part] = part.width()
                    part.hide()
        else:
            widths = self._restore()
            widths[dock] = max(self.parent().sizeHint().width(), round(SHARE * window.width()))
            window.resizeDocks(list(widths), list(widths.values()), Qt.Orientation.Horizontal)
            dock.raise_()

    def eventFilter(self, window: Any, event: Any) -> bool:
        # napari can save its layout on closing, and must not save this one.
        if event.type() == QEvent.Type.Close and self._widths:
            self._restore()
            QTimer.singleShot(0, self.apply)  # the user may yet decide to stay
        return False

    def _restore(self) -> dict[QWidget, int]:
        """Show what was hidden and is still there, and give those docks' widths."""
        parts = _parts(self._window) if self._window else []
        widths = {part: self._widths[part] for part in parts if part in self._widths}
        self._window, self._widths = None, {}
        for part in widths:
            part.show()
        return {part: width for part, width in widths.items() if isinstance(part, QDockWidget)}


def _parts(window: QMainWindow) -> list[QWidget]:
    return [*window.findChildren(QDockWidget), window.centralWidget()]
