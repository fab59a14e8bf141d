"""Seeing that drawn ROIs are never lost: the autosave, and its offer after a crash."""

from concurrent.futures import Future, ThreadPoolExecutor
from time import sleep

from qtpy.QtCore import QObject

from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.fitting.controls import Offer
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.ivim.autosave import Autosave

PAUSE = 0.3  # seconds, so that a stroke is not written a dozen times


class Keeping(QObject):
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
            self._desk.message.complain(f"The ROIs cannot be autosaved ({error}). Save your work.")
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
