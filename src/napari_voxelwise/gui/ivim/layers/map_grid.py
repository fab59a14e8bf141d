"""Grids of maps laid over napari's canvas, which stays as it was underneath.

They are painted directly: the same grid made of napari layers needs three a panel, which takes
seconds to build and buries the user's own layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, Qt, QTimer, Signal
from qtpy.QtGui import (
    QColor,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPen,
    QTransform,
    QWheelEvent,
)
from qtpy.QtWidgets import QWidget

from napari_voxelwise.display import LETTERS, DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.layers.maps import ImageLayers
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.compat import canvas_widget, paint_later
from napari_voxelwise.gui.widgets import controls
from napari_voxelwise.gui.widgets.controls import button, plain_label
from napari_voxelwise.gui.widgets.theme import Colours, colours
from napari_voxelwise.reports.comparison.map_grid import Column, MapGrid, outline, roi_colours
from napari_voxelwise.reports.comparison.wording import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE, LABEL, BAR, GAP = 20, 34, 46, 3  # pixels
Align = Qt.AlignmentFlag


@dataclass(frozen=True, eq=False)
class GridSlice:
    """One slice of a map grid. Positions are in mm, x to the right and y down.

    `planes` are the maps (rows, columns of pixels) by row and column of the grid; they fill
    `extent`. `letters` are those of the top, bottom, left and right edges.
    """

    map_grid: MapGrid
    planes: list[list[Array | None]]
    extent: QRectF
    underlay: QImage
    underlay_extent: QRectF
    outlines: Sequence[tuple[str, list[QLineF]]]
    letters: str


def coloured(values: Array, colour_map: str, low: float, high: float) -> QImage:
    """A 2D array as a picture, transparent where it is NaN."""
    table = (ensure_colormap(colour_map).map(np.linspace(0, 1, 256)) * 255).astype(np.uint8)
    levels = np.clip(np.nan_to_num((values - low) / (high - low or 1)), 0, 1) * 255
    pixels = np.ascontiguousarray(table[levels.astype(np.uint8)])
    pixels[np.isnan(values), 3] = 0
    return QImage(pixels.tobytes(), *values.shape[::-1], QImage.Format.Format_RGBA8888).copy()


def _write_over_images(painter: QPainter) -> None:
    painter.setPen(Qt.GlobalColor.white)
    painter.setBackgroundMode(Qt.BGMode.OpaqueMode)
    painter.setBackground(QColor(0, 0, 0, 170))


def _paint_legend(painter: QPainter, panel: QRectF, column: Column) -> None:
    line = painter.fontMetrics().height()
    for value, label in enumerate(column.categories, 1):
        top = panel.bottom() - line * (len(column.categories) - value + 1)
        swatch = coloured(np.full((1, 1), value), column.colour_map, column.low, column.high)
        painter.drawImage(QRectF(panel.left(), top, line, line), swatch)
        painter.drawText(QRectF(panel.left() + line, top, panel.width(), line), f" {label} ")


class MapGridView(QWidget):
    """The wheel zooms, a drag pans and a double click resets, in all panels at once."""

    hovered = Signal(QPointF)
    clicked = Signal(QPointF)
    step_requested = Signal(int)

    def __init__(self, palette: Colours) -> None:
        super().__init__()
        self.colours, self.wheel_pages = palette, False  # if it does, Ctrl makes it zoom
        self.slice: GridSlice | None = None
        self.home = self.shown = QRectF(0, 0, 1, 1)
        self.crosshair: QPointF | None = None
        self._pictures: list[list[QImage | None]] = []
        self._bars: list[QImage] = []
        self._pressed = self._last = QPointF()
        self.setMouseTracking(True)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def show_slice(self, shown: GridSlice) -> None:
        self.slice, columns = shown, shown.map_grid.columns
        self._pictures = [
            [
                None if plane is None else coloured(plane, c.colour_map, c.low, c.high)
                for plane, c in zip(row, columns, strict=True)
            ]
            for row in shown.planes
        ]
        self._bars = [coloured(np.linspace([0], [1], 256).T, c.colour_map, 0, 1) for c in columns]
        self.update()

    def frame(self, region: QRectF) -> None:
        self.home = self.shown = region
        self.update()

    def panel(self, row: int, column: int) -> QRectF:
        assert self.slice is not None
        rows, columns = len(self.slice.planes), len(self.slice.map_grid.columns)
        width = (self.width() - LABEL) / columns
        height = (self.height() - TITLE - BAR) / rows
        # Panels no taller than need be keep the titles and colour bars close to the maps.
        height = min(height, 1.25 * width * max(self.home.height() / self.home.width(), 0.8))
        top = TITLE + (self.height() - TITLE - BAR - rows * height) / 2
        return QRectF(LABEL + column * width, top + row * height, width - GAP, height - GAP)

    def transform(self, panel: QRectF) -> QTransform:
        """From millimetres to this widget's pixels."""
        zoom = min(panel.width() / self.shown.width(), panel.height() / self.shown.height())
        offset = panel.center() - self.shown.center() * zoom
        return QTransform(zoom, 0, 0, zoom, offset.x(), offset.y())

    def value(self, row: int, column: int) -> float:
        """Under the crosshair, in the column's display unit."""
        assert self.slice is not None
        plane, extent = self.slice.planes[row][column], self.slice.extent
        if plane is None or self.crosshair is None or not extent.contains(self.crosshair):
            return np.nan
        inside = self.crosshair - extent.topLeft()
        shares = np.array([inside.y() / extent.height(), inside.x() / extent.width()])
        index = np.minimum(shares * plane.shape, np.subtract(plane.shape, 1)).astype(int)
        return float(plane[*index]) * self.slice.map_grid.columns[column].factor

    def paintEvent(self, event: object) -> None:
        painter = QPainter(self)
        painter.fillRect(self.rect(), QColor(self.colours.background))
        if self.slice:
            for place, column in enumerate(self.slice.map_grid.columns):
                self._paint_column(painter, place, column)
            for row, label in enumerate(self.slice.map_grid.rows):
                for place in range(len(self.slice.map_grid.columns)):
                    self._paint_panel(painter, self.slice, row, place)
                self._paint_label(painter, row, label)
        painter.end()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed = self._last = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() & Qt.MouseButton.LeftButton:
            zoom = self.transform(self.panel(0, 0)).m11()
            self.shown = self.shown.translated((self._last - event.position()) / zoom)
            self._last = event.position()
        elif (point := self._millimetres(event.position())) is not None:
            self.crosshair = point
            self.hovered.emit(point)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        point = self._millimetres(event.position())
        if point is not None and (event.position() - self._pressed).manhattanLength() < 4:
            self.clicked.emit(point)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.frame(self.home)

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn = event.angleDelta().y() / 120
        if bool(event.modifiers() & Qt.KeyboardModifier.ControlModifier) != self.wheel_pages:
            self.step_requested.emit(int(np.sign(-turn if self.wheel_pages else turn)))
        elif (point := self._millimetres(event.position())) is not None:
            share = self.shown.width() / self.home.width()
            factor = float(np.clip(share * 0.85**turn, 0.01, 30)) / share
            corner = point + (self.shown.topLeft() - point) * factor
            self.shown = QRectF(corner, self.shown.size() * factor)
            self.update()

    def _millimetres(self, pixel: QPointF) -> QPointF | None:
        rows = self.slice.planes if self.slice else []
        for row, planes in enumerate(rows):
            for column in range(len(planes)):
                if (panel := self.panel(row, column)).contains(pixel):
                    return self.transform(panel).inverted()[0].map(pixel)
        return None

    def _paint_column(self, painter: QPainter, place: int, column: Column) -> None:
        first, last = self.panel(0, place), self.panel(len(self._pictures) - 1, place)
        painter.setPen(QColor(self.colours.text))
        above = QRectF(first.left(), first.top() - TITLE, first.width(), TITLE)
        painter.drawText(above, Align.AlignCenter, column.title)
        if column.categories:
            return
        bar = QRectF(last.left() + 6, last.bottom() + GAP + 1, last.width() - 12, 8)
        painter.drawImage(bar, self._bars[place])
        below = QRectF(bar.left(), bar.bottom(), bar.width(), BAR - 12)
        painter.drawText(below, Align.AlignLeft, f"{column.low * column.factor:.3g}")
        painter.drawText(below, Align.AlignHCenter | Align.AlignBottom, column.unit)
        painter.drawText(below, Align.AlignRight, f"{column.high * column.factor:g}")

    def _paint_label(self, painter: QPainter, row: int, label: str) -> None:
        painter.save()
        if len(self._pictures) > 1:
            painter.setPen(QColor(self.colours.text))
            painter.translate(0, self.panel(row, 0).center().y())
            painter.rotate(-90)
            room = round(self.panel(row, 0).height())
            lines = label.replace(" (", "\n(", 1).splitlines()
            elided, middle = painter.fontMetrics().elidedText, Qt.TextElideMode.ElideMiddle
            text = "\n".join(elided(line, middle, room) for line in lines)
            box = QRectF(-room / 2, 0, room, LABEL)
            painter.drawText(box, Align.AlignHCenter | Align.AlignBottom, text)
        elif label:  # a flicker's label must be legible from the corner of the eye
            font = painter.font()
            font.setPixelSize(TITLE)
            painter.setFont(font)
            _write_over_images(painter)
            painter.drawText(self.panel(0, len(self._bars) - 1), Align.AlignLeft, f" {label} ")
        painter.restore()

    def _paint_panel(self, painter: QPainter, shown: GridSlice, row: int, column: int) -> None:
        panel, picture = self.panel(row, column), self._pictures[row][column]
        painter.save()
        painter.fillRect(panel, Qt.GlobalColor.black)
        painter.setClipRect(panel)
        painter.setTransform(self.transform(panel))
        painter.drawImage(shown.underlay_extent, shown.underlay)
        if picture is not None:
            painter.drawImage(shown.extent, picture)
        for colour, lines in shown.outlines:
            painter.setPen(QPen(QColor(colour), 0))
            painter.drawLines(lines)
        painter.resetTransform()
        painter.setPen(Qt.GlobalColor.white)
        if self.crosshair is not None:
            centre = self.transform(panel).map(self.crosshair)
            for arm in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
                painter.drawLine(centre + arm * 3, centre + arm * 10)
        _write_over_images(painter)
        if shown.map_grid.columns[column].categories:
            _paint_legend(painter, panel, shown.map_grid.columns[column])
        elif picture is None:
            painter.drawText(panel, Align.AlignCenter, " not estimated ")
        elif np.isfinite(value := self.value(row, column)):
            painter.drawText(panel, Align.AlignRight | Align.AlignBottom, f" {number(value)} ")
        if not (row or column):
            middles = (Align.AlignHCenter,) * 2 + (Align.AlignVCenter,) * 2
            edges = Align.AlignTop, Align.AlignBottom, Align.AlignLeft, Align.AlignRight
            for letter, middle, edge in zip(shown.letters, middles, edges, strict=True):
                painter.drawText(panel, middle | edge, letter)
        painter.restore()


FLICKER_MS = 600
HINT = "{}Scroll to zoom, drag to pan, double-click to reset."


class MapGridPane(QWidget):
    """Shows one map grid, or flickers between several. The slice follows napari's sliders."""

    voxel_hovered = Signal(object)  # an (x, y, z) index, or None
    voxel_clicked = Signal(object)
    figure_requested = Signal(object, str)
    left = Signal()

    def __init__(self, viewer: Any, state: State, layers: ImageLayers) -> None:
        self._canvas = canvas_widget(viewer)
        super().__init__(self._canvas.parentWidget())
        self._viewer, self._state, self._layers = viewer, state, layers
        self.map_grids: Sequence[MapGrid] = []
        self._turn, self._framed, self._point = 0, -1, ()
        self.caption = plain_label()
        self.view = MapGridView(colours(viewer))
        self.view.hovered.connect(self._hover)
        self.view.clicked.connect(self._click)
        self.view.step_requested.connect(self._step)
        self.save_button = button("Save figure…", clicked=self.request_figure)
        self.close_button = button("Close", clicked=self.leave)
        header = controls.row(
            self.caption, self.save_button, self.close_button, stretch=self.caption
        )
        controls.column(self, header, self.view, margin=4).setStretch(1, 1)
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self._flicker = QTimer(self)
        self._flicker.setInterval(FLICKER_MS)
        self._flicker.timeout.connect(self.flip)
        self._canvas.installEventFilter(self)
        for event in (viewer.dims.events.point, viewer.dims.events.order, viewer.events.theme):
            event.connect(self._redraw)
        state.rois_changed.connect(self._redraw)
        self.hide()

    def present(self, map_grids: Sequence[MapGrid], caption: str = "") -> None:
        """Show `map_grids`; the zoom is kept if others were showing."""
        if not self.map_grids:
            self._point, self._framed = self._viewer.dims.point, -1
        self.map_grids, self._turn = map_grids, 0
        self.caption.setText(caption or HINT.format("Ctrl+" * self.view.wheel_pages))
        self._flicker.stop()
        if len(map_grids) > 1:
            self._flicker.start()
        paint_later(self._viewer)
        self.setGeometry(self._canvas.geometry())
        self.show()
        self.raise_()
        self._redraw()

    def leave(self) -> None:
        """Uncover the canvas, and go back to the slice that it showed."""
        if self.map_grids:
            self.close_grids()
            if len(self._point) == self._viewer.dims.ndim:
                self._viewer.dims.point = self._point

    def close_grids(self) -> None:
        self.map_grids, self.view.slice, self.view.crosshair = [], None, None
        self._flicker.stop()
        self.hide()
        self.left.emit()

    def flip(self) -> None:
        self._turn = (self._turn + 1) % len(self.map_grids)
        self._redraw()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.Move):
            self.setGeometry(watched.geometry())
        return False

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.leave()
        else:
            super().keyPressEvent(event)

    @property
    def _grid(self) -> DisplayGrid:
        return self._state.current.grid

    @property
    def _axes(self) -> tuple[int, int, int]:
        """The display axes across the slice, down the screen and along it."""
        dims = self._viewer.dims
        axis = dims.order[-3] - (dims.ndim - 3)
        axis = axis if axis >= 0 and dims.ndisplay == 2 else self._grid.slice_axis
        down, along = (other for other in range(3) if other != axis)
        return axis, down, along

    @property
    def _index(self) -> int:
        axis, grid = self._axes[0], self._grid
        index = round(self._viewer.dims.point[axis - 3] / grid.scale[axis])
        return int(np.clip(index, 0, grid.shape[axis] - 1))

    def _slices(self, volume: Array) -> Array:
        return np.moveaxis(self._grid.to_display(volume), self._axes[0], 0)

    def _redraw(self, event: object = None) -> None:
        if not self.map_grids or self._layers.underlay is None or self._viewer.dims.ndim < 3:
            return
        (axis, down, along), grid, index = self._axes, self._grid, self._index
        map_grid = self.map_grids[self._turn]
        planes = [
            [None if volume is None else self._slices(volume)[index] for volume in row]
            for row in map_grid.rows.values()
        ]
        pixel = grid.scale[along], grid.scale[down]
        extent = _rectangle((grid.shape[along], grid.shape[down]), pixel)
        outlines = []
        for roi, colour in zip(self._state.rois, roi_colours(self._state.rois), strict=True):
            ends = outline(self._slices(roi.mask)[index]) * pixel
            if len(ends):
                outlines.append((colour, [QLineF(*line) for line in ends.reshape(-1, 4).tolist()]))
        letters = LETTERS[down] + LETTERS[along]
        self.view.colours = colours(self._viewer)
        self.view.show_slice(
            GridSlice(map_grid, planes, extent, *self._underlay(), outlines, letters)
        )
        if self._framed != axis:
            self._framed = axis
            corners = map_grid.box(grid, axis) * pixel
            self.view.frame(QRectF(*(QPointF(*corner) for corner in corners.tolist())))

    def _underlay(self) -> tuple[QImage, QRectF]:
        layer, (axis, down, along) = self._layers.underlay, self._axes
        volume = layer.data[self._layers.volume] if layer.ndim == 4 else layer.data
        scale, origin = layer.scale[-3:], layer.translate[-3:]
        index = round((self._index * self._grid.scale[axis] - origin[axis]) / scale[axis])
        plane = np.moveaxis(volume, axis, 0)[np.clip(index, 0, volume.shape[axis] - 1)]
        extent = _rectangle(plane.shape[::-1], (scale[along], scale[down]))
        picture = coloured(plane.astype(np.float32), "gray", *layer.contrast_limits)
        return picture, extent.translated(origin[along], origin[down])

    def _voxel(self, point: QPointF) -> tuple[int, ...] | None:
        position = np.empty(3)
        across = self._index * self._grid.scale[self._axes[0]]
        position[list(self._axes)] = across, point.y(), point.x()
        return self._grid.voxel(position.tolist())

    def _hover(self, point: QPointF) -> None:
        self.voxel_hovered.emit(self._voxel(point))

    def _click(self, point: QPointF) -> None:
        self.voxel_clicked.emit(self._voxel(point))

    def _step(self, step: int) -> None:
        axis = self._axes[0]
        place = (self._index + step) * self._grid.scale[axis]
        self._viewer.dims.set_point(self._viewer.dims.ndim - 3 + axis, place)

    def request_figure(self) -> None:
        rows = {label: row for map_grid in self.map_grids for label, row in map_grid.rows.items()}
        map_grid, grid = MapGrid(self.map_grids[0].columns, rows), self._grid
        underlay = self._state.current.series.signal[..., self._layers.volume]
        rois = self._state.current.drawn
        index, axis = self._index, self._axes[0]

        def make() -> "Figure":
            from napari_voxelwise.reports.comparison.figures import grid_figure

            return grid_figure(map_grid, grid, underlay, rois, index, axis)

        self.figure_requested.emit(make, "maps")


def _rectangle(size: tuple[int, ...], pixel: tuple[float, float]) -> QRectF:
    """In mm, around an image of `size` pixels; both are (x, y)."""
    return QRectF(-pixel[0] / 2, -pixel[1] / 2, size[0] * pixel[0], size[1] * pixel[1])
