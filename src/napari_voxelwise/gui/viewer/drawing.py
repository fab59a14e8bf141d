"""The drawing tools, for any Labels layer."""

from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array

TOOLS = {
    "": ("Pan", "Drag to move the image. Holding Space does so with any tool."),
    "brush": ("Brush", "Drag to paint. Change slice and go on to add to the same ROI."),
    "polygon": ("Polygon", "Click each corner, and double-click the last."),
    "ellipse": ("Ellipse", "Drag from corner to corner."),
    "erase": ("Erase", "Drag to take voxels out of the selected ROI."),
}
BRUSH_SIZES = (1, 3, 5, 7, 11, 15, 25)
# Each tool's mode of a Labels layer. The ellipse is our own.
MODES = {"brush": "paint", "polygon": "polygon", "erase": "erase"}


def give_tool(layer: Any, tool: str, brush_size: int) -> None:
    """`tool` is a key of `TOOLS`."""
    layer.mode, layer.brush_size = MODES.get(tool, "pan_zoom"), brush_size
    if layer.mode == "pan_zoom":
        layer.mouse_pan = tool != "ellipse"
        layer.cursor = "cross" if tool == "ellipse" else "standard"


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
