"""The change between visits, and the difference between readers, as short tables of text."""

from collections.abc import Sequence
from math import isnan

from napari_voxelwise.ivim.models import Parameter, model_named
from napari_voxelwise.ivim.outlines import OutlineRow, ReaderAgreement
from napari_voxelwise.ivim.visits.change import VOLUME, Change, ChangeRow
from napari_voxelwise.reports.comparison import wording

# The change in a lesion's mean ADC that the QIBA profile counts as real, in per cent.
REPEATABILITY = {"brain": 8, "breast": 15, "liver": 27, "prostate": 27}
VOLUME_SHOWN = Parameter(VOLUME, "Volume", "volume", "mm3", "mL", 1e-3)
CAVEAT = (
    "The interval covers the noise, motion and residual of these two scans, not variation from "
    "day to day. The QIBA profile counts a change in a lesion's mean ADC as real above: "
    + ", ".join(f"{organ} {limit} %" for organ, limit in REPEATABILITY.items())
    + "."
)
CHANGE_HEADINGS = ("", "Earlier", "Later", "Change, 95 % interval")
OUTLINE_HEADINGS = ("", "First", "Second", "Difference")
# Its cells, and whether it stands out. The last cell takes the columns that are left.
Line = tuple[Sequence[str], bool]


def change_lines(change: Change) -> list[Line]:
    """An ROI's name and a significant change stand out."""
    lines: list[Line] = []
    for roi in change.before_rois:
        rows = [row for row in change.rows if row.roi == roi.name]
        lines.append(([roi.name], True))
        lines += [(_change_cells(row), bool(row.significant)) for row in rows]
        for row in rows:
            if not isnan(row.rose):
                shares = f"rose in {100 * row.rose:.0f} % and fell in {100 * row.fell:.0f} %"
                lines.append(([f"{parameter_of(row).label} {shares} of the voxels."], False))
    return lines


def outline_lines(rows: Sequence[OutlineRow]) -> list[Line]:
    """Of one pair of outlines."""
    lines: list[Line] = []
    for row in rows:
        values = (_value(each, row) for each in (row.first, row.second, row.difference))
        lines.append(([_label(row), *values], False))
    first = rows[0]
    distance = f"mean {first.mean_distance_mm:.1f} mm, 95 % {first.hausdorff95_mm:.1f} mm"
    return [([f"Dice {first.dice:.2f}"], True), ([f"Surface distance: {distance}"], False), *lines]


def _change_cells(row: ChangeRow) -> list[str]:
    start = [_label(row), _value(row.before, row)]
    if row.parameter == VOLUME and row.carried:
        return [*start, "carried, not outlined again"]
    percent = "" if isnan(row.percent) else f" ({row.percent:+.0f} %)"
    interval = f"{_value(row.change_low, row)} to {_value(row.change_high, row)}"
    change = _value(row.change, row) + percent + f"\n{interval}" * (row.parameter != VOLUME)
    return [*start, _value(row.after, row), change]


def parameter_of(row: ChangeRow | OutlineRow | ReaderAgreement) -> Parameter:
    volume = row.parameter == VOLUME
    return VOLUME_SHOWN if volume else model_named(row.model).parameters[row.parameter]


def _label(row: ChangeRow | OutlineRow) -> str:
    return "mL" if row.parameter == VOLUME else parameter_of(row).label


def _value(value: float, row: ChangeRow | OutlineRow) -> str:
    return "–" if isnan(value) else wording.shown(value, parameter_of(row))
