"""Writing files whole or not at all, and never over a user's work unasked."""

import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs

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


# Plain text files.


def read_text(path: PathLike, max_megabytes: int) -> str:
    """The text of a file in any common encoding."""
    import charset_normalizer

    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > max_megabytes * 2**20:
        raise InputError(f"{path.name} is larger than the limit of {max_megabytes} MB.")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise InputError(f"{path.name} is not a text file.")
    return str(text)


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write UTF-8, atomically."""
    with atomic_path(path, overwrite) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


# Where the plugin keeps files of its own.


def data_folder() -> Path:
    """The user's data folder, or VOXELWISE_DATA_DIR if that is set."""
    chosen = os.environ.get("VOXELWISE_DATA_DIR")
    return Path(chosen) if chosen else platformdirs.user_data_path("napari-voxelwise")


# What every image reader checks: that a size is credible, and that a failure names its file.

# 4 GB as float32; 25 times a series of 256 x 256 x 40 x 16.
MAX_VALUES = 2**30
# The most that deflate can expand.
MAX_COMPRESSION = 1032


def check_size(shape: Sequence[int], name: str) -> None:
    """Refuse a declared shape before memory is taken for it."""
    size = " x ".join(str(length) for length in shape)
    if not len(shape) or min(shape) < 1:
        raise InputError(f"{name} is damaged: its header declares a size of {size or 0}.")
    if math.prod(int(length) for length in shape) > MAX_VALUES:
        raise InputError(
            f"{name} declares a size of {size}, beyond the limit of {MAX_VALUES:,} values."
        )


def check_length(path: Path, declared_bytes: int, compressed: bool = False) -> None:
    """Refuse a file too short to hold what its header declares."""
    if path.stat().st_size * (MAX_COMPRESSION if compressed else 1) < declared_bytes:
        raise truncated(path)


def truncated(path: Path) -> InputError:
    return InputError(f"{path.name} is truncated: it holds less data than its header declares.")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file when a library fails on it; parsers raise almost anything on damaged bytes."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path.name} is truncated, damaged or not {kind}.") from error
