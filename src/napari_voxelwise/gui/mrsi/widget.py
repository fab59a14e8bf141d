"""The "MRSI scoring" dock widget: wires its views to the state."""

from dataclasses import asdict
from functools import partial
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QApplication, QWidget

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.scores import ANATOMY, COLOURS, WORDS, Value, checked_name
from napari_voxelwise.gui.mrsi.actions.keys import ScoringKeys
from napari_voxelwise.gui.mrsi.actions.study import Blinding, StudyFiles
from napari_voxelwise.gui.mrsi.layers.case import CaseLayers
from napari_voxelwise.gui.mrsi.layers.mouse import VoxelPointer
from napari_voxelwise.gui.mrsi.spectrum import OFFSETS
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.view import ScoringView
from napari_voxelwise.gui.viewer.compat import preload
from napari_voxelwise.gui.viewer.docks import Docking, Sharing
from napari_voxelwise.gui.widgets import chart, dialogs
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.gui.widgets.old_tasks import Task
from napari_voxelwise.mrsi.study.order import Plan


class ScoringWidget(ScoringView):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__()
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.state = ScoringState(self)
        self.layers = CaseLayers(self.viewer, self.state)
        self.pointer = VoxelPointer(self.layers)
        self.blinding = Blinding(self, self.state, self.message)
        self.files = StudyFiles(self)
        self.sharing = Sharing(self, self.viewer)
        self.docking = Docking(self, self.sharing.tabify)
        self.keys = ScoringKeys(self, self._listening)
        # The spectrum is on screen before napari's slower layers follow.
        self._image_timer = QTimer(self)
        self._image_timer.setSingleShot(True)
        self._image_timer.timeout.connect(self._update_image)
        self._turn_to_voxel = False
        self._connect_state()
        self._connect_views()
        self._apply_theme()
        self.arrange(self.state)
        Task(lambda _: preload()).start()

    @property
    def busy(self) -> bool:
        """Whether anything asked for is not yet on screen."""
        return self.jobs.busy or self._image_timer.isActive() or self.layers.steps.busy

    def begin(self, reader: str, blinded: bool, plan: Plan | None = None) -> None:
        """Begin or resume a reading. `plan` counts only for a blinded one that is new."""
        study = self.state.study
        name = reader.strip() or dialogs.ask_text(self, "Who is reading? Initials are enough.")
        if study is None or not name:
            return
        with reported(self.message):
            # "E1" on one day and "e1" on the next are one reader.
            known = [*study.plans(), *(each for each, mode in study.readers() if mode == ANATOMY)]
            name = checked_name(name)
            if name not in known:
                name = next((each for each in known if each.casefold() == name.casefold()), name)
            if blinded or (self.sharing.take_canvas() and self.blinding.may_read_anatomy(name)):
                options = asdict(plan) if plan and blinded and name not in study.plans() else {}
                self.state.set_reading(study.reading(name, blinded, **options))
                self.start.reader.setText(name)
                self.setFocus()

    def request(self, request: Value) -> None:
        """Carry out a key or a button."""
        try:
            if request in WORDS:
                self.state.score(request)
            elif request == "deselect":
                self.state.select(None)
            else:
                getattr(self.state, str(request))()
        except (InputError, OSError) as error:
            self.message.show_error(explain(error))
            QApplication.beep()
            return
        self.pad.flash(request)
        self.spectrum.plot.viewport().repaint()

    def event(self, event: Any) -> bool:
        # napari closes a dock by taking the widget out of it. That must free the study.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.state.open(None)
        return super().event(event)

    def _connect_state(self) -> None:
        state = self.state
        state.opened.connect(self._study_opened)
        state.mode_changed.connect(self._mode_changed)
        state.item_changed.connect(self._show_item)
        state.region_changed.connect(self._show_surroundings)
        state.scores_changed.connect(self._show_progress)
        self.viewer.events.theme.connect(self._apply_theme)
        self.destroyed.connect(partial(ScoringState.release, state))

    def _connect_views(self) -> None:
        commands = {
            "new": self._show_new_study,
            "open": self.files.choose,
            "sample": self.files.open_sample,
            "merge": self.files.merge,
            "import": self.files.import_scores,
            "export": self.files.export,
            "close": self.files.close,
        }
        for name, command in commands.items():
            self.menu_actions[name].triggered.connect(command)
        for name, button in self.welcome_buttons.items():
            button.clicked.connect(commands[name])
        self.jobs.failed.connect(self.message.show_error)
        self.jobs.busy_changed.connect(self._busy_changed)
        self.new_study.create_requested.connect(self.files.create)
        self.new_study.cancelled.connect(self._leave_new_study)
        self.start.reading_requested.connect(self.begin)
        self.leave_button.clicked.connect(self._leave)
        self.tabs.allowed = self._may_open_results
        self.sharing.series_opened.connect(self._give_way)
        self.tabs.switched.connect(self._tab_changed)
        self.pad.requested.connect(self.request)
        self.keys.requested.connect(self.request)
        self.keys.stepped.connect(self._step)
        self.spectrum.adjusted.connect(self._show_surroundings)
        self.anatomy.neighbours.stepped.connect(self._step)
        self.anatomy.cases.textActivated.connect(self._choose_case)
        self.anatomy.contrast.valueChanged.connect(self._set_contrast)
        self.anatomy.tool.currentTextChanged.connect(self._set_tool)
        self.anatomy.consensus.clicked.connect(self._mark_consensus)

    def _listening(self, target: QWidget) -> bool:
        """Outside this widget, a digit belongs to a layer of the user's while that is selected."""
        if self.state.reading is None or not self.pad.isVisibleTo(self.window()):
            return False
        active = self.viewer.layers.selection.active
        inside = target is self or self.isAncestorOf(target)
        return inside or active is None or active in self.layers.layers.values()

    def _study_opened(self) -> None:
        self.jobs.cancel()
        self.pointer.listen(self.state.study is not None)
        self.new_study.clear()
        self.start.reader.clear()
        if self.state.study and self.tabs.count() == 1:
            from napari_voxelwise.gui.mrsi.actions.readers import add_tabs

            add_tabs(self)
            self.layers.prepare()
        self._mode_changed()

    def _mode_changed(self) -> None:
        study, reading = self.state.study, self.state.reading
        if self.state.blinded:
            self.jobs.cancel()
            self.new_study.clear()
        self.layers.clear()
        if self.state.blinded:
            # These keep the last layer's name and the last position under the mouse.
            self.viewer.status, self.viewer.help, self.viewer.tooltip.text = "Ready", "", ""
        self.message.inform("")
        self.arrange(self.state)
        if study and reading:
            self.anatomy.consensus.setChecked(study.is_consensus(reading.reader, reading.mode))
        self._list_readings()
        self.docking.set_alone(self.state.blinded)

    def _list_readings(self) -> None:
        with reported(self.message):
            self.start.show_study(None if self.state.reading else self.state.study)

    def _show_item(self) -> None:
        study, item = self.state.study, self.state.item
        self._turn_to_voxel = True
        if study and item:
            self.layers.remove_example()
            case = study.cases[item.case]
            self.spectrum.show_spectrum((case.ppm, self.state.spectrum(item)), case.frequency)
        else:
            self.spectrum.show_spectrum(None)
        self._show_surroundings()

    def _show_surroundings(self) -> None:
        self.anatomy.show_place(self.state)
        case, reading = self.state.case, self.state.reading
        if case is None:
            return
        self._image_timer.start()
        around = {at: item for at in OFFSETS if (item := self.pointer.neighbour((0, *at)))}
        values = np.array([self.state.spectrum(item) for item in around.values()])
        given = reading.given if reading else {}
        colours = [COLOURS.get(given.get(item, 0)) for item in around.values()]
        cells = zip(self.spectrum.thumbnails(case.ppm, values), colours, strict=True)
        self.anatomy.neighbours.show_cells(dict(zip(around, cells, strict=True)))

    def _update_image(self) -> None:
        with reported(self.message):
            self.layers.refresh(gradually=True)
            if self._turn_to_voxel:
                self.layers.follow()
            self._turn_to_voxel = False

    def _show_progress(self) -> None:
        if reading := self.state.reading:
            self.pad.show_progress(reading)
            done = "The reading is finished, and every score is saved."
            if reading.finished or self.message.text():
                self.message.inform(done if reading.finished else "")

    def _step(self, step: tuple[int, int, int]) -> None:
        with reported(self.message):
            self.pointer.step(step)

    def _choose_case(self, name: str) -> None:
        with reported(self.message):
            self.state.go_to_case(name)

    def _set_contrast(self, percent: int) -> None:
        self.layers.set_contrast(percent / 100)

    def _set_tool(self, tool: str) -> None:
        self.pointer.tool = tool

    def _mark_consensus(self, consensus: bool) -> None:
        self.anatomy.consensus.setChecked(not consensus)
        with reported(self.message):
            if self.state.reading:
                self.state.reading.mark_consensus(consensus)
                self.anatomy.consensus.setChecked(consensus)

    def _leave(self) -> None:
        if self.blinding.may_leave():
            self.state.set_reading(None)

    def _give_way(self) -> None:
        if self.state.case is not None:
            self.state.set_reading(None)

    def _may_open_results(self) -> bool:
        if self.state.blinded:
            return False
        return self.sharing.take_canvas() and self.blinding.may_see("opened the results")

    def _tab_changed(self, tab: int) -> None:
        if tab > 0:
            with reported(self.message):
                self.state.browse()
            self.spectrum.show()
        self.share_height(self.state.blinded)

    def _show_new_study(self) -> None:
        self.pages.setCurrentWidget(self.new_study)

    def _leave_new_study(self) -> None:
        self.message.inform("")
        self.arrange(self.state)

    def _busy_changed(self, busy: bool) -> None:
        for page in (self.welcome, self.new_study, self.start):
            page.setEnabled(not busy)
        if busy:
            self.message.inform("")
        elif self.state.reading is None:
            self._list_readings()

    def _apply_theme(self, event: object = None) -> None:
        self.anatomy.neighbours.colours = colours = chart.colours(self.viewer)
        self.spectrum.set_colours(colours)
