"""The Trust tab's check for motion, and registration."""

from functools import partial

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QSpinBox

from napari_voxelwise import ivim
from napari_voxelwise.gui.fitting.controls import button, heading, row
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.review.chart_view import ChartView
from napari_voxelwise.gui.review.page import Page
from napari_voxelwise.ivim import motion
from napari_voxelwise.progress import Progress, part
from napari_voxelwise.reports import charts, sheets


class MotionPanel(Page):
    sheets_requested = Signal(list, str)
    reveal_requested = Signal(object)  # a mask (x, y, z) of the slice to go to

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self._state = desk, desk.state
        self.motion: motion.Motion | None = None
        self.finding, self.view = plain_label(), ChartView(desk.viewer, 110)
        self.register_button = button(
            "Register", "Translate each slice of each volume onto the lowest b.", self.register
        )
        self.undo_button = button("Undo", "Go back to the series as it was loaded.", self.undo)
        self.flicker_button = button("Before and after", "Show them in turn.", self._flicker)
        self.flicker_button.setCheckable(True)
        self.volume = QSpinBox()
        self.volume.setPrefix("volume ")
        self.volume.valueChanged.connect(self._follow_volume)
        self.save_button = button("Save…", "Save this plot as PNG or SVG.", self._save)
        self._flicker_row = row(self.flicker_button, self.volume)
        self.add(heading("Motion"), self.finding, self.view)
        self.add(row(self.register_button, self.undo_button, self.save_button), self._flicker_row)
        desk.state.series_changed.connect(self._follow)
        self._follow()

    @property
    def registered(self) -> bool:
        return self._state.scan is not None and self._state.series is not self._state.scan.series

    def show_motion(self, found: motion.Motion | None) -> None:
        """What was measured in the series as it was loaded."""
        self.motion = found
        self._follow()

    def register(self) -> None:
        assert self._state.series is not None
        series = self._state.series
        if self._desk.jobs.busy:
            self._desk.message.complain(
                "Wait for the running job, or cancel it, and then register."
            )
            return
        self._desk.start(partial(_register, series), partial(self._take, series), "Registering")

    def undo(self) -> None:
        assert self._state.scan is not None
        self._state.replace_series(self._state.scan.series)

    def withdraw(self) -> None:
        """The flicker is no longer showing."""
        self.flicker_button.setChecked(False)

    def _take(self, source: ivim.Series, result: tuple[motion.Motion, ivim.Series]) -> None:
        if source is not self._state.series:
            return
        found, registered = result
        self.show_motion(found)
        if not found.shifts.any():
            self.finding.setText(found.correction())
            return
        self._state.replace_series(registered)
        distances = np.linalg.norm(found.shifts, axis=2)
        index, volume = np.unravel_index(distances.argmax(), distances.shape)
        self.volume.setValue(int(volume) + 1)
        worst = np.zeros(source.shape, bool)
        np.moveaxis(worst, source.slice_axis, 0)[index] = True
        self.flicker_button.setChecked(True)
        self._flicker()
        self.reveal_requested.emit(worst)

    def _follow(self) -> None:
        series, found = self._state.series, self.motion
        if self.flicker_button.isChecked() and not self.registered:
            self.sheets_requested.emit([], "")
        self.setEnabled(series is not None)
        if series is None:
            text = "Breathing can move organs between b-values. Every series is checked for it."
        elif self.registered:
            text = series.notes[-1]
        else:
            text = found.finding() if found else "Checking…"
        self.finding.setText(text)
        self.view.show_chart(charts.motion_chart(found) if found else None)
        self.save_button.setEnabled(found is not None)
        self.register_button.setEnabled(not self.registered)
        self.undo_button.setEnabled(self.registered)
        self._flicker_row.setVisible(self.registered)
        self.volume.setRange(1, len(series.b_values) if series else 1)

    def _flicker(self) -> None:
        scan, series, shown = self._state.scan, self._state.series, []
        if self.flicker_button.isChecked() and scan and series:
            shown = sheets.motion_sheets(scan.series, series, self.volume.value() - 1)
        self.sheets_requested.emit(shown, "Before and after registration, in turn.")

    def _follow_volume(self) -> None:
        if self.flicker_button.isChecked():
            self._flicker()

    def _save(self) -> None:
        self.request_figure([self.view.chart], "motion")


def _register(series: ivim.Series, progress: Progress) -> tuple[motion.Motion, ivim.Series]:
    found = motion.estimate(series, progress=part(progress, 0, 0.5))
    return found, motion.register(series, found, progress=part(progress, 0.5, 1))
