"""Drawing the gland of a previewed case, on the pixels and slices of its T2."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap
from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.viewer.compat import in_stroke
from napari_voxelwise.gui.viewer.drawing import MODES, ellipse_voxels, give_tool, plane_of
from napari_voxelwise.gui.viewer.layers import SourceGrid
from napari_voxelwise.mrsi.backdrop import LINES
from napari_voxelwise.mrsi.preview import Preview

PAUSE_MS = 250  # after a stroke, before the drawing is kept
ZONE_COLOURS = ["transparent", LINES["gland"][1], "#e69f00", "#56b4e9", "#cc79a7"]


class GlandDrawing(QObject):
    """Its layer is made when a tool is first taken up. `attempt` reports an action's errors."""

    def __init__(self, layers: CaseLayers, attempt: Callable[[Callable[[], object]], bool]) -> None:
        super().__init__(layers.group)
        self._layers, self._state, self._attempt = layers, layers.state, attempt
        # The case, its labels in display order, their grid, and the labels as they were last kept.
        self._drawing: tuple[Preview, Array, DisplayGrid, Array] | None = None
        self._given: tuple[object, ...] = ()
        self.timer = QTimer(self, singleShot=True, interval=PAUSE_MS, timeout=self._paused)
        self._state.display_changed.connect(self._later)
        self._state.leaving_case.connect(self._finish)
        layers.group.added.connect(self._later)

    @property
    def layer(self) -> Any:
        return self._layers.layers.get("drawing")

    def undo(self) -> None:
        if self.layer is not None:
            self.layer.undo()

    def fill(self) -> None:
        """Join the drawn slices of the selected zone, as one stroke."""
        from napari_voxelwise.ivim.outlining.interpolation import fill_gaps

        layer = self.layer
        if layer is not None and self._drawing is not None:
            _, labels, grid, _ = self._drawing
            zone = grid.from_display(labels == layer.selected_label)
            if zone.any():
                added = grid.to_display(fill_gaps(zone, grid.affine)) & (labels == 0)
                if added.any():
                    layer.data_setitem(np.nonzero(added), layer.selected_label)
                    return
        raise InputError("Draw the gland on two slices with a gap between them first.")

    def keep(self) -> None:
        """Hand what was drawn to the state, if it has changed."""
        self.timer.stop()
        if self._drawing is not None:
            preview, labels, grid, kept = self._drawing
            drawn = Image(grid.from_display(labels), grid.affine)
            if not np.array_equal(labels, kept) and self._attempt(
                lambda: self._state.keep_gland(preview, drawn)
            ):
                kept[...] = labels

    def _paused(self) -> None:
        if self.layer is not None and in_stroke(self.layer):
            self.timer.start()
        else:
            self.keep()

    def _finish(self) -> None:
        self.keep()
        self._drawing, self._given = None, ()
        self._layers.group.remove("drawing")

    def _later(self) -> None:
        if self._state.preview is not None:
            self._layers.group.updates.add(self._apply)

    def _apply(self) -> None:
        state, behind = self._state, self._layers.behind
        if state.preview is None or behind is None or "t2" not in self._layers.layers:
            return
        if state.tool and self.layer is None:
            self._attempt(partial(self._add_layer, state.preview, behind[1]))
        wanted = self.layer, state.tool, state.brush_size
        if self.layer is not None and wanted != self._given:
            self._given = wanted
            self._layers.group.select("drawing" if state.tool else "t2")
            with self.layer.events.mode.blocker(self._follow_mode):
                give_tool(self.layer, state.tool, state.brush_size)

    def _add_layer(self, preview: Preview, grid: DisplayGrid) -> None:
        self.keep()  # the user may have deleted the layer just after a stroke
        labels = grid.to_display(preview.gland_on(grid.voxel_shape, grid.affine)).copy()
        self._drawing = preview, labels, grid, labels.copy()
        look = {"name": "Drawn gland", "colormap": CyclicLabelColormap(colors=ZONE_COLOURS)}
        layer = self._layers.group.put(
            "drawing", Labels, labels, SourceGrid(grid), opacity=0.35, **look
        )
        layer.mouse_drag_callbacks.append(self._drag_ellipse)
        layer.events.mode.connect(self._follow_mode)
        for name in ("paint", "labels_update", "set_data"):
            layer.events[name].connect(self._edited)

    def _edited(self, event: object) -> None:
        self.timer.start()

    def _follow_mode(self, event: Any) -> None:
        """The user picked a tool with napari's own buttons or keys."""
        tool = {mode: tool for tool, mode in MODES.items()}.get(event.mode, "")
        self._given = self.layer, tool, self._state.brush_size
        self._state.display(tool=tool)

    def _drag_ellipse(self, layer: Any, event: Any) -> Iterator[None]:
        """Each move replaces the last, so one Undo removes the ellipse."""
        plane = plane_of(self._layers.viewer.dims)
        if self._state.tool != "ellipse" or event.button != 1 or not plane:
            return
        start, painted = layer.world_to_data(event.position), False
        yield
        while event.type == "mouse_move":
            if painted:
                layer.undo()
            end = layer.world_to_data(event.position)
            voxels = ellipse_voxels(start, end, layer.data.shape, plane)
            painted = bool((layer.data[voxels] != layer.selected_label).any())
            layer.data_setitem(voxels, layer.selected_label)
            yield
