"""Several methods on the same voxels, and how well two of them agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import nan

import numpy as np

from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.model import PARAMETERS
from napari_voxelwise.ivim.registry import METHODS
from napari_voxelwise.ivim.statistics import voxels_of

PLOTTED = 1500  # points an ROI: more only hide each other
WHOLE_FIT = "all fitted voxels"


@dataclass(frozen=True, eq=False)
class Agreement:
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


def estimated(fits: Sequence[Maps]) -> list[str]:
    """The parameters that any of the fits has."""
    return [name for name in PARAMETERS if any(name in maps.parameters for maps in fits)]


def shared_parameters(first: Maps, second: Maps) -> list[str]:
    return [name for name in first.parameters if name in second.parameters]


def agreement(first: Maps, second: Maps, parameter: str, roi: Roi) -> Agreement:
    """Compare the voxels of an ROI that both fits estimated."""
    where = voxels_of(roi.mask)
    x, y = first[parameter][where], second[parameter][where]
    both = np.isfinite(x) & np.isfinite(y)
    x, y = x[both].astype(float), y[both].astype(float)
    if len(x) < 2:
        return Agreement(roi, parameter, len(x), x, y)
    difference = y - x
    bias, spread = float(difference.mean()), 1.96 * float(difference.std(ddof=1))
    # Lin's coefficient is one minus the mean squared difference over its value by chance.
    by_chance = x.var() + y.var() + bias**2
    concordance = float(1 - (difference**2).mean() / by_chance) if by_chance else 1.0
    shown = np.random.default_rng(0).choice(len(x), min(len(x), PLOTTED), replace=False)
    return Agreement(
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
