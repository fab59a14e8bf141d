"""The large spectrum, and the reader's own phase, line broadening and zoom."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QRectF, QSignalBlocker, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.widgets.theme import Colours, style_plot
from napari_voxelwise.mrsi.display import adjust
from napari_voxelwise.mrsi.metabolites import PPM

SHOWN_PPM = (1.8, 3.9)
METABOLITE_PPM = (2.3, 3.5)
MARKS = {"choline": "Cho", "polyamines": "PA", "creatine": "Cr", "citrate": "Cit"}
CURVE_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999")
# Label, unit, least and most.
SLIDERS = {
    "phase": ("Phase", "°", -180, 180),
    "slope": ("1st order", "°/ppm", -180, 180),
    "broadening": ("Broaden", " Hz", 0, 12),
}
Curve = tuple[Array, Array]


class SpectrumView(QWidget):
    """Every spectrum fills the plot, without a vertical axis: its size would hint at its place."""

    adjusted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.plot = pyqtgraph.PlotWidget(enableMenu=False)
        self.plot.setMinimumHeight(170)
        self.plot.setToolTip("Scroll to zoom, and drag to pan.")
        self.plot.hideAxis("left")
        self.plot.hideButtons()
        self.plot.invertX()
        self.plot.setMouseEnabled(x=True, y=False)
        self.plot.disableAutoRange()
        self.plot.setLimits(xMin=0, xMax=5, minXRange=0.2)
        self.plot.setYRange(0, 1, padding=0)
        self.plot.setXRange(*SHOWN_PPM, padding=0)
        self.plot.getAxis("bottom").tickStrings = _ppm_ticks
        self.marks = [
            pyqtgraph.InfiniteLine(PPM[name], label=label, labelOpts=_label_options())
            for name, label in MARKS.items()
        ]
        self.zero = pyqtgraph.InfiniteLine(0, angle=0)
        self.curve = pyqtgraph.PlotCurveItem(antialias=True)
        for item in (*self.marks, self.zero, self.curve):
            self.plot.addItem(item)
        self.legend = self.plot.addLegend(offset=(-4, 4), verSpacing=-7)
        self.extra_curves: dict[str, Any] = {}
        self._spectrum: Curve | None = None
        self._data: Curve | None = None
        self._extras: Mapping[str, Curve] = {}
        self._frequency = 1.0
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.plot, 1)
        layout.addLayout(self._controls())
        self.plot.getViewBox().sigXRangeChanged.connect(self._draw)
        self._label_sliders()

    def set_colours(self, colours: Colours) -> None:
        style_plot(self.plot, colours)
        self.curve.setPen(colours.text)
        self.legend.setLabelTextColor(colours.text)
        veil = pyqtgraph.mkColor(colours.background)
        veil.setAlphaF(0.7)
        self.legend.setBrush(veil)
        self.zero.setPen(colours.faint)
        for mark in self.marks:
            mark.setPen(colours.faint, style=Qt.PenStyle.DotLine)
            mark.label.setColor(colours.accent)

    def show_spectrum(self, spectrum: Curve | None, frequency: float = 1.0) -> None:
        """A phase belongs to one spectrum and is reset; broadening and zoom stay."""
        self._spectrum, self._frequency = spectrum, frequency
        self._zero_sliders("phase", "slope")
        self.show_curves({})

    def show_curves(self, curves: Mapping[str, Curve], data: Curve | None = None) -> None:
        """Draw named (ppm, complex values) over the spectrum, or over `data` in its place."""
        self._extras, self._data = curves, data or self._spectrum
        self.legend.setVisible(bool(curves))
        for name in self.extra_curves.keys() - curves.keys():
            self.plot.removeItem(self.extra_curves.pop(name))
        for number, name in enumerate(curves):
            if name not in self.extra_curves:
                pen = CURVE_COLOURS[number % len(CURVE_COLOURS)]
                self.extra_curves[name] = self.plot.plot(name=name, pen=pen, antialias=True)
        self._draw()

    def thumbnails(self, ppm: Array, values: Array) -> Array:
        """Spectra (n, m) with the reader's broadening, from left to right over the metabolites."""
        broadening = self.sliders["broadening"].value()
        curves = adjust(values, ppm, self._frequency, broadening=broadening).real
        return curves[:, (ppm > 2.1) & (ppm < 3.6)][:, ::-1]

    def reset(self) -> None:
        self._zero_sliders(*SLIDERS)
        self.plot.setXRange(*SHOWN_PPM, padding=0)
        self._slider_moved()

    def _controls(self) -> QHBoxLayout:
        row = QHBoxLayout()
        self.sliders, self._labels = {}, {}
        for name, (words, unit, least, most) in SLIDERS.items():
            slider, label = QSlider(Qt.Orientation.Horizontal), QLabel()
            slider.setRange(least, most)
            slider.setPageStep(max(most // 12, 1))
            slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            slider.setMinimumWidth(40)
            slider.valueChanged.connect(self._slider_moved)
            label.setText(f"{words} {least or most}{unit}")
            label.setMinimumWidth(label.sizeHint().width())
            label.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            row.addWidget(label)
            row.addWidget(slider, 1)
            self.sliders[name], self._labels[name] = slider, label
        self.reset_button = QPushButton("Reset")
        self.reset_button.setToolTip("Reset the phase, the line broadening and the zoom")
        self.reset_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.reset_button.clicked.connect(self.reset)
        row.addWidget(self.reset_button)
        return row

    def _zero_sliders(self, *names: str) -> None:
        for name in names:
            with QSignalBlocker(self.sliders[name]):
                self.sliders[name].setValue(0)
        self._label_sliders()

    def _label_sliders(self) -> None:
        for name, (words, unit, *_) in SLIDERS.items():
            self._labels[name].setText(f"{words} {self.sliders[name].value()}{unit}")

    def _slider_moved(self) -> None:
        self._label_sliders()
        self._draw()
        self.adjusted.emit()

    def _draw(self) -> None:
        self.curve.setVisible(self._data is not None)
        self.zero.setVisible(self._data is not None)
        if self._data is None:
            self.curve.clear()
            return
        settings = {name: slider.value() for name, slider in self.sliders.items()}
        curves = {self.curve: self._data} | {
            self.extra_curves[name]: curve for name, curve in self._extras.items()
        }
        real = {
            item: (ppm, adjust(values, ppm, self._frequency, **settings).real)
            for item, (ppm, values) in curves.items()
        }
        low, high = _extremes(real.values(), *self.plot.viewRange()[0])
        if np.allclose(self.plot.viewRange()[0], SHOWN_PPM):
            # Lipid at the edge may run off the plot; it must not dwarf the metabolites.
            least, most = _extremes(real.values(), *METABOLITE_PPM)
            low, high = max(low, least - (most - least) / 2), min(high, most + (most - least) / 2)
        span = 1.15 * (high - low) or 1
        floor = 0.04 - low / span
        self.zero.setValue(floor)
        for item, (ppm, values) in real.items():
            item.setData(ppm, floor + values / span)


def _extremes(curves: Iterable[Curve], left: float, right: float) -> tuple[float, float]:
    seen = np.concatenate([values[(ppm >= left) & (ppm <= right)] for ppm, values in curves])
    return np.nanmin(seen, initial=0), np.nanmax(seen, initial=0)


def _label_options() -> dict[str, Any]:
    return {"position": 1.0, "anchors": [(0.5, 0), (0.5, 0)]}


def _ppm_ticks(values: list[float], scale: float, spacing: float) -> list[str]:
    """The unit stands beside whole numbers, which saves the height of an axis title."""
    return [f"{value:.3g} ppm" if value % 1 == 0 else f"{value:.3g}" for value in values]


# The spectra around the current voxel, laid out as on the image.

ROWS, COLUMNS = 3, 5
OFFSETS = [
    (row - ROWS // 2, column - COLUMNS // 2) for row in range(ROWS) for column in range(COLUMNS)
]
Cells = Mapping[tuple[int, int], tuple[Array, str | None]]


class NeighbourGrid(QWidget):
    """All on one scale, so that a weak spectrum looks weak. A click goes to that voxel."""

    stepped = Signal(tuple)

    def __init__(self) -> None:
        super().__init__()
        self.cells: Cells = {}
        self.colours: Colours | None = None
        self.setMinimumSize(250, 110)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setToolTip("The neighbouring voxels, on one scale. Click one to go there.")

    def show_cells(self, cells: Cells) -> None:
        """By (rows, columns) from the middle: a curve, left to right, and its score's colour."""
        self.cells = cells
        self.update()

    def mousePressEvent(self, event: Any) -> None:
        row = int(event.position().y() * ROWS / self.height())
        column = int(event.position().x() * COLUMNS / self.width())
        self.stepped.emit((0, row - ROWS // 2, column - COLUMNS // 2))

    def paintEvent(self, event: Any) -> None:
        if not self.cells or self.colours is None:
            return
        low = min(curve.min() for curve, _ in self.cells.values())
        span = max(curve.max() for curve, _ in self.cells.values()) - low or 1
        width, height = self.width() / COLUMNS, self.height() / ROWS
        painter = QPainter(self)
        for (row, column), (curve, colour) in self.cells.items():
            left, top = (column + COLUMNS // 2) * width, (row + ROWS // 2) * height
            cell = QRectF(left + 1, top + 1, width - 3, height - 3)
            if colour:
                painter.fillRect(QRectF(cell.left(), cell.top(), 9, 9), QColor(colour))
            middle = (row, column) == (0, 0)
            frame = self.colours.accent if middle else self.colours.faint
            painter.setPen(QPen(QColor(frame), 2 if middle else 1))
            painter.drawRect(cell)
            x = np.linspace(cell.left() + 2, cell.right() - 2, len(curve))
            y = cell.bottom() - 2 - (curve - low) / span * (cell.height() - 4)
            painter.setPen(QColor(self.colours.text))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, True)
            painter.drawPath(pyqtgraph.arrayToQPath(x, y))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.end()
