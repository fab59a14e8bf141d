"""DICOM files that may be gzipped, or within a zip or tar archive. Nothing is unpacked to disk.

A file within an archive has the archive's path followed by its own, as in study.zip/dwi/1.dcm.
"""

import io
import os
import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.gz)(?=$|[\\/])", re.IGNORECASE)
GZIP = b"\x1f\x8b"
MAX_FILES = 200_000
GIGABYTE = 2**30
# Unpacked sizes in GB. A tar archive has no index, so it is held in memory whole.
MAX_FILE, MAX_TAR, MAX_ZIP = 2, 2, 16
Opener = Callable[[], Any]


def is_archive(path: files.PathLike) -> bool:
    """By the name alone."""
    return bool(ARCHIVE.fullmatch(Path(path).suffix)) or str(path).lower().endswith(".tar.gz")


def is_dicom(start: bytes) -> bool:
    """By a file's first 132 bytes. Old archives write no preamble and begin with group 2 or 8."""
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


class Unpacker(ExitStack):
    """A context in which each archive is opened once."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[Path, dict[str, Opener]] = {}
        self._unpacked_size = 0

    def members(self, archive: files.PathLike) -> list[str]:
        """The paths of its files, and of those in the archives that it holds."""
        paths = []
        for name in self._index(Path(archive)):
            path = Path(archive, name)
            paths += [path / each for each in self._index(path)] if is_archive(name) else [path]
            _check_count(len(paths), Path(archive))
        return sorted(map(str, paths))

    def open(self, path: files.PathLike) -> Any:
        """A binary file that can seek, unpacked if need be; None if it does not start as DICOM."""
        file = self._open_as_stored(os.fspath(path))
        if isinstance(file, io.FileIO):
            start = file.read(132)
            file.seek(0)
            if is_dicom(start):
                return file
        with file:
            try:
                return _unpacked(file, path)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # each kind of compression has errors of its own
                raise unreadable(path) from error

    def read_dataset(self, path: files.PathLike, stop_before_pixels: bool = False) -> Any:
        """pydicom's data set."""
        import pydicom

        if (file := self.open(path)) is None:
            raise unreadable(path)
        with file:
            try:
                return pydicom.dcmread(file, stop_before_pixels=stop_before_pixels, force=True)
            except Exception as error:  # a parser raises almost anything on damaged bytes
                raise unreadable(path) from error

    def _open_as_stored(self, path: str) -> Any:
        for match in reversed([*ARCHIVE.finditer(path)]):
            archive, name = Path(path[: match.end()]), Path(path[match.end() + 1 :]).as_posix()
            if name != "." and (archive in self._archives or not archive.is_dir()):
                if (opener := self._index(archive).get(name)) is None:
                    raise InputError(f"There is no file {name} in {archive.name}.")
                try:
                    return opener()
                except Exception as error:
                    raise unreadable(path) from error
        return open(path, "rb", buffering=0)  # noqa: PTH123 (a Path costs more than the read)

    def _index(self, archive: Path) -> dict[str, Opener]:
        if archive in self._archives:
            return self._archives[archive]
        import tarfile
        import zipfile

        file = self.enter_context(self._open_as_stored(str(archive)))
        index: dict[str, Opener] = {}
        try:
            if not isinstance(file, io.FileIO):
                file = io.BytesIO(_read_whole(file, archive))
            if archive.suffix.lower() == ".zip":
                opened = self.enter_context(zipfile.ZipFile(file))
                self._unpacked_size += sum(entry.file_size for entry in opened.infolist())
                _check_size(self._unpacked_size, MAX_ZIP, archive)
                entries = _zip_entries(opened, archive)
            else:
                entries = _tar_entries(self.enter_context(tarfile.open(fileobj=file)), archive)  # noqa: SIM115
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError) as error:
            raise unreadable(archive) from error
        for number, (name, opener) in enumerate(entries):
            parts = [part for part in re.split(r"[\\/:]", name) if part.strip(".")]
            if parts and not any(part.startswith(".") for part in parts):
                name = "/".join(parts)
                # An archive may hold many files of one name.
                index[
                    "/".join([*parts[:-1], f"{number} {parts[-1]}"]) if name in index else name
                ] = opener
        self._archives[archive] = index
        return index


def unreadable(path: files.PathLike) -> InputError:
    return InputError(f"{Path(path).name} is truncated or damaged. Export it again.")


def _zip_entries(opened: Any, archive: Path) -> list[tuple[str, Opener]]:
    entries = [entry for entry in opened.infolist() if not entry.is_dir()]
    _check_count(len(entries), archive)
    for entry in entries:
        _check_size(entry.file_size, MAX_FILE, entry.filename)
        if entry.flag_bits & 1:
            raise InputError(f"{archive.name} has a password. Unpack it, and open the folder.")
        if entry.compress_type not in (0, 8, 12, 14):  # stored, deflate, bzip2 and LZMA
            raise InputError(
                f"{archive.name} is compressed in a way that cannot be read. Unpack it, and open "
                "the folder."
            )
    return [(entry.filename, partial(opened.open, entry)) for entry in entries]


def _tar_entries(opened: Any, archive: Path) -> list[tuple[str, Opener]]:
    entries: list[tuple[str, Opener]] = []
    for count, entry in enumerate(opened, 1):
        _check_count(count, archive)
        _check_size(entry.offset_data + entry.size, MAX_TAR, archive)
        if entry.isfile() and not entry.issparse():
            entries.append((entry.name, partial(io.BytesIO, opened.extractfile(entry).read())))
    return entries


def _unpacked(file: Any, path: files.PathLike) -> io.BytesIO | None:
    start = file.read(132)
    if start.startswith(GZIP) and not is_dicom(start):
        import gzip

        file.seek(0)
        file = gzip.GzipFile(fileobj=file)
        start = file.read(132)
    return io.BytesIO(start + _read_whole(file, path)) if is_dicom(start) else None


def _read_whole(file: Any, path: files.PathLike) -> bytes:
    whole = io.BytesIO()
    while block := file.read(2**22):
        whole.write(block)
        _check_size(whole.tell(), MAX_FILE, path)
    return whole.getvalue()


def _check_count(count: int, archive: Path) -> None:
    if count > MAX_FILES:
        raise InputError(f"{archive.name} holds more than the limit of {MAX_FILES:,} files.")


def _check_size(size: int, gigabytes: int, path: files.PathLike) -> None:
    if size > gigabytes * GIGABYTE:
        raise InputError(
            f"{Path(path).name} unpacks to more than the limit of {gigabytes} GB. Unpack it, and "
            "open the folder."
        )
