"""Reviewing: statistics and the report, in Python, by command and in the widget.

The last table needs a display.
"""

import gc
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fitting_widget import SHAPES, pause, watch
from benchmarks.harness import best_time, command_time, print_table
from benchmarks.motion import displaced
from napari_voxelwise import ivim
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim import decay
from napari_voxelwise.ivim.statistics import roi_table
from napari_voxelwise.reports.comparison.report import Report

METHODS = ("adc", "lsq-full", "lsq-seg")


def python_times(phantom, folder):
    series, rois = phantom.series, phantom.rois
    fits = [ivim.fit(series, method) for method in METHODS]
    voxel = np.argwhere(rois[0].mask)[0]
    steps = {
        "ROI table": lambda: roi_table(fits, rois, phantom.truth),
        "A voxel's decay": lambda: decay.voxel_decay(series, fits, voxel),
        "The liver's decay": lambda: decay.roi_decay(series, fits, rois[0].mask),
        "Report": lambda: Report(series, fits, rois).write(folder / "report.html", True),
    }
    return {f"{title} (CPU)": 1e3 * best_time(step, 2) for title, step in steps.items()}


def command_times(phantom, folder):
    moved, _ = displaced(phantom.series, 0)
    write_image(folder / "dwi.nii", Image(moved.signal, moved.affine), True)
    np.savetxt(folder / "dwi.bval", moved.b_values[None], "%g")
    write_rois(folder / "rois.nii.gz", phantom.rois, moved.affine, True)
    command = ["compare", folder / "dwi.nii", "--mask", folder / "rois.nii.gz", "--overwrite"]
    command += ["--methods", ",".join(METHODS), "--out", folder]
    return {
        " ".join(["voxelwise compare", *more]): 1e3 * command_time(*command, *more, repeats=2)
        for more in (["--no-register"], [])
    }


def follow_mouse(inspector, send):
    """Milliseconds from a mouse move to the repainted window: the median, the worst, median CPU."""
    from qtpy.QtCore import QEventLoop
    from qtpy.QtWidgets import QApplication

    times = []
    for step in range(30):
        pause(0.05)
        start = np.array([time.perf_counter(), time.thread_time()])
        before = inspector.decay
        send(step)
        while inspector.decay is before:
            QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        QApplication.processEvents()  # the paint
        times.append(1e3 * ([time.perf_counter(), time.thread_time()] - start))
    return np.median(times, axis=0)[0], np.max(times, axis=0)[0], np.median(times, axis=0)[1]


def widget_times(widget, phantom, folder):
    from qtpy.QtCore import QEvent, QPointF, Qt
    from qtpy.QtGui import QMouseEvent
    from qtpy.QtWidgets import QApplication

    from napari_voxelwise.gui.widgets import dialogs

    viewer = widget.viewer

    def step(title, action):
        row = [title, *watch(action, lambda: not widget.busy)]
        pause(0.3)
        return row

    def hover(target, start, stride, step):
        point, none = start + QPointF(stride * step, 0), Qt.MouseButton.NoButton
        where, keys = target.mapToGlobal(point), Qt.KeyboardModifier.NoModifier
        event = QMouseEvent(QEvent.Type.MouseMove, point, where, none, none, keys)
        QApplication.sendEvent(target, event)

    def stroke():
        viewer.layers.selection.active.paint(np.array(widget.state.exam.grid.shape) // 2, 1)

    step("Load", lambda: widget.opening.open_sample("abdomen", phantom))
    yield step("Open the Compare tab", lambda: widget.open_tab("Compare"))
    for name, box in widget.compare.boxes.items():
        box.setChecked(name in METHODS)
    yield step("Compare, fits included", widget.compare.compare_button.click)
    yield step("Next slice of the grid", lambda: viewer.dims.set_current_step(1, 4))
    yield step("Difference", widget.compare.views.buttons["difference"].click)
    yield step("Grid", widget.compare.views.buttons["grid"].click)
    yield step("Open the Inspect tab", lambda: widget.open_tab("Inspect"))
    widget.inspector.modes.select("voxel")
    view, canvas = widget.pane.view, viewer.window._qt_viewer.canvas.native
    over_grid = partial(hover, view, view.panel(0, 0).center() - QPointF(60, 0), 2)
    yield "Inspector, mouse over the grid", *follow_mouse(widget.inspector, over_grid)
    step("Close", widget.pane.leave)
    over_canvas = partial(hover, canvas, QPointF(canvas.rect().center()) - QPointF(200, 0), 6)
    yield "Inspector, mouse over the canvas", *follow_mouse(widget.inspector, over_canvas)
    step("Brush", lambda: widget.state.take_tool("brush"))
    widget.inspector.modes.select("roi")
    yield step("Brush stroke, to new curves and table", stroke)
    yield step("Open the Trust tab", lambda: widget.open_tab("Trust"))
    yield step("RMSE layer", widget.trust.measures.buttons["rmse"].click)
    yield step("Threshold", lambda: widget.trust.limits["rmse"].stepBy(-4))
    dialogs.save_file = lambda *_: folder / "report.html"
    yield step("Report", widget.table.report_button.click)
    widget.state.mark_stored(widget.state.exam.key, widget.state.exam.contents)
    moved, _ = displaced(phantom.series, 0)
    phantom = ivim.phantoms.Phantom(moved, phantom.labels, [], phantom.truth)
    dialogs.ask = lambda *_: "Discard"
    yield step("Load and correct motion", lambda: widget.opening.open_sample("abdomen", phantom))


def widget_table(phantoms, folder):
    import napari

    os.environ["VOXELWISE_DATA_DIR"] = str(folder)
    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
    watch(lambda: None, lambda: widget.warming.idle)
    gc.freeze()  # as `voxelwise view` does
    rows = [
        [f"{title}, {name}", *times]
        for name, phantom in phantoms.items()
        for title, *times in widget_times(widget, phantom, folder)
    ]
    viewer.close()
    columns = ["Step", "Wait (ms)", "Longest stall (ms)", "Most CPU in a stall (ms)"]
    print_table("Reviewing in the widget (the inspector's wait and CPU are medians)", columns, rows)


def main():
    phantoms = {name: ivim.phantoms.make("abdomen", shape=shape) for name, shape in SHAPES.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        times = [python_times(p, folder) | command_times(p, folder) for p in phantoms.values()]
        print_table(
            f"Reviewing {', '.join(METHODS)} in four ROIs, without a display (ms)",
            ["Step", *(" x ".join(map(str, shape)) for shape in SHAPES.values())],
            [[title, *(each[title] for each in times)] for title in times[0]],
        )
        widget_table(phantoms, folder)


if __name__ == "__main__":
    main()
