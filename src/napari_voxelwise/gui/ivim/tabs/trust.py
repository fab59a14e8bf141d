"""The Trust tab: where the maps are doubtful, and the motion correction."""

from typing import Any

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QSpinBox

from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import Choice, button, heading, plain_label, row
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.ivim.maps import FLAG_WORDS, MEASURES, flag_shares, has_interval
from napari_voxelwise.reports import overlays
from napari_voxelwise.reports.comparison import charts, map_grid

RULES = {"rmse": "RMSE above", "interval": "Interval above", "flags": "Any flag"}


class TrustPanel(Tab):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.measures, self.legend, self.count = Choice(optional=True), plain_label(), plain_label()
        self.add(self.measures, self.legend, heading("Hide voxels with"))
        self.rules = {name: QCheckBox(text) for name, text in RULES.items()}
        self.limits: dict[str, QDoubleSpinBox] = {}
        for name, measure in MEASURES.items():
            self.measures.add(name, measure.label, measure.meaning)
            self.rules[name].clicked.connect(self._hide)
            if measure.unit:
                box = self.limits[name] = QDoubleSpinBox(
                    decimals=1,
                    maximum=100 * measure.limit,
                    singleStep=measure.limit / 10,
                    suffix=f" {measure.unit}",
                    keyboardTracking=False,
                )
                box.setValue(state.limits.get(name, measure.limit))
                box.setFixedWidth(190)
                box.valueChanged.connect(self._hide)
            self.add(row(self.rules[name], *([box] if measure.unit else [])))
        self.add(self.count)
        self.measures.chosen.connect(self._choose)
        state.display_changed.connect(self._show)
        self._show()

    def _choose(self, name: str) -> None:
        self._state.show_overlay(name or self._state.parameter)

    def _hide(self) -> None:
        """Whoever changes a threshold wants it to act."""
        limits = {
            name: self.limits[name].value() if name in self.limits else 0
            for name, box in self.rules.items()
            if box.isChecked() or self.limits.get(name, self) is self.sender()
        }
        self._state.hide_above(limits)

    def _show(self) -> None:
        state, maps = self._state, self._state.maps
        self.setEnabled(maps is not None)
        self.measures.select(state.overlay)
        for name, box in self.rules.items():
            box.setChecked(name in state.limits)
        self.count.setText(state.hiding_remark or "No voxel is hidden.")
        rich = maps is not None and state.overlay == "flags"
        self.legend.setTextFormat(Qt.TextFormat.RichText if rich else Qt.TextFormat.PlainText)
        self.legend.setText(self._legend())
        for widget in (self.measures.buttons, self.rules, self.limits):
            widget["interval"].setEnabled(maps is not None and has_interval(maps, state.parameter))

    def _legend(self) -> str:
        maps, overlay, parameter = self._state.maps, self._state.overlay, self._state.parameter
        if maps is None:
            return "Fit first, then see here where the maps are doubtful."
        if overlay == "flags":
            shares = flag_shares(maps["flags"])
            return "<br>".join(
                f"<span style='color: {colour}'>■</span> {FLAG_WORDS[flag]}: {shares[flag]:.1%}"
                for flag, colour in overlays.FLAG_COLOURS.items()
            )
        if overlay in MEASURES:
            return f"{MEASURES[overlay].meaning} In {MEASURES[overlay].unit}; brighter is worse."
        lack = f" It gives no interval for {maps.parameter(parameter).label}."
        return f"See where {maps.label} is doubtful." + lack * (not has_interval(maps, parameter))


class MotionPanel(Tab):
    grids_requested = Signal(list, str)
    reveal_requested = Signal(object)  # a mask (x, y, z) of the slice to go to

    def __init__(self, viewer: Any, state: State) -> None:
        super().__init__()
        self._state = state
        self.finding, self.view = plain_label(), ChartView(viewer, 110)
        self.correct_box = QCheckBox("Correct motion")
        self.correct_box.clicked.connect(state.correct_motion)
        self.flicker_button = button("Before and after", "Show them in turn.", self._begin_flicker)
        self.flicker_button.setCheckable(True)
        self.volume = QSpinBox(prefix="volume ")
        self.volume.valueChanged.connect(self._flicker)
        self.save_button = button("Save…", "Save this plot as PNG or SVG.", self._save)
        self._flicker_row = row(self.flicker_button, self.volume)
        self.add(heading("Motion"), self.finding, self.view)
        self.add(
            row(self.correct_box, self.save_button, stretch=self.correct_box), self._flicker_row
        )
        state.series_changed.connect(self._show)
        self._show()

    def withdraw(self) -> None:
        """The flicker is no longer showing."""
        self.flicker_button.setChecked(False)

    def _show(self) -> None:
        exam = self._state.exam
        known = exam.correction.value if exam else None
        if self.flicker_button.isChecked():
            self.grids_requested.emit([], "")
        self.setEnabled(exam is not None)
        text = "Checking…" if exam else "Breathing can move organs. Every series is checked for it."
        if known is not None:
            text = "Before the correction. " * known.applied.registered
            text += known.applied.motion.finding()
        self.finding.setText(text)
        self.view.show_chart(charts.motion_chart(known.applied.motion) if known else None)
        self.save_button.setEnabled(known is not None)
        self.correct_box.setChecked(exam is None or exam.corrects_motion)
        self._flicker_row.setVisible(known is not None and known.applied.registered)
        self.volume.setRange(1, len(exam.series.b_values) if exam else 1)

    def _begin_flicker(self) -> None:
        """At the image that moved most."""
        exam = self._state.current
        if not self.flicker_button.isChecked():
            self.grids_requested.emit([], "")
            return
        found = exam.correction.get().applied.motion
        volume = found.voxels.argmax()
        index = np.linalg.norm(found.shifts[:, volume], axis=1).argmax()
        worst = np.zeros(exam.series.shape, bool)
        np.moveaxis(worst, exam.series.slice_axis, 0)[index] = True
        self.volume.setValue(int(volume) + 1)
        self._flicker()
        self.reveal_requested.emit(worst)

    def _flicker(self) -> None:
        if self.flicker_button.isChecked():
            known = self._state.current.correction.get()
            grids = map_grid.motion_grids(known.undone, known.applied, self.volume.value() - 1)
            self.grids_requested.emit(grids, "Before and after the motion correction, in turn.")

    def _save(self) -> None:
        self.request_figure([self.view.chart], "motion")
