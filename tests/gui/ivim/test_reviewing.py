"""A researcher's story, from the first brush stroke to the report."""

import csv
import io
import re
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pytest
from breathing import displaced
from qtpy.QtCore import QEvent, QLocale, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise import ivim
from napari_voxelwise.ivim.models import IVIM

METHODS = ["lsq-full", "lsq-seg", "gauss-seg"]
LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
PLAIN = Qt.KeyboardModifier.NoModifier


@pytest.fixture
def wait(settle, qtbot):
    def until_idle():
        settle()
        qtbot.wait(10)  # the inspector redraws on the next turn

    return until_idle


@pytest.fixture
def phantom():
    made = ivim.phantoms.make("abdomen", 20, shape=(64, 64, 3))
    return replace(made, rois=made.rois[:2])


@pytest.fixture
def sample(fitting, wait, phantom):
    fitting.opening.open_sample("abdomen", phantom)
    wait()
    return fitting


def mouse(widget, point, *events):
    point = QPointF(point)
    for kind, button, held in events:
        where = widget.mapToGlobal(point)
        QApplication.sendEvent(widget, QMouseEvent(kind, point, where, button, held, PLAIN))


MOVE = QEvent.Type.MouseMove, NONE, NONE
CLICK = (QEvent.Type.MouseButtonPress, LEFT, LEFT), (QEvent.Type.MouseButtonRelease, LEFT, NONE)


def compare(fitting, wait, methods=METHODS):
    fitting.open_tab("Compare")
    for name, box in fitting.compare.boxes.items():
        box.setChecked(name in methods)
    fitting.compare.compare_button.click()
    wait()


def viewer_state(viewer):
    camera, layers = viewer.scene.camera, [(layer, layer.visible) for layer in viewer.layers]
    return layers, viewer.dims.point, camera.center, camera.zoom, viewer.layers.selection.active


def in_view(fitting, mask):
    """A voxel of `mask` in the slice on screen."""
    grid = fitting.state.exam.grid
    z = grid.voxel(fitting.viewer.dims.point)[2]
    found = np.argwhere(mask[:, :, z])
    return (*found[len(found) // 2].tolist(), z)


@pytest.mark.parametrize("source", ["sample", "volunteer"])
def test_the_whole_story(source, request, fitting, viewer, wait, answers, tmp_path):
    state = fitting.state
    viewer.show()
    if source == "sample":
        request.getfixturevalue("sample")
    else:
        folder = request.getfixturevalue("shared_data") / "ivim/abdomen/volunteer1"
        fitting.open_paths([folder / "dwi.nii.gz", folder / "organs.nii.gz"])
        wait()
        assert state.series.registered
    state.choose(scope="rois")

    # One press gives every method and parameter, on one scale a parameter.
    compare(fitting, wait)
    view = fitting.pane.view
    assert fitting.pane.isVisible()
    assert list(view.slice.map_grid.rows) == METHODS + ["truth"] * (source == "sample")
    assert [column.title for column in view.slice.map_grid.columns] == ["D", "f", "D*", "fD*"]
    assert view.slice.letters == "APRL"
    assert view.slice.outlines

    # The cursor is linked across the panels and with the inspector, and a click pins it.
    fitting.open_tab("Inspect")
    wait()
    voxel = in_view(fitting, state.rois[0].mask)
    _, y, x = state.exam.grid.position(voxel)
    pixel = view.transform(view.panel(1, 2)).map(QPointF(x, y))
    mouse(view, pixel, MOVE, *CLICK)
    assert view.value(2, 0) == pytest.approx(1e3 * state.fits["gauss-seg"]["D"][voxel])
    mouse(view, pixel + QPointF(15, 0), MOVE)
    wait()
    assert fitting.inspector.voxel == voxel
    assert [trace.method for trace in fitting.inspector.decay.traces] == METHODS
    np.testing.assert_allclose(
        fitting.inspector.curves.chart.marks[-1].y, state.series.signal[voxel]
    )
    assert "95 % intervals" in fitting.inspector.numbers.toPlainText()
    fitting.inspector.unpin_button.click()

    # Zoom, flicker, difference and agreement leave the viewer as it was.
    fitting.open_tab("Compare")
    wait()
    before = viewer_state(viewer)
    turn = QWheelEvent(
        pixel, pixel, QPoint(), QPoint(0, 240), NONE, PLAIN, Qt.ScrollPhase.NoScrollPhase, False
    )
    QApplication.sendEvent(view, turn)
    assert view.shown.width() < 0.8 * view.home.width()
    viewer.dims.set_current_step(1, 0)
    fitting.compare.views.buttons["flicker"].click()
    wait()
    assert [list(each.rows) for each in fitting.pane.map_grids] == [["lsq-full"], ["gauss-seg"]]
    request.getfixturevalue("qtbot").waitUntil(lambda: "gauss-seg" in view.slice.map_grid.rows)
    fitting.compare.views.buttons["difference"].click()
    wait()
    difference = state.fits["gauss-seg"]["D"] - state.fits["lsq-full"]["D"]
    np.testing.assert_array_equal(
        view.slice.planes[0][0], state.exam.grid.to_display(difference)[0]
    )
    answers.give("save_file", tmp_path / "difference.svg")
    fitting.pane.save_button.click()
    wait()
    assert "<svg" in (tmp_path / "difference.svg").read_text(encoding="utf-8")
    agreement = fitting.compare.agreement
    agreement.kinds.buttons["bland-altman"].click()
    chosen = next(roi for roi in state.rois if roi.name == agreement.region.currentText())
    bias = 1e3 * difference[chosen.mask].mean()
    assert agreement.view.chart.marks[-1].y[0] == pytest.approx(bias, abs=1e-6)
    fitting.pane.close_button.click()
    wait()
    assert not fitting.pane.isVisible()
    assert viewer_state(viewer) == before

    # Doubtful voxels are shown, hidden and counted.
    fitting.open_tab("Trust")
    maps, map_layers = state.maps, partial(fitting.layers.group.of_role, "map")
    for name in ("rmse", "interval", "flags"):
        fitting.trust.measures.buttons[name].click()
        wait()
        assert [key for key, layer in map_layers().items() if layer.visible] == [name]
    fitting.trust.measures.buttons["flags"].click()
    limit = round(float(np.nanmedian(100 * maps["rmse"] / maps["S0"])), 1)
    fitting.trust.limits["rmse"].setValue(limit)
    wait()
    hidden = int((100 * maps["rmse"] / maps["S0"] > limit).sum())
    assert fitting.trust.count.text().startswith(f"{hidden:,} of {maps.mask.sum():,} voxels")
    assert (
        np.isfinite(fitting.layers.group.of_role("map")["D"].data).sum() == maps.mask.sum() - hidden
    )
    assert f"{hidden:,} of" in fitting.table.note.text()

    # The copied table agrees with numpy on the exported maps.
    answers.give("open_folder", tmp_path / "maps")
    fitting.export_button.click()
    wait()
    fitting.table.copy_button.click()
    copied = csv.DictReader(io.StringIO(QApplication.clipboard().text()), delimiter="\t")
    rows = {(row["ROI"], row["Method"], row["Parameter"]): row for row in copied}
    assert len(rows) == len(state.rois) * len(METHODS) * 4
    for name, shown in IVIM.parameters.items():
        exported = nib.load(tmp_path / "maps" / f"{name}.nii.gz").get_fdata()
        for roi in state.rois:
            values, row = (
                exported[roi.mask] * shown.display_scale,
                rows[roi.name, "gauss-seg", shown.label],
            )
            expected = len(values), values.mean(), values.std(), *np.percentile(values, [50, 95])
            found = [float(row[key]) for key in ("Voxels", "Mean", "SD", "Median", "P95")]
            assert found == pytest.approx(expected, rel=1e-5)
            assert ("MAE" in row) == (source == "sample")

    answers.give("save_file", tmp_path / "report")
    fitting.table.report_button.click()
    wait()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<strong>{method}.</strong>" in page for method in METHODS)
    assert "volunteer" not in page

    # Every tab fits a small screen without scrolling sideways, in both themes.
    viewer.window.resize(1366, 730)
    for viewer.theme in ("light", "dark"):
        for title in ("Inspect", "Compare", "Trust"):
            fitting.open_tab(title)
            wait()
            assert fitting.tabs.currentWidget().horizontalScrollBar().maximum() == 0


def test_comparing_leaves_the_map_that_was_showing(sample, viewer, wait):
    sample.state.choose(method="adc")
    sample.fit_panel.fit_button.click()
    wait()
    before = viewer.layers.selection.active.data.copy()
    compare(sample, wait, ["lsq-full", "lsq-seg"])
    sample.pane.close_button.click()
    assert sample.state.maps.name == "adc"
    np.testing.assert_array_equal(viewer.layers.selection.active.data, before)


def test_the_inspector_follows_the_mouse_over_the_canvas(sample, viewer, wait):
    viewer.show()
    sample.open_tab("Inspect")
    wait()
    inspector, canvas = sample.inspector, viewer.window._qt_viewer.canvas.native
    middle = canvas.rect().center()
    mouse(canvas, middle, MOVE)
    wait()
    first = inspector.voxel
    assert first == sample.state.exam.grid.voxel(viewer.cursor.position)
    assert [trace.method for trace in inspector.decay.traces] == ["quick fit"]
    mouse(canvas, middle + QPoint(40, 0), MOVE, *CLICK)
    pinned = inspector.voxel
    mouse(canvas, middle, MOVE)
    wait()
    assert inspector.voxel == pinned != first
    marker = viewer.layers["Pinned voxel"]
    assert sample.state.exam.grid.voxel(marker.data_to_world(marker.data[0])) == pinned


def test_painting_updates_the_roi_and_marks_the_fit_stale(sample, viewer, wait):
    state, fitting = sample.state, sample
    compare(sample, wait, ["lsq-seg"])
    state.choose(method="lsq-seg")  # the map of the default would follow the brush
    fitting.open_tab("Fit")
    sample.roi_panel.tools.buttons["brush"].click()
    fitting.open_tab("Inspect")
    wait()
    assert fitting.inspector.shows_roi
    voxels, line = fitting.inspector.decay.voxels, fitting.table.lines[0].cells
    layer = viewer.layers.selection.active
    layer.brush_size = 14
    layer.paint((1, 32, 50), 1)
    wait()
    mask = state.active_roi.mask
    assert fitting.inspector.decay.voxels == mask.sum() > voxels
    np.testing.assert_allclose(
        fitting.inspector.decay.signal, state.series.signal[mask].mean(axis=0), rtol=1e-5
    )
    assert fitting.table.lines[0].cells != line
    assert [mark.label for mark in fitting.inspector.histogram.chart.marks] == [
        "lsq-seg",
        "preview",
    ]
    assert fitting.results.summaries[0].rows[0].roi_voxels == mask.sum()
    assert fitting.table.note.text().startswith("Stale: the ROIs changed")
    compare(sample, wait, ["lsq-seg"])
    assert "Stale" not in fitting.table.note.text()


def test_motion_is_corrected_by_default_and_can_be_undone(fitting, phantom, wait):
    state = fitting.state
    moved, _ = displaced(phantom.series)
    fitting.opening.open_sample("abdomen", replace(phantom, series=moved))
    wait()
    errors = [np.abs(each.signal - phantom.series.signal).mean() for each in (state.series, moved)]
    assert errors[0] < 0.5 * errors[1]
    compare(fitting, wait, ["adc"])
    (fact,) = state.series.facts
    assert fact.text in state.maps.record["notes"]
    assert fact.text in fitting.facts.text.text()
    fitting.open_tab("Trust")
    fitting.motion.flicker_button.click()
    assert [list(each.rows) for each in fitting.pane.map_grids] == [["before"], ["after"]]

    fitting.facts.motion_button.click()
    wait()
    np.testing.assert_array_equal(state.series.signal, moved.signal)
    assert [fact.warning for fact in state.series.facts] == [True]
    assert fitting.table.note.text().startswith("Stale")
    fitting.motion.correct_box.click()
    assert not state.stale


def test_the_rois_own_estimate_leads_the_table(sample, phantom):
    for roi, line in zip(phantom.rois, sample.table.lines, strict=True):
        estimate = ivim.fit_roi(phantom.series, roi.mask)
        assert list(line.cells)[1:] == ["D", "f", "D*", "fD*"]
        value, low, high = map(float, re.split("[\n–]", line.cells["D"]))
        expected = 1e3 * np.array([estimate["D"], *estimate.interval("D")])
        np.testing.assert_allclose([value, low, high], expected, atol=0.006)


def test_water_is_undetermined_and_a_poor_fit_is_marked(fitting, phantom, wait):
    b_values, rng = phantom.series.b_values, np.random.default_rng(0)
    signal = 1000 * np.exp(-2e-3 * b_values) + rng.normal(0, 5, phantom.series.signal.shape)
    signal[phantom.rois[1].mask] *= 1 + 0.2 * np.cos(np.arange(len(b_values)) * 2.5)
    series = ivim.Series(signal, b_values, phantom.series.affine)
    fitting.opening.open_sample("abdomen", replace(phantom, series=series))
    wait()
    water, rippled = fitting.table.lines
    assert water.cells["D*"].startswith("undet.")
    assert (water.warns, rippled.warns) == (False, True)
    assert "high residual" in rippled.remark


def test_comparing_on_a_slice_keeps_the_larger_fit(sample, wait, answers, tmp_path):
    state, roi = sample.state, sample.state.rois[0]
    compare(sample, wait, ["lsq-seg"])
    whole = state.fits["lsq-seg"]
    state.choose(scope="slice")
    compare(sample, wait, ["lsq-seg"])
    assert state.fits["lsq-seg"] is whole is state.maps
    part = state.fits["lsq-seg (slice)"]
    share = f"{(part.mask & roi.mask).sum():,} of {roi.mask.sum():,}"
    assert [share in line.remark for line in sample.compare.table.lines[:3]] == [0, 0, 1]


def test_another_tools_maps_are_compared_like_ours(sample, phantom, wait, answers, tmp_path):
    true = phantom.truth
    theirs = {"D": 1e3 * true["D"], "f": true["f"], "Dstar": 1e3 * (true["Dstar"] + true["D"])}
    for name, values in theirs.items():
        nib.save(nib.Nifti1Image(values, phantom.series.affine), tmp_path / f"{name}.nii")
    compare(sample, wait, ["lsq-seg"])
    answers.give("open_folder", tmp_path)
    answers.give("ask_text", "<b>theirs")
    answers.give("choose", [0])
    sample.compare.import_button.click()
    wait()
    mask = phantom.rois[0].mask
    imported = sample.state.fits["<b>theirs"]
    np.testing.assert_allclose(imported["Dstar"][mask], true["Dstar"][mask], rtol=1e-4)
    assert list(sample.pane.view.slice.map_grid.rows) == ["lsq-seg", "<b>theirs", "truth"]
    assert sample.compare.table.lines[2].cells["D"].endswith("MAE 0.0000")


def test_another_model_needs_nothing_of_the_window(sample, viewer, wait):
    sample.fit_panel.method.setCurrentText("lsq-full")
    sample.fit_panel.model.setCurrentText(ivim.MODELS["stretched"].label)
    sample.fit_panel.fit_button.click()
    wait()
    labels = [each.label for each in ivim.MODELS["stretched"].parameters.values()]
    assert [each.text() for each in sample.map_bar.maps.buttons.values()] == labels
    assert list(sample.table.lines[0].cells)[1:] == list(sample.table.lines[1].cells)[1:] == labels
    assert len(sample.layers.group.of_role("map")) == len(labels)


def test_nothing_of_one_patient_stays_for_the_next(sample, viewer, wait, answers):
    fitting = sample
    compare(sample, wait, ["adc", "lsq-seg"])
    fitting.open_tab("Trust")
    fitting.trust.measures.buttons["rmse"].click()
    wait()
    fitting.open_tab("Inspect")
    fitting.inspector.pin((30, 30, 1))
    fitting.open_tab("Compare")
    fitting.compare.views.buttons["grid"].click()
    fitting.compare.table.show_all()
    answers.give("ask", "Discard")
    sample.opening.open_sample("pelvis", ivim.phantoms.make("pelvis", shape=(20, 20, 1)))
    wait()
    assert not fitting.pane.map_grids
    assert "Method" not in fitting.compare.table.full_view.model().headings
    assert not fitting.inspector.pinned
    assert not [layer for layer in viewer.layers if layer.name.startswith(("RMSE", "Pinned"))]


def test_closing_the_dock_uncovers_the_canvas(sample, viewer, wait):
    compare(sample, wait, ["adc"])
    sample.open_tab("Inspect")
    sample.inspector.pin((30, 30, 1))
    stage = sample.pane
    viewer.window.remove_dock_widget(sample)
    assert stage.isHidden()
    assert "Pinned voxel" not in viewer.layers
    viewer.dims.set_current_step(1, 0)
    viewer.cursor.position = (0, 0, 0, 0)


def test_copied_numbers_use_the_local_decimal_mark(sample, wait, request):
    compare(sample, wait, ["adc"])
    request.addfinalizer(partial(QLocale.setDefault, QLocale()))
    QLocale.setDefault(QLocale("de_DE"))
    sample.table.copy_button.click()
    text = QApplication.clipboard().text()
    row = next(csv.DictReader(io.StringIO(text), delimiter="\t"))
    assert "." not in text
    assert float(row["Mean"].replace(",", ".")) == pytest.approx(
        1e3 * sample.results.summaries[0].rows[0].mean
    )


def test_a_coronal_series_is_compared_in_its_own_plane(fitting, phantom, wait):
    affine = phantom.series.affine[[0, 2, 1, 3]] * [[-1], [1], [1], [1]]
    fitting.opening.open_sample(
        "abdomen", replace(phantom, series=replace(phantom.series, affine=affine))
    )
    wait()
    compare(fitting, wait, ["adc"])
    view, state = fitting.pane.view, fitting.state
    voxel = in_view(fitting, state.rois[0].mask)
    y, _, x = state.exam.grid.position(voxel)
    view.crosshair = QPointF(x, y)
    assert view.slice.letters == "SIRL"
    assert view.value(0, 0) == pytest.approx(1e3 * state.maps["D"][voxel])
    assert view.slice.underlay_extent == view.slice.extent


def test_a_file_is_not_replaced_behind_an_added_suffix(sample, wait, answers, tmp_path):
    (tmp_path / "plot.png").write_text("mine")
    sample.open_tab("Inspect")
    sample.inspector.modes.buttons["roi"].click()
    wait()
    for answer, start in ((None, b"mine"), ("Replace", b"\x89PNG")):
        answers.give("save_file", tmp_path / "plot")
        answers.give("ask", answer)
        sample.inspector.save_button.click()
        wait()
        assert (tmp_path / "plot.png").read_bytes().startswith(start)
