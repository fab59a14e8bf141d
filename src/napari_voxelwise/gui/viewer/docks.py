"""Finding and showing the plugin's dock widgets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from napari_voxelwise.gui.viewer.old_layers import placement_of

PLUGIN = "napari-voxelwise"
FITTING = "IVIM fitting"


FITTING = "IVIM fitting"


def docked(viewer: Any, title: str) -> Any:
    """A docked widget, or None."""
    return viewer.window.dock_widgets.get(f"{title} ({PLUGIN})")


def show_docked(viewer: Any, title: str) -> Any:
    """Bring a widget to the front, opening it only if it is not there."""
    dock, widget = viewer.window.add_plugin_dock_widget(PLUGIN, title)
    dock.show()
    dock.raise_()
    return widget


def bring_forward(widget: QWidget) -> None:
    """Tab a widget with our other dock: napari stacks them, and neither is of use at half size."""
    ours = widget.parent()
    if not isinstance(ours, QDockWidget) or not isinstance(window := ours.parent(), QMainWindow):
        return
    for other in window.findChildren(QDockWidget):
        beside = window.dockWidgetArea(other) == window.dockWidgetArea(ours)
        apart = other is not ours and other not in window.tabifiedDockWidgets(ours)
        floating = ours.isFloating() or other.isFloating()
        if other.objectName().endswith(f"({PLUGIN})") and beside and apart and not floating:
            window.tabifyDockWidget(other, ours)
    ours.raise_()


# Taking turns with the fitting widget: the canvas shows one patient at a time.


def has_series(viewer: Any) -> bool:
    return any((placed := placement_of(layer)) and placed.scan for layer in viewer.layers)


class Sharing(QObject):
    series_opened = Signal()

    def __init__(self, widget: QWidget, viewer: Any) -> None:
        super().__init__(widget)
        self._viewer = viewer
        # Layers may not be removed while napari is adding one.
        self._later = QTimer(self)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._give_way)
        viewer.layers.events.inserted.connect(self._inserted)

    def take_canvas(self) -> bool:
        """Close the diffusion series, which asks about unsaved ROIs. False if it stays open."""
        fitting = self._fitting()
        if fitting is None or fitting.state.series is None:
            return True
        fitting.saving.when_safe(partial(_close_series, fitting))
        return fitting.state.series is None

    def tabify(self) -> None:
        """napari stacks docks, and neither widget is of use at half the height."""
        fitting, ours = self._fitting(), self.parent().parent()
        theirs = fitting.parent() if fitting is not None else None
        if not (isinstance(ours, QDockWidget) and isinstance(theirs, QDockWidget)):
            return
        window = ours.parent()
        if not isinstance(window, QMainWindow) or ours.isFloating() or theirs.isFloating():
            return
        beside = window.dockWidgetArea(ours) == window.dockWidgetArea(theirs)
        if beside and theirs not in window.tabifiedDockWidgets(ours):
            window.tabifyDockWidget(theirs, ours)

    def _fitting(self) -> Any:
        return docked(self._viewer, FITTING)

    def _inserted(self, event: Any) -> None:
        if (placed := placement_of(event.value)) and placed.scan:
            self._later.start(0)

    def _give_way(self) -> None:
        self.tabify()
        if (fitting := self._fitting()) is not None:
            fitting.parent().raise_()
        self.series_opened.emit()


def _close_series(fitting: Any) -> None:
    fitting.jobs.cancel()
    fitting.state.open(None)
    fitting.message.inform("")


# The widget's share of napari's window: a good part of it, or while blinded the whole.

SHARE = 0.42


class Docking(QObject):
    """The user's own layers and other plugins may show anatomy or scores too.

    They are put out of sight rather than closed, which could lose work.
    """

    def __init__(self, widget: QWidget, tabify: Callable[[], None]) -> None:
        super().__init__(widget)
        self._tabify = tabify
        self._alone = False
        self._hidden: list[QWidget] = []
        self._sizes: dict[QWidget, QSize] = {}
        self._window: QMainWindow | None = None
        self._later = QTimer(self)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._apply_unless_asking)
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
            self._tabify()
            docks = [each for each in window.findChildren(QDockWidget) if each in self._sizes]
            heights = [self._sizes[each].height() for each in docks]
            widths = {each: self._sizes[each].width() for each in docks}
            self._sizes = {}
            window.resizeDocks(docks, heights, Qt.Orientation.Vertical)
            widths[dock] = max(self.parent().sizeHint().width(), round(SHARE * window.width()))
            window.resizeDocks(list(widths), list(widths.values()), Qt.Orientation.Horizontal)
            dock.raise_()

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
