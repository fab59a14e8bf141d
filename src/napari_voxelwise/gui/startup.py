"""What a command does before it opens a window. Nothing slow is imported here."""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from napari_voxelwise.errors import InputError
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from napari_voxelwise.ivim.opening import Opened

SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def require_screen() -> None:
    """Without a screen, Qt itself would abort the process."""
    if sys.platform == "linux" and not any(map(os.environ.get, SCREEN_VARIABLES)):
        raise InputError("There is no display to open a window on. `voxelwise fit` needs none.")
    try:
        import qtpy  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"Qt could not be loaded ({error}). Install it with: pip install PyQt6"
        ) from None


class ReadAhead:
    """Reads files in a child process while napari starts. A thread would only take turns with it.

    The result comes in a file without a name: a pipe passes too little at each turn.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *paths],
            stdin=subprocess.DEVNULL,
            stdout=self._file,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        atexit.register(self._child.kill)

    def __call__(self, progress: Progress) -> "Opened | None":
        """None if there was a question or an error, which the widget's own reading then meets."""
        with self._file as file:
            try:
                while self._child.poll() is None:
                    progress(0, "Loading")
                    time.sleep(0.01)
            finally:
                self._child.kill()
                status = self._child.wait()
            file.seek(0)
            return None if status else pickle.load(file)


def _read(paths: Sequence[Path]) -> None:
    gc.set_threshold(100_000)
    from napari_voxelwise.ivim.opening import Drop, open_drops

    with redirect_stdout(sys.stderr):
        opened = open_drops([Drop(paths)], None)
    for each in filter(None, (opened, opened.later)):
        each.source = each.t2 = None  # they hold functions, and have served
    pickle.dump(opened, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    gc.freeze()


if __name__ == "__main__":
    _read([*map(Path, sys.argv[1:])])
