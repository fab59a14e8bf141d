import shutil

import numpy as np
import pytest
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise import mrsi
from napari_voxelwise.gui import plugin
from napari_voxelwise.gui.mrsi.actions import study as files


def test_from_files_to_a_merged_export(newcomer, answers, study_sources, tmp_path):
    widget, page = newcomer.widget, newcomer.widget.previews.page
    newcomer.click(widget.welcome_buttons["new"])
    not_spectra = shutil.copy(study_sources[0][1], tmp_path / "anatomy.nii")
    answers.give("open_files", [study_sources[0][0], study_sources[1][0], not_spectra])
    newcomer.click(page.add_button)
    checks = [page.table.item(row, 3).text() for row in range(3)]
    assert checks[:2] == ["OK", "OK"]
    assert checks[2].startswith("is an image, not spectroscopy")
    answers.give("save_file", tmp_path / "new")
    newcomer.click(page.create_button)
    assert "anatomy.nii is an image, not spectroscopy" in widget.message.text()

    page.table.selectRow(2)
    newcomer.click(page.remove_button)
    assert newcomer.viewer.layers[0].name == "simulated-02 T2"
    answers.give("ask", "Use none")
    page.table.cellClicked.emit(1, 1)
    newcomer.settle()
    assert newcomer.viewer.layers[0].name == "simulated-02 (no T2)"
    answers.give("save_file", tmp_path / "new")
    newcomer.click(page.create_button)
    study = newcomer.state.study
    assert [study.t2(name) is None for name in study.cases] == [False, True]
    assert "new.mrsistudy.key.csv" in widget.message.text()

    with mrsi.Study.open(shutil.copy(study.path, tmp_path / "second")) as copy:
        copy.reading("e2").score(5)
    answers.give("ask_text", "<b>an")
    newcomer.begin("")
    newcomer.press("1")
    newcomer.menu("merge", open_files=[tmp_path / "second"])
    assert widget.message.text() == "second: 1 new score: 1 by e2 (anatomy)."
    assert newcomer.state.reading.reader == "<b>an"
    (tmp_path / "old.csv").write_text("case,x,y,z,reader,score\ncase-02,1,1,1,e3,2\n")
    newcomer.menu("import", open_file=tmp_path / "old.csv", ask=files.USUAL)
    for dialog, answer in [("open_file", tmp_path / "old.csv"), ("ask", files.REVERSED)]:
        answers.give(dialog, answer)
    newcomer.menu("import", ask="Replace")
    assert newcomer.scores() == [5, 1, 4]
    newcomer.menu("export", open_folder=tmp_path / "out")
    newcomer.press("2")
    newcomer.menu("export", open_folder=tmp_path / "out", ask="Replace")
    assert len((tmp_path / "out" / "scores.csv").read_text().splitlines()) == 5


def test_a_study_that_cannot_be_opened_leaves_the_reading_as_it_is(reader, study_path, tmp_path):
    reader.begin("an")
    (tmp_path / "damaged").write_bytes(study_path.read_bytes()[:100_000])
    with mrsi.Study.open(shutil.copy(study_path, tmp_path / "busy")):
        for path, words in [
            ("damaged", "damaged"),
            ("busy", "another window"),
            (study_path, "here"),
        ]:
            reader.menu("open", open_file=tmp_path / path)
            assert words in reader.widget.message.text()
    reader.menu("new")
    reader.press("1")
    reader.click(reader.widget.previews.page.close_button)
    assert reader.viewer.layers[0].name == "case-01 T2"
    reader.widget.setFocus()
    reader.press("2")
    assert reader.scores() == [2]


def test_closing_the_dock_frees_the_study(reader, study_path):
    reader.begin("an")
    reader.press("2")
    reader.viewer.window.remove_dock_widget(reader.widget)
    assert not reader.viewer.layers
    with mrsi.Study.open(study_path) as study:
        assert len(study.scores()) == 1


def test_napari_draws_the_users_layers_after_the_dock_is_closed(reader, qtbot):
    reader.begin("an")
    viewer = reader.viewer
    viewer.window.remove_dock_widget(reader.widget)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    for colour in ("red", "blue"):
        viewer.add_image(np.ones((9, 9)), colormap=colour, contrast_limits=(0, 1))
    viewer.canvas.grid.enabled = True
    qtbot.wait(50)
    colours = viewer.screenshot(flash=False)[..., :3].reshape(-1, 3)
    for colour in ((255, 0, 0), (0, 0, 255)):
        assert 0.1 < (colours == colour).all(axis=1).mean() < 0.5


@pytest.mark.parametrize("way", ["dropped", "sample"])
def test_napari_opens_a_study_in_the_widget(viewer, qtbot, monkeypatch, study_path, way):
    if way == "dropped":
        viewer.open(study_path, plugin="napari-voxelwise")
    else:
        monkeypatch.setattr(files, "SAMPLE_CASES", 1)
        viewer.open_sample("napari-voxelwise", "prostate-mrsi")
    widget = plugin.show_scoring_widget()
    qtbot.waitUntil(lambda: widget.state.study is not None, timeout=120_000)
    assert widget.state.study.path == (study_path if way == "dropped" else files.sample_path())
    assert "simulated" in widget.title.text()
    widget.begin("e1", blinded=True)
    assert widget.state.item is not None
    assert not viewer.layers
    path = widget.state.study.path
    viewer.close()
    qtbot.wait(20)
    with mrsi.Study.open(path) as study:
        assert study.events() == []
