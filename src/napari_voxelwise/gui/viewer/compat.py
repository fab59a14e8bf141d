"""Private napari calls, and what works around the behaviour of napari 0.10."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QTimer

_guarded: "weakref.WeakSet[Any]" = weakref.WeakSet()


def unwrap(viewer: Any) -> Any:
    """The viewer behind napari's proxy, which would wrap our objects too, and slow every call."""
    return getattr(viewer, "__wrapped__", viewer)


def is_open(viewer: Any) -> bool:
    return hasattr(viewer.window, "_qt_window")


def drop_target(viewer: Any) -> Any:
    """The widget around the canvas, which gets the files that are dropped on it."""
    return viewer.window._qt_viewer


def canvas_widget(viewer: Any) -> Any:
    return viewer.window._qt_viewer.canvas.native


def put_above_canvas(viewer: Any, widget: Any) -> None:
    """And above whatever was put there before."""
    layout = viewer.window._qt_viewer.dims.parentWidget().layout()
    layout.insertWidget(0, widget)
    layout.setStretchFactor(layout.itemAt(layout.count() - 2).widget(), 1)


@contextmanager
def one_layout(viewer: Any) -> Iterator[None]:
    """Size the canvas once, after the block: it is painted anew for each size that it is given."""
    layout = viewer.window._qt_viewer.dims.parentWidget().layout()
    enabled = layout.isEnabled()
    layout.setEnabled(False)
    try:
        yield
    finally:
        layout.setEnabled(enabled)
        layout.update()
        for slider, _ in sliders(viewer):  # or a label that napari widened stays under its button
            slider.layout().invalidate()


def sliders(viewer: Any) -> list[tuple[Any, list[Any]]]:
    """Each axis' slider widget, with the labels that give its place."""
    return [
        (
            each,
            [each.curslice_label, each.totslice_label, each.findChild(QObject, "slice_label_sep")],
        )
        for each in viewer.window._qt_viewer.dims.slider_widgets
    ]


def set_grid(
    viewer: Any, pane_of: Callable[[Any], int] | None, count: int, options: Mapping[str, Any]
) -> None:
    """Switch napari's grid on with each layer in the pane that `pane_of` gives, or else off.

    By itself the grid only deals layers out by their places in the list, the same number to each.
    """
    grid, canvas = viewer.canvas.grid, viewer.window._qt_viewer.canvas
    vars(grid).pop("_viewbox_groups", None)
    if pane_of is not None:
        vars(grid)["_viewbox_groups"] = lambda layers: (
            dict(enumerate(map(pane_of, layers))),
            list(range(count)),
        )
    paused, canvas._pause_scene_graph = canvas._pause_scene_graph, True
    try:
        for name, value in {**options, "enabled": pane_of is not None}.items():
            setattr(grid, name, value)
    finally:
        canvas._pause_scene_graph = paused
    update_scene(viewer)


def new_lines(width: float) -> Any:
    """Segments to be drawn over every layer, `width` pixels wide at any zoom."""
    from vispy.scene.visuals import Line

    lines = Line(connect="segments", width=width)
    lines.order = 10**6
    lines.set_gl_state("translucent", depth_test=False)
    return lines


def show_lines(viewer: Any, lines: Any, pane: int, ends: Any, colours: Any) -> None:
    """`ends` (2n, 2) are world positions along the screen and down it; `colours` are (2n, 4)."""
    canvas = viewer.window._qt_viewer.canvas
    views = canvas.grid_views if viewer.canvas.grid.enabled else [canvas.view]
    if lines.visible != (wanted := bool(len(ends)) and pane < len(views)):
        lines.visible = wanted
    if wanted:
        if lines.parent is not views[pane].scene:
            lines.parent = views[pane].scene
            canvas._scene_canvas._draw_order.clear()
        ends, colours = ends.astype("float32"), colours.astype("float32")
        if not (np.array_equal(ends, lines.pos) and np.array_equal(colours, lines.color)):
            lines.set_data(ends, colours)  # which has the canvas painted


def update_scene(viewer: Any) -> None:
    viewer.window._qt_viewer.canvas._update_scenegraph()
    paint_later(viewer)


def in_stroke(labels: Any) -> bool:
    """Whether napari is gathering a Labels layer's edits into one, as while the brush is down."""
    return labels._block_history


def take_polygons(labels: Any, paint: Callable[[Any, list[int]], None]) -> None:
    """Have the polygon tool call `paint` with its corners as they were clicked, and their plane.

    napari moves each corner to the centre of its voxel, and paints every voxel that an edge
    touches. Its overlay counts from a voxel's corner, and its last point follows the mouse.
    """
    if "paint_polygon" in vars(labels):
        return
    overlay, usual, count = labels._overlays["polygon"], labels.paint_polygon, 0

    def put_back() -> None:
        nonlocal count
        if len(overlay.points) > max(count, 1):
            overlay.points[-2] = [value - 1e-3 for value in overlay.points[-1]]
        count = len(overlay.points)

    def finish(points: Any, label: int) -> None:
        if points is not overlay.points:
            return usual(points, label)
        corners, plane = np.array(points, float), list(labels._slice_input.displayed)
        corners[:, plane] -= 0.5
        return paint(corners, plane)

    overlay.events.points.connect(put_back, priority=1)
    labels.paint_polygon = finish


def preload() -> None:
    """Do what the first drop and napari's first layers would, for a second, on their thread."""
    import nibabel  # noqa: F401
    import pandas  # noqa: F401
    import scipy.ndimage  # noqa: F401
    from skimage.color import lab2rgb  # noqa: F401
    from vispy.visuals.line.dash_atlas import DashAtlas

    load_units()
    DashAtlas()  # its patterns are cached, and every Labels layer needs them


@cache
def preloading() -> threading.Thread:
    """The thread that runs `preload`, from the first call on."""
    thread = threading.Thread(target=preload)
    thread.start()
    return thread


@cache
def loading_units() -> threading.Thread:
    """The thread that reads pint's units, from the first call on.

    It makes a registry of its own: while the usual one loads, other threads see it half made.
    """
    import pint

    def is_missing() -> bool:
        return type(pint.get_application_registry().get()) is pint.LazyRegistry

    def load() -> None:
        if is_missing():
            registry: Any = pint.UnitRegistry(on_redefinition="raise")
            if is_missing():
                pint.set_application_registry(registry)

    thread = threading.Thread(target=load)
    thread.start()
    return thread


def load_units() -> None:
    """Have them now, as napari must for its first layer."""
    import pint

    loading_units().join()
    pint.get_application_registry().Unit("mm")


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas' context current whenever a layer is removed, by us or by the user.

    napari 0.10 frees the layer's graphics memory in whichever context is current. After the window
    has been repainted that is Qt's own, and drawing the remaining layers can then end the process.
    """
    canvas = canvas_widget(viewer)
    if canvas in _guarded:
        return
    _guarded.add(canvas)
    reference = weakref.ref(canvas)

    def make_current(event: object) -> None:
        if (alive := reference()) is not None:
            alive.makeCurrent()

    viewer.layers.events.removing.connect(make_current)


def clear_brush_circle(viewer: Any) -> None:
    """napari 0.10 puts a black spot under it, which stays on the image when the brush is gone."""
    viewer.canvas.overlays._brush_circle.box = False


def paint_later(viewer: Any) -> None:
    """Let the mouse and the keys in between this turn of the event loop and the next painting.

    Changing the layers takes napari some 50 ms, and rebuilding their shaders as long again.
    """
    canvas = canvas_widget(viewer)
    (canvas.findChild(_Hold) or _Hold(canvas)).begin()


def is_paint_due(viewer: Any) -> bool:
    """Whether `paint_later` is holding the canvas."""
    hold = canvas_widget(viewer).findChild(_Hold)
    return hold is not None and hold.isActive()


class _Hold(QTimer):
    """Keeps the last picture on the canvas while it runs.

    Disabling the canvas' updates would not do: its parent then paints over it, for good.
    """

    _missed = False

    def begin(self) -> None:
        if not self.isActive():
            self.parent().installEventFilter(self)
            self.start(0)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:  # the last picture is lost
            self._end()
        self._missed |= (painting := event.type() == QEvent.Type.Paint)
        return bool(painting)

    def timerEvent(self, event: object) -> None:
        if self.interval():
            self._end()
        else:  # the slow turn has ended only now
            self.start(3)

    def _end(self) -> None:
        self.stop()
        self.parent().removeEventFilter(self)
        if self._missed:
            self._missed = False
            self.parent().update()
