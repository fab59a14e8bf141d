"""The tabs of results, and the tasks that they ask for."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_voxelwise.gui.mrsi.actions.figures import FigureActions
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.mrsi.tabs.agreement import AgreementTab, ReportWindow
from napari_voxelwise.gui.mrsi.tabs.assist import AssistTab
from napari_voxelwise.gui.mrsi.tabs.automatic import AutomaticTab
from napari_voxelwise.gui.mrsi.tabs.maps import MapsTab
from napari_voxelwise.gui.mrsi.view import ScoringView
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.mrsi.readers import run_readers
from napari_voxelwise.mrsi.study import Unblinding
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ReaderActions(FigureActions):
    def __init__(self, view: ScoringView, layers: CaseLayers) -> None:
        super().__init__(view, layers)
        shared = self.state, self.tasks, self.message
        self.automatic, self.maps = AutomaticTab(*shared), MapsTab(*shared)
        self.assist, self.agreement = AssistTab(*shared), AgreementTab(*shared)
        self.tabs = {
            "Automatic": self.automatic,
            "Maps": self.maps,
            "Assist": self.assist,
            "Agreement": self.agreement,
        }
        for title, tab in self.tabs.items():
            view.tabs.add_guarded(tab, title)
        self.report: ReportWindow | None = None
        self._running = False
        self.state.mode_changed.connect(self._close_report)
        self.tasks.busy_changed.connect(self._busy_changed)
        self.automatic.on(self.automatic.run_button.clicked, self._run)
        self.assist.guided.connect(self._read_on)
        self.agreement.report_button.clicked.connect(self._make_report)
        self.agreement.figure_button.clicked.connect(self._draw_figures)
        self.agreement.may_see_reference = partial(self.may_see, Unblinding.REFERENCE)
        self.agreement.export_button.clicked.connect(self._export)

    def _run(self) -> None:
        done = "Done. The new readers are under Maps, Assist and Agreement."
        work = partial(run_readers, self.study, *self.automatic.chosen())
        self.tasks.run(work, lambda _: self.message.inform(done))
        self._running = True

    def _busy_changed(self, busy: bool) -> None:
        self.automatic.run_button.setEnabled(not busy)
        if self._running and not busy:
            # Also after Cancel, which keeps the readers that had finished.
            self._running = False
            for tab in self.tabs.values():
                tab.mark_stale()

    def _read_on(self) -> None:
        self.view.tabs.setCurrentIndex(0)
        self.view.setFocus()

    def _make_report(self) -> None:
        def work(progress: Progress) -> tuple[str, dict[str, str]]:
            from napari_voxelwise.reports.agreement.report import SECTIONS, agreement_page

            assert agreement is not None
            return agreement_page(agreement), SECTIONS

        agreement = self.agreement.agreement
        self.tasks.run(work, self._show_report, "Drawing the report")

    def _draw_figures(self) -> None:
        def work(progress: Progress) -> dict[str, "Figure"]:
            from napari_voxelwise.reports.agreement.report import report_figures

            assert agreement is not None
            return report_figures(agreement)

        agreement = self.agreement.agreement
        self.tasks.run(work, self._choose_figure, "Drawing the figures")

    def _choose_figure(self, figures: dict[str, "Figure"]) -> None:
        for index in dialogs.choose(self.view, "Which figure?", titles := list(figures)):
            self.save(partial(figures.__getitem__, titles[index]), "figure")

    def _show_report(self, made: tuple[str, dict[str, str]]) -> None:
        self._close_report()
        self.report = ReportWindow(self.view, *made)
        self.report.show()

    def _close_report(self) -> None:
        if self.report is not None:
            self.report.close()
            self.report.browser.clear()
            self.report.deleteLater()
            self.report = None

    def _export(self) -> None:
        from napari_voxelwise.reports.agreement import write_agreement

        def done(report: Path) -> None:
            self.message.inform(f"Wrote {report.name} and its tables to {report.parent.name}.")

        folder = dialogs.open_folder(self.view, "A folder for the report", self.study.path.parent)
        if folder and self.agreement.agreement:
            self.tasks.write(partial(write_agreement, folder, self.agreement.agreement), done)
