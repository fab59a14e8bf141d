"""The drawing tools, for any Labels layer."""

from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array, fill_polygon
from napari_voxelwise.gui.viewer import compat

TOOLS = {
    "": ("Pan", "Drag to move the image. Holding Space does so with any tool."),
    "brush": ("Brush", "Drag to paint. Change slice and go on to add to the same ROI."),
    "polygon": ("Polygon", "Click each corner, and double-click the last."),
    "ellipse": ("Ellipse", "Drag from corner to corner."),
    "erase": ("Erase", "Drag to take voxels out of the selected ROI."),
}
BRUSH_SIZES = (1, 3, 5, 7, 11, 15, 25)
# Each tool's mode of a Labels layer. The others are our own.
MODES = {"brush": "paint", "polygon": "polygon", "erase": "erase"}


def give_tool(layer: Any, tool: str, brush_size: int) -> None:
    """With a tool of our own, the layer leaves the mouse to the caller's callbacks."""
    compat.take_polygons(layer, partial(_paint_polygon, layer))
    layer.mode, layer.brush_size = MODES.get(tool, "pan_zoom"), brush_size
    if layer.mode == "pan_zoom":
        layer.mouse_pan = not tool
        layer.cursor = "cross" if tool else "standard"


def plane_of(dims: Any) -> list[int]:
    """The two axes of a 3D layer that are on screen. Empty if the view shows no slice of it."""
    plane = [axis - (dims.ndim - 3) for axis in dims.displayed]
    return plane if len(plane) == 2 and min(plane) >= 0 else []


def slice_of(dims: Any, grid: DisplayGrid) -> tuple[int, int] | None:
    """The display axis that crosses the slice on screen, and that slice's index."""
    if not (plane := plane_of(dims)):
        return None
    across = 3 - sum(plane)
    index = round(dims.point[across - 3] / grid.scale[across])
    return across, min(max(index, 0), grid.shape[across] - 1)


def polygon_voxels(corners: Array, shape: tuple[int, ...], plane: list[int]) -> tuple[Array, ...]:
    """The indices of the voxels whose centres lie within `corners` (n, 3), in the first's slice."""
    inside = fill_polygon(corners[:, plane], tuple(shape[axis] for axis in plane))
    return _in_slice(inside, corners[0], shape, plane)


def _paint_polygon(layer: Any, corners: Array, plane: list[int]) -> None:
    layer.data_setitem(polygon_voxels(corners, layer.data.shape, plane), layer.selected_label)


def ellipse_voxels(
    start: Array, stop: Array, shape: tuple[int, ...], plane: list[int]
) -> tuple[Array, ...]:
    """The indices of the voxels whose centres lie in the ellipse within two corners."""
    centre, radius = np.add(start, stop) / 2, np.abs(np.subtract(stop, start)) / 2
    rows, columns = ((np.arange(shape[a]) - centre[a]) / max(radius[a], 0.5) for a in plane)
    return _in_slice(rows[:, None] ** 2 + columns**2 <= 1, start, shape, plane)


def _in_slice(
    pixels: Array, point: Array, shape: tuple[int, ...], plane: list[int]
) -> tuple[Array, ...]:
    inside, across = dict(zip(plane, np.nonzero(pixels), strict=True)), 3 - sum(plane)
    index = np.clip(round(point[across]), 0, shape[across] - 1)
    inside[across] = np.full(np.count_nonzero(pixels), index)
    return tuple(inside[axis] for axis in range(3))


class DragLine(QWidget):
    """The path of a drag, over the canvas. Unlike a layer, it costs napari no painting."""

    def __init__(self, canvas: QWidget) -> None:
        super().__init__(canvas)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._line, self._colour = QPolygonF(), QColor()
        self.hide()

    def show_path(self, pixels: list[Array], colour: str | None) -> None:
        """`pixels` are (x, y) on the canvas."""
        self._line = QPolygonF([QPointF(*map(float, each)) for each in pixels])
        self._colour = QColor(colour or "white")
        self.setGeometry(self._line.boundingRect().toAlignedRect().adjusted(-3, -3, 3, 3))
        self.show()
        self.update()

    def paintEvent(self, event: object) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(-self.x(), -self.y())
        painter.setPen(QPen(self._colour, 1.5))
        painter.drawPolyline(self._line)
        painter.end()
