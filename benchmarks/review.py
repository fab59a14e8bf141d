"""Reviewing: statistics and the report, in Python, by command and in the widget.

The last two tables need a display.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

from benchmarks.fitting_widget import load, stroke
from benchmarks.harness import best_time, command_time, print_table
from benchmarks.motion import displaced
from benchmarks.window import COLUMNS, NONE, large_phantom, median_row, pause, window, write_series
from napari_voxelwise import ivim
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.viewer.compat import canvas_widget
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim import decay
from napari_voxelwise.ivim.opening import Drop
from napari_voxelwise.ivim.statistics import roi_table
from napari_voxelwise.reports.comparison.report import Report

METHODS = ("adc", "lsq-full", "lsq-seg")
SMALL = (128, 128, 12)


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
    return {title: 1e3 * best_time(step, 2, time.perf_counter) for title, step in steps.items()}


def command_times(phantom, folder):
    moved, _ = displaced(phantom.series, 0)
    write_image(folder / "dwi.nii", Image(moved.signal, moved.affine), True)
    np.savetxt(folder / "dwi.bval", moved.b_values[None], "%g")
    write_rois(folder / "rois.nii.gz", phantom.rois, moved.affine, True)
    command = ["compare", folder / "dwi.nii", "--mask", folder / "rois.nii.gz", "--overwrite"]
    command += ["--methods", ",".join(METHODS), "--out", folder]
    return {
        " ".join(["voxelwise compare", *more]): 1e3 * command_time(*command, *more, repeats=1)
        for more in (["--no-register"], [])
    }


def follow_mouse(window, title, target, centre):
    """Over ten voxels in turn, each until its decay has been painted."""
    inspector = window.widget.inspector

    def move(number):
        point, before = centre + QPointF(8 * number, 0), inspector.decay
        where, keys = target.mapToGlobal(point), Qt.KeyboardModifier.NoModifier
        event = QMouseEvent(QEvent.Type.MouseMove, point, where, NONE, NONE, keys)
        send = partial(QApplication.sendEvent, target, event)
        return window.step(title, send, lambda: inspector.decay is not before)

    return median_row(map(move, range(-5, 5)))


def review(window, phantom):
    widget, state, step, folder = window.widget, window.state, window.step, window.folder
    load(window, [write_series(folder, phantom.series)])
    yield step("Add two ROIs", partial(state.add_rois, phantom.rois[1:3]))
    yield step("Open the Compare tab", partial(widget.open_tab, "Compare"))
    for name, box in widget.compare.boxes.items():
        box.setChecked(name in METHODS)
    yield step("Compare, fits included", widget.compare.compare_button.click)
    yield step("Next slice of the grid", partial(window.viewer.dims.set_current_step, 1, 17))
    yield step("Difference", widget.compare.views.buttons["difference"].click)
    yield step("Grid", widget.compare.views.buttons["grid"].click)
    yield step("Open the Inspect tab", partial(widget.open_tab, "Inspect"))
    view, canvas = widget.pane.view, canvas_widget(window.viewer)
    yield follow_mouse(window, "Inspector, over the grid", view, view.panel(0, 0).center())
    yield step("Close the grid", widget.pane.leave)
    yield follow_mouse(window, "Inspector, over the image", canvas, QPointF(canvas.rect().center()))
    step("Brush", partial(state.take_tool, "brush"))
    yield step("Inspect the ROI", widget.inspector.modes.buttons["roi"].click)
    stroke(window, "The default's first fit", 0)
    step("Its map", partial(state.show_fit, ivim.DEFAULT_METHOD))
    yield stroke(window, "Stroke under that tab", 1)
    step("Pan", partial(state.take_tool, ""))
    yield step("Open the Trust tab", partial(widget.open_tab, "Trust"))
    yield step("RMSE layer", widget.trust.measures.buttons["rmse"].click)
    yield step("Threshold", partial(widget.trust.limits["rmse"].stepBy, -4))
    yield step("Open the Data tab", partial(widget.open_tab, "Data"))
    dialogs.open_folder = lambda *_: folder / "results"
    yield step("Export", widget.export_button.click)
    for title, name, button in (
        ("Report", "report.html", widget.table.report_button),
        ("Save a figure", "figure.png", widget.view_bar.figure_button),
        ("Save the work", "work.voxelwise", widget.save_button),
    ):
        dialogs.save_file = lambda *_, name=name: folder / name
        yield step(title, button.click)
    yield step("Delete an ROI", widget.roi_panel.delete_button.click)
    yield ["Its autosave", 0, pause(1)[-1]]


def two_visits(window, phantom):
    widget, step = window.widget, window.step
    moved, _ = displaced(phantom.series, 0)
    load(window, [write_series(window.folder, phantom.series)])
    step("ROI", partial(window.state.add_rois, phantom.rois[1:2]))
    yield step("Open the Change tab", partial(widget.open_tab, "Change"))
    later = Drop([write_series(window.folder, moved, "later")], beside=True)
    yield step("Add a visit with motion, and compare", partial(widget.opening.add, later))
    for view in ("maps", "flicker", "images"):
        yield step(f"View: {view}", widget.visits.views.buttons[view].click)
    yield step("Nudge", partial(widget.visits.nudges[0].stepBy, 1))
    yield step("Switch to the later visit", widget.visit_switch.buttons["1"].click)


def main():
    small, large = ivim.phantoms.make("abdomen", shape=SMALL), large_phantom()
    with tempfile.TemporaryDirectory() as scratch:
        times = python_times(small, Path(scratch)) | command_times(small, Path(scratch))
    title = f"Reviewing {', '.join(METHODS)} in four ROIs, 128 x 128 x 12, without a display"
    print_table(title, ["Step", "Wait (ms)"], times.items())
    with window() as opened:
        print_table("Reviewing in the widget, 256 x 256 x 40 x 16", COLUMNS, review(opened, large))
        print_table("Two visits, 128 x 128 x 12", COLUMNS, two_visits(opened, small))


if __name__ == "__main__":
    main()
