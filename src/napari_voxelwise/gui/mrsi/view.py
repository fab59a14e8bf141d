"""How the scoring widget is laid out. `ScoringWidget` makes it work."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtWidgets import QMenu, QSizePolicy, QSplitter, QStackedWidget, QTabWidget, QWidget

from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.score import MODE_WORDS, AnatomyPanel, ScorePad, StartPanel
from napari_voxelwise.gui.widgets.controls import (
    MessageLine,
    button,
    column,
    plain_label,
    row,
    scrolling,
)
from napari_voxelwise.gui.widgets.tasks import TaskBar, TaskRunner

WIDTH = 590
# Groups of entries; a group with a title is a submenu.
MENU = [
    (
        "",
        {
            "spectra": "Look at spectra…",
            "new": "New study…",
            "open": "Open study…",
            "sample": "Open the simulated sample",
        },
    ),
    (
        "Amend",
        {
            "add_cases": "Add cases…",
            "exclude_case": "Exclude a case…",
            "include_case": "Include a case again…",
            "replace_t2": "Replace a T2…",
            "replace_gland": "Replace a gland mask…",
            "add_diffusion": "Add diffusion maps…",
            "remove_diffusion": "Remove diffusion maps…",
            "add_reference_mask": "Reference standard from a mask…",
            "import_reference": "Reference standard from a table…",
            "remove_reference": "Remove a case's reference standard…",
            "rename_reader": "Rename or join a reader…",
            "withdraw_reader": "Withdraw a reader…",
            "reinstate_reader": "Reinstate a reader…",
            "show_record": "Show the record…",
        },
    ),
    ("", {"merge": "Merge copies…", "import": "Import scores…", "export": "Export scores…"}),
    (
        "Save",
        {
            "spectrum": "Spectrum as a picture…",
            "slice": "Slice as a picture…",
            "gland": "Gland mask of this file…",
            "maps": "Maps of this file…",
        },
    ),
    ("", {"close": "Close study"}),
]
WITHOUT_STUDY, AMENDMENTS = MENU[0][1], MENU[1][1]
WELCOME = (
    "Score prostate spectra from 1 (no tumour) to 5 (tumour), with anatomy or blinded. "
    "A study is one file that holds the cases and every reader's scores."
)


class GuardedTabs(QTabWidget):
    """Asks `allowed` before any page but the first is shown, however it was chosen."""

    switched = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.allowed: Callable[[], bool] = bool
        self.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.currentChanged.connect(self._changed)

    def add_guarded(self, page: QWidget, title: str) -> None:
        self.addTab(scrolling(page), title)
        page.hide()

    def _changed(self, tab: int) -> None:
        for other in range(1, self.count()):
            self.widget(other).widget().hide()
        if tab > 0 and not self.allowed():
            self.setCurrentIndex(0)
            return
        self.switched.emit(tab)
        if tab > 0:
            self.widget(tab).widget().show()


class ScoringView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.state, self.tasks = ScoringState(self), TaskRunner(self)
        self.task_bar, self.message, self.warning = (
            TaskBar(self.tasks),
            MessageLine(),
            MessageLine(),
        )
        self.spectrum_area, self.pad = QWidget(), ScorePad()
        column(self.spectrum_area)
        self.anatomy, self.start = AnatomyPanel(), StartPanel()
        self.welcome, score_tab = QWidget(), QWidget()
        self.welcome_buttons = {name: button(text) for name, text in WITHOUT_STUDY.items()}
        column(self.welcome, plain_label(WELCOME), margin=9)
        for each in self.welcome_buttons.values():
            each.setMinimumHeight(32)
            self.welcome.layout().addWidget(each)
        self.welcome.layout().addStretch()
        layout = column(score_tab, self.start, self.pad, self.anatomy, margin=2)
        for part in (self.start, self.anatomy):
            layout.setStretchFactor(part, 1)
        self.tabs = GuardedTabs()
        self.tabs.addTab(score_tab, "Score")
        self.splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self.splitter.addWidget(self.spectrum_area)
        self.splitter.addWidget(self.tabs)
        self.preview_page: QWidget | None = None
        self.pages = QStackedWidget()
        for page in (self.welcome, self.splitter):
            self.pages.addWidget(page)
        layout = column(self, self._header(), self.warning, self.pages, self.task_bar, self.message)
        layout.setContentsMargins(6, 2, 6, 4)
        layout.setStretchFactor(self.pages, 1)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH, 640)

    def add_preview_page(self, page: QWidget) -> None:
        self.preview_page = page
        self.splitter.addWidget(page)
        self.arrange()

    def arrange(self) -> None:
        """Show the parts that belong to the state's mode."""
        study, reading, blinded = self.state.study, self.state.reading, self.state.blinded
        previewing = self.state.previewing
        self.pages.setCurrentWidget(self.splitter if study or previewing else self.welcome)
        self.header.setVisible(study is not None or previewing)
        self.tabs.setVisible(not previewing)
        if self.preview_page is not None:
            self.preview_page.setVisible(previewing)
        self.tabs.setCurrentIndex(0)
        for tab in range(1, self.tabs.count()):
            self.tabs.setTabVisible(tab, not blinded)
        self.tabs.tabBar().setVisible(not blinded and self.tabs.count() > 1)
        self.start.setVisible(reading is None)
        for part in (self.spectrum_area, self.pad, self.leave_button):
            part.setVisible(reading is not None)
        self.anatomy.setVisible(reading is not None and not blinded)
        self.leave_button.setText("Leave blinded mode" if blinded else "Change reader or mode")
        self.share_height()
        self.show_case()

    def show_case(self) -> None:
        """The title and the warning: of the shown case, or before a reading of all cases."""
        state, title, warning = self.state, "", ""
        study, reading = state.study, state.reading
        if study and reading:
            cases = [state.case] if state.case else study.cases.values()
            title = f"{reading.reader}, {MODE_WORDS[reading.mode]}"
            title += " (simulated data)" * all(case.simulated for case in cases)
        elif state.previewing:
            title = f"{state.case.name}, not in a study" if state.case else "Not in a study"
            self.spectrum_area.setVisible(bool(state.drafts))
            self.share_height()
        elif study:
            title = f"{study.path.stem}: {study.summary()}"
            warning = shortened(study.warnings())
        self.title.setText(title)
        for name, action in self.menu_actions.items():
            action.setEnabled(self._is_offered(name))
        self.warning.show_error(state.shown.warning if state.shown and state.case else warning)

    def share_height(self) -> None:
        """The spectrum gets all that the pad does not need, or less beside results."""
        needed = self.pad.sizeHint().height() + 16
        self.tabs.setMaximumHeight(needed if self.state.blinded else 2**24 - 1)
        scoring = self.tabs.currentIndex() == 0
        self.splitter.setSizes([570, 430, 570] if scoring else [400, 600, 0])

    def _is_offered(self, entry: str) -> bool:
        state = self.state
        if state.blinded:
            return entry == "close"
        if entry in ("spectrum", "slice"):
            return state.case is not None
        if entry in ("gland", "maps"):
            return state.preview is not None
        return entry in WITHOUT_STUDY or (state.study is not None and not state.previewing)

    def _header(self) -> QWidget:
        menu = QMenu(self)
        self.menu_actions: dict[str, Any] = {}
        for title, entries in MENU:
            parent = menu.addMenu(title) if title else menu
            self.menu_actions |= {name: parent.addAction(text) for name, text in entries.items()}
            menu.addSeparator()
        self.menu_button, self.leave_button, self.title = button("Study"), button(""), plain_label()
        self.menu_button.setMenu(menu)
        self.menu_button.setMinimumWidth(76)
        for each in (self.menu_button, self.leave_button):
            each.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.header = row(self.menu_button, self.title, self.leave_button, stretch=self.title)
        return self.header


def shortened(warnings: list[str], most: int = 4) -> str:
    more = [f"And {len(warnings) - most} more cases, each named when it is shown."]
    return "\n".join(warnings[:most] + more * (len(warnings) > most))
