"""The SQLite file under a study: its tables, its lock, its arrays and its errors."""

import io
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from isal import isal_zlib

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress

APPLICATION_ID = int.from_bytes(b"VXWS")
VERSION = 2
MAX_ARRAY_BYTES = 900 * 2**20
PIECE = 2**17  # bytes
Result = TypeVar("Result")

# Rows are only ever added, and each has a key that is the same in every copy of the study.
# cases.name and every case_name hold a case's identity, and every reader a key of the roster.
TABLES = {
    "study": "id TEXT PRIMARY KEY, seed INTEGER NOT NULL, created REAL NOT NULL",
    "cases": "name TEXT PRIMARY KEY, position INTEGER NOT NULL, description TEXT NOT NULL",
    "arrays": """owner TEXT, case_name TEXT, name TEXT, data BLOB NOT NULL,
        PRIMARY KEY (owner, case_name, name)""",
    "plans": """id TEXT PRIMARY KEY, reader TEXT NOT NULL, time REAL NOT NULL,
        settings TEXT NOT NULL""",
    "scores": """action TEXT, case_name TEXT REFERENCES cases, x INTEGER, y INTEGER, z INTEGER,
        reader TEXT, mode TEXT, repeat INTEGER,
        score INTEGER NOT NULL CHECK (score BETWEEN 0 AND 7),
        time REAL NOT NULL, seconds REAL, undoes TEXT,
        PRIMARY KEY (reader, mode, action, case_name, x, y, z, repeat)""",
    "runs": """id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, label TEXT NOT NULL,
        settings TEXT NOT NULL, time REAL NOT NULL""",
    "events": """id TEXT PRIMARY KEY, time REAL NOT NULL, reader TEXT NOT NULL, mode TEXT NOT NULL,
        what TEXT NOT NULL, kind TEXT NOT NULL, details TEXT NOT NULL""",
}


class Database:
    """One connection that any thread may use, and that keeps others out until it is closed.

    The lock is the operating system's, so it ends with the process. A rollback journal is used,
    not a write-ahead log, so that the one file holds every confirmed score even after a crash.
    """

    def __init__(self, path: Path, read_only: bool = False, new: bool = False) -> None:
        self.path = path.absolute()
        self.lock = threading.RLock()
        if not new and not path.is_file():
            raise InputError(f"There is no study at {path}.")
        with self._explained():
            self._connection = sqlite3.connect(
                path, timeout=0.1, isolation_level=None, check_same_thread=False
            )
        try:
            self._file = path.stat()
            if sqlite3.sqlite_version_info < (3, 37):
                # Studies of version 1 have STRICT tables. An older SQLite then ignores the word.
                self.rows("PRAGMA writable_schema = ON")
            self.rows("PRAGMA trusted_schema = OFF")
            self.rows("PRAGMA synchronous = FULL")
            self.rows("PRAGMA fullfsync = ON")
            self.rows("PRAGMA locking_mode = EXCLUSIVE")
            if new:
                self._lay_out()
                return
            self._check()
            if read_only:
                self.rows("PRAGMA query_only = ON")
            else:
                self.rows("BEGIN EXCLUSIVE")
                self.rows("COMMIT")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    @property
    def version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0][0])

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(self._file, path.stat())

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.lock, self._explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is inserted inside is on disk afterwards, or none of it."""
        with self.lock, self._explained():
            if self._connection.in_transaction:
                yield
                return
            # SQLite would go on writing to a deleted file, and nobody would see those scores again.
            if not self.is_at(self.path):
                raise InputError(
                    "The study's file has been moved, deleted or replaced, so this was not saved. "
                    "Close the study, and open it again from where it is now."
                )
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    @contextmanager
    def writable(self) -> Iterator[None]:
        """Lift `read_only` for a moment."""
        with self.lock:
            [(before,)] = self.rows("PRAGMA query_only")
            self.rows("PRAGMA query_only = OFF")
            try:
                yield
            finally:
                self.rows(f"PRAGMA query_only = {before}")

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> int:
        """Add the rows whose keys are new, and count them."""
        if not rows:
            return 0
        marks = ", ".join("?" * len(rows[0]))
        with self.transaction():
            statement = f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING"
            return self._connection.executemany(statement, rows).rowcount

    def add_arrays(self, owner: str, case: str, arrays: Mapping[str, Array]) -> None:
        self.insert("arrays", [(owner, case, name, _pack(each)) for name, each in arrays.items()])

    def copy_arrays(self, source: "Database", owner: str, case: str | None = None) -> None:
        """Take in an owner's arrays from another file, each checked; of one case, or of all."""
        query = "SELECT rowid FROM arrays WHERE owner = ? AND case_name = coalesce(?, case_name)"
        for (row,) in sorted(source.rows(query, owner, case)):
            source._read(row, _Inflater.finish)
            self.insert("arrays", source.rows("SELECT * FROM arrays WHERE rowid = ?", row))

    def arrays(self, owner: str, case: str = "") -> dict[str, Array]:
        query = "SELECT name, rowid FROM arrays WHERE owner = ? AND case_name = ? ORDER BY rowid"
        return {name: self._read(row, _unpack) for name, row in self.rows(query, owner, case)}

    def array(self, owner: str, case: str, name: str) -> Array:
        query = "SELECT rowid FROM arrays WHERE owner = ? AND case_name = ? AND name = ?"
        for (row,) in self.rows(query, owner, case, name):
            return self._read(row, _unpack)
        raise self.damaged()

    def verify_arrays(self, progress: Progress) -> None:
        """Find damage now, rather than in the middle of a reading."""
        rows = [row for (row,) in self.rows("SELECT rowid FROM arrays")]
        with Pool() as pool:
            pool.map(
                partial(self._read, reader=_Inflater.finish), rows, progress, "Checking the study"
            )

    def create_table(self, table: str) -> None:
        self.rows(f"CREATE TABLE {table} ({TABLES[table]})")
        for change in ("UPDATE", "DELETE"):
            self.rows(
                f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'A study is append-only.'); END"
            )

    def damaged(self) -> InputError:
        return InputError(
            f"{self.path.name} is damaged, and was left as it is. Open another copy of the study "
            "and merge this one into it, which recovers its scores if they are intact."
        )

    def _lay_out(self) -> None:
        self.rows("PRAGMA page_size = 16384")
        with self.transaction():
            self.rows(f"PRAGMA application_id = {APPLICATION_ID}")
            self.rows(f"PRAGMA user_version = {VERSION}")
            for table in TABLES:
                self.create_table(table)

    def _check(self) -> None:
        if self.rows("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise InputError(f"{self.path.name} is not an MRSI study.")
        if (version := self.version) > VERSION:
            raise InputError(
                f"{self.path.name} was made by a newer napari-voxelwise (study format {version}; "
                f"this one reads {VERSION}). Update the plugin to open it."
            )
        # Arrays carry checksums of their own.
        for table in TABLES.keys() - {"arrays"}:
            if self.rows(f"PRAGMA integrity_check({table})") != [("ok",)]:
                raise self.damaged()

    def _read(self, row: int, reader: Callable[["_Inflater"], Result]) -> Result:
        with self._explained():
            with self.lock:
                blob = self._connection.blobopen("arrays", "data", row, readonly=True)
            try:
                return reader(_Inflater(blob, self.lock))
            except (isal_zlib.error, ValueError, MemoryError):  # type: ignore[misc]
                raise self.damaged() from None
            finally:
                with self.lock:
                    blob.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            if "closed" not in str(error):
                raise
            raise InputError("The study has been closed.") from None
        except sqlite3.DatabaseError as error:
            name = self.path.name
            messages = {
                sqlite3.SQLITE_BUSY: f"{name} is already open, in another window or program. "
                "Close it there first.",
                sqlite3.SQLITE_FULL: "The disk is full, so this was not saved. Everything before "
                "it is safe: free some space and try again.",
                sqlite3.SQLITE_IOERR: "The study's disk is full or cannot be reached, so this was "
                "not saved. Everything before it is safe: check the disk and try again.",
                sqlite3.SQLITE_READONLY: "The study or its folder is read-only, so nothing can "
                "be saved in it. Copy the study to a folder of your own.",
                sqlite3.SQLITE_CANTOPEN: "The study's folder cannot be used. Check that it is "
                "there, has free space, and that you may write to it.",
                sqlite3.SQLITE_NOTADB: f"{name} is not an MRSI study, or is damaged.",
            }
            message = messages.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            raise (InputError(message) if message else self.damaged()) from error


class _Inflater:
    """Reads a zlib stream in pieces that stay in the processor's cache."""

    def __init__(self, blob: sqlite3.Blob, lock: "threading.RLock") -> None:
        self._blob, self._lock, self._total = blob, lock, 0
        self._stream = isal_zlib.decompressobj()

    def read(self, size: int) -> bytes:
        while not self._stream.eof:
            with self._lock:
                data = self._stream.unconsumed_tail or self._blob.read(PIECE)
            content = self._stream.decompress(data, size)
            self._total += len(content)
            stuck = not (data or content or self._stream.eof)
            if self._total > MAX_ARRAY_BYTES + 2**20 or stuck:
                raise ValueError("The stream is too long, or cut short.")
            if content:
                return content
        return b""

    def finish(self) -> None:
        """Read to the end, where zlib tests the checksum."""
        while self.read(PIECE):
            pass


def _unpack(stream: Any) -> Array:
    array = np.lib.format.read_array(stream, allow_pickle=False)
    stream.finish()
    return array


def _pack(array: Array) -> bytes:
    """A .npy file in a zlib stream, which adds a checksum. Noisy signals do not compress."""
    array = np.asarray(array)
    if array.nbytes > MAX_ARRAY_BYTES:
        raise InputError(f"A study holds no array above {MAX_ARRAY_BYTES // 2**20} MB.")
    content = io.BytesIO()
    np.lib.format.write_array(content, array, allow_pickle=False)
    if np.iscomplexobj(array):
        return zlib.compress(content.getbuffer(), 0)  # ISA-L has no level that only stores
    return isal_zlib.compress(content.getbuffer(), 1)
