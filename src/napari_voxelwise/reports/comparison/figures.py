"""Charts and grids of maps as matplotlib figures. No text is ever parsed as mathematics."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from napari_voxelwise.display import LETTERS, DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import PathLike, atomic_path
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.reports.colours import white_level
from napari_voxelwise.reports.comparison.charts import Chart, log_ticks
from napari_voxelwise.reports.comparison.map_grid import MapGrid, outline, roi_colours

SUFFIXES = (".png", ".svg")
FONT = 8
# Of text in that font; the line's height is in inches.
LETTERS_PER_INCH, LINE = 16, 0.13
TEXT: dict[str, Any] = {"fontsize": FONT, "parse_math": False}
STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.3},
    "dashes": {"linewidth": 0.8, "linestyle": "--"},
    "points": {"linestyle": "", "marker": "o", "markersize": 3},
    "cloud": {"linestyle": "", "marker": ".", "markersize": 4, "markeredgewidth": 0, "alpha": 0.6},
}
EDGES = (0.5, 0.94), (0.5, 0.05), (0.035, 0.5), (0.965, 0.5)
LEGEND_COLUMNS = 5


def save_figure(figure: Figure, path: PathLike, overwrite: bool = False) -> None:
    """Write a PNG or an SVG, as the suffix says."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"A figure is saved as {' or '.join(SUFFIXES)}, not {Path(path).name}.")
    with atomic_path(path, overwrite) as partial:
        figure.savefig(partial, dpi=300)


def dismantle(figure: Figure) -> None:
    """Free a figure that has served. Collecting a report's as garbage stalls a window for 0.1 s."""
    for artist in figure.findobj():
        vars(artist).clear()


def chart_figure(rows: Sequence[Sequence[Chart]], width: float = 7.5, height: float = 2) -> Figure:
    """Rows of charts, each `height` inches high, over one legend."""
    labelled = {
        mark.label: mark.colour for row in rows for c in row for mark in c.marks if mark.label
    }
    columns = legend_columns(labelled, width)
    footer = legend_height(labelled, columns)
    figure = Figure(figsize=(width, height * len(rows) + footer))
    for level, row in enumerate(reversed(rows)):
        cell = width / len(row)
        for place, chart in enumerate(row):
            x_title, y_title = (
                textwrap.wrap(title, round(LETTERS_PER_INCH * room), max_lines=3)
                for title, room in ((chart.x_title, cell - 0.3), (chart.y_title, height - 0.3))
            )
            left, below = 0.45 + LINE * len(y_title), 0.29 + LINE * len(x_title)
            box = place * cell + left, footer + level * height + below
            axes = add_axes(figure, *box, cell - left - 0.1, height - below - 0.1)
            _draw_chart(
                axes, replace(chart, x_title="\n".join(x_title), y_title="\n".join(y_title))
            )
    add_legend(figure, labelled, columns)
    return figure


def grid_figure(
    maps: MapGrid,
    grid: DisplayGrid,
    underlay: Array,
    rois: Sequence[Roi],
    index: int,
    axis: int | None = None,
) -> Figure:
    """Slice `index` along a display `axis` (the acquired one by default) of the maps.

    They are drawn over `underlay` (x, y, z), radiologically and to scale.
    """
    axis = grid.slice_axis if axis is None else axis
    down, across = (other for other in range(3) if other != axis)

    def plane(volume: Array) -> Array:
        return np.moveaxis(grid.to_display(volume), axis, 0)[index]

    grey = np.nan_to_num(plane(underlay), posinf=0, neginf=0)
    grey = np.clip(grey / white_level(underlay), 0, 1)
    outlines = [
        (roi.name, colour, list(outline(plane(roi.mask))))
        for roi, colour in zip(rois, roi_colours(rois), strict=True)
        if plane(roi.mask).any()
    ]
    labelled: dict[str, str | None] = {name: colour for name, colour, _ in outlines}
    for column in maps.columns:
        shades = colormaps[column.colour_map]
        labelled |= {label: to_hex(shades(k)) for k, label in enumerate(column.categories)}
    box, aspect = maps.box(grid, axis), grid.scale[down] / grid.scale[across]
    tall = aspect * np.ptp(box[:, 1]) / np.ptp(box[:, 0])
    cell = min(7.05 / len(maps.columns), 3.2)
    height = min(cell * np.clip(tall, 0.5, 1.5), 9 / len(maps.rows))
    key_columns = legend_columns(labelled, cell * len(maps.columns))
    footer = 0.5 + legend_height(labelled, key_columns)
    figure = Figure(
        figsize=(0.48 + cell * len(maps.columns), footer + height * len(maps.rows) + 0.25)
    )
    for place, column in enumerate(maps.columns):
        left = 0.45 + place * cell
        limits = Normalize(column.low * column.factor, column.high * column.factor)
        colouring = ScalarMappable(limits, column.colour_map)
        if not column.categories:
            bar = add_axes(figure, left + 0.1 * cell, footer - 0.12, 0.8 * cell, 0.08)
            figure.colorbar(colouring, bar, orientation="horizontal", ticks=MaxNLocator(4))
            bar.tick_params(labelsize=FONT)
            bar.set_xlabel(column.unit, labelpad=1, **TEXT)
        for level, (label, cells) in enumerate(maps.rows.items()):
            bottom = footer + (len(maps.rows) - 1 - level) * height
            axes = add_axes(figure, left, bottom, cell - 0.03, height - 0.03)
            picture = np.repeat(grey[..., None], 3, axis=2)
            if (volume := cells[place]) is not None:
                values = plane(volume) * column.factor
                known = np.isfinite(values)
                picture[known] = colouring.to_rgba(values[known])[:, :3]
                for _, colour, segments in outlines:
                    axes.add_collection(LineCollection(segments, colors=colour, linewidths=0.7))
            axes.imshow(picture, aspect=aspect, interpolation="nearest")
            axes.set(xlim=box[:, 0], ylim=box[::-1, 1])
            axes.set_axis_off()
            if volume is None:
                write_on(axes, 0.5, 0.5, "not estimated")
            if not level:
                axes.text(0.5, 1.03, column.title, ha="center", transform=axes.transAxes, **TEXT)
            if not place:
                beside: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center"}
                wrapped = textwrap.fill(
                    label, max(round(LETTERS_PER_INCH * height), 8), max_lines=3
                )
                axes.text(-0.03, 0.5, wrapped, transform=axes.transAxes, **beside, **TEXT)
            if not (level or place):
                for letter, spot in zip(LETTERS[down] + LETTERS[across], EDGES, strict=True):
                    write_on(axes, *spot, letter)
    add_legend(figure, labelled, key_columns)
    return figure


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Placed in inches: matplotlib's automatic layouts would double the drawing time."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def _draw_chart(axes: Axes, chart: Chart) -> None:
    for mark in chart.marks:
        axes.plot(mark.x, mark.y, color=mark.colour or "black", **STYLES[mark.style])
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlim=chart.x_range, ylim=chart.y_range)
    if chart.log:
        axes.set_yscale("log")
        ticks = log_ticks(chart.y_range)
        axes.set_yticks(ticks, [f"{value:g}" for value in ticks])
        axes.minorticks_off()
    axes.set_xlabel(chart.x_title, labelpad=2, **TEXT)
    axes.set_ylabel(chart.y_title, labelpad=2, **TEXT)
    axes.tick_params(labelsize=FONT - 1, pad=2)
    axes.spines[["top", "right"]].set_visible(False)


def write_on(axes: Axes, x: float, y: float, text: str, **options: Any) -> None:
    backing = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 0.8}
    centred: dict[str, Any] = {"ha": "center", "va": "center", "transform": axes.transAxes}
    axes.text(x, y, text, color="white", bbox=backing, **centred | options, **TEXT)


def legend_columns(labelled: dict[str, str | None], width: float) -> int:
    longest = min(max(map(len, labelled), default=0), 42)
    return int(np.clip(width // (0.55 + longest / LETTERS_PER_INCH), 1, LEGEND_COLUMNS))


def legend_height(labelled: dict[str, str | None], columns: int) -> float:
    return 0.05 + 0.2 * -(-len(labelled) // columns)


def add_legend(figure: Figure, labelled: dict[str, str | None], columns: int) -> None:
    if labelled:
        keys = [Line2D([], [], color=colour, linewidth=3) for colour in labelled.values()]
        legend = figure.legend(
            keys, ["."] * len(keys), loc="lower center", ncols=columns, fontsize=FONT, frameon=False
        )
        legend.borderaxespad = 0
        # Set afterwards, because matplotlib drops a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labelled, strict=True):
            text.set(text=label if len(label) < 42 else f"{label[:40]}…", parse_math=False)
