"""The default's map follows the brush."""

import clinician
import nibabel
import numpy as np
import pytest

from napari_voxelwise import ivim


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
