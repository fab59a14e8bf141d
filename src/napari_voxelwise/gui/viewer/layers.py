"""The one way in which arrays become napari layers."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.viewer import compat, garbage, painting, speed

METADATA_KEY = "voxelwise"
SLOW = 0.015  # CPU seconds: after a longer update, the canvas is painted in a turn of its own
REST_MS = 200  # what is in no hurry waits until the layers have not changed for this long
# A role of the group's stack, or (role, anything) where a role has several layers.
Key = str | tuple[Any, ...]
Update = Callable[[], object]

_owners: "WeakKeyDictionary[Any, ref[LayerGroup]]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SourceGrid:
    """A layer's metadata: how to put its data back on its file's grid, in stored units."""

    grid: DisplayGrid
    display_scale: float = 1.0
    b_values: Array | None = None  # of a series

    def __deepcopy__(self, memo: object) -> "SourceGrid":
        return self  # napari copies metadata when it duplicates a layer


def source_of(layer: Any) -> SourceGrid | None:
    """None for a layer that came from the user or from another plugin."""
    return layer.metadata.get(METADATA_KEY)


class DeferredUpdates(QObject):
    """Runs callables in order, one in a turn of the event loop. napari takes 50 ms for a layer."""

    def __init__(self, parent: QObject, viewer: Any) -> None:
        super().__init__(parent)
        self.paused = False
        self._viewer = viewer
        self._waiting: deque[Update] = deque()
        self._later: deque[Update] = deque()
        self._preparations: deque[Update] = deque()
        self._rest = QTimer(self, singleShot=True, interval=REST_MS, timeout=self._resume)
        self._set_at, self._gave_way = 0.0, False
        self._timer = QTimer(self, singleShot=True, interval=2, timeout=self._next)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._later)

    @property
    def preparing(self) -> bool:
        return bool(self._preparations)

    def __contains__(self, update: Update) -> bool:
        return update in self._waiting

    def add(self, *updates: Update) -> None:
        """An update that is already waiting is not added twice."""
        self._waiting.extend(update for update in updates if update not in self._waiting)
        self._rest.start()
        self._resume()

    def add_later(self, *updates: Update) -> None:
        """Of what is out of sight. They wait for a pause, so that they do not delay a stroke."""
        self._later.extend(update for update in updates if update not in self._later)
        self._resume()

    def add_first(self, *updates: Update) -> None:
        self._waiting.extendleft(reversed(updates))
        self.add()

    def prepare(self, *updates: Update) -> None:
        """Updates that make later ones quicker. They run in a pause, after all others."""
        self._preparations.extend(updates)
        self.add()

    def clear(self) -> None:
        """Drop all but the preparations."""
        self._waiting.clear()
        self._later.clear()

    @property
    def _due(self) -> deque[Update]:
        shown = compat.is_open(self._viewer) and compat.canvas_widget(self._viewer).isVisible()
        unhurried = self._later if self._later or not shown else self._preparations
        return self._waiting if self._waiting or self._rest.isActive() else unhurried

    def _resume(self) -> None:
        if self._due and not self._timer.isActive():
            self._set_at = time.thread_time()
            self._timer.start()

    def _next(self) -> None:
        if not compat.is_open(self._viewer):
            return
        queue, started = self._due, time.thread_time()
        # A late timer follows something slow, such as a painting. Whatever else waited goes first.
        self._gave_way = started - self._set_at > SLOW and not self._gave_way
        try:
            if queue and not (self.paused or self._gave_way or compat.is_paint_due(self._viewer)):
                queue.popleft()()
                if time.thread_time() - started > SLOW:
                    compat.paint_later(self._viewer)
        finally:
            self._timer.stop()
            self._resume()


class LayerGroup(QObject):
    """One owner's layers, stacked by role, and held in place on the viewer's reference grid.

    A viewer shows one patient, so one group at a time has it. `release` is called when another
    wants it: it may ask the user, and returns whether the owner has let go.
    """

    added = Signal(object, object)  # a key and its new layer
    deleted = Signal(list)  # the keys of the layers that the user has just removed

    def __init__(
        self,
        viewer: Any,
        stack: Sequence[str],
        parent: QObject | None = None,
        release: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(parent)
        self.viewer, self.release, self._stack = viewer, release, list(stack)
        self.reference: DisplayGrid | None = None
        self.layers: dict[Key, Any] = {}
        self.updates = DeferredUpdates(self, viewer)
        self._deleted: list[Key] = []
        self._offered: dict[SourceGrid, Key] = {}
        self._thumbnails: set[Update] = set()
        self._rest = QTimer(self, singleShot=True, interval=REST_MS, timeout=self._draw_thumbnails)
        painting.hasten(viewer)
        compat.guard_layer_removal(viewer)
        compat.clear_brush_circle(viewer)
        viewer.layers.events.removed.connect(self._removed)
        viewer.layers.events.inserted.connect(self._inserted)

    @property
    def has_viewer(self) -> bool:
        return self.viewer in _owners and _owners[self.viewer]() is self

    def take_viewer(self) -> bool:
        """Ask the group that has the viewer to let go. False if it keeps it."""
        owner = _owners[self.viewer]() if self.viewer in _owners else None
        if owner is not None and owner is not self:
            if not owner.release():
                return False
            owner.clear()
        _owners[self.viewer] = ref(self)
        return True

    def leave_viewer(self) -> None:
        """Before the group is deleted, and its waiting updates with it."""
        self.clear()
        garbage.tidy(self.viewer)
        if self.has_viewer:
            del _owners[self.viewer]

    def key_of(self, layer: Any) -> Key | None:
        return next((key for key, each in self.layers.items() if each is layer), None)

    def select(self, key: Key) -> None:
        if (layer := self.layers.get(key)) is not None:
            speed.select(self.viewer, layer, self.updates.add)

    def of_role(self, role: str) -> dict[Any, Any]:
        """The layers whose keys are (role, name), by name."""
        return {key[1]: each for key, each in self.layers.items() if key[:1] == (role,)}

    def put(
        self, key: Key, kind: Any, data: Array, source: SourceGrid | None = None, **options: Any
    ) -> Any:
        """Show `data`, in the display order of `source.grid` (by default the reference).

        Adding a layer is slow, so one that is there only gets the data, and ignores `options`.
        A new one is not selected, which would take the brush out of the user's hand.
        """
        assert self.reference is not None
        source = source or SourceGrid(self.reference)
        if (layer := self.layers.get(key)) is None:
            ndim = data.ndim if kind.__name__ in ("Image", "Labels") else 3
            options |= self._options(source, ndim - options.get("rgb", 0))
            layer = speed.new_layer(kind, data, options)
            speed.insert_unselected(self.viewer, layer, self._index(key))
            self._hold(key, layer)
            return layer
        moved = layer.metadata[METADATA_KEY].grid is not source.grid
        layer.metadata[METADATA_KEY] = source
        if moved:
            self._place(layer)
        speed.replace_data(self.viewer, layer, data)
        return layer

    def overwrite(self, key: Key, data: Array) -> None:
        """Unlike `put`, it keeps the layer's own array, on which napari paints."""
        layer = self.layers[key]
        if layer.data.shape == data.shape:
            layer.data[...] = data
            layer.refresh(extent=False)
        else:
            layer.data = data

    def offer(
        self, key: Key, kind: Any, data: Array, source: SourceGrid, **options: Any
    ) -> tuple[Array, dict[str, Any], str]:
        """What a reader returns for napari to add. That layer then joins the group as `key`."""
        self._offered[source] = key
        return data, options | self._options(source, data.ndim), kind.__name__.lower()

    def remove(self, *keys: Key) -> None:
        layers = self.viewer.layers
        if gone := [self.layers.pop(key) for key in keys if key in self.layers]:
            compat.paint_later(self.viewer)
            with layers.batched_update():  # or napari collects garbage after each
                layers.selection -= set(gone)  # or it activates each layer in turn
                for layer in reversed(gone):
                    layers.remove(layer)

    def clear(self, refill: bool = False) -> None:
        """Remove every layer, and the user's copies of them: the next may be another patient's.

        `refill` promises that other layers will be put soon.
        """
        self.updates.clear()
        self._deleted.clear()
        if self.has_viewer:
            for layer in self.viewer.layers:
                if source_of(layer) and self.key_of(layer) is None:
                    self.layers["copy", layer] = layer
        with garbage.making_room(self.viewer, refill and self.viewer.dims.ndisplay == 2):
            self.remove(*self.layers)
        self.updates.add(partial(garbage.tidy, self.viewer))

    def add_sliders(self, ndim: int) -> None:
        """In a turn before the first layer's, which they would lengthen by half."""
        if not self.viewer.layers and self.viewer.dims.ndim != ndim:
            compat.paint_later(self.viewer)
            self.viewer.dims.ndim = ndim

    def _options(self, source: SourceGrid, ndim: int) -> dict[str, Any]:
        return source.grid.placement(ndim, self.reference) | {"metadata": {METADATA_KEY: source}}

    def _index(self, key: Key) -> int:
        """Under the lowest of our layers that belongs above."""

        def height(key: Key) -> int:
            return self._stack.index(key if isinstance(key, str) else key[0])

        layers = self.viewer.layers
        above = [each for other, each in self.layers.items() if height(other) > height(key)]
        return min(map(layers.index, above), default=len(layers))

    def _hold(self, key: Key, layer: Any) -> None:
        self.layers[key] = layer
        for name in ("mode", "affine", "scale", "translate", "rotate", "shear"):
            layer.events[name].connect(self._moved)
        speed.delay_thumbnail(layer, self._draw_thumbnail_later)
        self.added.emit(key, layer)

    def _draw_thumbnail_later(self, draw: Update) -> None:
        self._thumbnails.add(draw)
        self._rest.start()

    def _draw_thumbnails(self) -> None:
        if self.updates.busy or compat.preloading().is_alive():  # they need one of its imports
            self._rest.start()
            return
        while self._thumbnails:
            self._thumbnails.pop()()

    def _moved(self, event: Any) -> None:
        if event.type != "mode" or event.source.mode == "transform":
            self.updates.add(self._place_all)

    def _place_all(self) -> None:
        """A layer that the user could move would show one thing while another is measured."""
        for layer in self.layers.values():
            if layer.mode == "transform":
                layer.mode = "pan_zoom"
                self.viewer.status = "This layer is fixed to its place in the patient."
            self._place(layer)

    def _place(self, layer: Any) -> None:
        placed = layer.metadata[METADATA_KEY].grid.placement(layer.ndim, self.reference)
        if not np.allclose(layer.affine.affine_matrix, np.eye(layer.ndim + 1)):
            layer.affine = np.eye(layer.ndim + 1)
        wanted = {"rotate": np.eye(layer.ndim), "shear": np.zeros_like(layer.shear)}
        for name, value in (wanted | {key: placed[key] for key in ("scale", "translate")}).items():
            if not np.allclose(getattr(layer, name), value):
                setattr(layer, name, value)

    def _inserted(self, event: Any) -> None:
        if (source := source_of(event.value)) in self._offered:
            self._hold(self._offered.pop(source), event.value)
            self.updates.add(self._restack)

    def _restack(self) -> None:
        layers = self.viewer.layers
        for key, layer in self.layers.items():
            if self._index(key) < layers.index(layer):
                layers.move(layers.index(layer), self._index(key))

    def _removed(self, event: Any) -> None:
        """Wait for the rest: it matters whether layers went alone or together."""
        if (key := self.key_of(event.value)) is not None:
            del self.layers[key]
            self._deleted.append(key)
            self.updates.add(self.report_deleted)

    def report_deleted(self) -> None:
        """Call it before putting back what is missing, or a deletion would be undone unseen."""
        keys, self._deleted = self._deleted, []
        if keys:
            self.deleted.emit(keys)
