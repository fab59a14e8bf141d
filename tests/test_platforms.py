"""What differs on Windows and macOS, as far as any system can show it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from napari_voxelwise import InputError
from napari_voxelwise.ivim.stan import installation, models
from scripts.environment import unsupported

ROOT = Path(__file__).parents[1]


def test_a_checkout_has_no_links():
    """Git for Windows writes them as text files."""
    assert not [path for path in (ROOT / "src").rglob("*") if path.is_symlink()]


@pytest.mark.parametrize(
    ("system", "build", "version", "advice"),
    [
        ("win32", "win-amd64", (3, 13), None),
        ("win32", "win-amd64", (3, 14), "py -3.13"),
        ("win32", "win-arm64", (3, 13), "x64"),
        ("darwin", "macosx-11.0-universal2", (3, 9), "python3.13"),
        ("darwin", "macosx-11.0-universal2", (3, 11), None),
        ("linux", "linux-x86_64", (3, 14), None),
        ("linux", "linux-x86_64", (3, 10), "3.11 or newer"),
    ],
)
def test_the_start_script_says_which_python_to_use(system, build, version, advice):
    said = unsupported(system, build, version)
    assert advice in said if advice else said is None


def test_output_survives_a_code_page():
    program = (
        "from napari_voxelwise.cli import main\n"
        "assert main(['fit', '--help']) == 0\n"
        "assert main(['volumes', 'J\\xf6rg \\u03a9\\U0001f600']) == 2"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1251"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment)
    assert done.returncode == 0
    assert b"--overwrite" in done.stdout


def test_a_new_study_has_no_strict_tables(study_path):
    """They need SQLite 3.37, and Red Hat 8 has 3.26."""
    with closing(sqlite3.connect(study_path)) as database:
        tables = database.execute("SELECT sql FROM sqlite_master WHERE type = 'table'").fetchall()
    assert len(tables) > 5
    assert not any("STRICT" in sql for (sql,) in tables)


@pytest.mark.skipif(os.name == "nt", reason="The stand-in is a shell script")
@pytest.mark.usefixtures("without_cmdstan")
def test_stan_gets_its_toolchain_and_a_null_standard_input():
    target = installation.cache_folder() / "cmdstan"
    home = target / "cmdstan-2.37.0"
    for folder in home / "bin", target / "RTools44":
        folder.mkdir(parents=True)
    (home / "makefile").write_text("CMDSTAN_VERSION := 2.37.0\n")
    for file in home / "bin/stansummary", target / "installed":
        file.touch()
    stanc = f'#!/bin/sh\n[ -p /dev/stdin ]\necho "$?$CMDSTAN_TOOLCHAIN" > "{target}/seen"\n'
    (home / "bin/stanc").write_text(stanc + "exit 1\n")
    (home / "bin/stanc").chmod(0o755)
    with pytest.raises(InputError, match="could not compile"):
        models.StanModel.read("gauss_full").compile()
    assert (target / "seen").read_text().strip() == f"1{(target / 'RTools44').resolve()}"
