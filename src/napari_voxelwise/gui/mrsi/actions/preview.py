"""Looking at spectroscopy files, and making a study of them."""

from functools import partial
from pathlib import Path

from napari_voxelwise.formats import nifti
from napari_voxelwise.gui.mrsi.actions.study import Actions
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.mrsi.layers.gland import GlandDrawing
from napari_voxelwise.gui.mrsi.tabs.preview import PreviewPage
from napari_voxelwise.gui.mrsi.view import ScoringView, shortened
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.tasks import Work
from napari_voxelwise.mrsi.loading import CaseFiles
from napari_voxelwise.mrsi.preview import Preview, check
from napari_voxelwise.mrsi.study import SUFFIX, Study, key_path
from napari_voxelwise.mrsi.study.export import write_maps

SPECTRA = "Spectroscopy (*.nii *.nii.gz *.rda *.RDA *.sdat *.SDAT *.ima *.IMA *.dcm);;All files (*)"
CHOOSE_FILE, CHOOSE_FOLDER, CLEAR = "Choose a file", "Choose a DICOM folder", "Use none"
COMPANIONS = {"t2": "T2 image", "gland": "Gland mask"}


class PreviewActions(Actions):
    def __init__(self, view: ScoringView, layers: CaseLayers) -> None:
        super().__init__(view, layers)
        page = self.page = PreviewPage(self.state)
        self.drawing = GlandDrawing(layers, self.message.attempt)
        view.add_preview_page(page)
        page.add_button.clicked.connect(self.choose_spectra)
        page.folder_button.clicked.connect(self._choose_folder)
        page.remove_button.clicked.connect(self.state.remove_draft)
        page.close_button.clicked.connect(self.state.close_drafts)
        page.create_button.clicked.connect(self.create)
        page.add_cases_button.clicked.connect(self.add_to_study)
        page.undo_button.clicked.connect(self.drawing.undo)
        page.fill_button.clicked.connect(lambda: self.message.attempt(self.drawing.fill))
        page.table.currentCellChanged.connect(lambda row: self.state.choose_draft(row))
        page.table.cellClicked.connect(self._choose_companion)
        self.state.drafts_changed.connect(self._catch_up)
        self._wanted: CaseFiles | None = None

    def open(self, paths: list[Path]) -> None:
        """List the spectroscopy files among `paths`, and show the first of them."""
        if self.state.blinded:
            self.message.inform("Finish or close this study before looking at other spectra.")
        elif self.layers.group.take_viewer():
            self.message.attempt(partial(self.state.add_drafts, paths))
            self.view.setFocus()

    def choose_spectra(self) -> None:
        if paths := dialogs.open_files(self.view, "Spectra, one file for each patient", SPECTRA):
            self.open(paths)

    def take_image(self, path: Path) -> bool:
        """Offer a dropped image to the case on screen. False if it is meant for something else."""
        if (preview := self.state.preview) is None:
            return False
        answers = {f"Its {words}": field for field, words in COMPANIONS.items()}
        question = f"{preview.files.spectra.name} is on screen. What is {path.name}?"
        answer = dialogs.ask(self.view, question, [*answers, "Diffusion, to open instead"])
        if answer in answers:
            self.state.replace_draft(answers[answer], path)
        return answer is None or answer in answers

    def create(self) -> None:
        def created(study: Study) -> None:
            self.state.close_drafts()
            self.state.open(study)
            self.view.warning.show_error(shortened(study.warnings([f.spectra for f in drafts])))
            self.message.inform(
                f"Keep {key_path(study.path).name} private: it links the pseudonyms to your "
                f"files. Other readers need only {study.path.name}."
            )

        self.drawing.keep()
        drafts, start = list(self.state.drafts), Path(f"study{SUFFIX}")
        if chosen := dialogs.save_path(self.view, "Save the study", "MRSI study", start, [SUFFIX]):
            self.tasks.run(partial(Study.create, chosen[0], drafts, 0, None), created)

    def add_to_study(self) -> None:
        def added(names: list[str]) -> None:
            if self.state.study is study:
                self.state.close_drafts()
                self.view.warning.show_error(shortened(study.warnings([f.spectra for f in drafts])))
                pairs = (f"{f.spectra.name} is {n}" for f, n in zip(drafts, names, strict=True))
                self.message.inform(f"Added, and noted in the key: {', '.join(pairs)}.")

        self.drawing.keep()
        study, drafts = self.study, list(self.state.drafts)
        self.tasks.write(lambda _, progress: study.add_cases(drafts, None, progress), added)

    def save_maps(self) -> None:
        def done(written: list[Path]) -> None:
            self.message.inform(f"Wrote {len(written)} NIfTI maps to {folder}.")

        preview = self.state.preview
        if preview is None or preview.fitted is None or not preview.prostate:
            self.message.inform("These spectra have not been fitted, so they have no maps.")
        elif folder := dialogs.open_folder(self.view, "Save to", preview.files.spectra.parent):
            case, about = (
                preview.info,
                preview.fitted.record | {"simulated": preview.info.simulated},
            )
            self.tasks.write(
                partial(write_maps, folder, case.name, preview.fitted, case.affine, about), done
            )

    def save_gland(self) -> None:
        self.drawing.keep()
        if (preview := self.state.preview) is None or preview.files.gland is None:
            self.message.inform("Draw the gland first.")
            return
        start = preview.files.spectra.with_name(f"{preview.info.name}_gland.nii.gz")
        chosen = dialogs.save_path(self.view, "Save the gland", "NIfTI", start, nifti.SUFFIXES[:2])
        if chosen and self.layers.behind:
            path, grid = chosen[0], self.layers.behind[1]
            write = partial(preview.save_gland, path, grid.voxel_shape, grid.affine)
            self.tasks.write(write, lambda _: self.message.inform(f"Wrote {path.name}."), chosen[1])

    def _choose_folder(self) -> None:
        if folder := dialogs.open_folder(self.view, "A folder with one patient's spectra"):
            self.open([folder])

    def _choose_companion(self, row: int, column: int) -> None:
        """A click on a row that is not yet shown only shows it, unless its cell is empty."""
        files, field = self.state.drafts[row], dict(enumerate(COMPANIONS, 1)).get(column)
        shown = self.state.preview is not None or self.state.checks.get(files)
        if field is None or (files[column] and not shown):
            return
        present, title = files[column], f"{COMPANIONS[field]} for {files.spectra.name}"
        answers = [CHOOSE_FILE] + [CHOOSE_FOLDER] * (field == "t2") + [CLEAR] * bool(present)
        answer = dialogs.ask(self.view, title, answers) if len(answers) > 1 else CHOOSE_FILE
        if answer == CHOOSE_FILE:
            present = dialogs.open_file(self.view, title, start=files.spectra.parent) or present
        elif answer == CHOOSE_FOLDER:
            present = dialogs.open_folder(self.view, title, files.spectra.parent) or present
        self.state.replace_draft(field, None if answer == CLEAR else present)

    def _catch_up(self) -> None:
        """Read the chosen case, then fit it, and then check the other files one by one."""
        wanted = self.state.draft if self.state.previewing and not self.state.preview else None
        if wanted != self._wanted:
            self._wanted = wanted
            self.message.inform(f"Reading {wanted.spectra.name}…" if wanted else "")
            self.tasks.refresh(self._reading, self._show, restart=True)
        elif wanted is None:
            self.tasks.refresh(self._checking, self._checked)

    def _reading(self) -> Work | None:
        return partial(Preview, self._wanted) if self._wanted else None

    def _show(self, preview: Preview | None) -> None:
        if preview is not None and preview.files == self._wanted:
            self.message.attempt(partial(self.state.show_preview, preview))
            self.tasks.refresh(self._fitting, lambda _: self.page.show_case(), restart=True)
        self.tasks.refresh(self._checking, self._checked)

    def _fitting(self) -> Work | None:
        return self.state.preview.quantify if self.state.preview else None

    def _checking(self) -> Work | None:
        state = self.state
        files = next((each for each in state.drafts if each not in state.checks), None)
        return (lambda _: (files, check(files))) if files and state.previewing else None

    def _checked(self, result: tuple[CaseFiles, str] | None) -> None:
        if result is not None:
            self.state.note_check(*result)
            self.tasks.refresh(self._checking, self._checked)
