"""The figures of the agreement report. Readers' names are never parsed as mathematics."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image, ImageColor

from napari_voxelwise.formats.scores import CODES, COLOURS, WORDS, describe, whole_scores
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import Agreement, Ratings
from napari_voxelwise.mrsi.agreement.accuracy import ReaderAccuracy
from napari_voxelwise.mrsi.agreement.measures import Group, scaling

WIDTH = 6.8  # inches
FONT = 8
LINE_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#6b6b6b",
    "#b8ab00",
)
SCALE = {score: f"{score} {WORDS[score]}" for score in range(1, 6)}


def roc_curves(readers: Sequence[ReaderAccuracy]) -> Figure:
    """A dot marks where each reader calls 4 and 5 tumour."""
    figure, axes = _axes(max(3.9, 0.3 * len(readers)), left=0.09, right=0.56)
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8)
    marks, names = [], []
    for index, each in enumerate(readers):
        auc, sensitivity, specificity = (interval.value for interval in each.performance)
        colour, line = LINE_COLOURS[index % 8], ("-", "--", ":", "-.")[index // 8 % 4]
        marks += axes.plot(*each.curve, line, color=colour, linewidth=1.3, clip_on=False)
        axes.plot(1 - specificity, sensitivity, "o", color=colour, markersize=5, clip_on=False)
        names.append(f"{auc:.3f}  {each.reader}")
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02), aspect="equal")
    axes.set_xlabel("1 − specificity", fontsize=FONT)
    axes.set_ylabel("Sensitivity", fontsize=FONT)
    _legend(axes, marks, names, title="AUC and reader")
    return figure


def reader_map(agreement: Agreement) -> Figure:
    """Multidimensional scaling. Readers that nearly coincide share one label."""
    points, share = scaling(agreement.distances)
    figure, axes = _axes(max(3.6, 0.19 * len(points)), left=0.09, right=0.62)
    marks = [
        axes.plot(
            *point, "os^D"[index // 8], color=LINE_COLOURS[index % 8], markersize=9, alpha=0.8
        )[0]
        for index, point in enumerate(points)
    ]
    nearby = np.linalg.norm(points[:, None] - points, axis=2) <= 0.05 * np.ptp(points, axis=0).max()
    first = nearby.argmax(1)
    for index in np.unique(first):
        numbers = ", ".join(map(str, np.flatnonzero(first == index) + 1))
        axes.annotate(
            numbers,
            tuple(points[index]),
            (0, 7),
            textcoords="offset points",
            ha="center",
            fontsize=FONT,
        )
    axes.set_aspect("equal", "datalim")
    axes.margins(0.15)
    axes.set_xlabel(f"1 − tau; the plane holds {share:.0%} of the variance", fontsize=FONT)
    _legend(axes, marks, [f"{n}  {name}" for n, name in enumerate(agreement.varied, 1)])
    return figure


def linkage_tree(agreement: Agreement) -> Figure:
    figure, axes = _tree(agreement, agreement.tree)
    axes.set_xlabel("1 − tau at which readers join", fontsize=FONT)
    return figure


def consensus_tree(agreement: Agreement) -> Figure:
    depth: dict[Group, float] = {}
    for group in [*agreement.consensus, frozenset(range(len(agreement.varied)))]:
        depth[group] = 1 + max((depth[inner] for inner in depth if inner < group), default=0)
    figure, axes = _tree(agreement, depth)
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    return figure


def box_plots(values: Mapping[str, Array], reference: Array, name: str, ratio: bool) -> Figure:
    """A box for each of `values` (n,) within each score of `reference` (n,), which is `name`."""
    figure, axes = _axes(max(3.3, 0.19 * len(values)), left=0.1 if ratio else 0.2, right=0.72)
    classes, step = whole_scores(reference), 0.8 / len(values)
    marks = []
    for index, row in enumerate(values.values()):
        samples = {
            score - 0.4 + (index + 0.5) * step: row[(classes == score) & np.isfinite(row)]
            for score in SCALE
        }
        marks.append(_boxes(axes, samples, 0.4 * step, LINE_COLOURS[index % 8]))
    axes.set_xticks(list(SCALE), [textwrap.fill(words, 11) for words in SCALE.values()])
    axes.set_xlim(0.5, 5.5)
    axes.set_xlabel(_short(name), fontsize=FONT, parse_math=False)
    if ratio:
        ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20]
        axes.set_yscale("log")
        axes.minorticks_off()
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_ylim(0.05, 40)
        axes.set_ylabel("CC/C", fontsize=FONT)
    else:
        axes.set_yticks(list(SCALE), list(SCALE.values()))
        axes.set_ylim(0.7, 5.3)
    _legend(axes, marks, list(values))
    return figure


def _boxes(axes: Axes, samples: Mapping[float, Array], half: float, colour: str) -> PolyCollection:
    """Tukey's boxes as two collections; `Axes.boxplot` makes seven artists for each box."""
    boxes, lines, widths, outliers = [], [], [], []
    for x, sample in samples.items():
        if not sample.size:
            continue
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
        within = (sample >= low - 1.5 * (high - low)) & (sample <= high + 1.5 * (high - low))
        boxes.append([(x - half, low), (x + half, low), (x + half, high), (x - half, high)])
        lines.append([(x, sample[within].min()), (x, sample[within].max())])
        lines.append([(x - half, median), (x + half, median)])
        widths += [0.8, 3]
        outliers += [(x, value) for value in np.unique(sample[~within].round(2))]
    filled = PolyCollection(boxes, facecolors=colour, edgecolors=colour, alpha=0.45)
    axes.add_collection(filled, autolim=False)
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=widths), autolim=False)
    axes.plot(*np.reshape(outliers, (-1, 2)).T, ".", color=colour, markersize=2.5)
    return filled


def _tree(agreement: Agreement, heights: Mapping[Group, float]) -> tuple[Figure, Axes]:
    """Nested groups, inner ones first, with the support of each at its fork."""
    count = len(agreement.varied)
    figure, axes = _axes(0.8 + 0.34 * count, left=0.32, right=0.97)
    leaves = [frozenset([reader]) for reader in range(count)]
    order = sorted(
        range(count), key=lambda reader: [min(g) for g in [*leaves, *heights][::-1] if reader in g]
    )
    tips = {leaves[reader]: (0.0, float(row)) for row, reader in enumerate(order)}
    lines = []
    for group, height in heights.items():
        joined = [tips.pop(inner) for inner in list(tips) if inner < group]
        rows = [row for _, row in joined]
        lines += [[tip, (height, tip[1])] for tip in joined]
        lines.append([(height, min(rows)), (height, max(rows))])
        tips[group] = height, (min(rows) + max(rows)) / 2
        if len(group) < count:
            shares = (f"{100 * b.support.get(group, 0):.0f}" for b in agreement.bootstraps.values())
            axes.text(*tips[group], f" {'/'.join(shares)}", va="bottom", fontsize=FONT - 1)
    axes.add_collection(LineCollection(lines, colors=LINE_COLOURS[0]), autolim=False)
    axes.set_xlim(0, 1.12 * max(heights.values()) or 1)
    axes.set_ylim(count - 0.5, -0.5)
    axes.set_yticks(range(count), [_short(agreement.varied[r]) for r in order], parse_math=False)
    axes.spines["left"].set_visible(False)
    return figure, axes


def _axes(height: float, left: float, right: float) -> tuple[Figure, Axes]:
    """Fixed margins: automatic layout would draw every figure twice."""
    figure = Figure((WIDTH, height))
    bottom = 0.62 / height
    axes = figure.add_axes((left, bottom, right - left, 1 - bottom - 0.08 / height))
    axes.tick_params(labelsize=FONT)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(axes: Axes, marks: Sequence[Artist], names: list[str], title: str = "") -> None:
    legend = axes.legend(
        marks,
        [_short(name, 26) for name in names],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        fontsize=FONT,
        frameon=False,
        title=title,
        title_fontsize=FONT,
        alignment="left",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _short(name: str, width: int = 32) -> str:
    return textwrap.fill(name, width, max_lines=2, placeholder="…")


# Readers' score maps as pictures: a strip of slices for each reader of a case.

STRIP_WIDTH = 760  # pixels
LARGEST_GRID = 128
MOST_CASES = 100
UNSCORED, GAP = "#f0f0f0", "#ffffff"
PALETTE = [UNSCORED, *(COLOURS[value] for value in CODES), GAP]


def case_mosaics(ratings: Ratings, readers: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """Planes of `PALETTE` indices by case and reader, cropped to what any of `readers` read."""
    codes = np.nan_to_num(whole_scores(np.array(list(readers.values()))))
    read = codes.any(0)
    strips = {}
    for index, case in enumerate(ratings.cases[:MOST_CASES]):
        here = read & (ratings.voxels[:, 0] == index)
        voxels = ratings.voxels[here, 1:]
        if not len(voxels) or np.ptp(voxels, axis=0).max() >= LARGEST_GRID:
            continue
        voxels = voxels - voxels.min(0)
        volumes = np.zeros((*(voxels.max(0) + 1), len(readers)), np.uint8)
        volumes[tuple(voxels.T)] = codes[:, here].T
        volumes = _slices_first(volumes, ratings.affines.get(case))
        strips[case] = {
            name: _mosaic(volumes[..., k])
            for k, name in enumerate(readers)
            if volumes[..., k].any()
        }
    return strips


def _slices_first(volumes: Array, affine: Array | None) -> Array:
    """(slice, row, column, reader): radiological if the affine is known, else (z, y, x)."""
    if affine is None:
        return volumes.transpose(2, 1, 0, 3)
    from nibabel import orientations

    change = orientations.ornt_transform(
        orientations.io_orientation(affine), orientations.axcodes2ornt("IPL")
    )
    return orientations.apply_orientation(volumes, change)


def _mosaic(slices: Array) -> Array:
    gap = len(PALETTE) - 1
    count, rows, columns = slices.shape
    across = min(count, STRIP_WIDTH // (3 * (columns + 1)))
    padded = np.pad(slices, ((0, -count % across), (0, 1), (0, 1)), constant_values=gap)
    tiles = padded.reshape(-1, across, rows + 1, columns + 1).swapaxes(1, 2)
    return tiles.reshape(-1, across * (columns + 1))


def score_maps(case: str, mosaics: Mapping[str, Array]) -> Figure:
    """One case of `case_mosaics`, with the names and a legend."""
    rows, columns = next(iter(mosaics.values())).shape
    each = min(0.75 * WIDTH * rows / columns, 0.1 * rows)
    height = 0.9 + len(mosaics) * max(each, 0.35)
    figure = Figure((WIDTH, height))
    margins = {"left": 0.24, "right": 0.99, "top": 1 - 0.35 / height, "bottom": 0.55 / height}
    grid = figure.subplots(len(mosaics), squeeze=False, gridspec_kw=margins | {"hspace": 0.05})
    for axes, (name, mosaic) in zip(grid[:, 0], mosaics.items(), strict=True):
        colours = ListedColormap(PALETTE)
        axes.imshow(mosaic, colours, vmin=-0.5, vmax=colours.N - 0.5, interpolation="none")
        axes.set(anchor="W", frame_on=False, xticks=[], yticks=[])
        axes.set_ylabel(
            _short(name, 24), rotation=0, ha="right", va="center", fontsize=FONT, parse_math=False
        )
    figure.suptitle(case, y=1 - 0.1 / height, fontsize=FONT + 2, parse_math=False)
    patches = [Patch(color=colour, label=describe(value)) for value, colour in COLOURS.items()]
    figure.legend(handles=patches, loc="lower center", ncols=4, fontsize=FONT, frameon=False)
    return figure


def mosaic_uri(mosaic: Array) -> str:
    """As a PNG for the page, which a figure for each case would make slow."""
    zoom = min(STRIP_WIDTH // mosaic.shape[1], 8)
    image = Image.fromarray(mosaic.repeat(zoom, 0).repeat(zoom, 1))
    image.putpalette([part for colour in PALETTE for part in ImageColor.getrgb(colour)])
    png = io.BytesIO()
    image.save(png, "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
