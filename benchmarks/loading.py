"""Loading a DICOM series of 2,000 files, beside dcm2niix."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pydicom

from benchmarks.harness import best_time, command_time, print_table
from napari_voxelwise import ivim
from tests import scanner

B_VALUES = (0, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 150, 200, 250, 300, 400, 500, 600, 800, 999)
# Vendor, matrix, and attributes a file: anonymised files have about 120, GE's and Philips' 350.
CASES = (("siemens", 128, 120), ("ge", 256, 320), ("philips", 128, 350))


def write_series(folder, vendor, matrix, attributes):
    images = scanner.classic(scanner.Truth.make((matrix, matrix, 100), B_VALUES), vendor)
    filler = pydicom.Dataset()
    for number in range(attributes - len(images[0])):
        block = filler.private_block(0x0011 + 2 * (number // 200), "FILLER", create=True)
        block.add_new(number % 200, "SH", "filler")
    for image in images:
        image.update(filler)
    return scanner.save(folder, images)


def main():
    if not shutil.which("dcm2niix"):
        raise SystemExit("This benchmark needs dcm2niix.")
    rows = []
    for vendor, matrix, attributes in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_series(Path(scratch) / "dicom", vendor, matrix, attributes)
            rows.append(
                [f"{vendor}, {matrix} x {matrix}, {attributes} attributes", *measure(folder)]
            )
    columns = ["Series", "ivim.load_series", "dcm2niix", "Ratio", "voxelwise volumes"]
    print_table("Loading 2,000 DICOM files (seconds, files in the disk cache)", columns, rows)


def measure(folder):
    convert = ["dcm2niix", "-g", "i", "-z", "n", "-w", "1", "-o", folder.parent, folder]
    ours, theirs = [], []
    for _ in range(3):  # in turns, so that both meet the same load
        ours.append(best_time(lambda: ivim.load_series(folder), 1, time.perf_counter))
        theirs.append(
            best_time(
                lambda: subprocess.run(convert, check=True, capture_output=True),
                1,
                time.perf_counter,
            )
        )
    return min(ours), min(theirs), min(ours) / min(theirs), command_time("volumes", folder)


if __name__ == "__main__":
    main()
