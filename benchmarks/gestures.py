"""How soon each outlining gesture is answered, on a 256 x 256 x 40 series. Needs a display."""

import gc
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fitting_widget import pause, watch, write_series
from benchmarks.harness import print_table

TUMOUR, LIVER = np.array([191, 147, 21]), np.array([180, 120, 21])


def send(widget, kind, voxel):
    """A mouse event at an (x, y, z) voxel, in the last pane."""
    from qtpy.QtCore import QEvent, QPointF, QRectF, Qt
    from qtpy.QtGui import QMouseEvent
    from qtpy.QtWidgets import QApplication

    from napari_voxelwise.gui.viewer.compat import canvas_widget

    camera, panes, buttons = widget.viewer.scene.camera, widget.layers.panes, Qt.MouseButton
    world = np.array(widget.state.exam.grid.position(voxel))[1:]
    down, along = (world - camera.center[1:]) * camera.zoom
    point = QRectF(panes.grid.area(len(panes.contents) - 1)).center() + QPointF(along, down)
    changed = buttons.NoButton if kind == "Move" else buttons.LeftButton
    held = buttons.NoButton if kind == "ButtonRelease" else buttons.LeftButton
    kind, keys = getattr(QEvent.Type, f"Mouse{kind}"), Qt.KeyboardModifier.NoModifier
    event = QMouseEvent(kind, point, point, changed, held, keys)
    QApplication.sendEvent(canvas_widget(widget.viewer), event)


def measure(widget):
    """Each gesture's name, and the CPU time of the longest stall after each of its events."""
    state = widget.state

    def cost(action):
        stall = watch(action, lambda: not widget.layers.busy)[2]
        pause(0.05)
        return stall

    def drag(tool, path):
        state.take_tool(tool)
        watch(lambda: None, lambda: not widget.busy)
        events = [("ButtonPress", path[0]), *(("Move", each) for each in path[1:])]
        events.append(("ButtonRelease", path[-1]))
        return [cost(partial(send, widget, *each)) for each in events]

    def edit(text, mask, *later):
        def trigger():
            menu.aboutToShow.emit()
            next(each for each in menu.actions() if each.text().startswith(text)).trigger()

        menu, costs = widget.roi_panel.edit_menu, []
        for _ in range(3):
            widget.viewer.dims.set_point(1, state.exam.grid.position(TUMOUR)[0])
            state.edit_roi(state.active_roi.key, mask=mask)
            watch(lambda: None, lambda: not widget.busy)
            pause(0.1)
            costs += map(cost, (trigger, *later))
        return costs

    def add_margin():
        widget.editing.dialog.millimetres.setValue(5)

    def accept():
        widget.editing.dialog.accept()

    def line(start, length):
        return [start + np.array([step, 0, 0]) for step in np.linspace(0, length, 7)]

    turn = np.linspace(0, 2 * np.pi, 9)
    ring = LIVER + 30 * np.array([np.cos(turn), np.sin(turn), 0 * turn]).T
    widget.viewer.dims.set_point(1, state.exam.grid.position(TUMOUR)[0])
    drag("brush", line(TUMOUR, 1))  # the first ROI's layers are made
    yield "Brush", drag("brush", line(LIVER, 30))
    yield "Grow, to a radius of 20 mm", drag("grow", line(TUMOUR, 14))
    lesion = state.active_roi.mask
    yield "Move", drag("move", line(TUMOUR, 12))
    yield "Freehand", drag("freehand", ring)
    yield "Ellipse", drag("ellipse", [each + np.array([0, n, 0]) for n, each in enumerate(ring)])
    yield "Grow, to a radius of 70 mm", drag("grow", line(LIVER, -50))
    organ = state.active_roi.mask
    for name, mask in (("lesion", lesion), ("organ", organ)):
        gaps = mask & (np.arange(40) % 2 == 1)
        yield f"Fill between slices, {name}", edit("Fill", gaps)
        yield f"Grow by 5 mm with its dialog, {name}", edit("Grow", mask, add_margin, accept)
    yield "Copy to the next slice", edit("Copy", gaps)
    yield "Undo", [cost(state.undo) for _ in range(3)]


def main():
    import napari

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VOXELWISE_DATA_DIR"] = scratch
        viewer, rows = napari.Viewer(), {}
        viewer.window.resize(1366, 740)
        _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
        widget.open_paths([write_series(Path(scratch), "large")])
        for panes in (False, True):
            watch(lambda: None, lambda: widget.warming.idle and not widget.busy)
            widget.state.view(panes=panes)
            watch(lambda: None, lambda: not widget.busy)
            gc.freeze()  # as `voxelwise view` does
            for name, costs in measure(widget):
                rows.setdefault(name, [name]).extend([np.median(costs), max(costs)])
            widget.state.delete_rois(widget.state.active_roi.key)
        widget.state.mark_stored(widget.state.exam.key, widget.state.exam.contents)
        pause(0.5)
        viewer.close()
    columns = ["Gesture", "One view, median", "Most", "Three panes, median", "Most"]
    print_table("CPU time of the interface thread for an event (ms)", columns, list(rows.values()))


if __name__ == "__main__":
    main()
