"""The ROIs, each a Labels layer of its own so that they may overlap."""

import itertools
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap
from qtpy.QtCore import QObject, QTimer, Signal

from napari_voxelwise.formats.detect.rois import unused_name
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.state import FittingState
from napari_voxelwise.gui.viewer.old_layers import (
    DeferredUpdates,
    Outlines,
    SourceGrid,
    insert_quietly,
)

# Bright enough to be seen on grey and on the maps.
COLOURS = ("#ff5050", "#00e5ff", "#ffe000", "#ff66ff", "#66ff66", "#ff9a1f", "#8c9eff", "#ffffff")
# napari slows with every layer, so further ROIs (an atlas) get theirs when they are selected.
EAGER_LAYERS = 10
FILL_OPACITY = 0.25


@dataclass(eq=False)
class _Entry:
    roi: Roi
    data: Array  # uint8 in display order; `roi.mask` is a view of it
    checksum: int
    layer: Any = None


class RoiLayers(QObject):
    """Owns the masks, and tells the state whenever they change, by whatever means."""

    edited = Signal()  # by the user, as opposed to read from a file
    layer_added = Signal(object)

    def __init__(self, viewer: Any, state: FittingState, steps: DeferredUpdates) -> None:
        super().__init__(steps)
        self._viewer, self._state, self._steps = viewer, state, steps
        self._touched: set[_Entry] = set()
        self._drawing = False
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(40)
        self._timer.timeout.connect(self.notice_edits)
        self._reset()
        state.opened.connect(self._reset)
        state.display_changed.connect(self._restyle)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        viewer.dims.events.order.connect(self._outline_soon)

    def _reset(self) -> None:
        self._entries: list[_Entry] = []
        self._deleted: list[Roi] = []
        self._outlines = Outlines(self._viewer)
        self._touched.clear()

    @property
    def busy(self) -> bool:
        return self._timer.isActive()

    @property
    def layers(self) -> list[Any]:
        return [entry.layer for entry in self._entries if entry.layer is not None]

    def add(self, rois: Iterable[Roi]) -> None:
        """Copy these in, with a colour and a name of their own, and make the first active."""
        assert self._state.grid is not None
        grid, first = self._state.grid, len(self._entries)
        for roi in rois:
            data = np.array(grid.to_display(roi.mask), np.uint8, order="C")
            name = unused_name(roi.name, [entry.roi.name for entry in self._entries])
            used = [entry.roi.colour for entry in self._entries]
            colour = roi.colour or min(COLOURS, key=used.count)
            roi = Roi(name, grid.from_display(data.view(bool)), colour)
            self._entries.append(_Entry(roi, data, zlib.crc32(data.data)))
        if len(self._entries) > first:
            self._publish(self._entries[first].roi)
            eager = self._entries[first:EAGER_LAYERS]
            self._steps.add(*(partial(self._layer_of, entry) for entry in eager))

    def new(self) -> None:
        assert self._state.series is not None
        taken = {entry.roi.name for entry in self._entries}
        name = next(f"ROI {n}" for n in itertools.count(1) if f"ROI {n}" not in taken)
        self.add([Roi(name, np.zeros(self._state.series.shape, bool))])

    def select(self, roi: Roi) -> Any:
        """Make this the ROI that is drawn in, and return its layer."""
        layer = self._layer_of(self._entry(roi))
        if not layer.visible:  # setting it also resets the layer's tool
            layer.visible = True
        self._state.set_active_roi(roi)
        self._viewer.layers.selection.active = layer
        return layer

    def rename(self, roi: Roi, name: str) -> None:
        entry = self._entry(roi)
        others = [other.roi.name for other in self._entries if other is not entry]
        self._change(entry, name=unused_name(name.strip() or roi.name, others))
        if entry.layer is not None:
            with entry.layer.events.name.blocker(self._renamed):
                entry.layer.name = entry.roi.name

    def recolour(self, roi: Roi, colour: str) -> None:
        entry = self._entry(roi)
        self._change(entry, colour=colour)
        if entry.layer is not None:
            entry.layer.colormap = _colormap(colour)

    def delete(self, roi: Roi) -> None:
        entry = self._entry(roi)
        if entry.layer is not None and entry.layer in self._viewer.layers:
            self._viewer.layers.remove(entry.layer)
        self._drop([entry])

    def undo(self) -> None:
        """Bring back what was just deleted, or else undo the active ROI's last stroke."""
        if self._deleted:
            self.add([self._deleted.pop()])
            self.edited.emit()
        elif self._state.active_roi is not None:
            self.select(self._state.active_roi).undo()

    def forget_removed(self) -> None:
        """Deleting an ROI's layer in napari deletes the ROI."""
        layers = self._viewer.layers
        if gone := [e for e in self._entries if e.layer is not None and e.layer not in layers]:
            self._drop(gone)

    def set_drawing(self, drawing: bool) -> None:
        self._drawing = drawing
        self._restyle()

    def notice_edits(self) -> None:
        """Undo has no event of its own, so a checksum tells an edit from a change of slice."""
        touched, self._touched, changed = self._touched, set(), False
        self._timer.stop()
        for entry in touched:
            before, entry.checksum = entry.checksum, zlib.crc32(entry.data.data)
            changed |= before != entry.checksum
        if changed:
            self._deleted.clear()
            self._publish(self._state.active_roi)
            self.edited.emit()

    def _entry(self, roi: Roi) -> _Entry:
        return next(entry for entry in self._entries if entry.roi.mask is roi.mask)

    def _entry_of(self, layer: Any) -> _Entry | None:
        return next((e for e in self._entries if layer is not None and e.layer is layer), None)

    def _change(self, entry: _Entry, **changes: Any) -> None:
        active = self._state.active_roi is entry.roi
        entry.roi = replace(entry.roi, **changes)
        self._publish(entry.roi if active else self._state.active_roi)
        self.edited.emit()

    def _drop(self, gone: list[_Entry]) -> None:
        self._entries = [entry for entry in self._entries if entry not in gone]
        self._deleted += [entry.roi for entry in gone]
        rois, active = [entry.roi for entry in self._entries], self._state.active_roi
        self._publish(active if active in rois else next(reversed(rois), None))
        self.edited.emit()

    def _publish(self, active: Roi | None) -> None:
        self._state.set_rois([entry.roi for entry in self._entries], active)
        self._outline_soon()
        self._restyle()

    def _layer_of(self, entry: _Entry) -> Any:
        if entry.layer is None and entry in self._entries:
            assert self._state.grid is not None
            layer = entry.layer = Labels(
                entry.data,
                name=entry.roi.name,
                colormap=_colormap(entry.roi.colour),
                opacity=self._opacity(entry),
                **SourceGrid(self._state.grid).options(),
            )
            layers, outline = self._viewer.layers, self._outlines.layer
            on_top = outline is None or outline not in layers
            insert_quietly(self._viewer, layer, len(layers) if on_top else layers.index(outline))
            for event in (layer.events.paint, layer.events.labels_update, layer.events.set_data):
                event.connect(self._touch)
            layer.events.data.connect(self._data_replaced)
            layer.events.name.connect(self._renamed)
            layer.events.visible.connect(self._outline_soon)
            layer.events.selected_label.connect(_keep_binary)
            self.layer_added.emit(layer)
        return entry.layer

    def _touch(self, event: Any) -> None:
        entry = self._entry_of(event.source)
        if entry and (event.type != "set_data" or entry.roi is self._state.active_roi):
            self._touched.add(entry)
            if not self._timer.isActive():
                self._timer.start()

    def _data_replaced(self, event: Any) -> None:
        entry = self._entry_of(event.source)
        if entry and entry.layer.data is not entry.data:
            if entry.layer.data.shape == entry.data.shape:
                entry.data[:] = np.asarray(entry.layer.data) != 0
            entry.layer.data = entry.data
        self._touch(event)

    def _renamed(self, event: Any) -> None:
        if (entry := self._entry_of(event.source)) and entry.layer.name != entry.roi.name:
            self.rename(entry.roi, entry.layer.name)

    def _follow_selection(self) -> None:
        if entry := self._entry_of(self._viewer.layers.selection.active):
            self._state.set_active_roi(entry.roi)
        self._restyle()

    def _opacity(self, entry: _Entry) -> float:
        """A fill would falsify a map's colours, so over a map only the ROI in hand has one."""
        in_hand = self._drawing and entry.roi is self._state.active_roi
        over_map = self._state.maps is not None and self._state.overlay is not None
        return FILL_OPACITY if in_hand or not (over_map or self._state.other_map) else 0.0

    def _restyle(self) -> None:
        for entry in self._entries:
            if entry.layer is not None and entry.layer.opacity != self._opacity(entry):
                entry.layer.opacity = self._opacity(entry)

    def _outline_soon(self) -> None:
        if self._entries or self._outlines.layer is not None:
            self._steps.add(self._outline)

    def _outline(self) -> None:
        if self._state.grid is not None and self._viewer.dims.ndim >= 3:
            shown = [each for each in self._entries if each.layer is None or each.layer.visible]
            masks = [(each.data.view(bool), each.checksum, each.roi.colour) for each in shown]
            self._outlines.draw(masks, self._state.grid)


def _colormap(colour: str | None) -> Any:
    # A direct colormap would make napari compile numba code for two seconds.
    return CyclicLabelColormap(colors=["transparent", colour])


def _keep_binary(event: Any) -> None:
    if event.source.selected_label > 1:
        event.source.selected_label = 1
