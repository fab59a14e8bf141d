"""When napari's canvas is painted, and in which OpenGL context."""

import weakref
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer

_guarded: "weakref.WeakSet[Any]" = weakref.WeakSet()


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas' context current whenever a layer is removed, by us or by the user.

    napari 0.10 frees the layer's graphics memory in whichever context is current. After the window
    has been repainted that is Qt's own, and drawing the remaining layers can then end the process.
    """
    canvas = viewer.window._qt_viewer.canvas.native
    if canvas in _guarded:
        return
    _guarded.add(canvas)
    reference = weakref.ref(canvas)

    def make_current(event: object) -> None:
        if (alive := reference()) is not None:
            alive.makeCurrent()

    viewer.layers.events.removing.connect(make_current)


def paint_later(viewer: Any) -> None:
    """Let the mouse and the keys in between this turn of the event loop and the next painting.

    Changing the layers takes napari some 50 ms, and rebuilding their shaders as long again.
    """
    canvas = viewer.window._qt_viewer.canvas.native
    (canvas.findChild(_Hold) or _Hold(canvas)).begin()


def is_paint_due(viewer: Any) -> bool:
    """Whether `paint_later` is holding the canvas."""
    hold = viewer.window._qt_viewer.canvas.native.findChild(_Hold)
    return hold is not None and hold.isActive()


class _Hold(QTimer):
    """Keeps the last picture on the canvas while it runs.

    Disabling the canvas' updates would not do: its parent then paints over it, for good.
    """

    def begin(self) -> None:
        if not self.isActive():
            self.parent().installEventFilter(self)
            self.start(0)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:  # the last picture is lost
            self._end()
        return bool(event.type() == QEvent.Type.Paint)

    def timerEvent(self, event: object) -> None:
        if self.interval():
            self._end()
        else:  # the slow turn has ended only now
            self.start(3)

    def _end(self) -> None:
        self.stop()
        self.parent().removeEventFilter(self)
        self.parent().update()
