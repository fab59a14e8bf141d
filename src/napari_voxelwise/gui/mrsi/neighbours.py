"""The small spectra around the current voxel."""

from typing import Any

import numpy as np
from qtpy.QtCore import QRectF, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_voxelwise.formats.scores import COLOURS
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.widgets.theme import Colours

ROWS, COLUMNS = 3, 5
OFFSETS = [(row - ROWS // 2, col - COLUMNS // 2) for row in range(ROWS) for col in range(COLUMNS)]


class NeighbourGrid(QWidget):
    """The spectra around the current voxel, laid out as on the image and all on one scale."""

    stepped = Signal(tuple)

    def __init__(self) -> None:
        super().__init__()
        self.cells: dict[tuple[int, int], tuple[Array, str | None]] = {}
        self.colours: Colours | None = None
        self.setMinimumSize(250, 100)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setToolTip("The neighbouring voxels, on one scale. Click one to go there.")

    def show_around(self, state: ScoringState, broadening: float) -> None:
        around = {at: item for at in OFFSETS if (item := state.neighbour((0, *at)))}
        self.cells = {}
        if around and state.shown and state.reading:
            curves = state.shown.thumbnails([item.voxel for item in around.values()], broadening)
            for (at, item), curve in zip(around.items(), curves, strict=True):
                self.cells[at] = curve, COLOURS.get(state.reading.given.get(item, 0))
        self.update()

    def mousePressEvent(self, event: Any) -> None:
        row = int(event.position().y() * ROWS / self.height())
        column = int(event.position().x() * COLUMNS / self.width())
        self.stepped.emit((0, row - ROWS // 2, column - COLUMNS // 2))

    def paintEvent(self, event: Any) -> None:
        if not self.cells or self.colours is None:
            return
        from pyqtgraph import arrayToQPath  # slow to import, and no widget needs it to open

        low = min(curve.min() for curve, _ in self.cells.values())
        span = max(curve.max() for curve, _ in self.cells.values()) - low or 1
        width, height = self.width() / COLUMNS, self.height() / ROWS
        painter = QPainter(self)
        for (row, col), (curve, colour) in self.cells.items():
            left, top = (col + COLUMNS // 2) * width, (row + ROWS // 2) * height
            cell = QRectF(left + 1, top + 1, width - 3, height - 3)
            if colour:
                painter.fillRect(QRectF(cell.left(), cell.top(), 9, 9), QColor(colour))
            middle = (row, col) == (0, 0)
            frame = self.colours.accent if middle else self.colours.faint
            painter.setPen(QPen(QColor(frame), 2 if middle else 1))
            painter.drawRect(cell)
            x = np.linspace(cell.left() + 2, cell.right() - 2, len(curve))
            y = cell.bottom() - 2 - (curve - low) / span * (cell.height() - 4)
            painter.setPen(QColor(self.colours.text))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, True)
            painter.drawPath(arrayToQPath(x, y))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.end()
