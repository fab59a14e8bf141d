import shutil

import clinician
import numpy as np
from napari.layers import _layer_actions
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise import ivim
from napari_voxelwise.ivim.workspace import Autosave


def test_another_patient_never_costs_rois_or_inherits_maps(
    fitting, settle, load, paint, fit, series_path, answers, tmp_path
):
    state = fitting.state
    load(series_path)
    drawn = paint()
    first = fit()
    other = clinician.write_series(tmp_path / "other.nii", s0=500)
    answers.give("ask", None)
    load(other)
    answers.give("ask", "Save…")
    answers.give("save_file", None)
    load(other)
    assert state.maps is first

    answers.give("ask", "Save…")
    answers.give("save_file", tmp_path / "work")
    load(other)
    assert [layer.name for layer in fitting.viewer.layers] == ["Diffusion series"]
    assert state.series.signal.max() == 500
    assert not state.fits
    assert not state.rois

    load(tmp_path / "work.voxelwise")
    assert np.array_equal(state.rois[0].mask, drawn)
    np.testing.assert_array_equal(state.maps["f"], first["f"])
    assert not state.stale
    assert fitting.facts.recovery.isHidden()


def test_saved_work_survives_a_move_and_notices_a_change(
    fitting, settle, load, paint, fit, answers, tmp_path
):
    state, work = fitting.state, tmp_path / "mine/work.voxelwise"
    (tmp_path / "scans").mkdir()
    load(clinician.write_series(tmp_path / "scans/dwi.nii"))
    drawn = paint()
    fit("lsq-full")
    fitting.data_panel.table.item(1, 1).setText("25")
    fitting.fit_panel.method.setCurrentText("lsq-seg")
    fitting.fit_panel.form.inputs["b_threshold"].native.setValue(100)
    fit("lsq-seg")
    answers.give("save_file", work)
    fitting.save_button.click()
    settle()
    fitting.fit_panel.form.reset_button.click()
    fitting.fit_panel.method.setCurrentText("ADC")

    (tmp_path / "archive/2020").mkdir(parents=True)
    moved = shutil.move(tmp_path / "scans", tmp_path / "archive/2020/moved")
    answers.give("ask", "Show its folder…")
    answers.give("open_folder", moved)
    load(work)
    assert (state.method, state.maps.name) == ("lsq-seg", "lsq-seg")
    assert state.settings["lsq-seg"].b_threshold == 100
    assert state.series.b_values[1] == 25
    assert list(state.stale) == ["lsq-full"]

    (tmp_path / "scans").mkdir()
    clinician.write_series(tmp_path / "scans/dwi.nii", s0=900)
    answers.give("ask", "Open with the ROIs alone")
    load(work)
    assert "changed" in answers.asked[-1]
    assert not state.fits
    assert np.array_equal(state.rois[0].mask, drawn)


def test_unsaved_rois_are_offered_back(
    fitting, settle, load, paint, series_path, qtbot, answers, tmp_path
):
    state = fitting.state
    load(series_path)
    first = paint()
    qtbot.waitUntil(lambda: fitting.autosaver.tasks.idle, timeout=20_000)
    state.open(None)  # as a crash does

    load(series_path)
    assert "ROI 1" in fitting.facts.recovery.line.text()
    second = paint((2, 14, 14))  # without answering
    qtbot.waitUntil(lambda: fitting.autosaver.tasks.idle, timeout=20_000)
    state.open(None)

    load(series_path)
    fitting.facts.recovery.buttons["Restore"].click()
    answers.give("save_file", tmp_path / "mine")
    fitting.export_button.click()
    qtbot.waitUntil(lambda: not fitting.busy and fitting.autosaver.tasks.idle, timeout=20_000)
    rois = ivim.load_rois(tmp_path / "mine.nii.gz", state.series)
    assert np.array_equal([roi.mask for roi in rois], [first, second])
    assert not Autosave(state.exam.scan).recover()


def test_closing_the_dock_loses_nothing(fitting, load, paint, fit, series_path, qtbot):
    viewer = fitting.viewer
    load(series_path)
    drawn, maps, layers = paint(), fit(), list(viewer.layers)
    viewer.window.remove_dock_widget(fitting)
    viewer.layers["ROI 1"].paint((2, 14, 14), 1)

    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
    qtbot.waitUntil(lambda: not widget.busy, timeout=60_000)
    assert (widget.state.maps, list(viewer.layers)) == (maps, layers)
    assert widget.state.rois[0].mask.sum() == 2 * drawn.sum()
    assert widget.table.lines[1].remark == f"{drawn.sum()} of {2 * drawn.sum()} voxels; stale"


def test_deleting_the_series_layer_asks_first(fitting, settle, load, fit, answers, series_path):
    viewer, state = fitting.viewer, fitting.state
    load(series_path)
    fitting.data_panel.table.item(1, 1).setText("25")
    maps, names = fit(), [layer.name for layer in viewer.layers]
    answers.give("ask", None)
    viewer.layers.clear()
    settle()
    assert "fits, corrections to the volumes" in answers.asked[-1]
    assert (state.maps, [layer.name for layer in viewer.layers]) == (maps, names)
    answers.give("ask", "Discard")
    viewer.layers.remove("Diffusion series")
    settle()
    assert (state.series, len(viewer.layers)) == (None, 0)


def test_a_failed_autosave_is_told(fitting, load, paint, series_path, monkeypatch, qtbot):
    monkeypatch.setenv("VOXELWISE_DATA_DIR", str(series_path / "below a file"))
    load(series_path)
    paint()
    qtbot.waitUntil(lambda: fitting.autosaver.tasks.idle, timeout=20_000)
    assert "cannot be autosaved" in fitting.message.text()


def test_closing_napari_asks_about_unsaved_work(fitting, load, paint, answers, series_path, qtbot):
    fitting.viewer.show()
    load(series_path)
    paint()
    answers.give("ask", None)
    QApplication.sendEvent(fitting.window().windowHandle(), QCloseEvent())  # as from the title bar
    qtbot.waitUntil(lambda: not answers.waiting)
    assert fitting.window().isVisible()


def test_a_duplicated_layer_is_another_roi(fitting, load, paint, settle, series_path):
    load(series_path)
    drawn = paint()
    _layer_actions._duplicate_layer(fitting.viewer.layers)
    settle()
    assert [roi.name for roi in fitting.state.rois] == ["ROI 1", "ROI 1 copy"]
    assert np.array_equal(fitting.state.rois[1].mask, drawn)
    assert len(fitting.viewer.layers) == 3 + len(fitting.state.maps.parameters)
