"""Numbers and settings as a reader sees them, in the widget and in the report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import cycle
from math import isfinite

import numpy as np

from napari_voxelwise import geometry, ivim
from napari_voxelwise.ivim.maps import IMPORTED, MOSTLY, Maps, method_label
from napari_voxelwise.ivim.model_choice import ModelChoice
from napari_voxelwise.ivim.models import IVIM, Parameter, model_named
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.setting import applies
from napari_voxelwise.ivim.statistics import (
    ESTIMATE_COLUMNS,
    IN_PARAMETER_UNITS,
    PERCENTILES,
    MapAgreement,
    RoiRow,
)

HEADINGS = {
    "roi": "ROI",
    "method": "Method",
    "parameter": "Parameter",
    "unit": "Unit",
    "estimate": "ROI estimate",
    "estimate_low": "95 % low",
    "estimate_high": "95 % high",
    "voxels": "Voxels",
    "roi_voxels": "ROI voxels",
    "volume_mm3": "Volume (mL)",
    "diameter_mm": "Longest diameter (mm)",
    "mean": "Mean",
    "sd": "SD",
    "cv": "CV (%)",
    "median": "Median",
    "minimum": "Minimum",
    "p5": "P5",
    "p10": "P10",
    "p25": "P25",
    "p75": "P75",
    "p95": "P95",
    "skewness": "Skewness",
    "kurtosis": "Kurtosis",
    "rmse": "RMSE",
    "flagged": "Flagged (%)",
    "undetermined_voxels": "Undetermined (%)",
    "bias": "Bias",
    "mae": "MAE",
}
FACTORS = {"volume_mm3": 1e-3, "cv": 100, "flagged": 100, "undetermined_voxels": 100}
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
OTHER_COLOURS = ("#8c564b", "#17becf", "#e377c2", "#1f3b73", "#7fbf3f", "#ff7f7f")
GREY = "#8c8c8c"
UNDETERMINED = "undetermined"
# The columns that do not depend on a map.
OF_THE_ROI = (*ESTIMATE_COLUMNS, "volume_mm3", "diameter_mm")
# The columns, side by side in `HEADINGS`, that describe the values of a map.
OF_THE_VALUES = ("mean", "sd", "cv", *PERCENTILES, "skewness", "kurtosis")
NEEDS_TRUTH = ("bias", "mae")
UNITS_NOTE = f"Diffusivities in {IVIM.parameters['D'].display_unit}."


def shown_columns(rows: Sequence[RoiRow]) -> list[str]:
    """The keys of `HEADINGS`, with bias and MAE only if a truth was known."""
    has_truth = any(isfinite(row.mae) for row in rows)
    return [name for name in HEADINGS if has_truth or name not in NEEDS_TRUTH]


def shown_value(row: RoiRow, column: str, parameter: Parameter) -> str | float:
    """A cell in the units that `HEADINGS` and the row's own unit state."""
    if column == "method":
        return method_label(row.method)
    if column in ("parameter", "unit"):
        return parameter.label if column == "parameter" else parameter.display_unit
    if column == "estimate" and row.undetermined:
        return UNDETERMINED
    if column == "voxels" and row.fitted_voxels < row.roi_voxels:
        return f"{row.voxels} of {row.roi_voxels}"
    factor = parameter.display_scale if column in IN_PARAMETER_UNITS else FACTORS.get(column, 1)
    return getattr(row, column) * factor


def is_undetermined(row: RoiRow) -> bool:
    """Whether the statistics of its map would claim more than the data say."""
    return row.undetermined_voxels > MOSTLY


def undetermined_words(row: RoiRow, parameter: Parameter) -> str:
    return f"{UNDETERMINED} (quartiles {shown_range((row.p25, row.p75), parameter)})"


def number(value: str | float) -> str:
    """Three significant figures, and no exponent."""
    if isinstance(value, str | int):
        return str(value)
    if not isfinite(value):
        return "–"
    size = abs(float(f"{value:.3g}"))
    decimals = min(max(2 - int(np.floor(np.log10(size))), 0), 4) if size else 0
    return f"{value:z.{decimals}f}"


def shown(value: float, parameter: Parameter) -> str:
    """A stored value of a parameter, in its display unit."""
    return number(value * parameter.display_scale)


def shown_range(limits: tuple[float, float], parameter: Parameter) -> str:
    """Tersely, to fit under an estimate."""
    low, high = (value * parameter.display_scale for value in limits)
    decimals = 0 if high >= 20 else 1 if high >= 4 else 2
    return f"{low:.{decimals}f}–{high:.{decimals}f}"


def voxel_count(count: int) -> str:
    return f"{count:,} voxel{'s' * (count != 1)}"


def bias_and_limits(pair: MapAgreement, parameter: Parameter) -> str:
    bias, low, high = (shown(value, parameter) for value in (pair.bias, pair.low, pair.high))
    return f"{bias} ({low} to {high})"


def axis_title(parameter: Parameter) -> str:
    return f"{parameter.label} ({parameter.display_unit})"


def fit_colours(labels: Iterable[str], grey: Iterable[str] = ()) -> dict[str, str]:
    """A method has one colour in every plot; its further fits and imported ones get others."""
    own = dict(zip(map(method_label, ivim.METHODS), cycle(METHOD_COLOURS)))
    others = cycle(OTHER_COLOURS)
    colours = dict.fromkeys(grey, GREY)
    for label in labels:
        if label not in colours:
            colours[label] = own.pop(label.partition(" ")[0], "") or next(others)
    return colours


def choice_words(choice: ModelChoice) -> str:
    if choice.best is None:
        return "no signal"
    chance = probability(choice.probabilities[choice.best])
    return f"{model_named(choice.best).label} ({chance}{', not clear' * (not choice.clear)})"


def probabilities(choice: ModelChoice) -> str:
    some = choice.probabilities.items()
    return ", ".join(f"{model_named(name).label} {probability(value)}" for name, value in some)


def probability(value: float | None) -> str:
    if value is None:
        return "–"
    return "> 99 %" if value > 0.99 else "< 1 %" if value < 0.01 else f"{100 * value:.0f} %"


def acquisition_sentence(series: Series) -> str:
    size = " × ".join(f"{mm:.3g}" for mm in geometry.voxel_size(series.affine))
    return (
        f"The series has {' × '.join(map(str, series.shape))} voxels of {size} mm, at "
        f"b = {_b_values(series.b_values)} s/mm²."
    )


def method_sentences(maps: Maps, series: Series) -> str:
    """How a fit was made, from its own record."""
    record = maps.record
    notes = [note for note in record["notes"] if note not in series.notes]
    model = f"Model: {maps.description['model_label']}."
    if maps.method == IMPORTED:
        return " ".join(["Maps made by another tool.", model, *notes])
    sentences = [
        model,
        f"It fitted {voxel_count(record['voxels'])} on the {record['engine']} engine of version "
        f"{record['version']}, with seed {record['seed']}.",
    ]
    if method := ivim.METHODS.get(maps.method):
        sentences = [method.summary, *sentences, f"Settings: {'; '.join(_settings(maps))}."]
    if not np.array_equal(record["b_values"], series.b_values):
        sentences.append(f"It used b = {_b_values(record['b_values'])} s/mm².")
    if floor := record.get("noise_floor_sd"):
        sentences.append(f"It allowed for the floor of Rician noise with an SD of {number(floor)}.")
    return " ".join([*sentences, *notes])


def _settings(maps: Maps) -> Iterator[str]:
    record = maps.record
    for item in fields(ivim.METHODS[maps.method].settings):
        value, about = record["settings"].get(item.name), item.metadata
        if value is None or not applies(item, record["engine"], maps.parameters):
            continue
        text = ("no", "yes")[value] if isinstance(value, bool) else f"{value * about['scale']:g}"
        unit = f" {'× ' if about['scale'] != 1 else ''}{about['unit']}" if about["unit"] else ""
        label = about["label"].replace(" D", " ADC") if maps.model == "adc" else about["label"]
        yield f"{label}: {text}{unit}"


def _b_values(b_values: Sequence[float] | geometry.Array) -> str:
    distinct = zip(*np.unique(b_values, return_counts=True), strict=True)
    return ", ".join(f"{b:g}" + (f" (×{count})" if count > 1 else "") for b, count in distinct)
