"""Slow changes to the viewer, spread over turns of the event loop."""

from collections import deque
from collections.abc import Callable

from qtpy.QtCore import QObject, QTimer


class Steps(QObject):
    """Runs callables in order, one a turn. napari takes some 50 ms to add a layer."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._waiting: deque[Callable[[], object]] = deque()
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(2)
        self._timer.timeout.connect(self._next)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, *steps: Callable[[], object]) -> None:
        """A step that is already waiting is not added twice."""
        self._waiting.extend(step for step in steps if step not in self._waiting)
        if not self._timer.isActive():
            self._timer.start()

    def clear(self) -> None:
        self._waiting.clear()

    def _next(self) -> None:
        try:
            if self._waiting:
                self._waiting.popleft()()
        finally:
            if self._waiting:
                self._timer.start()
