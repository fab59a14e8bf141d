"""What holds for as long as a series is open. It stays in view under every tab."""

from functools import partial

from qtpy.QtWidgets import QScrollArea, QSizePolicy, QWidget

from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.controls import Offer, button, column, plain_label, row

LINES = 3  # more scroll


class Facts(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.text, self._area, self.recovery = plain_label(), QScrollArea(), Offer()
        self._area.setWidgetResizable(True)
        self._area.setFrameShape(QScrollArea.Shape.NoFrame)
        self._area.setWidget(self.text)
        self.motion_button = button("", "Switch the motion correction.", self._switch_motion)
        self._row = row(self._area, self.motion_button, stretch=self._area)
        column(self, self._row, self.recovery)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        state.series_changed.connect(self._show)
        state.stored_changed.connect(self._offer_recovered)
        self._show()
        self._offer_recovered()

    def resizeEvent(self, event: object = None) -> None:
        width = (
            self.width()
            - self.motion_button.sizeHint().width() * self.motion_button.isVisibleTo(self)
        )
        most = LINES * self.fontMetrics().lineSpacing() + 6
        self._area.setFixedHeight(min(max(self.text.heightForWidth(width - 8) + 2, 0), most))

    def _switch_motion(self) -> None:
        self._state.correct_motion(not self._state.current.corrects_motion)

    def _show(self) -> None:
        exam, said, warnings, known = self._state.exam, [], [], None
        if exam is not None:
            series, known = exam.series, exam.correction.value
            warnings = [fact.text for fact in series.facts if fact.warning]
            checking = ["Checking for motion…"] * (known is None)
            said = [*warnings, *checking, *(fact.text for fact in series.facts), *series.notes]
            self.motion_button.setText("Undo" if exam.corrects_motion else "Correct")
        self.text.setText(" ".join(dict.fromkeys(said)))
        tint = "230, 159, 0" if warnings else "128, 128, 128"
        self.text.setStyleSheet(f"QLabel {{ background: rgba({tint}, 45); padding: 1px 4px }}")
        self.motion_button.setVisible(known is not None and known.applied.registered)
        self._row.setVisible(bool(said))
        self.resizeEvent()

    def _offer_recovered(self) -> None:
        self.recovery.withdraw()
        if self._state.exam is not None and (rois := self._state.exam.recovered):
            names, settle = ", ".join(roi.name for roi in rois[:5]), self._state.settle_recovered
            self.recovery.make(
                f"ROIs drawn on this series were never saved: {names}.",
                {"Restore": partial(settle, True), "Discard": partial(settle, False)},
            )
