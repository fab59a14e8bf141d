"""The shown case as napari layers."""

from collections.abc import Callable
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np
from napari.layers import Image, Vectors
from napari.utils.colormaps import Colormap
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.formats.scores import COLOURS, Item
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.viewer.compat import load_units
from napari_voxelwise.gui.viewer.layers import LayerGroup, SourceGrid, source_of
from napari_voxelwise.gui.viewer.overlays import OrientationLetters
from napari_voxelwise.gui.viewer.painting import glyph_steps
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.mrsi.backdrop import (
    LINES,
    UNDERLAYS,
    Backdrop,
    backdrop,
    grid_lines,
    spectra_lines,
)
from napari_voxelwise.mrsi.display import Overlay, ShownCase

PALETTE = np.vstack([[0, 0, 0, 0], transform_color(list(COLOURS.values())) * 255]).astype(np.uint8)
# The paper's green to red would be lost on colour-blind readers.
LIKE_SCORES = Colormap([COLOURS[score] for score in range(1, 6)], name="no tumour to tumour")
STACK = ("example", "t2", "underlay", "map", "scores", "drawing", *LINES)
# By role: what the layer shows, as a value to compare, and how to draw it.
Parts = dict[str, tuple[object, Callable[[], None]]]
BORDER = 14.0  # mm in view beyond the grid, both sides together


class CaseLayers:
    """Keeps the viewer in step with the state. While blinded, none of these layers exists."""

    def __init__(self, viewer: Any, state: ScoringState, tasks: TaskRunner) -> None:
        self.viewer, self.state, self._tasks = viewer, state, tasks
        self.group = LayerGroup(viewer, STACK, state, self._let_go)
        self.layers = self.group.layers
        self._behind: tuple[ShownCase, Backdrop, DisplayGrid] | None = None
        self._letters = OrientationLetters(viewer)
        self._drawn: dict[str, object] = {}  # by role, what its layer was drawn from
        self._updating = False
        for signal in (state.item_changed, state.display_changed, state.mode_changed):
            signal.connect(self.update)

    @property
    def behind(self) -> tuple[Backdrop, DisplayGrid] | None:
        """The shown case's backdrop and its grid, once they have been made."""
        return self._behind[1:] if self._behind and self._behind[0] is self.state.shown else None

    @property
    def in_sight(self) -> bool:
        """Whether the slider is within the grid. The T2 may have slices beyond it."""
        return self.behind is None or self.group.updates.busy or self._at_slider() is not None

    def prepare(self) -> None:
        """Do the slow first-time work that needs no case, while the reader types a name."""
        captions = glyph_steps(self.viewer, ascii_lowercase, bold=True)
        self.group.updates.prepare(*self._letters.preparations(), *captions)

    def offer_example(self, data: Array, grid: DisplayGrid, name: str) -> Any:
        """Layer data for napari's sample menu. The layer goes when a case is shown."""
        if self.group.take_viewer():
            self._let_go()
            self.group.clear()
        self.group.reference = grid
        return self.group.offer("example", Image, data, SourceGrid(grid), name=name)

    def update(self) -> None:
        """Drawing waits for the next turn of the event loop, so that the spectrum comes first."""
        if self.behind is not None:
            self.group.updates.add(self._draw)
        elif self.state.case is not None:
            self._tasks.refresh(self._resampling, self._resampled)
        elif self._behind is not None or self.state.blinded:
            self.group.clear()
            self._behind, self._drawn = None, {}
            if self.group.has_viewer:
                self._letters.set_visible(False)

    def follow_slider(self, event: object = None) -> None:
        """The current voxel follows the slider: no key may score a voxel that is out of sight."""
        drawn = self.behind is not None and self._drawn.get("frame") is self.state.shown
        item = self._at_slider() if drawn and not self._updating else None
        if item and item != self.state.item:
            self.state.go_to(item)

    def _resampling(self) -> Work | None:
        shown = self.state.shown
        if shown is None or self.state.case is None or self.behind is not None:
            return None

        def work(_: object) -> tuple[ShownCase, Backdrop]:
            load_units()  # or the first layer would
            return shown, backdrop(shown.info, shown.t2, shown.underlays())

        return work

    def _resampled(self, made: tuple[ShownCase, Backdrop] | None) -> None:
        if made and made[0] is self.state.shown:
            self._behind = *made, DisplayGrid(made[1].image.data.shape, made[1].image.affine)
            self.group.updates.add(partial(self.group.add_sliders, 3))
            self.update()

    def _let_go(self) -> bool:
        if self.state.case is not None:
            self.state.set_reading(None)
        return True

    def _at_slider(self) -> Item | None:
        grid, item, dims = self.state.grid, self.state.item, self.viewer.dims
        if grid is None or item is None or dims.ndim < 3:
            return None
        position = list(grid.position(item.voxel))
        position[grid.slice_axis] = dims.point[grid.slice_axis - 3]
        return Item(item.case, *voxel) if (voxel := grid.voxel(position)) else None

    def _draw(self) -> None:
        """Draw what has changed or was deleted. Adding a layer ends the turn, so that keys work."""
        state = self.state
        if self.behind is None:
            return
        if not self.group.take_viewer():
            self._let_go()
            return
        self._updating = True  # layers move the slider, which is not the user's doing
        try:
            parts = self._parts()
            self.group.remove(*(role for role in self.layers if role not in {*parts, "drawing"}))
            for role, (source, draw) in parts.items():
                added = role not in self.layers
                if added or self._drawn.get(role) != source:
                    draw()
                    self._drawn[role] = source
                if added:
                    self.update()
                    break
            self._turn_to_voxel()
            # Lines vanish on bright tissue, and the T2 must not show where nothing was fitted.
            opacity = 0 if "underlay" in parts else 0.55 if "spectra" in parts else 1
            if self._drawn.get("opacity") != (self.layers["t2"], opacity):
                self._drawn["opacity"] = self.layers["t2"], opacity
                self.layers["t2"].opacity = opacity
            if self._drawn.get("frame") is not state.shown:
                self._frame()
                self._drawn["frame"] = None if added else state.shown
        finally:
            self._updating = False

    def _parts(self) -> Parts:
        state = self.state
        shown, grid, item = state.shown, state.grid, state.item
        assert shown and grid and item and self.behind  # noqa: PT018
        (behind, fine), case, self.group.reference = self.behind, shown.info, grid
        marked = state.region
        if marked is None:
            marked = np.zeros(case.shape, bool)
            marked[item.voxel] = True
        source: object = shown, state.contrast
        parts: Parts = {"t2": (source, partial(self._t2, shown, behind, fine))}
        if (name := state.underlay) in behind.underlays:
            title, values = f"{case.name} {UNDERLAYS[name][0]}", behind.underlays[name]
            under = Overlay(title, values, (0, UNDERLAYS[name][2]))
            parts["underlay"] = (shown, name), partial(self._map, "underlay", under, fine)
        if scores := state.scores:
            source = shown, scores.title, scores.values.tobytes()
            parts["scores"] = source, partial(self._scores, scores, grid)
        if state.overlay:
            parts["map"] = state.overlay, partial(self._map, "map", state.overlay, grid)
        parts["grid"] = shown, lambda: self._lines("grid", grid_lines(grid), grid)
        if behind.excited is not None:
            parts["excited"] = shown, partial(self._outline, "excited", behind.excited, fine)
        if case.gland is not None:
            parts["gland"] = case, partial(self._outline, "gland", case.pool, grid)
        if state.spectra_on_image and not state.tool:
            level = grid.position(item.voxel)[grid.slice_axis]
            lines = partial(spectra_lines, shown, grid, item.voxel)
            parts["spectra"] = (case, level), lambda: self._lines("spectra", lines(), grid)
        parts["cursor"] = (shown, marked.tobytes()), partial(self._outline, "cursor", marked, grid)
        return parts

    def _turn_to_voxel(self) -> None:
        """To the T2's slice nearest to the voxel's middle, unless one within it is shown."""
        grid, item, dims = self.state.grid, self.state.item, self.viewer.dims
        if grid and item and self._at_slider() != item:
            axis, t2 = grid.slice_axis, self.layers["t2"]
            nearest = t2.data_to_world(np.rint(t2.world_to_data(grid.position(item.voxel))))
            dims.set_point(dims.ndim - 3 + axis, nearest[axis])

    def _frame(self) -> None:
        """Fill the canvas with the grid, not with the margin around it."""
        assert self.state.grid and self.behind  # noqa: PT018
        viewer, grid, fine = self.viewer, self.state.grid, self.behind[1]
        viewer.dims.ndisplay, viewer.dims.order = 2, grid.order(viewer.dims.ndim)
        self._letters.set_visible(True)
        viewer.reset_view(margin=0)
        plane = list(grid.order()[1:])
        spans = [np.multiply(each.shape, each.scale)[plane] for each in (fine, grid)]
        viewer.scene.camera.zoom *= (spans[0] / (spans[1] + BORDER)).min()

    def _t2(self, shown: ShownCase, behind: Backdrop, fine: DisplayGrid) -> None:
        image = fine.to_display(behind.with_contrast(self.state.contrast))
        name = f"{shown.info.name} {'T2' if shown.t2 else '(no T2)'}"
        look = {"name": name, "contrast_limits": (0, 1), "interpolation2d": "linear"}
        layer = self._put("t2", Image, image, fine, **look)
        layer.name = name

    def _scores(self, scores: Overlay, grid: DisplayGrid) -> None:
        added, colours = "scores" not in self.layers, PALETTE[grid.to_display(scores.values)]
        layer = self._put("scores", Image, colours, grid, rgb=True, opacity=0.7)
        layer.name = f"Scores: {scores.title}"
        if added:
            self.group.select("scores")  # digits then belong to the reading
            self.viewer.help = ""  # it would offer the key 2 for transforming the layer

    def _map(self, role: str, overlay: Overlay, grid: DisplayGrid) -> None:
        """A map lets the anatomy through. An underlay is grey, and takes the T2's place."""
        added, values = role not in self.layers, grid.to_display(overlay.values.astype(np.float32))
        colours, opacity = LIKE_SCORES if overlay.like_scores else "viridis", 0.6
        if role == "underlay":
            colours, opacity = "gray", 1
        layer = self._put(
            role, Image, values, grid, contrast_limits=overlay.limits, opacity=opacity
        )
        layer.name, layer.colormap = overlay.title, colours
        layer.contrast_limits_range = layer.contrast_limits = overlay.limits
        # A map's shaders, its colour bar's and its caption's each fill a turn when first drawn.
        self.group.updates.add(partial(setattr, layer.colorbar, "visible", True))
        # The layer list cuts long names short, and a reader's label must be seen.
        caption = {"font_size": 7, "box": True, "position": "bottom_left", "visible": True}
        self.group.updates.add(partial(layer.name_overlay.update, caption))
        if added and "drawing" not in self.layers:
            self.group.select(role)  # for its contrast slider

    def _outline(self, role: str, mask: Array, grid: DisplayGrid) -> None:
        self._lines(role, edges(grid.to_display(mask), grid.slice_axis), grid)

    def _lines(self, role: str, lines: Array, grid: DisplayGrid) -> None:
        name, colour, millimetres, opacity = LINES[role]
        width = millimetres / min(np.delete(grid.scale, grid.slice_axis))
        options = {"name": name, "edge_color": colour, "opacity": opacity, "vector_style": "line"}
        layer = self._put(role, Vectors, lines, grid, edge_width=width, **options)
        if layer.edge_width != width:
            layer.edge_width = width

    def _put(self, role: str, kind: Any, data: Array, grid: DisplayGrid, **options: Any) -> Any:
        layer = self.layers.get(role)
        source = None if layer is None else source_of(layer)
        if role in ("scores", "cursor", "spectra") and source and source.grid is grid:
            self.group.overwrite(role, data)
            return layer
        options["blending"] = "translucent_no_depth"
        return self.group.put(role, kind, data, SourceGrid(grid), **options)
