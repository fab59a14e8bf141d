"""One series with its ROIs and fits, and the rules by which they change.

An `Exam` is never changed, only replaced. So a worker can read one while the user draws on, and
to undo is to go back to an earlier one.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.detect.rois import unused_name
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.anatomy import Anatomy
from napari_voxelwise.ivim.fitting import fit, prepare
from napari_voxelwise.ivim.maps import IMPORTED, Maps, named_apart
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD, METHODS
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, part, silent

Scope = Literal["slice", "rois", "volume"]
SCOPES: tuple[Scope, ...] = ("slice", "rois", "volume")  # each outranks those before it
# Bright enough to be seen on grey and on the maps.
COLOURS = ("#ff5050", "#00e5ff", "#ffe000", "#ff66ff", "#66ff66", "#ff9a1f", "#8c9eff", "#ffffff")
ALIGNMENT = "the visits' alignment"
T = TypeVar("T")
_new_key = itertools.count(os.getpid() << 24).__next__  # an exam may come from a child process


class Lazy(Generic[T]):
    """A slow result, computed by the first thread that asks for it while the others wait."""

    def __init__(self, compute: Callable[[Progress], T]) -> None:
        self.value: T | None = None
        self._compute, self._lock, self._status = compute, threading.Lock(), (0.0, "Waiting")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self._compute,), {"value": self.value}

    def get(self, progress: Progress = silent) -> T:
        def report(fraction: float, message: str) -> None:
            self._status = fraction, message
            progress(fraction, message)

        while not self._lock.acquire(timeout=0.05):
            progress(*self._status)
        try:
            if self.value is None:
                self.value = self._compute(report)
            return self.value
        finally:
            self._lock.release()


class Correction(NamedTuple):
    """A series with its motion corrected, and as it was read, with a note on that motion."""

    applied: motion.CorrectedSeries
    undone: Series


@dataclass(frozen=True, eq=False)
class TrackedRoi(Roi):
    """An ROI with a read-only mask. `key` stays the same through every edit.

    One that is `carried` follows the earlier visit's ROI of its name, until its mask is edited.
    """

    key: int = field(default_factory=_new_key, kw_only=True)
    carried: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class FitRequest:
    """How a fit is made. Two requests are equal if they differ only in where."""

    method: str
    model: str
    engine: str
    settings: Mapping[str, Any]
    scope: Scope = field(default="volume", compare=False)

    @classmethod
    def of(cls, maps: Maps, scope: Scope = "volume") -> Self:
        """Another tool's maps count as a method, by the name that they were given."""
        method, record = maps.name if maps.method == IMPORTED else maps.method, maps.record
        return cls(method, maps.model, record.get("engine", ""), record.get("settings", {}), scope)


@dataclass(frozen=True, eq=False)
class Fit:
    """`series` is what was fitted; None for imported maps. `key` outlasts a change of name.

    A `live` fit came of drawing alone. Nobody asked for it, so it is no work that could be lost.
    `given` is the maps' mask, if it is at hand.
    """

    request: FitRequest
    maps: Maps
    series: Series | None
    key: int = field(default_factory=_new_key)
    live: bool = False
    given: Array | None = field(default=None, repr=False)

    @cached_property
    def mask(self) -> Array:
        return self.maps.mask if self.given is None else self.given

    def covers(self, mask: Array) -> bool:
        return not (mask & ~self.mask).any()

    def is_of(self, series: Series) -> bool:
        """Whether the images and b-values that were fitted are those of `series`."""
        own = self.series or series
        return own.signal is series.signal and np.array_equal(own.b_values, series.b_values)


@dataclass(frozen=True, eq=False)
class Exam:
    """`series` is the scan's, after the motion correction once that is done and while it is wanted.

    `title` may name a patient: it is for the screen alone. `anatomy` is `anatomy_source` on the
    series' slices.
    `stored` holds the scans, ROIs and keys of fits that are in a file, or that the user gave up.
    `nudge` corrects the registration of a later visit, in mm to the right, front and head.
    `recovered` are autosaved ROIs on which the user has not yet decided. `cache` is `fit`'s.
    """

    scan: Scan
    series: Series
    grid: DisplayGrid
    correction: Lazy[Correction]
    cache: dict[str, Any]
    title: str = ""
    corrects_motion: bool = True
    oriented: bool = True
    rois: tuple[TrackedRoi, ...] = ()
    fits: tuple[Fit, ...] = ()
    anatomy: Image | None = None
    anatomy_source: Anatomy | None = None
    truth: Mapping[str, Array] | None = None
    stored: frozenset[object] = frozenset()
    recovered: tuple[Roi, ...] = ()
    saved_as: Path | None = None
    nudge: tuple[float, ...] = (0, 0, 0)
    key: int = field(default_factory=_new_key)

    @classmethod
    def of(cls, scan: Scan, title: str = "", rois: Iterable[Roi] = (), **others: Any) -> Self:
        """As it was read, with nothing unsaved."""
        grid = DisplayGrid(scan.series.shape, scan.series.affine)
        exam = cls(grid=grid, title=title, **_of_scan(scan), **others).with_rois(rois)
        return exam.with_stored(exam.contents)

    @property
    def contents(self) -> list[object]:
        """What saved work holds, as `stored` lists it."""
        fits = (each.key for each in self.fits)
        return [self.scan, self.anatomy_source, self.nudge, *self.rois, *fits]

    @cached_property
    def drawn(self) -> list[TrackedRoi]:
        """The ROIs that hold a voxel."""
        return [roi for roi in self.rois if roi.mask.any()]

    @property
    def outlined(self) -> list[TrackedRoi]:
        """Those of `drawn` that were not merely carried over."""
        return [roi for roi in self.drawn if not roi.carried]

    @property
    def has_unsaved_rois(self) -> bool:
        return not self.stored.issuperset(self.outlined)

    @property
    def unsaved(self) -> list[str]:
        """In words, what closing the exam would lose."""
        kinds = {
            "ROIs": self.has_unsaved_rois,
            "fits": any(
                each.series and not each.live and each.key not in self.stored for each in self.fits
            ),
            "corrections to the volumes": self.scan not in self.stored,
            "the anatomy's alignment": self.anatomy_source not in self.stored
            and bool(self.anatomy_source and self.anatomy_source.remark(self.series)),
            ALIGNMENT: any(self.nudge) and self.nudge not in self.stored,
        }
        return [kind for kind, lost in kinds.items() if lost]

    @cached_property
    def roi_mask(self) -> Array:
        """Boolean (x, y, z): the voxels in any ROI."""
        mask = self.grid.from_display(np.zeros(self.grid.shape, bool))
        for roi in self.rois:
            mask |= roi.mask
        return mask

    @cached_property
    def stale(self) -> dict[str, str]:
        """By a fit's name, why fitting again would give other maps."""
        reasons = {}
        for each in self.fits:
            if not each.is_of(self.series):
                reasons[each.maps.name] = "the series or its b-values changed"
            elif each.request.scope == "rois" and not np.array_equal(self.roi_mask, each.mask):
                reasons[each.maps.name] = "the ROIs changed"
        return reasons

    def with_stored(self, things: Iterable[object]) -> Self:
        return replace(self, stored=self.stored.union(things))

    def with_scan(self, scan: Scan) -> Self:
        """After a correction to the table of volumes. Its motion must be measured again."""
        return replace(self, **_of_scan(scan))

    def with_motion(self, corrects: bool) -> Self:
        """With the motion correction applied or undone, as far as it is known."""
        series = self.scan.series
        if (known := self.correction.value) is not None:
            series = known.applied if corrects else known.undone
        return replace(self, corrects_motion=corrects, series=series)

    def with_rois(self, added: Iterable[Roi]) -> Self:
        """Each gets a name and a colour of its own. It replaces a carried ROI of its name."""
        rois = list(self.rois)
        for roi in added:
            rois = [each for each in rois if not (each.carried and each.name == roi.name)]
            own: dict[str, Any] = {
                "name": unused_name(roi.name, [each.name for each in rois]),
                "colour": roi.colour or min(COLOURS, key=[each.colour for each in rois].count),
                "mask": self._own(roi.mask),
                "key": _new_key(),
                "carried": False,
            }
            rois.append(TrackedRoi(**vars(roi) | own))
        return replace(self, rois=tuple(rois))

    def with_edit(self, key: int, **changes: Any) -> Self:
        """With another name, mask, colour or reader for one ROI."""
        if "name" in changes:
            others = [roi.name for roi in self.rois if roi.key != key and not roi.carried]
            changes["name"] = unused_name(changes["name"].strip() or "ROI", others)
        if "mask" in changes:
            changes |= {"mask": self._own(changes["mask"]), "carried": False}
        rois = (
            replace(roi, **changes) if roi.key == key else roi
            for roi in self.rois
            if roi.key == key or roi.name != changes.get("name")
        )
        return replace(self, rois=tuple(rois))

    def with_carried(self, carried: Iterable[Roi]) -> Self:
        """With these in place of the ROIs that were carried before, or that are empty."""
        new, rois = {roi.name: roi for roi in carried}, []

        def tracked(roi: Roi, key: int) -> TrackedRoi:
            own: dict[str, Any] = {"mask": self._own(roi.mask), "key": key, "carried": True}
            return TrackedRoi(**vars(roi) | own)

        for old in self.rois:
            heir = new.pop(old.name, None)
            if heir and old not in self.outlined:
                rois.append(tracked(heir, old.key))
            elif not old.carried:
                rois.append(old)
        return replace(self, rois=(*rois, *(tracked(roi, _new_key()) for roi in new.values())))

    def with_fits(self, added: Iterable[Fit] = (), removed: Iterable[Fit] = ()) -> Self:
        """A fit replaces an earlier one of the same request, unless that would lose its voxels.

        So a slice never replaces the ROIs' fit, nor the ROIs the volume's.
        """
        gone = {each.key for each in removed}
        fits = [each for each in self.fits if each.key not in gone]
        for new in added:
            if all(old.key != new.key or old.live for old in fits):
                fits = [*(old for old in fits if not self._replaces(new, old)), new]
        return replace(self, fits=tuple(_named(fits)))

    @property
    def ready(self) -> bool:
        """Whether `series` is what a fit would be of: no motion correction is still to come."""
        known = self.correction.value
        return not self.corrects_motion or (known is not None and self.series is known.applied)

    @property
    def live_fit(self) -> Fit | None:
        return next((each for each in self.fits if each.live), None)

    def roi_fit(self, request: FitRequest) -> Fit | None:
        """The fit of the ROIs by this request, stale or not."""
        alike = (each for each in self.fits if each.request == request)
        return next((each for each in alike if each.request.scope == "rois"), None)

    def follows_rois(self, request: FitRequest) -> bool:
        """Whether the ROIs' map is made with no click: it is the default's, and no wider fit's."""
        if request.method != DEFAULT_METHOD or not (self.drawn and self.ready):
            return False
        wider = (each for each in self.fits if each.request.scope != "rois")
        same = (each for each in wider if each.request == request and each.is_of(self.series))
        return self.roi_fit(request) is not None or not any(f.covers(self.roi_mask) for f in same)

    def with_following(self, new: Fit) -> Self:
        """A fit of the ROIs takes the place of that of its request, and of no other.

        If there is none it is live, and goes first, so that the latest fit stays the latest.
        """
        fits = list(self.fits)
        if (old := self.roi_fit(new.request)) is None:
            fits.insert(0, replace(new, live=True))
        else:
            fits[fits.index(old)] = replace(new, key=old.key, live=old.live)
        return replace(self, fits=tuple(_named(fits)))

    def prepare(
        self, request: FitRequest, index: int, threads: int | None, progress: Progress = silent
    ) -> None:
        """Do ahead whatever makes a fit within the slice of this index quick."""
        settings = METHODS[request.method].settings(**request.settings)
        how = request.method, request.model, settings
        prepare(self.series, *how, index, self.cache, progress, threads)
        _ = self.series.body

    def refitted(self, request: FitRequest, progress: Progress = silent) -> Fit:
        """Of the ROIs as they are now."""
        return self._fit(replace(request, scope="rois"), self.roi_mask, progress)

    def voxels(self, scope: Scope, slice_index: int) -> Array:
        """What to fit. An ROI counts as body even where the signal is too weak to be found."""
        if scope == "rois":
            if not self.drawn:
                raise InputError(
                    "The ROI is empty: draw with Brush, Polygon or Ellipse, or fit this slice "
                    "instead."
                )
            return self.roi_mask
        mask = self.series.body | self.roi_mask
        if scope == "slice":
            slices = np.moveaxis(mask, self.series.slice_axis, 0)
            slices[:slice_index] = slices[slice_index + 1 :] = False
            if not mask.any():
                raise InputError("No body was found in this slice. Draw an ROI to fit it anyway.")
        return mask

    def fitted(
        self, requests: Sequence[FitRequest], slice_index: int = 0, progress: Progress = silent
    ) -> list[Fit]:
        """A fit for each request, after the motion correction. One that is there already serves."""
        if self.corrects_motion:
            self.correction.get(progress)
        exam, fits = self.with_motion(self.corrects_motion), []
        for index, request in enumerate(requests):
            mask = exam.voxels(request.scope, slice_index)
            step = part(progress, index / len(requests), (index + 1) / len(requests))
            fits.append(exam._serving(request, mask) or exam._fit(request, mask, step))
        return fits

    def _serving(self, request: FitRequest, mask: Array) -> Fit | None:
        for old in self.fits:
            valid = old.request == request and old.is_of(self.series)
            wider = SCOPES.index(old.request.scope) > SCOPES.index(request.scope)
            same = old.request.scope == request.scope and np.array_equal(old.mask, mask)
            if valid and (same or (wider and old.covers(mask))):
                return replace(old, live=False) if old.live else old
        return None

    def _fit(self, request: FitRequest, mask: Array, progress: Progress) -> Fit:
        maps = fit(
            self.series,
            request.method,
            None if request.scope == "volume" and not self.drawn else mask,
            engine=request.engine,
            settings=METHODS[request.method].settings(**request.settings),
            progress=progress,
            model=request.model,
            cache=self.cache,
        )
        return Fit(request, maps, self.series, given=mask)

    def _replaces(self, new: Fit, old: Fit) -> bool:
        outranked = SCOPES.index(old.request.scope) > SCOPES.index(new.request.scope)
        keeps_more = outranked and old.is_of(self.series) and not new.covers(old.mask)
        return old.request == new.request and not keeps_more

    def _own(self, mask: Array) -> Array:
        """A read-only copy, laid out in memory as the layers are, which keeps both quick."""
        copy = np.array(self.grid.to_display(mask), bool, order="C")
        copy.flags.writeable = False
        return self.grid.from_display(copy)


def computed_image(adc: Maps, b_value: float) -> Array:
    """(x, y, z): the signal that one exponential gives at `b_value`, and 0 outside the body."""
    return np.nan_to_num(adc["S0"] * np.exp(adc["D"] * np.float32(-b_value)), copy=False)


def _of_scan(scan: Scan) -> dict[str, Any]:
    series = scan.series
    correction = Lazy(partial(_correction, series))
    return {"scan": scan, "series": series, "correction": correction, "cache": {}}


def _correction(series: Series, progress: Progress) -> Correction:
    applied = motion.correct(series, None, progress)
    return Correction(applied, motion.uncorrected(series, applied.motion))


def _named(fits: Sequence[Fit]) -> list[Fit]:
    """Each by its method, and by whatever tells it from the others of that method."""
    plain = []
    for each in fits:
        twins = (other.request.scope for other in fits if other.request == each.request)
        scope = each.request.scope
        where = "" if scope == max(twins, key=SCOPES.index) else f" ({scope.replace('roi', 'ROI')})"
        plain.append(each.maps.renamed(each.request.method + where))
    return [
        each if each.maps.name == maps.name else replace(each, maps=maps)
        for each, maps in zip(fits, named_apart(plain), strict=True)
    ]
