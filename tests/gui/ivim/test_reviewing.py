"""A researcher's story, from the first brush stroke to the report."""

import csv
import io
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
from napari_voxelwise.ivim.models import PARAMETERS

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
    fitting.review.open_tab("Compare")
    for name, box in fitting.review.compare.boxes.items():
        box.setChecked(name in methods)
    fitting.review.compare.compare_button.click()
    wait()


def viewer_state(viewer):
    camera, layers = viewer.scene.camera, [(layer, layer.visible) for layer in viewer.layers]
    return layers, viewer.dims.point, camera.center, camera.zoom, viewer.layers.selection.active


def in_view(fitting, mask):
    """A voxel of `mask` in the slice on screen."""
    grid = fitting.state.grid
    z = grid.voxel(fitting.viewer.dims.point)[2]
    found = np.argwhere(mask[:, :, z])
    return (*found[len(found) // 2].tolist(), z)


@pytest.mark.parametrize("source", ["sample", "volunteer"])
def test_the_whole_story(source, request, fitting, viewer, wait, answers, tmp_path):
    state, review = fitting.state, fitting.review
    viewer.show()
    if source == "sample":
        request.getfixturevalue("sample")
    else:
        folder = request.getfixturevalue("shared_data") / "ivim/abdomen/volunteer1"
        fitting.open_paths([folder / "dwi.nii.gz", folder / "organs.nii.gz"])
        wait()
        assert fitting.desk.offer.line.text().startswith("Motion: ")
    state.choose(scope="rois")

    # One press gives every method and parameter, on one scale a parameter.
    compare(fitting, wait)
    view = review.stage.view
    assert review.stage.isVisible()
    assert list(view.scene.sheet.rows) == METHODS + ["truth"] * (source == "sample")
    assert [column.title for column in view.scene.sheet.columns] == ["D", "f", "D*", "fD*"]
    assert view.scene.letters == "APRL"
    assert view.scene.outlines

    # The cursor is linked across the panels and with the inspector, and a click pins it.
    review.open_tab("Inspect")
    voxel = in_view(fitting, state.rois[0].mask)
    _, y, x = state.grid.position(voxel)
    pixel = view.transform(view.panel(1, 2)).map(QPointF(x, y))
    mouse(view, pixel, MOVE, *CLICK)
    assert view.value(2, 0) == pytest.approx(1e3 * state.fits["gauss-seg"]["D"][voxel])
    mouse(view, pixel + QPointF(15, 0), MOVE)
    wait()
    assert review.inspector.voxel == voxel
    assert [trace.method for trace in review.inspector.decay.traces] == METHODS
    np.testing.assert_allclose(
        review.inspector.curves.chart.marks[-1].y, state.series.signal[voxel]
    )
    assert "95 % intervals" in review.inspector.numbers.toPlainText()
    review.inspector.unpin_button.click()

    # Zoom, flicker, difference and agreement leave the viewer as it was.
    review.open_tab("Compare")
    wait()
    before = viewer_state(viewer)
    turn = QWheelEvent(
        pixel, pixel, QPoint(), QPoint(0, 240), NONE, PLAIN, Qt.ScrollPhase.NoScrollPhase, False
    )
    QApplication.sendEvent(view, turn)
    assert view.shown.width() < 0.8 * view.home.width()
    viewer.dims.set_current_step(1, 0)
    review.compare.views.buttons["flicker"].click()
    assert list(view.scene.sheet.rows) == ["lsq-full"]
    request.getfixturevalue("qtbot").waitUntil(lambda: "gauss-seg" in view.scene.sheet.rows)
    review.compare.views.buttons["difference"].click()
    difference = state.fits["gauss-seg"]["D"] - state.fits["lsq-full"]["D"]
    np.testing.assert_array_equal(view.scene.planes[0][0], state.grid.to_display(difference)[0])
    answers.give("save_file", tmp_path / "difference.svg")
    review.stage.save_button.click()
    wait()
    assert "<svg" in (tmp_path / "difference.svg").read_text(encoding="utf-8")
    agreement = review.compare.agreement
    agreement.kinds.buttons["bland-altman"].click()
    chosen = next(roi for roi in state.rois if roi.name == agreement.region.currentText())
    bias = 1e3 * difference[chosen.mask].mean()
    assert agreement.view.chart.marks[-1].y[0] == pytest.approx(bias, abs=1e-6)
    review.stage.close_button.click()
    wait()
    assert not review.stage.isVisible()
    assert viewer_state(viewer) == before

    # Doubtful voxels are shown, hidden and counted.
    review.open_tab("Trust")
    maps = state.maps
    for name in ("rmse", "interval", "flags"):
        review.trust.measures.buttons[name].click()
        wait()
        assert [key for key, layer in review.trust.layers.items() if layer.visible] == [name]
    review.trust.measures.buttons["flags"].click()
    limit = round(float(np.nanmedian(100 * maps["rmse"] / maps["S0"])), 1)
    review.trust.limits["rmse"].setValue(limit)
    review.trust.rules["rmse"].setChecked(True)
    wait()
    hidden = int((100 * maps["rmse"] / maps["S0"] > limit).sum())
    assert review.trust.count.text().startswith(f"{hidden:,} of {maps.mask.sum():,} voxels")
    assert np.isfinite(fitting.layers.map_layers["D"].data).sum() == maps.mask.sum() - hidden
    assert f"{hidden:,} of" in review.table.note.text()

    # The copied table agrees with numpy on the exported maps.
    answers.give("open_folder", tmp_path / "maps")
    fitting.export_button.click()
    wait()
    review.table.copy_button.click()
    copied = csv.DictReader(io.StringIO(QApplication.clipboard().text()), delimiter="\t")
    rows = {(row["ROI"], row["Method"], row["Parameter"]): row for row in copied}
    assert len(rows) == len(state.rois) * len(METHODS) * 4
    for name, shown in PARAMETERS.items():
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
    review.table.report_button.click()
    wait()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<strong>{method}.</strong>" in page for method in METHODS)
    assert "volunteer" not in page

    # Every tab fits a small screen without scrolling sideways, in both themes.
    viewer.window.resize(1366, 730)
    for viewer.theme in ("light", "dark"):
        for title in ("Inspect", "Compare", "Trust"):
            review.open_tab(title)
            wait()
            assert fitting.tabs.currentWidget().horizontalScrollBar().maximum() == 0


def test_comparing_leaves_the_map_that_was_showing(sample, viewer, wait):
    sample.state.choose(method="adc")
    sample.fit_panel.fit_button.click()
    wait()
    before = viewer.layers.selection.active.data.copy()
    compare(sample, wait, ["lsq-full", "lsq-seg"])
    sample.review.stage.close_button.click()
    assert sample.state.shown_method == "adc"
    np.testing.assert_array_equal(viewer.layers.selection.active.data, before)


def test_the_inspector_follows_the_mouse_over_the_canvas(sample, viewer, wait):
    viewer.show()
    sample.review.open_tab("Inspect")
    wait()
    inspector, canvas = sample.review.inspector, viewer.window._qt_viewer.canvas.native
    middle = canvas.rect().center()
    mouse(canvas, middle, MOVE)
    wait()
    first = inspector.voxel
    assert first == sample.state.grid.voxel(viewer.cursor.position)
    assert [trace.method for trace in inspector.decay.traces] == ["quick fit"]
    mouse(canvas, middle + QPoint(40, 0), MOVE, *CLICK)
    pinned = inspector.voxel
    mouse(canvas, middle, MOVE)
    wait()
    assert inspector.voxel == pinned != first
    marker = viewer.layers["Pinned voxel"]
    assert sample.state.grid.voxel(marker.data_to_world(marker.data[0])) == pinned


def test_painting_updates_the_roi_and_marks_the_fit_stale(sample, viewer, wait):
    state, review = sample.state, sample.review
    compare(sample, wait, ["lsq-seg"])
    review.open_tab("Fit")
    sample.roi_panel.tools.buttons["brush"].click()
    review.open_tab("Inspect")
    wait()
    assert review.inspector.shows_roi
    voxels, line = review.inspector.decay.voxels, review.mean_fit.text()
    layer = viewer.layers.selection.active
    layer.brush_size = 14
    layer.paint((1, 32, 50), 1)
    sample.rois.notice_edits()
    wait()
    mask = state.active_roi.mask
    assert review.inspector.decay.voxels == mask.sum() > voxels
    np.testing.assert_allclose(
        review.inspector.decay.signal, state.series.signal[mask].mean(axis=0), rtol=1e-5
    )
    assert review.mean_fit.text() != line
    assert [mark.label for mark in review.inspector.histogram.chart.marks] == ["lsq-seg", "preview"]
    assert review.table.rows[0].roi_voxels == mask.sum()
    assert review.table.note.text().startswith("Stale: the ROIs changed")
    compare(sample, wait, ["lsq-seg"])
    assert review.table.note.text() == ""


def test_motion_is_announced_registered_flickered_and_undone(fitting, phantom, wait):
    state, review = fitting.state, fitting.review
    moved, _ = displaced(phantom.series)
    fitting.opening.open_sample("abdomen", replace(phantom, series=moved))
    wait()
    loaded = state.series
    fitting.desk.offer.buttons["Register"].click()
    wait()
    errors = [np.abs(each.signal - phantom.series.signal).mean() for each in (state.series, moved)]
    assert errors[0] < 0.5 * errors[1]
    assert [list(sheet.rows) for sheet in review.stage.sheets] == [["before"], ["after"]]
    compare(fitting, wait, ["adc"])
    assert "Registered in plane" in " ".join(state.maps.record["notes"])
    review.open_tab("Trust")
    review.motion.undo_button.click()
    wait()
    assert state.series is loaded
    assert review.table.note.text().startswith("Stale")


def test_nothing_of_one_patient_stays_for_the_next(sample, viewer, wait):
    review = sample.review
    compare(sample, wait, ["adc", "lsq-seg"])
    review.open_tab("Trust")
    review.trust.measures.buttons["rmse"].click()
    wait()
    review.inspector.pin((30, 30, 1))
    review.open_tab("Compare")
    review.compare.views.buttons["grid"].click()
    review.compare.table.show_all()
    sample.opening.open_sample("pelvis", ivim.phantoms.make("pelvis", shape=(20, 20, 1)))
    wait()
    assert not review.stage.sheets
    assert not review.compare.table.full_view.rows_model.rows
    assert not review.inspector.pinned
    assert not [layer for layer in viewer.layers if layer.name.startswith(("RMSE", "Pinned"))]


def test_closing_the_dock_uncovers_the_canvas(sample, viewer, wait, qtbot):
    compare(sample, wait, ["adc"])
    sample.review.inspector.pin((30, 30, 1))
    stage = sample.review.stage
    viewer.window.remove_dock_widget(sample)
    qtbot.addWidget(sample)
    assert stage.isHidden()
    assert "Pinned voxel" not in viewer.layers
    viewer.dims.set_current_step(1, 0)
    viewer.cursor.position = (0, 0, 0, 0)


def test_copied_numbers_use_the_local_decimal_mark(sample, wait, request):
    compare(sample, wait, ["adc"])
    request.addfinalizer(partial(QLocale.setDefault, QLocale()))
    QLocale.setDefault(QLocale("de_DE"))
    sample.review.table.copy_button.click()
    text = QApplication.clipboard().text()
    row = next(csv.DictReader(io.StringIO(text), delimiter="\t"))
    assert "." not in text
    assert float(row["Mean"].replace(",", ".")) == pytest.approx(
        1e3 * sample.review.table.rows[0].mean
    )


def test_a_coronal_series_is_compared_in_its_own_plane(fitting, phantom, wait):
    affine = phantom.series.affine[[0, 2, 1, 3]] * [[-1], [1], [1], [1]]
    fitting.opening.open_sample(
        "abdomen", replace(phantom, series=replace(phantom.series, affine=affine))
    )
    wait()
    compare(fitting, wait, ["adc"])
    view, state = fitting.review.stage.view, fitting.state
    voxel = in_view(fitting, state.rois[0].mask)
    y, _, x = state.grid.position(voxel)
    view.crosshair = QPointF(x, y)
    assert view.scene.letters == "SIRL"
    assert view.value(0, 0) == pytest.approx(1e3 * state.maps["D"][voxel])
    assert view.scene.underlay_extent == view.scene.extent


def test_a_file_is_not_replaced_behind_an_added_suffix(sample, wait, answers, tmp_path):
    (tmp_path / "plot.png").write_text("mine")
    sample.review.open_tab("Inspect")
    sample.review.inspector.modes.buttons["roi"].click()
    wait()
    for answer, start in ((None, b"mine"), ("Replace", b"\x89PNG")):
        answers.give("save_file", tmp_path / "plot")
        answers.give("ask", answer)
        sample.review.inspector.save_button.click()
        wait()
        assert (tmp_path / "plot.png").read_bytes().startswith(start)
