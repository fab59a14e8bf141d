"""Numbers and settings as a reader sees them, in the widget and in the report."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from math import isfinite

import numpy as np

from napari_voxelwise import geometry, ivim
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.statistics import IN_PARAMETER_UNITS, MapAgreement, RoiRow

HEADINGS = {
    "roi": "ROI",
    "method": "Method",
    "parameter": "Parameter",
    "unit": "Unit",
    "voxels": "Voxels",
    "roi_voxels": "ROI voxels",
    "volume_mm3": "Volume (mL)",
    "mean": "Mean",
    "sd": "SD",
    "cv": "CV (%)",
    "median": "Median",
    "p5": "P5",
    "p25": "P25",
    "p75": "P75",
    "p95": "P95",
    "skewness": "Skewness",
    "kurtosis": "Kurtosis",
    "rmse": "RMSE",
    "flagged": "Flagged (%)",
    "bias": "Bias",
    "mae": "MAE",
}
FACTORS = {"volume_mm3": 1e-3, "cv": 100, "flagged": 100}
# In the order of the methods; those most often compared differ most.
METHOD_COLOURS = (
    "#b8ab00",
    "#56b4e9",
    "#009e73",
    "#0072b2",
    "#9467bd",
    "#d55e00",
    "#cc79a7",
    "#e69f00",
)
NEEDS_TRUTH = ("bias", "mae")
UNITS_NOTE = f"Diffusivities in {PARAMETERS['D'].display_unit}."


def shown_columns(rows: Sequence[RoiRow]) -> list[str]:
    """The keys of `HEADINGS`, with bias and MAE only if a truth was known."""
    has_truth = any(isfinite(row.mae) for row in rows)
    return [name for name in HEADINGS if has_truth or name not in NEEDS_TRUTH]


def shown_value(row: RoiRow, column: str) -> str | float:
    """A cell in the units that `HEADINGS` and the row's own unit state."""
    parameter = PARAMETERS[row.parameter]
    if column in ("parameter", "unit"):
        return parameter.label if column == "parameter" else parameter.display_unit
    factor = parameter.display_scale if column in IN_PARAMETER_UNITS else FACTORS.get(column, 1)
    return getattr(row, column) * factor


def number(value: str | float) -> str:
    """Three significant figures, and no exponent."""
    if isinstance(value, str | int):
        return str(value)
    if not isfinite(value):
        return "–"
    size = abs(float(f"{value:.3g}"))
    decimals = min(max(2 - int(np.floor(np.log10(size))), 0), 4) if size else 0
    return f"{value:z.{decimals}f}"


def shown(value: float, parameter: str) -> str:
    """A stored value of a parameter, in its display unit."""
    return number(value * PARAMETERS[parameter].display_scale)


def shown_range(limits: tuple[float, float], parameter: str) -> str:
    """Tersely, to fit under an estimate."""
    low, high = (value * PARAMETERS[parameter].display_scale for value in limits)
    decimals = 0 if high >= 20 else 1 if high >= 4 else 2
    return f"{low:.{decimals}f}–{high:.{decimals}f}"


def parameter_list(values: Mapping[str, float]) -> str:
    return ", ".join(f"{PARAMETERS[name].label} {shown(v, name)}" for name, v in values.items())


def voxel_count(count: int) -> str:
    return f"{count:,} voxel{'s' * (count != 1)}"


def bias_and_limits(pair: MapAgreement) -> str:
    bias, low, high = (shown(value, pair.parameter) for value in (pair.bias, pair.low, pair.high))
    return f"{bias} ({low} to {high})"


def axis_title(parameter: str) -> str:
    return f"{PARAMETERS[parameter].label} ({PARAMETERS[parameter].display_unit})"


def method_colour(method: str) -> str:
    """The same in every plot. What is not a method, such as the mean signal's fit, is grey."""
    if method not in ivim.METHODS:
        return "#8c8c8c"
    return METHOD_COLOURS[list(ivim.METHODS).index(method) % len(METHOD_COLOURS)]


def acquisition_sentence(series: Series) -> str:
    size = " × ".join(f"{mm:.3g}" for mm in geometry.voxel_size(series.affine))
    return (
        f"The series has {' × '.join(map(str, series.shape))} voxels of {size} mm, at "
        f"b = {_b_values(series.b_values)} s/mm²."
    )


def method_sentences(maps: Maps, series: Series) -> str:
    """How a fit was made, from its own record."""
    record, method = maps.record, ivim.METHODS[maps.method]
    settings = []
    for item in fields(method.settings):
        value, about = record["settings"][item.name], item.metadata
        if about.get("engine", record["engine"]) != record["engine"]:
            continue
        text = ("no", "yes")[value] if isinstance(value, bool) else f"{value * about['scale']:g}"
        unit = f" {'× ' if about['scale'] != 1 else ''}{about['unit']}" if about["unit"] else ""
        settings.append(f"{about['label']}: {text}{unit}")
    sentences = [
        method.summary,
        f"It fitted {voxel_count(record['voxels'])} on the {record['engine']} engine of version "
        f"{record['version']}, with seed {record['seed']}.",
        f"Settings: {'; '.join(settings)}.",
    ]
    if not np.array_equal(record["b_values"], series.b_values):
        sentences.append(f"It used b = {_b_values(record['b_values'])} s/mm².")
    return " ".join([*sentences, *(note for note in record["notes"] if note not in series.notes)])


def _b_values(b_values: Sequence[float] | geometry.Array) -> str:
    distinct = zip(*np.unique(b_values, return_counts=True), strict=True)
    return ", ".join(f"{b:g}" + (f" (×{count})" if count > 1 else "") for b, count in distinct)
