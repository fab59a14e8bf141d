"""A tumour whose D rises by 0.4 between two visits, in which the patient lies 10 mm apart."""

import csv

import clinician
import numpy as np
import pytest
import scanner
from qtpy.QtCore import Qt
from revisiting import dice

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.actions.open import VISITS
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.phantoms import add_noise
from napari_voxelwise.ivim.workspace import Autosave, Workspace, save_workspace

DATES = ("20240105", "20240309")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its folder, the tumour's mask file, and the tumour in each visit."""
    folder, lps = tmp_path_factory.mktemp("study"), scanner.Truth.make().lps
    phantom = ivim.phantoms.make("abdomen", 1e4, shape=(64, 64, 5))
    series, tumour = phantom.series, phantom.rois[1].mask
    treated = series.signal * np.exp(-0.4e-3 * series.b_values * tumour[..., None])
    for visit, signal in enumerate((series.signal, np.roll(treated, 5, 1))):
        noisy = np.rint(add_noise(signal, 12, np.random.default_rng(visit)))
        truth = scanner.Truth(noisy, tuple(map(int, series.b_values)), lps)
        own = {"StudyInstanceUID": f"1.{visit}", "FrameOfReferenceUID": f"2.{visit}"}
        own |= {"StudyDate": DATES[visit], "ManufacturerModelName": ("Aera", "Skyra")[visit]}
        images = [*scanner.classic(truth), *scanner.anatomy(truth)]
        scanner.save(folder / "dicom" / f"v{visit}", scanner.changed(images, **own))
    mask = clinician.write_image(folder / "tumour.nii", tumour.astype(np.uint8), truth.affine)
    return folder / "dicom", mask, (tumour, np.roll(tumour, 5, 1))


@pytest.fixture
def click(qtbot, settle):
    def press(button):
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
        settle()

    return press


def cells(table):
    """By the text of each line's first."""
    items = [
        [table.item(row, column) for column in range(table.columnCount())]
        for row in range(table.rowCount())
    ]
    return {first.text(): [each.text() for each in rest if each] for first, *rest in items}


def test_from_a_study_folder_to_the_report_and_back(
    fitting, study, answers, load, click, settle, qtbot, tmp_path
):
    (folder, mask, tumours), state = study, fitting.state
    fitting.viewer.show()
    fitting.viewer.window.resize(1366, 768)
    answers.give("choose", [0, 1])
    load(folder)
    panel, panes = fitting.visits, fitting.layers.panes
    assert [title[:19] for title in panes.grid.titles] == [
        "Earlier: 2024-01-05",
        "Later: 2024-03-09; ",
    ]
    assert all(exam.anatomy for exam in state.visits)
    assert "no ROI" in panel.verdict.text()

    # The earlier visit's mask is given while the later visit is the current one.
    click(fitting.visit_switch.buttons["1"])
    answers.give("ask", VISITS[0])
    load(mask)
    assert dice(state.visits[1].rois[0].mask, tumours[1]) > 0.9
    assert not state.unsaved
    table = cells(panel.table)
    assert float(table["D"][2].split()[0]) == pytest.approx(0.4, rel=0.2)
    assert "carried" in table["mL"][1]
    assert "Aera" in panel.notes.text()
    assert "64 days" in panel.verdict.text()

    click(panel.views.buttons["maps"])
    earlier, later, signs = (panes.layers_of(each)[-1] for each in panes.contents)
    assert np.nanmedian(later.data - earlier.data) == pytest.approx(0.4, rel=0.2)
    assert np.nanmean(signs.data) > 0.7
    assert np.nanmedian(later.data) < later.contrast_limits[1] == earlier.contrast_limits[1] < 2
    assert not fitting.viewer.layers["Anatomy"].visible
    earlier.contrast_limits = 0.2, 1.7
    assert list(later.contrast_limits) == [0.2, 1.7]
    click(panel.views.buttons["flicker"])
    for word in ("Later", "Earlier"):
        qtbot.waitUntil(lambda word=word: panes.grid.titles[0].startswith(word), timeout=20_000)
    click(panel.views.buttons["images"])

    before = state.visits[1].rois[0].mask
    panel.nudges[0].setValue(6)
    settle()
    centres = [np.argwhere(each).mean(axis=0) for each in (before, state.visits[1].rois[0].mask)]
    moved = state.visits[1].series.affine[:3, :3] @ (centres[1] - centres[0])
    assert moved == pytest.approx([6, 0, 0], abs=2)
    assert state.unsaved
    panel.nudges[0].setValue(0.5)

    click(fitting.visit_switch.buttons["1"])
    fitting.open_tab("Fit")
    assert fitting.viewer.layers["Anatomy"].visible
    click(fitting.roi_panel.tools.buttons["brush"])
    clinician.Mouse(fitting, qtbot).drag((30, 30, 2), (34, 30, 2))
    settle()
    fitting.open_tab("Change")
    settle()
    (old,), (new,) = (exam.rois for exam in state.visits)
    assert np.array_equal(old.mask, tumours[0])
    grown = (new.mask.sum() - old.mask.sum()) * 0.012
    assert 0 < grown == pytest.approx(float(cells(panel.table)["mL"][2].split()[0]), rel=0.01)
    qtbot.waitUntil(lambda: bool(Autosave(state.visits[1].scan).recover()), timeout=20_000)

    answers.give("open_folder", tmp_path)
    click(panel.export_button)
    rows = csv.DictReader((tmp_path / "change.csv").read_text("utf-8-sig").splitlines())
    exported, table = next(row for row in rows if row["parameter"] == "D"), cells(panel.table)
    assert 1e3 * float(exported["after"]) == pytest.approx(float(table["D"][1]), rel=0.006)
    assert "2024-0" not in (tmp_path / "report.html").read_text("utf-8")

    answers.give("ask", None)
    click(panel.close_button)
    answers.give("save_file", tmp_path / "work.voxelwise")
    click(fitting.save_button)
    assert not state.unsaved
    click(panel.close_button)
    assert len(panes.contents) == len(state.exams) == 1
    load(tmp_path / "work.voxelwise")
    assert cells(panel.table) == table
    assert panel.nudges[0].value() == 0.5


def test_a_failed_registration_is_noticed(fitting, study, answers, load, click, tmp_path):
    folder, mask, _ = study
    load(folder / "v0", mask)
    fitting.open_tab("Change")
    answers.give("open_files", [clinician.write_series(tmp_path / "other.nii")])
    click(fitting.visits.file_button)
    assert "could not be registered" in fitting.message.text()
    assert fitting.visits.verdict.is_error
    assert not fitting.state.visits[1].rois
    assert not fitting.visits.export_button.isEnabled()


def test_a_mask_goes_to_the_visit_whose_grid_it_has(fitting, study, answers, load, click, tmp_path):
    series, (tumour, _) = ivim.load_series(study[0] / "v0"), study[2]
    paths = []
    for name, millimetres in (("first", 0), ("second", 10)):
        affine = series.affine + np.outer([1, 0, 0, 0], [0, 0, 0, millimetres])
        paths.append(clinician.write_image(tmp_path / f"{name}.nii", series.signal, affine))
        paths[-1].with_suffix(".bval").write_text(" ".join(map(str, series.b_values)))
    load(paths[0])
    fitting.open_tab("Change")
    answers.give("open_files", [paths[1], study[1]])
    click(fitting.visits.file_button)
    assert all(np.array_equal(exam.rois[0].mask, tumour) for exam in fitting.state.visits)
    first, second = map(float, cells(fitting.visits.table)["D"][:2])
    assert first == second

    state = fitting.state
    state.edit_roi(state.rois[0].key, name="lesion")
    assert [exam.rois[0].name for exam in state.visits] == ["lesion"] * 2
    state.undo()
    assert [exam.rois[0].name for exam in state.visits] == ["tumour"] * 2


def test_a_colleagues_outline_is_compared(fitting, series_path, answers, load, click, tmp_path):
    own, theirs = (clinician.box(slice(start, start + 8), slice(4, 12)) for start in (4, 6))
    work = Workspace(read_scan(series_path), [Roi("liver", theirs > 0, reader="B")])
    save_workspace(tmp_path / "theirs.voxelwise", work)
    fitting.viewer.show()
    load(series_path, clinician.write_image(tmp_path / "liver.nii", own))
    fitting.open_tab("Change")
    answers.give("ask_text", "A")
    click(fitting.readers.name_button)
    answers.give("open_files", [tmp_path / "theirs.voxelwise"])
    click(fitting.readers.import_button)
    assert [roi.reader for roi in fitting.state.rois] == ["A", "B"]
    table = cells(fitting.readers.table)
    assert "Dice 0.75" in table
    assert float(table["D"][2]) == pytest.approx(0.08, abs=0.015)

    other = clinician.write_series(tmp_path / "other.nii", s0=700)
    save_workspace(tmp_path / "other.voxelwise", Workspace(read_scan(other), work.rois))
    answers.give("open_files", [tmp_path / "other.voxelwise"])
    click(fitting.readers.import_button)
    assert "no ROIs that were drawn on these images" in fitting.message.text()
    assert len(fitting.state.rois) == 2
