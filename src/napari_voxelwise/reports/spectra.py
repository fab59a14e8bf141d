"""A spectrum, and a slice of a case, as matplotlib figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from napari_voxelwise.display import LETTERS, DisplayGrid
from napari_voxelwise.formats.scores import COLOURS, describe
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.backdrop import LINES
from napari_voxelwise.mrsi.display import CURVE_COLOURS, MARKS, Overlay, Trace, View
from napari_voxelwise.mrsi.metabolites import PPM

FONT = 8
Layer = tuple[Array, DisplayGrid]


def spectrum_figure(trace: Trace, view: View, title: str) -> Figure:
    figure = Figure((6.8, 3.2), layout="constrained")
    axes = figure.add_subplot()
    axes.axhspan(-2 * trace.noise, 2 * trace.noise, color="#e4e4e4", label="noise ±2 SD")
    axes.plot(trace.x, trace.data, color="black", linewidth=0.9, label=view.value)
    for (name, values), colour in zip(trace.extras.items(), CURVE_COLOURS, strict=False):
        axes.plot(trace.x, values, color=colour, linewidth=0.9, label=name)
    low, high = trace.limits
    axes.set_ylim(low - 0.04 * (high - low), high + 0.12 * (high - low) or 1)
    axes.margins(x=0)
    if view is not View.FID:
        axes.invert_xaxis()
        for name, label in MARKS.items():
            if trace.x[0] < PPM[name] < trace.x[-1]:
                axes.axvline(PPM[name], color="#999999", linewidth=0.5, linestyle=":")
                at_top: dict[str, Any] = {
                    "transform": axes.get_xaxis_transform(),
                    "ha": "center",
                    "va": "top",
                }
                axes.text(PPM[name], 1, label, fontsize=FONT, **at_top)
    axes.set_xlabel("Time (ms)" if view is View.FID else "Chemical shift (ppm)", fontsize=FONT)
    axes.set_ylabel("Signal (arbitrary units)", fontsize=FONT)
    axes.set_title(title, fontsize=FONT, parse_math=False, wrap=True)
    axes.tick_params(labelsize=FONT)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", fontsize=FONT, frameon=False)
    return figure


def slice_figure(
    image: Image,
    grid: DisplayGrid,
    level: float,
    overlay: Overlay | None,
    scores: Overlay | None,
    lines: Mapping[str, Layer],
    title: str,
) -> Figure:
    """The slice at `level`, in mm along `grid`'s slice axis, oriented as in the viewer.

    `image` runs from 0 to 1. `lines` are by their keys in `LINES`: runs in their grids' voxels.
    """
    figure = Figure((6.8, 5.6), layout="constrained")
    axes, (across, down, right) = figure.add_subplot(facecolor="black"), grid.order()

    def place(own: DisplayGrid) -> tuple[Array, int]:
        """Where a grid's first voxel lies, and which of its slices is at `level`."""
        origin = np.array(own.placement(3, grid)["translate"])
        return origin, round((level - origin[across]) / own.scale[across])

    def show(data: Array, own: DisplayGrid, **style: Any) -> Any:
        origin, index = place(own)
        low = origin - np.divide(own.scale, 2)
        high = low + np.multiply(own.shape, own.scale)
        plane = own.to_display(data).take(index, across, mode="clip")
        extent = low[right], high[right], high[down], low[down]
        return axes.imshow(plane, extent=extent, **style)

    style: dict[str, Any]
    fine = DisplayGrid(image.data.shape, image.affine)
    show(image.data, fine, cmap="gray", vmin=0, vmax=1, interpolation="bilinear")
    if overlay and overlay.limits:
        scale = [COLOURS[score] for score in range(1, 6)]
        colours = LinearSegmentedColormap.from_list("", scale) if overlay.like_scores else "viridis"
        low, high = overlay.limits
        style = {"cmap": colours, "vmin": low, "vmax": high, "interpolation": "nearest"}
        bar = figure.colorbar(show(overlay.values, grid, alpha=0.6, **style), shrink=0.7)
        bar.set_label(overlay.title, fontsize=FONT, parse_math=False)
        bar.ax.tick_params(labelsize=FONT)
    if scores and scores.values.any():
        palette = ListedColormap(list(COLOURS.values()))
        style = {"cmap": palette, "vmin": 0.5, "vmax": 7.5, "interpolation": "nearest"}
        show(np.where(scores.values, scores.values, np.nan), grid, alpha=0.7, **style)
        marks = [Patch(color=colour, label=describe(value)) for value, colour in COLOURS.items()]
        figure.legend(handles=marks, loc="outside lower center", ncols=4, fontsize=FONT)
        title += f"; scores by {scores.title}"
    for role, (runs, own) in lines.items():
        (origin, index), (_, colour, width, opacity) = place(own), LINES[role]
        ends = origin + runs[runs[:, 0, across].round() == index].cumsum(axis=1) * own.scale
        style = {"colors": colour, "linewidths": 2.2 * width, "alpha": opacity, "capstyle": "round"}
        axes.add_collection(LineCollection(list(ends[..., [right, down]]), **style))
    span = np.multiply(grid.shape, grid.scale) - np.divide(grid.scale, 2)
    start = -np.divide(grid.scale, 2)
    axes.set(xlim=(start[right] - 7, span[right] + 7), ylim=(span[down] + 7, start[down] - 7))
    edges = (0.5, 0.975), (0.5, 0.02), (0.02, 0.5), (0.98, 0.5)
    for letter, at in zip(LETTERS[down] + LETTERS[right], edges, strict=True):
        axes.text(*at, letter, color="white", ha="center", va="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=FONT, parse_math=False, wrap=True)
    return figure
