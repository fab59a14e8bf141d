import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_voxelwise.gui.mrsi.widget import ScoringWidget


class Reader:
    """A person at the scoring widget."""

    def __init__(self, viewer, qtbot, answers):
        self.viewer, self.qtbot, self.answers = viewer, qtbot, answers
        self.widget = ScoringWidget(viewer)
        self.state = self.widget.state
        viewer.window.add_dock_widget(self.widget, name="MRSI scoring (napari-voxelwise)")
        self.window = self.widget.window()
        viewer.show()
        self.window.resize(1366, 740)
        self.window.activateWindow()
        self.settle()

    def settle(self):
        self.qtbot.waitUntil(lambda: not self.widget.busy, timeout=120_000)
        self.qtbot.wait(5)
        QApplication.processEvents()

    def menu(self, name, **dialogs):
        for dialog, answer in dialogs.items():
            self.answers.give(dialog, answer)
        self.widget.menu_actions[name].trigger()
        self.settle()

    def click(self, button):
        assert button.isVisible()
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)
        self.settle()

    def begin(self, name, blinded=False):
        start = self.widget.start
        start.reader.clear()
        QTest.keyClicks(start.reader, name)
        self.click(start.blinded_button if blinded else start.anatomy_button)

    def press(self, *keys):
        for key in keys:
            QTest.keyClick(self.window.focusWidget() or self.widget, key)
        self.settle()

    def scores(self):
        return [score.score for score in self.state.study.scores()]


@pytest.fixture
def newcomer(viewer, qtbot, answers):
    """With no study open."""
    reader = Reader(viewer, qtbot, answers)
    yield reader
    reader.state.open(None)
    vars(reader).clear()  # pytest keeps fixtures, and napari checks that its window is freed


@pytest.fixture
def reader(newcomer, study_path):
    newcomer.menu("open", open_file=study_path)
    return newcomer
