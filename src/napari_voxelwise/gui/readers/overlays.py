"""The Maps tab's choices, drawn over the T2 and over the spectrum."""

from typing import TYPE_CHECKING

from napari.utils.colormaps import Colormap

from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import COLOURS
from napari_voxelwise.gui.readers.maps import MapsPage
from napari_voxelwise.mrsi.readers.describing import limits_of

if TYPE_CHECKING:
    from napari_voxelwise.gui.scoring.widget import ScoringWidget

# The paper's green to red would be lost on colour-blind readers.
LIKE_SCORES = Colormap([COLOURS[score] for score in range(1, 6)], name="no tumour to tumour")


class Overlays:
    def __init__(self, widget: "ScoringWidget", page: MapsPage) -> None:
        self._widget, self._page = widget, page
        self._signals: tuple[mrsi.Case, object] | None = None
        self._covering_scores = False

    def draw_map(self) -> None:
        """A map stays while the user scores; another reader's scores would hide the user's own."""
        page, layers = self._page, self._widget.layers
        name, reader = page.overlay.value if page.maps else None, page.reader.currentText()
        if name is None or name == "score":
            layers.clear_map()
        else:
            colours = LIKE_SCORES if name == "probability" else "viridis"
            title = f"{page.overlay.currentText()}: {reader}"
            layers.show_map(title, page.maps[name], colours, limits_of(name, page.maps[name]))
            # The layer list cuts long names short, and a reader's label must be seen.
            caption = layers.layers["map"].name_overlay
            caption.font_size, caption.box, caption.position = 7, True, "bottom_left"
            caption.visible = True
        if name is not None and page.isVisible():
            # The user's own scores give way, since two sets of colours would mix.
            shown = name == "score"
            layers.show_scores(page.maps["score"] * shown, reader if shown else "hidden")
            self._covering_scores = True
        elif self._covering_scores:
            layers.show_scores(None)
            self._covering_scores = False

    def draw_fit(self) -> None:
        page, state = self._page, self._widget.state
        if not (state.study and state.case and state.item):
            self._signals = None
            return
        run = state.study.runs().get(page.reader.value[0]) if "ratio" in page.maps else None
        if run is None or "fits" not in run.settings or not page.show_fit.isChecked():
            self._widget.spectrum.show_curves({})
            return
        if self._signals is None or self._signals[1] is not state.case:
            self._signals = state.study.case(state.case.name), state.case
        record = run.settings["fits"][state.case.name]
        fit = mrsi.fit_voxel(self._signals[0], state.item.voxel, run.settings["method"], record)
        shown = (fit.ppm >= 0) & (fit.ppm <= 5)
        # The residual is drawn below the rest, where it hides no peak.
        among_peaks = (fit.ppm > 2.3) & (fit.ppm < 3.6)
        drop = fit.residual[among_peaks].real.max() - fit.data[among_peaks].real.min()
        curves = {"fit": fit.fit, **fit.components, "residual": fit.residual - drop}
        self._widget.spectrum.show_curves(
            {name: (fit.ppm[shown], values[shown]) for name, values in curves.items()},
            (fit.ppm[shown], fit.data[shown]),
        )
