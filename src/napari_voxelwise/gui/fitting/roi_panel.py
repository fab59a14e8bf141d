"""Step 2: the drawing tools and the list of ROIs."""

from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QGridLayout, QListWidget, QListWidgetItem, QMenu, QWidget

from napari_voxelwise.gui import dialogs
from napari_voxelwise.gui.fitting import user_layers
from napari_voxelwise.gui.fitting.controls import Choice, button, column, combo, heading, row
from napari_voxelwise.gui.fitting.state import FittingState

TOOLS = {
    "": ("Pan", "Drag to move the image. Holding Space does so with any tool."),
    "brush": ("Brush", "Drag to paint. Change slice and go on to add to the same ROI."),
    "polygon": ("Polygon", "Click each corner, and double-click the last."),
    "ellipse": ("Ellipse", "Drag from corner to corner."),
    "erase": ("Erase", "Drag to take voxels out of the selected ROI."),
}
MASKS = "Masks (*.nii *.nii.gz *.nrrd *.dcm);;All (*)"


class RoiPanel(QWidget):
    new_requested = Signal()
    undo_requested = Signal()
    select_requested = Signal(object)
    delete_requested = Signal(object)
    rename_requested = Signal(object, str)
    colour_requested = Signal(object, str)
    file_requested = Signal(object)
    layer_requested = Signal(object)

    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._viewer, self._state = viewer, state
        self.tools = Choice()
        for key, (text, tip) in TOOLS.items():
            self.tools.add(key, text, tip)
        self.brush_size = combo(characters=2)
        self.brush_size.addItems(["1", "3", "5", "7", "11", "15", "25"])
        self.brush_size.setCurrentText("5")
        self.brush_size.setToolTip("The width of the brush and the eraser, in voxels")
        self.tools.select("")
        self.list = QListWidget(toolTip="Double-click an ROI to rename it")
        self.list.setFixedHeight(78)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setStyleSheet("QListView::item { padding: 0; margin: 0 }")
        self.list.currentRowChanged.connect(self._selected)
        self.list.itemChanged.connect(self._renamed)
        self.new_button = button(
            "New ROI", "Start another ROI. ROIs may overlap.", self.new_requested.emit
        )
        self.undo_button = button(
            "Undo", "Undo the last stroke or deletion.", self.undo_requested.emit
        )
        self.colour_button = button("Colour…", "Change the selected ROI's colour.", self._recolour)
        self.delete_button = button("Delete", "Delete the selected ROI.", self._delete)
        self.import_button = button("Import", "ROIs from a file, or from a Labels or Shapes layer.")
        self.import_menu = QMenu(self)
        self.import_menu.aboutToShow.connect(self._fill_menu)
        self.import_menu.triggered.connect(self._import)
        self.import_button.setMenu(self.import_menu)
        grid = QGridLayout()
        grid.setSpacing(3)
        grid.addWidget(self.list, 0, 0, 3, 1)
        grid.addWidget(self.new_button, 0, 1, 1, 2)
        others = (self.undo_button, self.delete_button, self.import_button, self.colour_button)
        for index, each in enumerate(others):
            grid.addWidget(each, 1 + index // 2, 1 + index % 2)
        grid.setColumnStretch(0, 1)
        tools = row(self.tools, self.brush_size, stretch=self.tools)
        column(self, heading("2  Draw"), tools).addLayout(grid)
        state.rois_changed.connect(self._show)
        state.active_roi_changed.connect(self._show)
        self._listed: list[tuple[str, str | None]] = []
        self._show()

    def _show(self) -> None:
        rois, active = self._state.rois, self._state.active_roi
        self.list.blockSignals(True)
        listed = [(roi.name, roi.colour) for roi in rois]
        if listed != self._listed:
            while self.list.count() > len(rois):
                self.list.takeItem(len(rois))
            for index, (name, colour) in enumerate(listed):
                item = self.list.item(index) or QListWidgetItem(self.list)
                swatch = QPixmap(12, 12)
                swatch.fill(QColor(colour))
                icon = QIcon(swatch)
                icon.addPixmap(swatch, QIcon.Mode.Selected)
                item.setIcon(icon)
                item.setText(name)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self._listed = listed
        self.list.setCurrentRow(rois.index(active) if active in rois else -1)
        self.list.blockSignals(False)
        for each in (self.colour_button, self.delete_button):
            each.setEnabled(active is not None)

    def _selected(self, index: int) -> None:
        if index >= 0:
            self.select_requested.emit(self._state.rois[index])

    def _renamed(self, item: QListWidgetItem) -> None:
        self._listed = []
        self.rename_requested.emit(self._state.rois[self.list.row(item)], item.text())

    def _delete(self) -> None:
        self.delete_requested.emit(self._state.active_roi)

    def _recolour(self) -> None:
        roi = self._state.active_roi
        if roi is not None and (colour := dialogs.pick_colour(self, "ROI colour", roi.colour)):
            self.colour_requested.emit(roi, colour)

    def _fill_menu(self) -> None:
        self.import_menu.clear()
        self.import_menu.addAction("From a file…")
        for layer in filter(user_layers.is_drawing, self._viewer.layers):
            self.import_menu.addAction(f"Layer: {layer.name}".replace("&", "&&")).setData(
                layer.name
            )

    def _import(self, action: Any) -> None:
        if action.data():
            self.layer_requested.emit(self._viewer.layers[action.data()])
        elif path := dialogs.open_file(self, "Import ROIs", MASKS, self._state.folder):
            self.file_requested.emit(path)
