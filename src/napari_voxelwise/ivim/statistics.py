"""Statistics of maps within ROIs, and how well two fits agree there, in stored units."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Roi, Shape, Voxels, voxels_of
from napari_voxelwise.ivim.maps import Maps, named_apart
from napari_voxelwise.ivim.methods.b_values import model_volumes
from napari_voxelwise.ivim.methods.registry import METHODS
from napari_voxelwise.ivim.models import model_named
from napari_voxelwise.ivim.roi_fit import RoiEstimate, fit_roi
from napari_voxelwise.ivim.series import Series

PLOTTED = 1500  # points an ROI: more only hide each other
WHOLE_FIT = "all fitted voxels"
Estimator = Callable[[Roi, str, bool], RoiEstimate | None]


class RoiRow(NamedTuple):
    """One ROI, method and parameter. What cannot be computed is NaN.

    `voxels` counts those with an estimate, out of `roi_voxels`; `volume_mm3` is the whole ROI's.
    Moments divide by the count, as numpy's do, and `kurtosis` is the excess over a normal's.
    `rmse` is the mean of the rmse map, in signal units. `flagged` is a fraction of the voxels
    given to the fit. `bias` and `mae` are the mean error and mean absolute error against a truth.

    `estimate` and its 95 % limits are `fit_roi`'s, and the same for every fit of one `model`. If it
    is `undetermined` (1), only the limits are given. `poor_fit` (1) marks a residual far above the
    noise. `fitted_voxels` were given to the fit; if they are fewer than `roi_voxels`, the map's
    statistics describe only that part. `undetermined_voxels` is the fraction of them in which the
    parameter is undetermined or at a bound. `stale` says why the fit is out of date, if it is.

    Programs read these columns by position, so new ones go last.
    """

    roi: str
    method: str
    parameter: str
    voxels: int
    mean: float = nan
    sd: float = nan
    median: float = nan
    cv: float = nan
    p5: float = nan
    p25: float = nan
    p75: float = nan
    p95: float = nan
    skewness: float = nan
    kurtosis: float = nan
    rmse: float = nan
    flagged: float = nan
    roi_voxels: int = 0
    volume_mm3: float = nan
    bias: float = nan
    mae: float = nan
    unit: str = ""
    model: str = ""
    estimate: float = nan
    estimate_low: float = nan
    estimate_high: float = nan
    undetermined: int = 0
    poor_fit: int = 0
    minimum: float = nan
    p10: float = nan
    diameter_mm: float = nan
    fitted_voxels: int = 0
    undetermined_voxels: float = nan
    stale: str = ""


COLUMNS = RoiRow._fields
PERCENTILES = {"minimum": 0, "p5": 5, "p10": 10, "p25": 25, "median": 50, "p75": 75, "p95": 95}
ESTIMATE_COLUMNS = ("estimate", "estimate_low", "estimate_high")
SIZE_COLUMNS = ("roi_voxels", "volume_mm3", "diameter_mm")
IN_PARAMETER_UNITS = (*ESTIMATE_COLUMNS, "mean", "sd", *PERCENTILES, "bias", "mae")


def roi_table(
    fits: Iterable[Maps],
    rois: Iterable[Roi],
    truth: Mapping[str, Array] | None = None,
    series: Series | None = None,
    stale: Mapping[str, str] | None = None,
    estimate_for: Estimator | None = None,
) -> list[RoiRow]:
    """A row for each ROI, fit and parameter. A shared voxel counts in each of its ROIs.

    `truth` holds (x, y, z) maps by parameter; fD* follows from f and D*. The ROIs' own estimates
    need the `series`. `stale` has the reason for each fit that is out of date, by its name.
    `estimate_for` stands in for `estimator(series)`, if it may know some estimates already.
    """
    fits, rows = named_apart(fits), []
    estimate_for = estimate_for or estimator(series)
    for roi in rois:
        where = voxels_of(roi.mask)
        size: dict[str, Any] = {}
        for maps in fits:
            if roi.mask.shape != maps.shape:
                raise InputError(
                    f"The ROI {roi.name} has shape {roi.mask.shape}, "
                    f"but the maps have shape {maps.shape}."
                )
            size = size or size_columns(where, roi.mask.shape, maps.affine)
            include_high_b = maps.record.get("settings", {}).get("include_high_b", False)
            estimate = estimate_for(roi, maps.model, include_high_b)
            shared = size | {"model": maps.model, "stale": (stale or {}).get(maps.name, "")}
            for name, numbers in _map_statistics(maps, where, truth or {}).items():
                numbers |= shared | estimate_columns(estimate, name)
                rows.append(RoiRow(roi.name, maps.name, name, **numbers))
    return rows


def estimates_by_model(rows: Iterable[RoiRow]) -> dict[str, dict[str, dict[str, RoiRow]]]:
    """One row for each model, ROI and parameter: fits of one model share the ROI's estimate."""
    estimates: dict[str, dict[str, dict[str, RoiRow]]] = {}
    for row in rows:
        estimates.setdefault(row.model, {}).setdefault(row.roi, {}).setdefault(row.parameter, row)
    return estimates


def size_columns(where: Voxels, shape: Shape, affine: Array) -> dict[str, Any]:
    """The `SIZE_COLUMNS`."""
    return {
        "roi_voxels": len(where[0]),
        "volume_mm3": len(where[0]) * geometry.voxel_volume(affine),
        "diameter_mm": longest_diameter(where, shape, affine),
    }


def longest_diameter(where: Voxels, shape: Shape, affine: Array) -> float:
    """In mm, within one acquired slice as in RECIST, from the edge of one voxel to another's."""
    axis = geometry.slice_axis(shape, affine)
    u, v = (other for other in range(3) if other != axis)
    # Only the two ends of each row can be furthest apart.
    first = np.full((shape[axis], shape[u]), shape[v])
    last = np.full_like(first, -1)
    row = where[axis] * shape[u] + where[u]
    np.minimum.at(first.reshape(-1), row, where[v])
    np.maximum.at(last.reshape(-1), row, where[v])
    longest = 0.0
    for index in np.flatnonzero(last.max(axis=1) >= 0):
        rows = np.flatnonzero(last[index] >= 0)
        steps = np.array([rows[:, None] - rows, last[index, rows, None] - first[index, rows]])
        steps = steps.reshape(2, -1)
        lengths = np.linalg.norm(affine[:3, [u, v]] @ steps, axis=0)
        voxels = np.hypot(*steps[:, lengths.argmax()])
        one_voxel = lengths.max() / voxels if voxels else geometry.voxel_size(affine)[[u, v]].max()
        longest = max(longest, float(lengths.max() + one_voxel))
    return longest


def finite(values: Array) -> Array:
    """The finite values, flat and in double precision."""
    return values[np.isfinite(values)].astype(float)


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else nan


def own_estimate(
    series: Series | None, roi: Roi, model: str, include_high_b: bool
) -> RoiEstimate | None:
    if series is None or model_named(model).lack(series.b_values) or not roi.mask.any():
        return None
    volumes, _ = model_volumes(series.b_values, model_named(model), include_high_b)
    return fit_roi(series, roi.mask, model, volumes)


def estimator(series: Series | None) -> Estimator:
    """`own_estimate` in one series, computed only once for as long as an ROI exists."""
    known: WeakKeyDictionary[Roi, dict[tuple[str, bool], RoiEstimate | None]] = WeakKeyDictionary()
    lock = Lock()

    def estimate_for(roi: Roi, model: str, include_high_b: bool) -> RoiEstimate | None:
        with lock:
            own = known.setdefault(roi, {})
            if (model, include_high_b) not in own:
                own[model, include_high_b] = own_estimate(series, roi, model, include_high_b)
            return own[model, include_high_b]

    return estimate_for


def estimate_columns(estimate: RoiEstimate | None, name: str) -> dict[str, Any]:
    if estimate is None or name not in estimate:
        return {}
    undetermined = name in estimate.undetermined
    numbers = nan if undetermined else estimate[name], *estimate.interval(name)
    flags = {"undetermined": int(undetermined), "poor_fit": int(estimate.poor_fit)}
    return dict(zip(ESTIMATE_COLUMNS, numbers, strict=True)) | flags


def _map_statistics(
    maps: Maps, where: Voxels, truth: Mapping[str, Array]
) -> dict[str, dict[str, Any]]:
    """The columns that describe each parameter's map."""
    maps = maps.within(where)
    flags = finite(maps["flags"])
    shared = {"rmse": _mean(finite(maps["rmse"])), "flagged": _mean(flags > 0)}
    true = {name: truth[name][where] for name in maps.parameters if name in truth}
    for parameter, inputs, function in model_named(maps.model).derived:
        if set(inputs) <= set(true):
            true.setdefault(parameter.name, function(*(true[name] for name in inputs)))
    columns = {}
    for name in maps.parameters:
        estimates = maps[name]
        values = finite(estimates)
        doubtful = np.count_nonzero(maps.undetermined(name) | maps.at_bound(name))
        numbers: dict[str, Any] = shared | _distribution(values)
        numbers |= {"voxels": len(values), "fitted_voxels": len(flags)}
        numbers["undetermined_voxels"] = float(doubtful / len(flags)) if len(flags) else nan
        numbers["unit"] = maps.parameter(name).unit
        if name in true:
            errors = finite(estimates - true[name])
            numbers |= {"bias": _mean(errors), "mae": _mean(np.abs(errors))}
        columns[name] = numbers
    return columns


def _distribution(values: Array) -> dict[str, float]:
    if not values.size:
        return {}
    # numpy sorts faster than it selects several percentiles from unsorted values.
    ordered = np.sort(values)
    places = np.multiply(list(PERCENTILES.values()), (len(values) - 1) / 100)
    below, above = (ordered[side(places).astype(int)] for side in (np.floor, np.ceil))
    levels = below + (above - below) * (places % 1)
    numbers = dict(zip(PERCENTILES, levels.tolist(), strict=True))
    mean = _mean(values)
    deviations = values - mean
    squares = deviations * deviations
    sd = _mean(squares) ** 0.5 if ordered[0] < ordered[-1] else 0.0
    numbers |= {"mean": mean, "sd": sd, "cv": sd / mean if mean else nan}
    if sd:
        numbers["skewness"] = _mean(squares * deviations) / sd**3
        numbers["kurtosis"] = _mean(squares * squares) / sd**4 - 3
    return numbers


@dataclass(frozen=True, eq=False)
class MapAgreement:
    """Two methods' estimates of one parameter in one ROI, in stored units.

    `bias` is the mean of second minus first, and `low` and `high` are Bland and Altman's 95 %
    limits. `concordance` is Lin's coefficient. The numbers use all `voxels`; `first` and `second`
    are a sample of them to plot.
    """

    roi: Roi
    parameter: str
    voxels: int
    first: Array
    second: Array
    bias: float = nan
    low: float = nan
    high: float = nan
    concordance: float = nan


def regions(fits: Sequence[Maps], rois: Sequence[Roi]) -> list[Roi]:
    """The ROIs that hold any voxel; failing that, everything that was fitted."""
    drawn = [roi for roi in rois if roi.mask.any()]
    if drawn or not fits:
        return drawn
    fitted = fits[0].mask
    for maps in fits[1:]:
        fitted |= maps.mask
    return [Roi(WHOLE_FIT, fitted)]


def in_order(fits: Iterable[Maps]) -> list[Maps]:
    """As the methods are listed, whichever was fitted first; then imported maps."""
    return sorted(fits, key=lambda maps: [*METHODS, maps.method].index(maps.method))


def shared_parameters(first: Maps, second: Maps) -> list[str]:
    return [name for name in first.parameters if name in second.parameters]


def agreement(first: Maps, second: Maps, parameter: str, roi: Roi) -> MapAgreement:
    """Compare the voxels of an ROI that both fits estimated."""
    where = voxels_of(roi.mask)
    x, y = (maps.within(where)[parameter] for maps in (first, second))
    both = np.isfinite(x) & np.isfinite(y)
    x, y = x[both].astype(float), y[both].astype(float)
    if len(x) < 2:
        return MapAgreement(roi, parameter, len(x), x, y)
    difference = y - x
    bias, spread = float(difference.mean()), 1.96 * float(difference.std(ddof=1))
    # Lin's coefficient is one minus the mean squared difference over its value by chance.
    by_chance = x.var() + y.var() + bias**2
    concordance = float(1 - (difference**2).mean() / by_chance) if by_chance else 1.0
    shown = np.random.default_rng(0).choice(len(x), min(len(x), PLOTTED), replace=False)
    return MapAgreement(
        roi, parameter, len(x), x[shown], y[shown], bias, bias - spread, bias + spread, concordance
    )


def plotted_range(values: Sequence[Array]) -> tuple[float, float]:
    """An axis range that a few wild estimates cannot stretch."""
    typical = [np.percentile(some, [1, 25, 75, 99]) for some in values if len(some)]
    if not typical:
        return 0.0, 1.0
    lowest, lower, upper, highest = np.transpose(typical)
    reach = 3 * (upper - lower)
    low, high = np.maximum(lowest, lower - reach).min(), np.minimum(highest, upper + reach).max()
    margin = 0.05 * (high - low) or 0.05 * abs(high) or 1
    return float(low - margin), float(high + margin)
