"""How the scoring widget is laid out. `ScoringWidget` makes it work."""

from collections.abc import Callable

from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtWidgets import (
    QFrame,
    QHBoxLayout,
    QMenu,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QStackedWidget,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.gui.mrsi.spectrum import SpectrumView
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.new_study import NewStudyPage
from napari_voxelwise.gui.mrsi.tabs.score import MODE_WORDS, AnatomyPanel, ScorePad, StartPanel
from napari_voxelwise.gui.widgets.controls import MessageLine, plain_label
from napari_voxelwise.gui.widgets.old_tasks import JobBar

WIDTH = 590
MENU = {
    "new": "New study…",
    "open": "Open study…",
    "sample": "Open the simulated sample",
    "merge": "Merge copies…",
    "import": "Import scores…",
    "export": "Export scores…",
    "close": "Close study",
}
WITHOUT_STUDY = ("new", "open", "sample")


class GuardedTabs(QTabWidget):
    """Asks `allowed` before any page but the first is shown, however it was chosen."""

    switched = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.allowed: Callable[[], bool] = bool
        self.currentChanged.connect(self._changed)

    def add_guarded(self, page: QWidget, title: str) -> None:
        area = QScrollArea()
        area.setFrameShape(QFrame.Shape.NoFrame)
        area.setWidgetResizable(True)
        area.setWidget(page)
        page.hide()
        self.addTab(area, title)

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
        self.jobs, self.message = JobBar(), MessageLine()
        self.spectrum, self.pad = SpectrumView(), ScorePad()
        self.anatomy, self.start = AnatomyPanel(), StartPanel()
        self.new_study = NewStudyPage()
        self.pages = QStackedWidget()
        self.welcome, self.reading_page = self._welcome(), self._reading_page()
        for page in (self.welcome, self.new_study, self.reading_page):
            self.pages.addWidget(page)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 2, 6, 4)
        layout.setSpacing(4)
        layout.addWidget(self._header())
        layout.addWidget(self.pages, 1)
        layout.addWidget(self.jobs)
        layout.addWidget(self.message)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH, 640)

    def add_tab(self, page: QWidget, title: str) -> None:
        """A page of results under the spectrum. It cannot be reached while blinded."""
        self.tabs.add_guarded(page, title)

    def show_scoring(self) -> None:
        self.tabs.setCurrentIndex(0)

    def arrange(self, state: ScoringState) -> None:
        """Show the parts that belong to the state's mode."""
        study, reading, blinded = state.study, state.reading, state.blinded
        self.pages.setCurrentWidget(self.reading_page if study else self.welcome)
        self.header.setVisible(study is not None)
        self.show_scoring()
        for name, action in self.menu_actions.items():
            action.setEnabled(name == "close" or not blinded)
        for tab in range(1, self.tabs.count()):
            self.tabs.setTabVisible(tab, not blinded)
        self.tabs.tabBar().setVisible(not blinded and self.tabs.count() > 1)
        self.start.setVisible(reading is None)
        self.spectrum.setVisible(reading is not None)
        self.pad.setVisible(reading is not None)
        self.anatomy.setVisible(reading is not None and not blinded)
        self.leave_button.setVisible(reading is not None)
        self.leave_button.setText("Leave blinded mode" if blinded else "Change reader or mode")
        title = f"{study.path.stem}: {study.summary()}" if study else ""
        if study and reading:
            simulated = any(case.simulated for case in study.cases.values())
            title = (
                f"{reading.reader}, {MODE_WORDS[reading.mode]}" + simulated * " (simulated data)"
            )
        self.title.setText(title)
        self.share_height(blinded)

    def share_height(self, blinded: bool = False) -> None:
        """The spectrum gets all that the pad does not need, or less beside results."""
        self.tabs.setMaximumHeight(self.pad.sizeHint().height() + 16 if blinded else 2**24 - 1)
        self.splitter.setSizes([540, 460] if self.tabs.currentIndex() == 0 else [380, 620])

    def _header(self) -> QWidget:
        menu = QMenu(self)
        self.menu_actions = {name: menu.addAction(text) for name, text in MENU.items()}
        for name in ("merge", "close"):
            menu.insertSeparator(self.menu_actions[name])
        self.menu_button, self.leave_button = QPushButton("Study"), QPushButton()
        self.menu_button.setMenu(menu)
        self.menu_button.setMinimumWidth(76)
        self.title = plain_label()
        self.header = QWidget()
        row = QHBoxLayout(self.header)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.menu_button)
        row.addWidget(self.title, 1)
        row.addWidget(self.leave_button)
        for button in (self.menu_button, self.leave_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        return self.header

    def _welcome(self) -> QWidget:
        page = QWidget()
        layout = QVBoxLayout(page)
        layout.addWidget(
            plain_label(
                "Score prostate spectra from 1 (no tumour) to 5 (tumour), with anatomy or blinded. "
                "A study is one file that holds the cases and every reader's scores."
            )
        )
        self.welcome_buttons = {name: QPushButton(MENU[name]) for name in WITHOUT_STUDY}
        for button in self.welcome_buttons.values():
            button.setMinimumHeight(32)
            layout.addWidget(button)
        layout.addStretch()
        return page

    def _reading_page(self) -> QWidget:
        score_tab = QWidget()
        layout = QVBoxLayout(score_tab)
        layout.setContentsMargins(2, 4, 2, 2)
        layout.setSpacing(4)
        layout.addWidget(self.start, 1)
        layout.addWidget(self.pad)
        layout.addWidget(self.anatomy, 1)
        self.tabs = GuardedTabs()
        self.tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.tabs.addTab(score_tab, "Score")
        self.splitter = QSplitter(Qt.Orientation.Vertical)
        self.splitter.setChildrenCollapsible(False)
        self.splitter.addWidget(self.spectrum)
        self.splitter.addWidget(self.tabs)
        return self.splitter
