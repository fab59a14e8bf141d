"""A batch's tasks on a Dask cluster."""

import logging
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.ivim.batch.task import Outcome, Task
from napari_voxelwise.progress import Progress

CONNECT_SECONDS = 10


def run_on_cluster(tasks: Sequence[Task], address: str, progress: Progress) -> Iterator[Outcome]:
    """In the order in which they finish."""
    lost = InputError(
        f"The Dask scheduler at {address} was lost. Finished patients are kept: run the same "
        "command again to resume."
    )
    with _connected(address) as client:
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        waiting = {}
        for task in tasks:
            if client.status != "running":
                raise lost
            # Keys show on the cluster's dashboard, so they are not the patients' names.
            future = client.submit(Task.__call__, task, pure=False)
            waiting[future] = task
            future.add_done_callback(finished.put)
        while waiting:
            done = len(tasks) - len(waiting)
            progress(done / len(tasks), f"{done} of {len(tasks)} done on the cluster")
            if client.status != "running":
                raise lost
            try:
                future = finished.get(timeout=0.25)
            except queue.Empty:
                continue
            task = waiting.pop(future)
            try:
                outcome = future.result()
            except (CancelledError, OSError) as error:  # a task itself raises neither
                raise lost from error
            except Exception as error:  # such as a worker that ran out of memory
                outcome = task.failed("The cluster could not finish the fit.", error)
            yield outcome


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Dask would log a traceback for each broken connection."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask: pip install distributed") from None
    logger = logging.getLogger("distributed")
    loggers = [logger, *map(logger.getChild, ["client", "batched", "core", "utils", "comm"])]
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.CRITICAL + 1)
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}.") from error
        with client, client.as_current():
            yield client
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
