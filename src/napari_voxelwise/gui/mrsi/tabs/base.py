"""What the tabs of results share: they fill when seen, and hold nothing once the mode changes."""

from collections.abc import Callable
from typing import Any

from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets.controls import MessageLine, reported
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.gui.widgets.tasks import TaskRunner
from napari_voxelwise.mrsi.study import Study


class ResultTab(Tab):
    """A subclass shows a study in `fill`, and removes every trace of it in `clear`."""

    def __init__(self, state: ScoringState, tasks: TaskRunner, message: MessageLine) -> None:
        super().__init__()
        self.state, self.tasks, self.message, self._stale = state, tasks, message, True
        self.column.setContentsMargins(2, 4, 2, 2)
        state.mode_changed.connect(self._reset)
        state.scores_changed.connect(self.mark_stale)

    def fill(self, study: Study) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    def on(self, signal: Any, action: Callable[[], object]) -> None:
        """Connect a control's signal to an action whose errors the user should read."""
        signal.connect(lambda: self.message.attempt(action))

    def mark_stale(self) -> None:
        self._stale = True
        self._refresh()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self) -> None:
        if self._stale and self.isVisible() and self.state.study and not self.state.blinded:
            self._stale = False
            with reported(self.message):
                self.fill(self.state.study)

    def _reset(self) -> None:
        self._stale = True
        self.clear()
