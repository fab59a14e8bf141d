"""A radiologist outlines a lesion, with real mouse events and keys."""

import shutil

import clinician
import nibabel
import numpy as np
import PIL.Image
import pytest
from qtpy.QtCore import Qt

from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.ivim import models, phantoms
from napari_voxelwise.reports.roi_summary import NAME

SHAPE, CENTRE = (40, 36, 9), (24, 16, 4)
X, Y, Z = np.indices(SHAPE)
LESION = np.sqrt(((X - 24) / 6) ** 2 + ((Y - 16) / 5) ** 2 + ((Z - 4) / 2.4) ** 2) <= 1
SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def cube(x, y, z):
    return (x[0] <= X) & (x[1] >= X) & (y[0] <= Y) & (y[1] >= Y) & (z[0] <= Z) & (z[1] >= Z)


class Reader(clinician.Mouse):
    """Counts every drop, click, drag and key as one gesture."""

    def __init__(self, widget, qtbot, settle):
        super().__init__(widget, qtbot)
        self.gestures, self._settle = 0, settle
        widget.viewer.window.resize(1366, 740)
        widget.viewer.show()
        widget.window().activateWindow()
        qtbot.waitUntil(widget.window().isActiveWindow)

    @property
    def mask(self):
        return self._widget.state.active_roi.mask

    def _done(self):
        self.gestures += 1
        self._settle()

    def drop(self, *paths):
        clinician.drop(compat.drop_target(self._widget.viewer), *paths)
        self._done()

    def click(self, button):
        assert button.visibleRegion().boundingRect() == button.rect()
        self._qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
        self._done()

    def press(self, key, held=Qt.KeyboardModifier.NoModifier):
        self._qtbot.keyClick(self._canvas, getattr(Qt.Key, f"Key_{key}"), held)
        self._done()

    def drag(self, *voxels):
        super().drag(*voxels)
        self._done()

    def go_to(self, voxel):
        dims = self._widget.viewer.dims
        dims.point = (dims.point[0], *self._widget.state.exam.grid.position(voxel))


@pytest.fixture
def reader(fitting, qtbot, settle):
    return Reader(fitting, qtbot, settle)


@pytest.fixture
def study(tmp_path):
    """The T2 shows a dark box where the diffusion series has its lesion."""
    (folder := tmp_path / "study").mkdir()
    rng = np.random.default_rng(0)
    clean = models.signal(clinician.B_VALUES, 1000, np.where(LESION, 0.7e-3, 1.4e-3), 0.1, 0.03)
    clinician.write_image(folder / "dwi.nii", phantoms.add_noise(clean, 20, rng).astype("f4"))
    (folder / "dwi.bval").write_text(" ".join(map(str, clinician.B_VALUES)))
    t2 = np.where(cube((21, 27), (13, 19), (3, 5)), 300, 700) + rng.normal(0, 20, SHAPE)
    clinician.write_image(folder / "t2.nii", t2.astype("f4"))
    return sorted(folder.iterdir())


def test_from_a_dropped_study_to_a_figure_in_twelve_gestures(
    fitting, reader, study, answers, tmp_path
):
    reader.drop(*study)
    reader.click(fitting.view_bar.panes_button)
    reader.click(fitting.roi_panel.tools.buttons["grow"])
    reader.pane = 2
    reader.drag((23, 16, 4), (26, 16, 4), (30, 17, 4))
    assert reader.mask.any(axis=(0, 1)).sum() == 5
    assert dice(reader.mask, LESION) > 0.95
    line = fitting.table.lines[0]
    assert fitting.table.view.isVisible()
    assert fitting.tabs.currentWidget().verticalScrollBar().maximum() == 0
    assert float(line.cells["D"].split()[0]) == pytest.approx(0.7, abs=0.04)
    assert float(line.cells["f"].split()[0]) == pytest.approx(0.1, abs=0.02)
    assert line.cells[NAME].endswith(f"n = {reader.mask.sum()}")
    assert line.remark == f"{reader.mask.sum() * 0.02:.3g} mL, longest diameter 26 mm"
    answers.give("save_file", tmp_path / "figure.png")
    reader.click(fitting.view_bar.figure_button)
    figure = np.asarray(PIL.Image.open(tmp_path / "figure.png"))[..., :3]
    assert (figure == (255, 80, 80)).all(axis=2).sum() > 500  # the outline
    assert reader.gestures + 1 <= 12  # with the file dialog's Save

    reader.press("Z", CONTROL)  # the whole drag is one step
    assert not reader.mask.any()
    reader.pane = 0
    reader.drag(CENTRE, (28, 16, 4))
    assert dice(reader.mask, cube((21, 27), (13, 19), (3, 5))) > 0.95


def test_the_same_on_a_scanners_study(fitting, reader, shared_data, answers, tmp_path):
    for name in ("dwi/siemens_trace_skyra", "anatomy/prostate_t2"):
        shutil.copytree(shared_data / name, tmp_path / "study" / name)
    reader.drop(tmp_path / "study")
    reader.click(fitting.view_bar.panes_button)
    reader.press("H")
    here = fitting.layers.images.slice_index
    for index in (0, 4):
        for _ in range(index):
            reader.press("Right")
        z = fitting.layers.images.slice_index
        reader.drag((38.5, 60.5, z), (44.5, 60.5, z), (44.5, 66.5, z), (38.5, 66.5, z))
    reader.press("J")
    expected = np.zeros_like(reader.mask)
    expected[39:45, 61:67, min(here, z) : max(here, z) + 1] = True
    assert expected.sum() == 5 * 36
    assert np.array_equal(reader.mask, expected)
    assert 0.8 < float(fitting.table.lines[0].cells["ADC"].split()[0]) < 2
    answers.give("save_file", tmp_path / "figure.svg")
    reader.click(fitting.view_bar.figure_button)
    assert (tmp_path / "figure.svg").stat().st_size > 10_000
    assert reader.gestures + 1 <= 12


def test_every_shape_takes_the_voxels_whose_centres_it_holds(fitting, reader, study):
    reader.drop(*study)
    reader.click(fitting.view_bar.panes_button)
    reader.go_to(CENTRE)
    planes = {
        "Axial": [(21.6, 13.6, 4), (25.6, 13.6, 4), (25.6, 17.6, 4), (21.6, 17.6, 4)],
        "Coronal": [(21.6, 16, 1.6), (25.6, 16, 1.6), (25.6, 16, 5.6), (21.6, 16, 5.6)],
        "Sagittal": [(24, 13.4, 1.4), (24, 17.4, 1.4), (24, 17.4, 5.4), (24, 13.4, 5.4)],
    }
    for reader.pane, (plane, corners) in enumerate(planes.items()):
        reader.click(fitting.view_bar.planes.buttons[plane])
        reader.go_to(CENTRE)
        expected = cube(*zip(np.min(corners, axis=0), np.max(corners, axis=0), strict=True))
        assert expected.sum() == 16
        for key, draw in (("3", reader.polygon), ("H", reader.drag)):
            reader.press(key)
            draw(*corners)
            assert np.array_equal(reader.mask, expected), (plane, key)
            reader.press("Z", CONTROL)
            assert not reader.mask.any()
    reader.press("G")
    reader.drag(CENTRE, (24, 21, 4))
    assert dice(reader.mask, LESION) > 0.95

    world = [fitting.state.exam.grid.position(corner) for corner in corners]
    fitting.imports.rois_from_layer(fitting.viewer.add_shapes([world], shape_type="polygon"))
    assert np.array_equal(reader.mask, expected)


def test_copying_moving_and_combining(fitting, reader, study, qtbot):
    state, menu = fitting.state, fitting.roi_panel.edit_menu
    reader.drop(*study)
    reader.press("J")
    assert "Draw an ROI first" in fitting.message.text()
    reader.press("H")
    reader.drag((19.5, 12.5, 4), (23.5, 12.5, 4), (23.5, 16.5, 4), (19.5, 16.5, 4))
    reader.press("Right", SHIFT)
    reader.press("Right", SHIFT)
    assert fitting.layers.images.slice_index == 2
    assert np.array_equal(reader.mask, cube((20, 23), (13, 16), (2, 4)))
    reader.press("M")
    reader.drag((21, 14, 2), (1, 1, 2), (24, 15, 2))
    moved = cube((23, 26), (14, 17), (2, 4))
    assert np.array_equal(reader.mask, moved)
    reader.keys = SHIFT
    reader.drag((24, 15, 2), (26, 15, 2))
    assert np.array_equal(reader.mask, moved & (Z > 2) | cube((25, 28), (14, 17), (2, 2)))
    reader.press("Z", CONTROL)
    reader.keys = Qt.KeyboardModifier.NoModifier
    qtbot.keyPress(reader._canvas, Qt.Key.Key_Space)
    reader.drag((24, 15, 2), (26, 15, 2))
    qtbot.keyRelease(reader._canvas, Qt.Key.Key_Space)
    assert np.array_equal(reader.mask, moved)
    assert state.tool == "move"

    clinician.pick(menu, "Duplicate")
    for answer in ("reject", "accept"):
        assert np.array_equal(reader.mask, moved)
        clinician.pick(menu, "Grow or shrink")
        for millimetres in (9, 2):
            fitting.editing.dialog.millimetres.setValue(millimetres)
        getattr(fitting.editing.dialog, answer)()
    grown = cube((22, 27), (14, 17), (2, 4)) | cube((23, 26), (13, 18), (2, 4))
    for text, expected in (("Subtract", grown & ~moved), ("Intersect with", moved)):
        assert np.array_equal(reader.mask, grown)
        menu.aboutToShow.emit()
        next(each for each in menu.actions() if each.text() == text).menu().actions()[0].trigger()
        assert np.array_equal(reader.mask, expected)
        state.undo()
    state.undo()
    assert np.array_equal(reader.mask, moved)

    fitting.window().activateWindow()
    fitting.viewer.add_labels(np.zeros((2, 2, 2), int))
    reader.press("N")  # the user's own layer keeps its keys
    assert len(state.rois) == 2


def test_keeping_a_range_of_a_map(fitting, load, settle, series_path, fit, answers, tmp_path):
    boxes = clinician.box(slice(2, 20), slice(3, 9)), clinician.box(3, 3)
    masks = [clinician.write_image(tmp_path / f"{n}.nii", box) for n, box in enumerate(boxes)]
    load(series_path)
    answers.give("open_files", masks)
    clinician.pick(fitting.roi_panel.import_menu, "From files")
    settle()
    fit()
    assert len(fitting.state.rois) == 2
    clinician.pick(fitting.roi_panel.edit_menu, "Keep a range")
    dialog = fitting.editing.dialog
    assert dialog.source.currentText().startswith("D (10⁻³ mm²/s)")
    assert np.array_equal(fitting.state.active_roi.mask, boxes[0])
    dialog.low.setValue(0.99)
    dialog.high.setValue(1.21)
    dialog.accept()
    within = abs(clinician.true_d() - 1.1e-3) < 0.11e-3
    assert np.array_equal(fitting.state.active_roi.mask, boxes[0] & within)


def test_typed_b_values_are_offered_for_the_next_series(fitting, load, settle, tmp_path):
    entry, typed = fitting.load_panel.b_values, "0 20 50 100 200 500 800"
    paths = [clinician.write_series(tmp_path / f"{n}.nii", s0=n, listed=False) for n in (5, 9)]
    load(paths[0])
    assert not entry.field.text()
    for text in ("0 20 50", typed.replace(" ", ", ")):
        entry.field.setText(text)
        entry.apply_button.click()
        settle()
    load(paths[1])
    assert entry.field.text() == typed
    assert fitting.state.series.signal.max() == pytest.approx(5)  # not before the user agrees
    entry.apply_button.click()
    settle()
    assert np.array_equal(fitting.state.series.signal, nibabel.load(paths[1]).dataobj)
    load(clinician.write_series(tmp_path / "short.nii", (0, 100, 800), listed=False))
    assert not entry.field.text()
