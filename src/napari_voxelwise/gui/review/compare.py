"""The Compare tab: methods side by side, by eye and in numbers."""

from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QGridLayout, QLabel

from napari_voxelwise import ivim
from napari_voxelwise.gui.fitting.controls import Choice, button, combo, row
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.messages import plain_label, plain_tooltip
from napari_voxelwise.gui.review.agreement import AgreementPanel
from napari_voxelwise.gui.review.page import Page
from napari_voxelwise.gui.review.table import RoiTable
from napari_voxelwise.ivim.comparison import shared_parameters
from napari_voxelwise.reports import sheets

FIRST_TICKED = ("lsq-full", "lsq-seg", ivim.DEFAULT_METHOD)
SCOPES = {"rois": "the ROIs", "slice": "this slice", "volume": "the volume"}


class CompareTab(Page):
    sheets_requested = Signal(list, str)  # sheets to show in turn, and a caption

    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self._awaited: list[str] = []
        self.view = ""
        # One fit sends several signals, in a turn that napari's layers already fill.
        self._again = QTimer(self)
        self._again.setSingleShot(True)
        self._again.timeout.connect(self._present_again)
        self.boxes = {name: QCheckBox(name) for name in ivim.METHODS}
        ticks = QGridLayout()
        ticks.setSpacing(2)
        for place, (name, box) in enumerate(self.boxes.items()):
            box.setChecked(name in FIRST_TICKED)
            box.setToolTip(plain_tooltip(ivim.METHODS[name].summary))
            box.toggled.connect(self._update_button)
            ticks.addWidget(box, *divmod(place, 3))
        self.compare_button = button(
            "",
            "Where to fit, and each method's settings, are chosen in the Fit tab.",
            self._compare,
        )
        self.hint = plain_label("Tick methods and press Compare to see their maps side by side.")
        self.views, self.first, self.second = Choice(optional=True), combo(), combo()
        self.views.add("grid", "Grid", "Every ticked method and every parameter, side by side.")
        self.views.add("flicker", "Flicker", "The two methods below, in turn.")
        self.views.add("difference", "Difference", "The second method below minus the first.")
        self.pair_row = row(self.first, QLabel("and"), self.second)
        self.agreement, self.table = AgreementPanel(viewer, state), RoiTable()
        self.column.addLayout(ticks)
        self.add(self.compare_button, self.hint, self.views, self.pair_row, self.agreement)
        self.add(self.table)
        self.agreement.figure_requested.connect(self.figure_requested)
        self.views.chosen.connect(self.present)
        self.first.activated.connect(self._follow)
        self.second.activated.connect(self._follow)
        state.fits_changed.connect(self._list_fits)
        state.fit_finished.connect(self._finish)
        state.display_changed.connect(self._follow)
        state.stale_changed.connect(self._follow)
        state.choices_changed.connect(self._update_button)
        self._list_fits()

    @property
    def busy(self) -> bool:
        return self._again.isActive() or self.agreement.refresher.busy

    @property
    def ticked(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isChecked()]

    def present(self, view: str) -> None:
        """Ask for "grid", "flicker" or "difference" to be shown, or with "" for nothing."""
        state, pair = self._state, self._pair()
        fits = [state.fits[name] for name in self.ticked if name in state.fits]
        if not view or not state.fits:
            view, shown = "", []
        elif pair is None or view == "grid":
            view, fits = "grid", fits or list(state.fits.values())
            shown = [sheets.methods_sheet(fits, state.truth)]
        elif view == "flicker":
            fits, shown = list(pair), sheets.flicker_sheets(pair, self._shared_parameter(*pair))
        else:
            fits, shown = (
                list(pair),
                [sheets.difference_sheet(*pair, self._shared_parameter(*pair))],
            )
        reasons = [state.stale[maps.method] for maps in fits if maps.method in state.stale]
        self.sheets_requested.emit(shown, f"Stale: {reasons[0]}. Compare again." if reasons else "")
        self.view = view
        self.views.select(view)

    def withdraw(self) -> None:
        """The sheets are no longer showing."""
        self.view = ""
        self.views.select(None)

    def _compare(self) -> None:
        self._awaited = [name for name in self.ticked if not self._is_current(name)]
        if self._awaited:
            self._state.fit_requested.emit(self._awaited)
        else:
            self._finish([])

    def _is_current(self, method: str) -> bool:
        """Whether fitting again would change nothing. The slice, though, may be another."""
        state = self._state
        if method not in state.fits or method in state.stale or state.scope == "slice":
            return False
        made, wanted = state.requests[method], state.request(method)
        return (made.scope, made.engine) == (wanted.scope, wanted.engine)

    def _finish(self, names: list[str]) -> None:
        if names == self._awaited and self.isVisibleTo(self.window()):
            if len(self.ticked) > 1:
                self.first.setCurrentText(self.ticked[0])
                self.second.setCurrentText(self.ticked[-1])
            self.view = self.view or "grid"
            self._follow()
        self._awaited = []

    def _update_button(self) -> None:
        self.compare_button.setText(f"Compare in {SCOPES[self._state.scope]}")
        self.compare_button.setEnabled(self._state.series is not None and bool(self.ticked))

    def _list_fits(self) -> None:
        names = list(self._state.fits)
        for box, usual in ((self.first, 0), (self.second, len(names) - 1)):
            kept = box.currentText() if box.count() > 1 else ""
            box.clear()
            box.addItems(names)
            box.setCurrentIndex(names.index(kept) if kept in names else usual)
        self.views.setVisible(bool(names))
        self.pair_row.setVisible(len(names) > 1)
        self.hint.setVisible(not names)
        self._update_button()
        self._follow()

    def _follow(self) -> None:
        pair = self._pair()
        for name in ("flicker", "difference"):
            self.views.buttons[name].setEnabled(pair is not None)
        self.agreement.compare(pair, self._shared_parameter(*pair) if pair else "")
        self._again.start()

    def _present_again(self) -> None:
        if self.view:
            self.present(self.view)

    def _pair(self) -> tuple[ivim.Maps, ivim.Maps] | None:
        first, second = (self._state.fits.get(b.currentText()) for b in (self.first, self.second))
        return None if first is None or second is None or first is second else (first, second)

    def _shared_parameter(self, first: ivim.Maps, second: ivim.Maps) -> str:
        shared = shared_parameters(first, second)
        return self._state.parameter if self._state.parameter in shared else shared[0]
