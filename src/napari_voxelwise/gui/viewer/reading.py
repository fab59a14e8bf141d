"""The viewer as on a radiologist's workstation: the wheel, the right button and slice numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPointF, QSignalBlocker, Qt
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtWidgets import QAbstractSpinBox, QSpinBox

from napari_voxelwise.gui.viewer import compat

NOTCH = 120  # Qt's units in one step of a wheel
DRAG = 300  # pixels that move the level by the window's width, or widen it e times
CLICK_PIXELS = 4


class ReadingMouse(QObject):
    """The wheel pages, Ctrl with the wheel zooms, and a right-drag sets the window.

    It takes these events before napari sees them, so none of napari's settings is changed.
    `image_at` gives the layer that is seen at a point of the canvas, or None.
    """

    def __init__(self, parent: QObject, viewer: Any, image_at: Callable[[QPointF], Any]) -> None:
        super().__init__(parent)
        self.enabled = False
        self._viewer, self._image_at = viewer, image_at
        self._turned = 0
        self._drag: tuple[Any, QPointF, tuple[float, float]] | None = None
        compat.canvas_widget(viewer).installEventFilter(self)

    def eventFilter(self, canvas: Any, event: Any) -> bool:
        if not (self.enabled and isinstance(event, QWheelEvent | QMouseEvent)):
            return False
        if isinstance(event, QWheelEvent):
            return self._wheel(event)
        right = event.button() == Qt.MouseButton.RightButton
        if right and event.type() == QEvent.Type.MouseButtonRelease:
            return self._release(canvas, event)
        if right and (layer := self._image_at(event.position())) is not None:
            self._drag = layer, event.position(), tuple(layer.contrast_limits)
        elif self._drag is not None:
            self._set_window(event.position())
        return self._drag is not None

    def _wheel(self, event: QWheelEvent) -> bool:
        dims, keys = self._viewer.dims, Qt.KeyboardModifier
        if dims.ndisplay != 2 or dims.ndim < 3:
            return False
        if event.modifiers() == keys.ControlModifier:
            where = event.position(), event.globalPosition(), event.pixelDelta(), event.angleDelta()
            how = event.buttons(), keys.NoModifier, event.phase(), event.inverted()
            compat.canvas_widget(self._viewer).wheelEvent(QWheelEvent(*where, *how))
        elif event.modifiers() == keys.NoModifier:
            self._turned -= event.angleDelta().y()
            steps, axis = int(self._turned / NOTCH), dims.order[-3]
            self._turned -= steps * NOTCH
            dims.last_used = axis
            dims.set_current_step(axis, dims.current_step[axis] + steps)
        return event.modifiers() in (keys.ControlModifier, keys.NoModifier)

    def _set_window(self, point: QPointF) -> None:
        """To the right widens it, and down raises its level."""
        assert self._drag is not None
        layer, start, (low, high) = self._drag
        moved = (point - start) / DRAG
        level, half = (low + high) / 2 + moved.y() * (high - low), (high - low) / 2
        half *= float(np.exp(moved.x()))
        layer.contrast_limits = level - half, level + half

    def _release(self, canvas: Any, event: QMouseEvent) -> bool:
        """A plain right-click still takes back a polygon's last corner."""
        drag, self._drag = self._drag, None
        if drag is None:
            return False
        drawing = getattr(self._viewer.layers.selection.active, "mode", "") == "polygon"
        if drawing and (event.position() - drag[1]).manhattanLength() < CLICK_PIXELS:
            drag[0].contrast_limits = drag[2]
            canvas.mousePressEvent(event)
            return False
        return True


class SliderNumbers(QObject):
    """Counts from 1 beside napari's sliders, as reports and scanners do. napari counts from 0."""

    def __init__(self, parent: QObject, viewer: Any) -> None:
        super().__init__(parent)
        self._viewer, self._wanted = viewer, False
        for name in ("point", "range", "ndim"):
            viewer.dims.events[name].connect(self._show, position="last")

    def set_visible(self, visible: bool) -> None:
        if visible != self._wanted:
            self._wanted = visible
            self._show()

    def _show(self) -> None:
        dims = self._viewer.dims
        for axis, (slider, own_labels) in enumerate(compat.sliders(self._viewer)[: dims.ndim]):
            box = slider.findChild(QSpinBox, "number", Qt.FindChildOption.FindDirectChildrenOnly)
            if box is None and self._wanted:
                box = QSpinBox(slider, objectName="number", keyboardTracking=False)
                box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
                box.setAlignment(Qt.AlignmentFlag.AlignRight)
                box.setStyleSheet("min-width: 72px; max-width: 72px; min-height: 0; padding: 0")
                box.valueChanged.connect(partial(self._typed, slider))
                slider.layout().addWidget(box)
            if box is not None:
                for each in (box, *own_labels):
                    each.setVisible((each is box) == self._wanted)
                with QSignalBlocker(box):
                    box.setRange(1, dims.nsteps[axis])
                    box.setSuffix(f" of {dims.nsteps[axis]}")
                    box.setValue(dims.current_step[axis] + 1)

    def _typed(self, slider: Any, number: int) -> None:
        self._viewer.dims.set_current_step(slider.axis, number - 1)
        compat.drop_target(self._viewer).setFocus()
