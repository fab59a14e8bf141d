"""How long jobs report progress and are cancelled.

A job calls its `Progress` with the fraction done and a few words, from the thread that started
it and at least every few tenths of a second. The callback cancels the job by raising.
"""

from collections.abc import Callable

Progress = Callable[[float, str], None]


class Cancelled(BaseException):
    """Raised by a progress callback. Like KeyboardInterrupt, `except Exception` lets it pass."""


def silent(fraction: float, message: str) -> None:
    """Report nothing."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The progress of a step that fills `start` to `stop` of the whole job."""
    return lambda fraction, message: progress(start + fraction * (stop - start), message)
