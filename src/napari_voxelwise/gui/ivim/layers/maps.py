"""The series, the anatomy and the maps as napari layers."""

from functools import cache, partial
from operator import is_not
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap
from qtpy.QtCore import QObject, Signal

from napari_voxelwise import geometry
from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.compat import loading_units, one_layout, paint_later
from napari_voxelwise.gui.viewer.layers import METADATA_KEY, LayerGroup, SourceGrid
from napari_voxelwise.gui.viewer.speed import one_slicing
from napari_voxelwise.ivim.anatomy import Anatomy
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.grids import Box
from napari_voxelwise.ivim.maps import MEASURES
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD
from napari_voxelwise.ivim.models import MODELS, Parameter
from napari_voxelwise.reports import overlays
from napari_voxelwise.reports.colours import white_level

Description = dict[str, Any]  # the arguments of `LayerGroup.put` or `offer`, but for the key


def describe_series(exam: Exam) -> Description:
    series = exam.series
    return {
        "kind": Image,
        "data": exam.grid.to_display(series.signal),
        "source": SourceGrid(exam.grid, b_values=series.b_values),
        "name": "Diffusion series",
        "contrast_limits": (0, white_level(series.signal[..., np.argmin(series.b_values)])),
        "rgb": False,
    }


def describe_anatomy(anatomy: geometry.Image) -> Description:
    grid = DisplayGrid(anatomy.data.shape, anatomy.affine)
    return {
        "kind": Image,
        "data": grid.to_display(anatomy.data),
        "source": SourceGrid(grid),
        "name": "Anatomy",
        "contrast_limits": (0, white_level(anatomy.data)),
        "rgb": False,
        "interpolation2d": "linear",
    }


class ImageLayers(QObject):
    """The series and the anatomy, and the viewer's place in them."""

    framed = Signal()  # a series is ready to be painted
    appeared = Signal()  # a series is now on screen

    def __init__(self, group: LayerGroup, state: State) -> None:
        super().__init__(group)
        self._group, self._viewer, self._state = group, group.viewer, state
        self._white, self._appeared = 1.0, False
        self._anatomy: Anatomy | None = None
        for name in ("range", "order"):
            group.viewer.dims.events[name].connect(self._step_by_voxels, position="first")
        group.added.connect(self._added)
        state.series_changed.connect(self._series_changed)
        state.anatomy_changed.connect(self._anatomy_changed)
        group.viewer.dims.events.point.connect(self._follow_brightness)

    @property
    def on_screen(self) -> bool:
        """Whether the series has been painted. Work that holds Python's lock would delay that."""
        return self._appeared and "series" in self._group.layers

    @property
    def expected(self) -> bool:
        """Whether the series has a layer or is about to. What surrounds the canvas comes first."""
        return "series" in self._group.layers or self._add_series in self._group.updates

    @property
    def underlay(self) -> Any:
        """The anatomy layer if it is showing, or else the series layer, if any."""
        anatomy = self._group.layers.get("anatomy")
        showing = anatomy is not None and anatomy.visible
        return anatomy if showing else self._group.layers.get("series")

    @property
    def volume(self) -> int:
        """The index of the volume on screen."""
        dims = self._viewer.dims
        index = round(dims.point[-4]) if dims.ndim >= 4 else 0
        return int(np.clip(index, 0, len(self._state.current.series.b_values) - 1))

    @property
    def slice_index(self) -> int:
        """The viewer's place across the acquired plane, in the file's order."""
        exam = self._state.current
        return exam.grid.nearest((0, *self._viewer.dims.point))[exam.series.slice_axis]

    def show(self) -> None:
        """Add what is missing, a step at a time."""
        self._group.updates.add(self._add_sliders, self._add_series, self._add_anatomy)

    def show_volume(self, index: int) -> None:
        self._viewer.dims.set_point(self._viewer.dims.ndim - 4, index)

    def show_highest_b(self) -> None:
        self.show_volume(int(np.argmax(self._state.current.series.b_values)))

    def show_anatomy(self, visible: bool) -> None:
        if (layer := self._group.layers.get("anatomy")) is not None and layer.visible != visible:
            layer.visible = visible

    def show_plane(self, across: int) -> None:
        """Show the slices across a display axis: through the active ROI, or the view's centre."""
        dims, camera, grid = self._viewer.dims, self._viewer.scene.camera, self._state.current.grid
        point, roi = np.array(dims.point), self._state.active_roi
        point[list(dims.displayed[-2:])] = camera.center[-2:]
        point[-4], voxel = self.volume, grid.nearest(point.tolist())
        if roi is not None and roi.mask.any():
            voxel = geometry.central_voxel(roi.mask)
        point[-3:] = grid.position(voxel)
        dims.ndisplay = 2
        paint_later(self._viewer)
        with one_slicing(self._viewer):
            with one_layout(self._viewer), dims.events.order.blocker(self._viewer.fit_to_view):
                dims.order = grid.order(dims.ndim, across)
            dims.point, dims.last_used = tuple(point), dims.order[-3]
        camera.center = tuple(point[list(dims.displayed)])

    def reveal(self, mask: Array) -> None:
        """Go to the slice with most of `mask` (x, y, z), unless some of it is in view."""
        dims, grid = self._viewer.dims, self._state.current.grid
        shown = "series" in self._group.layers and dims.ndisplay == 2
        if shown and (axis := dims.order[-3] - (dims.ndim - 3)) >= 0:
            slices, scale = np.moveaxis(grid.to_display(mask), axis, 0), grid.scale[axis]
            here = int(np.clip(round(dims.point[axis - 3] / scale), 0, len(slices) - 1))
            if not slices[here].any() and (counts := slices.sum(axis=(1, 2))).any():
                dims.set_point(dims.order[-3], counts.argmax() * scale)

    def _add_sliders(self) -> None:
        self._viewer.dims.ndisplay = 2
        self._group.add_sliders(4)

    def _add_series(self) -> None:
        if loading_units().is_alive():
            self._group.updates.add_first(self._add_series)
        elif "series" not in self._group.layers:
            self._group.put("series", visible=False, **describe_series(self._state.current))

    def _add_anatomy(self) -> None:
        anatomy = self._state.current.anatomy
        if anatomy is not None and "anatomy" not in self._group.layers:
            self._group.put("anatomy", **describe_anatomy(anatomy))

    def _added(self, key: object, layer: Any) -> None:
        if key == "series":
            self._white, self._appeared = layer.contrast_limits[1], False
            layer.contrast_limits_range = (0, 4 * self._white)
            # The view is fitted again once the sliders have taken their room.
            steps = self._frame, partial(self._make_visible, layer), self._fit_view
            self._group.updates.add_first(
                *steps, self._appear, partial(self._group.select, "series")
            )

    def _make_visible(self, layer: Any) -> None:
        layer.visible = True
        self.framed.emit()

    def _appear(self) -> None:
        self._appeared = True
        self.appeared.emit()

    def _frame(self) -> None:
        exam, dims = self._state.current, self._viewer.dims
        middle = np.array(exam.grid.shape) // 2 * exam.grid.scale
        dims.order = exam.grid.order(dims.ndim)
        volume = np.argsort(exam.series.b_values, kind="stable")[-1 if self._state.panes else 0]
        dims.point = (*dims.point[:-4], volume, *middle)
        dims.last_used = dims.order[-3]  # the wheel and the arrow keys change slice
        if exam.fits or exam.rois:
            self.reveal(exam.rois[0].mask if exam.rois else exam.fits[-1].mask)
        self._fit_view()

    def _fit_view(self) -> None:
        self._viewer.fit_to_view(margin=0.1)

    def _series_changed(self) -> None:
        if "series" in self._group.layers:
            self._group.put("series", **describe_series(self._state.current))
            self._follow_brightness()

    def _anatomy_changed(self) -> None:
        """One that has only been moved keeps its layer, and so its window."""
        exam = self._state.exam
        before, self._anatomy = self._anatomy, exam.anatomy_source if exam else None
        same = before and self._anatomy and before.source is self._anatomy.source
        if same and exam and exam.anatomy and "anatomy" in self._group.layers:
            self._group.put("anatomy", **describe_anatomy(exam.anatomy))
            return
        self._group.remove("anatomy")
        if "series" in self._group.layers:
            self._group.updates.add(self._add_anatomy)

    def _step_by_voxels(self) -> None:
        """napari would step by the anatomy's finer pixels, and miss the voxels' centres."""
        dims = self._viewer.dims
        if "anatomy" in self._group.layers and dims.ndim >= 4:
            grid, across = self._state.current.grid, dims.order[-3] - (dims.ndim - 3)
            wanted = 0, (grid.shape[across] - 1) * grid.scale[across], grid.scale[across]
            if across >= 0 and not np.allclose(dims.range[across - 3], wanted):
                point = dims.point
                dims.set_range(dims.order[-3], wanted)
                dims.point = point  # a slider that gets fewer steps moves to its end

    def _follow_brightness(self) -> None:
        """Scale the window with the volume, or high b-values would be too dark to draw on."""
        if (layer := self._group.layers.get("series")) is not None:
            white = white_level(self._state.current.series.signal[..., self.volume])
            if white != self._white:
                limits = np.multiply(layer.contrast_limits, white / self._white)
                layer.contrast_limits, self._white = tuple(limits), white


class MapLayers(QObject):
    """A layer for each map of the shown fit. They are written over from one fit to the next."""

    def __init__(self, group: LayerGroup, state: State) -> None:
        super().__init__(group)
        self._group, self._state = group, state
        # For each layer made: what it was made from, the box outside which it is empty with what
        # that holds, and its colour limits unless the user has set them.
        self._made: dict[str, tuple[object, ...]] = {}
        self._boxes: dict[str, tuple[Box, overlays.Overlay]] = {}
        self._limits: dict[str, tuple[float, float]] = {}
        self._fitting = False
        self._steps = cache(lambda name: partial(self._update, name))  # so that each waits once
        state.display_changed.connect(self.show)
        state.tool_changed.connect(self._tool_changed)
        group.added.connect(self._added)
        for signal in (state.rois_changed, state.tool_changed, state.display_changed):
            signal.connect(self._follow_rois)

    def show(self) -> None:
        state, layers, updates = self._state, self._group.of_role("map"), self._group.updates
        self._boxes = {name: each for name, each in self._boxes.items() if name in layers}
        for name, layer in layers.items():
            if name != state.overlay and layer.visible:
                layer.visible = False
        if not self._group.has_viewer:
            return
        if "series" not in self._group.layers:  # otherwise, one that the user deleted stays away
            self._made.clear()
        if state.overlay is not None and state.overlay in layers:
            self._update(state.overlay)
        elif state.overlay is not None and (state.maps is not None or self._awaited):
            updates.add(self._steps(state.overlay))
        names = state.maps.parameters if state.maps else ()
        others = [name for name in names if name not in self._made] + list(layers)
        if state.maps is None:
            updates.add(*map(self._steps, others))
        else:
            updates.add_later(*map(self._steps, others))

    def expect(self, fitting: bool) -> None:
        """Say whether a fit is running, so that a first map's layer can be made meanwhile."""
        before, self._fitting = self._fitting, fitting
        if fitting != before and self._state.maps is None:
            self._group.updates.add(self.show)

    @property
    def _awaited(self) -> Parameter | None:
        """The map that a stroke or the running fit will bring, if none is there yet."""
        state = self._state
        drawing = state.tool and state.method == DEFAULT_METHOD
        if state.maps is not None or not (drawing or self._fitting):
            return None
        return MODELS[state.request(state.method).model].parameters.get(state.overlay or "")

    def _tool_changed(self) -> None:
        if self._state.maps is None:
            self.show()

    def _update(self, name: str) -> None:
        state, layer = self._state, self._group.layers.get(("map", name))
        about = state.parameter if name == "interval" else None
        wanted = state.maps or self._awaited, None if name in MEASURES else state.hidden, about
        if layer is None or name not in self._made or any(map(is_not, self._made[name], wanted)):
            self._made[name] = wanted
            self._draw(name)
        if name != state.overlay or ("map", name) not in self._group.layers:
            return
        if state.maps is None and not state.tool:  # painting it would slow the running fit
            return
        if layer is None:  # one turn adds it, and the next shows it
            self._group.updates.add_first(self._steps(name))
            return
        if not layer.visible:
            paint_later(self._group.viewer)
            layer.visible = True
        layer.colorbar.update({"opacity": float(drawn := state.maps is not None), "box": drawn})
        if not layer.colorbar.visible and name != "flags":
            # A map's shaders and its colour bar's each fill a turn when first drawn.
            self._group.updates.add(partial(setattr, layer.colorbar, "visible", True))
        # napari shows the selected layer's contrast slider and value.
        if drawn and not self._outlining():
            self._group.select(("map", name))

    def _outlining(self) -> bool:
        """With one of our tools or of napari's, or over a map that nobody asked for."""
        state, active = self._state, self._group.viewer.layers.selection.active
        in_hand = state.tool or (active is not None and active.mode != "pan_zoom")
        return bool(in_hand or (state.fit and state.fit.live))

    def _draw(self, name: str) -> None:
        """Only within the box around the fitted voxels, which a stroke leaves small."""
        state, key, fit, grid = self._state, ("map", name), self._state.fit, self._group.reference
        assert grid is not None
        if fit is not None and name in overlays.names(fit.maps, state.parameter):
            box = geometry.bounding_box(fit.mask) if fit.series else np.s_[:, :, :]
            shown = overlays.overlay(fit.maps.within(box), name, state.parameter)
        elif (own := self._awaited) is not None and own.name == name:
            title, empty = f"{own.label} ({own.display_unit})", np.empty((0, 0, 0))
            shown, box = overlays.Overlay(title, empty, own.colour_map), np.s_[:0, :0, :0]
        else:
            self._group.remove(key)
            self._made.pop(name, None)
            return
        values = shown.values * np.float32(shown.scale)
        if state.hidden is not None and name not in MEASURES:
            values[state.hidden[box]] = np.nan
        if (layer := self._group.layers.get(key)) is None:
            data, self._limits[name] = np.full(grid.shape, np.nan, np.float32), (0, 1)
            options = {"colormap": colormap_of(shown), "contrast_limits": (0, 1), "rgb": False}
            layer = self._group.put(key, Image, data, name=shown.title, visible=False, **options)
        else:
            grid.from_display(layer.data)[self._boxes[name][0]] = np.nan
        grid.from_display(layer.data)[box], self._boxes[name] = values, (box, shown)
        layer.name, layer.metadata[METADATA_KEY] = shown.title, SourceGrid(grid, shown.scale)
        layer.refresh(extent=False)
        self._set_limits(name)

    def _follow_rois(self) -> None:
        """Not with a tool in hand: the colours would change under it."""
        if not self._state.tool and self._group.of_role("map"):
            self._group.updates.add(self._set_limits)

    def _set_limits(self, name: str | None = None) -> None:
        """Of a map, by default the one that is shown, unless the user has set them."""
        state, name = self._state, name or self._state.overlay or ""
        layer, maps = self._group.layers.get(("map", name)), state.maps
        if layer is None or maps is None or name not in overlays.names(maps, state.parameter):
            return
        if tuple(layer.contrast_limits) == self._limits[name]:
            own = self._group.of_role("roi")
            rois = [roi for roi in state.rois if roi.key in own and own[roi.key].visible]
            limits = overlays.colour_limits(self._boxes[name][1], name, state.fits.values(), rois)
            if limits != self._limits[name] or layer.contrast_limits_range[1] <= limits[1]:
                layer.contrast_limits_range = (limits[0], 4 * limits[1])
                layer.contrast_limits = self._limits[name] = limits

    def _added(self, key: Any, layer: Any) -> None:
        if key[0] == "roi":
            layer.events.visible.connect(self._follow_rois)
            self._follow_rois()
        elif key[0] == "map":
            layer.events.visible.connect(self._ticked)

    def _ticked(self, event: Any) -> None:
        """In napari's list. A hidden map may be waiting to catch up with the fit."""
        for name, layer in self._group.of_role("map").items():
            if layer is event.source and layer.visible and name != self._state.overlay:
                self._update(name)


def colormap_of(shown: overlays.Overlay) -> Any:
    if isinstance(shown.colour_map, str):
        return shown.colour_map
    controls = np.linspace(0, 1, len(shown.colour_map) + 1)
    return Colormap(shown.colour_map, name=shown.title, controls=controls, interpolation="zero")
