"""Changing the selected ROI from the Edit menu, and the keys for that and for the tools."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QMenu

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.ivim.layers.mouse import TOOLS
from napari_voxelwise.gui.ivim.tabs.adjustments import Adjustment, MarginDialog, RangeDialog
from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.gui.viewer.drawing import slice_of
from napari_voxelwise.gui.viewer.layers import source_of
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.ivim import outlining
from napari_voxelwise.ivim.exam import TrackedRoi
from napari_voxelwise.ivim.outlining.interpolation import drawn_across, fill_gaps
from napari_voxelwise.reports import overlays

COMBINATIONS = {"Subtract": np.greater, "Intersect with": np.logical_and, "Add": np.logical_or}


class Editing(Action):
    """The keys rest while a layer of the user's own is selected, which needs napari's."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.dialog: Adjustment | None = None
        state, viewer = self.state, self.layers.viewer
        self._edits: dict[str, tuple[Callable[[TrackedRoi], None], str]] = {
            "Copy to the next slice": (partial(self._copy, 1), "Shift+Right"),
            "Copy to the previous slice": (partial(self._copy, -1), "Shift+Left"),
            "Fill between slices": (self._fill, "J"),
            "Grow or shrink by mm…": (self._add_margin, ""),
            "Keep a range of values…": (self._keep_range, ""),
        }
        keys: dict[str, Callable[[], object]] = {"N": state.new_roi}
        keys |= {"Ctrl+Z": state.undo, "Ctrl+Shift+Z": state.redo}
        keys |= {tool.key: partial(state.take_tool, name) for name, tool in TOOLS.items()}
        keys |= {key: partial(self._run, edit) for edit, key in self._edits.values() if key}
        self._shortcuts = []
        for key, call in keys.items():
            shortcut = QShortcut(QKeySequence(key), compat.drop_target(viewer))
            shortcut.setAutoRepeat(False)
            shortcut.activated.connect(call)
            self.destroyed.connect(shortcut.deleteLater)
            self._shortcuts.append(shortcut)
        viewer.layers.selection.events.active.connect(self._enable_keys)
        self.layers.visibility_changed.connect(self._enable_keys)
        self._enable_keys()

    def fill_menu(self, menu: QMenu) -> None:
        for old in menu.findChildren(QMenu):
            old.deleteLater()
        menu.clear()
        for text, (edit, key) in self._edits.items():
            menu.addAction(f"{text}\t{key}".strip(), partial(self._run, edit))
        others = [roi for roi in self.state.rois if roi is not self.state.active_roi]
        for text, combine in COMBINATIONS.items():
            submenu = menu.addMenu(text)
            submenu.setEnabled(bool(others))
            for other in others:
                edit = partial(self._combine, combine, other)
                submenu.addAction(other.name.replace("&", "&&"), partial(self._run, edit))
        menu.addSeparator()
        menu.addAction("Duplicate", partial(self._run, self._duplicate))
        menu.addAction("Colour…", self._recolour)
        menu.addAction("Reader's name…", self.name_reader)
        menu.addAction("Redo\tCtrl+Shift+Z", self.state.redo)

    def name_reader(self) -> None:
        """Of the selected ROI, and of every other that has none yet."""
        if (active := self.state.active_roi) is None:
            self.status.show_error("Draw or select an ROI first.")
            return
        question = f"Who drew “{active.name}”? ROIs that have no reader yet get this name too."
        if (name := dialogs.ask_text(self.status, question, active.reader)) is not None:
            gesture = object()
            for roi in self.state.rois:
                if roi is active or not roi.reader:
                    self.state.edit_roi(roi.key, gesture, reader=name.strip())

    def _enable_keys(self) -> None:
        layer = self.layers.viewer.layers.selection.active
        ours = "series" in self.layers.group.layers and (layer is None or bool(source_of(layer)))
        for shortcut in self._shortcuts:
            shortcut.setEnabled(ours)

    def _run(self, edit: Callable[[TrackedRoi], None]) -> None:
        if (roi := self.state.active_roi) is None or not roi.mask.any():
            self.status.show_error("Draw an ROI first, or select one that is not empty.")
            return
        with reported(self.status.message):
            if self.status.message.text():
                self.status.inform("")
            edit(roi)

    def _put(self, roi: TrackedRoi, mask: Array, unchanged: str) -> None:
        if np.array_equal(mask, roi.mask):
            self.status.inform(unchanged)
        else:
            self.state.edit_roi(roi.key, mask=mask)

    def _copy(self, step: int, roi: TrackedRoi) -> None:
        """In the plane on screen, and the view goes along."""
        dims, grid = self.layers.viewer.dims, self.state.current.grid
        if shown := slice_of(dims, grid):
            across, index = shown
            mask = outlining.copy_slice(grid.to_display(roi.mask), across, index, step)
            self._put(roi, grid.from_display(mask), "")
            dims.set_point(dims.order[-3], (index + step) * grid.scale[across])
            compat.paint_later(self.layers.viewer)

    def _fill(self, roi: TrackedRoi) -> None:
        """Across the plane in which it was drawn or, if it has no gap that way, that on screen."""
        grid = self.state.current.grid
        drawn, shown = grid.to_display(roi.mask), slice_of(self.layers.viewer.dims, grid)
        fill = partial(fill_gaps, drawn, np.diag([*grid.scale, 1]))
        filled = fill(drawn_across(drawn, grid.slice_axis))
        if shown and np.array_equal(filled, drawn):
            filled = fill(shown[0])
        mask = grid.from_display(filled)
        self._put(roi, mask, "There is nothing to fill. Draw the ROI on slices with gaps between.")

    def _combine(self, combine: Any, other: Roi, roi: TrackedRoi) -> None:
        self._put(roi, combine(roi.mask, other.mask), f"That leaves “{roi.name}” as it is.")

    def _duplicate(self, roi: TrackedRoi) -> None:
        self.state.add_rois([Roi(roi.name, roi.mask, reader=roi.reader)])

    def _recolour(self) -> None:
        roi = self.state.active_roi
        if roi and (colour := dialogs.pick_colour(self.status, "ROI colour", roi.colour)):
            self.state.edit_roi(roi.key, colour=colour)

    def _add_margin(self, roi: TrackedRoi) -> None:
        self.dialog = MarginDialog(self.status, self.state, roi)

    def _keep_range(self, roi: TrackedRoi) -> None:
        """Of any map of any fit, the shown one first, or of an image on screen."""
        state, panes, box = self.state, self.layers.panes, geometry.bounding_box(roi.mask)

        def of_map(maps: Any, name: str) -> Array:
            shown = overlays.overlay(maps, name, state.parameter)
            return np.asarray(shown.values[box] * np.float32(shown.scale))

        def of_layer(layer: Any) -> Array:
            return np.asarray(np.mean([each[box] for each in panes.images_of(layer)], axis=0))

        sources: dict[str, Callable[[], Array]] = {}
        for maps in sorted(state.fits.values(), key=lambda maps: maps is not state.maps):
            names = overlays.names(maps, state.parameter)
            for name in sorted(names, key=lambda name: name != state.overlay):
                title = overlays.title(maps, name, state.parameter)
                if name != "flags":
                    sources[f"{title}, {maps.label}"] = cache(partial(of_map, maps, name))
        mapped = self.layers.group.of_role("map").values()
        for content in reversed(panes.contents):
            images = [each for each in panes.layers_of(content) if each not in mapped]
            if images and not (content.name == "map" and content.keys):
                sources[content.title.partition("\n")[0]] = cache(partial(of_layer, images[-1]))
        if sources:
            self.dialog = RangeDialog(self.status, state, roi, sources, box)
        else:
            self.status.show_error("Show an image or fit a map first.")
