"""The mouse on the image: a click picks a voxel, and a drag selects a region."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np

from napari_voxelwise.formats.scores import Item
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.viewer.reading import CLICK_PIXELS


class Drag(Enum):
    """What dragging does."""

    BOX = "selects a box"
    PAINT = "paints a region"
    PAN = "pans"


class VoxelPointer:
    """Leaves the mouse to napari while a layer of the user's is being drawn on or moved."""

    def __init__(self, layers: CaseLayers) -> None:
        self._layers, self._viewer, self._state = layers, layers.viewer, layers.state
        self.tool = Drag.BOX

    def listen(self, listening: bool) -> None:
        callbacks, moved = self._viewer.mouse_drag_callbacks, self._viewer.dims.events.point
        if self._dragged in callbacks:
            callbacks.remove(self._dragged)
            moved.disconnect(self._layers.follow_slider)
        if listening:
            callbacks.append(self._dragged)
            moved.connect(self._layers.follow_slider)

    def _dragged(self, viewer: Any, event: Any) -> Iterator[None]:
        state, active = self._state, viewer.layers.selection.active
        case, grid = state.case, state.grid
        if case is None or grid is None or event.button != 1 or viewer.dims.ndisplay != 2:
            return
        if active is not None and (active.mode != "pan_zoom" or not active.mouse_pan):
            return
        start, pressed_at = np.array(event.position[-3:]), np.array(event.pos)
        tool = self.tool if state.reading else Drag.PAN
        adding = tool is Drag.PAINT or "Shift" in event.modifiers
        kept = state.region if adding and state.region is not None else np.zeros(case.shape, bool)
        camera = viewer.scene.camera
        could_pan, camera.mouse_pan = camera.mouse_pan, tool is Drag.PAN
        moved, last = False, start
        try:
            yield
            # The release counts too: napari drops moves that come in quick succession.
            while state.case is case:
                here = np.array(event.position[-3:])
                moved = moved or abs(np.array(event.pos) - pressed_at).max() > CLICK_PIXELS
                if moved and tool is Drag.BOX:
                    state.select(kept | self._box(start, here))
                elif moved and tool is Drag.PAINT:
                    kept, last = kept | self._stroke(last, here), here
                    state.select(kept)
                if event.type != "mouse_move":
                    break
                yield
        finally:
            camera.mouse_pan = could_pan
        if not moved and state.case is case and (voxel := grid.voxel(start.tolist())):
            if adding and tool is not Drag.PAN:
                state.select(kept ^ self._box(start, start))
            else:
                state.select(None)
                state.go_to(Item(case.name, *voxel))

    def _box(self, corner: Array, opposite: Array) -> Array:
        grid = self._state.grid
        assert grid is not None
        low, high = np.sort(np.rint(np.array([corner, opposite]) / grid.scale), axis=0).astype(int)
        shown = np.zeros(grid.shape, bool)
        shown[tuple(map(slice, np.maximum(low, 0), np.maximum(high + 1, 0)))] = True
        return grid.from_display(shown)

    def _stroke(self, start: Array, end: Array) -> Array:
        """Every voxel on the way, however fast the mouse went."""
        assert self._state.grid is not None
        count = 2 + int(2 * abs((end - start) / self._state.grid.scale).max())
        return np.logical_or.reduce([self._box(at, at) for at in np.linspace(start, end, count)])
