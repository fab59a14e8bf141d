"""The default's map follows the brush."""

import threading
import time
from contextlib import contextmanager

import clinician
import nibabel
import numpy as np
import pytest

from napari_voxelwise import ivim
from napari_voxelwise.ivim.exam import Exam


@pytest.fixture
def stroke(fitting, load, settle, tmp_path):
    series = ivim.phantoms.make("abdomen", shape=(40, 36, 4)).series
    np.savetxt(tmp_path / "dwi.bval", series.b_values[None], "%g")
    load(clinician.write_image(tmp_path / "dwi.nii", series.signal))

    def dab(*where):
        fitting.roi_panel.tools.buttons["brush"].click()
        fitting.viewer.layers.selection.active.paint(where, 1)
        settle()

    return dab


def check_equals_a_fit_of_the_rois(state):
    expected = ivim.fit(state.series, mask=state.exam.roi_mask, model=state.model)
    assert state.maps.record | {"name": ""} == expected.record | {"name": ""}
    for name in expected:
        np.testing.assert_array_equal(state.maps[name], expected[name])


def test_the_map_follows_strokes_and_is_what_fit_gives(fitting, stroke, settle, answers, tmp_path):
    state, viewer = fitting.state, fitting.viewer
    assert not state.fits
    point = viewer.dims.point
    for where in ((0, 18, 14), (3, 15, 22)):
        stroke(*where)
        check_equals_a_fit_of_the_rois(state)
    shown = fitting.layers.group.layers["map", "D"]
    assert shown.visible
    np.testing.assert_array_equal(np.isfinite(shown.data), viewer.layers["ROI 1"].data)
    assert [line.remark for line in fitting.table.lines if line.of_map] == [""]
    assert (state.tool, viewer.layers.selection.active.name) == ("brush", "ROI 1")
    assert viewer.dims.point == point
    assert state.unsaved == ["ROIs"]

    answers.give("open_folder", tmp_path / "out")
    fitting.export_button.click()
    settle()
    exported = nibabel.load(tmp_path / "out" / "D.nii.gz").get_fdata()
    np.testing.assert_array_equal(exported, state.maps["D"])

    fitting.data_panel.table.item(1, 1).setText("7")
    assert not state.fits
    settle()
    check_equals_a_fit_of_the_rois(state)
    state.choose(model="adc")
    state.undo()
    settle()
    check_equals_a_fit_of_the_rois(state)
    state.show_overlay(None)
    stroke(1, 18, 18)
    assert state.overlay is None
    state.delete_rois(state.active_roi.key)
    settle()
    assert not state.fits


def test_fit_keeps_the_map_and_drawing_never_replaces_a_larger_one(fitting, stroke, fit):
    state = fitting.state
    stroke(0, 18, 14)
    fit("adaptive", "rois")
    assert state.unsaved == ["ROIs", "fits"]
    stroke(0, 18, 20)
    check_equals_a_fit_of_the_rois(state)
    fit("lsq-seg")
    stroke(0, 14, 20)
    assert (list(state.fits), state.maps.name) == (["adaptive", "lsq-seg"], "lsq-seg")

    volume = fit("adaptive", "volume")
    stroke(1, 18, 18)
    assert list(state.fits) == ["lsq-seg", "adaptive"]
    stroke(1, 0, 0)  # in the air, which that fit left out
    assert list(state.fits) == ["adaptive (ROIs)", "lsq-seg", "adaptive"]
    assert state.maps is volume


def test_the_map_waits_for_the_end_of_a_drag_and_leaves_the_adc_pane(fitting, stroke, settle):
    state = fitting.state
    state.view(panes=True)
    state.set_dragging(True)
    stroke(0, 18, 14)
    assert not state.fits
    assert fitting.table.lines
    state.set_dragging(False)
    settle()
    check_equals_a_fit_of_the_rois(state)
    panes = fitting.layers.panes
    names = [layer.name for layer in panes.layers_of(panes.contents[-1])]
    assert names == ["ADC image", fitting.layers.group.layers["map", "D"].name]


@pytest.fixture
def held(monkeypatch, qtbot):
    """`with held(action):` runs its block once the live fit that follows `action` has ended.

    That fit's result is on its way, and arrives after the block.
    """
    refitted = Exam.refitted

    @contextmanager
    def hold(action):
        fitted, go_on = threading.Event(), threading.Event()

        def wait_after(*arguments):
            fit = refitted(*arguments)
            fitted.set()
            go_on.wait(60)
            return fit

        monkeypatch.setattr(Exam, "refitted", wait_after)
        try:
            action()
            qtbot.waitUntil(fitted.is_set, timeout=60_000)
            yield
        finally:
            go_on.set()

    return hold


def check_layers_and_table(fitting):
    state = fitting.state
    check_equals_a_fit_of_the_rois(state)
    layers = fitting.layers.group.of_role("map")
    assert set(layers) == set(state.maps.parameters)
    for name, layer in layers.items():
        scaled = state.maps[name] * np.float32(state.maps.parameter(name).display_scale)
        np.testing.assert_array_equal(state.exam.grid.from_display(layer.data), scaled)
    (summary,), mask = fitting.results.summaries, state.active_roi.mask
    assert summary.estimate["D"] == ivim.fit_roi(state.series, mask)["D"]
    assert summary.rows[0].mean == pytest.approx(state.maps["D"][mask].mean())


def test_layers_are_written_over_but_a_fit_never_is(fitting, stroke, fit, settle):
    state = fitting.state
    stroke(0, 18, 14)
    other = fit("lsq-seg", "volume")
    before = {name: values.copy() for name, values in other.items()}
    state.hide_above({"rmse": 0})
    settle()
    assert np.isnan(fitting.layers.group.layers["map", "D"].data).all()
    state.hide_above({})
    state.choose(method="adaptive", scope="rois")
    stroke(3, 15, 22)
    state.show_fit("adaptive")
    settle()
    check_layers_and_table(fitting)
    state.undo()
    settle()
    check_layers_and_table(fitting)
    for name, values in before.items():
        np.testing.assert_array_equal(other[name], values)


@pytest.mark.parametrize("then", ["undo", "stroke"])
def test_a_fit_that_the_roi_has_overtaken_is_never_shown(fitting, stroke, held, settle, then):
    state, shown = fitting.state, []
    stroke(0, 18, 14)
    paint, size = fitting.viewer.layers.selection.active.paint, state.active_roi.mask.sum()
    state.fits_changed.connect(lambda: shown.append(state.maps.record["voxels"]))
    with held(lambda: paint((1, 18, 18), 1)):
        if then == "undo":
            state.undo()
        else:
            paint((3, 15, 22), 1)
    settle()
    assert shown == ([] if then == "undo" else [3 * size])
    check_layers_and_table(fitting)


def test_a_fit_does_not_reach_the_next_series(fitting, stroke, held, settle):
    state = fitting.state
    stroke(0, 18, 14)
    with held(lambda: fitting.viewer.layers.selection.active.paint((1, 18, 18), 1)):
        state.open(Exam.of(state.exam.scan))
    settle()
    assert not state.fits
    assert not fitting.table.lines
    assert [layer.name for layer in fitting.viewer.layers] == ["Diffusion series"]


def test_the_layer_made_for_a_first_fit_goes_if_that_is_cancelled(
    fitting, stroke, settle, qtbot, monkeypatch
):
    def endless(exam, requests, slice_index, progress):
        while True:
            progress(0, "")
            time.sleep(0.01)

    monkeypatch.setattr(Exam, "fitted", endless)
    fitting.fit_panel.fit_button.click()
    qtbot.waitUntil(lambda: len(fitting.viewer.layers) == 2, timeout=60_000)
    assert not fitting.map_bar.isEnabled()
    fitting.status.bar.cancel_button.click()
    settle()
    assert [layer.name for layer in fitting.viewer.layers] == ["Diffusion series"]


def test_a_slice_whose_preparation_was_stopped_is_taken_up_again(
    fitting, stroke, qtbot, monkeypatch
):
    begun, done = [], []

    def prepare(exam, request, index, threads, progress):
        begun.append(index)
        while len(begun) == 1:
            progress(0, "")
            time.sleep(0.01)
        done.append(index)

    monkeypatch.setattr(Exam, "prepare", prepare)
    fitting.state.choose(model="adc")
    qtbot.waitUntil(lambda: bool(begun), timeout=60_000)
    stroke(0, 18, 14)
    qtbot.waitUntil(lambda: set(done) == {0, 1, 2, 3}, timeout=60_000)
    assert done[0] == begun[0] == fitting.layers.images.slice_index
