"""The Amend menu: changes to a running study, each of which the study records."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from napari_voxelwise.formats.scores import timestamp
from napari_voxelwise.gui.mrsi.actions.study import TABLES, Actions
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.mrsi.study import Plan
from napari_voxelwise.mrsi.study.amendments import HISTOLOGY, REASONS
from napari_voxelwise.mrsi.study.creation import source_names
from napari_voxelwise.progress import Progress

FILE, FOLDER = "Choose a file", "Choose a DICOM folder"
RESULTS, NO_TUMOUR = "Choose a folder of maps", "It has no tumour"


class AmendActions(Actions):
    def exclude_case(self) -> None:
        if case := self._choose_case("Which case is to be excluded? Its scores are kept."):
            keys = dialogs.choose(self.view, f"Why is {case} excluded?", list(REASONS.values()))
            if keys:
                reason = list(REASONS)[keys[0]]
                self._amend(partial(self.study.exclude_case, case, reason))

    def include_case(self) -> None:
        if case := self._choose_case("Which case is to be included again?", excluded=True):
            self._amend(partial(self.study.include_case, case))

    def replace_t2(self) -> None:
        case = self._choose_case("Which case gets another T2?")
        if case and (path := self._choose_source(f"The T2 of {case}", [FILE, FOLDER])[1]):
            self._amend(partial(self.study.replace_t2, case, path))

    def replace_gland(self) -> None:
        case = self._choose_case("Which case gets another gland mask?")
        if case and (path := dialogs.open_file(self.view, f"The gland mask of {case}")):
            self._amend(partial(self.study.replace_gland, case, path))

    def add_diffusion(self) -> None:
        def add(progress: Progress) -> str:
            from napari_voxelwise.ivim import underlays  # slow to import

            assert case and path  # noqa: PT018
            if answer == RESULTS:
                names = study.add_underlays(case, underlays.saved_maps(path) or path)
            else:
                names = study.add_underlays(case, underlays.fitted_maps(path, progress))
            return f"Added {' and '.join(names)} to {case}. Choose them under Image, while scoring."

        study, question = self.study, "a diffusion series to fit, or the maps of a fit"
        if case := self._choose_case("Which case gets diffusion maps?"):
            answer, path = self._choose_source(f"For {case}: {question}", [FILE, FOLDER, RESULTS])
            if path:
                self.change(lambda _, progress: add(progress))

    def remove_diffusion(self) -> None:
        if case := self._choose_case("Which case's diffusion maps are to be removed?"):
            self._amend(partial(self.study.remove_underlays, case))

    def add_reference_mask(self) -> None:
        if not (case := self._choose_case("Which case is the histology of?")):
            return
        answer, path = self._choose_source(f"A mask of the tumours of {case}", [FILE, NO_TUMOUR])
        if (path or answer == NO_TUMOUR) and (name := self._reference_name()):
            self._amend(partial(self.study.add_reference_mask, case, path, name))

    def import_reference(self) -> None:
        study = self.study
        path = dialogs.open_file(self.view, "Histology or biopsies", TABLES, study.path.parent)
        if path and (name := self._reference_name()):
            self._amend(partial(study.import_reference, path, name))

    def remove_reference(self) -> None:
        name = self._choose("Which reference standard loses a case?", self.study.references())
        if name and (case := self._choose_case(f"Which case is to be unknown to {name}?")):
            self._amend(partial(self.study.remove_reference, case, name))

    def rename_reader(self) -> None:
        old = self._choose(
            "Which reader is to be renamed, or joined to another?", self.study.people()
        )
        new = old and dialogs.ask_text(self.view, f"The new name of {old}", old)
        if not old or not new or new == old:
            return
        other = self.study.reader_name(new)
        question = (
            f"{other} is another reader. Join {old} to {other}? This cannot be undone. Where both "
            "scored a voxel, the later score stands."
        )
        joins = other != old and other in self.study.roster.names
        if not joins or dialogs.ask(self.view, question, ["Join"]):
            self._amend(partial(self.study.rename_reader, old, new), resume=False)

    def withdraw_reader(self) -> None:
        question = "Whose scores are to be left out of all results? They stay in the history."
        if name := self._choose(question, self.study.people()):
            self._amend(partial(self.study.withdraw_reader, name), resume=False)

    def reinstate_reader(self) -> None:
        if name := self._choose("Whose scores are to count again?", self.study.withdrawn):
            self._amend(partial(self.study.reinstate_reader, name))

    def fix_protocol(self, plan: Plan) -> None:
        def fix(overwrite: bool, progress: Progress) -> str:
            others = " and ".join(study.fix_protocol(plan))
            kept = f" The readings of {others} had begun otherwise, and go on as they are."
            return "Every new blinded reading now has these spectra and repeats." + kept * bool(
                others
            )

        study = self.study
        self.change(fix)

    def show_record(self) -> None:
        lines = [
            timestamp(time)[:16].replace("T", " ")
            + f"  {reader} ({mode}):" * bool(reader)
            + f"  {what}"
            for time, reader, mode, what in self.study.events()
        ]
        self._choose("The study's record, with the latest first. Times are UTC.", lines[::-1])

    def _amend(self, amend: Callable[[], object], resume: bool = True) -> None:
        """Then say what the study has recorded."""

        def write(overwrite: bool, progress: Progress) -> str:
            before = len(study.events())
            amend()
            recorded = [event.what for event in study.events()[before:]]
            more = f", and {len(recorded) - 3} more" * (len(recorded) > 3)
            return f"Recorded: {'; '.join(recorded[:3])}{more}."

        study = self.study
        self.change(write, resume)

    def _choose(self, question: str, names: Sequence[str], texts: Sequence[str] = ()) -> str | None:
        if not names:
            self.message.inform("There is none in this study.")
            return None
        chosen = dialogs.choose(self.view, question, texts or names)
        return names[chosen[0]] if chosen else None

    def _choose_case(self, question: str, excluded: bool = False) -> str | None:
        """The case on screen comes first. Whoever has the key also sees each case's file."""
        shown, files = self.state.case and self.state.case.name, source_names(self.study.path)
        cases = self.study.excluded if excluded else self.study.cases
        names = sorted(cases, key=lambda name: name != shown)
        return self._choose(question, names, [f"{n}  {files.get(n, '')}".strip() for n in names])

    def _choose_source(self, title: str, answers: list[str]) -> tuple[str | None, Path | None]:
        answer = dialogs.ask(self.view, title, answers)
        if answer in (FOLDER, RESULTS):
            return answer, dialogs.open_folder(self.view, title)
        return answer, dialogs.open_file(self.view, title) if answer == FILE else None

    def _reference_name(self) -> str | None:
        question = "The name of this reference standard. Readers do not see its values."
        return dialogs.ask_text(self.view, question, [*self.study.references(), HISTOLOGY][0])
