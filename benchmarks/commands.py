"""Every IVIM command from start to exit, and `voxelwise view` to its image. Needs a display."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import napari_voxelwise
from benchmarks.harness import command_time, print_table
from benchmarks.ivim_peers import write_case
from napari_voxelwise import ivim
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from tests import scanner
from tests.revisiting import revisit

SMALL, USUAL, LARGE, LARGEST = (64, 64, 8), (128, 128, 12), (192, 192, 24), (256, 256, 40)

# Ends once the window, or with arguments a frame that holds the image, is on screen.
UNTIL_PAINTED = """
import os, sys, napari

def run():
    from qtpy.QtWidgets import QApplication

    viewer = napari.current_viewer()
    if not sys.argv[1:]:
        for _ in range(5):
            QApplication.processEvents()
        os._exit(0)
    canvas = viewer.window._qt_viewer.canvas

    def drawn(event):
        if any(layer.visible for layer in viewer.layers):
            canvas.native.frameSwapped.connect(lambda: os._exit(0))

    canvas._scene_canvas.events.draw.connect(drawn, position="last")
    QApplication.exec()

napari.run = run
if sys.argv[1:]:
    from napari_voxelwise.cli import main
    sys.exit(main())
viewer = napari.Viewer()
run()
"""


def size(shape):
    return " x ".join(map(str, shape))


def windows(folder):
    series = ivim.phantoms.make("abdomen", shape=USUAL).series
    usual = write_case(folder / "usual", series, series.body) / "dwi.nii"
    largest, volumes = folder / "largest.nii.gz", np.r_[:10, 4:10]
    few = ivim.phantoms.make("abdomen", shape=(*LARGEST[:2], 4)).series
    signal = np.tile(few.signal[..., volumes].astype(np.int16), (1, 1, 10, 1))
    write_image(largest, Image(signal, few.affine))
    np.savetxt(folder / "largest.bval", few.b_values[None, volumes], "%g")
    truth = scanner.Truth.make((128, 128, 30), tuple(series.b_values))
    dicom = scanner.save(folder / "dicom", scanner.classic(truth, "siemens"))
    cases = {
        "napari alone": [],
        f"`voxelwise view`, NIfTI of {size(USUAL)} x 10": ["view", usual],
        f"The same, gzipped NIfTI of {size(LARGEST)} x 16": ["view", largest],
        "The same, 300 DICOM files": ["view", dicom],
    }
    times = {title: [] for title in cases}
    for _ in range(2):  # in turns, so that all meet the same load
        for title, arguments in cases.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", UNTIL_PAINTED, *arguments], check=True)
            times[title].append(time.perf_counter() - start)
    rows = [
        (name, min(each), min(each) / min(times["napari alone"])) for name, each in times.items()
    ]
    print_table("From the command to an image", ["Window", "Seconds", "Over napari alone"], rows)


def one_series(folder, shape):
    """With a lesion's mask, but for the first fit, which is of the whole body."""
    phantom = ivim.phantoms.make("abdomen", shape=shape)
    lesion = phantom.rois[1].mask
    later, (moved,) = revisit(phantom.series, [lesion], millimetres=5, degrees=3)
    dwi, mask = (write_case(folder, phantom.series, lesion) / "dwi.nii", folder / "mask.nii")
    after = write_case(folder / "later", later, moved) / "dwi.nii"
    write_image(second := folder / "second.nii", Image(np.roll(lesion, 1, 0), later.affine))
    commands = {
        "`voxelwise fit`, the whole body": ("fit", dwi),
        "`voxelwise compare`, adaptive and lsq-seg in an ROI": (
            *("compare", dwi, "--mask", mask, "--methods", "adaptive,lsq-seg"),
        ),
        "`voxelwise change`, of an ROI": ("change", dwi, after, "--mask", mask),
        "`voxelwise outlines`": ("outlines", dwi, "--first", mask, "--second", second),
    }
    times = {"`voxelwise volumes`": command_time("volumes", dwi, repeats=1)}
    for title, command in commands.items():
        out = "--out", folder / command[0], "--overwrite"
        times[title] = command_time(*command, *out, repeats=2 if command[0] == "fit" else 1)
    return times


def others(folder):
    yield "`voxelwise --help`", command_time("--help")
    patient = ivim.phantoms.make("abdomen", shape=USUAL)
    for k in range(10):
        write_case(folder / "cohort" / f"sub-{k}", patient.series, patient.labels > 0)
    command = ("batch", folder / "cohort", "--out", folder / "fitted")
    for run in (f"ten of {size(USUAL)}", "the same again, nothing changed"):
        yield f"`voxelwise batch`, {run}", command_time(*command, repeats=1)
    for method in ("adaptive", "car"):
        command = ("fit", folder / size(SMALL) / "dwi.nii", "--out", folder / method)
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "kernels" / method)):
            seconds = command_time(*command, "--method", method, repeats=1)
        yield f"The first `voxelwise fit` after installing, {size(SMALL)}, by {method}", seconds


def main():
    compileall.compile_dir(Path(napari_voxelwise.__file__).parent, quiet=2)  # as pip does
    ivim.warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["VOXELWISE_DATA_DIR"] = scratch
        windows(folder)
        small, large = (one_series(folder / size(shape), shape) for shape in (SMALL, LARGE))
        rows = [(title, small[title], large[title]) for title in small]
        columns = ["Command", size(SMALL), size(LARGE)]
        print_table("Commands on ten volumes, seconds from start to exit", columns, rows)
        print_table("Other commands, from start to exit", ["Command", "Seconds"], others(folder))


if __name__ == "__main__":
    main()
