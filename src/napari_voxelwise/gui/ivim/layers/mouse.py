"""The drawing tools: napari's brush, polygon and eraser, and an ellipse of our own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.layers.maps import insert_quietly
from napari_voxelwise.gui.ivim.layers.rois import RoiLayers
from napari_voxelwise.gui.ivim.state import FittingState
from napari_voxelwise.gui.viewer.old_layers import SourceGrid

# Each tool's mode of a Labels layer.
MODES = {"brush": "paint", "polygon": "polygon", "ellipse": "pan_zoom", "erase": "erase"}


class Drawing(QObject):
    """The tool in hand follows the user from one ROI to the next."""

    tool_changed = Signal(str)  # a key of MODES, or "" for none

    def __init__(self, viewer: Any, state: FittingState, rois: RoiLayers) -> None:
        super().__init__(rois)
        self._viewer, self._state, self._rois = viewer, state, rois
        self.tool, self.brush_size = "", 5
        self._switching = False
        rois.layer_added.connect(self._equip)
        state.opened.connect(self.put_down)
        viewer.layers.selection.events.active.connect(self._apply)

    def choose(self, tool: str) -> None:
        """Take up a tool, starting the first ROI if there is none."""
        self.tool = tool
        if tool:
            if self._state.active_roi is None:
                self._rois.new()
            assert self._state.active_roi is not None
            self._rois.select(self._state.active_roi)
        self._apply()

    def start_roi(self) -> None:
        self._rois.new()
        self.choose(self.tool or "brush")

    def put_down(self) -> None:
        self.choose("")

    def set_brush_size(self, size: int | str) -> None:
        self.brush_size = int(size)
        for layer in self._rois.layers:
            layer.brush_size = self.brush_size

    def _equip(self, layer: Any) -> None:
        layer.brush_size = self.brush_size
        layer.mouse_drag_callbacks.append(self._drag_ellipse)
        layer.events.mode.connect(self._follow_mode)

    def _apply(self) -> None:
        layer = self._viewer.layers.selection.active
        if layer in self._rois.layers:
            self._switching = True
            layer.mode = MODES.get(self.tool, "pan_zoom")
            self._switching = False
            if layer.mode == "pan_zoom":
                layer.mouse_pan = self.tool != "ellipse"
                layer.cursor = "cross" if self.tool == "ellipse" else "standard"
        elif layer is not None:
            self.tool = ""
        self._announce()

    def _follow_mode(self, event: Any) -> None:
        """The user picked a tool with napari's own buttons or keys."""
        if not self._switching and event.source is self._viewer.layers.selection.active:
            tools = {mode: tool for tool, mode in MODES.items() if tool != "ellipse"}
            self.tool = tools.get(event.source.mode, "")
            self._announce()

    def _announce(self) -> None:
        self._rois.set_drawing(bool(self.tool))
        self.tool_changed.emit(self.tool)

    def _drag_ellipse(self, layer: Any, event: Any) -> Iterator[None]:
        """Drag from corner to corner. Each move replaces the last, so one Undo removes it."""
        plane = [axis - (self._viewer.dims.ndim - 3) for axis in self._viewer.dims.displayed]
        if self.tool != "ellipse" or event.button != 1 or len(plane) != 2 or min(plane) < 0:
            return
        start, painted = layer.world_to_data(event.position), False
        yield
        while event.type == "mouse_move":
            if painted:
                layer.undo()
            voxels = ellipse_voxels(
                start, layer.world_to_data(event.position), layer.data.shape, plane
            )
            painted = not layer.data[voxels].all()
            layer.data_setitem(voxels, 1)
            yield


def ellipse_voxels(
    start: Array, stop: Array, shape: tuple[int, ...], plane: list[int]
) -> tuple[Array, ...]:
    """The indices of the voxels whose centres lie in the ellipse within two corners."""
    centre, radius = np.add(start, stop) / 2, np.abs(np.subtract(stop, start)) / 2
    rows, columns = ((np.arange(shape[a]) - centre[a]) / max(radius[a], 0.5) for a in plane)
    inside = dict(zip(plane, np.nonzero(rows[:, None] ** 2 + columns**2 <= 1), strict=True))
    across = 3 - sum(plane)
    inside[across] = np.full(
        len(inside[plane[0]]), np.clip(round(start[across]), 0, shape[across] - 1)
    )
    return tuple(inside[axis] for axis in range(3))


# The mouse over napari's canvas, as voxels, and the mark on the pinned one.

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
            **SourceGrid(grid).options(),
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
