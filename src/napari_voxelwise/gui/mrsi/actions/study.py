"""The Study menu: everything that reads or writes a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QWidget

from napari_voxelwise.formats.common.files import ExistsError, data_folder
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import MessageLine, reported
from napari_voxelwise.mrsi.study import SUFFIX, Study, key_path
from napari_voxelwise.mrsi.study.study import SAMPLE_CASES
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from napari_voxelwise.gui.mrsi.widget import ScoringWidget

STUDIES = f"MRSI study (*{SUFFIX});;All files (*)"
TABLES = "Scores (*.csv *.tsv *.txt);;All files (*)"
USUAL, REVERSED = "1 is no tumour", "1 is tumour (reversed)"


def sample_path() -> Path:
    """The sample is made once, and keeps its scores like any study."""
    return data_folder() / f"simulated-sample{SUFFIX}"


class StudyFiles(QObject):
    def __init__(self, widget: "ScoringWidget") -> None:
        super().__init__(widget)
        self._state, self._jobs, self._message = widget.state, widget.jobs, widget.message

    def create(self, sources: list[Any]) -> None:
        path = dialogs.save_file(self.parent(), "Save the study", STUDIES, Path(f"study{SUFFIX}"))
        if path is not None:
            path = path if path.suffix.lower() == SUFFIX else path.with_name(path.name + SUFFIX)
            self._jobs.start(partial(Study.create, path, sources, 0, None), self._created)

    def open_sample(self) -> None:
        if sample_path().exists():
            self.open(sample_path())
        elif self.parent().blinding.may_leave():
            self._jobs.start(
                partial(Study.create_sample, sample_path(), SAMPLE_CASES), self._state.open
            )

    def choose(self) -> None:
        if path := dialogs.open_file(self.parent(), "Open a study", STUDIES):
            self.open(path)

    def open(self, path: Path) -> None:
        """The study that is open stays open if this one cannot be."""
        present = self._state.study
        if present and present.database.is_at(path):
            self._message.inform("That study is already open here.")
        elif self.parent().blinding.may_leave():
            self._jobs.start(partial(Study.open, path, False), self._state.open, "Opening")

    def gather(self, paths: list[Path]) -> None:
        """Put spectroscopy files on the page for a new study."""
        widget = self.parent()
        if self._state.blinded:
            self._message.inform("Finish or close this study before beginning another.")
        else:
            widget.new_study.add(paths)
            widget.pages.setCurrentWidget(widget.new_study)

    def close(self) -> None:
        self._state.open(None)

    def merge(self) -> None:
        study = self._study()
        copies = dialogs.open_files(self.parent(), "Copies to merge", STUDIES, study.path.parent)
        if copies:
            self._add(lambda _, progress: sum(study.merge(copy, progress) for copy in copies))

    def import_scores(self) -> None:
        study, question = self._study(), "Which way does the file's scale run?"
        path = dialogs.open_file(self.parent(), "Import scores", TABLES, study.path.parent)
        if path and (scale := dialogs.ask(self.parent(), question, [USUAL, REVERSED])):
            self._add(partial(study.import_scores, path, scale == REVERSED))

    def export(self) -> None:
        study = self._study()
        if not self.parent().blinding.may_see("exported the scores"):
            return
        if folder := dialogs.open_folder(self.parent(), "Export to", study.path.parent):

            def done(written: list[Path]) -> None:
                self._message.inform(f"Wrote scores.csv and {len(written) - 1} more to {folder}.")

            self._write(partial(study.export, folder), done)

    def _created(self, study: Study) -> None:
        self._state.open(study)
        self._message.inform(
            f"Keep {key_path(study.path).name} private: it links the pseudonyms to your files. "
            f"Other readers need only {study.path.name}."
        )

    def _add(self, change: Callable[[bool, Progress], int]) -> None:
        """The reading is put down meanwhile, as new scores may move it under the reader's keys."""
        reading = self._state.reading
        self._state.set_reading(None)

        def done(count: int) -> None:
            self._state.set_reading(self._state.reading or reading)
            self._state.merged.emit()
            self._message.inform(f"New scores: {count:,}.")

        self._write(change, done)

    def _write(
        self,
        write: Callable[[bool, Progress], Any],
        done: Callable[[Any], None],
        overwrite: bool = False,
    ) -> None:
        """Run `write(overwrite, progress)`, and ask if something is in its way."""

        def work(progress: Progress) -> Any:
            try:
                return write(overwrite, progress)
            except ExistsError as error:
                return error

        def finished(result: Any) -> None:
            if not isinstance(result, ExistsError):
                done(result)
            elif dialogs.ask(self.parent(), str(result), ["Replace"]):
                self._write(write, done, overwrite=True)

        self._jobs.start(work, finished)

    def _study(self) -> Study:
        assert self._state.study is not None
        return self._state.study


# The questions that guard an unfinished blinded reading, and their record in the study.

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
