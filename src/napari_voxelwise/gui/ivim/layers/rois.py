"""The ROIs, each a Labels layer of its own so that they may overlap."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap
from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.segments import MAX_SEGMENTS
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.layers.maps import Description
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.compat import in_stroke
from napari_voxelwise.gui.viewer.drawing import slice_of
from napari_voxelwise.gui.viewer.layers import LayerGroup, SourceGrid
from napari_voxelwise.ivim.exam import Exam, TrackedRoi

# napari slows with every layer, so further ROIs (an atlas) get theirs when they are selected.
EAGER_LAYERS = 10
FILL_OPACITY = 0.25


def describe_roi(exam: Exam, roi: TrackedRoi) -> Description:
    return {
        "kind": Labels,
        "data": exam.grid.to_display(roi.mask).astype(np.uint8),
        "source": SourceGrid(exam.grid),
        "name": roi.name,
        "colormap": _colormap(roi),
        "opacity": FILL_OPACITY,
    }


class RoiLayers(QObject):
    """Each layer paints on a copy of its mask, and hands every change to the state."""

    def __init__(self, group: LayerGroup, state: State) -> None:
        super().__init__(group)
        self._group, self._state = group, state
        self._shown: dict[int, TrackedRoi] = {}
        self._stroke = object()
        self._painted: Any = None
        self.timer = QTimer(self, singleShot=True, timeout=self._take_edits)
        group.added.connect(self._added)
        state.rois_changed.connect(self.show)
        for name in ("display", "tool", "active_roi", "view"):
            getattr(state, f"{name}_changed").connect(self._restyle)
        group.viewer.layers.events.inserted.connect(self._inserted)

    def show(self) -> None:
        """Layers that exist change at once, so that a stroke never starts from an old mask."""
        rois, layers = {roi.key: roi for roi in self._state.rois}, self._group.of_role("roi")
        self._group.remove(*(("roi", key) for key in layers if key not in rois))
        before, self._shown = self._shown, {key: rois[key] for key in layers if key in rois}
        for key, roi in self._shown.items():
            mask, layer = self._state.current.grid.to_display(roi.mask), layers[key]
            if roi.mask is not before[key].mask and not np.array_equal(mask, layer.data):
                self._overwrite(key, layer, mask)
            if roi.name != before[key].name:
                with layer.events.name.blocker(self._renamed):
                    layer.name = roi.name
            if roi.colour != before[key].colour:
                layer.colormap = _colormap(roi)
        if self._group.has_viewer:
            missing = [key for key in list(rois)[:EAGER_LAYERS] if key not in layers]
            self._group.updates.add(*(partial(self.layer, key) for key in missing))

    def layer(self, key: int) -> Any:
        """An ROI's layer, made now if need be. None if there is no such ROI."""
        if ("roi", key) not in self._group.layers and (roi := self._state.roi(key)) is not None:
            self._group.put(("roi", key), **describe_roi(self._state.current, roi))
        return self._group.layers.get(("roi", key))

    def key_of(self, layer: Any) -> int | None:
        return next(
            (key for key, each in self._group.of_role("roi").items() if each is layer), None
        )

    def _overwrite(self, key: int, layer: Any, mask: Array) -> None:
        """A change to other slices than the one on screen needs no slow refresh."""
        shown = slice_of(self._group.viewer.dims, self._state.current.grid)
        if shown and layer.data.shape == mask.shape:
            across, index = shown
            if np.array_equal(*(each.swapaxes(0, across)[index] for each in (mask, layer.data))):
                layer.data[...] = mask
                return
        with layer.events.set_data.blocker(self._edited):
            self._group.overwrite(("roi", key), mask)

    def _added(self, key: Any, layer: Any) -> None:
        if key[0] == "roi" and (roi := self._state.roi(key[1])) is not None:
            self._shown[roi.key] = roi
            for name in ("paint", "labels_update", "set_data", "data"):
                layer.events[name].connect(self._edited)
            layer.events.name.connect(self._renamed)
            layer.events.selected_label.connect(_keep_binary)
            layer.undo, layer.redo = self._state.undo, self._state.redo  # napari's keys call these
            self._restyle()

    def _inserted(self, event: Any) -> None:
        original = event.value.source.parent
        if isinstance(event.value, Labels) and original and self.key_of(original()) is not None:
            self._group.updates.add(partial(self._take_copy, event.value))

    def _take_copy(self, layer: Any) -> None:
        """napari's Duplicate Layer makes another ROI."""
        if layer in self._group.viewer.layers:
            self._group.viewer.layers.remove(layer)
            mask = self._state.current.grid.from_display(layer.data)
            self._state.add_rois([Roi(layer.name, mask)])

    def _edited(self, event: Any) -> None:
        if event.source is not self._painted and self.timer.isActive():
            self._take_edits()
        self._painted = event.source
        if event.type == "paint" or not in_stroke(event.source):
            self._take_edits()
            self._stroke = object()
        elif not self.timer.isActive():
            self.timer.start()

    def _take_edits(self) -> None:
        self.timer.stop()
        if (key := self.key_of(layer := self._painted)) is None:
            return
        grid = self._state.current.grid
        mask = grid.to_display(self._shown[key].mask)
        if layer.data.shape != mask.shape:
            layer.data = mask.astype(np.uint8)
        elif not np.array_equal(painted := np.asarray(layer.data) != 0, mask):
            self._state.edit_roi(key, self._stroke, mask=grid.from_display(painted))

    def _renamed(self, event: Any) -> None:
        key = self.key_of(event.source)
        if key is not None and event.source.name != self._shown[key].name:
            self._state.edit_roi(key, name=event.source.name)

    def _restyle(self) -> None:
        """A fill would falsify a map's colours, so over a map only the ROI in hand has one."""
        state = self._state
        over_map = state.panes or state.visit_view or (state.maps and state.overlay)
        for key, layer in self._group.of_role("roi").items():
            in_hand = state.tool and state.roi(key) is state.active_roi
            opacity = FILL_OPACITY if in_hand or not over_map else 0.0
            if layer.opacity != opacity:
                layer.opacity = opacity


class LinkedLayer:
    """ROIs that follow a Labels or Shapes layer of the user's: one for each label.

    Only what changes in the layer is passed on, so edits to the ROIs themselves are kept.
    """

    def __init__(
        self, group: LayerGroup, state: State, layer: Any, read: Callable[[], Array]
    ) -> None:
        self._group, self._state, self._layer, self._read = group, state, layer, read
        self._labels: Array = np.zeros(state.current.series.shape, np.uint8)
        self._keys: dict[int, int] = {}
        self._exam = state.current.key
        self._follow()
        if not self._keys:
            raise InputError(f"“{layer.name}” covers no voxel of the series. Draw in it first.")
        for name in ("paint", "set_data", "data", "affine", "scale", "translate", "rotate"):
            if name in layer.events:
                layer.events[name].connect(self._changed)

    def _changed(self) -> None:
        if self._layer.visible:
            self._group.updates.add(self._follow)

    def _follow(self) -> None:
        state, before, name = self._state, self._labels, self._layer.name
        if state.exam is None or state.exam.key != self._exam:
            return
        labels, gesture = self._read(), object()
        changed = labels != before
        values = np.setdiff1d(np.union1d(labels[changed], before[changed]), [0]).tolist()
        if len(values) > MAX_SEGMENTS:
            raise InputError(f"“{name}” has {len(values)} labels; the limit is {MAX_SEGMENTS}.")
        self._labels, new = labels, {}
        for value in values:
            now = labels == value
            if (roi := state.roi(self._keys.get(value))) is not None:
                mask = np.where(now == (before == value), roi.mask, now)
                state.edit_roi(roi.key, gesture, mask=mask)
            elif now.any():
                new[value] = Roi(f"{name} {value}" if values[1:] or self._keys else name, now)
        added = state.add_rois(new.values())
        self._keys |= {value: roi.key for value, roi in zip(new, added, strict=True)}


def _colormap(roi: TrackedRoi) -> Any:
    # A direct colormap would make napari compile numba code for two seconds.
    return CyclicLabelColormap(colors=["transparent", roi.colour])


def _keep_binary(event: Any) -> None:
    if event.source.selected_label > 1:
        event.source.selected_label = 1
