"""Writing files: saved work, exports, the report and single figures."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QEvent

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import writing
from napari_voxelwise.formats.nifti import write_rois
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.ivim.layers.snapshot import snapshot
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim.exam import ALIGNMENT
from napari_voxelwise.ivim.export import Outputs, export_fit
from napari_voxelwise.ivim.statistics import in_order
from napari_voxelwise.ivim.workspace import SUFFIX, save_workspace, workspace_of
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOUR_TITLE = "A folder for the colour series. It carries the patient's identity"
SAVE = "Save…"
Write = Callable[[Path, bool, Progress], object]  # given whether to overwrite


class Saving(Action):
    def when_safe(self, proceed: Callable[[], None]) -> None:
        """Call `proceed` once no unsaved work would be lost by closing the exams, or never."""
        state = self.state
        if not state.unsaved:
            proceed()
        elif (answer := self._ask("Discard")) == SAVE:
            self.save(partial(self.when_safe, proceed))
        elif answer == "Discard":
            for exam in list(state.exams.values()):
                state.mark_stored(exam.key, exam.contents)
            proceed()

    def eventFilter(self, window: Any, event: Any) -> bool:
        """Ask before the user closes napari. The ROIs' autosave stays, whatever the answer."""
        if event.type() != QEvent.Type.Close or not (event.spontaneous() and self.state.unsaved):
            return False
        answer = self._ask("Close without saving")
        if answer == SAVE:
            self.save(window.close)
        event.setAccepted(answer not in (SAVE, None))
        return not event.isAccepted()

    def close(self) -> None:
        self.when_safe(self._close)

    def close_visit(self) -> None:
        """Close the current one of two visits, once none of its work would be lost."""
        state = self.state
        if state.visits is None:
            return
        exam, later = state.current, state.visits[1]
        unsaved = [*exam.unsaved, *(kind for kind in later.unsaved if kind == ALIGNMENT)]
        answer = self._ask("Discard", unsaved) if unsaved else "Discard"
        if answer == SAVE:
            self.save(self.close_visit)
        elif answer == "Discard":
            state.mark_stored(exam.key, exam.contents)
            state.keep_visits(*(key for key in state.exams if key != exam.key))

    def save(self, then: Callable[[], object] = lambda: None) -> None:
        exam, *later = exams = list(self.state.exams.values())
        work = workspace_of(exam, self.state.choices, *later)

        def done(path: Path) -> None:
            for each in exams:
                self.state.mark_stored(each.key, each.contents, path)
            then()

        start = exam.saved_as or self.state.folder / f"ivim{SUFFIX}"
        self._file(
            "work", start, [SUFFIX], lambda path, *rest: save_workspace(path, work, *rest), done
        )

    def export(self, outputs: Outputs) -> None:
        """The shown fit with the ROIs, or the ROIs alone if nothing was fitted."""
        state, exam, fit = self.state, self.state.current, self.state.fit
        if fit is None:
            self._export_rois()
            return
        label, why = fit.maps.label, exam.stale.get(fit.maps.name, "")
        question = f"The {label} maps are stale: {why} since they were fitted."
        if why and not dialogs.ask(self.status, question, ["Export anyway"]):
            return
        if folder := dialogs.open_folder(self.status, f"Export {label} to a folder", state.folder):
            write = partial(
                export_fit, folder, exam.series, fit.maps, exam.drawn, outputs, stale=why
            )
            self.tasks.write(write, lambda _: self._saved(folder, exam.key, [fit.key, *exam.rois]))

    def report(self) -> None:
        """Of every fit, with the present ROIs."""
        exam, fits = self.state.current, in_order(self.state.fits.values())
        view = None
        with suppress(InputError):  # a 3D rendering
            view = snapshot(self.layers)

        def write(path: Path, overwrite: bool, progress: Progress) -> None:
            from napari_voxelwise.reports.comparison import Report  # matplotlib is slow to import

            report = Report(exam.series, fits, exam.drawn, exam.truth, exam.stale, view=view)
            report.write(path, overwrite, progress)

        self._file("report", self.state.folder / "report.html", [".html", ".htm"], write)

    def screen(self, roi_slices: bool = False) -> None:
        """What is on screen: this slice, or every slice of the active ROI."""
        view, roi = snapshot(self.layers), self.state.active_roi
        if roi_slices:
            if roi is None or not roi.mask.any():
                raise InputError("Draw or select an ROI first: the figure shows its slices.")
            view = view.through(roi)

        def make() -> "Figure":
            from napari_voxelwise.reports.comparison.view_figure import view_figure

            return view_figure(view)

        self.figure(make, "figure")

    def colour_series(self) -> None:
        """Every slice of the last pane, as it looks."""
        view, series = snapshot(self.layers), self.state.current.series
        if not (picked := dialogs.open_folder(self.status, COLOUR_TITLE, self.state.folder)):
            return
        folder = Path(picked) / "colour-series"

        def write(overwrite: bool, progress: Progress) -> None:
            from napari_voxelwise.ivim.export_dicom import write_colour_series
            from napari_voxelwise.reports.comparison.view_figure import view_frames

            name = f"Colour {view.panels[-1].title.splitlines()[-1]}"
            frames, affine = view_frames(view, progress)
            write_colour_series(folder, series, frames, affine, name, overwrite, progress)

        self.tasks.when_free(
            partial(self.tasks.write, write, lambda _: self.status.inform(f"Saved to {folder}"))
        )

    def figure(self, make: Callable[[], "Figure"], name: str) -> None:
        def write(path: Path, overwrite: bool, progress: Progress) -> None:
            from napari_voxelwise.reports.comparison.figures import save_figure

            save_figure(make(), path, overwrite)

        self._file("figure", self.state.folder / f"{name}.png", [".png", ".svg"], write)

    def _ask(self, otherwise: str, kinds: Sequence[str] = ()) -> str | None:
        unsaved = ", ".join(dict.fromkeys(kinds or self.state.unsaved))
        question = f"The open series has unsaved work: {unsaved}. Save it before closing?"
        return dialogs.ask(self.status, question, [SAVE, otherwise])

    def _close(self) -> None:
        self.tasks.cancel()
        self.state.open(None)
        self.status.inform("")

    def _export_rois(self) -> None:
        exam = self.state.current
        if not exam.drawn:
            self.status.show_error("There is nothing to export yet: draw an ROI, or press Fit.")
            return
        self._file(
            "ROIs",
            self.state.folder / "rois.nii.gz",
            [".nii.gz", ".nii"],
            lambda path, overwrite, _: write_rois(path, exam.drawn, exam.series.affine, overwrite),
            lambda _: self.state.mark_stored(exam.key, exam.rois),
        )

    def _file(
        self,
        what: str,
        start: Path,
        suffixes: Sequence[str],
        write: Write,
        done: Callable[[Path], None] = lambda _: None,
    ) -> None:
        """Ask for one file's name, and write it after any task that is running."""
        kind = what[0].upper() + what[1:]
        if not (
            picked := dialogs.save_path(self.status, f"Save the {what}", kind, start, suffixes)
        ):
            return
        path, overwrite = picked

        def work(overwrite: bool, progress: Progress) -> None:
            with writing(path.parent, progress):
                write(path, overwrite, progress)

        def written(_: object) -> None:
            self.status.inform(f"Saved to {path}")
            done(path)

        self.tasks.when_free(partial(self.tasks.write, work, written, overwrite))

    def _saved(self, path: Path, exam: int, things: Iterable[object]) -> None:
        self.status.inform(f"Saved to {path}")
        self.state.mark_stored(exam, things)
