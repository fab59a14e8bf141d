"""Timing, tables, and peers in environments of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import platformdirs

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def best_time(function, repeats=3, clock=time.process_time):
    """The shortest of several runs, in seconds of CPU time unless another clock is given."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def command_time(*arguments, repeats=3):
    """Wall-clock seconds of a `voxelwise` command, from start to exit."""
    command = [sys.executable, "-m", "napari_voxelwise", *map(str, arguments)]
    return best_time(
        lambda: subprocess.run(command, check=True, capture_output=True), repeats, time.perf_counter
    )


def run_peer(name, requirements, *arguments, python="3.11"):
    """Run peers/NAME.py on one thread, in an environment made by uv; return the JSON it prints."""
    folder = platformdirs.user_cache_path("napari-voxelwise") / "peers" / name
    interpreter = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not interpreter.exists():
        subprocess.run([*uv, "venv", "--python", python, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", interpreter, *requirements], check=True)
    script = Path(__file__).parent / "peers" / f"{name}.py"
    output = subprocess.check_output(
        [interpreter, "-P", script, *map(str, arguments)], env=os.environ | ONE_THREAD, text=True
    )
    return json.loads(output.splitlines()[-1])


def is_wanted(part):
    """Whether the command line names this part of a topic, or names none."""
    return part in sys.argv[1:] or not sys.argv[1:]


def print_table(title, columns, rows):
    """Markdown, with floats to three figures."""
    print(f"\n## {title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
