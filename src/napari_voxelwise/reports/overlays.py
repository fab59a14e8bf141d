"""How a fit's maps are drawn over the anatomy: which there are, their titles and their colours."""

from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_voxelwise.geometry import Array, Roi, bounding_box, voxels_of
from napari_voxelwise.ivim.maps import DIAGNOSTIC_MAPS, MEASURES, Flag, Maps, has_interval, measure
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.reports.colours import upper_limit

# A voxel with several flags takes the colour of the first.
FLAG_COLOURS = {
    Flag.NO_SIGNAL: "#cc79a7",
    Flag.POOR_FIT: "#f0e442",
    Flag.NOT_CONVERGED: "#d55e00",
    Flag.AT_BOUND: "#e69f00",
    Flag.NOT_IDENTIFIABLE: "#56b4e9",
}
_tops: WeakKeyDictionary[Maps, dict[str, float]] = WeakKeyDictionary()


class Overlay(NamedTuple):
    """Stored `values` (x, y, z), shown times `scale`. A list has a colour for each integer."""

    title: str
    values: Array
    colour_map: str | list[str]
    scale: float = 1.0


def names(maps: Maps, parameter: str) -> list[str]:
    """A fit's parameters, its method's own maps such as clusters, and its `MEASURES`."""
    usual = (*maps.parameters, *IVIM.parameters, *DIAGNOSTIC_MAPS)  # ADC has IVIM's maps, empty
    own = [name for name in maps if name not in usual and not name.endswith(("_low", "_high"))]
    measures = [name for name in MEASURES if name != "interval" or has_interval(maps, parameter)]
    return [*maps.parameters, *own, *measures]


def title(maps: Maps, name: str, parameter: str) -> str:
    """Of one of `names`, with its unit. An interval is that of `parameter`."""
    if name in maps.parameters:
        return f"{maps.parameter(name).label} ({maps.parameter(name).display_unit})"
    if name not in MEASURES:
        return name
    about = MEASURES[name]
    subject = f" of {maps.parameter(parameter).label}" if name == "interval" else ""
    return about.label if name == "flags" else f"{about.label}{subject} ({about.unit})"


def overlay(maps: Maps, name: str, parameter: str) -> Overlay:
    """The arguments are those of `title`."""
    heading = title(maps, name, parameter)
    if name in maps.parameters:
        own = maps.parameter(name)
        return Overlay(heading, maps[name], own.colour_map, own.display_scale)
    if name not in MEASURES:
        return Overlay(heading, maps[name], "turbo")
    values = measure(maps, name, parameter)
    if name == "flags":
        by_value = [
            next((colour for flag, colour in FLAG_COLOURS.items() if value & flag), "#00000000")
            for value in range(2 ** len(Flag))
        ]
        return Overlay(heading, values, by_value)
    return Overlay(heading, values, "cividis")


def colour_limits(
    shown: Overlay, name: str, fits: Iterable[Maps], rois: Sequence[Roi] = ()
) -> tuple[float, float]:
    """In display units. A parameter has one scale for all fits, so that switching compares them.

    It suits those of the `rois` that were fitted, or else the whole map.
    """
    if isinstance(shown.colour_map, list):
        return -0.5, len(shown.colour_map) - 0.5
    if name in MEASURES:
        return 0.0, upper_limit([shown.values])
    tops = [_top(maps, name, rois) for maps in fits if name in maps.parameters]
    top = median_high(tops) if tops else float(np.nanmax(shown.values, initial=1))
    return 0.0, float(f"{top * shown.scale:.6g}")


def hiding_remark(hidden: Array | None, maps: Maps, parameter: str) -> str:
    if hidden is None:
        return ""
    estimates = maps.within(bounding_box(maps.mask))[parameter]
    count, total = int(hidden.sum()), int(np.isfinite(estimates).sum())
    return (
        f"{count:,} of {total:,} voxels ({count / max(total, 1):.1%}) are hidden in the maps. "
        "Statistics and exports still include them."
    )


def _top(maps: Maps, name: str, rois: Sequence[Roi]) -> float:
    """An ROI's median is at most two thirds up the scale, so that its surroundings show too."""
    inside = (maps.within(voxels_of(roi.mask))[name] for roi in rois)
    if known := [each[np.isfinite(each)] for each in inside if np.isfinite(each).any()]:
        return max(
            upper_limit([each]) for roi in known for each in (roi, 1.5 * np.median(roi)[None])
        )
    tops = _tops.setdefault(maps, {})
    if name not in tops:
        tops[name] = upper_limit([maps[name]])
    return tops[name]
