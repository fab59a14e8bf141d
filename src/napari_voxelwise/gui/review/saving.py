"""Saving the report and single figures."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from napari_voxelwise.gui import dialogs
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.gui.review.live import LiveResults
from napari_voxelwise.ivim.comparison import in_order
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILTER = "Web page (*.html)"
FIGURE_FILTER = "Picture (*.png *.svg)"


class Saving:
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
            from napari_voxelwise.reports.comparison import Report  # matplotlib is slow to import

            Report(*contents).write(path, True, progress)

        self._save("Save the report", REPORT_FILTER, "report", (".html", ".htm"), write)

    def figure(self, make: Callable[[], "Figure"], name: str) -> None:
        def write(path: Path, progress: Progress) -> None:
            from napari_voxelwise.reports.figures import save_figure

            figure = make()
            progress(0.5, "Saving")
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
            desk.message.complain("Wait for the running job, or cancel it, and then save.")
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
            "Saving",
        )
