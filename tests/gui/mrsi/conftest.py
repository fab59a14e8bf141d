import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_voxelwise.gui.mrsi.widget import ScoringWidget
from napari_voxelwise.gui.viewer.compat import canvas_widget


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

    @property
    def canvas(self):
        return canvas_widget(self.viewer)

    def drag(self, *voxels, flick=False):
        """Press on the first voxel of an axial slice, move over the others, and let go."""
        camera, target, left = self.viewer.scene.camera, self.canvas, Qt.MouseButton.LeftButton
        events = [(QEvent.Type.MouseButtonPress, voxels[0], left)]
        events += [(QEvent.Type.MouseMove, voxel, left) for voxel in voxels[1:] if not flick]
        events += [(QEvent.Type.MouseButtonRelease, voxels[-1], Qt.MouseButton.NoButton)]
        for kind, voxel, held in events:
            offset = np.subtract(self.state.grid.position(voxel)[1:], camera.center[1:])
            down, right = offset * camera.zoom
            point = QPointF(target.width() / 2 + right, target.height() / 2 + down)
            event = QMouseEvent(kind, point, point, left, held, Qt.KeyboardModifier.NoModifier)
            QApplication.sendEvent(target, event)
            self.qtbot.wait(30)

    def scores(self):
        return [score.score for score in self.state.study.scores()]


@pytest.fixture
def newcomer(viewer, qtbot, answers):
    """With no study open."""
    reader = Reader(viewer, qtbot, answers)
    yield reader
    if reader.state.study or reader.state.previewing:
        reader.state.open(None)
    vars(reader).clear()  # pytest keeps fixtures, and napari checks that its window is freed


@pytest.fixture
def reader(newcomer, study_path):
    newcomer.menu("open", open_file=study_path)
    return newcomer
