"""Placing layers in the viewer, each marked with the grid that it came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.opengl import paint_later
from napari_voxelwise.ivim.colours import white_level
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.series import Series

KEY = "voxelwise"


@dataclass(frozen=True, eq=False)
class Placed:
    """How to put a layer's data back on its source's grid and in stored units."""

    grid: DisplayGrid
    display_scale: float = 1.0
    scan: Scan | None = None  # of a series layer

    def __deepcopy__(self, memo: object) -> "Placed":
        return self  # napari copies metadata when it duplicates a layer

    def options(self, ndim: int = 3) -> dict[str, Any]:
        """Arguments for `viewer.add_*`."""
        return {**self.grid.placement(ndim), "metadata": {KEY: self}}


def placement_of(layer: Any) -> Placed | None:
    """None for a layer that came from the user or from another plugin."""
    return layer.metadata.get(KEY)


def series_layer_data(scan: Scan, series: Series | None = None) -> tuple[Array, dict[str, Any]]:
    """The data and arguments of `viewer.add_image`, for the scan's series or a copy of it."""
    series = series or scan.series
    grid = DisplayGrid(series.shape, series.affine)
    white = white_level(series.signal[..., np.argmin(series.b_values)])
    options = {"name": "Diffusion series", "contrast_limits": (0, white), "rgb": False}
    return grid.to_display(series.signal), options | Placed(grid, scan=scan).options(4)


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
