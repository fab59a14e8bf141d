"""Placing layers in the viewer, each marked with the grid that it came from."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Vectors
from napari.utils.colormaps.standardize_color import transform_color
from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.viewer.compat import insert_unselected as insert_quietly
from napari_voxelwise.gui.viewer.compat import is_paint_due, paint_later
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.reports.colours import white_level

KEY = "voxelwise"


@dataclass(frozen=True, eq=False)
class SourceGrid:
    """How to put a layer's data back on its source's grid and in stored units."""

    grid: DisplayGrid
    display_scale: float = 1.0
    scan: Scan | None = None  # of a series layer

    def __deepcopy__(self, memo: object) -> "SourceGrid":
        return self  # napari copies metadata when it duplicates a layer

    def options(self, ndim: int = 3) -> dict[str, Any]:
        """Arguments for `viewer.add_*`."""
        return {**self.grid.placement(ndim), "metadata": {KEY: self}}


def placement_of(layer: Any) -> SourceGrid | None:
    """None for a layer that came from the user or from another plugin."""
    return layer.metadata.get(KEY)


def series_layer_data(scan: Scan, series: Series | None = None) -> tuple[Array, dict[str, Any]]:
    """The data and arguments of `viewer.add_image`, for the scan's series or a copy of it."""
    series = series or scan.series
    grid = DisplayGrid(series.shape, series.affine)
    white = white_level(series.signal[..., np.argmin(series.b_values)])
    options = {"name": "Diffusion series", "contrast_limits": (0, white), "rgb": False}
    return grid.to_display(series.signal), options | SourceGrid(grid, scan=scan).options(4)


# ROI outlines along voxel borders. napari's own contours would cover the border voxels.


class Outlines:
    """One Vectors layer for all ROIs, on top of the others."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self.layer: Any = None
        self._traced: dict[tuple[int, int], Array] = {}

    def draw(self, masks: Sequence[tuple[Array, int, str | None]], grid: DisplayGrid) -> None:
        """Each mask is in display order, with its checksum and colour. Only new ones are traced."""
        dims = self._viewer.dims
        across = dims.order[-3] - (dims.ndim - 3)
        masks = masks if across >= 0 else ()
        known, self._traced = self._traced, {}
        runs, colours = [np.empty((0, 2, 3))], [np.empty((0, 4))]
        for mask, checksum, colour in masks:
            key = checksum, across
            self._traced[key] = known[key] if key in known else edges(mask, across)
            runs.append(self._traced[key])
            colours.append(np.repeat(transform_color(colour), len(runs[-1]), axis=0))
        if self.layer is None or self.layer not in self._viewer.layers:
            self.layer = Vectors(
                runs[0],
                name="ROI outlines",
                edge_width=max(grid.shape) / 400,
                opacity=1,
                blending="translucent_no_depth",
                vector_style="line",
                projection_mode="none",
                **SourceGrid(grid).options(),
            )
            insert_quietly(self._viewer, self.layer, len(self._viewer.layers))
        self.layer.data = np.concatenate(runs)
        if len(self.layer.data):
            self.layer.edge_color = np.concatenate(colours)


# Slow changes to the viewer, spread over turns of the event loop.

Step = Callable[[], object]
SLOW = 0.015  # seconds: after a longer step, the canvas is painted in a turn of its own


class DeferredUpdates(QObject):
    """Runs callables in order, one a turn. napari takes some 50 ms to add a layer."""

    def __init__(self, parent: QObject, viewer: Any) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._waiting: deque[Step] = deque()
        self._preparations: deque[Step] = deque()
        self._set_at, self._gave_way = 0.0, False
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(2)
        self._timer.timeout.connect(self._next)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, *steps: Step) -> None:
        """A step that is already waiting is not added twice."""
        self._waiting.extend(step for step in steps if step not in self._waiting)
        if not self._timer.isActive():
            self._set_timer()

    def add_first(self, step: Step) -> None:
        self._waiting.appendleft(step)
        self.add()

    def prepare(self, *steps: Step) -> None:
        """Steps that make later ones quicker. They run when no other is waiting."""
        self._preparations.extend(steps)
        self.add()

    def clear(self) -> None:
        """Drop all but the preparations."""
        self._waiting.clear()

    def _set_timer(self) -> None:
        self._set_at = time.perf_counter()
        self._timer.start()

    def _next(self) -> None:
        if not hasattr(self._viewer.window, "_qt_window"):  # the viewer was closed
            return
        queue, started = self._waiting or self._preparations, time.perf_counter()
        # A late timer follows something slow, such as a painting. Whatever else waited goes first.
        self._gave_way = started - self._set_at > SLOW and not self._gave_way
        try:
            if queue and not self._gave_way and not is_paint_due(self._viewer):
                queue.popleft()()
                if time.perf_counter() - started > SLOW:
                    paint_later(self._viewer)
        finally:
            if self._waiting or self._preparations:
                self._set_timer()
