"""The Maps tab: one reader's map over the T2, its fit of the voxel, and all scores side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QImage, QPainter, QPen
from qtpy.QtWidgets import QCheckBox, QLabel, QWidget

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.formats.scores import AUTOMATIC, COLOURS, describe
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.layers.case import LINES, PALETTE
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.base import ReaderTab
from napari_voxelwise.gui.widgets.controls import ComboBox, plain_label
from napari_voxelwise.mrsi.agreement import named_readers
from napari_voxelwise.mrsi.readers.assisted import TITLES, describe_voxel
from napari_voxelwise.mrsi.study import Study

# Readers' scores of one slice, side by side.

GAP = 6
NAME_LINES = 2


class ScoreTiles(QWidget):
    """One tile a reader, oriented as the viewer is. A click asks for the voxel under it."""

    voxel_requested = Signal(tuple)

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(130)
        self.setToolTip("Each reader's scores in this slice. Click a voxel to see its spectrum.")
        self.slices: dict[str, Array] = {}
        self._grid: DisplayGrid | None = None
        self._position: tuple[float, ...] = ()

    def show_slice(
        self, scores: Mapping[str, Array], grid: DisplayGrid | None, voxel: tuple[int, ...] = ()
    ) -> None:
        """`scores` are `CODES` (x, y, z) by reader; the slice is the one through `voxel`."""
        self._grid, self.slices = grid, {}
        if grid is not None:
            self._position = grid.position(voxel)
            across = grid.slice_axis
            index = round(self._position[across] / grid.scale[across])
            self.slices = {n: grid.to_display(c).take(index, across) for n, c in scores.items()}
        self.update()

    def rectangles(self) -> list[QRectF]:
        """Where each tile is drawn, in as many rows as makes them largest."""
        if not self.slices or self._grid is None:
            return []
        count, caption = len(self.slices), NAME_LINES * self.fontMetrics().height()
        tall, wide = np.multiply(self._grid.shape, self._grid.scale)[self._plane()]

        def zoom(columns: int) -> float:
            height = self.height() / math.ceil(count / columns) - caption
            return min((self.width() / columns - GAP) / wide, height / tall)

        columns = max(range(1, count + 1), key=zoom)
        width, height, pitch = wide * zoom(columns), tall * zoom(columns), self.width() / columns
        return [
            QRectF((column + 0.5) * pitch - width / 2, row * (height + caption), width, height)
            for row, column in (divmod(index, columns) for index in range(count))
        ]

    def paintEvent(self, event: Any) -> None:
        painter, tiles = QPainter(self), self.rectangles()
        font = self.font()
        font.setPointSizeF(0.85 * self.fontInfo().pointSizeF())
        painter.setFont(font)
        pitch = self.width() / max(len({tile.x() for tile in tiles}), 1)
        for tile, (name, codes) in zip(tiles, self.slices.items(), strict=True):
            assert self._grid is not None
            rows, columns = codes.shape
            pixels = PALETTE[codes].tobytes()
            painter.fillRect(tile, QColor(128, 128, 128, 40))
            painter.drawImage(tile, QImage(pixels, columns, rows, QImage.Format.Format_RGBA8888))
            row, column = np.divide(self._position, self._grid.scale)[self._plane()]
            width, height = tile.width() / columns, tile.height() / rows
            painter.setPen(QPen(QColor(LINES["cursor"][1]), 2))
            painter.drawRect(
                QRectF(tile.x() + column * width, tile.y() + row * height, width, height)
            )
            painter.setPen(self.palette().windowText().color())
            tall = NAME_LINES * self.fontMetrics().height()
            caption = QRectF(tile.center().x() - pitch / 2, tile.bottom(), pitch, tall)
            painter.drawText(
                caption, Qt.AlignmentFlag.AlignHCenter | Qt.TextFlag.TextWordWrap, name
            )

    def mousePressEvent(self, event: Any) -> None:
        point = event.position()
        for tile in self.rectangles():
            if tile.contains(point) and self._grid is not None:
                share = (
                    (point.y() - tile.y()) / tile.height(),
                    (point.x() - tile.x()) / tile.width(),
                )
                position = np.array(self._position)
                for axis, part in zip(self._plane(), share, strict=True):
                    position[axis] = (part * self._grid.shape[axis] - 0.5) * self._grid.scale[axis]
                if voxel := self._grid.voxel(position.tolist()):
                    self.voxel_requested.emit(voxel)

    def _plane(self) -> list[int]:
        return [axis for axis in range(3) if self._grid and axis != self._grid.slice_axis]


class MapsPage(ReaderTab):
    """`maps` are the chosen reader's in the shown case, by name."""

    overlay_requested = Signal()
    fit_requested = Signal()

    def __init__(self, state: ScoringState) -> None:
        super().__init__(state)
        self.case, self.reader, self.overlay = ComboBox(), ComboBox(), ComboBox()
        self.show_fit = QCheckBox("Show fit")
        self.show_fit.setChecked(True)
        self.show_fit.setToolTip("Draw the fit, its components and the residual on the spectrum")
        self.numbers, self.tiles = plain_label(), ScoreTiles()
        self.numbers.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        legend = QLabel(
            " ".join(
                f"<nobr><span style='color: {colour}'>■</span> {describe(value)}</nobr>"
                for value, colour in COLOURS.items()
            )
        )
        legend.setWordWrap(True)
        self.add_row("Reader", self.reader, self.show_fit)
        self.add_row("Overlay", self.overlay, "Case", self.case)
        self.column.addWidget(self.numbers)
        self.column.addWidget(self.tiles, 1)
        self.column.addWidget(legend)
        self.maps: dict[str, Array] = {}
        self._scores: dict[str, dict[str, Array]] = {}
        self.overlay.currentIndexChanged.connect(self.overlay_requested)
        self.show_fit.toggled.connect(self.fit_requested)

    def fill(self, study: Study) -> None:
        names = named_readers(study)
        self._scores = {name: study.score_maps(*key) for key, name in names.items()}
        order = sorted(names, key=lambda key: key[1] != AUTOMATIC)
        self.case.offer((name, name) for name in study.cases)
        self.reader.offer((names[key], key) for key in order)
        self.load_case()

    def clear(self) -> None:
        self._scores = {}
        self.reader.offer([])
        self.case.offer([])
        self.load_case()

    def load_case(self) -> None:
        study, case, self.maps = self.state.study, self.state.case, {}
        if study and case and self.reader.value:
            reader, mode = self.reader.value
            self.case.setCurrentText(case.name)
            self.maps = study.run_maps(reader, case.name) if mode == AUTOMATIC else {}
            self.maps["score"] = self._scores[self.reader.currentText()][case.name]
        if self.maps or not self._scores:
            offered = [(title, name) for name, title in TITLES.items() if name in self.maps]
            none = [("None", None)] if offered else []
            self.overlay.offer([*offered, *none])
        self.show_fit.setEnabled("ratio" in self.maps)
        self.overlay_requested.emit()
        self.show_voxel()

    def show_voxel(self) -> None:
        case, item = self.state.case, self.state.item
        if case is None or item is None or not self.maps:
            self.numbers.setText("Score some voxels, or run automatic readers, to see maps here.")
            self.tiles.show_slice({}, None)
            return
        self.numbers.setText(f"Voxel {item.voxel}: {describe_voxel(self.maps, item.voxel)}")
        scores = {name: maps[case.name] for name, maps in self._scores.items()}
        self.tiles.show_slice(scores, self.state.grid, item.voxel)
        self.fit_requested.emit()
