"""Long work off the interface thread, with a progress bar and Cancel."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QWidget

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.progress import Cancelled, Progress

Work = Callable[[Progress], Any]


class Task(threading.Thread):
    """Runs `work(progress)`. It touches no Qt object, so the window may close under it."""

    def __init__(self, work: Work, message: str = "") -> None:
        super().__init__()
        self.fraction, self.message = 0.0, message
        self.result: Any = None
        self.error: Exception | None = None
        self.cancelled = False
        self._work = work

    def cancel(self, *_: object) -> None:
        self.cancelled = True

    def run(self) -> None:
        try:
            self.result = self._work(self._report)
        except Cancelled:
            self.cancel()
        except Exception as error:
            self.error = error

    def _report(self, fraction: float, message: str) -> None:
        if self.cancelled or not threading.main_thread().is_alive():
            raise Cancelled
        self.fraction, self.message = fraction, message


class JobBar(QWidget):
    """Runs one job at a time and is visible while it does. A new job replaces a running one."""

    busy_changed = Signal(bool)
    cancelled = Signal()
    failed = Signal(str)

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.bar = QProgressBar()
        self.cancel_button = QPushButton("Cancel")
        self.cancel_button.clicked.connect(self.cancel)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar, 1)
        layout.addWidget(self.cancel_button)
        self._running: tuple[Task, Callable[[Any], None]] | None = None
        self._timer = QTimer(self)
        self._timer.setInterval(20)
        self._timer.timeout.connect(self._poll)
        self.hide()

    @property
    def busy(self) -> bool:
        return self._running is not None

    def start(self, work: Work, done: Callable[[Any], None], message: str = "") -> None:
        """Run `work(progress)` in a thread, then `done(result)` on the interface thread."""
        if self._running:
            self._running[0].cancel()
            self.destroyed.disconnect(self._running[0].cancel)
        job = Task(work, message)
        self._running = job, done
        self.destroyed.connect(job.cancel)
        self._show(job)
        self.show()
        self.busy_changed.emit(True)
        job.start()
        self._timer.start()

    def cancel(self) -> None:
        """Drop the job's result at once; its thread ends at its next progress report."""
        if self._running:
            self._running[0].cancel()
            self._finish(self._running[0])
            self.cancelled.emit()

    def _show(self, job: Task) -> None:
        self.bar.setValue(round(100 * job.fraction))
        self.bar.setFormat(f"{job.message}  %p %")

    def _finish(self, job: Task) -> None:
        self.destroyed.disconnect(job.cancel)
        self._running = None
        self._timer.stop()
        self.hide()
        self.busy_changed.emit(False)

    def _poll(self) -> None:
        if not self._running:
            return
        job, done = self._running
        if job.is_alive():
            self._show(job)
            return
        self._finish(job)
        if isinstance(job.error, InputError | OSError):
            self.failed.emit(explain(job.error))
        elif job.error:
            traceback.print_exception(job.error)
            self.failed.emit(f"Something went wrong, and nothing was changed: {job.error!r}")
        elif not job.cancelled:
            done(job.result)


# Keeping a view up to date without ever making the window wait.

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
        self._job: Task | None = None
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
            self._job = Task(work)
            self._job.start()
        elif not self._requested:
            self._timer.stop()
