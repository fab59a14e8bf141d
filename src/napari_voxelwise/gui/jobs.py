"""Long work off the interface thread, with a progress bar and Cancel."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QWidget

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.progress import Cancelled, Progress

Work = Callable[[Progress], Any]


class Job(threading.Thread):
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
        self._running: tuple[Job, Callable[[Any], None]] | None = None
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
        job = Job(work, message)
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

    def _show(self, job: Job) -> None:
        self.bar.setValue(round(100 * job.fraction))
        self.bar.setFormat(f"{job.message}  %p %")

    def _finish(self, job: Job) -> None:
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
