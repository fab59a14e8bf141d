"""The change of each ROI between two visits. Each visit is fitted on its own grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.fitting import fit
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.methods.b_values import listed
from napari_voxelwise.ivim.models import ADC, IVIM, SignalModel, model_named
from napari_voxelwise.ivim.models.base import JITTER, Need
from napari_voxelwise.ivim.roi_fit import RoiEstimate, difference, fit_roi
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.visits.registration import VisitRegistration, register_visits
from napari_voxelwise.progress import Progress, part, silent

VOLUME = "volume"
# A carried ROI of which less than the first share was imaged again is not the same region. Below
# the second, that is said.
LEAST_INSIDE, MOSTLY_INSIDE = 0.5, 0.95


class CannotCompare(InputError):
    """The visits have too little in common. The message names no file and no patient."""


class RegistrationFailed(CannotCompare):
    """The ROIs cannot be carried to the later visit."""


class ChangeRow(NamedTuple):
    """One ROI and parameter in stored units, or the ROI's `VOLUME`. What is unknown is NaN.

    `change` is after minus before, within 95 % limits that hold these two scans' noise, motion and
    residual. It is `significant` (1) if they exclude zero. An `undetermined` (1) parameter has no
    value in that visit and no change, only limits. `rose` and `fell` are shares of the ROI's
    voxels, for D alone. The later volume of an ROI that was `carried` (1) is no measurement.
    """

    roi: str
    parameter: str
    before: float = nan
    after: float = nan
    change: float = nan
    change_low: float = nan
    change_high: float = nan
    percent: float = nan
    significant: int = 0
    undetermined: int = 0
    before_low: float = nan
    before_high: float = nan
    after_low: float = nan
    after_high: float = nan
    rose: float = nan
    fell: float = nan
    poor_fit: int = 0
    carried: int = 0
    unit: str = ""
    model: str = ""
    days: int | None = None


COLUMNS = ChangeRow._fields


@dataclass(frozen=True, eq=False)
class Change:
    """`before` and `after` have only the b-values that were compared. Their ROIs are in pairs.

    `fits` are the two visits' maps within the ROIs, unless the registration failed.
    """

    before: Series
    after: Series
    before_rois: list[Roi]
    after_rois: list[Roi]
    carried: frozenset[str]
    registration: VisitRegistration
    model: SignalModel
    estimates: list[tuple[RoiEstimate, RoiEstimate]]
    fits: tuple[Maps, Maps] | None = field(repr=False)
    notes: tuple[str, ...]

    @property
    def days(self) -> int | None:
        """Between the visits, if both have a date."""
        first, second = self.before.metadata.date, self.after.metadata.date
        return (second - first).days if first and second else None

    @cached_property
    def map(self) -> Array:
        """On the earlier grid: 1 where D rose beyond its uncertainty, -1 where it fell, else 0.

        It is NaN outside the ROIs, and where either visit has no estimate.
        """
        if self.fits is None:
            return np.full(self.before.shape, nan, np.float32)
        names = "D", "D_low", "D_high"
        later = {name: self.registration.to_before(self.fits[1][name], 0) for name in names}
        _, low, high = difference(self.fits[0], later, "D")
        return np.where(np.isfinite(low), (low > 0) * np.float32(1) - (high < 0), np.float32(nan))

    @cached_property
    def rows(self) -> list[ChangeRow]:
        rows = []
        for old, new, pair in zip(self.before_rois, self.after_rois, self.estimates, strict=True):
            shared: dict[str, Any] = {
                "poor_fit": int(any(each.poor_fit for each in pair)),
                "carried": int(old.name in self.carried),
                "model": self.model.name,
                "days": self.days,
            }
            for name, parameter in self.model.parameters.items():
                numbers = _numbers(*pair, name)
                numbers |= self._shares(old) if name == "D" else {}
                rows.append(ChangeRow(old.name, name, **numbers, **shared, unit=parameter.unit))
            first = float(old.mask.sum() * geometry.voxel_volume(self.before.affine))
            second = float(new.mask.sum() * geometry.voxel_volume(self.after.affine))
            row = ChangeRow(old.name, VOLUME, first, second, second - first, **shared, unit="mm3")
            rows.append(row._replace(percent=100 * row.change / first))
        return rows

    def _shares(self, roi: Roi) -> dict[str, float]:
        signs = self.map[roi.mask]
        signs = signs[np.isfinite(signs)]
        if not signs.size:
            return {}
        return {"rose": float(np.mean(signs > 0)), "fell": float(np.mean(signs < 0))}


def compare_visits(
    before: Series,
    after: Series,
    before_rois: Sequence[Roi],
    after_rois: Sequence[Roi] | None = None,
    registration: VisitRegistration | None = None,
    model: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Change:
    """Estimate each ROI in both visits, at the b-values that they have in common.

    `after_rois` are paired with `before_rois` by name; an ROI without a partner is carried over by
    the `registration`, which is made if it is not given. The model is IVIM if both visits support
    it, and otherwise ADC.
    """
    before_rois = [roi for roi in before_rois if roi.mask.any()]
    if not before_rois:
        raise CannotCompare("There is no ROI in the earlier visit.")
    if registration is None:
        registration = register_visits(before, after, before_rois, threads, part(progress, 0, 0.4))
    notes = _differences(before, after)
    before, after, chosen = _common_b_values(before, after, model, notes)
    pairs, carried = pair_rois(before_rois, after_rois or [], registration, notes)
    estimates = []
    for done, (old, new) in enumerate(pairs):
        progress(0.4 + 0.1 * done / len(pairs), "Estimating the ROIs")
        pair = fit_roi(before, old.mask, chosen.name), fit_roi(after, new.mask, chosen.name)
        estimates.append(pair)
        for visit, estimate in zip(("before", "after"), pair, strict=True):
            notes += [f"“{old.name}”, {visit}: {remark}" for remark in estimate.remarks]
    old_rois, new_rois = (list(each) for each in zip(*pairs, strict=True))
    fits = None
    if registration.failed:
        notes.append("The visits could not be registered, so there is no map of the change.")
    else:
        # The map compares the same anatomy, also where the later outline has left it.
        masks = (
            np.any([roi.mask for roi in rois], axis=0)
            for rois in (old_rois, new_rois + registration.carry(old_rois))
        )
        shares = part(progress, 0.5, 0.75), part(progress, 0.75, 1)
        first, second = (
            fit(series, mask=mask, threads=threads, progress=share, model=chosen.name)
            for series, mask, share in zip((before, after), masks, shares, strict=True)
        )
        fits = first, second
    found = carried, registration, chosen, estimates, fits, tuple(notes)
    return Change(before, after, old_rois, new_rois, *found)


def _numbers(before: RoiEstimate, after: RoiEstimate, name: str) -> dict[str, Any]:
    change, low, high = map(float, difference(before, after, name))
    numbers: dict[str, Any] = {"change_low": low, "change_high": high}
    for visit, estimate in (("before", before), ("after", after)):
        numbers[visit] = nan if name in estimate.undetermined else estimate[name]
        numbers[f"{visit}_low"], numbers[f"{visit}_high"] = estimate.interval(name)
    if name in before.undetermined | after.undetermined:
        return numbers | {"undetermined": 1}
    percent = 100 * change / before[name]
    return numbers | {"change": change, "percent": percent, "significant": int(low > 0 or high < 0)}


def pair_rois(
    before: Sequence[Roi], after: Sequence[Roi], registration: VisitRegistration, notes: list[str]
) -> tuple[list[tuple[Roi, Roi]], frozenset[str]]:
    """Each ROI with its later self, and the names of those that were carried."""
    drawn = {roi.name.casefold(): roi for roi in after if roi.mask.any()}
    if len(before) == len(drawn) == 1:  # a file's only ROI is often named after the file
        (only,) = drawn.values()
        if registration.failed or (registration.carry(before)[0].mask & only.mask).any():
            drawn = {before[0].name.casefold(): only}
    pairs, carried = [], set()
    for roi in before:
        if partner := drawn.pop(roi.name.casefold(), None):
            pairs.append((roi, replace(partner, name=roi.name)))
            continue
        if registration.failed:
            raise RegistrationFailed(
                "The ROIs cannot be carried over, because the visits could not be registered: "
                "they may not show the same region of one patient."
            )
        if (inside := registration.share_inside(roi.mask)) < MOSTLY_INSIDE:
            ending = ", so it is left out." if inside < LEAST_INSIDE else "."
            notes.append(f"The later visit covers only {inside:.0%} of “{roi.name}”{ending}")
        if inside >= LEAST_INSIDE:
            pairs.append((roi, registration.carry([roi])[0]))
            carried.add(roi.name)
    notes += [
        f"“{roi.name}” has no ROI of that name in the earlier visit." for roi in drawn.values()
    ]
    if not pairs:
        raise RegistrationFailed("The ROIs lie outside the images of the later visit.")
    return pairs, frozenset(carried)


def _differences(before: Series, after: Series) -> list[str]:
    """Sentences on what, besides the patient, can make the estimates differ."""
    notes = []
    first, second = before.metadata, after.metadata
    if first.date and second.date and first.date > second.date:
        notes.append("The visit given as the earlier one has the later date.")
    if first.dicom and second.dicom and first.dicom.patient != second.dicom.patient:
        notes.append("The two visits' files differ in the patient's name or ID.")
    if first.scanner and second.scanner and first.scanner != second.scanner:
        notes.append(f"The scanner differs: {first.scanner}, then {second.scanner}.")
    sizes = [np.sort(geometry.voxel_size(each.affine)) for each in (before, after)]
    if not np.allclose(sizes[0], sizes[1], rtol=0.05):
        old, new = (" × ".join(f"{mm:.3g}" for mm in size) for size in sizes)
        notes.append(f"The voxel size differs: {old} mm, then {new} mm.")
    return notes


def _common_b_values(
    before: Series, after: Series, model: str | None, notes: list[str]
) -> tuple[Series, Series, SignalModel]:
    """Both at the b-values that they share or, if those are too few, in their shared range."""
    first, second = before.b_values, after.b_values
    same = abs(first[:, None] - second) <= JITTER * np.maximum(first[:, None], second) + 2
    shared = np.asarray(same.any(axis=1)), np.asarray(same.any(axis=0))
    span = Need(1, max(first.min(), second.min()), min(first.max(), second.max()))
    in_range = span.within(first) | shared[0], span.within(second) | shared[1]
    for chosen in [model_named(model)] if model else [IVIM, ADC]:
        for old, new in (shared, in_range):
            if not (chosen.lack(first[old]) or chosen.lack(second[new])):
                if not (shared[0].all() and shared[1].all()):
                    notes.append(
                        f"The b-values differ: {listed(first)}, then {listed(second)}. Compared "
                        f"were b = {listed(first[old])} and b = {listed(second[new])}."
                    )
                return _at(before, old), _at(after, new), chosen
    raise CannotCompare(
        f"The visits have too few b-values in common for the {chosen.label} model: "
        f"b = {listed(first)}, then b = {listed(second)}."
    )


def _at(series: Series, volumes: Array) -> Series:
    if volumes.all():
        return series
    return replace(series, signal=series.signal[..., volumes], b_values=series.b_values[volumes])
