"""The Study menu, and the questions that guard an unfinished blinded reading."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import data_folder
from napari_voxelwise.formats.scores import ADJUDICATION, ANATOMY, BLINDED, PRACTICE
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.mrsi.view import ScoringView
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.mrsi.study import SUFFIX, Study, Unblinding
from napari_voxelwise.mrsi.study.consensus import CONSENSUS
from napari_voxelwise.mrsi.study.order import Plan
from napari_voxelwise.mrsi.study.study import SAMPLE_CASES
from napari_voxelwise.progress import Progress

STUDIES = f"MRSI study (*{SUFFIX});;All files (*)"
TABLES = "Scores (*.csv *.tsv *.txt);;All files (*)"
USUAL, REVERSED = "1 is no tumour", "1 is tumour (reversed)"
APART = {"2 or more classes apart": 2, "Any difference": 1}
WITHOUT, WITH = "Without it", "With the reference standard"
RECORDED = "This will be recorded in the study."


def sample_path() -> Path:
    """The sample is made once, and keeps its scores like any study."""
    return data_folder() / f"simulated-sample{SUFFIX}"


def _read_ahead(study: Study) -> None:
    """The study keeps what this reads, so the window need not wait for it, and reports errors."""
    with suppress(InputError):
        study.progress()


class Actions(QObject):
    """Commands that ask the user something, or that run a task."""

    def __init__(self, view: ScoringView, layers: CaseLayers) -> None:
        super().__init__(view)
        self.view, self.layers = view, layers
        self.state, self.tasks, self.message = view.state, view.tasks, view.message

    @property
    def study(self) -> Study:
        assert self.state.study is not None
        return self.state.study

    def may_see(self, way: Unblinding) -> bool:
        """Whether results may be shown. What cannot be recorded is not allowed."""
        with reported(self.message):
            if not self.state.blinded and self.accepts_bias(self.state.readers_at_risk(way)):
                self.state.record_unblinding(way)
                return True
        return False

    def change(self, write: Callable[[bool, Progress], str], resume: bool = True) -> None:
        """Change the study, and show the sentence that `write` returns.

        The reading is put down meanwhile, as the change may move it under the reader's keys.
        """
        study, reading = self.study, self.state.reading if resume else None
        self.state.set_reading(None)

        def done(text: str) -> None:
            if self.state.study is study:
                self.message.attempt(partial(self.state.resume, reading))
                self.message.inform(text)

        def work(overwrite: bool, progress: Progress) -> str:
            text = write(overwrite, progress)
            _read_ahead(study)
            return text

        self.tasks.write(work, done)

    def accepts_bias(self, readers: list[str], seen: str = "results") -> bool:
        question = (
            f"The blinded reading of {' and '.join(readers)} is not finished, and seeing the "
            f"{seen} could bias it. {RECORDED}"
        )
        return not readers or dialogs.ask(self.view, question, ["Continue"]) is not None


class StudyActions(Actions):
    def begin(self, reader: str, mode: str, plan: Plan | None = None) -> None:
        """Begin or resume a reading."""
        name = reader.strip() or dialogs.ask_text(self.view, "Who is reading? Initials are enough.")
        if self.state.study is None or not name:
            return
        with reported(self.message):
            name = self.study.reader_name(name)
            at_risk = [name] * (mode == ANATOMY and self.study.is_blinded(name))
            if not self.accepts_bias(at_risk, "anatomy"):
                return
            options = self._options(name, mode, plan)
            if options is not None and (mode == BLINDED or self.layers.group.take_viewer()):
                self.state.begin(name, mode, **options)
                self.view.start.reader.setText(name)
                self.view.setFocus()

    def _options(self, reader: str, mode: str, plan: Plan | None) -> dict[str, Any] | None:
        """What a new reading of this mode needs to be told. None if the user cancels."""
        if mode == ADJUDICATION and (reader, mode) not in self.study.readers():
            answer = dialogs.ask(self.view, "Which disagreements will you decide?", list(APART))
            return {"apart": APART[answer]} if answer else None
        if mode == PRACTICE and (references := self.study.references()):
            question = (
                "Where is the feedback to come from? Your later scores of the voxels that you "
                "practise on will not count."
            )
            source = dialogs.ask(self.view, question, [*references, CONSENSUS])
            return {"source": source} if source else None
        return {"plan": plan} if mode == BLINDED else {}

    def leave(self) -> bool:
        """Put the reading down. False if the user stays in an unfinished blinded one."""
        reading = self.state.reading
        if reading is None or not reading.blinded or reading.finished:
            self.state.set_reading(None)
            return True
        question = (
            f"The blinded reading is not finished. Leave it anyway? {RECORDED}\n\n"
            "To take a break, just close the study or napari: every score is saved."
        )
        if dialogs.ask(self.view, question, ["Leave blinded mode"]):
            self.message.attempt(self.state.leave_early)
        return not self.state.blinded

    def open_sample(self) -> None:
        if sample_path().exists():
            self.open(sample_path())
        elif not self.state.blinded or self.leave():
            self.tasks.run(
                partial(Study.create_sample, sample_path(), SAMPLE_CASES), self.state.open
            )

    def choose(self) -> None:
        if path := dialogs.open_file(self.view, "Open a study", STUDIES):
            self.open(path)

    def open(self, path: Path) -> None:
        """The study that is open stays open if this one cannot be."""

        def work(progress: Progress) -> Study:
            study = Study.open(path, False, progress)
            _read_ahead(study)
            return study

        if self.state.study and self.study.database.is_at(path):
            self.message.inform("That study is already open here.")
        elif not self.state.blinded or self.leave():
            self.tasks.run(work, self.state.open, "Opening")

    def close(self) -> None:
        self.state.open(None)

    def merge(self) -> None:
        def merge(overwrite: bool, progress: Progress) -> str:
            return "\n".join(f"{c.name}: {study.merge(c, progress).describe()}" for c in copies)

        study = self.study
        if copies := dialogs.open_files(self.view, "Copies to merge", STUDIES, study.path.parent):
            self.change(merge)

    def import_scores(self) -> None:
        def add(overwrite: bool, progress: Progress) -> str:
            assert path is not None
            count = study.import_scores(path, scale == REVERSED, overwrite, progress)
            return f"New scores: {count:,}."

        study, question = self.study, "Which way does the file's scale run?"
        path = dialogs.open_file(self.view, "Import scores", TABLES, study.path.parent)
        if path and (scale := dialogs.ask(self.view, question, [USUAL, REVERSED])):
            self.change(add)

    def export(self) -> None:
        def done(written: list[Path]) -> None:
            self.message.inform(f"Wrote scores.csv and {len(written) - 1} more to {folder}.")

        question = "Export the reference standard too? Readers should not see it."
        answer = WITHOUT
        if self.study.references():
            answer = dialogs.ask(self.view, question, [WITHOUT, WITH]) or ""
        if not (answer and self.may_see(Unblinding.EXPORT)):
            return
        if folder := dialogs.open_folder(self.view, "Export to", self.study.path.parent):
            self.tasks.write(partial(self.study.export, folder, references=answer == WITH), done)
