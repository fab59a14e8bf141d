"""Private calls that keep napari 0.10 and vispy from doing work twice, or before it is needed.

None changes what is drawn.
"""

import gc
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any

from napari.utils.events import disconnect_events
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.viewer.compat import canvas_widget, drop_target, paint_later

LISTED = ("thumbnail", "visible", "name", "loaded", "locked")  # what the layer list shows
SLOW_PAINTING = 0.03  # seconds
Later = Callable[[Callable[[], object]], None]  # calls its argument in another turn of the loop


def apply(viewer: Any) -> None:
    """All that is done once, for the process or for a window."""
    _reuse_shaders()
    _reuse_boxes()
    _spare_layer_list(viewer)
    _nest_view(viewer)
    if (canvas := canvas_widget(viewer)).findChild(_Pacer) is None:
        _Pacer(canvas, viewer)
    # Painting gives up Python's lock hundreds of times, and would wait 5 ms to get it back.
    sys.setswitchinterval(min(sys.getswitchinterval(), 2e-4))


def insert_unselected(viewer: Any, layer: Any, index: int) -> None:
    """Its controls, which take a third of the time, are made when it is first selected."""
    layers, controls = viewer.layers, drop_target(viewer).controls
    if not isinstance(controls.widgets, _Controls):
        controls.widgets = _Controls(controls)
    paint_later(viewer)
    activate, layers._activate_on_insert = layers._activate_on_insert, False
    try:
        with layers.events.inserted.blocker(controls._add):
            layers.insert(index, layer)
    finally:
        layers._activate_on_insert = activate


def select(viewer: Any, layer: Any, later: Later) -> None:
    """Its controls are shown `later`."""
    selection, show_controls = viewer.layers.selection, drop_target(viewer).controls._populate
    if selection.active is not layer:
        with selection.events.changed.blocker(show_controls):
            selection.active = layer
        later(show_controls)


def make_brush_circle(viewer: Any) -> None:
    """napari would make it as the brush is first taken."""
    if not (circle := viewer.canvas.overlays._brush_circle).visible:
        circle.visible = True
        circle.visible = False


def new_layer(kind: Any, data: Any, options: dict[str, Any]) -> Any:
    """With no thumbnail yet, whose first import takes 0.2 s. `delay_thumbnail` makes up for it.

    The polygon tool's outline, half the time of a Labels layer, is made at its first use.
    """
    draw, kind._update_thumbnail = kind._update_thumbnail, lambda layer: None
    try:
        layer = kind(data, **options)
    finally:
        kind._update_thumbnail = draw
    if "polygon" in layer._overlays:
        layer._overlays["polygon"].visible = False
        layer.events.mode.connect(_show_polygon)
    return layer


def _show_polygon(event: Any) -> None:
    if event.source.mode == "polygon":
        event.source._overlays["polygon"].visible = True


class _Controls(dict[Any, Any]):
    """napari's controls by layer. Those that it asks for and lacks are made then."""

    def __init__(self, container: Any) -> None:
        super().__init__(container.widgets)
        self._container = weakref.proxy(container)

    def __missing__(self, layer: Any) -> Any:
        if layer in self._container.viewer.layers:
            self._container._add(SimpleNamespace(value=layer))
            self[layer]._on_mode_change(SimpleNamespace(mode=layer._mode))  # they assume the first
        else:  # only to be deleted
            self[layer] = QWidget()
            self._container.addWidget(self[layer])
        return self[layer]


@contextmanager
def one_slicing(viewer: Any) -> Iterator[None]:
    """Slice the layers once, after all the block's changes of plane and of place."""
    events, slice_layers = viewer.dims.events, viewer._update_layers
    with ExitStack() as blocked:
        for name in ("order", "point", "current_step"):
            blocked.enter_context(events[name].blocker(slice_layers))
        yield
    slice_layers()


@contextmanager
def making_room(viewer: Any) -> Iterator[None]:
    """Around the removal of layers that others will follow, with `tidy` in between.

    The sliders stay, and the garbage is not collected yet.
    """
    layers, before = viewer.layers, list(viewer.layers)
    with layers.events.end_batch.blocker(), layers.events.removed.blocker(viewer._on_remove_layer):
        yield
    for layer in (each for each in before if each not in layers):
        for owner in (viewer, layers):
            disconnect_events(layer.events, owner)


def tidy(viewer: Any) -> None:
    """What `making_room` left undone, if anything."""
    if drop_target(viewer).canvas._pause_scene_graph:
        canvas_widget(viewer).makeCurrent()  # see `compat.guard_layer_removal`
        viewer.layers.events.end_batch()


class _Pacer(QObject):
    """Lets the mouse in after a slow painting. One of something new asks for another at once."""

    def __init__(self, canvas: QWidget, viewer: Any) -> None:
        super().__init__(canvas)
        self._viewer, self._began = weakref.proxy(viewer), 0.0
        drawing = drop_target(viewer).canvas.events.draw
        drawing.connect(self._begin, position="first")
        drawing.connect(self._end, position="last")

    def _begin(self, event: object) -> None:
        self._began = time.perf_counter()

    def _end(self, event: object) -> None:
        if time.perf_counter() - self._began > SLOW_PAINTING:
            paint_later(self._viewer)


def _spare_layer_list(viewer: Any) -> None:
    """It would be painted after every event of any layer, and so after each painting of those."""
    model = drop_target(viewer).layers.model().sourceModel()
    if "_spared" in vars(model):
        return
    reference = weakref.ref(model)

    def pass_on(event: Any) -> None:
        if event.type in LISTED and (alive := reference()) is not None:
            alive._process_event(event)

    model._spared = True
    viewer.layers.events.disconnect(model._process_event)
    viewer.layers.events.connect(pass_on)


def _nest_view(viewer: Any) -> None:
    """As deep as the panes lie. A shader's text tells the depth, so it then serves for both."""
    from vispy.scene import Node, STTransform

    canvas = drop_target(viewer).canvas
    if canvas.view.parent is canvas.central_widget:
        holder = Node(parent=canvas.central_widget)
        holder.transform, holder.order = STTransform(), canvas.view.order
        canvas.view.parent = holder


def replace_data(viewer: Any, layer: Any, data: Any) -> None:
    """Data of the same shape leave the sliders as they are, which napari would work out again."""
    if layer.data.shape != data.shape:
        layer.data = data
        return
    with layer.events.data.blocker(viewer._on_layers_change):
        layer.data = data


def delay_thumbnail(layer: Any, later: Later) -> None:
    """napari would shrink the picture, and paint the layer list, at every stroke and slice."""
    layer._update_thumbnail = partial(later, layer._update_thumbnail)
    layer._update_thumbnail()


@cache
def _reuse_shaders() -> None:
    """Keep vispy from linking the program that it has, and from parsing a text a second time.

    It does both for everything that changes pane, and takes 60 ms to parse the shader of a label.
    """
    from vispy.visuals.shaders import ModularProgram

    link, parse = ModularProgram.set_shaders, ModularProgram._parse_variables_from_code
    parsed: dict[tuple[str, ...], dict[str, Any]] = {}

    def set_shaders(self: Any, vert: str, frag: str, *others: Any, **options: Any) -> None:
        if vars(self).get("_linked") != (wanted := (vert, frag, others, options)):
            link(self, vert, frag, *others, **options)
            self._linked = wanted

    def parse_once(self: Any, update_variables: bool = True) -> None:
        if (texts := tuple(shader.code for shader in self._shaders)) not in parsed:
            parse(self, False)
            parsed[texts] = self._code_variables
        self._code_variables = parsed[texts]
        if update_variables:
            self._process_pending_variables()

    ModularProgram.set_shaders, ModularProgram._parse_variables_from_code = set_shaders, parse_once


@cache
def _reuse_boxes() -> None:
    """napari would build the box behind each label anew, four times, whenever a layer changes."""
    from napari._vispy.overlays.base import VispyCanvasOverlay

    build = VispyCanvasOverlay._on_box_change

    @wraps(build)
    def build_if_changed(self: Any) -> None:
        node, canvas, overlay = self.node, self.viewer.canvas, self.overlay
        shown = overlay.box, self._should_be_visible(), node.parent, node.order, node.transform
        colours = canvas.background_color, () if overlay.box_color is None else overlay.box_color
        look = self.x_size, self.y_size, canvas.overlay_tiling.padding, *map(tuple, colours)
        if vars(self).get("_built") != (shown, look):
            build(self)
            self._built = shown, look

    VispyCanvasOverlay._on_box_change = build_if_changed


def shorten_collections(viewer: Any) -> None:
    """Keep the garbage collector from going through all that has been imported: 0.2 s each time.

    napari collects whenever a layer is removed. What is frozen here is not collected until the
    window closes, so nothing is frozen while any viewer has a layer, which could hold a series.
    """
    untidy = drop_target(viewer).canvas._pause_scene_graph  # removed layers await collection
    if not (untidy or any(each.layers for each in viewer._instances)):
        if drop_target(viewer).findChild(_Unfreezer) is None:
            _Unfreezer(drop_target(viewer))
        gc.freeze()
    # Python's own full collections come after ten lesser ones, which napari makes in seconds.
    young, middle, full = gc.get_threshold()
    gc.set_threshold(young, middle, max(full, 1000))


class _Unfreezer(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        parent.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close:
            gc.unfreeze()
        return False
