"""Every IVIM command from start to exit, and `voxelwise view` to its image. Needs a display."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.harness import command_time, print_table
from benchmarks.ivim_peers import write_case
from napari_voxelwise import ivim

# Each prints its CPU time and ends once its window, or its image, has been painted.
UNTIL_PAINTED = """
import os, sys, time, napari
from qtpy.QtWidgets import QApplication

def run():
    viewer = napari.current_viewer()
    while sys.argv[1:] and not any(layer.visible for layer in viewer.layers):
        QApplication.processEvents()
        time.sleep(0.002)
    for _ in range(5):
        QApplication.processEvents()
    print(time.process_time(), flush=True)
    os._exit(0)

napari.run = run
if sys.argv[1:]:
    from napari_voxelwise.cli import main
    main(sys.argv[1:])
viewer = napari.Viewer()
run()
"""


def windows(path):
    rows = []
    for title, arguments in {"napari alone": [], "`voxelwise view`": ["view", path]}.items():
        start = time.perf_counter()
        cpu = float(subprocess.check_output([sys.executable, "-c", UNTIL_PAINTED, *arguments]))
        rows.append([title, time.perf_counter() - start, cpu])
    print_table("From the command to an image", ["Window", "Seconds", "CPU seconds"], rows)


def main():
    ivim.warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [("`voxelwise --help`", command_time("--help", repeats=5))]
        for shape in [(64, 64, 1), (192, 192, 24)]:
            phantom, size = ivim.phantoms.make("abdomen", shape=shape), " x ".join(map(str, shape))
            case = write_case(Path(scratch) / size, phantom.series, phantom.labels > 0)
            command = ("fit", case / "dwi.nii", "--out", case / "maps", "--overwrite")
            rows.append((f"`voxelwise fit`, {size}", command_time(*command)))
            for method in ("adaptive", "car") if shape[2] == 1 else ():
                with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=f"{scratch}/{method}"):
                    cold = command_time(*command, "--method", method, repeats=1)
                rows.append((f"The same by {method}, first after installing", cold))
        cohort, patient = Path(scratch) / "cohort", ivim.phantoms.make("abdomen")
        for k in range(10):
            write_case(cohort / f"sub-{k}", patient.series, patient.labels > 0)
        command = ("batch", cohort, "--out", Path(scratch) / "fitted")
        for run in ("ten of 128 x 128 x 12", "the same again, nothing changed"):
            rows.append((f"`voxelwise batch`, {run}", command_time(*command, repeats=1)))
        print_table("Commands, from start to exit", ["Command", "Seconds"], rows)
        windows(cohort / "sub-0" / "dwi.nii")


if __name__ == "__main__":
    main()
