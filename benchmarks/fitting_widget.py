"""How the fitting widget feels: waits, stalls of the window, and Cancel. Needs a display."""

import gc
import os
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from napari_voxelwise import ivim
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.gui.viewer.compat import canvas_widget
from napari_voxelwise.gui.widgets.tasks import Task
from napari_voxelwise.ivim.anatomy import Anatomy

SHAPES = {"small": (128, 128, 12), "large": (256, 256, 40)}


def watch(action, finished):
    """Do `action` in the event loop, and run that until `finished()`.

    Returns milliseconds: in all, the longest stall, and the most CPU time that the interface
    thread spent in one stall (which other programs on the machine do not lengthen).
    """
    from qtpy.QtCore import QEventLoop, QTimer

    loop, timer = QEventLoop(), QTimer()
    beats = [(time.perf_counter(), time.thread_time())]

    def beat():
        beats.append((time.perf_counter(), time.thread_time()))
        if len(beats) == 2:
            action()
        elif finished():
            loop.quit()

    timer.timeout.connect(beat)
    timer.start(2)
    loop.exec()
    timer.stop()
    return [1e3 * (beats[-1][0] - beats[0][0]), *(1e3 * np.diff(beats, axis=0).max(axis=0))]


def pause(seconds):
    end = time.perf_counter() + seconds
    watch(lambda: None, lambda: time.perf_counter() > end)


def write_series(folder, name):
    series = ivim.phantoms.make("abdomen", shape=SHAPES[name]).series
    path = folder / f"{name}.nii.gz"
    write_image(path, Image(series.signal.astype(np.int16), series.affine))
    np.savetxt(folder / f"{name}.bval", series.b_values[None], "%g")
    return path


def measure(widget, name, path):
    def step(title, action, finished=lambda: not widget.busy):
        row = [f"{title}, {name}", *watch(action, finished)]
        watch(lambda: None, lambda: not widget.busy and widget.live.preparing.idle)
        pause(0.3)
        return row

    def fit(scope, method=ivim.DEFAULT_METHOD):
        widget.state.choose(method=method, scope=scope)
        widget.fit_panel.fit_button.click()

    def shown():
        return not widget.tasks.busy

    def stroke(along=0):
        where = np.array(widget.state.exam.grid.shape) // 2 + (0, 0, along)
        widget.viewer.layers.selection.active.paint(where, 1)

    def mapped():
        layer = widget.layers.group.layers.get(("map", "D"))
        return layer is not None and layer.visible

    def followed():
        """The ROI's map is in its layer, and its estimate in the table."""
        exam, summaries = widget.state.exam, widget.results.summaries
        tabled = summaries and summaries[0].roi is exam.rois[0]
        return exam.fits and not exam.stale and tabled and mapped()

    def on_screen():
        return not (widget.tasks.busy or widget.tasks.waiting or widget.layers.busy)

    yield step("Load", lambda: widget.open_paths([path]), on_screen)
    yield step("Fit this slice, click to the first map", lambda: fit("slice"), mapped)
    step("", lambda: widget.state.remove_fit(widget.state.fit))
    yield step("First ROI", widget.roi_panel.tools.buttons["brush"].click)
    yield step("First stroke, to its map and estimate", stroke, followed)
    title = "Later stroke, to its map and estimate"
    strokes = [step(title, partial(stroke, 4 * n), followed) for n in range(1, 6)]
    yield [strokes[0][0], *np.median([row[1:] for row in strokes], axis=0)]
    step("", partial(widget.viewer.dims.set_current_step, 1, 2))
    yield step("Fit another slice, click to map", lambda: fit("slice"), shown)
    yield step("Switch map", widget.map_bar.maps.buttons["f"].click)
    yield step("Fit the volume, click to map", lambda: fit("volume"), shown)
    for method in ivim.METHODS if name == "large" else ():
        fit("volume", method)
        job = [each for each in threading.enumerate() if isinstance(each, Task) and each.message][
            -1
        ]
        pause(0.5)
        if widget.tasks.busy:
            title = f"Cancel {method}, until its thread ends"
            yield step(
                title, widget.status.bar.cancel_button.click, lambda job=job: not job.is_alive()
            )
        watch(lambda: None, lambda: not widget.busy)
    widget.state.mark_stored(widget.state.exam.key, widget.state.exam.contents)


def read_in_panes(widget, path):
    """With a T2 of twice the series' resolution, an ROI and its map."""
    from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
    from qtpy.QtGui import QMouseEvent, QWheelEvent
    from qtpy.QtWidgets import QApplication

    def send(*events):
        for event in events:
            QApplication.sendEvent(canvas_widget(widget.viewer), event)

    def mouse(kind, x, changed=Qt.MouseButton.RightButton, held=Qt.MouseButton.RightButton):
        return QMouseEvent(kind, QPointF(x, 300), QPointF(x, 300), changed, held, keys)

    def step(title, action):
        end = time.perf_counter() + 0.3  # for the painting
        return [title, *watch(action, lambda: time.perf_counter() > end and not widget.busy)]

    state, bar, kinds = widget.state, widget.view_bar, QEvent.Type
    none, keys, at = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, QPointF(99, 300)
    turn = at, at, QPoint(), QPoint(0, 120), none, keys, Qt.ScrollPhase.NoScrollPhase, False
    step("", lambda: widget.open_paths([path]))
    series = state.series
    t2 = Image(series.signal[..., 0].repeat(2, 0).repeat(2, 1), series.affine * [0.5, 0.5, 1, 1])
    ball = np.linalg.norm(np.indices(series.shape).T - np.divide(series.shape, 2), axis=-1).T < 12
    step("", lambda: (state.set_anatomy(Anatomy(t2).on(series)), state.add_rois([Roi("A", ball)])))
    state.choose(method="adc", scope="rois")
    step("", widget.fit_panel.fit_button.click)
    bar.mouse_action.setChecked(True)
    for title in ("Panes, the first time", "Single view", "Panes"):
        yield step(title, bar.panes_button.click)
    for title, action in {
        "Move the cursor": lambda: send(mouse(kinds.MouseMove, 110, none, none)),
        "Page with the wheel": lambda: send(QWheelEvent(*turn)),
        "Set the window": lambda: send(
            mouse(kinds.MouseButtonPress, 99),
            mouse(kinds.MouseMove, 109, none),
            mouse(kinds.MouseButtonRelease, 109, held=none),
        ),
        "Nudge the anatomy": bar.arrows["→"].click,
    }.items():
        yield [title, *np.median([step(title, action)[1:] for _ in range(3)], axis=0)]
    yield step("Computed b", lambda: bar.b_value.setCurrentIndex(1))
    for plane in ("Sagittal", "Axial"):
        yield step(plane, bar.planes.buttons[plane].click)
    state.mark_stored(state.exam.key, state.exam.contents)


def main():
    import napari

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VOXELWISE_DATA_DIR"] = scratch
        paths = {name: write_series(Path(scratch), name) for name in SHAPES}
        viewer = napari.Viewer()
        viewer.window.resize(1366, 740)
        pause(1)
        opened = []

        def open_widget():
            opened.extend(viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting"))

        rows = [["Open the widget", *watch(open_widget, lambda: True)]]
        widget = opened[1]
        rows.append(["Warm up", *watch(lambda: None, lambda: widget.warming.idle)])
        gc.freeze()  # as `voxelwise view` does
        for name, path in paths.items():
            rows += measure(widget, name, path)
        rows += ([f"{row[0]}, large", *row[1:]] for row in read_in_panes(widget, paths["large"]))
        pause(0.5)
        viewer.close()
    sizes = ", ".join(f"{name} is {' x '.join(map(str, shape))}" for name, shape in SHAPES.items())
    columns = ["Step", "Wait (ms)", "Longest stall (ms)", "Most CPU in a stall (ms)"]
    print_table(f"The fitting widget ({ivim.DEFAULT_METHOD}; {sizes})", columns, rows)


if __name__ == "__main__":
    main()
