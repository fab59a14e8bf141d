"""The Trust tab's maps of doubt, and the thresholds that hide unreliable voxels."""

from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QSpinBox

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.layers.maps import insert_quietly
from napari_voxelwise.gui.viewer.old_layers import SourceGrid
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import Choice, button, heading, plain_label, row
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.ivim import maps as trust
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.maps import FLAG_WORDS, Flag
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.progress import Progress, part
from napari_voxelwise.reports import colours
from napari_voxelwise.reports.comparison import charts, map_grid

# A voxel with several flags takes the colour of the first.
FLAG_COLOURS = {
    Flag.NO_SIGNAL: "#cc79a7",
    Flag.NOT_CONVERGED: "#d55e00",
    Flag.POOR_FIT: "#f0e442",
    Flag.AT_BOUND: "#e69f00",
    Flag.NOT_IDENTIFIABLE: "#56b4e9",
}
FLAG_VALUES = 2 ** len(Flag)
RULES = {"rmse": "RMSE above", "interval": "Interval above", "flags": "Any flag"}


class TrustPanel(Tab):
    hiding_changed = Signal()

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self._viewer, self._state = desk, desk.viewer, desk.state
        self.layers: dict[str, Any] = {}
        self.shown = self.remark = ""
        self._drawn: dict[str, tuple[ivim.Maps, str]] = {}
        self._applied: tuple[object, ...] = ()
        self.measures, self.legend, self.count = Choice(optional=True), plain_label(), plain_label()
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.add(self.measures, self.legend, heading("Hide voxels with"))
        self.rules = {name: QCheckBox(text) for name, text in RULES.items()}
        self.limits: dict[str, QDoubleSpinBox] = {}
        for name, measure in trust.MEASURES.items():
            self.measures.add(name, measure.label, measure.meaning)
            self.rules[name].toggled.connect(self._follow)
            if measure.unit:
                box = self.limits[name] = QDoubleSpinBox()
                box.setDecimals(1)
                box.setRange(0, 100 * measure.limit)
                box.setSingleStep(measure.limit / 10)
                box.setValue(measure.limit)
                box.setSuffix(f" {measure.unit}")
                box.setKeyboardTracking(False)
                box.setFixedWidth(190)
                box.valueChanged.connect(self._follow)
                box.valueChanged.connect(self._tick)
            self.add(row(self.rules[name], *([box] if measure.unit else [])))
        self.add(self.count)
        self.measures.chosen.connect(self._choose)
        desk.state.opened.connect(self._forget)
        desk.state.display_changed.connect(self._follow)
        self._follow()

    def _choose(self, name: str) -> None:
        self.shown = name
        self._state.show_overlay(None if name else self._state.parameter)

    def _tick(self) -> None:
        """Whoever changes a threshold wants it to act."""
        for name, box in self.limits.items():
            if box is self.sender():
                self.rules[name].setChecked(True)

    def _forget(self) -> None:
        self.layers, self._drawn, self.shown = {}, {}, ""
        for box in self.rules.values():
            box.setChecked(False)

    def _follow(self) -> None:
        maps, parameter = self._state.maps, self._state.parameter
        self.setEnabled(maps is not None)
        has_interval = maps is not None and trust.has_interval(maps, parameter)
        for widget in (self.measures.buttons, self.rules, self.limits):
            widget["interval"].setEnabled(has_interval)
        if self.shown == "interval" and not has_interval and self._state.overlay is None:
            self._choose("")
            return
        if self._state.overlay is not None:
            self.shown = ""
        self.measures.select(self.shown)
        for name, layer in self.layers.items():
            if name != self.shown and layer.visible:
                layer.visible = False
        if self.shown:
            self._desk.steps.add(self._draw)
        title = f"{self._title()}, {maps.method}" if maps and self.shown else ""
        if title != self._state.other_map:
            self._state.other_map = title
            self._state.display_changed.emit()
        self.legend.setText(self._legend(maps, parameter, has_interval))
        self._hide_voxels(maps, parameter, has_interval)

    def _legend(self, maps: ivim.Maps | None, parameter: str, has_interval: bool) -> str:
        if maps is None:
            return "Fit first, then see here where the maps are doubtful."
        if self.shown == "flags":
            shares = trust.flag_shares(maps["flags"])
            return "<br>".join(
                f"<span style='color: {colour}'>■</span> {FLAG_WORDS[flag]}: {shares[flag]:.1%}"
                for flag, colour in FLAG_COLOURS.items()
            )
        if self.shown:
            measure = trust.MEASURES[self.shown]
            return f"{measure.meaning} In {measure.unit}; brighter is worse."
        label = PARAMETERS[parameter].label
        lack = "" if has_interval else f" {maps.method} gives no interval for {label}."
        return f"See where {maps.method} is doubtful.{lack}"

    def _draw(self) -> None:
        name, state = self.shown, self._state
        if not name or state.maps is None or state.grid is None:
            return
        layer, wanted = self.layers.get(name), (state.maps, state.parameter)
        present = layer is not None and layer in self._viewer.layers
        if not present or self._drawn[name] != wanted:
            self._drawn[name] = wanted
            data = state.grid.to_display(trust.measure(state.maps, name, state.parameter))
            is_flags = name == "flags"
            limits = (-0.5, FLAG_VALUES - 0.5) if is_flags else (0, colours.upper_limit([data]))
            if layer is not None and present:
                layer.data, layer.contrast_limits, layer.name = data, limits, self._title()
            else:
                style = {"colormap": _flag_colours() if is_flags else "cividis", "rgb": False}
                place = SourceGrid(state.grid).options()
                self._add(Image(data, name=self._title(), contrast_limits=limits, **style, **place))
        if not self.layers[name].visible:
            self.layers[name].visible = True

    def _add(self, layer: Any) -> None:
        """Over the maps and under the ROIs."""
        self.layers[self.shown], layers = layer, self._desk.layers
        below = layers.underlay, *layers.map_layers.values()
        top = max(place for place, each in enumerate(self._viewer.layers) if each in below)
        insert_quietly(self._viewer, layer, top + 1)
        if self.shown != "flags":
            self._desk.steps.add(partial(setattr, layer.colorbar, "visible", True))

    def _title(self) -> str:
        measure, label = trust.MEASURES[self.shown], PARAMETERS[self._state.parameter].label
        subject = f" of {label}" if self.shown == "interval" else ""
        return measure.label + subject + (f" ({measure.unit})" if measure.unit else "")

    def _hide_voxels(self, maps: ivim.Maps | None, parameter: str, has_interval: bool) -> None:
        limits = {
            name: self.limits[name].value() if name in self.limits else 0
            for name, box in self.rules.items()
            if box.isChecked() and (has_interval or name != "interval")
        }
        # The state forgets what was hidden whenever it shows another fit.
        if self._applied == (maps, parameter, limits, self._state.hidden is None):
            return
        hidden, self.remark = None, ""
        if maps is not None and limits:
            hidden = trust.unreliable(maps, limits, parameter)
            count, total = int(hidden.sum()), int(np.isfinite(maps[parameter]).sum())
            self.remark = (
                f"{count:,} of {total:,} voxels ({count / max(total, 1):.1%}) are hidden in the "
                "maps. Statistics and exports still include them."
            )
        self._applied = maps, parameter, limits, hidden is None
        self.count.setText(self.remark or "No voxel is hidden.")
        if hidden is not self._state.hidden:
            self._state.hide_voxels(hidden)
        self.hiding_changed.emit()


def _flag_colours() -> Colormap:
    by_value = [
        next((colour for flag, colour in FLAG_COLOURS.items() if value & flag), "#00000000")
        for value in range(FLAG_VALUES)
    ]
    controls = np.linspace(0, 1, FLAG_VALUES + 1)
    return Colormap(by_value, name="IVIM flags", controls=controls, interpolation="zero")


# The Trust tab's check for motion, and registration.


class MotionPanel(Tab):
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
            self._desk.message.show_error(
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
            shown = map_grid.motion_sheets(scan.series, series, self.volume.value() - 1)
        self.sheets_requested.emit(shown, "Before and after registration, in turn.")

    def _follow_volume(self) -> None:
        if self.flicker_button.isChecked():
            self._flicker()

    def _save(self) -> None:
        self.request_figure([self.view.chart], "motion")


def _register(series: ivim.Series, progress: Progress) -> tuple[motion.Motion, ivim.Series]:
    found = motion.estimate(series, progress=part(progress, 0, 0.5))
    return found, motion.register(series, found, progress=part(progress, 0.5, 1))
