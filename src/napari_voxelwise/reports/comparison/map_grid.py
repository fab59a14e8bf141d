"""Grids of maps with one colour scale a column. The viewer and the figures draw the same ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_voxelwise.display import DisplayGrid, edges
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.maps import Maps, named_apart, parameters_of
from napari_voxelwise.ivim.model_choice import ChoiceMap
from napari_voxelwise.ivim.models import Parameter, model_named
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.reports import colours

DIVERGING = "coolwarm"
CATEGORIES, CATEGORY_COUNT = "tab10", 10
TRUTH = "truth"
# More maps are not readable side by side.
MOST_COLUMNS = 5


@dataclass(frozen=True)
class Column:
    """`low` and `high` are in stored units; times `factor` they are in `unit`.

    A map of `categories` numbers them from 1, and has a legend in place of a colour bar.
    """

    title: str
    unit: str
    colour_map: str
    low: float
    high: float
    factor: float = 1
    categories: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class MapGrid:
    """`rows` holds, by label, an (x, y, z) map for each column, or None."""

    columns: list[Column]
    rows: dict[str, list[Array | None]]

    def part(self, columns: Sequence[int]) -> "MapGrid":
        """Some of the columns, and the rows that have a map in any of them."""
        rows = {label: [row[k] for k in columns] for label, row in self.rows.items()}
        kept = {label: row for label, row in rows.items() if any(v is not None for v in row)}
        return MapGrid([self.columns[k] for k in columns], kept)

    def box(self, grid: DisplayGrid, axis: int) -> Array:
        """Two corners (column, row) around the fitted voxels of all slices across a display axis.

        Small ROIs keep some anatomy around them.
        """
        firsts = [
            next((each for each in row if each is not None), None) for row in self.rows.values()
        ]
        shown = [grid.to_display(volume) for volume in firsts if volume is not None]
        seen = np.any([np.isfinite(volume).any(axis=axis) for volume in shown], axis=0)
        fitted = np.argwhere(seen if seen.any() else ~seen)[:, ::-1]
        margin = np.maximum(3, 16 - np.ptp(fitted, axis=0) // 2)
        corners = fitted.min(axis=0) - margin, fitted.max(axis=0) + 1 + margin
        return np.clip(corners, 0, seen.shape[::-1]) - 0.5


def methods_grid(
    fits: Sequence[Maps],
    truth: Mapping[str, Array] | None = None,
    only: Collection[str] | None = None,
) -> MapGrid:
    """Fits by parameters, or `only` some. Any truth is the last row, where the first fit is."""
    fits, parameters = named_apart(fits), parameters_of(fits)
    parameters = {name: parameters[name] for name in parameters if name in (only or parameters)}
    rows = {
        maps.label: [maps[name] if name in maps.parameters else None for name in parameters]
        for maps in fits
    }
    if truth:
        true, fitted = dict(truth), fits[0].mask
        if "f" in true and "Dstar" in true:
            true.setdefault("fDstar", true["f"] * true["Dstar"])
        rows[TRUTH] = [np.where(fitted, true[k], np.nan) if k in true else None for k in parameters]
    return MapGrid([_column(fits, parameter) for parameter in parameters.values()], rows)


def choice_grid(choice: ChoiceMap) -> MapGrid:
    """The best model in each voxel, and its probability."""
    labels = tuple(model_named(name).label for name in choice.models)
    columns = [
        Column("Best model", "", CATEGORIES, 0.5, CATEGORY_COUNT + 0.5, categories=labels),
        Column("Its probability", "probability", "cividis", 0, 1),
    ]
    return MapGrid(columns, {"": [choice.best, choice.probability]})


def difference_grid(first: Maps, second: Maps, parameter: str) -> MapGrid:
    """The second minus the first, on a scale centred on zero."""
    first, second = named_apart([first, second])
    shown = parameters_of([first, second])[parameter]
    difference = second[parameter] - first[parameter]
    top = colours.upper_limit([difference])
    title = f"{shown.label}: {second.label} − {first.label}"
    column = Column(title, shown.display_unit, DIVERGING, -top, top, shown.display_scale)
    return MapGrid([column], {"difference": [difference]})


def flicker_grids(fits: Sequence[Maps], parameter: str) -> list[MapGrid]:
    """One map each, on one scale, to be shown in turn."""
    column = _column(fits, parameters_of(fits)[parameter])
    return [MapGrid([column], {maps.label: [maps[parameter]]}) for maps in named_apart(fits)]


def motion_grids(before: Series, after: Series, volume: int) -> list[MapGrid]:
    """The lowest b beside one volume, before and after registration, to be shown in turn."""
    volumes = int(before.b_values.argmin()), volume
    columns = []
    for index in volumes:
        white = colours.white_level(before.signal[..., index])
        title = f"Volume {index + 1}, b = {before.b_values[index]:g}"
        columns.append(Column(title, "signal", "gray", 0, float(f"{white:.2g}")))
    return [
        MapGrid(columns, {label: [series.signal[..., index] for index in volumes]})
        for label, series in (("before", before), ("after", after))
    ]


def outline(mask: Array) -> Array:
    """Segments (n, 2, 2) around a 2D mask, each end as (column, row)."""
    return edges(mask[None], 0).cumsum(axis=1)[..., :0:-1]


def roi_colours(rois: Sequence[Roi]) -> list[str]:
    """Each ROI's own colour, or one by its place in the list."""
    palette = colours.DISTINCT
    return [roi.colour or palette[index % len(palette)] for index, roi in enumerate(rois)]


def _column(fits: Sequence[Maps], shown: Parameter) -> Column:
    top = colours.upper_limit(maps[shown.name] for maps in fits if shown.name in maps.parameters)
    return Column(shown.label, shown.display_unit, shown.colour_map, 0, top, shown.display_scale)
