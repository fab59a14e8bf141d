"""Small dialogs that change an ROI by a number, and show the result as it is typed."""

from collections.abc import Callable, Mapping

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFormLayout,
    QWidget,
)

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.controls import ComboBox, plain_label
from napari_voxelwise.ivim import outlining
from napari_voxelwise.ivim.exam import TrackedRoi

MOST_MILLIMETRES = 50


class Adjustment(QDialog):
    """Every preview starts from the ROI as it was, and all are one step to undo."""

    def __init__(self, parent: QWidget, state: State, roi: TrackedRoi, title: str) -> None:
        super().__init__(parent, windowTitle=title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._state, self._roi, self._gesture = state, roi, object()
        self._form, self.outcome = QFormLayout(self), plain_label()
        standard = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        state.opened.connect(self.reject)

    def reject(self) -> None:
        self._state.abandon(self._gesture)
        super().reject()

    def _open(self) -> None:
        """Over the dock, so that the ROI stays in sight."""
        self._form.addRow(self.outcome)
        self._form.addRow(self.buttons)
        dock = self.parentWidget().parentWidget()
        self.setMinimumWidth(dock.width() - 20)
        self.move(dock.mapToGlobal(QPoint(10, dock.height() // 3)))
        self.open()

    def _preview(self, mask: Array, remark: str = "") -> None:
        before, now = (np.count_nonzero(each) for each in (self._roi.mask, mask))
        self.outcome.setText(f"{now:,} voxels, from {before:,}. {remark}".strip())
        if now == before:
            self._state.abandon(self._gesture)
        else:
            self._state.edit_roi(self._roi.key, self._gesture, mask=mask)


class MarginDialog(Adjustment):
    def __init__(self, parent: QWidget, state: State, roi: TrackedRoi) -> None:
        super().__init__(parent, state, roi, "Grow or shrink")
        self._affine = state.current.series.affine
        self.millimetres = QDoubleSpinBox(decimals=1, suffix=" mm")
        self.millimetres.setRange(-MOST_MILLIMETRES, MOST_MILLIMETRES)
        self.in_plane = QCheckBox("Only within the acquired slices")
        self._form.addRow("Margin (negative to shrink)", self.millimetres)
        self._form.addRow(self.in_plane)
        self.millimetres.valueChanged.connect(self._update)
        self.in_plane.toggled.connect(self._update)
        self._update()
        self._open()
        self.millimetres.selectAll()

    def _update(self) -> None:
        margin, in_plane = self.millimetres.value(), self.in_plane.isChecked()
        size = " × ".join(f"{mm:.3g}" for mm in geometry.voxel_size(self._affine))
        mask = outlining.with_margin(self._roi.mask, self._affine, margin, in_plane)
        self._preview(mask, f"A voxel is {size} mm.")


class RangeDialog(Adjustment):
    """`sources` give, by title, the values within `box` in the unit that the title states."""

    def __init__(
        self,
        parent: QWidget,
        state: State,
        roi: TrackedRoi,
        sources: Mapping[str, Callable[[], Array]],
        box: tuple[slice, ...],
    ) -> None:
        super().__init__(parent, state, roi, "Keep a range of values")
        self._box, self.source = box, ComboBox(sources.items(), characters=24)
        self.low, self.high = (QDoubleSpinBox(decimals=3, minimum=-1e9, maximum=1e9) for _ in "lh")
        for label, field in (("Map", self.source), ("From", self.low), ("To", self.high)):
            self._form.addRow(label, field)
        self.source.currentIndexChanged.connect(self._span_all)
        for field in (self.low, self.high):
            field.valueChanged.connect(self._update)
        self._span_all()
        self._open()

    def _span_all(self) -> None:
        values = self.source.value()[self._roi.mask[self._box]]
        values = values[np.isfinite(values)].astype(float)
        low, high = (values.min(), values.max()) if values.size else (0, 0)
        for field, value in ((self.low, np.floor(1e3 * low)), (self.high, np.ceil(1e3 * high))):
            field.blockSignals(True)
            field.setSingleStep(10 ** np.floor(np.log10(max(high - low, 0.01) / 10)))
            field.setValue(value / 1e3)
            field.blockSignals(False)
        self._update()

    def _update(self) -> None:
        values, own = self.source.value(), self._roi.mask[self._box]
        mask = np.zeros_like(self._roi.mask)
        mask[self._box] = outlining.within_range(own, values, self.low.value(), self.high.value())
        missing = np.count_nonzero(own & np.isnan(values))
        self._preview(mask, f"{missing:,} have no value in this map, and go." * bool(missing))
