"""The default method's map of the ROIs, which follows the brush with no click."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from qtpy.QtCore import QTimer

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.ivim.tabs.roi_table import RoiResults
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim.exam import Fit, FitRequest
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import thread_count
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.roi_summary import RoiSummary

PAUSE_MS = 200


class _Result(NamedTuple):
    inputs: tuple[object, ...]
    fits: tuple[Fit, ...]
    summaries: list[RoiSummary]


class LiveFitting(Action):
    """From an exam's first stroke on, the ROIs are fitted again whenever they have changed.

    It is the fit that the button makes. It is quick because the slices are prepared in the
    background, one at a time, beginning at the one on screen.
    """

    def __init__(self, results: RoiResults, *parts: Any) -> None:
        super().__init__(*parts)
        self._results = results
        self._result: _Result | None = None
        state, self.preparing = self.state, TaskRunner(self)
        self._masks: dict[int, Array] = {}
        self._wanted = False
        self._prepared: tuple[Series, FitRequest, set[int]] | None = None
        state.opened.connect(self._opened)
        state.rois_changed.connect(self._rois_changed)
        state.drag_ended.connect(self._show)
        self._pause = QTimer(self, singleShot=True, interval=PAUSE_MS, timeout=self._prepare_soon)
        self.tasks.busy_changed.connect(self._busy_changed)
        for signal in (state.series_changed, state.choices_changed):
            signal.connect(self._inputs_changed)
        self.layers.images.appeared.connect(self._prepare_soon)
        self.layers.viewer.dims.events.point.connect(self._prepare_soon)
        self._opened()

    @property
    def _request(self) -> FitRequest:
        return self.state.request(self.state.method)

    def _opened(self) -> None:
        self._masks, self._wanted = {roi.key: roi.mask for roi in self.state.rois}, False
        self._inputs_changed()

    def _rois_changed(self) -> None:
        before, self._masks = self._masks, {roi.key: roi.mask for roi in self.state.rois}
        edited = any(before.get(key, mask) is not mask for key, mask in self._masks.items())
        exam = self.state.exam
        regrouped = before.keys() != self._masks.keys() and exam and exam.roi_fit(self._request)
        if edited or regrouped:
            self._wanted = True
            self._refresh()
            self._give_way()

    def _inputs_changed(self) -> None:
        """A live map of other images or choices goes at once, since it is never marked stale."""
        exam = self.state.exam
        live = exam.live_fit if exam else None
        if exam and live:
            self._wanted = True
            if not (live.request == self._request and live.is_of(exam.series)):
                self.state.remove_fit(live)
        self._refresh()
        self._prepare_soon()

    def _busy_changed(self) -> None:
        self._refresh()
        self._give_way()

    def _refresh(self) -> None:
        if self._wanted:
            self.tasks.refresh(self._fit, self._take, restart=True)

    def _inputs(self) -> tuple[object, ...]:
        """All that a result depends on."""
        exam, choices = self.state.exam, self.state.estimate_choices
        return (exam.series, exam.rois, exam.fits, self._request, choices) if exam else ()

    def _fit(self) -> Work | None:
        """It waits for the motion correction and for any other task."""
        state, exam = self.state, self.state.exam
        if exam is None or not self._wanted or self.tasks.busy:
            return None
        request, inputs, summarise = self._request, self._inputs(), self._results.summariser()
        if not exam.follows_rois(request):
            self._wanted = not exam.ready
            if exam.live_fit is not None:
                state.remove_fit(exam.live_fit)
            return None
        if (old := exam.roi_fit(request)) is not None and old.maps.name not in exam.stale:
            self._wanted = False
            return None

        def work(progress: Progress) -> _Result:
            following = exam.with_following(exam.refitted(request, progress))
            return _Result(inputs, following.fits, summarise(following, progress))

        return partial(_quietly, work)

    def _take(self, result: _Result | None) -> None:
        self._result = result
        self._show()

    def _show(self) -> None:
        """What was fitted during a stroke waits for its end."""
        if self.state.dragging or (result := self._result) is None:
            return
        self._result = None
        if result.inputs != self._inputs() or self.tasks.busy:
            self._refresh()
        elif self._wanted:
            self._wanted = False
            self.state.follow_rois(result.fits)
            self._results.adopt(result.summaries)

    def _prepare_soon(self) -> None:
        self.preparing.refresh(self._prepare, self._was_prepared)

    def _give_way(self) -> None:
        """Stop preparing for now. What is done so far is kept."""
        self.preparing.refresh(self._prepare, self._was_prepared, restart=True)

    def _was_prepared(self, done: Callable[[], None] | None) -> None:
        if done is not None:
            done()
            self._prepare_soon()

    def _prepare(self) -> Work | None:
        """Slices that are out of sight wait until all is quiet, and leave a core free."""
        exam, request = self.state.exam, self._request
        if exam is None or not exam.ready or not self.layers.images.on_screen:
            self._prepared = None
            return None
        series, here = exam.series, self.layers.images.slice_index
        if self._prepared is None or self._prepared[:2] != (series, request):
            self._prepared = series, request, set(range(series.shape[series.slice_axis]))
        if not (left := self._prepared[2]) or self.tasks.busy:
            return None
        index = min(left, key=lambda index: abs(index - here))
        occupied = self.layers.busy or not self.tasks.idle
        if self.state.dragging or (occupied and (index != here or self._wanted)):
            self._pause.start()
            return None
        threads = None if index == here else max(thread_count(None) - 1, 1)

        def work(progress: Progress) -> Callable[[], None]:
            exam.prepare(request, index, threads, progress)
            return partial(left.discard, index)

        return partial(_quietly, work)


def _quietly(work: Work, progress: Progress) -> Any:
    """Why a series cannot be fitted is said when the user asks for a fit."""
    with suppress(InputError):
        return work(progress)
    return None
