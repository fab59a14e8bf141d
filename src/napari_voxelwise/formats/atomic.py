"""Writing files whole or not at all, and never over a user's work unasked."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_voxelwise.errors import InputError

PathLike = str | os.PathLike[str]


class ExistsError(InputError):
    """A file is in the way. The widgets answer it with a question, the commands with a hint."""


def refuse_existing(paths: Iterable[Path]) -> None:
    """Raise `ExistsError` if any of these exists. Call it before long work and before writing."""
    for path in paths:
        if path.exists():
            raise ExistsError(f"{path} already exists.")


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path with the same suffixes to write to; it becomes `path` if no error is raised."""
    path = Path(path)
    if not overwrite:
        refuse_existing([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
