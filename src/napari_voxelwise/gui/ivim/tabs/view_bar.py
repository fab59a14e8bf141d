"""The row of buttons above the canvas: what is shown, in which plane, and its figure."""

from functools import partial

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QMenu, QSizePolicy, QWidget

from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.widgets.controls import Choice, ComboBox, button, column, row

PLANES = ("Axial", "Coronal", "Sagittal")  # by the display axis that crosses them
ARROWS = {"←": (0, -1), "→": (0, 1), "↑": (-1, 0), "↓": (1, 0)}
COMPUTED_B = (1400, 2000, 3000)  # s/mm²


class ViewBar(QWidget):
    figure_requested = Signal(bool)  # whether of the ROI's slices
    colour_series_requested = Signal()
    align_requested = Signal()
    nudge_requested = Signal(int, int)  # steps down the screen, and to the right
    reset_requested = Signal()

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
        self.align_button = button("Align", "Move the anatomy onto the series.", self._show)
        self.align_button.setCheckable(True)
        self.figure_button = button(
            "Save figure…",
            "This slice as it looks, as PNG or SVG.",
            partial(self.figure_requested.emit, False),
        )
        self.menu = QMenu(self)
        self.menu.addAction(
            "Save a figure of the ROI's slices…", partial(self.figure_requested.emit, True)
        )
        self.colour_action = self.menu.addAction("Save a colour DICOM series…")
        self.colour_action.triggered.connect(self.colour_series_requested)
        self.menu.addSeparator()
        self.mouse_action = self.menu.addAction("The wheel pages, a right-drag sets the window")
        self.mouse_action.setCheckable(True)
        self.mouse_action.setChecked(layers.mouse.enabled)
        self.mouse_action.toggled.connect(self._switch_mouse)
        more = button("More", "Other figures, and the mouse.")
        more.setMenu(self.menu)
        self.automatic_button = button(
            "Automatic", "Shift and turn the anatomy to match.", self.align_requested.emit
        )
        self.arrows = {
            arrow: button(arrow, "Hold it to go on.", partial(self.nudge_requested.emit, *steps))
            for arrow, steps in ARROWS.items()
        }
        for each in self.arrows.values():
            each.setAutoRepeat(True)
            each.setMinimumWidth(32)
        self.reset_button = button("Reset", "As it was scanned.", self.reset_requested.emit)
        moves = self.automatic_button, *self.arrows.values(), self.reset_button
        self._align_row = row(QLabel("Move the anatomy:"), *moves, gap := QWidget(), stretch=gap)
        shown = self.panes_button, self.anatomy_button, self.b_value, self.planes, self.align_button
        main = row(*shown, space := QWidget(), self.figure_button, more, stretch=space)
        column(self, main, self._align_row, margin=2)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.b_value.currentIndexChanged.connect(self._b_value_chosen)
        self.planes.chosen.connect(self._plane_chosen)
        layers.visibility_changed.connect(self._show)
        self._dims.events.order.connect(self._show)

    def _show(self) -> None:
        layers, state, dims = self._layers.group.layers, self._state, self._dims
        self.setVisible(self._layers.images.expected)
        self.setEnabled("series" in layers)
        self.panes_button.setChecked(state.panes)
        self.anatomy_button.setVisible("anatomy" in layers and not state.panes)
        self.anatomy_button.setChecked("anatomy" in layers and layers["anatomy"].visible)
        self.b_value.select(state.computed_b)
        axis = dims.order[-3] - (dims.ndim - 3) if dims.ndim >= 3 else -1
        self.planes.select(PLANES[axis] if axis >= 0 else None)
        self.align_button.setVisible("anatomy" in layers)
        self._align_row.setVisible("anatomy" in layers and self.align_button.isChecked())
        self.colour_action.setEnabled(bool(state.series and state.series.dicom))
        self.planes.setVisible(state.exam is not None and state.exam.oriented)

    def _switch_mouse(self, on: bool) -> None:
        self._layers.mouse.enabled = on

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
