"""Keeping a view up to date without ever making the window wait."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.gui.jobs import Job, Work

POLL_MS = 10


class Refresher(QObject):
    """Runs `prepare()`'s work in a thread and gives the result to `show`, one run at a time.

    Requests made meanwhile, such as during a brush stroke, merge into one more run. `prepare`
    runs on the interface thread and copies what may change; it returns None if there is no work.
    """

    def __init__(
        self, parent: QObject, prepare: Callable[[], Work | None], show: Callable[[Any], None]
    ) -> None:
        super().__init__(parent)
        self._prepare, self._show = prepare, show
        self._job: Job | None = None
        self._requested = False
        self._timer = QTimer(self)
        self._timer.setInterval(POLL_MS)
        self._timer.timeout.connect(self._poll)

    @property
    def busy(self) -> bool:
        return self._timer.isActive()

    def request(self, *_: object) -> None:
        self._requested = True
        if not self.busy:
            self._timer.start()

    def restart(self) -> None:
        """Request, and never show what is being worked out now: it is of another series."""
        if self._job:
            self._job.cancel()
        self.request()

    def _poll(self) -> None:
        if self._job and self._job.is_alive():
            return
        job, self._job = self._job, None
        if job and not job.cancelled:
            if job.error:
                raise job.error
            self._show(job.result)
        requested, self._requested = self._requested, False
        if requested and (work := self._prepare()):
            self._job = Job(work)
            self._job.start()
        elif not self._requested:
            self._timer.stop()
