"""The "MRSI scoring" dock widget: wires its views, layers and actions to the state."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import napari
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QApplication, QWidget

from napari_voxelwise.formats.scores import ANATOMY, BLINDED, WORDS, Value
from napari_voxelwise.gui.mrsi.actions.amend import AmendActions
from napari_voxelwise.gui.mrsi.actions.docking import Docking
from napari_voxelwise.gui.mrsi.actions.figures import FigureActions
from napari_voxelwise.gui.mrsi.actions.keys import ScoringKeys
from napari_voxelwise.gui.mrsi.actions.preview import PreviewActions
from napari_voxelwise.gui.mrsi.actions.study import StudyActions
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.mrsi.layers.mouse import VoxelPointer
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.view import AMENDMENTS, ScoringView
from napari_voxelwise.gui.viewer import compat, garbage
from napari_voxelwise.gui.widgets import theme
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.mrsi.study import Unblinding

if TYPE_CHECKING:
    from napari_voxelwise.gui.mrsi.actions.readers import ReaderActions
    from napari_voxelwise.gui.mrsi.spectrum import SpectrumView


class ScoringWidget(ScoringView):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__()
        self.viewer = compat.unwrap(napari_viewer)
        self.layers = CaseLayers(self.viewer, self.state, self.tasks)
        self.pointer = VoxelPointer(self.layers)
        self.files = StudyActions(self, self.layers)
        self.figures = FigureActions(self, self.layers)
        self.readers: ReaderActions | None = None
        self.amendments = AmendActions(self, self.layers)
        self.docking, self.keys = Docking(self), ScoringKeys(self, self._listening)
        self._guide_timer = QTimer(self, singleShot=True, timeout=self._follow_guide)
        self._connect_state()
        self._connect_views()
        self._apply_theme()
        self.arrange()
        self._preloaded()
        self.tasks.refresh(lambda: _preload, self._preloaded)

    @cached_property
    def spectrum(self) -> "SpectrumView":
        """Slow to import, and so made when there are spectra."""
        from napari_voxelwise.gui.mrsi.spectrum import SpectrumView

        spectrum = SpectrumView(self.state, self.tasks)
        spectrum.set_colours(theme.colours(self.viewer))
        spectrum.adjusted.connect(self._show_voxel)
        self.spectrum_area.layout().addWidget(spectrum)
        return spectrum

    @cached_property
    def previews(self) -> PreviewActions:
        self.layers.prepare()
        return PreviewActions(self, self.layers)

    @property
    def busy(self) -> bool:
        """Whether anything asked for is not yet on screen."""
        timers = [self._guide_timer]
        timers += [self.previews.drawing.timer] if self.state.previewing else []
        waiting = any(timer.isActive() for timer in timers)
        return waiting or self.layers.group.updates.busy or not self.tasks.idle

    def begin(self, reader: str, blinded: bool) -> None:
        self.files.begin(reader, BLINDED if blinded else ANATOMY)

    def request(self, request: Value) -> None:
        """Carry out a key or a button."""
        if request in WORDS and not self.layers.in_sight:
            self.layers.update()
            self.message.inform("That slice has no spectra, so nothing was scored.")
        elif self.message.attempt(partial(self.state.request, request)):
            self.pad.flash(request)
            self.spectrum.plot.viewport().repaint()
        else:
            QApplication.beep()

    def event(self, event: Any) -> bool:
        # napari closes a dock by taking the widget out of it. That must free the study.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.state.open(None)
            self.layers.group.leave_viewer()
            self.deleteLater()  # PySide6's connections would keep it for ever
        return bool(super().event(event))

    def _preloaded(self, _: object = None) -> None:
        garbage.shorten_collections(self.viewer)

    def _connect_state(self) -> None:
        state = self.state
        state.opened.connect(self._study_opened)
        state.mode_changed.connect(self._mode_changed)
        state.case_changed.connect(self.show_case)
        state.drafts_changed.connect(self.show_case)
        state.case_changed.connect(self._guide_timer.start)
        state.item_changed.connect(self._show_voxel)
        state.display_changed.connect(self._show_voxel)
        state.scores_changed.connect(self._show_progress)
        self.viewer.events.theme.connect(self._apply_theme)
        self.destroyed.connect(partial(ScoringState.release, state))

    def _connect_views(self) -> None:
        state, files, anatomy, attempt = self.state, self.files, self.anatomy, self.message.attempt
        commands: dict[str, Callable[[], object]] = {
            **{name: getattr(self.amendments, name) for name in AMENDMENTS if name != "add_cases"},
            "add_cases": lambda: self.previews.open([]),
            "spectra": lambda: self.previews.choose_spectra(),
            "new": lambda: self.previews.open([]),
            "open": files.choose,
            "sample": files.open_sample,
            "merge": files.merge,
            "import": files.import_scores,
            "export": files.export,
            "spectrum": lambda: self.figures.save_spectrum(self.spectrum),
            "slice": self.figures.save_slice,
            "gland": lambda: self.previews.save_gland(),
            "maps": lambda: self.previews.save_maps(),
            "close": files.close,
        }
        for name, command in commands.items():
            self.menu_actions[name].triggered.connect(lambda *_, run=command: attempt(run))
        for name, button in self.welcome_buttons.items():
            button.clicked.connect(self.menu_actions[name].trigger)
        self.tasks.failed.connect(self.message.show_error)
        self.tasks.busy_changed.connect(self._busy_changed)
        self.start.reading_requested.connect(files.begin)
        self.start.protocol_requested.connect(self.amendments.fix_protocol)
        self.leave_button.clicked.connect(files.leave)
        self.tabs.allowed = self._may_open_results
        self.tabs.switched.connect(self._tab_changed)
        for source in (self.pad, self.keys):
            source.requested.connect(self.request)
        for source in (anatomy.neighbours, self.keys):
            source.stepped.connect(lambda step: attempt(partial(state.step, step)))
        anatomy.cases.textActivated.connect(lambda name: attempt(partial(state.go_to_case, name)))
        anatomy.contrast.valueChanged.connect(lambda value: state.display(contrast=value / 100))
        anatomy.spectra.clicked.connect(lambda shown: state.display(spectra_on_image=shown))
        anatomy.image.activated.connect(
            lambda: attempt(partial(state.show_underlay, anatomy.image.value))
        )
        anatomy.tool.currentIndexChanged.connect(self._set_tool)
        anatomy.consensus.clicked.connect(self._mark_consensus)

    def _listening(self, target: QWidget, request: object) -> bool:
        """Outside this widget, a digit belongs to a layer of the user's while that is selected."""
        browsing = self.state.previewing and isinstance(request, tuple)
        taker = self.spectrum_area if request == "view" or browsing else self.pad
        if self.state.item is None and self.state.reading is None:
            return False
        active = self.viewer.layers.selection.active
        ours = active is None or self.layers.group.key_of(active) not in (None, "drawing")
        inside = target is self or self.isAncestorOf(target)
        return taker.isVisibleTo(self.window()) and (inside or ours or self.state.blinded)

    def _study_opened(self) -> None:
        self.tasks.cancel()
        self.start.reader.clear()
        if self.state.study and self.readers is None:
            # Slow to import, and not needed until now.
            from napari_voxelwise.gui.mrsi.actions.readers import ReaderActions

            self.readers = ReaderActions(self, self.layers)
            self.layers.prepare()
        self._mode_changed()

    def _mode_changed(self) -> None:
        study, reading = self.state.study, self.state.reading
        if self.state.blinded:
            self.tasks.cancel()
            # These keep the last layer's name and the last position under the mouse.
            self.viewer.status, self.viewer.help, self.viewer.tooltip.text = "Ready", "", ""
        self.pointer.listen(study is not None or self.state.previewing)
        self.message.inform("")
        if study or self.state.previewing:
            self.spectrum.show()
        with reported(self.message):
            self.arrange()
            self.start.show_study(None if reading else study)
            if study and reading:
                self.anatomy.consensus.setChecked(study.is_consensus(reading.reader, reading.mode))
        self.docking.set_alone(self.state.blinded)

    def _show_voxel(self) -> None:
        self.pad.show_state(self.state)
        self.anatomy.show_state(self.state, self.spectrum.adjustment.broadening)

    def _show_progress(self) -> None:
        if (reading := self.state.reading) and (reading.finished or self.message.text()):
            done = "The reading is finished, and every score is saved."
            self.message.inform(done if reading.finished else "")

    def _follow_guide(self) -> None:
        """Guide a new case too, unless the user went there to look at one voxel."""
        if self.tabs.currentIndex() == 0 and self.state.given is None:
            self.message.attempt(self.state.follow_guide)

    def _set_tool(self) -> None:
        self.pointer.tool = self.anatomy.tool.value

    def _mark_consensus(self, consensus: bool) -> None:
        reading = self.state.reading
        marked = reading and self.message.attempt(partial(reading.mark_consensus, consensus))
        self.anatomy.consensus.setChecked(consensus == bool(marked))

    def _may_open_results(self) -> bool:
        return self.files.may_see(Unblinding.RESULTS) and self.layers.group.take_viewer()

    def _tab_changed(self, tab: int) -> None:
        if tab > 0:
            self.message.attempt(self.state.browse)
            self.spectrum_area.show()
        self.share_height()

    def _busy_changed(self, busy: bool) -> None:
        for page in (self.welcome, self.start, self.preview_page or self.start):
            page.setEnabled(not busy)
        if busy:
            self.message.inform("")
        elif self.state.reading is None:
            self.message.attempt(partial(self.start.show_study, self.state.study))

    def _apply_theme(self, event: object = None) -> None:
        self.anatomy.neighbours.colours = colours = theme.colours(self.viewer)
        if "spectrum" in vars(self):
            self.spectrum.set_colours(colours)


def _preload(_: object) -> None:
    import_module("pyqtgraph")
    compat.preloading().join()
    import_module("scipy.fft")
