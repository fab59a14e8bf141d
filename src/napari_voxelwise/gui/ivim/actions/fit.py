"""Running fits for the widget."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from qtpy.QtCore import QObject

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.state import Request
from napari_voxelwise.gui.widgets.old_tasks import Task
from napari_voxelwise.ivim import stan
from napari_voxelwise.progress import Progress, part

# What is asked before Stan runs: whether to install it, and whether to wait for it.

Action = Callable[[], object]
BUILT_IN = "Use built-in engine"
MISSING = (
    "Stan needs CmdStan, a free program that is not installed yet. It is a download that takes "
    "about 1 GB of disk and a few minutes. In a terminal: voxelwise install-stan"
)


class StanPrompts(QObject):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk.jobs)
        self._desk = desk
        self._engine = desk.state.engine
        self._accepted_seconds = 0.0
        desk.state.choices_changed.connect(self._engine_chosen)

    def before(
        self, requests: Sequence[Request], mask: Callable[[], Any], start: Action, again: Action
    ) -> None:
        """Call `start`, unless Stan raises a question. Its answer calls `again` to begin anew.

        `mask()` gives the voxels to fit, or None for the whole body; it is called in a worker.
        """
        accepted, self._accepted_seconds = self._accepted_seconds, 0.0
        on_stan = [request for request in requests if request.engine == "stan"]
        if on_stan:
            done = partial(self._estimated, accepted, start, again)
            self._desk.start(lambda _: _estimate(on_stan, mask()), done, "Preparing Stan")
        else:
            start()

    def _estimated(
        self, accepted: float, start: Action, again: Action, found: tuple[int, float] | None
    ) -> None:
        if found is None:
            self._offer_install(again)
            return
        voxels, seconds = found
        if seconds <= max(stan.LONG_SECONDS, accepted):
            start()
            return
        self._desk.offer.make(
            f"Stan will take {stan.in_words(seconds)} for {voxels:,} voxel{'s' * (voxels != 1)}. "
            "The built-in engine fits the same model far faster.",
            {
                "Run Stan": partial(self._accept, seconds, again),
                BUILT_IN: partial(self._use_built_in, again),
                "Cancel": None,
            },
        )

    def _accept(self, seconds: float, again: Action) -> None:
        self._accepted_seconds = seconds
        again()

    def _use_built_in(self, again: Action) -> None:
        self._desk.state.choose(engine="native")
        again()

    def _engine_chosen(self) -> None:
        before, self._engine = self._engine, self._desk.state.engine
        if self._engine != before:
            if BUILT_IN in self._desk.offer.buttons:
                self._desk.offer.withdraw()
            if self._engine == "stan" and not stan.is_installed():
                self._offer_install(lambda: None)

    def _offer_install(self, again: Action) -> None:
        def installed(cmdstan: Any) -> None:
            self._desk.message.inform(f"CmdStan {cmdstan.version} is installed.")
            again()

        install = partial(self._desk.start, stan.install, installed, "Installing CmdStan")
        self._desk.offer.make(
            MISSING, {"Install CmdStan": install, BUILT_IN: partial(self._use_built_in, again)}
        )


def _estimate(requests: Sequence[Request], mask: Array | None) -> tuple[int, float] | None:
    """The voxels and the seconds, or None without CmdStan."""
    voxels = int(np.count_nonzero(ivim.body_mask(requests[0].series) if mask is None else mask))
    try:
        return voxels, sum(stan.estimate_seconds(each.settings, voxels) for each in requests)
    except stan.StanMissing:
        return None


Results = list[tuple[Request, ivim.Maps]]
# Finding the body in a large series takes longer than fitting one of its slices.
_bodies: WeakKeyDictionary[ivim.Series, Array] = WeakKeyDictionary()


class Fits(QObject):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk.jobs)
        self._desk = desk
        self._stan = StanPrompts(desk)
        desk.state.opened.connect(self._find_body)

    def _find_body(self) -> None:
        if (series := self._desk.state.series) is not None:
            Task(lambda _: _body(series)).start()

    def fit(self, methods: Sequence[str] = ()) -> None:
        """Fit these methods, or the chosen one, with the present settings and scope."""
        desk, state = self._desk, self._desk.state
        if state.series is None or state.grid is None:
            desk.message.show_error("Load a diffusion series first.")
            return
        desk.rois.notice_edits()
        requests = [state.request(method) for method in methods or [state.method]]
        in_view = np.zeros(state.series.shape, bool)
        slices = np.moveaxis(state.grid.to_display(in_view), state.grid.slice_axis, 0)
        slices[desk.layers.slice_index] = True
        rois = state.roi_mask()
        work = partial(_fit, requests, rois, in_view)
        done = partial(self._show, time.perf_counter(), bool(methods))
        start = partial(desk.start, work, done, "Fitting")
        mask = partial(_mask, requests[0], rois, in_view)
        self._stan.before(requests, mask, start, again=partial(self.fit, methods))

    def _show(self, started: float, comparing: bool, results: Results | ivim.TooFewBValues) -> None:
        desk, state = self._desk, self._desk.state
        if isinstance(results, ivim.TooFewBValues):
            desk.message.show_error(str(results))
            desk.offer.make("", {"Fit ADC instead": self._fit_adc})
            return
        request, maps = results[-1]
        methods = [request.method for request, _ in results]
        desk.drawing.put_down()
        # The map under a comparison is the one that the user comes back to.
        state.add_fits(results, (state.shown_method or state.method) if comparing else None)
        desk.layers.reveal(maps.mask)
        count = maps.record["voxels"]
        summary = (
            f"{', '.join(methods)}: {count:,} voxel{'s' * (count != 1)} "
            f"in {time.perf_counter() - started:.2f} s."
        )
        notes = [note for _, each in results for note in each.record["notes"]]
        notes = [note for note in dict.fromkeys(notes) if note not in request.series.notes]
        if request.scope == "rois":
            notes += [f"“{roi.name}” is empty." for roi in state.rois if not roi.mask.any()]
        desk.inform(summary, *notes)
        state.fit_finished.emit(methods)

    def _fit_adc(self) -> None:
        self._desk.state.choose(method="adc")
        self.fit()


def _fit(
    requests: list[Request], rois: Array, in_view: Array, progress: Progress
) -> Results | ivim.TooFewBValues:
    mask, results = _mask(requests[0], rois, in_view), []
    for index, request in enumerate(requests):
        try:
            maps = ivim.fit(
                request.series,
                request.method,
                mask,
                engine=request.engine,
                settings=request.settings,
                progress=part(progress, index / len(requests), (index + 1) / len(requests)),
            )
        except ivim.TooFewBValues as error:
            return error
        results.append((request, maps))
    return results


def _mask(request: Request, rois: Array, in_view: Array) -> Array | None:
    """What to fit. An ROI counts as body even where the signal is too weak to be found."""
    if request.scope == "rois":
        if not rois.any():
            raise InputError(
                "The ROI is empty: draw with Brush, Polygon or Ellipse, or fit this slice instead."
            )
        return rois
    if request.scope == "volume" and not rois.any():
        return None
    mask = _body(request.series) | rois
    if request.scope == "slice" and not (mask := mask & in_view).any():
        raise InputError("No body was found in this slice. Draw an ROI to fit it anyway.")
    return mask


def _body(series: ivim.Series) -> Array:
    if series not in _bodies:
        _bodies[series] = ivim.body_mask(series)
    return _bodies[series]
