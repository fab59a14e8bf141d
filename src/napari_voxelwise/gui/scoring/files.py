"""The Study menu: everything that reads or writes a file."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
from qtpy.QtCore import QObject

from napari_voxelwise.formats.atomic import ExistsError
from napari_voxelwise.gui import dialogs
from napari_voxelwise.gui.scoring.guard import reported
from napari_voxelwise.mrsi.study import SUFFIX, Study, key_path
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from napari_voxelwise.gui.scoring.widget import ScoringWidget

STUDIES = f"MRSI study (*{SUFFIX});;All files (*)"
TABLES = "Scores (*.csv *.tsv *.txt);;All files (*)"
USUAL, REVERSED = "1 is no tumour", "1 is tumour (reversed)"


def sample_path() -> Path:
    """The sample is made once, and keeps its scores like any study."""
    return platformdirs.user_data_path("napari-voxelwise") / f"simulated-sample{SUFFIX}"


class StudyFiles(QObject):
    def __init__(self, widget: "ScoringWidget") -> None:
        super().__init__(widget)
        self._state, self._jobs, self._message = widget.state, widget.jobs, widget.message

    def create(self, sources: list[Any]) -> None:
        path = dialogs.save_file(
            self.parent(), "Save the new study", STUDIES, Path(f"study{SUFFIX}")
        )
        if path is None:
            return
        path = path if path.suffix.lower() == SUFFIX else path.with_name(path.name + SUFFIX)

        def work(progress: Progress) -> Path:
            Study.create(path, sources, progress=progress).close()
            return path

        self._jobs.start(work, self._created, "Creating the study")

    def open_sample(self) -> None:
        def work(progress: Progress) -> Path:
            if not sample_path().exists():
                Study.create_sample(sample_path(), progress=progress).close()
            return sample_path()

        self._jobs.start(work, self.open, "Simulating ten patients")

    def choose(self) -> None:
        if path := dialogs.open_file(self.parent(), "Open a study", STUDIES):
            self.open(path)

    def open(self, path: Path) -> None:
        """The study that is open stays open if this one cannot be."""
        with reported(self._message):
            present = self._state.study
            if present and path.exists() and present.path.exists() and path.samefile(present.path):
                self._message.inform("That study is already open here.")
            elif self.parent().blinding.may_leave():
                self._state.open(Study.open(path))

    def close(self) -> None:
        self._state.open(None)

    def merge(self) -> None:
        study = self._study()
        copies = dialogs.open_files(self.parent(), "Copies to merge", STUDIES, study.path.parent)
        if copies:
            self._add(lambda: sum(study.merge(copy) for copy in copies))

    def import_scores(self) -> None:
        study, parent = self._study(), self.parent()
        path = dialogs.open_file(parent, "Import scores", TABLES, study.path.parent)
        scale = path and dialogs.ask(
            parent, "Which way does the file's scale run?", [USUAL, REVERSED]
        )
        if path and scale:
            self._add(partial(study.import_scores, path, scale == REVERSED))

    def export(self) -> None:
        if not self.parent().blinding.may_see("exported the scores"):
            return
        folder = dialogs.open_folder(self.parent(), "Export to", self._study().path.parent)
        if folder is not None:
            self._export(folder, overwrite=False)

    def _created(self, path: Path) -> None:
        self.open(path)
        self._message.inform(
            f"Keep {key_path(path).name} private: it links the pseudonyms to your files. "
            f"Other readers need only {path.name}."
        )

    def _add(self, change: Any) -> None:
        """On this thread, as it moves the reading: no key may fall between the old and the new."""
        with reported(self._message):
            try:
                try:
                    count = change()
                except ExistsError as error:
                    question = f"{error} The history would keep both."
                    if not dialogs.ask(self.parent(), question, ["Replace"]):
                        return
                    count = change(overwrite=True)
            finally:
                self._state.reload()
            self._message.inform(f"New scores: {count:,}.")

    def _export(self, folder: Path, overwrite: bool) -> None:
        study = self._study()

        def work(progress: Progress) -> list[Path] | None:
            try:
                return study.export(folder, overwrite, progress)
            except ExistsError:
                return None

        def done(written: list[Path] | None) -> None:
            if written:
                self._message.inform(
                    f"Wrote scores.csv and {len(written) - 1} more files to {folder}."
                )
            elif dialogs.ask(self.parent(), f"{folder} holds an earlier export.", ["Replace"]):
                self._export(folder, overwrite=True)

        self._jobs.start(work, done, "Exporting")

    def _study(self) -> Study:
        assert self._state.study is not None
        return self._state.study
