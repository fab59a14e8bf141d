"""Private calls that keep napari 0.10 from working on a layer twice, or before it is needed."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.viewer.compat import drop_target, paint_later

Later = Callable[[Callable[[], object]], None]  # calls its argument in another turn of the loop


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
