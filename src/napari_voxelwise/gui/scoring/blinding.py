"""The questions that guard an unfinished blinded reading, and their record in the study."""

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui import dialogs
from napari_voxelwise.gui.messages import MessageLine
from napari_voxelwise.gui.scoring.guard import reported
from napari_voxelwise.gui.scoring.state import ScoringState

LEAVE, CONTINUE = "Leave blinded mode", "Continue"
RECORDED = "This will be recorded in the study."


class Blinding(QObject):
    """Each method is true if the user may go on. What cannot be recorded is not allowed."""

    def __init__(self, widget: QWidget, state: ScoringState, message: MessageLine) -> None:
        super().__init__(widget)
        self._state, self._message = state, message
        self._allowed: set[str] = set()
        state.mode_changed.connect(self._forget)

    def may_leave(self) -> bool:
        reading = self._state.reading
        if reading is None or not reading.blinded or reading.finished:
            return True
        question = (
            f"The blinded reading is not finished. Leave it anyway? {RECORDED}\n\n"
            "To take a break, just close the study or napari: every score is saved."
        )
        with reported(self._message):
            if dialogs.ask(self.parent(), question, [LEAVE]):
                reading.record("left blinded mode before the end")
                return True
        return False

    def may_read_anatomy(self, reader: str) -> bool:
        """The study itself records this one."""
        study = self._state.study
        return study is not None and (
            not study.is_blinded(reader) or self._ask([reader], "anatomy")
        )

    def may_see(self, what: str) -> bool:
        """Results. Before a reader has given a name, it could be any of the blinded ones."""
        study, reading = self._state.study, self._state.reading
        if study is None or self._state.blinded:
            return False
        if what in self._allowed:
            return True
        with reported(self._message):
            readers = [reading.reader] if reading else list(study.plans())
            readers = [reader for reader in readers if study.is_blinded(reader)]
            if readers and not self._ask(readers, "results"):
                return False
            who = "" if reading else "someone "
            for reader in readers:
                study.reading(reader, blinded=True).record(f"{who}{what} before the end")
            if reading and not reading.finished and not readers:
                reading.record(f"{what} before the end")
            self._allowed.add(what)
            return True
        return False

    def _ask(self, readers: list[str], subject: str) -> bool:
        question = (
            f"The blinded reading of {' and '.join(readers)} is not finished, and seeing the "
            f"{subject} could bias it. {RECORDED}"
        )
        return dialogs.ask(self.parent(), question, [CONTINUE]) is not None

    def _forget(self) -> None:
        self._allowed.clear()
