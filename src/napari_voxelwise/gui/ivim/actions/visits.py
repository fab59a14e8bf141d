"""Keeping two visits registered, their ROIs carried over and their change up to date."""

from functools import partial
from typing import Any

from qtpy.QtCore import Signal

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.tasks import Work
from napari_voxelwise.ivim.follow_up import FollowUp, follow_up, inputs
from napari_voxelwise.ivim.visits import Change
from napari_voxelwise.progress import Progress

FAILED = (
    "The visits could not be registered, so no ROI is carried over. Check that they show the same "
    "region of one patient. Then nudge them, or outline each visit under the same name."
)


class Following(Action):
    """`pair` and `change` are None unless they are those of the visits as they now are."""

    changed = Signal(object, object, str)  # `pair`, `change` and `problem`

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.pair: FollowUp | None = None
        self.change: Change | None = None
        self.problem = ""  # why there is no change
        self._paused = False
        self._last: FollowUp | None = None
        self._seen: tuple[object, ...] | None = None
        self._exams: object = None  # keeps alive what `_seen` knows by identity
        for signal in (self.state.visits_changed, self.state.tool_changed):
            signal.connect(self._follow)
        self._follow()

    def announce(self) -> None:
        self.changed.emit(self.pair, self.change, self.problem)

    def export(self, dates: bool) -> None:
        change, title = self.change, "A folder for the change report"
        if change and (folder := dialogs.open_folder(self.status, title, self.state.folder)):

            def write(overwrite: bool, progress: Progress) -> None:
                from napari_voxelwise.reports.change import write_change  # imports matplotlib

                write_change(folder, change, overwrite, dates, progress)

            def written(_: object) -> None:
                self.status.inform(f"Saved to {folder}")

            self.tasks.when_free(partial(self.tasks.write, write, written))

    def _follow(self) -> None:
        visits = self.state.visits
        seen = inputs(*visits) if visits else None
        if seen != self._seen:
            self._seen, self._exams = seen, visits
            self.pair, self.change, self.problem = None, None, ""
            self._last = self._last if visits else None
            self.tasks.refresh(self._register, self._registered, restart=True)
            self.tasks.refresh(self._compare, self._compared, restart=True)
            self.announce()
        elif self._paused and not self.state.tool:
            self._paused = False
            self.tasks.refresh(self._register, self._registered)

    def _register(self) -> Work | None:
        """Not while the user draws: every stroke would start it again."""
        visits = self.state.visits
        self._paused = bool(self.state.tool)
        return partial(follow_up, *visits, self._last) if visits and not self._paused else None

    def _registered(self, pair: FollowUp | None) -> None:
        if pair is None:
            return
        failed_before = self._last is not None and self._last.registration.failed
        self.pair = self._last = pair
        self.state.carry(pair.carried)
        if pair.registration.failed and not failed_before:
            self.status.show_error(FAILED)
        elif not pair.registration.failed and self.status.message.text() == FAILED:
            self.status.inform("")
        self.tasks.refresh(self._compare, self._compared, restart=True)
        self.announce()

    def _compare(self) -> Work | None:
        if (pair := self.pair) is None:
            return None

        def work(progress: Progress) -> Change | str:
            try:
                return pair.compare(progress)
            except InputError as error:
                return str(error)

        return work

    def _compared(self, result: Change | str | None) -> None:
        if isinstance(result, str):
            self.problem = result
        else:
            self.change = result
        self.announce()
