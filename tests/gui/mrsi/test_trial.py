"""A study's lead runs a trial from the widget."""

import shutil

import numpy as np
import pytest
from qtpy.QtCore import Qt
from sklearn.metrics import roc_auc_score
from small_study import SHAPE

from napari_voxelwise import mrsi
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image


def amend(reader, entry, *replies):
    for dialog, answer in replies:
        reader.answers.give(dialog, answer)
    reader.menu(entry)
    assert not reader.widget.message.is_error, reader.widget.message.text()


def test_a_late_patient_and_a_mistyped_name_lose_no_score(reader, answers, study_path, tmp_path):
    widget, start, study = reader.widget, reader.widget.start, reader.state.study
    start.subsample.setValue(8)
    reader.click(start.protocol_button)
    assert (study.protocol.subsample, start.subsample.isEnabled()) == (8, False)
    reader.menu("close")
    with mrsi.Study.open(shutil.copy(study_path, tmp_path / "copy")) as copy:
        for name, value in (("e1", 1), ("e11", 2), ("e1", 3)):
            copy.reading(name, blinded=True).score(value)
    reader.menu("open", open_file=study_path)
    study = reader.state.study

    [(late, _, gland)] = mrsi.write_cohort(tmp_path, 1, seed=9, shape=SHAPE, points=256)
    reader.menu("add_cases")
    answers.give("open_files", [late])
    reader.click(widget.previews.page.add_button)
    reader.click(widget.previews.page.add_cases_button)
    added = list(study.cases)[2]
    assert f"{late.name} is {added}" in widget.message.text()
    assert np.array_equal(study.cases[added].gland, mrsi.load_case(late, gland=gland).gland)

    amend(reader, "merge", ("open_files", [tmp_path / "copy"]))
    assert "2 by e1 (blinded), 1 by e11 (blinded)" in widget.message.text()
    amend(reader, "rename_reader", ("choose", [1]), ("ask_text", "E1"), ("ask", "Join"))
    assert widget.message.text() == "Recorded: joined e11 to e1."
    assert (start.readings.count(), len(study.history())) == (1, 3)
    done = len(study.scores())
    assert start.readings.item(0).text() == f"e1, blinded: {done} of 12"

    amend(reader, "exclude_case", ("choose", [2]), ("choose", [0]))
    assert "2 simulated cases and 1 excluded" in widget.title.text()
    amend(reader, "include_case", ("choose", [0]))
    amend(reader, "withdraw_reader", ("choose", [0]))
    assert study.scores() == []
    amend(reader, "reinstate_reader", ("choose", [0]))
    reader.begin("e1", blinded=True)
    reader.press(*"4" * (12 - done))
    assert reader.state.reading.finished
    assert sum(score.case == added for score in study.scores()) == 4


def test_histology_practice_adjudication_and_accuracy(reader, answers, tmp_path):
    widget, state, study = reader.widget, reader.state, reader.state.study
    case, random = study.cases["case-01"], np.random.default_rng(0)
    tumour = np.indices(SHAPE)[0] < 3
    write_image(tmp_path / "histology.nii", Image(tumour, case.affine))
    scores = {n: random.integers(1, 4, SHAPE) + 2 * tumour for n in ("e1", "e2")}
    for name, values in scores.items():
        for value in range(1, 6):
            voxels = np.argwhere(case.pool & (values == value))
            study.reading(name).score_region("case-01", voxels, value)
    file = ("ask", "Choose a file"), ("open_file", tmp_path / "histology.nii")
    amend(reader, "add_reference_mask", ("choose", [0]), *file, ("ask_text", "histology"))
    counted = study.scores()

    widget.start.reader.setText("new")
    answers.give("ask", "histology")
    reader.click(widget.start.practice_button)
    assert "Histology" not in widget.pad.remark.text()
    expected = "5 tumour" if tumour[state.item.voxel] else "1 no tumour"
    reader.press("3")
    assert f"You: 3 undecided. Histology: {expected}." in widget.pad.remark.text()
    assert study.scores() == counted
    reader.click(widget.leave_button)

    widget.start.reader.setText("lead")
    answers.give("ask", "Any difference")
    reader.click(widget.start.adjudicate_button)
    apart, voxel = abs(scores["e1"] - scores["e2"]) * case.pool, state.item.voxel
    assert (state.reading.total, apart[voxel]) == (np.count_nonzero(apart), 2)
    for name, values in scores.items():
        assert f"{name}: {values[voxel]} " in widget.pad.remark.text()
    reader.press("4")
    reader.click(widget.leave_button)
    assert widget.start.readings.findItems(
        f"lead, adjudicating: 1 of {np.count_nonzero(apart)}", Qt.MatchFlag.MatchExactly
    )

    tab = widget.readers.agreement
    widget.tabs.setCurrentIndex(widget.tabs.count() - 1)
    reader.settle()
    assert tab.agreement.readers == ["e1", "e2"]
    tab.reference.setCurrentText("histology")
    reader.settle()
    auc = roc_auc_score(tumour[case.pool], scores["e2"][case.pool])
    assert tab.table.item(1, 0).text() == f"{auc:.2f}"
    answers.give("choose", [0])
    answers.give("save_file", tmp_path / "first.svg")
    reader.click(tab.figure_button)
    assert "<svg" in (tmp_path / "first.svg").read_text()
    reader.menu("export", ask="Without it", open_folder=tmp_path / "out")
    assert (tmp_path / "out/scores.csv").exists()
    assert not (tmp_path / "out/reference.csv").exists()
    amend(reader, "remove_reference", ("choose", [0]), ("choose", [0]))
    assert state.study.references() == []


def test_diffusion_lies_under_the_right_voxel_and_the_reading_goes_on(reader, tmp_path):
    widget, state, layers = reader.widget, reader.state, reader.viewer.layers
    reader.begin("an")
    reader.press("2")
    item, affine = state.item, np.diag([-3.0, 3, 3, 1])
    affine[:3, 3] = (state.case.affine @ [*item.voxel, 1])[:3] - affine[:3, :3] @ [9, 7, 5]
    d, b = np.full((16, 16, 12), 1.6e-3), np.array([0, 800])
    d[8:11, 6:9, 4:7] = 0.7e-3
    write_image(tmp_path / "dwi.nii", Image(np.float32(900 * np.exp(-d[..., None] * b)), affine))
    (tmp_path / "dwi.bval").write_text("0 800")
    file = ("ask", "Choose a file"), ("open_file", tmp_path / "dwi.nii")
    amend(reader, "add_diffusion", ("choose", [0]), *file)
    assert (state.item, state.reading.done) == (item, 1)

    widget.anatomy.image.setCurrentIndex(1)
    widget.anatomy.image.activated.emit(1)
    reader.settle()
    layer = widget.layers.layers["underlay"]
    assert "ADC" in layer.name
    dark = layer.data_to_world(np.argwhere(layer.data < 1).mean(axis=0))
    np.testing.assert_allclose(dark, state.grid.position(item.voxel), atol=2)
    assert (np.nanmin(layer.data), np.nanmax(layer.data)) == pytest.approx((0.7, 1.6), abs=0.03)
    reader.menu("slice", save_file=tmp_path / "slice.svg")
    assert "ADC" in (tmp_path / "slice.svg").read_text("utf-8")
    state.go_to_case("case-02")
    reader.settle()
    assert layer not in layers
    assert layers[0].opacity == 1
    state.go_to(item)
    amend(reader, "remove_diffusion", ("choose", [0]))
    assert state.study.underlays(item.case) == {}
    assert "underlay" not in widget.layers.layers
