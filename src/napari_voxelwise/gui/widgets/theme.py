"""The colours of napari's theme, for plots and for what is painted directly."""

from dataclasses import dataclass
from typing import Any

from napari.utils.theme import get_theme


@dataclass(frozen=True)
class Colours:
    """#rrggbb each. `faint` suits guides and grids; `accent` stands out on `background`."""

    background: str
    text: str
    faint: str
    accent: str


def colours(viewer: Any) -> Colours:
    """The viewer's present colours. They change when `viewer.events.theme` fires."""
    theme = get_theme(viewer.theme)
    background, text, faint = (
        "#{:02x}{:02x}{:02x}".format(*colour.as_rgb_tuple(alpha=False))
        for colour in (theme.background, theme.text, theme.secondary)
    )
    return Colours(background, text, faint, "#56b4e9" if theme.type == "dark" else "#0072b2")


def style_plot(plot: Any, palette: Colours) -> None:
    """Colour a `pyqtgraph.PlotWidget`'s background and axes, without pyqtgraph's global options."""
    plot.setBackground(palette.background)
    for side in ("left", "bottom", "right", "top"):
        axis = plot.getPlotItem().getAxis(side)
        axis.setPen(palette.faint)
        axis.setTextPen(palette.text)
