"""The ROIs' outlines, in every pane and in whichever plane is shown."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Vectors
from napari.utils.colormaps.standardize_color import transform_color
from qtpy.QtCore import QObject

from napari_voxelwise.display import edges
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.layers.panes import Content, PaneLayers, outlines_key
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.layers import LayerGroup


class Outlines(QObject):
    """Along voxel borders. napari's own contours would cover the border voxels."""

    def __init__(self, group: LayerGroup, state: State, panes: PaneLayers) -> None:
        super().__init__(group)
        self._group, self._state, self._panes = group, state, panes
        self._traced: WeakKeyDictionary[Roi, dict[int, Array]] = WeakKeyDictionary()
        self._drawn: dict[int, tuple[int, list[Roi]]] = {}
        self._steps: list[Any] = []
        group.added.connect(self._added)
        state.rois_changed.connect(self.show)
        panes.changed.connect(self.show)
        group.viewer.dims.events.order.connect(self.show)

    def rois_in(self, content: Content) -> Sequence[Roi]:
        if content.rois is not None:
            return content.rois
        layers = self._group.of_role("roi")
        return [roi for roi in self._state.rois if roi.key not in layers or layers[roi.key].visible]

    def show(self) -> None:
        while len(self._steps) < len(self._panes.contents):
            self._steps.append(partial(self._draw, len(self._steps)))
        self._group.updates.add(*self._steps)

    def _added(self, key: Any, layer: Any) -> None:
        if key[0] == "roi":
            layer.events.visible.connect(self.show)

    def _draw(self, pane: int) -> None:
        contents, key = self._panes.contents, outlines_key(pane)
        layer, dims = self._group.layers.get(key), self._group.viewer.dims
        if layer is not None and pane and layer.visible != (pane < len(contents)):
            layer.visible = pane < len(contents)
        if pane >= len(contents) or "series" not in self._group.layers:
            return
        grid, across = self._state.current.grid, dims.order[-3] - (dims.ndim - 3)
        rois = list(self.rois_in(contents[pane])) if across >= 0 else []
        if not rois if layer is None else self._drawn[pane] == (across, rois):
            return
        self._drawn[pane] = across, rois
        runs, colours = [np.empty((0, 2, 3))], [np.empty((0, 4))]
        for roi in rois:
            if across not in (traced := self._traced.setdefault(roi, {})):
                traced[across] = edges(grid.to_display(roi.mask), across)
            runs.append(traced[across])
            colours.append(np.repeat(transform_color(roi.colour), len(runs[-1]), axis=0))
        layer = self._group.put(
            key,
            Vectors,
            np.concatenate(runs),
            name="ROI outlines" + f", pane {pane + 1}" * bool(pane),
            edge_width=max(grid.shape) / 400,
            opacity=1,
            blending="translucent_no_depth",
            vector_style="line",
            projection_mode="none",
        )
        if len(layer.data):
            layer.edge_color = np.concatenate(colours)
