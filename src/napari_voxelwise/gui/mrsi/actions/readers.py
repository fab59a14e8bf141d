"""Wires the tabs of results to the scoring widget."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.utils.colormaps import Colormap
from qtpy.QtCore import QObject, QTimer

from napari_voxelwise import mrsi
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import COLOURS, Item
from napari_voxelwise.gui.mrsi.tabs.agreement import AgreementPage, ReportWindow
from napari_voxelwise.gui.mrsi.tabs.assist import AssistPage
from napari_voxelwise.gui.mrsi.tabs.automatic import AutomaticPage
from napari_voxelwise.gui.mrsi.tabs.maps import MapsPage
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.mrsi.readers import assisted_order, run_readers
from napari_voxelwise.mrsi.readers.assisted import limits_of
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from napari_voxelwise.gui.mrsi.widget import ScoringWidget
if TYPE_CHECKING:
    from napari_voxelwise.gui.mrsi.widget import ScoringWidget

# The Maps tab's choices, drawn over the T2 and over the spectrum.

# The paper's green to red would be lost on colour-blind readers.
LIKE_SCORES = Colormap([COLOURS[score] for score in range(1, 6)], name="no tumour to tumour")


class Overlays:
    def __init__(self, widget: "ScoringWidget", page: MapsPage) -> None:
        self._widget, self._page = widget, page
        self._signals: tuple[mrsi.Case, object] | None = None
        self._covering_scores = False

    def draw_map(self) -> None:
        """A map stays while the user scores; another reader's scores would hide the user's own."""
        page, layers = self._page, self._widget.layers
        name, reader = page.overlay.value if page.maps else None, page.reader.currentText()
        if name is None or name == "score":
            layers.clear_map()
        else:
            colours = LIKE_SCORES if name == "probability" else "viridis"
            title = f"{page.overlay.currentText()}: {reader}"
            layers.show_map(title, page.maps[name], colours, limits_of(name, page.maps[name]))
            # The layer list cuts long names short, and a reader's label must be seen.
            caption = layers.layers["map"].name_overlay
            caption.font_size, caption.box, caption.position = 7, True, "bottom_left"
            caption.visible = True
        if name is not None and page.isVisible():
            # The user's own scores give way, since two sets of colours would mix.
            shown = name == "score"
            layers.show_scores(page.maps["score"] * shown, reader if shown else "hidden")
            self._covering_scores = True
        elif self._covering_scores:
            layers.show_scores(None)
            self._covering_scores = False

    def draw_fit(self) -> None:
        page, state = self._page, self._widget.state
        if not (state.study and state.case and state.item):
            self._signals = None
            return
        run = state.study.runs().get(page.reader.value[0]) if "ratio" in page.maps else None
        if run is None or "fits" not in run.settings or not page.show_fit.isChecked():
            self._widget.spectrum.show_curves({})
            return
        if self._signals is None or self._signals[1] is not state.case:
            self._signals = state.study.case(state.case.name), state.case
        record = run.settings["fits"][state.case.name]
        fit = mrsi.fit_voxel(self._signals[0], state.item.voxel, run.settings["method"], record)
        shown = (fit.ppm >= 0) & (fit.ppm <= 5)
        # The residual is drawn below the rest, where it hides no peak.
        among_peaks = (fit.ppm > 2.3) & (fit.ppm < 3.6)
        drop = fit.residual[among_peaks].real.max() - fit.data[among_peaks].real.min()
        curves = {"fit": fit.fit, **fit.components, "residual": fit.residual - drop}
        self._widget.spectrum.show_curves(
            {name: (fit.ppm[shown], values[shown]) for name, values in curves.items()},
            (fit.ppm[shown], fit.data[shown]),
        )


def add_tabs(widget: "ScoringWidget") -> "ReaderTabs":
    return ReaderTabs(widget)


def slot(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """Show the method's `InputError` or `OSError` in the widget's message line."""

    @wraps(method)
    def guarded(self: "ReaderTabs") -> None:
        with reported(self.widget.message):
            method(self)

    return guarded


class ReaderTabs(QObject):
    def __init__(self, widget: "ScoringWidget") -> None:
        super().__init__(widget)
        self.widget, self.state = widget, widget.state
        self.automatic, self.maps = AutomaticPage(self.state), MapsPage(self.state)
        self.assist, self.agreement = AssistPage(self.state), AgreementPage(self.state)
        self.pages = {
            "Automatic": self.automatic,
            "Maps": self.maps,
            "Assist": self.assist,
            "Agreement": self.agreement,
        }
        self.report: ReportWindow | None = None
        self._overlays = Overlays(widget, self.maps)
        self._guidance: tuple[str, str] | None = None
        self._guided_case: str | None = None
        self._running = False
        self._guide_timer = self._later(self._follow_case)
        # Later, so that neither holds up the next spectrum.
        self._map_timer, self._fit_timer = self._later(self._draw_map), self._later(self._draw_fit)
        for title, page in self.pages.items():
            widget.add_tab(page, title)
            page.fill_requested.connect(self._fill)
        self._connect()

    def _connect(self) -> None:
        self.state.mode_changed.connect(self._mode_changed)
        self.state.merged.connect(self._readers_changed)
        self.state.case_changed.connect(self._load_maps)
        self.state.item_changed.connect(self._guide_timer.start)
        self.state.item_changed.connect(self.maps.show_voxel)
        self.widget.jobs.busy_changed.connect(self._busy_changed)
        self.widget.tabs.currentChanged.connect(self._request_map)
        self.automatic.run_requested.connect(self._run)
        self.maps.reader.currentIndexChanged.connect(self._load_maps)
        self.maps.case.textActivated.connect(self._go_to_case)
        self.maps.overlay_requested.connect(self._request_map)
        self.maps.fit_requested.connect(self._fit_timer.start)
        self.maps.tiles.voxel_requested.connect(self._go_to_voxel)
        self.assist.start_requested.connect(self._start_guidance)
        self.assist.stop_requested.connect(self._stop_guidance)
        self.assist.item_requested.connect(self._go_to)
        self.assist.jobs.failed.connect(self.widget.message.show_error)
        self.agreement.report_requested.connect(self._make_report)
        self.agreement.export_requested.connect(self._export)

    def _later(self, action: Callable[[], None]) -> QTimer:
        timer = QTimer(self)
        timer.setSingleShot(True)
        timer.timeout.connect(action)
        return timer

    @slot
    def _fill(self) -> None:
        for page in self.pages.values():
            if page.isVisible():
                page.refresh()

    def _mode_changed(self) -> None:
        self._guidance = None
        self._close_report()

    def _readers_changed(self) -> None:
        for page in self.pages.values():
            page.mark_stale()

    def _busy_changed(self, busy: bool) -> None:
        self.automatic.run_button.setEnabled(not busy)
        if self._running and not busy:
            # Also after Cancel, which keeps the readers that had finished.
            self._running = False
            self._readers_changed()

    @slot
    def _run(self) -> None:
        study, (methods, options) = self.state.study, self.automatic.chosen()
        if study is not None:
            self.widget.jobs.start(
                lambda progress: run_readers(study, methods, options, progress), self._ran
            )
            self._running = True

    def _ran(self, summaries: dict[str, str]) -> None:
        self.widget.message.inform("Done. The new readers are under Maps, Assist and Agreement.")

    @slot
    def _load_maps(self) -> None:
        self.maps.load_case()

    def _request_map(self) -> None:
        self._map_timer.start()

    @slot
    def _draw_map(self) -> None:
        self._overlays.draw_map()

    @slot
    def _draw_fit(self) -> None:
        self._overlays.draw_fit()

    def _go_to(self, item: Item) -> None:
        with reported(self.widget.message):
            self.state.go_to(item)

    def _go_to_case(self, name: str) -> None:
        with reported(self.widget.message):
            self.state.go_to_case(name)

    def _go_to_voxel(self, voxel: tuple[int, int, int]) -> None:
        if self.state.case:
            self._go_to(Item(self.state.case.name, *voxel))

    @slot
    def _start_guidance(self) -> None:
        guide, reading = self.assist.guide.value, self.state.reading
        if guide is None:
            raise InputError("Run an automatic reader first, on the Automatic tab.")
        if reading is None:
            raise InputError("Begin a reading with anatomy first, on the Score tab.")
        reading.record(f"read in the order suggested by {guide}")
        self._guidance = guide, self.assist.order.value
        self._guide()
        self.widget.show_scoring()
        self.widget.setFocus()
        self.widget.message.inform(f"{self.assist.order.currentText()}, according to {guide}.")

    @slot
    def _follow_case(self) -> None:
        """Guide a new case too, unless the user went there to look at one voxel."""
        item, reading = self.state.item, self.state.reading
        scoring = self.widget.tabs.currentIndex() == 0
        arrived = item is not None and item.case != self._guided_case
        if scoring and arrived and reading and item not in reading.given:
            self._guide()

    def _guide(self) -> None:
        if self._guidance and self.state.study and self.state.case:
            self._guided_case = self.state.case.name
            guide, order = self._guidance
            self.state.set_order(
                assisted_order(self.state.study, guide, self.state.case.name, order)
            )

    @slot
    def _stop_guidance(self) -> None:
        self._guidance = None
        self.state.set_order(())
        self.widget.show_scoring()

    def _make_report(self) -> None:
        def work(progress: Progress) -> tuple[str, dict[str, str]]:
            from napari_voxelwise.reports.agreement.report import SECTIONS, agreement_page

            assert agreement is not None
            return agreement_page(agreement), SECTIONS

        agreement = self.agreement.agreement
        self.agreement.jobs.start(work, self._show_report, "Drawing the report")

    def _show_report(self, made: tuple[str, dict[str, str]]) -> None:
        self._close_report()
        self.report = ReportWindow(self.widget, *made)
        self.report.show()

    def _close_report(self) -> None:
        if self.report is not None:
            self.report.close()
            self.report.browser.clear()
            self.report.deleteLater()
            self.report = None

    def _export(self) -> None:
        from napari_voxelwise.reports.agreement.report import output_paths, write_agreement

        agreement, study = self.agreement.agreement, self.state.study
        if agreement is None or study is None:
            return
        folder = dialogs.open_folder(self.widget, "A folder for the report", study.path.parent)
        if folder is None:
            return
        taken = [path.name for path in output_paths(folder) if path.exists()]
        question = f"That folder already has {', '.join(taken)}. Replace?"
        if not taken or dialogs.ask(self.widget, question, ["Replace"]):
            self.agreement.jobs.start(
                lambda _: write_agreement(folder, agreement, bool(taken)), self._exported, "Writing"
            )

    def _exported(self, report: Path) -> None:
        self.widget.message.inform(f"Wrote {report.name} and its tables to {report.parent.name}.")
