"""Threads for kernels that release the GIL.

numba's own `parallel=True` is not used: napari runs numba too, and two users of its work queue
abort the process.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from napari_voxelwise.errors import InputError
from napari_voxelwise.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")

SHORTEST_RUN = 2048

_controller = cache(ThreadpoolController)
_limits: list[Any] = []
_lock = threading.Lock()


def thread_count(threads: int | None) -> int:
    """The number asked for, or one for each core that this process may use."""
    if threads is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if threads < 1:
        raise InputError(f"The number of threads must be at least 1, not {threads}.")
    return threads


def batches(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into runs of `size`. Results must not depend on the thread count."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@contextmanager
def single_threaded_algebra() -> Iterator[None]:
    """BLAS starts no threads, which slow down small matrices and compete with ours.

    The limit holds for the whole process, so it is lifted when its last user leaves.
    """
    with _lock:
        _limits.append(_limits[0] if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


class Pool:
    """A thread pool that reports progress, and drops waiting work when it is left."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = thread_count(threads)
        self._executor = ThreadPoolExecutor(self.threads)

    def __enter__(self) -> Self:
        self._open = ExitStack()
        self._open.enter_context(single_threaded_algebra())
        self._open.callback(self._executor.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def batches(self, count: int, size: int) -> list[slice]:
        """Equal runs of at most `size`, as many for each thread, unless they would be very short.

        Only for work in which each item's result is independent of the others in its run.
        """
        number = min(-(-count // (size * self.threads)) * self.threads, count // SHORTEST_RUN)
        return batches(count, -(-count // max(number, 1)) or 1)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        progress: Progress = silent,
        message: str = "",
    ) -> list[Result]:
        """Apply `function` to every item, in order. Keep one item under about 0.1 s."""
        run = self._executor.map if self.threads > 1 and len(items) > 1 else map
        results = []
        for result in run(function, items):
            results.append(result)
            progress(len(results) / len(items), message)
        return results
