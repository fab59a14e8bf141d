"""Statistics of fitted maps within ROIs, in the maps' stored units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import NamedTuple

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.methods.registry import METHODS

Voxels = tuple[Array, ...]


class RoiRow(NamedTuple):
    """One ROI, method and parameter. What cannot be computed is NaN.

    `voxels` counts those with an estimate, out of `roi_voxels`; `volume_mm3` is the whole ROI's.
    Moments divide by the count, as numpy's do, and `kurtosis` is the excess over a normal's.
    `rmse` is the mean of the rmse map, in signal units. `flagged` is a fraction of the voxels
    given to the fit. `bias` and `mae` are the mean error and mean absolute error against a truth.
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


COLUMNS = RoiRow._fields
IN_PARAMETER_UNITS = ("mean", "sd", "median", "p5", "p25", "p75", "p95", "bias", "mae")


def roi_table(
    fits: Iterable[Maps], rois: Iterable[Roi], truth: Mapping[str, Array] | None = None
) -> list[RoiRow]:
    """A row for each ROI, fit and estimated parameter. A shared voxel counts in each of its ROIs.

    `truth` holds (x, y, z) maps by parameter; fD* follows from f and D*.
    """
    fits = list(fits)
    rows = []
    for roi in rois:
        where = voxels_of(roi.mask)
        true = _truth_at(truth or {}, where)
        for maps in fits:
            if roi.mask.shape != maps["D"].shape:
                raise InputError(
                    f"The ROI {roi.name} has shape {roi.mask.shape}, "
                    f"but the maps have shape {maps['D'].shape}."
                )
            shared = {
                "rmse": _mean(finite(maps["rmse"][where])),
                "flagged": _mean(finite(maps["flags"][where]) > 0),
                "volume_mm3": len(where[0]) * geometry.voxel_volume(maps.affine),
            }
            for name in maps.parameters:
                estimates = maps[name][where]
                values = finite(estimates)
                numbers = shared | _distribution(values)
                if name in true:
                    errors = finite(estimates - true[name])
                    numbers |= {"bias": _mean(errors), "mae": _mean(np.abs(errors))}
                row = RoiRow(roi.name, maps.method, name, len(values), **numbers)  # type: ignore[arg-type]
                rows.append(row._replace(roi_voxels=len(where[0]), unit=maps.parameter(name).unit))
    return rows


def voxels_of(mask: Array) -> Voxels:
    """`np.nonzero(mask)` in no particular order; far quicker, as it follows the memory layout."""
    axes = np.argsort([-abs(stride) for stride in mask.strides], kind="stable")
    stored = mask.transpose(axes)
    indices = np.unravel_index(np.flatnonzero(stored), stored.shape)
    return tuple(indices[place] for place in np.argsort(axes))


def finite(values: Array) -> Array:
    """The finite values, flat and in double precision."""
    return values[np.isfinite(values)].astype(float)


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else nan


def _truth_at(truth: Mapping[str, Array], where: Voxels) -> dict[str, Array]:
    true = {name: truth[name][where] for name in truth}
    if "f" in true and "Dstar" in true:
        true.setdefault("fDstar", true["f"] * true["Dstar"])
    return true


def _distribution(values: Array) -> dict[str, float]:
    if not values.size:
        return {}
    # numpy sorts faster than it selects five percentiles from unsorted values.
    ordered = np.sort(values)
    levels = np.percentile(ordered, [5, 25, 50, 75, 95]).tolist()
    numbers = dict(zip(("p5", "p25", "median", "p75", "p95"), levels, strict=True))
    mean = _mean(values)
    deviations = values - mean
    squares = deviations * deviations
    sd = _mean(squares) ** 0.5 if ordered[0] < ordered[-1] else 0.0
    numbers |= {"mean": mean, "sd": sd, "cv": sd / mean if mean else nan}
    if sd:
        numbers["skewness"] = _mean(squares * deviations) / sd**3
        numbers["kurtosis"] = _mean(squares * squares) / sd**4 - 3
    return numbers


# Several methods on the same voxels, and how well two of them agree.

PLOTTED = 1500  # points an ROI: more only hide each other
WHOLE_FIT = "all fitted voxels"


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
    """As the methods are listed, whichever was fitted first."""
    return sorted(fits, key=lambda maps: list(METHODS).index(maps.method))


def shared_parameters(first: Maps, second: Maps) -> list[str]:
    return [name for name in first.parameters if name in second.parameters]


def agreement(first: Maps, second: Maps, parameter: str, roi: Roi) -> MapAgreement:
    """Compare the voxels of an ROI that both fits estimated."""
    where = voxels_of(roi.mask)
    x, y = first[parameter][where], second[parameter][where]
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
