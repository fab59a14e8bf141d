"""Results that keep themselves up to date: the ROI table, the selected ROI's decay, and motion."""

from collections.abc import Sequence

from qtpy.QtCore import QObject, Signal

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.jobs import Work
from napari_voxelwise.gui.review.background import Refresher
from napari_voxelwise.ivim import comparison, inspection
from napari_voxelwise.ivim.motion import Motion, estimate
from napari_voxelwise.ivim.statistics import RoiRow, roi_table
from napari_voxelwise.progress import Progress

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
        fits, truth = comparison.in_order(self._state.fits.values()), self._state.truth
        if not fits:
            return None
        rois = self._state.roi_copies()
        return lambda progress: roi_table(fits, comparison.regions(fits, rois), truth)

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
            comparison.in_order(self._state.fits.values()),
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
