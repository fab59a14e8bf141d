"""The ROIs' outlines, in every pane and in whichever plane is shown."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.utils.colormaps.standardize_color import transform_color
from qtpy.QtCore import QObject

from napari_voxelwise.display import edges
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.layers.panes import Content, PaneLayers
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.gui.viewer.layers import LayerGroup

WIDTH = 2  # pixels


class Outlines(QObject):
    """Along voxel borders. napari's own contours would cover the border voxels.

    They are lines on the canvas and not layers: napari compiles a Vectors layer's shader again
    for each slice, which doubles the time to page.
    """

    def __init__(self, group: LayerGroup, state: State, panes: PaneLayers) -> None:
        super().__init__(group)
        self._group, self._state, self._panes = group, state, panes
        self._traced: WeakKeyDictionary[Roi, dict[int, Array]] = WeakKeyDictionary()
        self.lines: list[Any] = []  # one for each pane
        group.added.connect(self._added)
        for signal in (state.rois_changed, panes.changed):
            signal.connect(self._show_soon)
        for name in ("point", "order", "ndisplay"):
            group.viewer.dims.events[name].connect(self.show)
        group.viewer.canvas.grid.events.connect(self._show_soon)

    def rois_in(self, content: Content) -> Sequence[Roi]:
        if content.rois is not None:
            return content.rois
        layers = self._group.of_role("roi")
        return [roi for roi in self._state.rois if roi.key not in layers or layers[roi.key].visible]

    def show(self) -> None:
        shown = self._panes.contents if "series" in self._group.layers else []
        while len(self.lines) < len(shown):
            self.lines.append(compat.new_lines(WIDTH))
        for pane, lines in enumerate(self.lines):
            ends, colours = self._segments(self.rois_in(shown[pane]) if shown[pane:] else ())
            compat.show_lines(self._group.viewer, lines, pane, ends, colours)

    def _show_soon(self) -> None:
        """But at once if there is nothing to trace: the next series may be another patient's."""
        if self._panes.contents:
            self._group.updates.add(self.show)
        else:
            self.show()

    def _added(self, key: Any, layer: Any) -> None:
        if key[0] == "roi":
            layer.events.visible.connect(self._show_soon)

    def _segments(self, rois: Sequence[Roi]) -> tuple[Array, Array]:
        """In this slice: pairs of ends (2n, 2) in mm, along and down, and their colours (2n, 4)."""
        dims, ends, colours = self._group.viewer.dims, [np.empty((0, 2))], [np.empty((0, 4))]
        axes = [axis - (dims.ndim - 3) for axis in dims.order[-3:]]
        for roi in rois if dims.ndisplay == 2 and sorted(axes) == [0, 1, 2] else ():
            grid, across = self._state.current.grid, axes[0]
            if across not in (traced := self._traced.setdefault(roi, {})):
                traced[across] = edges(grid.to_display(roi.mask), across).cumsum(axis=1)
            index = round(dims.point[across - 3] / grid.scale[across])
            here = traced[across][traced[across][:, 0, across] == index] * grid.scale
            ends.append(here.reshape(-1, 3)[:, axes[:0:-1]])
            colours.append(np.repeat(transform_color(roi.colour), len(ends[-1]), axis=0))
        return np.concatenate(ends), np.concatenate(colours)
