"""A guard against a crash in napari 0.10.

On removing a layer, napari frees its graphics memory in whichever OpenGL context is current. After
the window has been repainted that is Qt's own, and drawing the remaining layers can then end the
process.
"""

import weakref
from typing import Any

_guarded: "weakref.WeakSet[Any]" = weakref.WeakSet()


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas' context current whenever a layer is removed, by us or by the user."""
    canvas = viewer.window._qt_viewer.canvas.native
    if canvas in _guarded:
        return
    _guarded.add(canvas)
    reference = weakref.ref(canvas)

    def make_current(event: object) -> None:
        if (alive := reference()) is not None:
            alive.makeCurrent()

    viewer.layers.events.removing.connect(make_current)
