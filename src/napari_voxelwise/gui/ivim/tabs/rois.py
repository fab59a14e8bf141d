"""The Fit tab's second step: the drawing tools and the list of ROIs."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QGridLayout, QListWidget, QListWidgetItem, QMenu, QSizePolicy, QWidget

from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.ivim.layers.mouse import TOOLS
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.drawing import BRUSH_SIZES
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import Choice, ComboBox, button, column, heading, row

SECOND_ROW = ("ellipse", "move", "brush", "erase")
LIST_PIXELS = 78  # four rows; it takes more where it needs them and the screen has room
MASKS = "Masks and saved work (*.nii *.nii.gz *.nrrd *.dcm *.voxelwise);;All (*)"


class RoiPanel(QWidget):
    reveal_requested = Signal(object)  # a mask (x, y, z)
    file_requested = Signal(object)
    layer_requested = Signal(object)

    def __init__(self, viewer: Any, state: State) -> None:
        super().__init__()
        self._viewer, self._state = viewer, state
        self.tools = Choice()
        for name, tool in TOOLS.items():
            self.tools.add(name, tool.text, f"{tool.tip} Key: {tool.key}")
        self.brush_size = ComboBox([(f"Width {size}", size) for size in BRUSH_SIZES], characters=7)
        self.brush_size.setToolTip("The width of the brush and the eraser, in voxels")
        self.list = QListWidget(toolTip="Double-click an ROI to rename it")
        self.list.setMinimumHeight(LIST_PIXELS)
        self.list.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setStyleSheet("QListView::item { padding: 0; margin: 0 }")
        self.list.currentRowChanged.connect(self._selected)
        self.list.itemChanged.connect(self._renamed)
        self.new_button = button("New ROI", "Start another ROI. Key: N", state.new_roi)
        self.undo_button = button("Undo", "Take back the last change to any ROI.", state.undo)
        self.edit_button = button("Edit", "Copy, fill between slices, grow, subtract, and more.")
        self.edit_menu = QMenu(self)
        self.edit_button.setMenu(self.edit_menu)
        self.delete_button = button("Delete", "Delete the selected ROI.", self._delete)
        self.import_button = button("Import", "ROIs from a file, or from a Labels or Shapes layer.")
        self.import_menu = QMenu(self)
        self.import_menu.aboutToShow.connect(self._fill_menu)
        self.import_button.setMenu(self.import_menu)
        grid = QGridLayout()
        grid.setSpacing(3)
        grid.addWidget(self.list, 0, 0, 4, 1)
        grid.setRowStretch(3, 1)
        grid.addWidget(self.new_button, 0, 1, 1, 2)
        others = (self.undo_button, self.delete_button, self.import_button, self.edit_button)
        for index, each in enumerate(others):
            grid.addWidget(each, 1 + index // 2, 1 + index % 2)
        grid.setColumnStretch(0, 1)
        lower = row(*(self.tools.buttons[name] for name in SECOND_ROW), self.brush_size)
        upper = row(heading("2  Draw  "), self.tools, stretch=self.tools)
        column(self, upper, lower).addLayout(grid, 1)
        state.rois_changed.connect(self._show)
        state.active_roi_changed.connect(self._show)
        state.tool_changed.connect(self._show_tool)
        self._listed: list[tuple[str, str | None]] = []
        self._show()
        self._show_tool()
        self.tools.chosen.connect(state.take_tool)
        self.brush_size.currentIndexChanged.connect(self._brush_size_chosen)

    def showEvent(self, event: object) -> None:
        self._limit_height()

    def _limit_height(self) -> None:
        """What the list does not need goes to the table."""
        needed = self.list.count() * self.list.sizeHintForRow(0) + 6
        self.setMaximumHeight(self.minimumSizeHint().height() + max(needed - LIST_PIXELS, 0))

    def _show_tool(self) -> None:
        self.tools.select(self._state.tool)
        self.brush_size.select(self._state.brush_size)

    def _brush_size_chosen(self) -> None:
        self._state.take_tool(self._state.tool, self.brush_size.value)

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
            self._limit_height()
        self.list.setCurrentRow(rois.index(active) if active in rois else -1)
        self.list.blockSignals(False)
        self.delete_button.setEnabled(active is not None)

    def _selected(self, index: int) -> None:
        if index >= 0:
            self._state.select_roi((roi := self._state.rois[index]).key)
            if not self._state.tool:
                self.reveal_requested.emit(roi.mask)

    def _renamed(self, item: QListWidgetItem) -> None:
        self._listed = []
        self._state.edit_roi(self._state.rois[self.list.row(item)].key, name=item.text())

    def _delete(self) -> None:
        if (roi := self._state.active_roi) is not None:
            self._state.delete_rois(roi.key)

    def _fill_menu(self) -> None:
        self.import_menu.clear()
        self.import_menu.addAction("From files…", self._import)
        drawings = filter(convert.is_drawing, self._viewer.layers)
        add_layers(self.import_menu, drawings, self.layer_requested)

    def _import(self) -> None:
        for path in dialogs.open_files(self, "Import ROIs", MASKS, self._state.folder):
            self.file_requested.emit(path)


def add_layers(menu: QMenu, layers: Iterable[Any], signal: Any) -> None:
    for layer in layers:
        menu.addAction(f"Layer: {layer.name}".replace("&", "&&"), partial(signal.emit, layer))
