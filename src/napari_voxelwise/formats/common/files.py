"""Reading files within limits, and the one way to write them.

A set of files is replaced whole or not at all, by one writer at a time. Every writer goes through
`atomic_path`. Within `writing(folder)` its file waits in a hidden folder, as a change does in a
database's transaction, and all take their places when the block ends.
"""

import locale
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from napari_voxelwise.errors import InputError
from napari_voxelwise.progress import Progress, silent

PathLike = str | os.PathLike[str]
STAGING = ".voxelwise-writing"
WAIT_SECONDS = 60


class ExistsError(InputError):
    """A file is in the way. The widgets answer it with a question, the commands with a hint."""


class Transaction:
    """The pending changes to one folder, which is locked.

    Under `STAGING`, new/ holds what was written. During the commit, undo/old/ holds the files that
    were replaced and undo/added/ marks those that were not there, so that this writer or, after a
    crash, the next can put the folder back as it was.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._staging = folder / STAGING
        self._new, self._undo = self._staging / "new", self._staging / "undo"
        self._written: dict[Path, None] = {}
        self._removed: set[Path] = set()

    def remove(self, paths: Iterable[Path]) -> None:
        """Delete these earlier results with the commit, unless written again or an input."""
        for path in map(_real, paths):
            if path.is_file() and path.is_relative_to(self.folder) and not _is_input(path):
                self._removed.add(path.relative_to(self.folder))

    def stage(self, path: PathLike) -> Path:
        """Where to write what is to become `path`."""
        path = _real(path)
        if path.is_relative_to(self._new):
            return path
        if not path.is_relative_to(self.folder):
            raise InputError(f"{path} lies behind a link to another folder. Choose another place.")
        name = path.relative_to(self.folder)
        self._written[name] = None
        return _with_folder(self._new / name)

    def flush(self) -> None:
        for name in self._written:
            with (self._new / name).open("rb+") as written:
                os.fsync(written.fileno())

    def commit(self) -> None:
        """Old files leave before new ones come. The last written leaves first and comes last."""
        names = [*self._removed.difference(self._written), *self._written]
        if len(names) > 1 or self._removed:
            for name in reversed(names):
                if os.path.lexists(self.folder / name):
                    self._move(name, self.folder, self._undo / "old")
                else:
                    _with_folder(self._undo / "added" / name).touch()
        for name in self._written:
            self._move(name, self._new, self.folder)
        if self._undo.exists():
            self._undo.rename(self._staging / "done")

    def clear(self) -> None:
        """Undo a commit that did not finish, and drop all that is pending."""
        for path, name in self._to_undo("added"):
            (self.folder / name).unlink(missing_ok=True)
            path.unlink()
        for path, name in self._to_undo("old"):
            (self.folder / name).unlink(missing_ok=True)
            path.rename(_with_folder(self.folder / name))
        shutil.rmtree(self._staging, ignore_errors=True)

    def _to_undo(self, kind: str) -> list[tuple[Path, Path]]:
        """Each file with its name in the folder. No link may lead out of that."""
        root = self._undo / kind
        found = [(path, path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()]
        return [
            (path, name)
            for path, name in found
            if _real(path) == path and _real(self.folder / name) == self.folder / name
        ]

    def _move(self, name: Path, source: Path, target: Path) -> None:
        try:
            (source / name).replace(_with_folder(target / name))
        except PermissionError as error:
            raise PermissionError(
                f"{self.folder / name} cannot be replaced, so nothing was changed. "
                "Close it if it is open in Excel or another program, and try again."
            ) from error


_transaction: ContextVar[Transaction | None] = ContextVar("transaction", default=None)
_inputs: ContextVar[tuple[Path, ...]] = ContextVar("inputs", default=())


@contextmanager
def writing(folder: PathLike, progress: Progress = silent) -> Iterator[Transaction]:
    """What this thread writes in or below `folder` appears when the block ends, all or none.

    `progress` has a last chance to cancel just before. A block within another joins that one.
    """
    folder = Path(folder).resolve()
    if (outer := _transaction.get()) and folder.is_relative_to(outer.folder):
        yield outer
        return
    deadline = time.monotonic() + WAIT_SECONDS

    def wait() -> None:
        progress(0, "Waiting for another program to finish writing")
        if time.monotonic() > deadline:
            raise InputError(f"Another program is writing to {folder}. Try again when it is done.")

    transaction = Transaction(folder)
    with _explained(folder), exclusive(folder / STAGING, wait):
        transaction.clear()
        token = _transaction.set(transaction)
        try:
            yield transaction
            transaction.flush()
            progress(1, "Saving")
            transaction.commit()
        finally:
            _transaction.reset(token)
            transaction.clear()


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path of the same name to write to; it becomes `path` if no error is raised."""
    with writing(Path(path).parent) as transaction:
        refuse_existing([Path(path)], overwrite)
        yield transaction.stage(path)


@contextmanager
def protecting(*inputs: object) -> Iterator[None]:
    """Within the block nothing replaces those of `inputs` that are paths of files."""
    paths = (Path(each) for each in inputs if isinstance(each, str | os.PathLike))
    token = _inputs.set((*_inputs.get(), *filter(os.path.isfile, paths)))
    try:
        yield
    finally:
        _inputs.reset(token)


def refuse_existing(paths: Iterable[Path], overwrite: bool = False) -> None:
    """Refuse to replace an input, and without `overwrite` anything. Call it before long work."""
    existing = [path for path in paths if path.exists()]
    for path in existing:
        if _is_input(path):
            raise InputError(f"{path} is an input, and would be replaced. Choose another folder.")
        if path.is_dir():
            raise InputError(f"A folder is in the way of the file {path}.")
    if existing and not overwrite:
        raise ExistsError(f"{existing[0]} already exists.")


@contextmanager
def exclusive(path: Path, wait: Callable[[], None]) -> Iterator[None]:
    """Keep other threads and processes from `path`. `wait` is called while one of them has it.

    The lock is the operating system's, so a killed process leaves none behind.
    """
    import filelock

    file = _with_folder(path.with_name(f"{path.name}.lock"))
    lock = filelock.FileLock(file, timeout=0.1, poll_interval=0.01)
    while not lock.is_locked:
        try:
            lock.acquire()
        except filelock.Timeout:
            wait()
    try:
        yield
    finally:
        # A waiter notices that its file is gone. Windows refuses this, and filelock does it there.
        with suppress(OSError):
            file.unlink()
        lock.release()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """The system's message would name a hidden file, or none."""
    try:
        yield
    except OSError as error:
        if not error.strerror or STAGING not in str(error.filename or STAGING):
            raise
        message = f"{folder} could not be written to, and is as it was. {error.strerror}"
        raise OSError(error.errno, message) from error


def _is_input(path: Path) -> bool:
    return any(path.samefile(each) for each in _inputs.get())


def _real(path: PathLike) -> Path:
    """One spelling for each place. A link as the last part is what gets replaced, so it stays."""
    return Path(path).parent.resolve() / Path(path).name


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


# One name is too little to tell code pages apart, so only the one that Excel would use is tried:
# this computer's own on Windows, and elsewhere the Western one.
CODE_PAGE = locale.getencoding() if re.fullmatch(r"cp\d{3,4}", locale.getencoding()) else "cp1252"
ENCODINGS = ["utf_8", "utf_16", "utf_32", CODE_PAGE]


def read_text(path: PathLike, max_megabytes: int) -> str:
    """The text of a file in Unicode, or as Excel saves it on Windows."""
    import charset_normalizer

    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > max_megabytes * 2**20:
        raise InputError(f"{path.name} is larger than the limit of {max_megabytes} MB.")
    # The threshold is off: to the library, a column of names such as Jääskeläinen looks garbled.
    found = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=math.inf).best()
    if found is None or "\0" in str(found):
        raise InputError(f"{path.name} is not a text file in a known encoding. Save it as UTF-8.")
    return str(found)


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write UTF-8, atomically."""
    with atomic_path(path, overwrite) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def data_folder() -> Path:
    """The user's data folder, or VOXELWISE_DATA_DIR if that is set."""
    chosen = os.environ.get("VOXELWISE_DATA_DIR")
    return Path(chosen) if chosen else platformdirs.user_data_path("napari-voxelwise")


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
