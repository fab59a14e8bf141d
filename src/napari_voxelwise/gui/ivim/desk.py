"""What opening, fitting and saving all work with."""

from collections.abc import Callable
from typing import Any

from napari.utils.events import disconnect_events
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.ivim.layers.maps import Caption, SeriesLayers
from napari_voxelwise.gui.ivim.layers.mouse import Drawing
from napari_voxelwise.gui.ivim.layers.rois import RoiLayers
from napari_voxelwise.gui.ivim.state import FittingState
from napari_voxelwise.gui.viewer.old_layers import DeferredUpdates
from napari_voxelwise.gui.widgets.controls import MessageLine, Offer
from napari_voxelwise.gui.widgets.old_tasks import JobBar, Work


class Desk:
    """The state, its layers, and the places where progress and messages appear."""

    def __init__(self, viewer: Any, window: QWidget) -> None:
        self.viewer, self.window = viewer, window
        self.state = FittingState(window)
        self.steps = DeferredUpdates(window, viewer)
        self.layers = SeriesLayers(viewer, self.state, self.steps)
        self.rois = RoiLayers(viewer, self.state, self.steps)
        self.drawing = Drawing(viewer, self.state, self.rois)
        self.caption = Caption(viewer, self.state, self.layers)
        self.steps.prepare(*self.caption.preparations())
        self.jobs, self.message, self.offer = JobBar(), MessageLine(), Offer()

    def start(self, work: Work, done: Callable[[Any], None], message: str) -> None:
        """Begin a job, clearing what was said about the last."""
        self.message.inform("")
        self.offer.withdraw()
        self.jobs.start(work, done, message)

    def inform(self, *sentences: str) -> None:
        """Doubts about the b-values are repeated with every message, until they are corrected."""
        warnings = self.state.scan.warnings if self.state.scan else []
        self.message.inform(" ".join([*sentences, *warnings]))

    def leave_viewer(self, *others: object) -> None:
        """Stop following the viewer."""
        self.steps.clear()
        layers = self.viewer.layers
        groups = [layers.events, layers.selection.events, self.viewer.dims.events]
        for follower in (self.layers, self.rois, self.drawing, self.caption, *others):
            for group in (*groups, *(layer.events for layer in layers)):
                disconnect_events(group, follower)
        self.caption.overlay.visible = False
