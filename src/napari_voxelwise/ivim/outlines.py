"""How well two readers' outlines agree: in one series, and over a cohort."""

from collections.abc import Iterable, Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.roi_fit import fit_roi
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.visits.change import VOLUME

FEWEST_CASES = 3


class OutlineRow(NamedTuple):
    """One ROI and parameter in stored units, or the ROI's `VOLUME`. What is undetermined is NaN.

    `difference` is the second reader's value minus the first's. The distances are between the two
    surfaces, in both directions: their mean, and their 95th percentile.
    """

    roi: str
    parameter: str
    first: float
    second: float
    difference: float
    dice: float
    mean_distance_mm: float
    hausdorff95_mm: float
    unit: str
    model: str


class ReaderAgreement(NamedTuple):
    """Of one ROI and parameter, over the `cases` in which both readers have a value.

    `icc` is for the absolute agreement of single readers, ICC(2,1), with 95 % limits. `bias` is the
    mean difference, and `lower` and `upper` are Bland and Altman's limits of agreement.
    """

    roi: str
    parameter: str
    model: str
    cases: int
    icc: float
    icc_low: float
    icc_high: float
    bias: float
    lower: float
    upper: float
    median_dice: float
    unit: str


def compare_outlines(
    series: Series, first: Sequence[Roi], second: Sequence[Roi], model: str | None = None
) -> list[OutlineRow]:
    """Of the ROIs that both readers drew under one name, or of the only ROI of each."""
    first, second = ([roi for roi in rois if roi.mask.any()] for rois in (first, second))
    by_name = {roi.name.casefold(): roi for roi in second}
    pairs = [(roi, by_name[roi.name.casefold()]) for roi in first if roi.name.casefold() in by_name]
    if len(first) == len(second) == 1:
        pairs = [(first[0], second[0])]
    if not pairs:
        raise InputError("The two readers have no ROI of the same name.")
    rows = []
    for one, other in pairs:
        distances = surface_distances(one.mask, other.mask, series.affine)
        shape = dice(one.mask, other.mask), distances.mean(), np.percentile(distances, 95)
        estimates = [fit_roi(series, roi.mask, model) for roi in (one, other)]
        values = {
            (name, parameter.unit): [nan if name in e.undetermined else e[name] for e in estimates]
            for name, parameter in estimates[0].model.parameters.items()
        }
        voxel = geometry.voxel_volume(series.affine)
        values[VOLUME, "mm3"] = [float(roi.mask.sum() * voxel) for roi in (one, other)]
        for (name, unit), (a, b) in values.items():
            rest = *map(float, shape), unit, estimates[0].model.name
            rows.append(OutlineRow._make((one.name, name, a, b, b - a, *rest)))
    return rows


def best_pair(rois: Sequence[Roi]) -> tuple[int, int] | None:
    """The indices of the first ROI that another reader's overlaps, and of the closest of those."""
    for first, one in enumerate(rois):
        others = [at for at, other in enumerate(rois) if other.reader != one.reader]
        overlaps = {at: dice(one.mask, rois[at].mask) for at in others}
        if any(overlaps.values()):
            return first, max(overlaps, key=overlaps.__getitem__)
    return None


def dice(one: Array, other: Array) -> float:
    return float(2 * np.count_nonzero(one & other) / (one.sum() + other.sum()))


def surface_distances(one: Array, other: Array, affine: Array) -> Array:
    """In mm, from each surface voxel of either mask to the nearest of the other's.

    Masks that lie in one slice, or in a series of one, have their outlines as surfaces.
    """
    from scipy import ndimage, spatial

    box = ndimage.find_objects((one | other).view(np.uint8))[0]
    neighbours = ndimage.generate_binary_structure(3, 1)
    axis = geometry.slice_axis(one.shape, affine)
    if one[box].shape[axis] == 1:
        np.moveaxis(neighbours, axis, 0)[::2] = False
    first, second = (
        np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box], neighbours)) @ affine[:3, :3].T
        for mask in (one, other)
    )
    return np.r_[spatial.KDTree(second).query(first)[0], spatial.KDTree(first).query(second)[0]]


def by_measure(rows: Iterable[OutlineRow]) -> dict[tuple[str, str, str], list[OutlineRow]]:
    """The cases' rows that have both values, by ROI, parameter and model."""
    groups: dict[tuple[str, str, str], list[OutlineRow]] = {}
    for row in rows:
        if np.isfinite(row.difference):
            groups.setdefault((row.roi, row.parameter, row.model), []).append(row)
    return groups


def reader_agreement(rows: Iterable[OutlineRow]) -> list[ReaderAgreement]:
    """For each ROI and parameter that enough cases have."""
    found = []
    for key, cases in by_measure(rows).items():
        if len(cases) >= FEWEST_CASES:
            values = np.array([(row.first, row.second) for row in cases])
            differences = values[:, 1] - values[:, 0]
            bias, reach = float(differences.mean()), 1.96 * float(differences.std(ddof=1))
            overlap = float(np.median([row.dice for row in cases]))
            numbers = *icc(values), bias, bias - reach, bias + reach, overlap
            found.append(ReaderAgreement._make((*key, len(cases), *numbers, cases[0].unit)))
    return found


def icc(values: Array) -> tuple[float, float, float]:
    """Shrout and Fleiss's ICC(2,1) of `values` (cases, readers), and its 95 % limits."""
    from scipy import special

    n, k = values.shape
    by_case, by_reader = values.mean(axis=1), values.mean(axis=0)
    cases, readers = k * by_case.var(ddof=1), n * by_reader.var(ddof=1)
    error = ((values - by_case[:, None] - by_reader + values.mean()) ** 2).sum() / (n - 1) / (k - 1)
    if readers + error <= 1e-12 * cases:
        return (1.0, 1.0, 1.0) if cases else (nan, nan, nan)
    value = (cases - error) / (cases + (k - 1) * error + k * (readers - error) / n)
    # Satterthwaite's degrees of freedom for the denominator.
    a, b = k * value * readers, (n * (1 + (k - 1) * value) - k * value) * error
    dof = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / (n - 1) / (k - 1))
    ratios = np.array([1 / special.fdtri(n - 1, dof, 0.975), special.fdtri(dof, n - 1, 0.975)])
    limits = (
        n * (ratios * cases - error) / (k * readers + (k * n - k - n) * error + n * ratios * cases)
    )
    return float(value), float(limits[0]), float(limits[1])
