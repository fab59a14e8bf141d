"""Seeing that drawn ROIs are never lost: the autosave, and its offer after a crash."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from time import sleep
from typing import Any, get_args

from qtpy.QtCore import QObject, Signal

from napari_voxelwise import ivim
from napari_voxelwise.formats.common.files import reading
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.actions.open import Opened, Opening
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.state import FittingState, Request, Scope
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import Offer
from napari_voxelwise.ivim import motion, workspace
from napari_voxelwise.ivim.workspace import Autosave, DataChanged, DataMissing, Workspace
from napari_voxelwise.progress import Progress

PAUSE = 0.3  # seconds, so that a stroke is not written a dozen times


class Autosaver(QObject):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk.jobs)
        self._desk = desk
        self.offer = Offer()
        self._edited = False
        self._store: Autosave | None = None
        self._offered: list[Roi] = []
        # Python waits for an executor when it exits, so the last stroke is written even then.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        desk.state.opened.connect(self._begin)
        desk.rois.edited.connect(self._rois_edited)

    @property
    def unsaved(self) -> bool:
        self._desk.rois.notice_edits()
        return self._edited and any(roi.mask.any() for roi in self._desk.state.rois)

    @property
    def busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def offer_back(self, rois: list[Roi]) -> None:
        """Until the user answers, these stay in the autosave beside whatever else is drawn."""
        present = self._desk.state.rois
        self._offered = [roi for roi in rois if not any(_same(roi, each) for each in present)]
        if self._offered:
            names = ", ".join(roi.name for roi in self._offered[:5])
            self.offer.make(
                f"ROIs drawn on this series were never saved: {names}.",
                {"Restore": self._restore, "Discard": self._discard_offered},
            )

    def let_go(self) -> None:
        """The present ROIs were saved elsewhere, or the user gave them up."""
        self._edited = False
        self._write()

    def _begin(self) -> None:
        scan = self._desk.state.scan
        self._store = Autosave(scan) if scan else None
        self._edited, self._offered, self._writing = False, [], None
        self.offer.withdraw()

    def _restore(self) -> None:
        rois, self._offered = self._offered, []
        self._desk.rois.add(rois)
        self._desk.layers.reveal(rois[0].mask)
        self._rois_edited()

    def _discard_offered(self) -> None:
        self._offered = []
        self._write()

    def _rois_edited(self) -> None:
        self._edited = True
        self._write()

    def _write(self) -> None:
        if self._store is None:
            return
        last = self._writing
        if last and not last.cancel() and last.done() and (error := last.exception()):
            self._desk.message.show_error(
                f"The ROIs cannot be autosaved ({error}). Save your work."
            )
        rois = [*self._offered, *(self._desk.state.rois if self._edited else [])]
        self._writing = self._writer.submit(_write, self._store, rois)


def _write(store: Autosave, rois: list[Roi]) -> None:
    """The masks are live. One that changes under this write is written again straight after."""
    if rois := [roi for roi in rois if roi.mask.any()]:
        store.save(rois)
        sleep(PAUSE)
    else:
        store.discard()


def _same(one: Roi, other: Roi) -> bool:
    return one.name == other.name and bool((one.mask == other.mask).all())


# The widget's part of saved work, and bringing that work back.


def choices_of(state: FittingState) -> dict[str, Any]:
    """JSON: what a `Workspace` needs beside the scan, the ROIs and the fits."""
    assert state.scan is not None
    return {
        "method": state.method,
        "engine": state.engine,
        "scope": state.scope,
        "settings": {name: asdict(settings) for name, settings in state.settings.items()},
        "registered": state.series is not state.scan.series,
        "shown": state.shown_method,
        "overlay": state.overlay,
        "fits": {
            method: {"scope": request.scope, "of_this_series": request.series is state.series}
            for method, request in state.requests.items()
        },
    }


class Reopening(QObject):
    reopened = Signal(object)  # the path

    def __init__(self, desk: Desk, opening: Opening) -> None:
        super().__init__(desk.jobs)
        self._desk, self._opening = desk, opening

    def open(self, path: Path, data: Path | None = None, accept_changed: bool = False) -> None:
        def work(progress: Progress) -> Workspace | DataMissing | DataChanged:
            try:
                return workspace.open_workspace(path, data, accept_changed, progress)
            except (DataMissing, DataChanged) as error:
                return error

        self._desk.start(work, partial(self._was_read, path, data), "Opening")

    def _was_read(
        self, path: Path, data: Path | None, read: Workspace | DataMissing | DataChanged
    ) -> None:
        window = self._desk.window
        if isinstance(read, Workspace):
            self._opening.read(partial(self._prepare, path, read))
            return
        self._desk.message.show_error(str(read))
        if isinstance(read, DataChanged):
            if dialogs.ask(window, str(read), ["Open with the ROIs alone"]):
                self.open(path, data, accept_changed=True)
        elif dialogs.ask(window, str(read), ["Show its folder…"]) and (
            folder := dialogs.open_folder(window, "The folder that holds the series", path.parent)
        ):
            self.open(path, folder)

    def _prepare(self, path: Path, work: Workspace, bvals: None, progress: Progress) -> Opened:
        """Runs in the worker, so that a damaged file is refused before anything is closed."""
        saved = work.state
        series: ivim.Series = work.scan.series
        if saved.get("registered"):
            series = motion.correct(series, progress=progress)
        with reading(path, "saved work"):
            settings = {
                name: ivim.METHODS[name].settings(**values)
                for name, values in saved.get("settings", {}).items()
            }
            fits = [(_request(maps, saved, series), maps) for maps in work.fits]
            fits.sort(key=lambda fit: fit[0].method == saved.get("shown"))
        restore = partial(self._restore, path, saved, series, settings, fits)
        return Opened(work.scan, path.stem, work.rois, anatomy=work.anatomy, then=restore)

    def _restore(
        self,
        path: Path,
        saved: dict[str, Any],
        series: ivim.Series,
        settings: dict[str, Any],
        fits: list[tuple[Request, ivim.Maps]],
    ) -> None:
        state = self._desk.state
        if series is not state.series:
            state.replace_series(series)
        state.settings |= settings
        state.choose(
            saved["method"] if saved.get("method") in list(ivim.METHODS) else None,
            saved["engine"] if saved.get("engine") in ("native", "stan") else None,
            saved["scope"] if saved.get("scope") in get_args(Scope) else None,
        )
        if fits:
            state.add_fits(fits)
            state.show_overlay(saved.get("overlay", state.overlay))
            self._desk.layers.reveal(fits[-1][1].mask)
        self.reopened.emit(path)


def _request(maps: ivim.Maps, saved: dict[str, Any], series: ivim.Series) -> Request:
    """A fit that was stale when it was saved gets a copy of the series, and so is stale again."""
    about = saved.get("fits", {}).get(maps.method, {})
    return Request(
        series if about.get("of_this_series", True) else replace(series),
        maps.method,
        maps.record["engine"],
        ivim.METHODS[maps.method].settings(**maps.record["settings"]),
        about.get("scope", "volume"),
    )
