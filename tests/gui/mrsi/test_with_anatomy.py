from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLineEdit

from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import COLOURS, Item
from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.mrsi.layers.mouse import Drag

Key, LEFT, PLAIN = Qt.Key, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def test_a_whole_reading_by_keyboard(reader):
    widget, state = reader.widget, reader.state
    assert not reader.viewer.layers
    reader.begin("an")
    items = state.reading.items
    ppm, shown = widget.spectrum.curve.getData()
    stored = state.case.ppm[within := (state.case.ppm > 1.8) & (state.case.ppm < 3.9)]
    expected = state.study.spectrum(items[0]).real[within]
    assert np.corrcoef(np.interp(stored, ppm, shown), expected)[0, 1] > 0.9999

    reader.press(*"12345ro", "s", "1", "b", "2", "3", "u")
    assert reader.scores() == [1, 2, 3, 4, 5, "reject", "outside", 2]
    assert [score.item for score in state.study.scores()] == [*items[:7], items[8]]
    assert state.item == items[9]
    assert widget.pad.progress.text().startswith(f"8 of {len(items)} scored, about")
    overlay = state.grid.from_display(np.moveaxis(reader.viewer.layers["Scores: an"].data, -1, 0))
    assert "#{:02x}{:02x}{:02x}".format(*overlay[items[4].voxel]) == COLOURS[5]
    assert overlay[items[7].voxel][3] == 0

    widget.anatomy.consensus.click()
    assert state.study.is_consensus("an", "anatomy")
    reader.press(*"1" * (len(items) - 8))
    assert "finished" in widget.message.text()
    assert reader.viewer.layers[0].name == "case-02 T2"
    reader.press("4")
    assert (reader.scores()[-1], len(reader.scores())) == (4, len(items))


def test_arrows_clicks_and_regions(reader):
    state, anatomy = reader.state, reader.widget.anatomy
    reader.begin("an")
    state.go_to(Item("case-01", 3, 3, 2))
    affine = state.case.affine[:3, :3]
    for key, axis in ((Key.Key_Right, 0), (Key.Key_Down, 1), (Key.Key_PageDown, 2)):
        before = state.item.voxel
        reader.press(key)
        moved = affine @ np.subtract(state.item.voxel, before)
        assert (abs(moved).argmax(), moved[axis] < 0) == (axis, True)  # left, posterior, inferior
    assert state.grid.voxel(reader.viewer.dims.point)[2] == state.item.z
    reader.viewer.dims.set_point(0, state.grid.position((0, 0, 2))[0])
    assert state.item.z == 2

    reader.drag((1, 4, 2))
    assert state.item == Item("case-01", 1, 4, 2)
    expected = state.neighbour((0, -1, 0))
    QTest.mouseClick(anatomy.neighbours, LEFT, pos=QPoint(anatomy.neighbours.width() // 2, 5))
    assert state.item == expected != Item("case-01", 1, 4, 2)

    reader.drag((1, 1, 2), (2, 2, 2), (3, 2, 2))
    assert anatomy.place.text() == "Selected voxels: 6"
    reader.press("o")
    box = {(x, y, 2) for x in (1, 2, 3) for y in (1, 2)}
    assert {score.item.voxel for score in state.study.scores()} == box
    reader.press("u")
    anatomy.tool.setCurrentText(Drag.PAINT.value)
    reader.drag((1, 1, 2), (4, 1, 2), (4, 3, 2))
    reader.click(reader.widget.pad.buttons[5])
    assert reader.scores() == [5] * 6
    reader.drag((1, 1, 2), (4, 1, 2))
    reader.press(Key.Key_Escape)
    assert state.region is None


def test_a_held_key_scores_once_and_typing_scores_nothing(reader):
    reader.begin("an")
    for kind, repeated in [(QEvent.Type.KeyPress, False)] + [
        (QEvent.Type.KeyRelease, True),
        (QEvent.Type.KeyPress, True),
    ] * 10:
        QApplication.sendEvent(reader.widget, QKeyEvent(kind, Key.Key_3, PLAIN, "3", repeated))
    assert reader.scores() == [3]

    field = QLineEdit(reader.widget)
    field.show()
    field.setFocus()
    reader.press(*"12")
    assert (field.text(), reader.scores()) == ("12", [3])
    reader.canvas.setFocus()
    reader.press("2")
    assert reader.scores() == [3, 2]
    labels = reader.viewer.add_labels(np.zeros((4, 4, 4), np.uint8))
    reader.press("2")
    assert (labels.mode != "pan_zoom", reader.scores()) == (True, [3, 2])


def test_a_score_that_cannot_be_saved_does_not_move_on(reader):
    reader.begin("an")
    first = reader.state.item
    reader.state.study.database.rows("PRAGMA query_only = ON")
    reader.press("4")
    assert (reader.state.item, reader.widget.message.is_error) == (first, True)
    reader.state.study.database.rows("PRAGMA query_only = OFF")
    reader.press("4")
    assert (reader.scores(), reader.widget.message.text()) == ([4], "")


def test_phase_broadening_contrast_and_a_deleted_layer(reader):
    reader.begin("an")
    spectrum, layers = reader.widget.spectrum, reader.viewer.layers
    upright = spectrum.curve.getData()[1]
    spectrum.sliders["phase"].setValue(180)
    assert np.corrcoef(upright, spectrum.curve.getData()[1])[0, 1] < -0.999
    spectrum.sliders["broadening"].setValue(5)
    layers.remove(layers[0])
    reader.press("1")
    assert [slider.value() for slider in spectrum.sliders.values()] == [0, 0, 0, 5]
    full = layers["case-01 T2"].data.std()
    reader.widget.anatomy.contrast.setValue(0)
    reader.settle()
    assert layers["case-01 T2"].data.std() < 0.4 * full
    # The dock must leave room for the image on a small screen.
    assert reader.window.height() <= 740
    assert reader.widget.minimumSizeHint().width() <= 620
    assert spectrum.plot.height() > 240


def test_the_t2_lies_under_the_right_voxel_of_a_tilted_grid(newcomer, study_sources, tmp_path):
    case, voxel = mrsi.load_case(study_sources[0][0]), (1, 4, 2)
    cosine, sine = np.cos(0.3), np.sin(0.3)
    tilt = np.array([[-1, 0, 0, 9], [0, cosine, -sine, 0], [0, sine, cosine, 0], [0, 0, 0, 1]])
    case = replace(case, affine=tilt @ case.affine)
    t2_affine = np.diag([2.0, 2, 2, 1])
    t2_affine[:3, 3] = (case.affine @ [*voxel, 1])[:3] - 60
    spot = np.ones((61, 61, 61))
    spot[28:33, 28:33, 28:33] = 0.01
    newcomer.state.open(
        mrsi.Study.create(tmp_path / "s", [replace(case, t2=Image(spot, t2_affine))])
    )
    newcomer.begin("an")
    t2 = newcomer.viewer.layers[0]
    dark = np.argwhere((t2.data > 0) & (t2.data < 0.5)).mean(axis=0)
    np.testing.assert_allclose(t2.data_to_world(dark), newcomer.state.grid.position(voxel), atol=1)


def test_a_drag_too_quick_for_any_move_to_arrive_selects_its_box(reader):
    reader.begin("an")
    z = reader.state.item.z
    reader.drag((1, 1, z), (3, 2, z), flick=True)
    assert reader.state.region.sum() == reader.state.region[1:4, 1:3, z].sum() == 6


@pytest.mark.parametrize("blinded", [False, True])
def test_a_reader_checks_the_processing_and_goes_back(reader, blinded):
    reader.begin("e1", blinded)
    spectrum, pad, item = reader.widget.spectrum, reader.widget.pad, reader.state.item
    case = reader.state.study.case(item.case)
    fid = case.fids[item.voxel]
    assert f"SNR {reader.state.study.spectra(item.case).snr[item.voxel]:.0f}" in (
        spectrum.caption.toPlainText()
    )
    for name, part in (("Unprocessed", np.real), ("Magnitude", abs)):
        reader.press("v")
        ppm, shown = spectrum.curve.getData()
        turns = np.outer(ppm - case.centre, case.times) * case.frequency
        direct = np.exp(2j * np.pi * turns) @ fid - fid[0] / 2
        assert spectrum.views.currentText().startswith(name)
        assert np.corrcoef(shown, part(direct))[0, 1] > 0.999
    reader.press("v")
    assert np.corrcoef(spectrum.curve.getData()[1], fid.real)[0, 1] > 0.9999
    assert spectrum.plot.viewRange()[0] == pytest.approx([0, 1000 * case.times[-1]])

    reader.press("4")
    assert (spectrum.views.currentIndex(), pad.given.text()) == (0, "Not scored")
    assert spectrum.plot.viewRange()[0] == pytest.approx([1.8, 3.9])
    reader.press("b")
    assert pad.given.text() == "Given: 4 possibly tumour"
    assert [key for key, button in pad.buttons.items() if button.isChecked()] == [4]


def test_the_t2_keeps_its_slices_and_no_voxel_is_scored_unseen(newcomer, study_sources, tmp_path):
    case = mrsi.load_case(study_sources[0][0])
    numbered = np.broadcast_to(np.arange(1.0, 15), (30, 30, 14))
    thinner = np.array([[0.5, 0, 0, -4], [0, 0.5, 0, -4], [0, 0, 0.4, -1.0], [0, 0, 0, 1]])
    case = replace(case, t2=Image(numbered, case.affine @ thinner))
    newcomer.state.open(mrsi.Study.create(tmp_path / "s", [case]))
    newcomer.begin("an")
    dims, t2, state = newcomer.viewer.dims, newcomer.viewer.layers[0], newcomer.state
    middle = t2.data[::-1, t2.data.shape[1] // 2, t2.data.shape[2] // 2]
    np.testing.assert_allclose(14 * middle, np.arange(1, 15), atol=0.01)
    levels = []
    for step in range(2, 12):
        dims.set_current_step(0, step)
        newcomer.settle()
        levels.append(state.item.z)
        assert dims.current_step[0] == step
    assert levels == [3, 3, 3, 2, 2, 1, 1, 1, 0, 0]
    dims.set_current_step(0, 13)
    newcomer.press("5")
    assert newcomer.scores() == []
    newcomer.press("5")
    assert newcomer.scores() == [5]
