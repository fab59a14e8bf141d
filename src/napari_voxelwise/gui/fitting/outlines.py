"""ROI outlines along voxel borders. napari's own contours would cover the border voxels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Vectors
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.fitting.placed import Placed, insert_quietly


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
                **Placed(grid).options(),
            )
            insert_quietly(self._viewer, self.layer, len(self._viewer.layers))
        self.layer.data = np.concatenate(runs)
        if len(self.layer.data):
            self.layer.edge_color = np.concatenate(colours)
