import errno
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import (
    ExistsError,
    atomic_path,
    protecting,
    write_text,
    writing,
)
from napari_voxelwise.progress import Cancelled

OLD = {"a.csv": "old", "maps/gone": "old", "record": "old", "mine": "mine"}
NEW = {"a.csv": "new", "maps/added": "new", "record": "new", "mine": "mine"}


def contents(folder):
    found = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


@pytest.fixture
def folder(tmp_path):
    for name, text in OLD.items():
        write_text(tmp_path / name, text)
    return tmp_path


def replace_set(folder, progress=lambda *_: None):
    with writing(folder, progress) as transaction:
        transaction.remove([folder / "maps/gone", folder / "a.csv"])
        for name in "a.csv", "maps/added", "record":
            write_text(folder / name, "new", overwrite=True)
        assert (folder / "a.csv").read_text() == "old"


def test_a_file_held_open_at_any_step_leaves_the_old_set(folder, monkeypatch):
    real = Path.replace
    for failing in range(6):
        steps = itertools.count()

        def replace(source, target, failing=failing, steps=steps):
            if next(steps) == failing:
                raise PermissionError(errno.EACCES, "Access is denied", str(target))
            return real(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            with pytest.raises(PermissionError, match="open in Excel"):
                replace_set(folder)
        assert contents(folder) == OLD
    replace_set(folder)
    assert contents(folder) == NEW


KILLED = """
import os, sys, pathlib
from napari_voxelwise.formats.common.files import write_text, writing
folder, real = pathlib.Path(sys.argv[1]), pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os._exit(9) if b == folder / "record" else real(a, b)
with writing(folder):
    for name in "a.csv", "maps/added", "record":
        write_text(folder / name, "new", overwrite=True)
"""


def test_the_next_writer_undoes_what_a_killed_one_began(folder):
    assert subprocess.call([sys.executable, "-c", KILLED, folder.resolve()]) == 9
    assert not (folder / "record").exists()
    write_text(folder / "other", "other")
    assert contents(folder) == OLD | {"other": "other"}


def test_cancelling_after_the_last_file_leaves_the_old_set(folder):
    def cancel(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        replace_set(folder, cancel)
    assert contents(folder) == OLD


def test_a_full_disk_is_named_and_changes_nothing(folder):
    def write():
        with writing(folder):
            write_text(folder / "a.csv", "new", overwrite=True)
            with atomic_path(folder / "record", overwrite=True) as partial:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(partial))

    with pytest.raises(OSError, match="is as it was") as raised:
        write()
    assert files.STAGING not in explain(raised.value)
    assert contents(folder) == OLD


def test_of_many_writers_one_wins_or_each_replaces_the_whole(tmp_path):
    def write(text, overwrite):
        try:
            with writing(tmp_path):
                for name in "abc":
                    write_text(tmp_path / name, text, overwrite)
        except ExistsError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        for overwrite, winners in (False, 1), (True, 8):
            assert sum(pool.map(write, "12345678", [overwrite] * 8)) == winners
            assert list(contents(tmp_path).values()) == [contents(tmp_path)["a"]] * 3


def test_a_writer_waits_only_so_long(folder, monkeypatch):
    monkeypatch.setattr(files, "WAIT_SECONDS", 0)
    with writing(folder), ThreadPoolExecutor(1) as pool:
        error = pool.submit(write_text, folder / "b", "b").exception()
    assert "Another program is writing" in str(error)


def test_an_input_is_neither_replaced_nor_removed(folder):
    with (
        protecting(folder / "maps/../a.csv", "0 10 800", None),
        pytest.raises(InputError) as raised,
    ):
        replace_set(folder)
    assert "is an input" in str(raised.value)
    assert contents(folder) == OLD
    with protecting(folder / "maps/gone"):
        replace_set(folder)
    assert contents(folder) == NEW | {"maps/gone": "old"}


def test_a_folder_is_never_replaced_by_a_file(folder):
    with pytest.raises(InputError, match="folder is in the way"):
        write_text(folder / "maps", "text", overwrite=True)
    assert contents(folder) == OLD
