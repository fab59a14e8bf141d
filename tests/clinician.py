"""A user of the fitting widget: files to open, and a hand on the mouse."""

import warnings

import nibabel
import numpy as np
from qtpy.QtCore import QEvent, QMimeData, QPointF, QRectF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QMouseEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise.ivim import models

B_VALUES = (0, 20, 50, 100, 200, 500, 800)
SHAPE = (24, 20, 3)
# Stored towards the patient's right and front, so both are flipped on screen.
AFFINE = np.array([[2.0, 0, 0, -24], [0, 2, 0, -20], [0, 0, 5, 9], [0, 0, 0, 1]])


def true_d(shape=SHAPE):
    """It rises along every axis, so any flip shows."""
    x, y, z = np.indices(shape)
    return (0.6 + 0.04 * x + 0.02 * y + 0.1 * z) * 1e-3


def write_series(path, b_values=B_VALUES, affine=AFFINE, shape=SHAPE, s0=1000, listed=True):
    signal = models.signal(b_values, s0, true_d(shape), 0.15, 0.04).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(signal, affine), path)
    if listed:
        path.with_suffix(".bval").write_text(" ".join(map(str, b_values)))
    return path


def write_image(path, data, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(data, affine), path)
    return path


def box(x, y, z=slice(1, 2)):
    mask = np.zeros(SHAPE, np.uint8)
    mask[x, y, z] = 1
    return mask


def pick(menu, text):
    menu.aboutToShow.emit()
    next(action for action in menu.actions() if text in action.text()).trigger()


def drop(target, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    how = (
        Qt.DropAction.CopyAction,
        data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    with warnings.catch_warnings(action="ignore"):  # Qt 6.12 deprecates the only older form
        QApplication.sendEvent(target, QDragEnterEvent(QPointF(9, 9).toPoint(), *how))
    QApplication.sendEvent(target, QDropEvent(QPointF(9, 9), *how))


class Mouse:
    """Qt mouse events on napari's canvas, aimed at (x, y, z) voxels of the series."""

    def __init__(self, widget, qtbot):
        self._widget, self._qtbot = widget, qtbot
        self.pane, self.keys = 0, Qt.KeyboardModifier.NoModifier
        self._canvas = widget.viewer.window._qt_viewer.canvas.native

    def drag(self, first, *rest):
        self._send(QEvent.Type.MouseButtonPress, first)
        for voxel in rest:
            self._send(QEvent.Type.MouseMove, voxel)
        self._send(QEvent.Type.MouseButtonRelease, (first, *rest)[-1])

    def polygon(self, *corners):
        for corner in corners:
            self.drag(corner)
        self._send(QEvent.Type.MouseButtonDblClick, corners[-1])
        self._send(QEvent.Type.MouseButtonRelease, corners[-1])

    def _send(self, kind, voxel):
        viewer, button = self._widget.viewer, Qt.MouseButton
        world = np.array((0, *self._widget.state.exam.grid.position(voxel)))[
            list(viewer.dims.displayed)
        ]
        row, column = (world - viewer.scene.camera.center[1:]) * viewer.scene.camera.zoom
        area = QRectF(self._widget.layers.panes.grid.area(self.pane))
        point = area.center() + QPointF(column, row)
        changed = button.NoButton if kind == QEvent.Type.MouseMove else button.LeftButton
        held = button.NoButton if kind == QEvent.Type.MouseButtonRelease else button.LeftButton
        event = QMouseEvent(kind, point, point, changed, held, self.keys)
        QApplication.sendEvent(self._canvas, event)
        self._qtbot.wait(20)  # napari throttles moves
