"""A viewer's state with all its layers. They live as long as the window, dock or no dock."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.gui.ivim.layers import convert, maps
from napari_voxelwise.gui.ivim.layers.mouse import Drawing, Pointer
from napari_voxelwise.gui.ivim.layers.outlines import Outlines
from napari_voxelwise.gui.ivim.layers.panes import PaneLayers
from napari_voxelwise.gui.ivim.layers.rois import EAGER_LAYERS, LinkedLayer, RoiLayers, describe_roi
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer import compat, speed
from napari_voxelwise.gui.viewer.layers import Key, LayerGroup, SourceGrid
from napari_voxelwise.gui.viewer.overlays import OrientationLetters
from napari_voxelwise.gui.viewer.reading import ReadingMouse, SliderNumbers

STACK = ("series", "image", "anatomy", "map", "roi", "pin", "placeholder")


class ExamLayers(QObject):
    visibility_changed = Signal()  # also through napari's layer list

    def __init__(self, viewer: Any) -> None:
        super().__init__(compat.drop_target(viewer))
        self.viewer, self.state = viewer, State(self)
        # While the dock is open: asks about unsaved work, and closes the exams if the user agrees.
        self.close_exams: Callable[[], None] | None = None
        self.group = LayerGroup(viewer, STACK, self, self._release)
        self.state.opened.connect(self._opened)  # before any other layer hears of it
        self.images = maps.ImageLayers(self.group, self.state)
        self.maps = maps.MapLayers(self.group, self.state)
        self.rois = RoiLayers(self.group, self.state)
        self.panes = PaneLayers(self.group, self.state, self.images)
        self.outlines = Outlines(self.group, self.state, self.panes)
        self.mouse = ReadingMouse(self, viewer, self.panes.layer_at)
        self.numbers = SliderNumbers(self, viewer)
        self.drawing = Drawing(self.group, self.state, self.rois, self.panes)
        self.pointer = Pointer(self.group, self.state)
        self._links: dict[Any, LinkedLayer] = {}
        self.letters = OrientationLetters(viewer)
        self.group.deleted.connect(self._deleted)
        self.panes.retitled.connect(self._describe)

    @classmethod
    def of(cls, viewer: Any) -> "ExamLayers":
        return compat.drop_target(viewer).findChild(cls) or cls(viewer)

    @property
    def busy(self) -> bool:
        return self.group.updates.busy or self.rois.timer.isActive() or not self.panes.tasks.idle

    def prepare(self) -> None:
        """In pauses, make what napari is slow to make the first time."""
        circle = partial(speed.make_brush_circle, self.viewer)
        self.group.updates.prepare(*self.letters.preparations(), circle)

    def show(self) -> None:
        """Add whatever layers the exam lacks, if the viewer can be had."""
        if self.state.exam is not None and self.group.take_viewer():
            self.group.reference = self.state.exam.grid
            if not (oriented := self.state.exam.oriented):
                self.letters.set_visible(False)
            self.images.show()
            self.group.updates.add(partial(self.letters.set_visible, oriented), self._preload)
            self.maps.show()
            self.rois.show()

    def link(self, layer: Any, labels: Callable[[], Any] | None = None) -> None:
        """Make ROIs of a layer of the user's, by default of what it covers on screen."""
        grid, here = self.state.current.grid, self.viewer.dims.point
        if layer not in self._links:
            read = labels or partial(convert.labels_on_screen, layer, grid, here)
            self._links[layer] = LinkedLayer(self.group, self.state, layer, read)
        layer.visible = False

    def offer_missing(self) -> list[Any]:
        """The images and ROIs that have no layer yet, for napari's reader to add."""
        if (exam := self.state.exam) is None:
            return []
        wanted: dict[Key, maps.Description] = {"series": maps.describe_series(exam)}
        if exam.anatomy is not None:
            wanted["anatomy"] = maps.describe_anatomy(exam.anatomy)
        wanted |= {("roi", roi.key): describe_roi(exam, roi) for roi in exam.rois[:EAGER_LAYERS]}
        self.viewer.dims.ndisplay = 2
        missing = (key for key in wanted if key not in self.group.layers)
        return [self.group.offer(key, **wanted[key]) for key in missing]

    def placeholder(self) -> Any:
        """napari insists on a layer from a sample, even if the user keeps the open series."""
        source = SourceGrid(self.group.reference or DisplayGrid((1, 1, 1), np.eye(4)))
        self.group.updates.add(partial(self.group.remove, "placeholder"))
        return self.group.offer("placeholder", Image, np.zeros((1, 1, 1)), source, visible=False)

    def _preload(self) -> None:
        """Keep the ROIs' layers waiting for their imports, which would stall the window."""
        if self.state.rois and compat.preloading().is_alive():
            self.group.updates.add_first(self._preload)

    def _opened(self) -> None:
        if self.group.has_viewer and self.state.exam is None:
            self.letters.set_visible(False)
        self._links.clear()
        self.group.clear(refill=self.state.exam is not None and self.group.has_viewer)
        self.show()
        with compat.one_layout(self.viewer):
            self.panes.show()

    def _release(self) -> bool:
        """Another widget wants the viewer. With the dock closed, the exams wait unseen."""
        if self.close_exams is not None and self.state.exam is not None:
            self.close_exams()
            return self.state.exam is None
        self.letters.set_visible(False)
        self.group.clear()
        self.panes.show()
        return True

    def _deleted(self, keys: list[Any]) -> None:
        """What went with the series' layer was not meant to be deleted from the exam."""
        state = self.state
        if "series" in keys:
            self.group.clear()
            self.panes.show()
            if self.close_exams is not None:
                self.close_exams()
                self.show()
            return
        if rois := [key[1] for key in keys if key[0] == "roi"]:
            state.delete_rois(*rois)
        if "anatomy" in keys:
            state.set_anatomy(None)
        if ("map", state.overlay) in keys:
            state.show_overlay(None)

    def _describe(self) -> None:
        self.numbers.set_visible(self.images.expected)
        self.visibility_changed.emit()
