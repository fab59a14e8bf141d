"""Slow changes to the viewer, spread over turns of the event loop."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.gui.opengl import is_paint_due, paint_later

Step = Callable[[], object]
SLOW = 0.015  # seconds: after a longer step, the canvas is painted in a turn of its own


class Steps(QObject):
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
