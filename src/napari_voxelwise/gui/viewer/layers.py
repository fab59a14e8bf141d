"""Placing layers in the viewer, each marked with the grid that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Vectors
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.viewer.compat import paint_later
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


def insert_quietly(viewer: Any, layer: Any, index: int) -> None:
    """Add a layer without selecting it, which would take the brush out of the user's hand."""
    layers = viewer.layers
    paint_later(viewer)
    activate, layers._activate_on_insert = layers._activate_on_insert, False
    try:
        layers.insert(index, layer)
    finally:
        layers._activate_on_insert = activate


def preload() -> None:
    """Do what the first drop and napari's first layers would, for a second, on their thread."""
    import nibabel  # noqa: F401
    import pandas  # noqa: F401
    import scipy.ndimage  # noqa: F401
    from skimage.color import lab2rgb  # noqa: F401
    from vispy.visuals.line.dash_atlas import DashAtlas

    DashAtlas()  # its patterns are cached, and every Labels layer needs them


def load_units() -> None:
    """Only on the interface thread: while pint loads, other threads see it half made."""
    import pint

    pint.get_application_registry().Unit("mm")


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
