"""The widget's share of napari's window: a good part of it, or while blinded the whole."""

from typing import Any

from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from napari_voxelwise.gui.viewer.docks import bring_forward

SHARE = 0.42


class Docking(QObject):
    """The user's own layers and other plugins may show anatomy or scores too.

    They are put out of sight rather than closed, which could lose work.
    """

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self._alone = False
        self._hidden: list[QWidget] = []
        self._sizes: dict[QWidget, QSize] = {}
        self._window: QMainWindow | None = None
        self._later = QTimer(self, singleShot=True, timeout=self._apply_unless_asking)
        widget.installEventFilter(self)

    def set_alone(self, alone: bool) -> None:
        self._alone = alone
        self._apply()

    def _apply(self) -> None:
        dock = self.parent().parent()
        window = dock.parent() if isinstance(dock, QDockWidget) else None
        if not isinstance(window, QMainWindow) or dock.isHidden():
            self._restore()
        elif self._alone:
            self._window = window
            window.installEventFilter(self)
            for part in _parts(window):
                if part is not dock and not part.isHidden():
                    self._hidden.append(part)
                    self._sizes.setdefault(part, part.size())
                    part.hide()
        else:
            self._restore()
            bring_forward(self.parent())
            docks = [each for each in window.findChildren(QDockWidget) if each in self._sizes]
            heights = [self._sizes[each].height() for each in docks]
            widths = {each: self._sizes[each].width() for each in docks}
            self._sizes = {}
            window.resizeDocks(docks, heights, Qt.Orientation.Vertical)
            widths[dock] = max(self.parent().sizeHint().width(), round(SHARE * window.width()))
            window.resizeDocks(list(widths), list(widths.values()), Qt.Orientation.Horizontal)

    def eventFilter(self, target: Any, event: Any) -> bool:
        if not hasattr(self, "_later"):  # PySide6 sends events even after garbage collection
            return False
        if target is self.parent():
            # With its dock hidden too, the window would be empty.
            toggled = self._alone and event.type() in (QEvent.Type.Show, QEvent.Type.Hide)
            if toggled or event.type() == QEvent.Type.ParentChange:
                self._later.start(0)
        elif event.type() == QEvent.Type.Close and self._hidden:
            # napari can save its layout on closing, and must not save this one.
            self._restore()
            self._later.start(0)  # the user may yet decide to stay
        return False

    def _apply_unless_asking(self) -> None:
        """napari asks whether to close before it saves its layout."""
        if QApplication.activeModalWidget():
            self._later.start(100)
        else:
            self._apply()

    def _restore(self) -> None:
        """Show what was hidden and is still there."""
        for part in _parts(self._window) if self._window else []:
            if part in self._hidden:
                part.show()
        self._window, self._hidden = None, []


def _parts(window: QMainWindow) -> list[QWidget]:
    return [*window.findChildren(QDockWidget), window.centralWidget()]
