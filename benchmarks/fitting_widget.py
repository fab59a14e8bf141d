"""How the fitting widget feels: waits, stalls of the window, and Cancel. Needs a display.

The real scans are left out unless they are in ../shared.
"""

import threading
from functools import partial

import numpy as np
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication

from benchmarks.harness import print_table
from benchmarks.real_scans import DATA
from benchmarks.window import COLUMNS, NONE, large_phantom, median_row, pause, window, write_series
from napari_voxelwise import ivim
from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.viewer.compat import canvas_widget
from napari_voxelwise.gui.widgets.tasks import Task
from napari_voxelwise.ivim.anatomy import Anatomy

REAL = {
    "a real abdomen": ["ivim/abdomen/volunteer2/dwi.nii.gz"],
    "a real spinal cord": ["ivim/spinal_cord/dwi_rl.nii.gz", "ivim/spinal_cord/bval_rl.txt"],
}
STROKES = 5


def load(window, paths):
    widget, before = window.widget, window.state.exam

    def appeared():
        return window.state.exam is not before and widget.layers.images.on_screen

    return window.step("Load, to the image", partial(widget.open_paths, paths), appeared, appeared)


def mapped(window):
    """Whether the map in the layer, and the numbers in the table, are of the ROIs as they are."""
    widget, exam = window.widget, window.state.exam
    layer = widget.layers.group.layers.get(("map", window.state.overlay))
    tabled = [each.roi for each in widget.results.summaries if each.fits and each.estimate]
    current = ivim.DEFAULT_METHOD in window.state.fits.keys() - exam.stale.keys()
    drawn = layer is not None and layer.visible and current
    return drawn and not widget.tasks.busy and all(roi in tabled for roi in exam.drawn)


def fit(window, scope, method=ivim.DEFAULT_METHOD):
    window.state.choose(method=method, scope=scope)
    window.widget.fit_panel.fit_button.click()


def stroke(window, title, number):
    """Eight moves of the mouse at 30 Hz. The clock starts as the button is let go."""
    series, images = window.state.series, window.widget.layers.images
    start = np.divide(series.shape, 2) + 4 * np.roll([0, number - 3, 0], series.slice_axis + 1)
    start[series.slice_axis] = images.slice_index
    points = [window.point(start) + QPointF(0, 6 * step) for step in range(9)]
    events = zip(["ButtonPress", *["Move"] * 8], points, strict=True)
    stalls = [pause(0.03, partial(window.mouse, *each))[-1] for each in events]
    release, shown = partial(window.mouse, "ButtonRelease", points[-1]), partial(mapped, window)
    *row, stall = window.step(f"{title}, from its end to the map and estimate", release, shown)
    return [*row, max(stall, *stalls)]


def draw_and_fit(window, paths):
    widget, step, shown = window.widget, window.step, partial(mapped, window)
    fit_slice = partial(fit, window, "slice")
    for seconds in (0, 1, 2):
        load(window, paths)
        pause(seconds)
        yield step(f"Fit, pressed {seconds} s after the image, to the first map", fit_slice, shown)
    yield load(window, paths)
    yield ["In the 2 s after that", 0, pause(2)[-1]]
    brush = widget.roi_panel.tools.buttons["brush"]
    yield step("First ROI, until the brush paints", brush.click, lambda: True)
    yield stroke(window, "First stroke", 0)
    yield median_row(stroke(window, "Later stroke", n + 1) for n in range(STROKES))
    for title, name in (("Switch the map, with its new colour bar", "f"), ("Switch back", "D")):
        layer = widget.layers.group.layers["map", name]
        click = widget.map_bar.maps.buttons[name].click
        yield step(title, click, lambda layer=layer: layer.visible and layer.colorbar.visible)


def fit_large(window, phantom):
    widget, state, step = window.widget, window.state, window.step
    step("", partial(window.viewer.dims.set_current_step, 1, 12))
    yield stroke(window, "Stroke in a distant slice", 0)
    liver = phantom.rois[0].mask
    yield step("Take the whole liver", partial(state.edit_roi, state.active_roi.key, mask=liver))
    title = f"Stroke beside its {liver.sum():,} voxels"
    yield median_row(stroke(window, title, -5 - 2 * n) for n in range(3))
    yield step("Fit the volume", partial(fit, window, "volume"))
    rows = []
    for method in ("lsq-full", "gauss-full", "car"):
        fit(window, "volume", method)
        *_, job = (
            each for each in threading.enumerate() if isinstance(each, Task) and each.message
        )
        pause(0.3)
        cancel = widget.status.bar.cancel_button.click
        rows.append(step("Cancel, until the thread ends", cancel, lambda job=job: job.ended))
    yield max(rows, key=lambda row: row[1])
    state.choose(method=ivim.DEFAULT_METHOD, scope="rois")


def read_in_panes(window):
    """With a T2 of twice the series' resolution, an ROI and its map."""
    state, bar, step = window.state, window.widget.view_bar, window.step
    at, right, keys = QPointF(99, 300), Qt.MouseButton.RightButton, Qt.KeyboardModifier.NoModifier
    turn = at, at, QPoint(), QPoint(0, 120), NONE, keys, Qt.ScrollPhase.NoScrollPhase, False

    def set_window():
        for kind, along in (("ButtonPress", 0), ("Move", 10), ("ButtonRelease", 10)):
            window.mouse(kind, at + QPointF(along, 0), right)

    def at_once(title, action):
        return step(title, action, lambda: True)

    series = state.series
    t2 = Image(series.signal[..., 0].repeat(2, 0).repeat(2, 1), series.affine * [0.5, 0.5, 1, 1])
    yield step("Add the T2", partial(state.set_anatomy, Anatomy(t2).on(series)))
    bar.mouse_action.setChecked(True)
    for title in ("Panes, the first time", "Single view", "Panes"):
        yield step(title, bar.panes_button.click)
    canvas = canvas_widget(window.viewer)
    for title, action in {
        "Move the cursor": partial(window.mouse, "Move", at, NONE),
        "Page with the wheel": lambda: QApplication.sendEvent(canvas, QWheelEvent(*turn)),
        "Set the window": set_window,
    }.items():
        yield median_row(at_once(title, action) for _ in range(5))
    yield at_once("Nudge the anatomy", bar.arrows["→"].click)
    for title, index in (("Computed b, the first time", 1), ("Another computed b", 2)):
        yield step(title, partial(bar.b_value.setCurrentIndex, index))
    for plane in ("Sagittal", "Axial"):
        yield step(f"{plane} plane", bar.planes.buttons[plane].click)
    step("", partial(state.view, panes=False, computed_b=0))


def report(window, name, rows):
    rows, size = list(rows), " x ".join(map(str, window.state.series.signal.shape))
    print_table(f"The fitting widget, default method: {name}, {size}", COLUMNS, rows)


def main():
    phantom = large_phantom()
    with window() as opened:
        paths = [write_series(opened.folder, phantom.series)]
        report(opened, "a phantom", [*draw_and_fit(opened, paths), *fit_large(opened, phantom)])
        report(opened, "viewing the phantom", read_in_panes(opened))
        for name, files in REAL.items() if DATA.exists() else ():
            report(opened, name, draw_and_fit(opened, [DATA / file for file in files]))


if __name__ == "__main__":
    main()
