"""The fitting widget in a real window, with a mouse and a stopwatch. All times are wall times.

Run by itself, it times the opening of either widget in a process that has only imported napari.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from qtpy.QtCore import QEvent, QEventLoop, QPointF, QRectF, Qt, QTimer
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

from benchmarks.harness import print_table
from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.gui.viewer.docks import show_docked
from napari_voxelwise.gui.widgets import dialogs

LARGE = (256, 256, 40)
B_VALUES = (0, 10, 20, 30, 40, 50, 75, 100, 150, 200, 300, 400, 500, 600, 800, 1000)
COLUMNS = ["Step", "Wait (ms)", "Longest stall (ms)"]
PATIENCE = 120  # seconds
LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


def watch(action, *ends):
    """Do `action` in the event loop, and run that until each of `ends` has come true in turn.

    Returns the milliseconds until each did, and then the longest time without a turn of the loop.
    """
    loop, timer, beats, times = QEventLoop(), QTimer(), [], []

    def beat():
        beats.append(time.perf_counter())
        if len(beats) == 1:
            action()
        elif ends[len(times)]():
            times.append(time.perf_counter() - beats[0])
        if len(times) == len(ends) or beats[-1] - beats[0] > PATIENCE:
            timer.stop()
            loop.quit()

    timer.timeout.connect(beat)
    timer.start(3)
    loop.exec()
    if len(times) < len(ends):
        raise TimeoutError(f"The window did not get there in {PATIENCE} s.")
    return [1e3 * float(each) for each in (*times, np.diff(beats).max())]


def pause(seconds, action=lambda: None):
    end = time.perf_counter() + seconds
    return watch(action, lambda: time.perf_counter() > end)


def write_series(folder, series, name="dwi"):
    import nibabel

    path = folder / f"{name}.nii"
    nibabel.Nifti1Image(series.signal.astype(np.int16), series.affine).to_filename(path)
    np.savetxt(folder / f"{name}.bval", series.b_values[None], "%g")
    return path


def large_phantom():
    """The abdomen, with 16 b-values."""
    from napari_voxelwise.ivim import phantoms

    with patch.object(phantoms, "ABDOMEN_B", B_VALUES):
        return phantoms.make("abdomen", shape=LARGE)


class Window:
    def __init__(self, viewer, folder):
        self.viewer, self.folder = viewer, folder
        opened = []
        self.opening = self.step(
            "Open the widget, with its imports",
            lambda: opened.append(show_docked(viewer, "IVIM fitting")),
            lambda: True,
            lambda: opened[0].warming.idle and not opened[0].layers.group.updates.preparing,
        )
        self.widget, self.state = opened[0], opened[0].state

    def settled(self):
        return not self.widget.busy

    def step(self, title, action, shown=None, settled=None):
        """A row of `COLUMNS`. The wait ends when the window has been painted after `shown()`.

        The stall is the longest until `settled()`: by default, until nothing is left to do.
        """

        def painted():
            QApplication.sendPostedEvents(None, QEvent.Type.UpdateRequest)
            return not compat.is_paint_due(self.viewer)

        ends = shown or self.settled, painted, settled or self.settled, painted
        _, wait, *_, stall = watch(action, *ends)
        return [title, wait, stall]

    def mouse(self, kind, point, button=LEFT):
        """`kind` is "ButtonPress", "Move" or "ButtonRelease", at a point of the canvas."""
        changed = NONE if kind == "Move" else button
        held = NONE if kind == "ButtonRelease" else button
        kind, keys = getattr(QEvent.Type, f"Mouse{kind}"), Qt.KeyboardModifier.NoModifier
        event = QMouseEvent(kind, point, point, changed, held, keys)
        QApplication.sendEvent(compat.canvas_widget(self.viewer), event)

    def point(self, voxel):
        """Where an (x, y, z) voxel of the slice on screen is, in the last pane."""
        camera, panes = self.viewer.scene.camera, self.widget.layers.panes
        world = np.array(self.state.exam.grid.position(voxel))
        world = np.take(world, np.subtract(self.viewer.dims.displayed, 1))
        down, along = (world - camera.center[1:]) * camera.zoom
        return QRectF(panes.grid.area(len(panes.contents) - 1)).center() + QPointF(along, down)


@contextmanager
def window():
    """Opened from napari's menu, at the size of a small laptop's screen."""
    import napari

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VOXELWISE_DATA_DIR"] = scratch
        dialogs.ask = lambda *_: "Discard"
        viewer = napari.Viewer(show_welcome_screen=False)
        viewer.window.resize(1366, 740)
        pause(0.5)
        made = Window(viewer, Path(scratch))
        yield made
        made.step("Close", made.widget.saving.close)
        watch(lambda: None, lambda: made.widget.autosaver.tasks.idle)
        viewer.close()


def median_row(rows):
    """The median wait of like steps, and the longest stall of any."""
    titles, waits, stalls = zip(*rows, strict=True)
    return [titles[0], float(np.median(waits)), max(stalls)]


def open_scoring():
    import napari

    viewer, opened = napari.Viewer(show_welcome_screen=False), []
    pause(0.5)
    ends = lambda: True, lambda: not opened[0].busy
    wait, _, stall = watch(lambda: opened.append(show_docked(viewer, "MRSI scoring")), *ends)
    viewer.close()
    return ["Open the widget, with its imports", wait, stall]


if __name__ == "__main__":
    if "scoring" in sys.argv:
        print_table("The scoring widget, from napari's menu", COLUMNS, [open_scoring()])
    else:
        with window() as fresh:
            print_table("The fitting widget, from napari's menu", COLUMNS, [fresh.opening])
