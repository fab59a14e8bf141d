"""Finding CmdStan, and installing it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import exclusive
from napari_voxelwise.ivim.stan import processes
from napari_voxelwise.parallel import thread_count
from napari_voxelwise.progress import Progress, silent

# The oldest that cmdstanpy accepts.
OLDEST = (2, 37)
EXE = ".exe" if os.name == "nt" else ""
IN_CONDA = Path("Library/bin/cmdstan" if os.name == "nt" else "bin/cmdstan")
CONDA_PROGRAMS = ("bin", "Library/bin", "Library/usr/bin", "Library/mingw-w64/bin")
INSTALLING = "Installing CmdStan"
FAILURE = "CmdStan could not be installed."


class StanMissing(InputError):
    """`install` would help."""


@dataclass(frozen=True)
class CmdStan:
    folder: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        """A CmdStan links only with the compiler that built it: conda's own, or RTools."""
        variables = {"CMDSTAN": str(self.folder)}
        for toolchain in sorted(self.folder.parent.glob("RTools*/")):
            variables["CMDSTAN_TOOLCHAIN"] = str(toolchain)
        prefix = self.folder.joinpath(*[".."] * len(IN_CONDA.parts)).resolve()
        if (prefix / "conda-meta").is_dir():
            programs = [str(prefix / folder) for folder in CONDA_PROGRAMS]
            variables["PATH"] = os.pathsep.join([*programs, os.environ.get("PATH", "")])
            for compiler in (*prefix.glob("bin/*-conda-*-c++"), *prefix.glob("bin/*-clang++")):
                variables["CXX"] = str(compiler)
        return variables


def cache_folder() -> Path:
    """Not the data folder, whose name on macOS has a space: make cannot work there."""
    return platformdirs.user_cache_path("napari-voxelwise", appauthor=False) / "stan"


def find_cmdstan() -> CmdStan:
    """The one that CMDSTAN names; or else ours, this conda environment's, or cmdstanpy's."""
    oldest = ".".join(map(str, OLDEST))
    if named := os.environ.get("CMDSTAN"):
        if found := _usable(Path(named)):
            return found
        raise InputError(
            f"The variable CMDSTAN names {named}, which holds no CmdStan {oldest} or later. "
            "Correct it, or unset it and run `voxelwise install-stan`."
        )
    ours = cache_folder() / "cmdstan"
    places = [ours / IN_CONDA, *ours.glob("cmdstan-*")] if _finished(ours).exists() else []
    places += [Path(sys.prefix) / IN_CONDA]
    places += sorted(Path.home().glob(".cmdstan/cmdstan-*"), reverse=True)
    for place in places:
        if found := _usable(place):
            return found
    raise StanMissing(
        "The Stan engine needs CmdStan, which is not installed. "
        "Run `voxelwise install-stan` to get it, or use the built-in engine."
    )


def is_installed() -> bool:
    try:
        find_cmdstan()
    except InputError:
        return False
    return True


def install(progress: Progress = silent) -> CmdStan:
    """Install CmdStan into the user's cache folder, unless there is one already."""
    try:
        return find_cmdstan()
    except StanMissing:
        target, conda = cache_folder() / "cmdstan", _conda_tool()
    watch = processes.by_the_clock(progress, INSTALLING, 90 if conda else 600)
    with exclusive(target, lambda: watch("")), processes.scratch_folder() as folder:
        if is_installed():
            return find_cmdstan()
        # Neither kind can be moved once made, so an interrupted one is known by a missing mark.
        shutil.rmtree(target, ignore_errors=True)
        if conda:
            package = "cmdstan>=" + ".".join(map(str, OLDEST))
            channel = ["--override-channels", "--channel", "conda-forge"]
            command = [conda, "create", "--yes", "--prefix", str(target), *channel, package]
            processes.run(command, {}, folder, watch, FAILURE)
        else:
            arguments = {"folder": str(target), "cores": min(thread_count(None), 4)}
            failure = f"{FAILURE} Without conda, it needs the internet, make and a C++ compiler."
            processes.run_worker("install", arguments, {}, folder, watch, failure)
        _finished(target).touch()
    return find_cmdstan()


def _finished(target: Path) -> Path:
    return target / "installed"


def _conda_tool() -> str | None:
    """A conda that was set up as a shell function is not on the PATH, but names itself."""
    names = [
        "micromamba",
        "mamba",
        os.environ.get("MAMBA_EXE"),
        "conda",
        os.environ.get("CONDA_EXE"),
    ]
    return next((found for name in names if name and (found := shutil.which(name))), None)


def _usable(folder: Path) -> CmdStan | None:
    makefile = folder / "makefile"
    if not (makefile.is_file() and (folder / "bin" / f"stansummary{EXE}").is_file()):
        return None
    version = re.search(r"CMDSTAN_VERSION := ((\d+)\.(\d+)\S*)", makefile.read_text("utf-8"))
    if not version or (int(version[2]), int(version[3])) < OLDEST:
        return None
    return CmdStan(folder.resolve(), version[1])
