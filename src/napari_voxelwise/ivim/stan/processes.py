"""Child processes that report progress and end, with all that they started, when cancelled."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.progress import Progress

# Called several times a second with the lines printed since. It cancels by raising.
Watch = Callable[[str], None]
TICK = 0.1
LINES_QUOTED = 12


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="voxelwise-stan-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def by_the_clock(progress: Progress, message: str, usual_seconds: float) -> Watch:
    """The progress of a job that reports none."""
    start = time.monotonic()
    return lambda _: progress(1 - math.exp(2 * (start - time.monotonic()) / usual_seconds), message)


def run(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, watch: Watch, failure: str
) -> None:
    """Run `command` in `folder`. If it fails, the error is `failure` and its last words."""
    log = folder / "console.txt"
    temporary = dict.fromkeys(["TMPDIR", "TMP", "TEMP"], str(folder))
    with (
        log.open("ab") as written,
        log.open(encoding="utf-8", errors="replace") as printed,
        subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **environment, **temporary},
            stdin=subprocess.PIPE,
            stdout=written,
            stderr=subprocess.STDOUT,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process,
    ):
        try:
            while process.poll() is None:
                watch(printed.read())
                time.sleep(TICK)
        finally:
            if process.poll() is None:
                end_family(process.pid)
        if process.returncode:
            printed.seek(0)
            # What a worker says after a form feed is its own account of the failure.
            lines = printed.read().rpartition("\f")[2].strip().splitlines()
            raise InputError("\n".join([failure, *lines[-LINES_QUOTED:]]))


def run_worker(
    task: str,
    arguments: Mapping[str, Any],
    environment: Mapping[str, str],
    folder: Path,
    watch: Watch,
    failure: str,
) -> None:
    """Call a function of worker.py in a process of its own."""
    command = [sys.executable, "-P", "-u", "-m", f"{__package__}.worker", task]
    run(
        [*command, json.dumps(arguments)],
        {**environment, "PYTHONUTF8": "1"},
        folder,
        watch,
        failure,
    )


def end_family(pid: int) -> None:
    """Kill a process and its descendants. Each is first paused, so that it starts no more."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.suspend()
        for child in process.children():
            end_family(child.pid)
        process.kill()
