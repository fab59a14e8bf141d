"""Exporting results, and saving and reopening the whole piece of work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject

from napari_voxelwise.formats.common.files import ExistsError
from napari_voxelwise.formats.nifti import write_rois
from napari_voxelwise.gui.ivim.actions.workspace import Autosaver, choices_of
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.state import LiveResults
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim.export import Outputs, export_fit
from napari_voxelwise.ivim.statistics import in_order
from napari_voxelwise.ivim.workspace import SUFFIX, Workspace, save_workspace
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Write = Callable[[bool, Progress], object]  # given whether to overwrite


class Saving(QObject):
    def __init__(self, desk: Desk, keeping: Autosaver) -> None:
        super().__init__(desk.jobs)
        self._desk, self._keeping = desk, keeping
        self.path: Path | None = None  # of the saved work
        self._edits = 0
        desk.state.opened.connect(self.remember_path)
        desk.rois.edited.connect(self._count_edit)

    def when_safe(self, proceed: Callable[[], None]) -> None:
        """Call `proceed` once no unsaved ROI would be lost by it, or never."""
        if not self._keeping.unsaved:
            proceed()
            return
        question = "The ROIs of the open series are not saved. Save them before it is closed?"
        answer = dialogs.ask(self._desk.window, question, ["Save…", "Discard"])
        if answer == "Save…":
            self.save(proceed)
        elif answer == "Discard":
            self._keeping.let_go()
            proceed()

    def save(self, then: Callable[[], None] | None = None) -> None:
        state = self._desk.state
        if state.scan is None:
            return
        start = self.path or (state.folder or Path.home()) / f"ivim{SUFFIX}"
        picked = dialogs.save_file(self._desk.window, "Save the work", f"Work (*{SUFFIX})", start)
        if picked is None:
            return
        path = self.path = _with_suffix(picked, SUFFIX)
        fits = list(state.fits.values())
        work = Workspace(state.scan, state.roi_copies(), fits, choices_of(state), state.anatomy)
        self._write(partial(save_workspace, path, work), path, path == picked, then)

    def export(self, outputs: Outputs) -> None:
        """The shown fit with the ROIs, or the ROIs alone if nothing was fitted."""
        desk, state = self._desk, self._desk.state
        desk.rois.notice_edits()
        maps, rois = state.maps, state.roi_copies()
        if maps is None:
            self._export_rois()
            return
        series = state.requests[maps.method].series
        if why := state.stale.get(maps.method):
            question = f"The {maps.method} maps are out of date: {why} since they were fitted."
            if not dialogs.ask(desk.window, question, ["Export anyway"]):
                return
        if folder := dialogs.open_folder(
            desk.window, f"Export {maps.method} to a folder", state.folder
        ):
            self._write(partial(export_fit, folder, series, maps, rois, outputs), folder)

    def _export_rois(self) -> None:
        desk, state = self._desk, self._desk.state
        if state.series is None or not (rois := state.roi_copies()):
            desk.message.show_error("There is nothing to export yet: draw an ROI, or press Fit.")
            return
        start, affine = (state.folder or Path.home()) / "rois.nii.gz", state.series.affine
        if picked := dialogs.save_file(
            desk.window, "Export the ROIs", "NIfTI (*.nii.gz *.nii)", start
        ):
            path = picked if picked.suffix == ".nii" else _with_suffix(picked, ".nii.gz")
            self._write(
                lambda replace, _: write_rois(path, rois, affine, replace), path, path == picked
            )

    def _write(
        self,
        write: Write,
        path: Path,
        overwrite: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        edits = self._edits

        def work(progress: Progress) -> ExistsError | None:
            try:
                write(overwrite, progress)
            except ExistsError as error:
                return error
            return None

        def done(in_the_way: ExistsError | None) -> None:
            if in_the_way is not None:
                if dialogs.ask(self._desk.window, str(in_the_way), ["Replace"]):
                    self._write(write, path, True, then)
                return
            self._desk.message.inform(f"Saved to {path}")
            if edits == self._edits:
                self._keeping.let_go()
            if then is not None:
                self.when_safe(then)

        self._desk.start(work, done, "Saving")

    def remember_path(self, path: Path | None = None) -> None:
        self.path = path

    def _count_edit(self) -> None:
        self._edits += 1


def _with_suffix(path: Path, suffix: str) -> Path:
    return path if path.name.lower().endswith(suffix) else path.with_name(path.name + suffix)


# Saving the report and single figures.

REPORT_FILTER = "Web page (*.html)"
FIGURE_FILTER = "Picture (*.png *.svg)"


class ReportExport:
    def __init__(self, desk: Desk, live: LiveResults) -> None:
        self._desk, self._live = desk, live

    def report(self) -> None:
        """Of every fit, with the present ROIs."""
        state, moved = self._desk.state, self._live.motion
        series, scan = state.series, state.scan
        if series is None or scan is None or not state.fits:
            return
        notes = (moved.finding(),) if moved and moved.noticeable and series is scan.series else ()
        fits, rois = in_order(state.fits.values()), state.roi_copies()
        contents = series, fits, rois, state.truth, dict(state.stale), notes

        def write(path: Path, progress: Progress) -> None:
            from napari_voxelwise.reports.comparison.report import Report

            Report(*contents).write(path, True, progress)

        self._save("Save the report", REPORT_FILTER, "report", (".html", ".htm"), write)

    def figure(self, make: Callable[[], "Figure"], name: str) -> None:
        def write(path: Path, progress: Progress) -> None:
            from napari_voxelwise.reports.comparison.figures import save_figure

            figure = make()
            progress(0.5, "ReportExport")
            save_figure(figure, path, overwrite=True)

        self._save("Save the figure as .png or .svg", FIGURE_FILTER, name, (".png", ".svg"), write)

    def _save(
        self,
        title: str,
        filters: str,
        name: str,
        suffixes: tuple[str, ...],
        write: Callable[[Path, Progress], None],
    ) -> None:
        desk = self._desk
        if desk.jobs.busy:
            desk.message.show_error("Wait for the running job, or cancel it, and then save.")
            return
        suggestion = (desk.state.folder or Path.home()) / f"{name}{suffixes[0]}"
        chosen = dialogs.save_file(desk.window, title, filters, suggestion)
        if chosen is None:
            return
        path = chosen
        if chosen.suffix.lower() not in suffixes:
            path = chosen.with_name(chosen.name + suffixes[0])
            question = f"{path.name} already exists."
            if path.exists() and not dialogs.ask(desk.window, question, ["Replace"]):
                return
        desk.start(
            lambda progress: write(path, progress),
            lambda _: desk.message.inform(f"Saved {path}."),
            "ReportExport",
        )
