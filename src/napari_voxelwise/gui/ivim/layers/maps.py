"""The series, the anatomy and the maps as napari layers."""

import string
import textwrap
from collections.abc import Callable
from functools import partial
from statistics import median_high
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from napari.components.overlays import TextOverlay
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_voxelwise import ivim
from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.layers.convert import UNKNOWN_ORIENTATION
from napari_voxelwise.gui.ivim.state import FittingState, shown_maps
from napari_voxelwise.gui.viewer.compat import paint_later
from napari_voxelwise.gui.viewer.old_layers import (
    KEY,
    DeferredUpdates,
    SourceGrid,
    insert_quietly,
    placement_of,
    series_layer_data,
)
from napari_voxelwise.gui.viewer.overlays import OrientationLetters
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.reports.colours import COLOUR_MAPS, upper_limit, white_level

_tops: WeakKeyDictionary[ivim.Maps, dict[str, float]] = WeakKeyDictionary()


def map_title(name: str) -> str:
    if name not in PARAMETERS:
        return name
    return f"{PARAMETERS[name].label} ({PARAMETERS[name].display_unit})"


class SeriesLayers(QObject):
    """Keeps the layers in step with the state. Maps lie above the images and below the ROIs."""

    map_shown = Signal(object)  # its layer
    visibility_changed = Signal()  # of the anatomy or a map, also through napari's layer list

    def __init__(self, viewer: Any, state: FittingState, steps: DeferredUpdates) -> None:
        super().__init__(steps)
        self._viewer, self._state, self._steps = viewer, state, steps
        self.series_layer: Any = None
        self.anatomy_layer: Any = None
        self.map_layers: dict[str, Any] = {}
        self._shown: dict[str, tuple[ivim.Maps, Array | None]] = {}
        self._limits: dict[str, tuple[float, float]] = {}
        self._drawn: WeakSet[Any] = WeakSet()
        self._white = 1.0
        state.opened.connect(self._clear)
        state.series_changed.connect(self._show_series)
        state.anatomy_changed.connect(self._replace_anatomy)
        state.display_changed.connect(self._show_maps)
        viewer.dims.events.point.connect(self._follow_brightness)

    @property
    def underlay(self) -> Any:
        """The anatomy layer if it is showing, or else the series layer."""
        showing = self.anatomy_layer is not None and self.anatomy_layer.visible
        return self.anatomy_layer if showing else self.series_layer

    @property
    def volume(self) -> int:
        """The index of the volume on screen."""
        assert self._state.series is not None
        dims = self._viewer.dims
        index = round(dims.point[-4]) if dims.ndim >= 4 else 0
        return int(np.clip(index, 0, len(self._state.series.b_values) - 1))

    @property
    def slice_index(self) -> int:
        """The viewer's place across the acquired plane, along the display axis."""
        grid = self._grid
        index = self._viewer.dims.point[grid.slice_axis - 3] / grid.scale[grid.slice_axis]
        return int(np.clip(round(index), 0, grid.shape[grid.slice_axis] - 1))

    @property
    def _grid(self) -> DisplayGrid:
        assert self._state.grid is not None
        return self._state.grid

    def map_data(self, values: Array, name: str) -> Array:
        """A stored (x, y, z) map in display order and units."""
        return self._grid.to_display(values) * np.float32(_display_scale(name))

    def map_options(self, name: str) -> dict[str, Any]:
        """Arguments of `viewer.add_image` for `map_data`, in the colours that the user sees."""
        if (layer := self.map_layers.get(name)) is not None:
            colormap, limits = layer.colormap.name, tuple(layer.contrast_limits)
        else:
            colormap, limits = COLOUR_MAPS.get(name, "turbo"), self._automatic_limits(name)
        style = {"colormap": colormap, "contrast_limits": limits, "rgb": False}
        return {
            "name": map_title(name),
            **style,
            **SourceGrid(self._grid, _display_scale(name)).options(),
        }

    def add_sliders(self) -> None:
        """Ahead of a series' layer, whose turn they would lengthen by half."""
        if not self._viewer.layers:
            paint_later(self._viewer)
            self._viewer.dims.ndim = 4

    def show_volume(self, index: int) -> None:
        self._viewer.dims.set_point(self._viewer.dims.ndim - 4, index)

    def show_anatomy(self, visible: bool) -> None:
        self.anatomy_layer.visible = visible

    def reveal(self, mask: Array) -> None:
        """Go to the slice with most of `mask` (x, y, z), unless some of it is in view."""
        dims = self._viewer.dims
        if dims.ndisplay != 2 or (axis := dims.order[-3] - (dims.ndim - 3)) < 0:
            return
        slices = np.moveaxis(self._grid.to_display(mask), axis, 0)
        scale = self._grid.scale[axis]
        here = int(np.clip(round(dims.point[axis - 3] / scale), 0, len(slices) - 1))
        if not slices[here].any() and (counts := slices.sum(axis=(1, 2))).any():
            dims.set_point(dims.order[-3], counts.argmax() * scale)

    def forget_removed(self) -> None:
        """Let go of layers that the user deleted. A map comes back when it is next asked for."""
        layers = self._viewer.layers
        self.map_layers = {
            name: layer for name, layer in self.map_layers.items() if layer in layers
        }
        if self.anatomy_layer is not None and self.anatomy_layer not in layers:
            self._state.set_anatomy(None)

    def remove_other_series(self) -> None:
        """napari adds a sample's layer at once, over a series that the user may choose to keep."""
        for layer in list(self._viewer.layers):
            placed = placement_of(layer)
            if placed and placed.scan and self.series_layer not in (None, layer):
                self._viewer.layers.remove(layer)

    def _clear(self) -> None:
        self._steps.clear()
        self.series_layer = self.anatomy_layer = None
        self.map_layers, self._shown = {}, {}
        # Marked layers of a closed widget go too: they may be another patient's.
        layers = self._viewer.layers
        if old := [layer for layer in layers if placement_of(layer)]:
            paint_later(self._viewer)
            with layers.batched_update():
                layers.selection.clear()  # or napari would activate each layer in turn
                for layer in reversed(old):
                    layers.remove(layer)

    def _show_series(self) -> None:
        series, dims = self._state.series, self._viewer.dims
        if series is None or self._state.scan is None:
            return
        data, options = series_layer_data(self._state.scan, series)
        if self.series_layer is not None:
            self.series_layer.metadata[KEY] = options["metadata"][KEY]
            self.series_layer.data = data
            self._follow_brightness()
            return
        layer = Image(data, visible=False, **options)
        insert_quietly(self._viewer, layer, len(self._viewer.layers))
        layer.contrast_limits_range = (0, 4 * options["contrast_limits"][1])
        self.series_layer, self._white = layer, options["contrast_limits"][1]
        middle = [
            size // 2 * scale
            for size, scale in zip(self._grid.shape, self._grid.scale, strict=True)
        ]
        dims.ndisplay = 2
        dims.order = self._grid.order(dims.ndim)
        dims.point = (*dims.point[:-4], np.argmin(series.b_values), *middle)
        dims.last_used = dims.order[-3]  # the wheel and the arrow keys change slice
        self._fit_view()
        select = partial(setattr, self._viewer.layers.selection, "active", layer)
        # The view is fitted again once the sliders have taken their room.
        self._steps.add(partial(setattr, layer, "visible", True), self._fit_view, select)

    def _fit_view(self) -> None:
        self._viewer.fit_to_view(margin=0.1)

    def _follow_brightness(self) -> None:
        """Scale the window with the volume, or high b-values would be too dark to draw on."""
        if self.series_layer is None or self._state.series is None:
            return
        white = white_level(self._state.series.signal[..., self.volume])
        if white != self._white:
            limits = np.multiply(self.series_layer.contrast_limits, white / self._white)
            self.series_layer.contrast_limits, self._white = tuple(limits), white

    def _replace_anatomy(self) -> None:
        if self.anatomy_layer is not None and self.anatomy_layer in self._viewer.layers:
            self._viewer.layers.remove(self.anatomy_layer)
        self.anatomy_layer, image = None, self._state.anatomy
        if image is None:
            self._announce()
            return
        grid = DisplayGrid(image.data.shape, image.affine)
        self.anatomy_layer = self._insert(
            grid.to_display(image.data),
            self.series_layer,
            name="Anatomy",
            rgb=False,
            contrast_limits=(0, white_level(image.data)),
            interpolation2d="linear",
            **SourceGrid(grid).options() | grid.placement(3, self._grid),
        )
        self._announce()

    def _announce(self) -> None:
        self.visibility_changed.emit()

    def _show_maps(self) -> None:
        maps, overlay = self._state.maps, self._state.overlay
        for name, layer in self.map_layers.items():
            if name != overlay and layer.visible:
                layer.visible = False
        if maps is None:
            return
        if overlay in self.map_layers:
            self._update_map(overlay)
        elif overlay is not None:  # one step adds it, and the next shows it
            self._steps.add(partial(self._update_map, overlay), partial(self._update_map, overlay))
        names = dict.fromkeys([*shown_maps(maps), *self.map_layers])
        self._steps.add(*(partial(self._update_map, name) for name in names if name != overlay))

    def _update_map(self, name: str) -> None:
        maps, hidden = self._state.maps, self._state.hidden
        if maps is None:
            return
        layer, before = self.map_layers.get(name), self._shown.get(name, (None, None))
        if layer is None or before[0] is not maps or before[1] is not hidden:
            data = self.map_data(maps[name] if name in maps else maps["D"] * np.nan, name)
            if hidden is not None:
                data[self._grid.to_display(hidden)] = np.nan
            if layer is None:
                self.map_layers[name] = self._add_map(data, name)
            else:
                layer.data = data
                if before[0] is not maps and tuple(layer.contrast_limits) == self._limits[name]:
                    layer.contrast_limits = self._automatic_limits(name)  # the user has set none
            self._shown[name] = maps, hidden
        if layer is not None and name == self._state.overlay:
            if not layer.visible:
                self._uncover(layer)
            self.map_shown.emit(layer)

    def _uncover(self, layer: Any) -> None:
        """A map's shaders and its colour bar's each fill a turn when they are first drawn."""
        paint_later(self._viewer)
        if layer not in self._drawn:
            self._drawn.add(layer)
            layer.colorbar.visible = False
            self._steps.add_first(partial(setattr, layer.colorbar, "visible", True))
        layer.visible = True

    def _automatic_limits(self, name: str) -> tuple[float, float]:
        """One scale for every method's fit, so that switching between them compares them."""
        fits = [maps for maps in self._state.fits.values() if name in shown_maps(maps)]
        self._limits[name] = 0.0, median_high([_top(maps, name) for maps in fits] or [1.0])
        return self._limits[name]

    def _add_map(self, data: Array, name: str) -> Any:
        ours = [self.series_layer, self.anatomy_layer, *self.map_layers.values()]
        below = next(layer for layer in reversed(self._viewer.layers) if layer in ours)
        options = self.map_options(name)
        layer = self._insert(data, below, visible=False, **options)
        layer.contrast_limits_range = (0, 4 * options["contrast_limits"][1])
        self._steps.add(partial(setattr, layer.colorbar, "visible", True))
        return layer

    def _insert(self, data: Array, below: Any, **options: Any) -> Any:
        layer = Image(data, **options)
        layer.events.visible.connect(self._announce)
        insert_quietly(self._viewer, layer, self._viewer.layers.index(below) + 1)
        return layer


def _top(maps: ivim.Maps, name: str) -> float:
    """The top of one fit's own scale, in display units."""
    tops = _tops.setdefault(maps, {})
    if name not in tops:
        top = upper_limit([maps[name]]) if name in PARAMETERS else np.nanmax(maps[name], initial=1)
        tops[name] = float(f"{top * _display_scale(name):.6g}")
    return tops[name]


def _display_scale(name: str) -> float:
    return PARAMETERS[name].display_scale if name in PARAMETERS else 1.0


# The words on the canvas: orientation, b-value, and what the colours are.

# What captions and colour bars are made of, the first to be needed first.
CHARACTERS = f"b=s/m²{string.digits}.D(⁻³),{string.ascii_lowercase}*-RMSE%"


class Caption(QObject):
    def __init__(self, viewer: Any, state: FittingState, layers: SeriesLayers) -> None:
        super().__init__(layers)
        self._state, self._layers = state, layers
        self.letters = OrientationLetters(viewer)
        if "fitting_caption" not in viewer.canvas.overlays:
            viewer.canvas.overlays["fitting_caption"] = TextOverlay(
                position="top_left", font_size=11
            )
        self.overlay = viewer.canvas.overlays["fitting_caption"]
        if "fitting_unseen" not in viewer.canvas.overlays:
            viewer.canvas.overlays["fitting_unseen"] = TextOverlay(
                position="bottom_left", opacity=0, box=False
            )
        self._unseen = viewer.canvas.overlays["fitting_unseen"]
        state.opened.connect(self._show_letters)
        for signal in (state.series_changed, state.display_changed, state.stale_changed):
            signal.connect(self.update)
        layers.visibility_changed.connect(self.update)
        viewer.dims.events.point.connect(self.update)

    def preparations(self) -> list[Callable[[], None]]:
        """Steps that each draw a few characters unseen. napari takes 4 ms for every new one."""
        texts = [*textwrap.wrap(CHARACTERS, 8), ""]
        unseen = [partial(self._unseen.update, {"text": t, "visible": bool(t)}) for t in texts]
        return [*self.letters.preparations(), *unseen]

    def update(self) -> None:
        state, layers, lines = self._state, self._layers, []
        if state.series is not None and layers.series_layer is not None:
            if layers.underlay is layers.series_layer:
                lines.append(f"b = {state.series.b_values[layers.volume]:g} s/mm²")
            for name, layer in layers.map_layers.items():
                if layer.visible:
                    stale = ", out of date" if state.shown_method in state.stale else ""
                    lines.append(f"{map_title(name)}, {state.shown_method}{stale}")
            lines += [state.other_map] * bool(state.other_map)
        self.overlay.text, self.overlay.visible = "\n".join(lines), bool(lines)

    def _show_letters(self) -> None:
        series = self._state.series
        self.letters.set_visible(series is not None and UNKNOWN_ORIENTATION not in series.notes)
