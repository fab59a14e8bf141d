"""The mouse on the canvas: the drawing tools, and pointing at a voxel."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.geometry import Array, bounding_box
from napari_voxelwise.gui.ivim.layers.panes import PaneLayers
from napari_voxelwise.gui.ivim.layers.rois import RoiLayers
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer import compat, drawing
from napari_voxelwise.gui.viewer.drawing import MODES, give_tool
from napari_voxelwise.gui.viewer.layers import LayerGroup
from napari_voxelwise.gui.viewer.reading import CLICK_PIXELS
from napari_voxelwise.ivim import outlining
from napari_voxelwise.ivim.exam import TrackedRoi


class Tool(NamedTuple):
    text: str
    tip: str
    key: str  # napari's own, where it has the tool


TOOLS = {
    "": Tool(*drawing.TOOLS[""], "Z"),
    "grow": Tool("Grow", "Press in a lesion's middle and drag to its edge: it grows in 3D.", "G"),
    "freehand": Tool("Freehand", "Drag around the region, and let go.", "H"),
    "polygon": Tool(*drawing.TOOLS["polygon"], "3"),
    "ellipse": Tool(*drawing.TOOLS["ellipse"], "O"),
    "move": Tool("Move", "Drag the selected ROI; with Shift, only this slice of it.", "M"),
    "brush": Tool(*drawing.TOOLS["brush"], "P"),
    "erase": Tool(*drawing.TOOLS["erase"], "E"),
}


class Drawing(QObject):
    """Gives the state's tool to the active ROI's layer, and follows napari's own choice of tool."""

    def __init__(self, group: LayerGroup, state: State, rois: RoiLayers, panes: PaneLayers) -> None:
        super().__init__(group)
        self._panes, self._line = panes, drawing.DragLine(compat.canvas_widget(group.viewer))
        self._group, self._viewer, self._state, self._rois = group, group.viewer, state, rois
        self._following = False
        group.added.connect(self._equip)
        state.tool_changed.connect(self._apply)
        state.active_roi_changed.connect(self._apply)
        self._viewer.layers.selection.events.active.connect(self._follow_selection)

    def _equip(self, key: Any, layer: Any) -> None:
        if key[0] == "roi":
            layer.mouse_drag_callbacks.append(self._drag)
            layer.bind_key("Space", self._pan_while_held)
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
            self._group.select(("roi", roi.key))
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

    def _pan_while_held(self, layer: Any) -> Iterator[None]:
        tool = self._state.tool
        self._state.take_tool("")
        yield
        if self._state.active_roi is not None:
            self._state.take_tool(tool)

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        """Our own tools. Each move starts again from the ROI as it was at the press."""
        state, roi, plane = self._state, self._state.active_roi, drawing.plane_of(self._viewer.dims)
        if not (tool := state.tool) or tool in MODES or not roi or event.button != 1 or not plane:
            return
        gesture, grid, one_slice = object(), state.current.grid, "Shift" in event.modifiers
        path, pixels = [layer.world_to_data(event.position)], [np.array(event.pos)]
        seed = grid.voxel(event.position)
        images = self._panes.images_under_mouse(seed) if seed and tool == "grow" else []

        def edited(roi: TrackedRoi) -> Array:
            mask = grid.to_display(roi.mask).copy()
            if tool == "grow":
                radius = float(np.linalg.norm((path[-1] - path[0]) * grid.scale))
                if seed and images:
                    grown = outlining.grow(images, grid.affine, seed, radius)
                    box = bounding_box(grown)
                    grid.from_display(mask)[box] |= grown[box]
            elif tool == "move":
                part = _slice_at(path[0], mask.shape, plane) if one_slice else (slice(None),)
                mask[part] = outlining.moved(mask[part], np.rint(path[-1] - path[0]).astype(int))
            elif tool == "ellipse":
                mask[drawing.ellipse_voxels(path[0], path[-1], mask.shape, plane)] = True
            else:
                mask[drawing.polygon_voxels(np.array(path), mask.shape, plane)] = True
            return grid.from_display(mask)

        def apply(roi: TrackedRoi) -> None:
            now = state.roi(roi.key)  # a key may have undone or deleted it during the drag
            if now is not None and not np.array_equal(mask := edited(roi), now.mask):
                state.edit_roi(roi.key, gesture, mask=mask)

        yield
        while event.type == "mouse_move":
            point = layer.world_to_data(event.position)
            point[3 - sum(plane)] = path[0][3 - sum(plane)]  # the wheel may have changed slice
            path.append(point)
            pixels.append(np.array(event.pos))
            if tool == "freehand":
                self._line.show_path(pixels, roi.colour)
            else:
                apply(roi)
            yield
        self._line.hide()
        if tool == "freehand" and len(path) > 2:
            apply(roi)


def _slice_at(point: Array, shape: tuple[int, ...], plane: list[int]) -> tuple[slice, ...]:
    at = np.clip(np.rint(point), 0, np.subtract(shape, 1)).astype(int)
    return tuple(slice(None) if a in plane else slice(at[a], at[a] + 1) for a in range(3))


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
        self._state.set_dragging(True)
        yield
        while event.type == "mouse_move":
            yield
        self._state.set_dragging(False)
        if button == 1 and np.abs(event.pos - pixel).sum() < CLICK_PIXELS:
            self.clicked.emit(voxel)
