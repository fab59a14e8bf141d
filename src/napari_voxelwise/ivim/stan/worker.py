"""Every call of cmdstanpy, as a program that works in its current folder.

cmdstanpy cannot be interrupted, and it changes the working folder and environment of the process
that calls it. So it gets a process of its own.
"""

import json
import logging
import os
import platform
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
import psutil

from napari_voxelwise.ivim.stan.processes import end_family

# stansummary's columns.
MIXING = ("R_hat", "ESS_bulk", "ESS_tail")
PATIENCE = 15  # seconds, for deleting the folder
_leaving = threading.Lock()


def install(folder: str, cores: int) -> None:
    if not cmdstanpy.install_cmdstan(dir=folder, compiler=True, overwrite=True, cores=cores):
        sys.exit(1)


def _use_toolchain() -> None:
    """Put our RTools first on the PATH: compiling needs its make, and a program its libraries."""
    if platform.system() == "Windows" and "CMDSTAN_TOOLCHAIN" in os.environ:
        cmdstanpy.utils.cxx_toolchain_path()


def compile_model(source: str) -> None:
    # The translator alone finds a mistake in the model at once, and says nothing else.
    cmdstanpy.compilation.src_info(source, {"include-paths": [str(Path(source).parent)]})
    cmdstanpy.compile_stan_file(source)


def sample(program: str, names: list[str], options: dict[str, Any]) -> None:
    """Sample data.json from inits.json, and summarise the variables `names` in summary.npz."""
    fit = cmdstanpy.CmdStanModel(exe_file=program).sample(
        "data.json",
        inits="inits.json",
        output_dir=".",
        show_progress=False,
        show_console=True,
        force_one_process_per_chain=True,
        **options,
    )
    table = fit.summary()
    variables = table.index.str.replace(r"\[.*", "", regex=True)
    summary = {"divergences": fit.divergences, "max_treedepths": fit.max_treedepths}
    for name in names:
        draws = fit.stan_variable(name)
        draws = draws.reshape(len(draws), -1)
        mixing = table.loc[variables == name, list(MIXING)].to_numpy().T
        limits = np.quantile(draws, [0.025, 0.975], axis=0)
        summary[name] = np.vstack([draws.mean(axis=0), draws.std(axis=0), limits, mixing])
    np.savez("summary.npz", **summary)  # type: ignore[arg-type]


def _take_standard_input() -> int:
    """Keep it from the programs that we start: on Windows they hang on a pipe being read."""
    pipe, null = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return pipe


def _end_with_parent(pipe: int, folder: Path) -> None:
    """The pipe closes when the parent dies, however it does."""
    os.read(pipe, 1)
    _leaving.acquire()
    # cmdstanpy answers the end of one chain by starting the next, until it has no folder to log in.
    deadline = time.monotonic() + PATIENCE
    while (any(folder.glob("*")) or psutil.Process().children()) and time.monotonic() < deadline:
        for child in (children := psutil.Process().children()):
            end_family(child.pid)
        psutil.wait_procs(children, timeout=1)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(task: str, arguments: str) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    pipe = _take_standard_input()
    threading.Thread(target=_end_with_parent, args=[pipe, Path.cwd()], daemon=True).start()
    tasks: dict[str, Any] = {"install": install, "compile": compile_model, "sample": sample}
    try:
        _use_toolchain()
        tasks[task](**json.loads(arguments))
    except (ValueError, RuntimeError) as error:
        sys.exit(f"\f{str(error).partition('Command and output files:')[0]}")
    finally:
        # If the parent has died, exiting now would leave the patient's data in the folder.
        _leaving.acquire()


if __name__ == "__main__":
    main(*sys.argv[1:])
