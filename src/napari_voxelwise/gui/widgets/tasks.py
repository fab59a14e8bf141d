"""Work off the interface thread, and the progress bar that shows it."""

import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal, Slot
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.files import ExistsError
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import MessageLine, Offer, button, column, row
from napari_voxelwise.progress import Cancelled, Progress

Work = Callable[[Progress], Any]
Done = Callable[[Any], object]
Prepare = Callable[[], Work | None]
Handlers = Mapping[type[Exception], Done]
POLL_MS = 50  # for the progress bar: a task that ends is delivered at once


class _AnyTask(QObject):
    ended = Signal()


_any_task = _AnyTask()  # it outlives every window


class Task(threading.Thread):
    """Runs `work(progress)`. It touches no widget, so the window may close under it."""

    def __init__(self, work: Work, done: Done, message: str = "", writes: bool = False) -> None:
        super().__init__()
        self.work, self.done, self.writes = work, done, writes
        self.handlers: Handlers = {}
        self.fraction, self.message = 0.0, message
        self.result: Any = None
        self.error: BaseException | None = None
        self.cancelled = self.ended = False

    def run(self) -> None:
        try:
            self.result = self.work(self._report)
        except (Cancelled, Exception) as error:
            self.error = error
        finally:
            self.ended = True
            with suppress(RuntimeError):  # Qt has shut down
                _any_task.ended.emit()

    def _report(self, fraction: float, message: str) -> None:
        if self.cancelled or not (self.writes or threading.main_thread().is_alive()):
            raise Cancelled
        self.fraction, self.message = fraction, message


class TaskRunner(QObject):
    """One exclusive task at a time (`run`, `write`), beside any number of live ones (`refresh`).

    Results are delivered on the interface thread. Every unhandled error goes to `failed`.
    """

    busy_changed = Signal(bool)
    progressed = Signal(float, str)
    cancelled = Signal()  # nothing was changed
    failed = Signal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._tasks: dict[Prepare | None, Task] = {}  # None is the exclusive one
        self._requested: dict[Prepare, Done] = {}
        self._waiting: deque[Callable[[], object]] = deque()
        self._acting = False  # a result or a waiting action is being handled, perhaps in a dialog
        self._timer = QTimer(self, singleShot=True, timeout=self._poll)
        _any_task.ended.connect(self._wake)
        self.destroyed.connect(partial(_abandon, self._tasks))

    @property
    def busy(self) -> bool:
        """Whether an exclusive task is running."""
        return None in self._tasks

    @property
    def waiting(self) -> bool:
        """Whether an action waits for its turn, or is taking it."""
        return bool(self._waiting) or self._acting

    @property
    def idle(self) -> bool:
        """Whether everything that was asked for has been delivered."""
        return not (self._tasks or self._requested or self.waiting)

    def run(self, work: Work, done: Done, message: str = "", on: Handlers | None = None) -> None:
        """Run `work(progress)`, then `done(result)`, or `on[type(error)](error)`.

        It replaces a running task, but waits for one that writes.
        """
        self._start(Task(work, done, message), on or {})

    def write(
        self,
        write: Callable[[bool, Progress], Any],
        done: Done,
        overwrite: bool = False,
        message: str = "Saving",
    ) -> None:
        """Run `write(overwrite, progress)`, and ask before replacing what is in its way.

        If Cancel comes too late to stop it, it ends with `done` as usual.
        """

        def ask(error: ExistsError) -> None:
            if dialogs.ask(self.parent(), str(error), ["Replace"]):
                self.write(write, done, True, message)

        self._start(Task(partial(write, overwrite), done, message, True), {ExistsError: ask})

    def when_free(self, action: Callable[[], object]) -> None:
        """Call `action` now, or once no exclusive task runs. It waits only once."""
        if not (self.busy or self.waiting):
            action()
        elif action not in self._waiting:
            self._waiting.append(action)
            self._wake()

    def refresh(self, prepare: Prepare, done: Done = lambda _: None, restart: bool = False) -> None:
        """Soon run the work that `prepare()` returns. Requests made meanwhile merge into one more.

        `done` gets None if there was no work, or if it failed. With `restart`, what is running for
        the same `prepare` is never delivered.
        """
        if restart and prepare in self._tasks:
            self._tasks[prepare].cancelled = True
        self._requested[prepare] = done
        self._wake()

    def cancel(self) -> None:
        """Stop the exclusive task. Its thread ends at its next progress report."""
        if (task := self._tasks.get(None)) is not None:
            task.cancelled = True
            if not task.writes:
                self._release()
                self.cancelled.emit()

    def _start(self, task: Task, handlers: Handlers) -> None:
        if (running := self._tasks.get(None)) is not None:
            if running.writes:
                self.when_free(partial(self._start, task, handlers))
                return
            running.cancelled = True
        task.handlers, self._tasks[None] = handlers, task
        self.progressed.emit(0, task.message)
        self.busy_changed.emit(True)
        task.start()
        self._wake()

    @Slot()
    def _wake(self) -> None:
        if not self.idle:
            self._timer.start(0)

    def _release(self) -> None:
        del self._tasks[None]
        self.busy_changed.emit(False)

    def _poll(self) -> None:
        self._timer.start(POLL_MS)  # first, since what is delivered may open a dialog
        self._poll_live()
        task = self._tasks.get(None)
        if task is not None and not task.ended:
            self.progressed.emit(task.fraction, task.message)
        elif not self._acting:
            self._acting = True
            try:
                if task is not None:
                    self._release()
                    self._deliver(task)
                elif self._waiting:
                    self._waiting.popleft()()
            finally:
                self._acting = False
            if self._waiting:
                self._wake()
        if self.idle:
            self._timer.stop()

    def _poll_live(self) -> None:
        for key, task in list(self._tasks.items()):
            if key is not None and task.ended:
                del self._tasks[key]
                if not task.cancelled:
                    task.done(task.result)
                    if isinstance(task.error, Exception):
                        self.fail(task.error)
        for prepare in [each for each in self._requested if each not in self._tasks]:
            done = self._requested.pop(prepare)
            if (work := prepare()) is None:
                done(None)
            else:
                task = self._tasks[prepare] = Task(work, done)
                task.start()

    def _deliver(self, task: Task) -> None:
        handlers = [call for kind, call in task.handlers.items() if isinstance(task.error, kind)]
        if task.error is None:
            task.done(task.result)
        elif handlers:
            handlers[0](task.error)
        elif isinstance(task.error, Exception):
            self.fail(task.error)
        else:
            self.cancelled.emit()

    def fail(self, error: Exception) -> None:
        """Tell the user, as for an error that has no handler."""
        if isinstance(error, InputError | OSError):
            self.failed.emit(explain(error))
        else:
            traceback.print_exception(error)
            self.failed.emit(f"Something went wrong: {error!r}")


def _abandon(tasks: Mapping[Any, Task], *_: object) -> None:
    for task in tasks.values():
        task.cancelled |= not task.writes


class TaskBar(QWidget):
    """Progress and Cancel, visible while a runner's exclusive task runs."""

    def __init__(self, tasks: TaskRunner) -> None:
        super().__init__()
        self.bar, self.cancel_button = QProgressBar(), button("Cancel")
        column(self, row(self.bar, self.cancel_button, stretch=self.bar))
        self.cancel_button.clicked.connect(tasks.cancel)
        tasks.busy_changed.connect(self.setVisible)
        tasks.progressed.connect(self._show)
        self.hide()

    def _show(self, fraction: float, message: str) -> None:
        self.bar.setValue(round(100 * fraction))
        self.bar.setFormat(f"{message}  %p %")


class StatusArea(QWidget):
    """Where a runner's progress and errors appear, with messages and offers."""

    def __init__(self, tasks: TaskRunner) -> None:
        super().__init__()
        self.bar, self.message, self.offer = TaskBar(tasks), MessageLine(), Offer()
        self.inform, self.show_error = self.message.inform, self.message.show_error
        column(self, self.bar, self.message, self.offer)
        tasks.failed.connect(self.message.show_error)
        tasks.cancelled.connect(self._cancelled)
        tasks.busy_changed.connect(self._busy_changed)

    def _cancelled(self) -> None:
        self.inform("Cancelled. Nothing was changed.")

    def _busy_changed(self, busy: bool) -> None:
        if busy:
            self.inform("")
            self.offer.withdraw()
