"""The large spectrum with the reader's own adjustments."""

from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QSlider, QWidget

from napari_voxelwise.gui.mrsi.state import KEYS, ScoringState
from napari_voxelwise.gui.widgets.controls import ComboBox, button, column
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.gui.widgets.theme import Colours, style_plot
from napari_voxelwise.mrsi.case import VoxelFit
from napari_voxelwise.mrsi.display import CURVE_COLOURS, MARKS, SHOWN_PPM, Adjustment, Trace, View
from napari_voxelwise.mrsi.metabolites import PPM

# For each field of `Adjustment`: its label, least and most steps, and the size of a step.
SLIDERS = {
    "phase": ("Phase {:.0f}°", -180, 180, 1),
    "slope": ("1st order {:.0f}°/ppm", -180, 180, 1),
    "shift": ("Shift {:.2f} ppm", -100, 100, 0.01),
    "broadening": ("Broaden {:.0f} Hz", 0, 12, 1),
}


class SpectrumView(QWidget):
    """Every spectrum fills the plot, without a vertical axis: its size would hint at its place."""

    adjusted = Signal()

    def __init__(self, state: ScoringState, tasks: TaskRunner) -> None:
        super().__init__()
        self._state, self._view, self._window = state, View.PROCESSED, SHOWN_PPM
        self._fitted: tuple[object, object, VoxelFit] | None = None
        self._tasks = tasks
        plot = self.plot = pyqtgraph.PlotWidget(enableMenu=False)
        plot.setMinimumHeight(170)
        plot.setToolTip("Scroll to zoom, and drag to pan.")
        plot.hideAxis("left")
        plot.hideButtons()
        plot.disableAutoRange()
        plot.setYRange(0, 1, padding=0)
        on_top = {"position": 1.0, "anchors": [(0.5, 0), (0.5, 0)]}
        self.marks = [
            pyqtgraph.InfiniteLine(PPM[name], label=label, labelOpts=on_top)
            for name, label in MARKS.items()
        ]
        self.noise = pyqtgraph.LinearRegionItem(orientation="horizontal", movable=False)
        self.curve = pyqtgraph.PlotCurveItem(antialias=True)
        for item in (self.noise, *self.marks, self.curve):
            plot.addItem(item)
        self.caption = pyqtgraph.TextItem()
        self.caption.setParentItem(plot.getViewBox())
        self.legend = plot.addLegend(offset=(-4, 4), verSpacing=-7)
        self.extra_curves: dict[str, Any] = {}
        column(self, plot).addLayout(self._controls())
        self._set_axis()
        plot.getViewBox().sigXRangeChanged.connect(self._zoomed)
        state.item_changed.connect(self._show_item)
        state.display_changed.connect(self._draw)
        self._draw()

    @property
    def adjustment(self) -> Adjustment:
        return Adjustment(**{n: each.value() * SLIDERS[n][3] for n, each in self.sliders.items()})

    def adjustments_in_words(self) -> list[str]:
        return [self._labels[name].text() for name, each in self.sliders.items() if each.value()]

    def trace(self) -> Trace | None:
        state, fit = self._state, None
        if state.shown is None or state.item is None:
            return None
        if self._fitted and self._fitted[:2] == (state.item, state.fit):
            fit = self._fitted[2]
        elif state.fit is not None:
            self._tasks.refresh(self._fitting, self._show_fit)
        return state.shown.trace(state.item.voxel, state.view, self.adjustment, self._window, fit)

    def set_colours(self, colours: Colours) -> None:
        style_plot(self.plot, colours)
        self.curve.setPen(colours.text)
        self.caption.setColor(colours.text)
        self.legend.setLabelTextColor(colours.text)
        self.caption.fill = pyqtgraph.mkBrush(f"{colours.background}b0")
        self.legend.setBrush(self.caption.fill)
        self.noise.setBrush(f"{colours.faint}40")
        for line in self.noise.lines:
            line.setPen(None)
        for mark in self.marks:
            mark.setPen(colours.faint, style=Qt.PenStyle.DotLine)
            mark.label.setColor(colours.accent)

    def reset(self) -> None:
        self._window = SHOWN_PPM
        self._set_axis()
        self._zero_sliders(*SLIDERS)
        self.adjusted.emit()

    def _controls(self) -> QGridLayout:
        self.views = ComboBox(((f"{view.value} ({KEYS['view']})", view) for view in View), 14)
        self.views.setToolTip("All but the first show the signal as the scanner gave it")
        self.views.activated.connect(lambda: self._state.display(view=self.views.value))
        self.reset_button = button("Reset", "Reset these sliders and the zoom", self.reset)
        grid = QGridLayout()
        grid.setVerticalSpacing(2)
        grid.addWidget(self.views, 0, 0)
        grid.addWidget(self.reset_button, 1, 0)
        self.sliders, self._labels = {}, {}
        for number, (name, (words, least, most, step)) in enumerate(SLIDERS.items()):
            slider = self.sliders[name] = QSlider(Qt.Orientation.Horizontal)
            slider.setRange(least, most)
            slider.setPageStep(max(most // 20, 1))
            slider.valueChanged.connect(self._draw)
            slider.valueChanged.connect(self.adjusted)
            label = self._labels[name] = QLabel(words.format(step * (least or most)))
            label.setMinimumWidth(round(1.1 * label.sizeHint().width()))  # napari's font is wider
            label.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            grid.addWidget(label, number // 2, 1 + number % 2 * 2)
            grid.addWidget(slider, number // 2, 2 + number % 2 * 2)
        for control in (self.views, self.reset_button, *self.sliders.values()):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        return grid

    def _show_item(self) -> None:
        """Phase and shift belong to one spectrum; broadening and zoom stay."""
        self._fitted = None
        self._zero_sliders("phase", "slope", "shift")

    def _zero_sliders(self, *names: str) -> None:
        for name in names:
            with QSignalBlocker(self.sliders[name]):
                self.sliders[name].setValue(0)
        self._draw()

    def _fitting(self) -> Work | None:
        """Off the interface thread, so that fitting never holds up the next spectrum."""
        shown, item, record = self._state.shown, self._state.item, self._state.fit
        if not (shown and item and record) or (self._fitted and self._fitted[:2] == (item, record)):
            return None
        return lambda _: (item, record, shown.fit(item.voxel, record))

    def _show_fit(self, fitted: tuple[object, object, VoxelFit] | None) -> None:
        if fitted and fitted[:2] == (self._state.item, self._state.fit):
            self._fitted = fitted
            self._draw()

    def _zoomed(self) -> None:
        window = tuple(self.plot.viewRange()[0])
        if self._view is not View.FID and window != self._window:
            self._window = window
            self._draw()

    def _set_axis(self) -> None:
        """The zoom is kept from one view of the spectrum to the next."""
        plot, in_time, window = self.plot, self._view is View.FID, self._window
        unit, limits = "ppm", (0, 5) if self._view is View.PROCESSED else (-1, 9)
        if in_time and (trace := self.trace()):
            unit, limits = "ms", (0, trace.x[-1])
        plot.invertX(not in_time)
        plot.setMouseEnabled(x=True, y=False)
        plot.setLimits(xMin=limits[0], xMax=limits[1], minXRange=0.2)
        plot.setXRange(*limits if in_time else window, padding=0)
        # The unit stands beside whole numbers, which saves the height of an axis title.
        plot.getAxis("bottom").tickStrings = lambda values, *_: [
            f"{value:.4g} {unit}" if value % 1 == 0 else f"{value:.3g}" for value in values
        ]
        for mark in self.marks:
            mark.setVisible(not in_time)
        self.views.setCurrentIndex(list(View).index(self._view))

    def _draw(self) -> None:
        state = self._state
        if state.view is not self._view:
            self._view = state.view
            self._set_axis()
        for name, (words, _, _, step) in SLIDERS.items():
            self._labels[name].setText(words.format(self.sliders[name].value() * step))
        trace = self.trace()
        extras = trace.extras if trace else {}
        for name in self.extra_curves.keys() - extras.keys():
            self.plot.removeItem(self.extra_curves.pop(name))
        self.legend.setVisible(bool(extras))
        self.noise.setVisible(trace is not None)
        if trace is None or state.shown is None or state.item is None:
            self.curve.setData([], [])
            self.caption.setText("")
            return
        caption = state.shown.caption(state.item.voxel, state.blinded)
        self.caption.setText(f"\n{caption}\nGrey band: noise ±2 SD".replace(", ", "\n"))
        low, high = trace.limits
        span = 1.15 * (high - low) or 1
        floor = 0.04 - low / span
        self.noise.setRegion(floor + np.array([-2, 2]) * trace.noise / span)
        self.curve.setData(trace.x, floor + trace.data / span)
        for (name, values), colour in zip(extras.items(), CURVE_COLOURS, strict=False):
            if name not in self.extra_curves:
                self.extra_curves[name] = self.plot.plot(name=name, pen=colour, antialias=True)
            self.extra_curves[name].setData(trace.x, floor + values / span)
