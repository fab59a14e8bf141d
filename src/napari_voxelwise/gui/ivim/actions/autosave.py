"""Seeing that drawn ROIs are never lost: each change is written to the user's data folder."""

import atexit
from time import sleep

from qtpy.QtCore import QObject

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim.workspace import Autosave

PAUSE = 0.3  # seconds, so that the map of a stroke comes first
Pending = dict[int, tuple[Autosave, tuple[Roi, ...]]]  # by the key of an exam


class Autosaver(QObject):
    """It lives with the state. Recovered ROIs stay in the autosave until the user decides."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.tasks, self._state = TaskRunner(self), state
        self._kept: dict[int, tuple[Roi, ...]] = {}
        self._pending: Pending = {}
        state.rois_changed.connect(self._follow)
        state.stored_changed.connect(self._follow)
        state.visits_changed.connect(self._follow)
        state.drag_ended.connect(self._write_soon)
        atexit.register(_write, self._pending)  # the last stroke, as napari closes

    @classmethod
    def of(cls, state: State) -> "Autosaver":
        return state.findChild(cls) or cls(state)

    def _follow(self) -> None:
        before, self._kept = self._kept, {}
        for key, exam in self._state.exams.items():
            rois = self._kept[key] = (*exam.recovered, *exam.outlined * exam.has_unsaved_rois)
            if rois != before.get(key, exam.recovered):
                self._pending[key] = Autosave(exam.scan), rois
        self._write_soon()

    def _write_soon(self) -> None:
        if self._pending and not self._state.dragging:
            self.tasks.refresh(self._prepare)

    def _prepare(self) -> Work | None:
        pending = self._pending
        return (lambda _: _write(pending, PAUSE)) if pending else None


def _write(pending: Pending, pause: float = 0) -> None:
    sleep(pause)
    for key in list(pending):
        store, rois = pending.pop(key)
        try:
            if rois:
                store.save(rois)
            else:
                store.discard()
        except (InputError, OSError) as error:
            if rois:
                raise InputError(
                    f"The ROIs cannot be autosaved ({explain(error)}). Save your work."
                ) from None
