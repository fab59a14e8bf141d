import json
import subprocess
import sys

import numpy as np
import pytest
import scanner

from napari_voxelwise import ivim
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.startup import ReadAhead
from napari_voxelwise.ivim.opening import Drop, NeedsBValues, open_drops
from napari_voxelwise.progress import Cancelled, silent

VIEW = """
import json, sys, napari
from qtpy.QtWidgets import QApplication
from napari_voxelwise.cli import main

def run():
    viewer = napari.current_viewer()
    (widget,) = viewer.window.dock_widgets.values()
    widget.layers.images.framed.connect(lambda: print(json.dumps([*sys.modules])))
    while not (widget.layers.letters.shown and not widget.busy):
        QApplication.processEvents()
    print(json.dumps([widget.isVisible(), *(each.name for each in viewer.layers if each.visible)]))
    viewer.close()

napari.run = run
main()
"""
FIT = """
import json, sys
from napari_voxelwise.cli import main
main()
print(json.dumps([*sys.modules]))
"""
SLOW = {
    *("SimpleITK", "cmdstanpy", "highdicom", "matplotlib", "napari_voxelwise.mrsi", "openpyxl"),
    *("pandas", "pyqtgraph", "scipy.optimize", "scipy.signal", "scipy.stats", "skimage.color"),
}


@pytest.fixture
def paths(tmp_path):
    phantom = ivim.phantoms.make("abdomen", shape=(48, 40, 3))
    series = phantom.series
    write_image(tmp_path / "dwi.nii.gz", Image(series.signal, series.affine))
    np.savetxt(tmp_path / "dwi.bval", series.b_values[None], "%g")
    write_rois(tmp_path / "mask.nii.gz", phantom.rois[:2], series.affine)
    return [tmp_path / "dwi.nii.gz", tmp_path / "mask.nii.gz"]


def printed(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, text=True, timeout=180).splitlines()


def test_view_shows_the_image_before_it_imports_what_can_wait(paths):
    modules, (visible, *layers) = map(json.loads, printed(VIEW, "view", *paths))
    assert not {*SLOW, "nibabel", "pydicom", "scipy.fft", "scipy.ndimage"} & set(modules)
    assert visible
    assert (layers[0], len(layers)) == ("Diffusion series", 3)


def test_a_fit_imports_nothing_slow_that_it_does_not_use(paths, tmp_path):
    modules = json.loads(printed(FIT, "fit", paths[0], "--out", tmp_path / "maps")[-1])
    assert not {*SLOW, "napari", "qtpy"} & set(modules)
    assert (tmp_path / "maps/D.nii.gz").exists()


@pytest.mark.parametrize("kind", ["nifti", "dicom"])
def test_what_is_read_ahead_is_what_the_widget_would_read(kind, paths, tmp_path):
    if kind == "dicom":
        truth = scanner.Truth.make((32, 32, 3), (0, 50, 200, 800))
        paths = [scanner.save(tmp_path / "dicom", scanner.classic(truth, "siemens"))]
    ahead, usual = ReadAhead(paths)(silent), open_drops([Drop(paths)], None)
    assert ahead.exam.scan.table == usual.exam.scan.table
    assert ahead.exam.title == usual.exam.title
    assert ahead.exam.series.dicom == usual.exam.series.dicom
    assert set(ahead.exam.contents) == ahead.exam.stored
    assert ahead.exam.key != usual.exam.key
    corrected = [each.exam.correction.get().applied.signal for each in (ahead, usual)]
    np.testing.assert_array_equal(*corrected)
    masks = [[roi.mask for roi in each.rois.get(each.exam.key, [])] for each in (ahead, usual)]
    assert len(masks[0]) == 2 * (kind == "nifti")
    np.testing.assert_array_equal(*masks)


def test_a_question_is_still_asked_after_reading_ahead(paths):
    paths[0].with_name("dwi.bval").unlink()
    with pytest.raises(NeedsBValues):
        open_drops([Drop(paths, read_ahead=ReadAhead(paths))], None)


def test_reading_ahead_can_be_cancelled(paths):
    def cancel(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        ReadAhead(paths)(cancel)
