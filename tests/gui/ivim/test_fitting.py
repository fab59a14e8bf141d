import csv
import json
import subprocess
import sys
import threading
from dataclasses import replace

import clinician
import nibabel
import numpy as np
import pytest
from qtpy.QtCore import Qt

from napari_voxelwise import ivim
from napari_voxelwise.gui.widgets.tasks import Task

MAP_NAMES = ["D (10⁻³ mm²/s)", "f (fraction)", "D* (10⁻³ mm²/s)", "fD* (10⁻³ mm²/s)"]


def visible_maps(viewer):
    return [name for name in MAP_NAMES if viewer.layers[name].visible]


def test_load_draw_fit_and_export(fitting, settle, answers, qtbot, series_path, fit, tmp_path):
    viewer, state, tools = fitting.viewer, fitting.state, fitting.roi_panel.tools.buttons
    viewer.window.resize(1366, 740)
    viewer.show()
    answers.give("open_files", [series_path])
    fitting.load_panel.file_button.click()
    settle()
    assert fitting.layers.letters.shown == "APRL"
    viewer.dims.set_point(0, 3)
    assert fitting.layers.panes.grid.titles == ["b = 100 s/mm²"]

    mouse = clinician.Mouse(fitting, qtbot)
    tools["ellipse"].click()
    settle()
    mouse.drag((3.5, 4.5, 1), (20, 18, 1), (14.5, 11.5, 1))
    x, y, z = np.indices(clinician.SHAPE)
    assert np.array_equal(
        state.rois[0].mask, (np.hypot((x - 9) / 5.5, (y - 8) / 3.5) <= 1) & (z == 1)
    )

    fitting.roi_panel.new_button.click()
    assert tools["ellipse"].isChecked()
    tools["polygon"].click()
    mouse.polygon((9.5, 5.5, 1), (18.5, 5.5, 1), (18.5, 14.5, 1), (9.5, 14.5, 1))
    square = clinician.box(slice(10, 19), slice(6, 15))
    assert np.array_equal(state.rois[1].mask, square)
    tools["brush"].click()
    viewer.dims.set_point(1, state.exam.grid.position((0, 0, 2))[0])
    mouse.drag((5, 15, 2), (9, 15, 2))
    assert state.rois[1].mask[5:10, 15, 2].all()
    tools["erase"].click()
    mouse.drag((7, 15, 2))
    assert not state.rois[1].mask[7, 15, 2]
    fitting.roi_panel.undo_button.click()
    assert state.rois[1].mask[7, 15, 2]
    fitting.roi_panel.list.item(1).setText("<b>lesion</b>")
    settle()

    fit()
    union = state.rois[0].mask | state.rois[1].mask
    expected = np.where(union, clinician.true_d(), np.nan)
    shown = viewer.layers[MAP_NAMES[0]]
    np.testing.assert_allclose(shown.data, 1e3 * expected[::-1, ::-1, ::-1].T, rtol=0.01)
    assert visible_maps(viewer) == MAP_NAMES[:1]
    assert shown.colorbar.visible
    fitting.map_bar.maps.buttons["f"].click()
    assert visible_maps(viewer) == MAP_NAMES[1:2]

    fitting.window().resizeDocks([fitting.parent()], [1], Qt.Orientation.Horizontal)
    for theme in ("light", "dark"):
        viewer.theme = theme
        fitting.fit_panel.settings_button.setChecked(True)
        for index in range(fitting.tabs.count()):
            fitting.tabs.setCurrentIndex(index)
            qtbot.wait(10)
            assert fitting.tabs.currentWidget().horizontalScrollBar().maximum() == 0
    assert fitting.window().minimumSizeHint().height() <= 740

    answers.give("open_folder", tmp_path / "out")
    fitting.export_button.click()
    settle()
    exported = nibabel.load(tmp_path / "out/D.nii.gz")
    np.testing.assert_allclose(exported.affine, clinician.AFFINE)
    np.testing.assert_allclose(exported.get_fdata(), expected, rtol=0.01)
    assert json.loads((tmp_path / "out/fit.json").read_text())["method"] == "lsq-full"
    rows = csv.DictReader((tmp_path / "out/rois.csv").read_text("utf-8-sig").splitlines())
    voxels = {row["roi"]: int(row["voxels"]) for row in rows}
    assert voxels == {"ROI 1": state.rois[0].mask.sum(), "<b>lesion</b>": state.rois[1].mask.sum()}

    answers.give("open_folder", tmp_path / "out")
    answers.give("ask", None)
    fit("adc")
    fitting.export_button.click()
    settle()
    assert json.loads((tmp_path / "out/fit.json").read_text())["method"] == "lsq-full"


def test_refits_reuse_the_layers_and_go_stale(fitting, settle, load, fit, paint, series_path):
    state, viewer = fitting.state, fitting.viewer
    load(series_path)
    assert np.array_equal(fit("lsq-seg").mask, clinician.box(slice(None), slice(None)))
    paint()
    before = list(viewer.layers)
    assert fit("lsq-seg").mask.sum() == state.rois[0].mask.sum()
    assert list(viewer.layers) == before

    threshold = fitting.fit_panel.form.inputs["b_threshold"].native
    threshold.setValue(500)
    assert fit("lsq-seg").record["settings"]["b_threshold"] == 500
    assert list(state.fits) == ["lsq-seg (b threshold 200)", "lsq-seg (b threshold 500)"]
    assert not state.stale
    fitting.roi_panel.undo_button.click()
    settle()
    assert set(state.stale.values()) == {"the ROIs changed"}
    assert "stale" in fitting.layers.panes.grid.titles[0]

    fit("lsq-seg")
    assert fitting.message.is_error
    assert "empty" in fitting.message.text()
    assert fit("adc", "volume").mask.all()
    assert [each.text() for each in fitting.map_bar.maps.buttons.values()] == ["ADC"]
    assert "f (fraction)" not in viewer.layers
    assert viewer.layers["ADC (10⁻³ mm²/s)"].visible


def test_a_coronal_series_opens_and_is_fitted_in_its_plane(fitting, load, fit, tmp_path):
    load(clinician.write_series(tmp_path / "coronal.nii", affine=clinician.AFFINE[[0, 2, 1, 3]]))
    assert fitting.layers.letters.shown == "SIRL"
    fitting.viewer.dims.set_point(2, 0)  # the most anterior slice
    assert np.array_equal(fit().mask, clinician.box(slice(None), slice(None), 2))


def test_too_few_b_values_offer_adc(fitting, settle, load, fit, tmp_path):
    load(clinician.write_series(tmp_path / "two.nii", b_values=(200, 800)))
    assert fit("gauss-seg") is None
    assert "Too few b-values" in fitting.message.text()
    fitting.status.offer.buttons["Fit ADC instead"].click()
    settle()
    np.testing.assert_allclose(fitting.state.maps["D"][..., 1], clinician.true_d()[..., 1], 1e-3)


def test_cancel_stops_the_work_and_extra_maps_get_a_layer(
    fitting, load, fit, settle, series_path, monkeypatch, qtbot
):
    started, usual = threading.Event(), ivim.METHODS["lsq-seg"]

    def endless(curves, settings, run):
        while not started.set():
            run.progress(0.5, "Waiting")
            threading.Event().wait(0.01)

    def with_clusters(curves, settings, run):
        clusters = np.arange(len(curves)) % 3 + 1
        return replace(usual.fit(curves, settings, run), extra={"clusters": clusters})

    load(series_path)
    monkeypatch.setitem(ivim.METHODS, "lsq-seg", replace(usual, fit=with_clusters))
    first = fit("lsq-seg")
    fitting.map_bar.maps.buttons["clusters"].click()
    settle()
    assert fitting.viewer.layers["clusters"].visible
    assert np.nanmax(fitting.viewer.layers["clusters"].data) == 3
    assert not visible_maps(fitting.viewer)

    monkeypatch.setitem(ivim.METHODS, "lsq-seg", replace(usual, fit=endless))
    fitting.state.choose(scope="volume")
    fitting.fit_panel.fit_button.click()
    qtbot.waitUntil(started.is_set)
    fitting.status.bar.cancel_button.click()
    fits = [each for each in threading.enumerate() if isinstance(each, Task) and each.cancelled]
    qtbot.waitUntil(lambda: not any(each.is_alive() for each in fits))
    assert fitting.state.maps is first
    assert fitting.fit_panel.fit_button.isEnabled()


@pytest.mark.parametrize(
    ("files", "usual_d"),
    [
        (("abdomen/volunteer1/dwi.nii.gz", "abdomen/volunteer1/organs.nii.gz"), (0.8, 2.6)),
        (("spinal_cord/cord_seg_dilated.nii.gz", "spinal_cord/dwi_rl.nii.gz"), (0.1, 2)),
    ],
)
def test_every_method_on_real_scans(shared_data, fitting, load, fit, files, usual_d):
    load(*(shared_data / "ivim" / name for name in files))
    for method in ivim.METHODS:
        maps = fit(method)
        assert maps.method == method, fitting.message.text()
        assert np.array_equal(maps.mask, fitting.state.exam.roi_mask)
        low, high = usual_d
        assert low < np.nanmedian(fitting.layers.group.layers["map", "D"].data) < high


CLOSE_MID_FIT = """
import napari.qt
from qtpy.QtCore import QTimer
from napari_voxelwise import ivim
from napari_voxelwise.gui.window import run
from napari_voxelwise.ivim.methods.base import Method

def endless(curves, settings, run):
    while len(curves) > 50_000:  # the volume, and not the live fit of an ROI
        state["fitting"] = True
        usual.fit(curves, settings, run)
    return usual.fit(curves, settings, run)

def act():
    viewer = napari.current_viewer()
    (widget,) = viewer.window.dock_widgets.values()
    if state.get("fitting"):
        timer.stop()
        print("closing")
        widget.window().close()
    elif widget.state.rois and not widget.busy:
        widget.layers.rois.layer(widget.state.rois[0].key).paint((0, 5, 5), 1)
        widget.state.choose(method="lsq-seg", scope="volume")
        widget.fit_panel.fit_button.click()

state, usual = {}, ivim.METHODS["lsq-seg"]
ivim.METHODS["lsq-seg"] = Method(**vars(usual) | {"fit": endless})
application = napari.qt.get_qapp()
timer = QTimer(interval=50, timeout=act)
timer.start()
run([])
"""


def test_closing_napari_mid_fit_is_clean_and_keeps_the_last_stroke(user_folders):
    command = [sys.executable, "-c", CLOSE_MID_FIT]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (ended.returncode, ended.stdout) == (0, "closing\n"), ended.stderr
    assert "Traceback" not in ended.stderr
    assert len(list(user_folders.rglob("*.rois"))) == 1
