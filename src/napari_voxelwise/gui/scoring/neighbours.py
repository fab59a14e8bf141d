"""The spectra around the current voxel, laid out as on the image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QRectF, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.theme import Colours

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
