"""Sheets of maps laid over napari's canvas, which stays as it was underneath."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, Qt, QTimer, Signal
from qtpy.QtGui import QImage, QKeyEvent
from qtpy.QtWidgets import QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from napari_voxelwise.display import LETTERS, DisplayGrid
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.fitting.layers import SeriesLayers
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.review.sheet_view import Scene, SheetView, coloured
from napari_voxelwise.gui.theme import colours
from napari_voxelwise.reports.sheets import Sheet, outline, roi_colours

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FLICKER_MS = 600
HINT = "Scroll to zoom, drag to pan, double-click to reset."


class Stage(QWidget):
    """Shows one sheet, or flickers between several. The slice follows napari's sliders."""

    voxel_hovered = Signal(object)  # an (x, y, z) index, or None
    voxel_clicked = Signal(object)
    figure_requested = Signal(object, str)
    left = Signal()

    def __init__(self, viewer: Any, state: FittingState, layers: SeriesLayers) -> None:
        self._canvas = viewer.window._qt_viewer.canvas.native
        super().__init__(self._canvas.parentWidget())
        self._viewer, self._state, self._layers = viewer, state, layers
        self.sheets: Sequence[Sheet] = []
        self._turn, self._framed, self._point = 0, -1, ()
        self.caption = plain_label()
        self.view = SheetView(colours(viewer))
        self.view.hovered.connect(self._hover)
        self.view.clicked.connect(self._click)
        self.view.step_requested.connect(self._step)
        self.save_button, self.close_button = QPushButton("Save figure…"), QPushButton("Close")
        self.save_button.clicked.connect(self._request_figure)
        self.close_button.clicked.connect(self.leave)
        header = QHBoxLayout()
        header.addWidget(self.caption, 1)
        header.addWidget(self.save_button)
        header.addWidget(self.close_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.addLayout(header)
        layout.addWidget(self.view, 1)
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

    def present(self, sheets: Sequence[Sheet], caption: str = "") -> None:
        """Show `sheets`; the zoom is kept if others were showing."""
        if not self.sheets:
            self._point, self._framed = self._viewer.dims.point, -1
        self.sheets, self._turn = sheets, 0
        self.caption.setText(caption or HINT)
        self._flicker.stop()
        if len(sheets) > 1:
            self._flicker.start()
        self.setGeometry(self._canvas.geometry())
        self.show()
        self.raise_()
        self._redraw()

    def leave(self) -> None:
        """Uncover the canvas, and go back to the slice that it showed."""
        if self.sheets:
            self.close_sheets()
            if len(self._point) == self._viewer.dims.ndim:
                self._viewer.dims.point = self._point

    def close_sheets(self) -> None:
        self.sheets, self.view.scene, self.view.crosshair = [], None, None
        self._flicker.stop()
        self.hide()
        self.left.emit()

    def flip(self) -> None:
        self._turn = (self._turn + 1) % len(self.sheets)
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
        assert self._state.grid is not None
        return self._state.grid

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
        if not self.sheets or self._layers.underlay is None or self._viewer.dims.ndim < 3:
            return
        (axis, down, along), grid, index = self._axes, self._grid, self._index
        sheet = self.sheets[self._turn]
        planes = [
            [None if volume is None else self._slices(volume)[index] for volume in row]
            for row in sheet.rows.values()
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
        self.view.show_scene(Scene(sheet, planes, extent, *self._underlay(), outlines, letters))
        if self._framed != axis:
            self._framed = axis
            corners = sheet.box(grid, axis) * pixel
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

    def _request_figure(self) -> None:
        assert self._state.series is not None
        rows = {label: row for sheet in self.sheets for label, row in sheet.rows.items()}
        sheet, grid = Sheet(self.sheets[0].columns, rows), self._grid
        underlay = self._state.series.signal[..., self._layers.volume]
        rois = self._state.roi_copies()
        index, axis = self._index, self._axes[0]

        def make() -> "Figure":
            from napari_voxelwise.reports.figures import sheet_figure

            return sheet_figure(sheet, grid, underlay, rois, index, axis)

        self.figure_requested.emit(make, "maps")


def _rectangle(size: tuple[int, ...], pixel: tuple[float, float]) -> QRectF:
    """In mm, around an image of `size` pixels; both are (x, y)."""
    return QRectF(-pixel[0] / 2, -pixel[1] / 2, size[0] * pixel[0], size[1] * pixel[1])
