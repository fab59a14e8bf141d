"""A radiologist reads a study in panes, and leaves with its figure."""

import base64
import io
import re

import clinician
import numpy as np
import PIL.Image
import pydicom
import pytest
import scanner
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtWidgets import QApplication, QSpinBox

from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.layers.snapshot import snapshot
from napari_voxelwise.gui.viewer import compat

NO_KEY, BUTTON = Qt.KeyboardModifier.NoModifier, Qt.MouseButton


@pytest.fixture
def reading(fitting, viewer, load, settle, series_path, tmp_path):
    """The series and a T2 with finer pixels, in panes."""
    finer = clinician.AFFINE @ [[0.5, 0, 0, -0.25], [0, 0.5, 0, -0.25], [0, 0, 1, 0], [0, 0, 0, 1]]
    t2 = np.indices((48, 40, 3))[0] * np.float32(10.5) + 100
    viewer.show()
    viewer.window.resize(1366, 768)
    load(series_path, clinician.write_image(tmp_path / "Doe_Jane_t2.nii", t2, finer))
    fitting.view_bar.panes_button.click()
    settle()
    return fitting


def drag(widget, qtbot, button, *points):
    steps = [(QEvent.Type.MouseMove, points[0], BUTTON.NoButton, BUTTON.NoButton)]
    steps += [(QEvent.Type.MouseButtonPress, points[0], button, button)]
    steps += [(QEvent.Type.MouseMove, point, BUTTON.NoButton, button) for point in points[1:]]
    steps += [(QEvent.Type.MouseButtonRelease, points[-1], button, BUTTON.NoButton)]
    for kind, point, *buttons in steps:
        event = QMouseEvent(kind, QPointF(point), QPointF(point), *buttons, NO_KEY)
        QApplication.sendEvent(compat.canvas_widget(widget.viewer), event)
        qtbot.wait(20)


def turn_wheel(widget, notches, keys=NO_KEY):
    point, turn = QPointF(widget.layers.panes.grid.area(0).center()), QPoint(0, 120 * notches)
    phase = Qt.ScrollPhase.NoScrollPhase
    event = QWheelEvent(point, point, QPoint(), turn, BUTTON.NoButton, keys, phase, False)
    QApplication.sendEvent(compat.canvas_widget(widget.viewer), event)


def slider_text(viewer):
    slider, _ = compat.sliders(viewer)[viewer.dims.order[-3]]
    return slider.findChild(QSpinBox, "number").text()


def test_drawing_and_reading_in_every_pane(reading, viewer, settle, qtbot):
    panes, state, bar = reading.layers.panes, reading.state, reading.view_bar
    titles = [each.title for each in panes.contents]
    assert titles == ["Doe_Jane_t2.nii", "b = 800 s/mm²", "ADC (10⁻³ mm²/s)"]
    assert viewer.canvas.grid.actual_shape(viewer.layers) == (1, 3)
    state.take_tool("brush", 1)
    settle()
    offset = QPoint(*[round(viewer.scene.camera.zoom)] * 2)  # to a voxel's centre
    voxel, seen = (11, 9, 1), []
    for index in range(3):
        drag(reading, qtbot, BUTTON.LeftButton, panes.grid.area(index).center() + offset)
        settle()
        assert np.argwhere(state.active_roi.mask).tolist() == [list(voxel)]
        seen.append(np.mean(panes.images_under_mouse(voxel), axis=0)[voxel])
        state.undo()
    assert seen[:2] == pytest.approx([100 + 10.5 * 22.5, state.series.signal[voxel][-1]])
    assert 1 < seen[2] / (1e3 * clinician.true_d()[voxel]) < 1.4  # perfusion raises the ADC

    bar.b_value.setCurrentText("Computed b = 2000")
    settle()
    drag(reading, qtbot, BUTTON.LeftButton, panes.grid.area(1).center() + offset)
    settle()
    (computed,) = panes.images_under_mouse(voxel)
    assert computed[voxel] == pytest.approx(950 * np.exp(-2 * seen[2]), rel=0.05)

    bar.planes.buttons["Sagittal"].click()
    settle()
    assert state.exam.grid.voxel(viewer.dims.point) == voxel
    assert slider_text(viewer) == "13 of 24"
    outlined = (viewer.screenshot(flash=False)[..., :3] == (255, 80, 80)).all(axis=2)
    around = 2 * (2 + 5) * viewer.scene.camera.zoom  # pixels, of one voxel
    assert all(around < each.sum() < 3 * around for each in np.array_split(outlined, 3, axis=1))

    viewer.canvas.grid.enabled = False  # napari's own button
    settle()
    assert not bar.panes_button.isChecked()
    assert viewer.canvas.grid.shape == (-1, -1)


def test_the_wheel_the_right_button_and_the_figure(
    reading, viewer, fit, settle, qtbot, answers, tmp_path
):
    bar, layers, camera = reading.view_bar, reading.layers.group.layers, viewer.scene.camera
    settings, zoom = get_settings().model_dump(), camera.zoom
    bar.mouse_action.setChecked(True)
    turn_wheel(reading, -1)
    assert (slider_text(viewer), camera.zoom) == ("3 of 3", zoom)
    turn_wheel(reading, 1)
    turn_wheel(reading, 1, Qt.KeyboardModifier.ControlModifier)
    assert slider_text(viewer) == "2 of 3"
    qtbot.waitUntil(lambda: camera.zoom > zoom)

    mask = clinician.box(slice(8, 16), slice(6, 14), slice(0, 2))
    reading.state.add_rois([Roi("lesion", mask, "#ff00ff")])
    fit("adc")
    before, other = layers["anatomy"].contrast_limits, layers["series"].contrast_limits
    start = reading.layers.panes.grid.area(0).center()
    drag(reading, qtbot, BUTTON.RightButton, start, start + QPoint(0, 150))
    assert layers["anatomy"].contrast_limits == pytest.approx(np.add(before, before[1] / 2))
    assert viewer.layers["Anatomy under the map"].contrast_limits[0] > 0
    assert layers["series"].contrast_limits == other
    assert get_settings().model_dump() == settings

    layers["map", "D"].colormap, layers["map", "D"].opacity = "red", 0.5
    settle()
    answers.give("save_file", tmp_path / "figure.png")
    bar.figure_button.click()
    settle()
    saved = PIL.Image.open(tmp_path / "figure.png")
    assert saved.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    figure, screen = np.asarray(saved)[..., :3], viewer.screenshot(flash=False)[..., :3]

    box, side = snapshot(reading.layers).box, saved.width / 3
    for index in range(3):
        for millimetres in ([1, 1], [-3, 12], [5, -15]):
            middle = reading.layers.panes.grid.area(index).center()
            row, column = np.rint(np.multiply(millimetres, camera.zoom)).astype(int)
            place = (camera.center[1:] + np.array(millimetres) - box[:, 0]) * side / np.ptp(box[1])
            printed = figure[round(place[0]), round(index * side + place[1])]
            np.testing.assert_allclose(
                printed, screen[middle.y() + row, middle.x() + column].astype(int), atol=10
            )
    assert (figure == (255, 0, 255)).all(axis=2).sum() > 1000

    answers.give("save_file", tmp_path / "slices.svg")
    bar.menu.actions()[0].trigger()
    settle()
    text = (tmp_path / "slices.svg").read_text()
    assert re.findall(r"Slice (\d) of 3", text) == list("222333")
    assert "10 mm" in text
    assert "Doe" not in text

    answers.give("save_file", tmp_path / "report.html")
    reading.saving.report()
    settle()
    opening = (tmp_path / "report.html").read_text().partition("ROI estimates")[0]
    (first,) = re.findall(r'base64,([^"]+)', opening)
    width, height = PIL.Image.open(io.BytesIO(base64.b64decode(first))).size
    assert width / height == pytest.approx(saved.width / saved.height, rel=0.01)


def test_a_nudge_moves_the_anatomy_and_is_saved(reading, load, settle, answers, tmp_path):
    state, bar = reading.state, reading.view_bar
    before = state.exam.anatomy.data[20, 20, 1]
    for _ in range(4):
        bar.arrows["→"].click()
    settle()
    assert reading.message.text() == "Anatomy moved: 2.0 mm left."
    assert state.exam.anatomy.data[20, 20, 1] == pytest.approx(before + 21)
    assert state.unsaved == ["the anatomy's alignment"]
    answers.give("save_file", tmp_path / "work.voxelwise")
    reading.save_button.click()
    settle()
    load(tmp_path / "work.voxelwise")
    assert state.exam.anatomy.data[20, 20, 1] == pytest.approx(before + 21)
    assert not state.unsaved
    bar.reset_button.click()
    settle()
    assert state.exam.anatomy.data[20, 20, 1] == pytest.approx(before)


def test_a_study_opens_with_its_t2_and_gives_a_colour_series(
    fitting, load, fit, settle, answers, tmp_path
):
    truth, study = scanner.Truth.make(b_values=(0, 800)), tmp_path / "study"
    scanner.save(study / "1", scanner.changed(scanner.classic(truth), StudyDate="20240229"))
    scanner.save(study / "2", scanner.anatomy(truth, StudyDate="20240229"))
    load(study)
    assert re.fullmatch(r"2024-02-29, .*\nAnatomy: .*t2_tse_tra", fitting.load_panel.summary.text())
    assert fitting.fit_panel.model.currentText() == "ADC"
    mask = np.zeros(fitting.state.series.shape, bool)
    mask[2:4, 4:6, 1] = True
    fitting.state.add_rois([Roi("lesion", mask, "#ff00ff")], stored=True)
    fit("adc")
    answers.give("open_folder", tmp_path)
    fitting.view_bar.colour_action.trigger()
    settle()
    images = [pydicom.dcmread(path) for path in (tmp_path / "colour-series").glob("*.dcm")]
    assert len(images) == mask.shape[2]
    (image,) = (each for each in images if (each.pixel_array == (255, 0, 255)).all(axis=2).any())
    assert (image.StudyInstanceUID, image.FrameOfReferenceUID) == (scanner.STUDY, scanner.FRAME)
    outline = np.argwhere((image.pixel_array == (255, 0, 255)).all(axis=2))
    middle = (outline.min(axis=0) + outline.max(axis=0)) / 2 * np.array(image.PixelSpacing, float)
    directions = np.array(image.ImageOrientationPatient, float).reshape(2, 3)
    found = np.array(image.ImagePositionPatient, float) + middle[::-1] @ directions
    true = fitting.state.series.affine @ [2.5, 4.5, 1, 1]
    np.testing.assert_allclose(found * [-1, -1, 1], true[:3], atol=0.1)

    answers.give("ask", "Discard")
    load(clinician.write_series(tmp_path / "next.nii"))
    assert (fitting.state.method, fitting.fit_panel.model.currentText()) == ("adaptive", "IVIM")


def test_arrow_keys_page_after_a_rename(fitting, viewer, load, paint, series_path, qtbot):
    viewer.show()
    load(series_path)
    paint()
    fitting.window().activateWindow()
    qtbot.waitUntil(fitting.window().isActiveWindow)
    names = fitting.roi_panel.list
    names.setFocus()
    names.editItem(names.item(0))
    qtbot.keyClicks(QApplication.focusWidget(), "liver")
    qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: fitting.state.active_roi.name == "liver")
    qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Right)
    assert slider_text(viewer) == "3 of 3"
