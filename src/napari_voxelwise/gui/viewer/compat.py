"""When napari's canvas is painted, and in which OpenGL context."""

import time
import weakref
from collections import deque
from collections.abc import Callable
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


# Slow changes to the viewer, spread over turns of the event loop.

Step = Callable[[], object]
SLOW = 0.015  # seconds: after a longer step, the canvas is painted in a turn of its own


class DeferredUpdates(QObject):
    """Runs callables in order, one a turn. napari takes some 50 ms to add a layer."""

    def __init__(self, parent: QObject, viewer: Any) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._waiting: deque[Step] = deque()
        self._preparations: deque[Step] = deque()
        self._set_at, self._gave_way = 0.0, False
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(2)
        self._timer.timeout.connect(self._next)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, *steps: Step) -> None:
        """A step that is already waiting is not added twice."""
        self._waiting.extend(step for step in steps if step not in self._waiting)
        if not self._timer.isActive():
            self._set_timer()

    def add_first(self, step: Step) -> None:
        self._waiting.appendleft(step)
        self.add()

    def prepare(self, *steps: Step) -> None:
        """Steps that make later ones quicker. They run when no other is waiting."""
        self._preparations.extend(steps)
        self.add()

    def clear(self) -> None:
        """Drop all but the preparations."""
        self._waiting.clear()

    def _set_timer(self) -> None:
        self._set_at = time.perf_counter()
        self._timer.start()

    def _next(self) -> None:
        if not hasattr(self._viewer.window, "_qt_window"):  # the viewer was closed
            return
        queue, started = self._waiting or self._preparations, time.perf_counter()
        # A late timer follows something slow, such as a painting. Whatever else waited goes first.
        self._gave_way = started - self._set_at > SLOW and not self._gave_way
        try:
            if queue and not self._gave_way and not is_paint_due(self._viewer):
                queue.popleft()()
                if time.perf_counter() - started > SLOW:
                    paint_later(self._viewer)
        finally:
            if self._waiting or self._preparations:
                self._set_timer()
