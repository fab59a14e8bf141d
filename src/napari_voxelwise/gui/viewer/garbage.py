"""The garbage collection with which napari 0.10 follows every removal of a layer."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from napari.utils.events import disconnect_events
from qtpy.QtCore import QEvent, QObject

from napari_voxelwise.gui.viewer.compat import canvas_widget, drop_target


@contextmanager
def making_room(viewer: Any, keep_sliders: bool) -> Iterator[None]:
    """Around the removal of layers. Their garbage waits for `tidy`, and so do new layers."""
    layers, before = viewer.layers, list(viewer.layers)
    sliders = layers.events.removed.blocker(viewer._on_remove_layer)
    with layers.events.end_batch.blocker(), sliders if keep_sliders else nullcontext():
        yield
    for layer in (each for each in before if each not in layers):
        for owner in (viewer, layers):
            disconnect_events(layer.events, owner)


def tidy(viewer: Any) -> None:
    """What `making_room` left undone, if anything."""
    if drop_target(viewer).canvas._pause_scene_graph:
        canvas_widget(viewer).makeCurrent()  # see `compat.guard_layer_removal`
        viewer.layers.events.end_batch()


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
