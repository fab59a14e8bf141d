"""Saving what is on screen as a picture."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.mrsi.actions.study import Actions
from napari_voxelwise.gui.viewer.layers import source_of
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.mrsi.backdrop import LINES, UNDERLAYS
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from napari_voxelwise.gui.mrsi.spectrum import SpectrumView


class FigureActions(Actions):
    """matplotlib is slow to import, so the worker does that."""

    def save(self, make: Callable[[], "Figure"], name: str) -> None:
        def write(overwrite: bool, progress: Progress) -> None:
            from napari_voxelwise.reports.comparison.figures import save_figure

            save_figure(make(), path, overwrite)

        start = Path(f"{name}.png")
        if chosen := dialogs.save_path(self.view, "Save", "Picture", start, [".png", ".svg"]):
            path = chosen[0]
            self.tasks.write(write, lambda _: self.message.inform(f"Wrote {path.name}."), chosen[1])

    def save_spectrum(self, spectrum: "SpectrumView") -> None:
        def make() -> "Figure":
            from napari_voxelwise.reports.spectra import spectrum_figure

            assert trace is not None
            return spectrum_figure(trace, view, title)

        state, trace = self.state, spectrum.trace()
        assert state.shown and state.item  # noqa: PT018
        parts = [
            f"{self._case_title()}, voxel {state.item.voxel}",
            state.shown.caption(state.item.voxel, blinded=False),
            *spectrum.adjustments_in_words(),
        ]
        view, title = state.view, "; ".join(parts)
        self.save(make, "_".join(map(str, state.item[:4])))

    def save_slice(self) -> None:
        """With the layers that are visible."""

        def make() -> "Figure":
            from napari_voxelwise.reports.spectra import slice_figure

            assert grid is not None
            return slice_figure(image, grid, level, overlay, scores, lines, title)

        state, grid, title = self.state, self.state.grid, self._case_title()
        if self.layers.behind is None or grid is None:
            return
        visible = {role: layer for role, layer in self.layers.layers.items() if layer.visible}
        behind, level = self.layers.behind[0], self.layers.viewer.dims.point[grid.slice_axis - 3]
        brightness = self.layers.layers["t2"].opacity if "t2" in visible else 0
        image = Image(brightness * behind.with_contrast(state.contrast), behind.image.affine)
        if "underlay" in visible:
            words, _, white = UNDERLAYS[state.underlay]
            image = Image(np.nan_to_num(behind.underlays[state.underlay]) / white, image.affine)
            title += f"; {words} from 0, black, to {white:g}, white"
        overlay = state.overlay if "map" in visible else None
        scores = state.scores if "scores" in visible else None
        lines = {
            role: (visible[role].data.copy(), source.grid)
            for role in LINES
            if role in visible and (source := source_of(visible[role]))
        }
        self.save(make, f"{state.item.case if state.item else ''}_slice")

    def _case_title(self) -> str:
        case = self.state.case
        return case.name + " (simulated)" * case.simulated if case else ""
