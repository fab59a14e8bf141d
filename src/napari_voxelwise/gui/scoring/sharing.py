"""Taking turns with the fitting widget: the canvas shows one patient at a time."""

from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

from napari_voxelwise.gui.docks import docked
from napari_voxelwise.gui.fitting.contributions import WIDGET as FITTING
from napari_voxelwise.gui.fitting.placed import placement_of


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
