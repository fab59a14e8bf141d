"""The shown case as napari layers: T2, scores, grid and the current voxel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Image, Vectors
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.formats.scores import COLOURS
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.viewer.compat import guard_layer_removal, load_units
from napari_voxelwise.gui.viewer.docks import has_series
from napari_voxelwise.gui.viewer.old_layers import DeferredUpdates, insert_quietly
from napari_voxelwise.gui.viewer.overlays import OrientationLetters
from napari_voxelwise.mrsi.display import Backdrop, backdrop

PALETTE = np.vstack([[0, 0, 0, 0], transform_color(list(COLOURS.values())) * 255]).astype(np.uint8)
# Name, colour, width in mm and opacity, from the bottom up.
LINES = {
    "grid": ("Voxel grid", "#7fb2d6", 0.3, 0.55),
    "excited": ("Excited volume", "#ffffff", 0.5, 0.9),
    "gland": ("Gland", "#2fd0a2", 0.5, 0.9),
    "cursor": ("Current voxel", "#ff4fe1", 0.8, 1.0),
}
BORDER = 14.0  # mm in view beyond the grid, both sides together
OFTEN_DRAWN = ("scores", "cursor")
EXAMPLE = "voxelwise example"
STACK = ("t2", "map", "scores", *LINES)


class CaseLayers:
    """Keeps the viewer in step with the state. While blinded, none of these layers exists."""

    def __init__(self, viewer: Any, state: ScoringState) -> None:
        self.viewer, self.state = viewer, state
        self.layers: dict[str, Any] = {}
        guard_layer_removal(viewer)
        self._letters = OrientationLetters(viewer)
        self._shown: tuple[object, Backdrop, DisplayGrid] | None = None
        self._other_scores: tuple[Array, str] | None = None
        self._codes: Array = np.zeros(0)
        self._contrast = 1.0
        self._building: Iterator[bool] | None = None
        self.steps = DeferredUpdates(state, viewer)
        self.updating = False

    def prepare(self) -> None:
        """Do the slow first-time work that needs no case, while the reader types a name."""
        self.steps.prepare(load_units, *self._letters.preparations())

    def refresh(self, gradually: bool = False) -> None:
        """Draw whatever has changed, and put back what the user has deleted.

        `gradually` adds one layer in each turn of the event loop, so that the keys work meanwhile.
        """
        case, grid, item = self.state.case, self.state.grid, self.state.item
        if case is None or grid is None or item is None:
            self.clear()
            return
        missing = any(self.layers.get(r) not in self.viewer.layers for r in STACK if r != "map")
        if self._shown is None or self._shown[0] is not case or (missing and not self._building):
            self._building = self._show_case()
        if gradually and self.steps.busy and self._building:
            return
        while self._building:
            count = len(self.viewer.layers)
            self._build()
            if gradually and self._building and len(self.viewer.layers) > count:
                self.steps.add(self._go_on)
                return
        self._draw_scores()
        marked = self.state.region
        if marked is None:
            marked = np.zeros(case.shape, bool)
            marked[item.voxel] = True
        self._lines("cursor", edges(grid.to_display(marked), grid.slice_axis), grid)

    def follow(self) -> None:
        """Turn to the current voxel's slice."""
        grid, item = self.state.grid, self.state.item
        if grid is not None and item is not None and self._shown:
            axis = self.viewer.dims.ndim - 3 + grid.slice_axis
            self.viewer.dims.set_point(axis, grid.position(item.voxel)[grid.slice_axis])

    def clear(self) -> None:
        self._building = None
        self.steps.clear()
        if self._shown is None:
            return
        self._shown = self._other_scores = None
        if not has_series(self.viewer):
            self._letters.set_visible(False)
        # Otherwise napari collects all garbage after each layer.
        with self.viewer.layers.batched_update():
            self.viewer.layers.selection.clear()
            for role in list(self.layers):
                self._remove(role)

    def remove_example(self) -> None:
        """The picture that napari's sample menu put up while the study was being made."""
        for layer in [each for each in self.viewer.layers if EXAMPLE in each.metadata]:
            self.viewer.layers.remove(layer)

    def set_contrast(self, contrast: float) -> None:
        self._contrast = contrast
        if self._shown:
            _, behind, fine = self._shown
            self.layers["t2"].data = fine.to_display(behind.with_contrast(contrast))

    def show_scores(self, codes: Array | None, name: str = "") -> None:
        """Another reader's `CODES` (x, y, z) of the shown case; None returns to the reading's."""
        self.refresh()
        self._other_scores = None if codes is None or not self._shown else (codes, name)
        self.refresh()

    def show_map(self, name: str, data: Array, colormap: Any, limits: tuple[float, float]) -> None:
        """Overlay a float (x, y, z) map of the shown case. NaN is transparent."""
        self.refresh()
        if self.state.grid is None:
            return
        shown = self.state.grid.to_display(data.astype(np.float32))
        added = self.layers.get("map") not in self.viewer.layers
        layer = self._put("map", Image, shown, self.state.grid, contrast_limits=limits, opacity=0.6)
        layer.name, layer.colormap = name, colormap
        layer.contrast_limits_range = layer.contrast_limits = limits
        layer.colorbar.visible = True
        if added:
            self.viewer.layers.selection.active = layer  # for its contrast slider

    def clear_map(self) -> None:
        self._remove("map")

    def _go_on(self) -> None:
        self.refresh(gradually=True)

    def _build(self) -> None:
        building, self._building = self._building, None
        self.updating = True  # new layers move the slider, which is not the user's doing
        try:
            if building and next(building, False):
                self._building = building
            self.follow()
        finally:
            self.updating = False

    def _show_case(self) -> Iterator[bool]:
        """Pauses after each layer."""
        study, case, grid = self.state.study, self.state.case, self.state.grid
        assert study is not None
        assert case is not None
        assert grid is not None
        t2 = study.t2(case.name)
        behind = backdrop(case, t2)
        fine = DisplayGrid(behind.image.data.shape, behind.image.affine)
        if self._shown is None or self._shown[0] is not case:
            self._other_scores = None
            self.clear_map()
        self._shown, self._codes = (case, behind, fine), np.zeros(0)
        image = fine.to_display(behind.with_contrast(self._contrast))
        layer = self._put("t2", Image, image, fine, contrast_limits=(0, 1))
        layer.name = f"{case.name} {'T2' if t2 else '(no T2)'}"
        layer.interpolation2d = "linear"
        self._frame(grid, fine)
        yield True
        self._draw_scores()
        yield True
        self._lines("grid", grid_lines(grid.shape, grid.slice_axis), grid)
        yield True
        for role, mask in (("excited", behind.excited), ("gland", behind.gland)):
            found = None if mask is None else edges(fine.to_display(mask), grid.slice_axis)
            self._lines(role, found, fine)
            yield True
        self._lines("cursor", None, grid)
        yield True
        if self.layers["scores"] in self.viewer.layers:
            self.viewer.layers.selection.active = self.layers["scores"]
        self.viewer.help = ""  # it would offer the key 2 for transforming the layer
        self._frame(grid, fine)  # again, now that the slider has taken its room

    def _frame(self, grid: DisplayGrid, fine: DisplayGrid) -> None:
        self.viewer.dims.ndisplay = 2
        self.viewer.dims.order = grid.order(self.viewer.dims.ndim)
        self._letters.set_visible(True)
        self.viewer.reset_view(margin=0)
        # Fill the canvas with the grid, not with the margin around it.
        plane = list(grid.order()[1:])
        spans = [np.multiply(each.shape, each.scale)[plane] for each in (fine, grid)]
        self.viewer.scene.camera.zoom *= (spans[0] / (spans[1] + BORDER)).min()

    def _draw_scores(self) -> None:
        case, grid, reading = self.state.case, self.state.grid, self.state.reading
        assert case is not None
        assert grid is not None
        own = reading.score_map(case.name) if reading else np.zeros(case.shape, np.int8)
        codes, name = self._other_scores or (own, reading.reader if reading else "")
        if not np.array_equal(codes, self._codes):
            self._codes = codes.copy()
            self._put("scores", Image, PALETTE[grid.to_display(codes)], grid, rgb=True, opacity=0.7)
        self.layers["scores"].name = f"Scores: {name}" if name else "Scores"

    def _lines(self, role: str, lines: Array | None, grid: DisplayGrid) -> None:
        """`lines` are in `grid`'s pixels, and drawn in the case's, so that widths are alike."""
        name, colour, width, opacity = LINES[role]
        coarse = self.state.grid
        assert coarse is not None
        lines = np.zeros((0, 2, 3)) if lines is None else lines * grid.scale
        lines[:, 0] += self._offset(grid)
        options = {"edge_color": colour, "edge_width": width / min(coarse.scale)}
        options |= {"name": name, "opacity": opacity, "vector_style": "line"}
        self._put(role, Vectors, lines / coarse.scale, coarse, **options)

    def _offset(self, grid: DisplayGrid) -> Array:
        """Where the first pixel of a grid lies that shares its centre with the case's."""
        assert self.state.grid is not None
        coarse, own = ((np.array(g.shape) - 1) * g.scale / 2 for g in (self.state.grid, grid))
        return coarse - own

    def _put(self, role: str, kind: Any, data: Array, grid: DisplayGrid, **options: Any) -> Any:
        """Adding a layer is slow, so one that is there only gets new data."""
        layer: Any = self.layers.get(role)
        offset = self._offset(grid)
        if layer in self.viewer.layers:
            if not np.allclose([*layer.scale, *layer.translate], [*grid.scale, *offset]):
                layer.scale, layer.translate = grid.scale, offset
            if role in OFTEN_DRAWN and layer.data.shape == data.shape:
                # Assigning would make napari work out every slider's range again.
                layer.data[...] = data
                layer.refresh(extent=False, thumbnail=False)
            else:
                layer.data = data
            return layer
        options |= grid.placement() | {"translate": offset, "blending": "translucent_no_depth"}
        layer = self.layers[role] = kind(data, **options)
        above = [self.layers.get(each) for each in STACK[STACK.index(role) + 1 :]]
        places = [at for at, each in enumerate(self.viewer.layers) if each in above]
        insert_quietly(self.viewer, layer, min(places, default=len(self.viewer.layers)))
        return layer

    def _remove(self, role: str) -> None:
        if (layer := self.layers.pop(role, None)) in self.viewer.layers:
            self.viewer.layers.remove(layer)


def grid_lines(shape: tuple[int, ...], across: int) -> Array:
    """The borders of all voxels, as the outlines of alternate rows and columns."""
    whole = np.ones(shape, bool)
    stripes = [np.indices(shape)[axis] % 2 == 1 for axis in range(3) if axis != across]
    return np.concatenate([edges(mask, across) for mask in (whole, *stripes)])
