"""What the tabs of results share: they fill when seen, and hold nothing once the mode changes."""

from typing import Any

from qtpy.QtCore import Signal

from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.mrsi.study import Study


class ReaderTab(Tab):
    """A subclass shows a study in `fill`, and removes every trace of it in `clear`."""

    fill_requested = Signal()

    def __init__(self, state: ScoringState) -> None:
        super().__init__()
        self.state, self._stale = state, True
        self.column.setContentsMargins(2, 4, 2, 2)
        state.mode_changed.connect(self._reset)
        state.scores_changed.connect(self.mark_stale)

    def fill(self, study: Study) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    def mark_stale(self) -> None:
        self._stale = True
        if self.isVisible():
            self.fill_requested.emit()

    def refresh(self) -> None:
        if self._stale and self.state.study and not self.state.blinded:
            self._stale = False
            self.fill(self.state.study)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.fill_requested.emit()

    def _reset(self) -> None:
        self._stale = True
        self.clear()
