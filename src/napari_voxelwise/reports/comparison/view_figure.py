"""What the viewer shows, drawn again at print resolution."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, floor, log, log10
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_voxelwise.display import LETTERS
from napari_voxelwise.geometry import Array
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports.comparison import figures
from napari_voxelwise.reports.comparison.map_grid import outline, roi_colours
from napari_voxelwise.reports.view import Panel, Picture, View

# In inches: a page's width, the most for one panel, and the most for a figure of many slices.
PAGE, LARGEST_PANEL, WIDEST, GAP = 7.2, 4.8, 15, 0.03
FRAME_PIXELS = 768  # along the longer side of a frame


def view_figure(view: View) -> Figure:
    """The panels side by side, for each slice, over a legend of the ROIs."""
    count, tall = len(view.panels), float(np.divide(*np.ptp(view.box, axis=1)))

    def misshapen(side_by_side: int) -> float:
        return abs(log(ceil(len(view.slices) / side_by_side) * tall / (side_by_side * count)))

    columns = count * min(range(1, len(view.slices) + 1), key=misshapen)
    rows = ceil(len(view.slices) * count / columns)
    width = max(min(PAGE / columns, LARGEST_PANEL), min(PAGE / 3, WIDEST / columns))
    labelled: dict[str, str | None] = {
        roi.name: colour
        for panel in view.panels
        for roi, colour in zip(panel.rois, roi_colours(panel.rois), strict=True)
        if any(view.plane(roi, index).any() for index in view.slices)
    }
    legend_columns = figures.legend_columns(labelled, width * columns)
    footer = figures.legend_height(labelled, legend_columns) if labelled else 0
    height = (width - GAP) * tall + GAP
    figure = Figure(figsize=(width * columns, height * rows + footer))
    for place in range(len(view.slices) * count):
        row, column = divmod(place, columns)
        corner = column * width + GAP / 2, footer + (rows - 1 - row) * height + GAP / 2
        axes = figures.add_axes(figure, *corner, width - GAP, height - GAP)
        _draw(view, axes, view.panels[place % count], view.slices[place // count], width)
    figures.add_legend(figure, labelled, legend_columns)
    return figure


def view_frames(view: View, progress: Progress = silent) -> tuple[Iterator[Array], Array]:
    """Every whole slice of the last panel as (rows, columns, 3) bytes, and their affine.

    That takes (column, row, slice) to the patient's millimetres.
    """
    sides, (across, down, along) = np.ptp(view.whole, axis=1), view.axes
    pixels = np.rint(sides / sides.max() * FRAME_PIXELS).clip(1)
    to_display, count = np.diag([0.0, 0, 0, 1]), view.grid.shape[across]
    to_display[[along, down, across], range(3)] = (
        *(sides / pixels)[::-1],
        view.grid.scale[across],
    )
    to_display[[down, along], 3] = view.whole[:, 0] + sides / pixels / 2

    def draw() -> Iterator[Array]:
        whole, dpi = replace(view, box=view.whole), 128  # which divides pixels exactly
        for index in range(count):
            progress(index / count, "Drawing the slices")
            figure = Figure(figsize=tuple(pixels[::-1] / dpi), dpi=dpi, facecolor="black")
            _draw(whole, figure.add_axes((0, 0, 1, 1)), view.panels[-1], index, pixels[1] / dpi)
            canvas: Any = FigureCanvasAgg(figure)
            canvas.draw()
            yield np.asarray(canvas.buffer_rgba())[..., :3].copy()

    return draw(), view.grid.to_patient @ to_display


def _draw(view: View, axes: Axes, panel: Panel, index: int, inches: float) -> None:

    across, down, along = view.axes
    for picture in panel.pictures:
        _draw_picture(axes, picture, view.axes, index * view.grid.scale[across])
    for roi, colour in zip(panel.rois, roi_colours(panel.rois), strict=True):
        ends = outline(view.plane(roi, index)) * [view.grid.scale[a] for a in (along, down)]
        lines = LineCollection(list(ends), colors=colour, linewidths=0.8, capstyle="projecting")
        axes.add_collection(lines)
    axes.set(xlim=view.box[1], ylim=view.box[0, ::-1], xticks=[], yticks=[], facecolor="black")
    axes.spines[:].set_visible(False)
    room = max(round(figures.LETTERS_PER_INCH * 0.9 * inches), 8)
    title = "\n".join(textwrap.fill(line, room) for line in panel.title.splitlines())
    figures.write_on(axes, 0.02, 0.985, title, ha="left", va="top")
    count = view.grid.shape[across]
    figures.write_on(axes, 0.02, 0.015, f"Slice {index + 1} of {count}", ha="left", va="bottom")
    if view.oriented:
        left, right = (LETTERS[along][end] for end in np.argsort(view.box[1]))
        figures.write_on(axes, 0.02, 0.5, left, ha="left")
        figures.write_on(axes, 0.98, 0.5, right, ha="right")
    _draw_scale_bar(axes, float(np.ptp(view.box[1])))


def _draw_picture(axes: Axes, picture: Picture, order: Sequence[int], place: float) -> None:

    slices = picture.data.transpose(order)
    origin, scale = (np.array(each)[list(order)] for each in (picture.origin, picture.scale))
    if not 0 <= (index := round((place - origin[0]) / scale[0])) < len(slices):
        return
    top, left = origin[1:] - scale[1:] / 2
    bottom, right = origin[1:] + scale[1:] * (np.array(slices.shape[1:]) - 0.5)
    image = axes.imshow(
        slices[index].astype(np.float32),
        ListedColormap(picture.colours),
        PowerNorm(picture.gamma, *picture.limits),
        aspect="auto",
        interpolation="bilinear" if picture.smooth else "nearest",
        interpolation_stage="rgba",
        alpha=picture.opacity,
        extent=(left, right, bottom, top),
    )
    if picture.bar:
        bar = axes.inset_axes((0.935, 0.56, 0.04, 0.3), facecolor="black")
        axes.figure.colorbar(
            image, bar, ticklocation="left", ticks=MaxNLocator(5, steps=[1, 2, 5, 10])
        )
        bar.tick_params(labelsize=figures.FONT, colors="white", length=2, pad=1.5)
        for label in bar.get_yticklabels():
            label.set_bbox({"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 0.5})


def _draw_scale_bar(axes: Axes, width: float) -> None:
    """Of a round length, at most a third of the `width` in mm."""

    power = 10 ** floor(log10(width / 3))
    length = max(each * power for each in (1, 2, 5) if each * power <= width / 3)
    ends = 0.96 - length / width, 0.96
    style: dict[str, Any] = {"transform": axes.transAxes, "solid_capstyle": "butt"}
    for colour, thickness in (("black", 3), ("white", 1.5)):
        axes.plot(ends, (0.025, 0.025), color=colour, linewidth=thickness, **style)
    figures.write_on(axes, sum(ends) / 2, 0.04, f"{length:g} mm", va="bottom")
