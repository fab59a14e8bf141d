import numpy as np
import pytest
import taught_study
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QComboBox, QLabel
from scipy.stats import kendalltau

from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import ANATOMY, AUTOMATIC
from napari_voxelwise.gui.mrsi.widget import ScoringWidget
from napari_voxelwise.mrsi.readers import run_readers

LEFT = Qt.MouseButton.LeftButton


class User:
    def __init__(self, viewer, qtbot, path):
        self.viewer, self.qtbot, self.widget = viewer, qtbot, ScoringWidget(viewer)
        self.state = self.widget.state
        viewer.window.add_dock_widget(self.widget)
        self.widget.window().resize(1366, 740)
        viewer.show()
        self.widget.files.open(path)
        self.settle()
        self.tabs = self.widget.readers

    def settle(self):
        self.qtbot.waitUntil(lambda: not self.widget.busy, timeout=120_000)
        for _ in range(2):
            self.qtbot.wait(5)

    def open(self, title):
        bar = self.widget.tabs.tabBar()
        tab = [bar.tabText(index) for index in range(bar.count())].index(title)
        self.click(bar, bar.tabRect(tab).center())
        return self.tabs.tabs.get(title)

    def click(self, widget, place=None):
        assert widget.isVisible()
        QTest.mouseClick(widget, LEFT, pos=place or widget.rect().center())
        self.settle()

    def choose(self, box, text):
        assert box.findText(text) >= 0
        box.setCurrentText(text)
        box.activated.emit(box.currentIndex())
        box.textActivated.emit(text)
        self.settle()

    def press(self, key):
        QTest.keyClick(self.widget, key)
        self.settle()


@pytest.fixture
def user(viewer, qtbot, tmp_path_factory):
    path, _ = taught_study.fresh_copy(tmp_path_factory)
    with mrsi.Study.open(path) as study:
        run_readers(study, ["context"])
    user = User(viewer, qtbot, path)
    yield user
    user.state.open(None)


def test_run_a_fitter_and_look_at_its_maps_and_fits(user):
    page, study = user.open("Automatic"), user.state.study
    for key, box in page.methods.items():
        box.setChecked(key == "time")
    user.choose(page.thresholds, "Typed")
    QTest.keyClicks(page.fields[0], "0,5 0,8 1,2")
    user.click(page.run_button)
    assert "four rising" in user.widget.message.text()
    QTest.keyClicks(page.fields[0], " 2")
    QTest.mouseClick(page.run_button, LEFT)
    assert not page.run_button.isEnabled()
    user.click(user.widget.task_bar.cancel_button)
    assert list(study.runs()) == ["context"]
    user.click(page.run_button)
    assert "time fit: Thresholds as given: 0.5, 0.8, 1.2, 2." in page.summary.text()

    page = user.open("Maps")
    assert "P(tumour): context" in user.viewer.layers
    user.choose(page.reader, "time fit")
    user.choose(page.case, "case-02")
    maps, grid = study.run_maps("time fit", "case-02"), user.state.grid
    shown = grid.from_display(user.viewer.layers["CC/C: time fit"].data)
    np.testing.assert_allclose(shown, maps["ratio"], rtol=1e-6)
    user.choose(page.overlay, "Citrate")
    assert "Citrate: time fit" in user.viewer.layers

    # The third column and the seventh row of a radiological picture.
    tile, depth = page.tiles.rectangles()[1], user.state.item.z
    place = tile.topLeft() + QPointF(tile.width() * 2.5 / 11, tile.height() * 6.5 / 10)
    user.click(page.tiles, place.toPoint())
    assert user.state.item.voxel == (8, 3, depth)
    assert f"{maps['ratio'][8, 3, depth]:.3g}" in page.numbers.text()
    curves = {name: c.getData()[1] for name, c in user.widget.spectrum.extra_curves.items()}
    assert {"fit", "choline", "citrate", "residual"} <= set(curves)
    assert (
        np.ptp(user.widget.spectrum.curve.getData()[1] - curves["fit"] - curves["residual"]) < 1e-3
    )
    page.show_fit.setChecked(False)
    user.settle()
    assert not user.widget.spectrum.extra_curves


def test_assisted_reading_and_disagreements(user):
    study, state = user.state.study, user.state
    user.click(user.open("Assist").start_button)
    assert "Begin a reading" in user.widget.message.text()
    user.widget.begin("e2", blinded=False)
    page = user.open("Assist")
    user.choose(page.order, "Most suspicious first")
    user.click(page.start_button)
    for case in ("case-01", "case-03"):
        if state.case.name != case:
            user.choose(user.widget.anatomy.cases, case)
        probability, offered = study.run_maps("context", case)["probability"], []
        for _ in range(3):
            offered.append(probability[state.item.voxel])
            user.press("1")
        assert offered == sorted(probability[np.isfinite(probability)], reverse=True)[:3]
    assert any("suggested by context" in event.what for event in study.events())

    user.open("Assist")
    user.choose(page.among, "e2 and context")
    assert page.count.text().startswith("6 voxels")
    user.click(page.table.viewport(), page.table.visualRect(page.model.index(1, 0)).center())
    assert state.item == page.model.rows[1].item
    assert state.reading.given[state.item] == 1
    assert page.model.index(1, 3).data() == "5 tumour: context"


def test_agreement_with_a_mean_then_nothing_of_it_while_blinded(user, answers, tmp_path):
    study, page = user.state.study, user.open("Agreement")
    scores = np.array(
        [list(study.score_maps(*key).values()) for key in (("e1", ANATOMY), ("context", AUTOMATIC))]
    )
    expected = kendalltau(*scores[:, ((scores >= 1) & (scores <= 5)).all(0)]).statistic
    assert page.table.item(0, 1).text() == f"{expected:.2f}"
    answers.give("choose", [0, 1])
    user.click(page.mean_button)
    page.readers.item(1).setCheckState(Qt.CheckState.Unchecked)
    user.settle()
    assert page.agreement.readers == ["e1", "mean of e1 + context"]

    answers.give("open_folder", tmp_path)
    user.click(page.export_button)
    assert (tmp_path / "kendall_tau.csv").read_text().startswith("reader,e1,mean of e1 + context")
    (tmp_path / "report.html").write_text("mine")
    answers.give("open_folder", tmp_path)
    answers.give("ask", None)
    user.click(page.export_button)
    assert (tmp_path / "report.html").read_text() == "mine"
    user.click(page.report_button)
    assert "Quadratic kappa" in user.tabs.report.browser.toPlainText()

    for title in ("Automatic", "Maps", "Assist"):
        user.open(title)
    user.widget.begin("e3", blinded=True)
    user.press("3")
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert (user.tabs.report, len(user.viewer.layers)) == (None, 0)
    assert not user.widget.spectrum.extra_curves
    for page in user.tabs.tabs.values():
        assert not page.isVisible()
        texts = [label.text() for label in page.findChildren(QLabel)]
        texts += [box.currentText() for box in page.findChildren(QComboBox)]
        assert not [text for text in texts if "e1" in text or "case-" in text]
