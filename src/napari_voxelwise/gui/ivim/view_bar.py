"""The row of buttons above the canvas: what is shown, and in which plane."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.widgets.controls import Choice, ComboBox, button, column, row

PLANES = ("Axial", "Coronal", "Sagittal")  # by the display axis that crosses them
COMPUTED_B = (1400, 2000, 3000)  # s/mm²


class ViewBar(QWidget):
    figure_requested = Signal()

    def __init__(self, layers: ExamLayers) -> None:
        super().__init__()
        self._layers, self._state, self._dims = layers, layers.state, layers.viewer.dims
        self.panes_button = button(
            "Panes", "The anatomy, the high-b image and the map, side by side.", self._switch_panes
        )
        self.anatomy_button = button(
            "Anatomy", "Switch between the anatomy and the series.", self._switch_anatomy
        )
        for each in (self.panes_button, self.anatomy_button):
            each.setCheckable(True)
        computed = [(f"Computed b = {b_value}", b_value) for b_value in COMPUTED_B]
        self.b_value = ComboBox([("Acquired b", 0), *computed], characters=15)
        self.b_value.setToolTip("An image at a higher b-value, computed from each voxel's ADC")
        self.planes = Choice()
        for plane in PLANES:
            self.planes.add(plane, plane, f"Show {plane.lower()} slices, through the selected ROI.")
        space = QWidget()
        shown = self.panes_button, self.anatomy_button, self.b_value, self.planes
        column(self, row(*shown, space, stretch=space), margin=2)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.b_value.currentIndexChanged.connect(self._b_value_chosen)
        self.planes.chosen.connect(self._plane_chosen)
        layers.visibility_changed.connect(self._show)
        self._dims.events.order.connect(self._show)

    def _show(self) -> None:
        layers, state, dims = self._layers.group.layers, self._state, self._dims
        self.setVisible("series" in layers)
        self.panes_button.setChecked(state.panes)
        self.anatomy_button.setVisible("anatomy" in layers and not state.panes)
        self.anatomy_button.setChecked("anatomy" in layers and layers["anatomy"].visible)
        self.b_value.select(state.computed_b)
        axis = dims.order[-3] - (dims.ndim - 3) if dims.ndim >= 3 else -1
        self.planes.select(PLANES[axis] if axis >= 0 else None)
        self.planes.setVisible(state.exam is not None and state.exam.oriented)

    def _switch_panes(self) -> None:
        if wanted := self.panes_button.isChecked():
            self._layers.images.show_anatomy(True)
            self._layers.images.show_highest_b()
        self._state.view(panes=wanted)

    def _switch_anatomy(self) -> None:
        self._layers.images.show_anatomy(self.anatomy_button.isChecked())

    def _b_value_chosen(self) -> None:
        self._state.view(computed_b=self.b_value.value)
        self._layers.images.show_anatomy(self._state.panes)

    def _plane_chosen(self, plane: str) -> None:
        self._layers.images.show_plane(PLANES.index(plane))
