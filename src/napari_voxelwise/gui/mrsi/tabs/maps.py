"""The Maps tab: one reader's map over the T2, its fit of the voxel, and all scores side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QImage, QPainter, QPen
from qtpy.QtWidgets import QCheckBox, QLabel, QWidget

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.formats.scores import AUTOMATIC, COLOURS, Item, describe
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.mrsi.layers.case import PALETTE
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.base import ResultTab
from napari_voxelwise.gui.widgets.controls import ComboBox, MessageLine, plain_label
from napari_voxelwise.gui.widgets.tasks import TaskRunner
from napari_voxelwise.mrsi.backdrop import LINES
from napari_voxelwise.mrsi.display import TITLES, Overlay, describe_voxel, limits_of
from napari_voxelwise.mrsi.study import Study

GAP = 6
NAME_LINES = 2


class MapsTab(ResultTab):
    """`maps` are the chosen reader's in the shown case, by name."""

    def __init__(self, state: ScoringState, tasks: TaskRunner, message: MessageLine) -> None:
        super().__init__(state, tasks, message)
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
        self._names: dict[tuple[str, str], str] = {}
        self._scores: dict[tuple[str, str], dict[str, Array]] = {}
        self.on(self.reader.currentIndexChanged, self._load_case)
        self.on(self.case.activated, lambda: state.go_to_case(self.case.value))
        self.on(self.overlay.currentIndexChanged, self._display)
        self.on(self.show_fit.toggled, self._display)
        self.on(state.case_changed, self._load_case)
        state.item_changed.connect(self._show_voxel)
        self.tiles.voxel_requested.connect(self._go_to)

    def fill(self, study: Study) -> None:
        names = self._names = study.named_readers()
        self._scores = {key: study.score_maps(*key) for key in names}
        for (_, mode), maps in self._scores.items():
            for case, codes in maps.items():
                if mode == AUTOMATIC and not study.verdict(case).prostate:
                    codes[...] = 0  # an earlier version scored whatever it was given
        order = sorted(names, key=lambda key: key[1] != AUTOMATIC)
        self.case.offer((name, name) for name in study.cases)
        self.reader.offer((names[key], key) for key in order)
        self._load_case()

    def clear(self) -> None:
        self._scores = {}
        self.reader.offer([])
        self.case.offer([])
        self._load_case()

    def setVisible(self, visible: bool) -> None:
        super().setVisible(visible)
        if self.maps:
            self.message.attempt(self._display)

    def _load_case(self) -> None:
        study, case, self.maps = self.state.study, self.state.case, {}
        if study and case and self.reader.value:
            reader, mode = self.reader.value
            self.case.setCurrentText(case.name)
            measured = mode == AUTOMATIC and study.verdict(case.name).prostate
            self.maps = study.run_maps(reader, case.name) if measured else {}
            self.maps["score"] = self._scores[reader, mode][case.name]
        if self.maps or not self._scores:
            offered = [(title, name) for name, title in TITLES.items() if name in self.maps]
            self.overlay.offer(offered and [*offered, ("None", None)])
        self.show_fit.setEnabled("ratio" in self.maps)
        self._show_voxel()
        if self.maps:
            self._display()

    def _display(self) -> None:
        """A map stays while the user scores; another reader's scores would hide the user's own."""
        study, case, name = self.state.study, self.state.case, self.overlay.value
        if study is None or case is None or not self.maps:
            return
        reader, overlay, scores, fit = self._names[self.reader.value], None, None, None
        if name not in (None, "score"):
            title, limits = f"{TITLES[name]}: {reader}", limits_of(name, self.maps[name])
            overlay = Overlay(title, self.maps[name], limits, name == "probability")
        if name is not None and self.isVisible():
            # The user's own scores give way, since two sets of colours would mix.
            scores = Overlay("hidden" if overlay else reader, self.maps["score"] * (not overlay))
        if "ratio" in self.maps and self.show_fit.isChecked():
            fit = study.runs()[self.reader.value[0]].settings.get("fits", {}).get(case.name)
        self.state.display(overlay=overlay, other_scores=scores, fit=fit)

    def _show_voxel(self) -> None:
        case, item = self.state.case, self.state.item
        if case is None or item is None or not self.maps:
            self.numbers.setText("Score some voxels, or run automatic readers, to see maps here.")
            self.tiles.show_slice({}, None)
            return
        self.numbers.setText(f"Voxel {item.voxel}: {describe_voxel(self.maps, item.voxel)}")
        scores = {self._names[key]: maps[case.name] for key, maps in self._scores.items()}
        self.tiles.show_slice(scores, self.state.grid, item.voxel)

    def _go_to(self, voxel: tuple[int, int, int]) -> None:
        if case := self.state.case:
            self.message.attempt(lambda: self.state.go_to(Item(case.name, *voxel)))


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
