"""The words on the canvas: orientation, b-value, and what the colours are."""

from typing import Any

from napari.components.overlays import TextOverlay
from qtpy.QtCore import QObject

from napari_voxelwise.gui.fitting.layers import SeriesLayers, map_title
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.fitting.user_layers import UNKNOWN_ORIENTATION
from napari_voxelwise.gui.letters import OrientationLetters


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
        state.opened.connect(self._show_letters)
        for signal in (state.series_changed, state.display_changed, state.stale_changed):
            signal.connect(self.update)
        layers.visibility_changed.connect(self.update)
        viewer.dims.events.point.connect(self.update)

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
