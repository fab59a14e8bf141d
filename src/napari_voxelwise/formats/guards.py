"""What every image reader checks: that a size is credible, and that a failure names its file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_voxelwise.errors import InputError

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
