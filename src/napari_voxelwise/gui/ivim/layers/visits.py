"""Two visits in linked panes, or flickering in one. Both are shown on the current visit's grid."""

from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.events import disconnect_events
from qtpy.QtCore import QObject, QTimer

from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.ivim.layers.maps import Description, colormap_of
from napari_voxelwise.gui.ivim.layers.panes import Content
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim.follow_up import FollowUp
from napari_voxelwise.ivim.visits import Change
from napari_voxelwise.reports.visit_panes import VisitPane, visit_panes

NAMES = ("earlier", "later", "change")
MAPS = [("image", f"{name} 1") for name in NAMES[:2]]
FLICKER_MS = 600


class VisitPanes(QObject):
    """The last pictures stay until new ones are ready, so that a nudge does not close the panes."""

    def __init__(self, layers: ExamLayers, tasks: TaskRunner) -> None:
        super().__init__(tasks)
        self._layers, self._state, self._tasks = layers, layers.state, tasks
        self._pair: FollowUp | None = None
        self._change: Change | None = None
        self._comparing = False
        self._wanted: tuple[Any, ...] | None = None  # the arguments of `visit_panes`
        self._panes: list[VisitPane] = []
        self._phase, self._hid_anatomy = 0, False
        self._timer = QTimer(self, interval=FLICKER_MS, timeout=self._flick)
        layers.panes.instead = self._contents
        layers.group.added.connect(self._added)
        layers.viewer.dims.events.point.connect(self._update)
        self._state.opened.connect(self._forget)
        for name in ("view", "tool", "display"):
            getattr(self._state, f"{name}_changed").connect(self._view_changed)

    def show(self, pair: FollowUp | None, change: Change | None, comparing: bool) -> None:
        self._pair, self._change, self._comparing = pair, change, comparing
        self._update()

    def leave(self) -> None:
        self._state.show_visits("")
        self._layers.panes.instead = None
        disconnect_events(self._layers.viewer.dims.events, self)
        for layer in self._layers.group.layers.values():
            disconnect_events(layer.events, self)

    def _forget(self) -> None:
        self._panes, self._wanted, self._hid_anatomy = [], None, False
        self._tasks.refresh(self._prepare, self._take, restart=True)

    def _view_changed(self) -> None:
        view, images = self._state.visit_view, self._layers.images
        if view == "flicker":
            self._timer.start()
        else:
            self._timer.stop()
        anatomy = self._layers.group.layers.get("anatomy")
        if view and anatomy is not None and anatomy.visible:  # it would cover the visits
            self._hid_anatomy = True
            images.show_anatomy(False)
        elif not view and self._hid_anatomy:
            self._hid_anatomy = False
            images.show_anatomy(True)
        if not view and self._panes:
            self._panes, self._wanted = [], None
            self._layers.panes.show()
        self._update()

    def _update(self) -> None:
        state, pair = self._state, self._pair
        keys = [pair.before.key, pair.after.key] if pair else []
        waits = state.visit_view == "maps" and self._comparing and self._panes
        if state.visit_view and not waits and keys == list(state.exams):
            b_value = float(state.current.series.b_values[self._layers.images.volume])
            change = self._change if state.visit_view == "maps" else None
            if (wanted := (pair, keys.index(state.current.key), b_value, change)) != self._wanted:
                self._wanted = wanted
                self._tasks.refresh(self._prepare, self._take, restart=True)

    def _prepare(self) -> Work | None:
        wanted = self._wanted
        return None if wanted is None else lambda _: visit_panes(*wanted)

    def _take(self, panes: list[VisitPane] | None) -> None:
        if panes and self._wanted:
            self._panes = panes
            self._layers.panes.show()

    def _flick(self) -> None:
        self._phase = 1 - self._phase
        self._layers.panes.show()

    def _contents(self) -> list[Content]:
        if not (self._state.visit_view and self._panes):
            return []
        if self._state.visit_view == "flicker":
            return [self._content("flicker", self._panes[self._phase])]
        return [self._content(*each) for each in zip(NAMES, self._panes, strict=False)]

    def _content(self, name: str, pane: VisitPane) -> Content:
        images = [(pane.image, partial(self._describe, name, pane, False))]
        if pane.overlay is not None:
            images.append((pane.overlay.values, partial(self._describe, name, pane, True)))
        return Content(name, pane.title, (), images, pane.rois, pane.caption)

    def _describe(self, name: str, pane: VisitPane, of_map: bool) -> Description:
        values, own = pane.image, {"name": f"Image, {name}", "contrast_limits": (0, pane.white)}
        if of_map and (shown := pane.overlay) is not None:
            values = shown.values * np.float32(shown.scale)
            own = {"name": f"Map, {name}", "contrast_limits": pane.limits}
            own["colormap"] = colormap_of(shown)
        data = self._state.current.grid.to_display(values)
        return {"kind": Image, "data": data, "rgb": False, **own}

    def _added(self, key: Any, layer: Any) -> None:
        if key in MAPS:
            layer.colorbar.visible = True
            layer.events.contrast_limits.connect(self._share_scale)
        elif key in ("series", "anatomy"):
            self._view_changed()

    def _share_scale(self, event: Any) -> None:
        for layer in filter(None, map(self._layers.group.layers.get, MAPS)):
            if layer.contrast_limits != event.source.contrast_limits:
                layer.contrast_limits = event.source.contrast_limits
