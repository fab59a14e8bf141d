"""The mouse on the canvas: the drawing tools, and pointing at a voxel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.gui.ivim.layers.rois import RoiLayers
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.drawing import MODES, ellipse_voxels, give_tool
from napari_voxelwise.gui.viewer.layers import LayerGroup

CLICK_PIXELS = 4


class Drawing(QObject):
    """Gives the state's tool to the active ROI's layer, and follows napari's own choice of tool."""

    def __init__(self, group: LayerGroup, state: State, rois: RoiLayers) -> None:
        super().__init__(group)
        self._group, self._viewer, self._state, self._rois = group, group.viewer, state, rois
        self._following = False
        group.added.connect(self._equip)
        state.tool_changed.connect(self._apply)
        state.active_roi_changed.connect(self._apply)
        self._viewer.layers.selection.events.active.connect(self._follow_selection)

    def _equip(self, key: Any, layer: Any) -> None:
        if key[0] == "roi":
            layer.mouse_drag_callbacks.append(self._drag_ellipse)
            layer.events.mode.connect(self._follow_mode)

    def _apply(self) -> None:
        state, roi = self._state, self._state.active_roi
        layer = self._viewer.layers.selection.active
        if (
            self._following
            or roi is None
            or not (state.tool or self._rois.key_of(layer) is not None)
        ):
            return
        layer = self._rois.layer(roi.key)
        with layer.events.mode.blocker(self._follow_mode):
            if not layer.visible:  # setting it also resets the layer's tool
                layer.visible = True
            self._viewer.layers.selection.active = layer
            give_tool(layer, state.tool, state.brush_size)

    def _follow_selection(self) -> None:
        layer = self._viewer.layers.selection.active
        if (key := self._rois.key_of(layer)) is not None:
            self._state.select_roi(key)
            self._apply()
        elif layer is not None and self._state.tool:
            self._state.take_tool("")

    def _follow_mode(self, event: Any) -> None:
        """The user picked a tool with napari's own buttons or keys. Others, such as Fill, stay."""
        if event.source is self._viewer.layers.selection.active:
            self._following = True
            self._state.take_tool({mode: tool for tool, mode in MODES.items()}.get(event.mode, ""))
            self._following = False

    def _drag_ellipse(self, layer: Any, event: Any) -> Iterator[None]:
        """Drag from corner to corner. Each move replaces the last."""
        state, dims, roi = self._state, self._viewer.dims, self._state.active_roi
        plane = [axis - (dims.ndim - 3) for axis in dims.displayed]
        if (
            state.tool != "ellipse"
            or not roi
            or event.button != 1
            or len(plane) != 2
            or min(plane) < 0
        ):
            return
        start, grid, gesture = layer.world_to_data(event.position), state.current.grid, object()
        yield
        while event.type == "mouse_move":
            mask = grid.to_display(roi.mask).copy()
            mask[ellipse_voxels(start, layer.world_to_data(event.position), mask.shape, plane)] = (
                True
            )
            state.edit_roi(roi.key, gesture, mask=grid.from_display(mask))
            yield


class Pointer(QObject):
    """The mouse as (x, y, z) voxels, None outside the series, and the mark on a pinned one."""

    hovered = Signal(object)
    clicked = Signal(object)

    def __init__(self, group: LayerGroup, state: State) -> None:
        super().__init__(group)
        self._group, self._viewer, self._state = group, group.viewer, state
        self._viewer.cursor.events.position.connect(self._move)
        self._viewer.mouse_drag_callbacks.append(self._press)

    def mark(self, voxel: tuple[int, ...] | None) -> None:
        if voxel is None:
            self._group.remove("pin")
            return
        grid = self._state.current.grid
        self._group.put(
            "pin",
            Points,
            np.divide([grid.position(voxel)], grid.scale),
            name="Pinned voxel",
            size=max(grid.shape) / 30,
            projection_mode="none",
            blending="translucent_no_depth",
            face_color="transparent",
            border_color="white",
            border_width=0.15,
        )

    def _voxel(self, position: Any) -> tuple[int, ...] | None:
        shown = "series" in self._group.layers and self._viewer.dims.ndisplay == 2
        return self._state.current.grid.voxel(position) if shown and len(position) >= 3 else None

    def _move(self, event: object) -> None:
        self.hovered.emit(self._voxel(self._viewer.cursor.position))

    def _press(self, viewer: Any, event: Any) -> Iterator[None]:
        pixel, voxel, button = np.array(event.pos), self._voxel(event.position), event.button
        yield
        while event.type == "mouse_move":
            yield
        if button == 1 and np.abs(event.pos - pixel).sum() < CLICK_PIXELS:
            self.clicked.emit(voxel)
