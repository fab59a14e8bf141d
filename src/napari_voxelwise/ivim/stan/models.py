"""The models' sources, and their programs, which are compiled once for each source."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import (
    PathLike,
    atomic_path,
    exclusive,
    write_text,
    writing,
)
from napari_voxelwise.ivim.stan import processes
from napari_voxelwise.ivim.stan.installation import EXE, cache_folder, find_cmdstan
from napari_voxelwise.progress import Progress, silent

# A wheel holds the models beside this file, and a checkout in its top folder.
_IN_WHEEL = Path(__file__).with_name("bundled")
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[4] / "stan"
EDITED = "VOXELWISE_STAN_MODELS"
FULL, STEP_1, STEP_2 = "gauss_full", "gauss_seg_car_step1", "gauss_seg_car_step2"
COMPILING = "Compiling a Stan model (first use only)"
COMPILE_SECONDS = 30
INCLUDE = re.compile(r"""^[ \t]*#include[ \t]+["'<]?([^\s"'>]+).*$""", re.MULTILINE)


@dataclass(frozen=True)
class StanModel:
    """`files` holds the text of the model and of all that it includes, by relative path."""

    name: str
    files: dict[str, str]

    @classmethod
    def read(cls, name: str, folder: Path | None = None) -> Self:
        """From the user's folder of edited models if there is one, and otherwise ours."""
        folder = folder or Path(os.environ.get(EDITED) or BUNDLED).expanduser()
        files, waiting = {}, [f"{name}.stan"]
        while waiting:
            file = waiting.pop()
            if not (folder / file).is_file() or Path(file).anchor or ".." in Path(file).parts:
                raise InputError(f"The folder of Stan models, {folder}, does not hold {file}.")
            files[file] = (folder / file).read_text("utf-8-sig", errors="replace")
            waiting += [each for each in INCLUDE.findall(files[file]) if each not in files]
        return cls(name, files)

    @property
    def digest(self) -> str:
        return _digest(*(part for file in sorted(self.files.items()) for part in file))

    @property
    def is_edited(self) -> bool:
        return self != self.read(self.name, BUNDLED)

    @property
    def program(self) -> Path:
        """Where it is kept. A program needs the libraries of the CmdStan that built it."""
        cmdstan = find_cmdstan()
        key = _digest(self.digest, str(cmdstan.folder), cmdstan.version)
        return cache_folder() / "models" / key / f"{self.name}{EXE}"

    def compile(self, progress: Progress = silent) -> Path:
        program, watch = self.program, processes.by_the_clock(progress, COMPILING, COMPILE_SECONDS)
        if program.exists():
            return program
        with exclusive(program, lambda: watch("")), processes.scratch_folder() as folder:
            if not program.exists():
                _write(self.files, folder)
                arguments = {"source": str(folder / f"{self.name}.stan")}
                failure = f"Stan could not compile {self.name}.stan."
                environment = find_cmdstan().environment
                processes.run_worker("compile", arguments, environment, folder, watch, failure)
                with atomic_path(program) as partial:
                    shutil.copy(folder / program.name, partial)
        return program


def copy_models(folder: PathLike, overwrite: bool = False) -> None:
    """Put our models in `folder`, to be edited."""
    files: dict[str, str] = {}
    for name in (FULL, STEP_1, STEP_2):
        files |= StanModel.read(name, BUNDLED).files
    _write(files, Path(folder), overwrite)


def _write(files: dict[str, str], folder: Path, overwrite: bool = False) -> None:
    with writing(folder):
        for file, text in files.items():
            write_text(folder / file, text, overwrite)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
