"""The mouse over napari's canvas, as voxels, and the mark on the pinned one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.gui.fitting.layers import insert_quietly
from napari_voxelwise.gui.fitting.placed import Placed
from napari_voxelwise.gui.fitting.state import FittingState

CLICK_PIXELS = 4


class Pointer(QObject):
    hovered = Signal(object)  # an (x, y, z) index, or None
    clicked = Signal(object)

    def __init__(self, parent: QObject, viewer: Any, state: FittingState) -> None:
        super().__init__(parent)
        self._viewer, self._state = viewer, state
        self.marker: Any = None
        viewer.cursor.events.position.connect(self._move)
        viewer.mouse_drag_callbacks.append(self._press)

    def mark(self, voxel: tuple[int, ...] | None) -> None:
        grid, layers = self._state.grid, self._viewer.layers
        present = self.marker is not None and self.marker in layers
        if voxel is None or grid is None:
            if present:
                layers.remove(self.marker)
            self.marker = None
            return
        place = np.divide([grid.position(voxel)], grid.scale)
        if present:
            self.marker.data = place
            return
        look = {"face_color": "transparent", "border_color": "white", "border_width": 0.15}
        size = max(grid.shape) / 30
        self.marker = Points(
            place,
            name="Pinned voxel",
            size=size,
            projection_mode="none",
            blending="translucent_no_depth",
            **look,
            **Placed(grid).options(),
        )
        insert_quietly(self._viewer, self.marker, len(layers))

    def leave_viewer(self) -> None:
        self.mark(None)
        self._viewer.cursor.events.position.disconnect(self._move)
        self._viewer.mouse_drag_callbacks.remove(self._press)

    def _voxel(self, position: Any) -> tuple[int, ...] | None:
        grid = self._state.grid
        in_slice = grid is not None and len(position) >= 3 and self._viewer.dims.ndisplay == 2
        return grid.voxel(position) if grid and in_slice else None

    def _move(self, event: object) -> None:
        self.hovered.emit(self._voxel(self._viewer.cursor.position))

    def _press(self, viewer: Any, event: Any) -> Iterator[None]:
        pixel, voxel, button = np.array(event.pos), self._voxel(event.position), event.button
        yield
        while event.type == "mouse_move":
            yield
        if button == 1 and np.abs(event.pos - pixel).sum() < CLICK_PIXELS:
            self.clicked.emit(voxel)
