"""ROI outlines along voxel edges. napari's own contours would cover the border voxels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.fitting.placed import Placed


def outline_options(rois: Sequence[Roi], grid: DisplayGrid, across_axis: int) -> dict[str, Any]:
    """Arguments of `viewer.add_vectors`, for slices across this display axis."""
    vectors = [edges(grid.to_display(roi.mask), across_axis) for roi in rois]
    colours = transform_color([roi.colour or "white" for roi in rois] or ["white"])[: len(rois)]
    colours = np.repeat(colours, [len(some) for some in vectors], axis=0)
    return {
        "data": np.concatenate([np.empty((0, 2, 3)), *vectors]),
        "edge_color": colours if len(colours) else "white",
        "edge_width": max(grid.shape) / 400,
        "name": "ROI outlines",
        "opacity": 1,
        "blending": "translucent_no_depth",
        "vector_style": "line",
        "projection_mode": "none",
        **Placed(grid).options(),
    }
