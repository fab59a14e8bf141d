"""What a reader with anatomy has beside the spectrum."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QFormLayout, QHBoxLayout, QSlider, QWidget

from napari_voxelwise.formats.scores import describe
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.scoring.neighbours import NeighbourGrid
from napari_voxelwise.gui.scoring.pointer import BOX, PAINT, PAN
from napari_voxelwise.gui.scoring.state import ScoringState


class AnatomyPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.neighbours = NeighbourGrid()
        self.cases = QComboBox()
        self.place = plain_label()
        self.contrast = QSlider(Qt.Orientation.Horizontal)
        self.contrast.setRange(0, 100)
        self.contrast.setValue(100)
        self.contrast.setToolTip("Lower it until only the gland's outline shows, and no lesion")
        self.tool = QComboBox()
        self.tool.addItems([BOX, PAINT, PAN])
        self.tool.setToolTip(
            "The next score goes to the whole region. Shift adds to it, and Esc drops it."
        )
        self.consensus = QCheckBox("Read in consensus")
        self.consensus.setToolTip("Several people are giving these scores together")
        for control in (self.cases, self.contrast, self.tool, self.consensus):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        side = QWidget()
        side.setFixedWidth(self.fontMetrics().horizontalAdvance("x" * 32))
        form = QFormLayout(side)
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(3)
        form.addRow("Case", self.cases)
        form.addRow("T2 contrast", self.contrast)
        form.addRow("Dragging", self.tool)
        form.addRow(self.consensus)
        form.addRow(self.place)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.neighbours, 1)
        layout.addWidget(side)

    def show_place(self, state: ScoringState) -> None:
        """Say which voxel is shown and how it stands. While blinded, hold no such text at all."""
        item, reading = state.item, state.reading
        if state.case is None or state.study is None or item is None:
            self.cases.clear()
            self.place.clear()
            self.neighbours.show_cells({})
            return
        if not self.cases.count():
            self.cases.addItems(list(state.study.cases))
        self.cases.setCurrentText(item.case)
        if state.region is not None:
            self.place.setText(f"Selected voxels: {state.region.sum():,}")
        else:
            given = reading.given.get(item) if reading else None
            words = describe(given) if given else "not scored"
            self.place.setText(f"{item.x}, {item.y}, {item.z}: {words}")
