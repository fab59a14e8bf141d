"""The short table of ROIs: each ROI's own estimate, and under it the means of the maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

from napari_voxelwise.geometry import Roi, voxels_of
from napari_voxelwise.ivim import statistics
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.maps import MOSTLY, Maps
from napari_voxelwise.ivim.models import Parameter, model_named
from napari_voxelwise.ivim.roi_fit import RoiEstimate, default_model
from napari_voxelwise.ivim.statistics import RoiRow
from napari_voxelwise.reports.comparison import wording

UNDETERMINED = "undet."
NAME = "ROI, map"  # the first heading


@dataclass(frozen=True, eq=False)
class RoiSummary:
    """`rows` are those that an export writes, for each of the `fits`."""

    roi: Roi
    voxels: int
    estimate: RoiEstimate | None
    fits: Mapping[str, Maps]
    rows: Sequence[RoiRow]
    size: Mapping[str, Any]  # the columns for its volume and longest diameter

    def parameter(self, row: RoiRow) -> Parameter:
        return self.fits[row.method].parameter(row.parameter)


class Line(NamedTuple):
    """`cells` are by heading, and may have two lines. A `remark` is shown under them all."""

    cells: dict[str, str]
    remark: str = ""
    details: str = ""
    of_map: bool = False
    warns: bool = False


def summarise(
    exam: Exam, roi: Roi, model: str, include_high_b: bool, estimate_for: statistics.Estimator
) -> RoiSummary:
    """The estimate is of `model` or, where the b-values are too few for that, of a simpler one."""
    series, fits = exam.series, statistics.in_order(each.maps for each in exam.fits)
    if model_named(model).lack(series.b_values):
        model = default_model(series.b_values).name
    estimate = estimate_for(roi, model, include_high_b)
    rows = statistics.roi_table(fits, [roi], exam.truth, estimate_for=estimate_for)
    by_name = {maps.name: maps for maps in fits}
    if rows:
        size = {name: getattr(rows[0], name) for name in statistics.SIZE_COLUMNS}
    else:
        size = statistics.size_columns(voxels_of(roi.mask), series.shape, series.affine)
    return RoiSummary(roi, size["roi_voxels"], estimate, by_name, rows, size)


def short_lines(
    summary: RoiSummary, names: Sequence[str], stale: Mapping[str, str], with_sd: bool
) -> list[Line]:
    """An ROI's lines, with one for each of the fits with these names."""
    lines = [_estimate_line(summary)]
    for name in (name for name in summary.fits if name in names):
        rows = [row for row in summary.rows if row.method == name]
        first, label = rows[0], summary.fits[name].label
        partial = first.fitted_voxels < first.roi_voxels
        warnings = [f"{first.fitted_voxels:,} of {first.roi_voxels:,} voxels"] * partial
        warnings += ["stale"] * (name in stale)
        method, _, choices = label.removesuffix(")").partition(" (")
        cells = {NAME: f"  {method if choices else label}"}
        details = [f"{label}: the map's mean in {first.voxels:,} of {first.roi_voxels:,} voxels."]
        details += [f"Stale: {stale[name]}."] if name in stale else []
        for row in rows:
            own = summary.parameter(row)
            mean, sd, median, mae = (
                wording.shown(value, own) for value in (row.mean, row.sd, row.median, row.mae)
            )
            below = f"MAE {mae}" if isfinite(row.mae) else f"± {sd}"
            cells[own.label] = mean + f"\n{below}" * (with_sd and row.voxels > 0)
            if row.undetermined_voxels > MOSTLY:
                cells[own.label] = UNDETERMINED
                details.append(f"{own.label} is undetermined in most voxels.")
                continue
            details.append(f"{own.label}: mean {mean}, SD {sd}, median {median}")
        remark = "; ".join(filter(None, [choices.replace(") (", ", "), *warnings]))
        lines.append(Line(cells, remark, "\n".join(details), True, bool(warnings)))
    return lines


def full_table(
    summaries: Sequence[RoiSummary], stale: Mapping[str, str]
) -> tuple[list[str], list[list[str | float]]]:
    """Headings and cells of every statistic, in the units shown. Before any fit, the estimates."""
    rows = [(row, each.parameter(row)) for each in summaries for row in each.rows]
    columns = wording.shown_columns([row for row, _ in rows])
    if not rows:
        columns = ["roi", "parameter", "unit", "voxels", *wording.OF_THE_ROI]
        for each in summaries:
            for name, own in each.estimate.model.parameters.items() if each.estimate else ():
                numbers = statistics.estimate_columns(each.estimate, name) | dict(each.size)
                numbers["fitted_voxels"] = each.voxels
                rows.append((RoiRow(each.roi.name, "", name, each.voxels, **numbers), own))
    cells = [
        [
            *(wording.shown_value(row, name, own) for name in columns),
            "high" * row.poor_fit,
            stale.get(row.method, ""),
        ]
        for row, own in rows
    ]
    return [*(wording.HEADINGS[name] for name in columns), "Residual", "Stale because"], cells


def _estimate_line(summary: RoiSummary) -> Line:
    name, estimate, size = summary.roi.name, summary.estimate, wording.voxel_count(summary.voxels)
    cells = {NAME: f"{name}\nn = {summary.voxels:,}"}
    millilitres, diameter = summary.size["volume_mm3"] / 1000, summary.size["diameter_mm"]
    volume = f"{millilitres:.3g}" if millilitres < 100 else f"{millilitres:,.0f}"
    extent = f"{volume} mL, longest diameter {diameter:.0f} mm" * bool(summary.voxels)
    if estimate is None:
        return Line(cells, extent)
    for key, own in estimate.model.parameters.items():
        value = UNDETERMINED if key in estimate.undetermined else wording.shown(estimate[key], own)
        limits = estimate.interval(key)
        interval = wording.shown_range(limits, own)
        if len(set(interval.split("–"))) == 1:
            interval = "–".join(wording.shown(limit, own) for limit in limits)
        cells[own.label] = value + f"\n{interval}" * isfinite(limits[0])
    details = f"{name}, {size}: the estimate from its mean signal, with 95 % intervals."
    remark = extent + "; high residual" * estimate.poor_fit
    return Line(cells, remark, "\n".join([details, *estimate.remarks]), warns=estimate.poor_fit)
