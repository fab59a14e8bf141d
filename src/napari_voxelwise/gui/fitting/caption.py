"""The words on the canvas: orientation, b-value, and what the colours are."""

import string
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

from napari.components.overlays import TextOverlay
from qtpy.QtCore import QObject

from napari_voxelwise.gui.fitting.layers import SeriesLayers, map_title
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.fitting.user_layers import UNKNOWN_ORIENTATION
from napari_voxelwise.gui.letters import OrientationLetters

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
