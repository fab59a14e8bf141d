import shutil

import nibabel
import numpy as np
import PIL.Image
import pytest
from qtpy.QtCore import Qt

from napari_voxelwise import mrsi
from napari_voxelwise.gui import plugin


def drop(user, path):
    user.viewer.open(str(path), plugin="napari-voxelwise")
    user.settle()


def test_a_dropped_file_is_shown_with_its_fit_and_maps(newcomer, study_sources, tmp_path):
    drop(newcomer, study_sources[0][0])
    widget, state, layers = newcomer.widget, newcomer.state, newcomer.viewer.layers
    page, case = widget.previews.page, mrsi.load_case(*study_sources[0])
    assert (state.study, state.drafts) == (None, study_sources[:1])
    assert "63.87 MHz; TE 120 ms; 256 points" in page.protocol.text()
    assert {"fit", "citrate", "residual"} <= set(widget.spectrum.extra_curves)
    page.overlay.setCurrentText("CC/C")
    before = state.item
    newcomer.press(Qt.Key.Key_Right)
    assert abs(state.item.x - before.x) == 1
    ratio = mrsi.quantify(case)["ratio"]
    shown = state.grid.from_display(layers["CC/C"].data)
    np.testing.assert_allclose(shown[case.gland > 0], ratio[case.gland > 0], rtol=1e-3)
    assert f"CC/C {ratio[state.item.voxel]:.3g}" in page.numbers.text()

    # The curve that lies in the current voxel is that voxel's own spectrum.
    starts = layers["Spectra"].data[:, 0]
    own = starts[[state.grid.voxel(at * state.grid.scale) == state.item.voxel for at in starts]]
    spectra = mrsi.preprocess(case)
    ppm = np.interp(own[:, 2] - own[:, 2].round(), [-0.46, 0.46], [3.6, 2.1])
    expected = np.interp(ppm, spectra.ppm, spectra.values[state.item.voxel].real)
    assert np.corrcoef(-own[:, 1], expected)[0, 1] > 0.85

    newcomer.menu("maps", open_folder=tmp_path)
    saved = nibabel.load(tmp_path / "simulated-01_ratio.nii.gz")
    np.testing.assert_allclose(saved.get_fdata(), shown, rtol=1e-6)
    newcomer.menu("spectrum", save_file=tmp_path / "spectrum.svg")
    title = f"simulated-01 (simulated), voxel {state.item.voxel}"
    assert title in (tmp_path / "spectrum.svg").read_text()
    newcomer.menu("slice", save_file=tmp_path / "slice")
    with PIL.Image.open(tmp_path / "slice.png") as picture:
        pixels = np.asarray(picture)[..., :3]
    assert 500 < (pixels == (0xFF, 0x4F, 0xE1)).all(axis=-1).sum() < 20_000  # the current voxel


def test_a_drawn_gland_survives_closing_and_enters_the_study(
    newcomer, answers, study_sources, tmp_path
):
    spectra = shutil.copy(study_sources[0][0], tmp_path / "a.nii")
    drop(newcomer, spectra)
    state, page = newcomer.state, newcomer.widget.previews.page
    answers.give("ask", "Its T2 image")
    drop(newcomer, study_sources[0][1])
    assert newcomer.viewer.layers[0].name == "a T2"
    newcomer.click(page.tools.buttons["ellipse"])
    dims, z = newcomer.viewer.dims, state.item.z
    for step in range(dims.nsteps[0]):
        if state.grid.voxel([dims.range[0].start + step * dims.range[0].step, 0, 0]) == (6, 5, z):
            dims.set_current_step(0, step)
            newcomer.drag((1.5, 0.5, z), (3, 3, z), (4.5, 3.5, z))
    newcomer.drag((-0.5, 3.5, z), (1.5, 5.5, z))
    newcomer.click(page.undo_button)
    drawn = state.case.pool
    assert drawn[3, 1:4, z].all()
    assert drawn.sum() == drawn[2:5, 1:4, z].sum()
    newcomer.menu("gland", save_file=tmp_path / "mine.nii.gz")
    assert np.array_equal(mrsi.load_case(spectra, gland=tmp_path / "mine.nii.gz").gland, drawn)
    assert nibabel.load(tmp_path / "mine.nii.gz").header.get_zooms()[0] < 2

    newcomer.click(page.close_button)
    assert not newcomer.viewer.layers
    drop(newcomer, spectra)
    assert page.table.item(0, 2).text() == "Drawn"
    answers.give("save_file", tmp_path / "new")
    newcomer.click(page.create_button)
    assert np.array_equal(state.study.cases["case-01"].pool, drawn)


def test_the_slices_between_drawn_ones_are_filled_as_one_stroke(newcomer, study_sources, tmp_path):
    drop(newcomer, shutil.copy(study_sources[0][0], tmp_path / "a.nii"))  # away from its mask
    newcomer.state.replace_draft("t2", study_sources[0][1])
    newcomer.settle()
    previews = newcomer.widget.previews
    newcomer.click(previews.page.fill_button)
    assert "two slices" in newcomer.widget.message.text()
    newcomer.click(previews.page.tools.buttons["brush"])
    layer = previews.drawing.layer
    drawn = np.zeros(layer.data.shape, bool)
    drawn[[0, -1], 4:-4, 4:-4] = True
    layer.data_setitem(np.nonzero(drawn), 1)
    newcomer.click(previews.page.fill_button)
    assert layer.data[:, 4:-4, 4:-4].all()
    assert newcomer.state.case.pool[3, 3].all()
    newcomer.click(previews.page.undo_button)
    assert np.array_equal(layer.data > 0, drawn)


@pytest.mark.parametrize(
    ("file", "words"),
    [("philips_grid/press_ref.sdat", "water reference"), ("svs_siemens/SVS_30.IMA", "brain")],
)
def test_what_is_not_prostate_is_named_and_gets_no_ratio(newcomer, shared_data, file, words):
    path, widget = shared_data / "mrs" / file, newcomer.widget
    drop(newcomer, path)
    assert widget.warning.text().startswith(f"{path.name} looks like")
    assert words in widget.warning.text()
    assert (widget.previews.page.overlay.count(), widget.spectrum.extra_curves) == (1, {})
    assert np.ptp(widget.spectrum.curve.getData()[1]) > 0.3


def test_nothing_is_previewed_while_blinded(reader, study_sources):
    reader.begin("e1", blinded=True)
    drop(reader, study_sources[0][0])
    assert (reader.state.blinded, reader.state.drafts, len(reader.viewer.layers)) == (True, [], 0)
    assert plugin.get_study_reader(str(study_sources[0][1])) is None
