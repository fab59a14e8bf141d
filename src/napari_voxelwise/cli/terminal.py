"""Progress in a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import rich.console
import rich.progress

from napari_voxelwise.progress import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on standard error that leaves nothing behind, and is absent from logs."""
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, message: bar.update(task, completed=fraction, description=message)
