"""What the fitting widget is working on. Views read its attributes and call its methods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_voxelwise import ivim
from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.gui.widgets.old_tasks import Refresher, Work
from napari_voxelwise.ivim import decay as inspection
from napari_voxelwise.ivim import statistics
from napari_voxelwise.ivim.maps import DIAGNOSTIC_MAPS
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.ivim.motion import Motion, estimate
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.statistics import RoiRow, roi_table
from napari_voxelwise.progress import Progress

Scope = Literal["rois", "slice", "volume"]


@dataclass(frozen=True, eq=False)
class Request:
    """What a fit was made from, kept to tell when it is stale."""

    series: ivim.Series
    method: str
    engine: str
    settings: Any
    scope: Scope


class FittingState(QObject):
    """Arrays are in the file's (x, y, z) order; `grid` converts them for display."""

    opened = Signal()  # another series, or none: ROIs, fits, truth and anatomy were dropped
    series_changed = Signal()  # after `opened`, and after a correction on the same grid
    anatomy_changed = Signal()
    rois_changed = Signal()  # added, removed, renamed or painted, also during a stroke
    active_roi_changed = Signal()
    fits_changed = Signal()
    display_changed = Signal()  # shown_method, parameter, overlay or hidden
    choices_changed = Signal()  # method, engine, settings or scope
    stale_changed = Signal()
    fit_requested = Signal(list)  # emit with method names, to fit them with the present choices
    fit_finished = Signal(list)  # the names that such a request fitted; not emitted on failure

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.method: str = ivim.DEFAULT_METHOD
        self.engine = "native"
        self.scope: Scope = "slice"
        self.settings: dict[str, Any] = {
            name: method.settings() for name, method in ivim.METHODS.items()
        }
        self.parameter = "D"  # a key of PARAMETERS
        self.overlay: str | None = "D"  # the visible map: `parameter`, an extra map, or none
        self._reset(None, None, "")

    def _reset(self, scan: Scan | None, truth: Mapping[str, Array] | None, title: str) -> None:
        series: ivim.Series | None = scan.series if scan else None
        # `series` is the scan's, or a registered copy. `title` may name a patient: screen only.
        self.scan, self.series, self.truth, self.title = scan, series, truth, title
        self.grid = DisplayGrid(series.shape, series.affine) if series else None
        self.anatomy: Image | None = None  # on the series' slices, with finer pixels
        # The masks are live views of what the user paints: copy them before a worker reads them.
        self.rois: list[Roi] = []
        self.active_roi: Roi | None = None
        self.fits: dict[str, ivim.Maps] = {}
        self.requests: dict[str, Request] = {}
        self.stale: dict[str, str] = {}  # method: why, such as "the ROIs changed"
        self.shown_method: str | None = None
        self.hidden: Array | None = None
        self.other_map = ""  # the title of a review layer that shows in place of a map

    @property
    def maps(self) -> ivim.Maps | None:
        """The fit that is shown."""
        return self.fits.get(self.shown_method or "")

    @property
    def folder(self) -> Path | None:
        """Where file dialogs start."""
        return self.scan.origin[0][0].parent if self.scan and self.scan.origin else None

    def open(
        self, scan: Scan | None, truth: Mapping[str, Array] | None = None, title: str = ""
    ) -> None:
        """Start afresh. Nothing of the last series survives, so nothing can be shown over this."""
        self._reset(scan, truth, title)
        for signal in (
            self.opened,
            self.series_changed,
            self.anatomy_changed,
            self.rois_changed,
            self.active_roi_changed,
            self.fits_changed,
            self.display_changed,
            self.stale_changed,
        ):
            signal.emit()

    def replace_series(self, series: ivim.Series) -> None:
        """Swap in a corrected copy on the same grid. ROIs stay, and fits go stale."""
        self.series = series
        self.series_changed.emit()
        self._check_stale()

    def correct(self, scan: Scan) -> None:
        """Take a corrected table of volumes."""
        self.scan = scan
        self.replace_series(scan.series)

    def set_anatomy(self, anatomy: Image | None) -> None:
        self.anatomy = anatomy
        self.anatomy_changed.emit()

    def set_rois(self, rois: Iterable[Roi], active: Roi | None) -> None:
        """Called by the ROI layers, which own the masks."""
        before = self.active_roi
        self.rois, self.active_roi = list(rois), active
        self.rois_changed.emit()
        if active is not before:
            self.active_roi_changed.emit()
        self._check_stale()

    def set_active_roi(self, roi: Roi | None) -> None:
        if roi is not self.active_roi:
            self.active_roi = roi
            self.active_roi_changed.emit()

    def roi_copies(self) -> list[Roi]:
        """The ROIs that hold a voxel, safe to hand to a worker."""
        return [replace(roi, mask=roi.mask.copy("K")) for roi in self.rois if roi.mask.any()]

    def roi_mask(self) -> Array:
        """A new boolean (x, y, z) array: the voxels in any ROI."""
        assert self.series is not None
        mask = np.zeros_like(self.rois[0].mask) if self.rois else np.zeros(self.series.shape, bool)
        for roi in self.rois:
            mask |= roi.mask
        return mask

    def choose(
        self,
        method: str | None = None,
        engine: str | None = None,
        scope: Scope | None = None,
        settings: Any = None,
    ) -> None:
        """Change how the next fit is made. `settings` belong to the chosen method."""
        self.method = method or self.method
        self.engine = engine or self.engine
        self.scope = scope or self.scope
        if settings is not None:
            self.settings[self.method] = settings
        self.choices_changed.emit()
        self._check_stale()

    def request(self, method: str) -> Request:
        """The present choices, for this method."""
        assert self.series is not None
        engine = self.engine if self.engine in ivim.METHODS[method].engines else "native"
        return Request(self.series, method, engine, self.settings[method], self.scope)

    def add_fits(
        self, results: Iterable[tuple[Request, ivim.Maps]], show: str | None = None
    ) -> None:
        """Keep each as its method's fit. Show the method `show` if it has one, or else the last."""
        for request, maps in results:
            self.fits[request.method], self.requests[request.method] = maps, request
            self.shown_method, self.hidden = request.method, None
        if show in self.fits:
            self.shown_method = show
        self._settle_overlay(self.overlay or self.parameter)
        self._check_stale()
        self.fits_changed.emit()
        self.display_changed.emit()

    def show_method(self, method: str) -> None:
        self.shown_method, self.hidden = method, None
        self.show_overlay(self.overlay)

    def show_overlay(self, name: str | None) -> None:
        """Show this map of the shown fit, or none."""
        self._settle_overlay(name)
        self.display_changed.emit()

    def hide_voxels(self, hidden: Array | None) -> None:
        """Make these voxels (boolean x, y, z) transparent, until another fit is shown."""
        self.hidden = hidden
        self.display_changed.emit()

    def _settle_overlay(self, name: str | None) -> None:
        if self.maps is not None:
            if self.parameter not in self.maps.parameters:
                self.parameter = self.maps.parameters[0]
            if name is not None and name not in shown_maps(self.maps):
                name = self.parameter
        if name in PARAMETERS:
            self.parameter = name
        self.overlay = name

    def _check_stale(self) -> None:
        reasons = {method: self._why_stale(method) for method in self.fits}
        stale = {method: reason for method, reason in reasons.items() if reason}
        if stale != self.stale:
            self.stale = stale
            self.stale_changed.emit()

    def _why_stale(self, method: str) -> str:
        request = self.requests[method]
        if request.series is not self.series:
            return "the series or its b-values changed"
        if request.settings != self.settings[method]:
            return "the settings changed"
        if request.scope == "rois" and not np.array_equal(self.roi_mask(), self.fits[method].mask):
            return "the ROIs changed"
        return ""


def shown_maps(maps: ivim.Maps) -> list[str]:
    """The maps that get a layer: the fitted parameters, then a method's own, such as clusters."""
    usual = {*PARAMETERS, *DIAGNOSTIC_MAPS}
    extra = [name for name in maps if name not in usual and not name.endswith(("_low", "_high"))]
    return [*maps.parameters, *extra]


# Results that keep themselves up to date: the ROI table, the selected ROI's decay, and motion.

NamedDecay = tuple[str, inspection.Decay]


class LiveResults(QObject):
    rows_changed = Signal()
    decay_changed = Signal()
    motion_changed = Signal()

    def __init__(self, parent: QObject, state: FittingState) -> None:
        super().__init__(parent)
        self._state = state
        self.rows: Sequence[RoiRow] = []
        self.decay: NamedDecay | None = None
        self.motion: Motion | None = None
        self._checked: ivim.Series | None = None
        self._table = Refresher(self, self._prepare_rows, self._take_rows)
        self._decay = Refresher(self, self._prepare_decay, self._take_decay)
        self._motion = Refresher(self, self._prepare_motion, self._take_motion)
        state.opened.connect(self._forget)
        state.series_changed.connect(self._check_motion)
        state.rois_changed.connect(self._table.request)
        state.fits_changed.connect(self._table.restart)
        for signal in (
            state.rois_changed,
            state.active_roi_changed,
            state.fits_changed,
            state.series_changed,
        ):
            signal.connect(self._decay.request)

    @property
    def busy(self) -> bool:
        return self._table.busy or self._decay.busy or self._motion.busy

    def _forget(self) -> None:
        self._decay.restart()
        self._take_rows([])
        self._take_decay(None)

    def _prepare_rows(self) -> Work | None:
        fits, truth = statistics.in_order(self._state.fits.values()), self._state.truth
        if not fits:
            return None
        rois = self._state.roi_copies()
        return lambda progress: roi_table(fits, statistics.regions(fits, rois), truth)

    def _take_rows(self, rows: Sequence[RoiRow]) -> None:
        self.rows = rows
        self.rows_changed.emit()

    def _prepare_decay(self) -> Work | None:
        series, active = self._state.series, self._state.active_roi
        if series is None or active is None:
            self._take_decay(None)
            return None
        roi, fits = (
            Roi(active.name, active.mask.copy(order="K")),
            statistics.in_order(self._state.fits.values()),
        )

        def work(progress: Progress) -> NamedDecay | None:
            if not roi.mask.any():
                return None
            return roi.name, inspection.roi_decay(series, fits, roi.mask, True, progress)

        return work

    def _take_decay(self, decay: NamedDecay | None) -> None:
        self.decay = decay
        self.decay_changed.emit()

    def _check_motion(self) -> None:
        loaded = self._state.scan.series if self._state.scan else None
        if loaded is not self._checked:
            self._checked = loaded
            self._take_motion(None)
            self._motion.restart()

    def _prepare_motion(self) -> Work | None:
        if (series := self._checked) is None:
            return None
        return lambda progress: estimate(series, 1, progress, quick=True)

    def _take_motion(self, found: Motion | None) -> None:
        self.motion = found
        self.motion_changed.emit()
