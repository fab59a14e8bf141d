"""Linked panes on napari's grid, each with its title, and one cursor in all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPoint, QRect, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSizePolicy, QWidget

from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.gui.viewer.layers import Key, LayerGroup

GAP, ARM = 2, 10  # pixels; an arm is the cursor's


class Pane(NamedTuple):
    """`keys` are those of its layers in the group. They need not have been added yet."""

    name: str
    title: str
    keys: tuple[Key, ...]


class Panes(QObject):
    """A row of panes. A layer that belongs to none is shown in the pane named `home`.

    The camera and the sliders are shared, and the selected layer gets the mouse in every pane.
    """

    entered = Signal(str)  # the name of the pane that the mouse has come into
    closed = Signal()  # with napari's own grid button

    def __init__(self, group: LayerGroup) -> None:
        super().__init__(group)
        self._group, self._viewer = group, group.viewer
        self._canvas = compat.canvas_widget(self._viewer)
        self.shown: list[Pane] = []
        self.titles: list[str] = []
        self._covered = self._pointing = False
        self.home = self._hovered = ""
        self._usual: dict[str, Any] = {}
        self._titles = QWidget(visible=False)
        QHBoxLayout(self._titles).setContentsMargins(0, 0, 0, 0)
        compat.put_above_canvas(self._viewer, self._titles)
        self._marks: list[tuple[QLabel, _Cross]] = []
        self._viewer.cursor.events.position.connect(self._follow_mouse)
        self._viewer.canvas.grid.events.enabled.connect(self._grid_switched)
        self._viewer.dims.events.order.connect(self._hide_cursor)
        self._canvas.installEventFilter(self)
        group.added.connect(self._added)

    @property
    def under_mouse(self) -> Pane | None:
        """During a drag, the pane in which it began. None in a single view."""
        place = self._viewer.cursor.viewbox
        return self.shown[place[1]] if place and place[1] < len(self.shown) else None

    @property
    def directions(self) -> Array:
        """1 or -1: whether the displayed axes run down the screen, and to the right."""
        ways = self._viewer.scene.camera.orientation2d
        return np.array([1 if str(way) in ("down", "right") else -1 for way in ways])

    def area(self, index: int) -> QRect:
        """Of a pane, or of the single view, in the canvas' pixels."""
        step = (self._canvas.width() + GAP) / max(len(self.shown), 1)
        return QRect(round(index * step), 0, round(step) - GAP, self._canvas.height())

    def arrange(self, panes: Sequence[Pane]) -> None:
        """One pane is a single view. As much of the image stays in sight as before."""
        before, grid = self.shown, self._viewer.canvas.grid
        zoom = self._fitting_zoom()
        self.shown = list(panes) if panes[1:] else []
        if [pane.keys for pane in before] != [pane.keys for pane in self.shown]:
            if not before:
                self._usual = {name: getattr(grid, name) for name in ("shape", "spacing", "stride")}
            # With a stride of 1, napari would destroy the colour bars of hidden layers.
            own = {"shape": (1, len(panes)), "spacing": GAP, "stride": 2}
            options = own if self.shown else self._usual
            compat.set_grid(self._viewer, self._index if self.shown else None, len(panes), options)
            self._viewer.scene.camera.zoom *= self._fitting_zoom() / zoom
            self._hide_cursor()
        self._show_titles([pane.title.replace("\n", ";  ") for pane in panes])

    def set_covered(self, covered: bool) -> None:
        """While something else lies over the canvas, the titles would mislead."""
        self._covered = covered
        self._titles.setVisible(bool(self.titles) and not covered)

    def move_home(self, name: str) -> None:
        if name != self.home:
            self.home = name
            compat.update_scene(self._viewer)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._hide_cursor()
        elif event.type() in (QEvent.Type.MouseMove, QEvent.Type.MouseButtonPress):
            self._pointing = True
        return False

    def _fitting_zoom(self) -> float:
        dims, area = self._viewer.dims, self.area(0)
        sides = [dims.range[axis].stop - dims.range[axis].start for axis in dims.displayed[-2:]]
        return float(np.min(np.maximum([area.height(), area.width()], 1) / np.maximum(sides, 1)))

    def _index(self, layer: Any) -> int:
        key, places = self._group.key_of(layer), list(enumerate(self.shown))
        home = next((at for at, pane in places if pane.name == self.home), 0)
        return next((at for at, pane in places if key in pane.keys), home)

    def _added(self, key: Key) -> None:
        """napari placed the layer before the group knew its key."""
        if any(key in pane.keys for pane in self.shown):
            compat.update_scene(self._viewer)

    def _grid_switched(self) -> None:
        if self.shown and not self._viewer.canvas.grid.enabled:
            self.closed.emit()

    def _show_titles(self, texts: list[str]) -> None:
        """A single view has its title there too, so that the canvas keeps its size."""
        if texts == self.titles:
            return
        before, self.titles = self.titles, texts
        while len(self._marks) < len(texts):
            title = QLabel(alignment=Qt.AlignmentFlag.AlignCenter, wordWrap=True)
            title.setTextFormat(Qt.TextFormat.PlainText)
            title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
            self._titles.layout().addWidget(title, 1)
            # Room for a second line, or the image would jump when a stroke adds a map's title.
            title.ensurePolished()
            title.setText("\n")
            title.setMinimumHeight(title.heightForWidth(100))
            self._marks.append((title, _Cross(self._canvas)))
        for index, (title, _) in enumerate(self._marks):
            title.setText(texts[index] if index < len(texts) else "")
        if len(texts) != len(before):
            with compat.one_layout(self._viewer):
                for index, (title, _) in enumerate(self._marks):
                    title.setVisible(index < len(texts))
                self.set_covered(self._covered)

    def _follow_mouse(self) -> None:
        if not self._pointing or (pane := self.under_mouse) is None:
            return
        camera, dims = self._viewer.scene.camera, self._viewer.dims
        offset = np.take(self._viewer.cursor.position, dims.displayed[-2:]) - camera.center[-2:]
        down, along = map(round, offset * self.directions * camera.zoom)
        for index, each in enumerate(self.shown):
            area, cross = self.area(index), self._marks[index][1]
            point = area.center() + QPoint(along, down)
            cross.move(point - QPoint(ARM, ARM))
            cross.setVisible(each is not pane and area.contains(point) and dims.ndisplay == 2)
        if pane.name != self._hovered:
            self._hovered = pane.name
            self.entered.emit(pane.name)

    def _hide_cursor(self) -> None:
        self._hovered, self._pointing = "", False  # napari also moves its cursor with the sliders
        for _, cross in self._marks:
            cross.hide()


class _Cross(QWidget):
    """Open in the middle, so that the voxel stays in sight."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setFixedSize(2 * ARM + 1, 2 * ARM + 1)
        self.hide()

    def paintEvent(self, event: object) -> None:
        painter, centre = QPainter(self), QPoint(ARM, ARM)
        for colour, width in (("black", 3), ("#ffe000", 1)):
            painter.setPen(QPen(QColor(colour), width))
            for arm in (QPoint(1, 0), QPoint(-1, 0), QPoint(0, 1), QPoint(0, -1)):
                painter.drawLine(centre + arm * 4, centre + arm * (ARM - 1))
        painter.end()
