"""Step 1: the buttons that load a series, and the field for its b-values."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QGridLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QWidget,
)

from napari_voxelwise import geometry, ivim
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.ivim.state import FittingState, shown_maps
from napari_voxelwise.gui.plugin import SAMPLES
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import (
    Choice,
    ComboBox,
    button,
    column,
    heading,
    plain_label,
    plain_tooltip,
    row,
)
from napari_voxelwise.gui.widgets.settings_form import SettingsForm
from napari_voxelwise.ivim.models import PARAMETERS

FILES = (
    "Images and saved work (*.nii *.nii.gz *.dcm *.ima *.nrrd *.nhdr *.par *.voxelwise);;All (*)"
)


class BValueField(QWidget):
    """b-values, typed or from a file."""

    given = Signal(object)  # text or a Path

    def __init__(self) -> None:
        super().__init__()
        self.field = QLineEdit()
        self.field.setPlaceholderText("b-values: 0 10 20 50 …")
        self.field.returnPressed.connect(self._typed)
        self.apply_button = button(
            "Apply", "Use the typed b-values, one for each volume.", self._typed
        )
        self.file_button = button("From file…", "Read the b-values from a file.", self._browse)
        column(self, row(self.field, self.apply_button, self.file_button, stretch=self.field))

    def _typed(self) -> None:
        self.given.emit(self.field.text())

    def _browse(self) -> None:
        if path := dialogs.open_file(
            self, "b-value file", "b-values (*bval* *.txt *.csv);;All (*)"
        ):
            self.given.emit(path)


class LoadPanel(QWidget):
    paths_requested = Signal(list)
    layer_requested = Signal(object)
    sample_requested = Signal(str)

    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._viewer, self._state = viewer, state
        self.file_button = button(
            "Open file…", "A NIfTI, NRRD, PAR or DICOM series, or saved work.", self._open_file
        )
        self.folder_button = button(
            "DICOM folder…", "One series, or a whole exported study.", self._open_folder
        )
        self.other_button = button("Other", "A sample, or a 4D layer that is already open.")
        self.other_menu = QMenu(self)
        self.other_menu.aboutToShow.connect(self._fill_menu)
        self.other_menu.triggered.connect(self._other)
        self.other_button.setMenu(self.other_menu)
        self.summary = plain_label()
        self.b_values = BValueField()
        self.b_values.hide()
        buttons = row(self.file_button, self.folder_button, self.other_button)
        column(self, heading("1  Load"), buttons, self.summary, self.b_values)
        state.series_changed.connect(self._describe)
        self._describe()

    def ask_for_b_values(self, asking: bool) -> None:
        self.b_values.setVisible(asking)
        if asking:
            self.b_values.field.setFocus()
        else:
            self.b_values.field.clear()

    def _open_file(self) -> None:
        if path := dialogs.open_file(self, "Open a diffusion series", FILES, self._start()):
            self.paths_requested.emit([path])

    def _open_folder(self) -> None:
        if path := dialogs.open_folder(self, "Open a DICOM folder", self._start()):
            self.paths_requested.emit([path])

    def _start(self) -> Path | None:
        return self._state.folder

    def _fill_menu(self) -> None:
        self.other_menu.clear()
        for layer in convert.series_layers(self._viewer):
            if self._state.series is None or not convert.placement_of(layer):
                self.other_menu.addAction(f"Layer: {layer.name}".replace("&", "&&")).setData(
                    layer.name
                )
        self.other_menu.addSeparator()
        for kind, title in SAMPLES.items():
            self.other_menu.addAction(f"Sample: {title}").setData(kind)

    def _other(self, action: Any) -> None:
        if action.text().startswith("Sample"):
            self.sample_requested.emit(action.data())
        else:
            self.layer_requested.emit(self._viewer.layers[action.data()])

    def _describe(self) -> None:
        series = self._state.series
        if series is None:
            self.summary.setText("Or drop a file or a folder on this window.")
            self.summary.setToolTip("")
            return
        b_values = np.unique(series.b_values)
        shape = " × ".join(map(str, series.shape))
        size = " × ".join(f"{mm:.3g}" for mm in geometry.voxel_size(series.affine))
        self.summary.setText(
            f"{self._state.title}: {shape}, {len(b_values)} b-values "
            f"({b_values[0]:g}–{b_values[-1]:g})"
        )
        listed = ", ".join(f"{b:g}" for b in b_values)
        self.summary.setToolTip(plain_tooltip(f"Voxels of {size} mm\nb = {listed} s/mm²"))


# Step 2: the drawing tools and the list of ROIs.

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
        self.brush_size = ComboBox(characters=2)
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
        for layer in filter(convert.is_drawing, self._viewer.layers):
            self.import_menu.addAction(f"Layer: {layer.name}".replace("&", "&&")).setData(
                layer.name
            )

    def _import(self, action: Any) -> None:
        if action.data():
            self.layer_requested.emit(self._viewer.layers[action.data()])
        elif path := dialogs.open_file(self, "Import ROIs", MASKS, self._state.folder):
            self.file_requested.emit(path)


# Step 3: the method, its settings, and the Fit button.

ENGINES = {"native": "Built-in", "stan": "Stan (reference, slow)"}
SCOPES = {
    "rois": ("ROIs", "Fit the voxels of every ROI."),
    "slice": ("This slice", "Fit the body in this slice of the acquired plane."),
    "volume": ("Volume", "Fit the body in every slice. Air is skipped."),
}


class FitPanel(QWidget):
    fit_requested = Signal()
    refused = Signal(str)

    def __init__(self, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self._scope_was_chosen = False
        self.method = ComboBox()
        for index, method in enumerate(ivim.METHODS.values()):
            self.method.addItem(method.name)
            self.method.setItemData(
                index, plain_tooltip(method.summary), Qt.ItemDataRole.ToolTipRole
            )
        self.summary = plain_label()
        self.settings_button = button("Settings", "Show or hide this method's settings.")
        self.settings_button.setCheckable(True)
        self.engine = ComboBox()
        for key, title in ENGINES.items():
            self.engine.addItem(title, key)
        self._engine_row = row(QLabel("Engine"), self.engine, stretch=self.engine)
        self._folded = QWidget()
        self._folded_layout = column(self._folded, self._engine_row)
        self._forms: dict[str, SettingsForm] = {}
        self.scope = Choice()
        for key, (text, tip) in SCOPES.items():
            self.scope.add(key, text, tip)
        self.fit_button = button("Fit", clicked=self.fit_requested.emit)
        self.fit_button.setStyleSheet(
            "QPushButton { font-weight: bold; min-width: 70px }"
            "QPushButton:enabled { background: #1f7a45; color: white }"
            "QPushButton:enabled:hover { background: #26924f }"
        )
        column(
            self,
            heading("3  Fit"),
            row(self.method, self.settings_button, stretch=self.method),
            self.summary,
            row(self.scope, self.fit_button, stretch=self.scope),
            self._folded,
        )
        self._show()
        self.method.currentTextChanged.connect(self._method_chosen)
        self.engine.currentIndexChanged.connect(self._engine_chosen)
        self.scope.chosen.connect(self._scope_chosen)
        self.settings_button.toggled.connect(self._show)
        state.choices_changed.connect(self._show)
        state.rois_changed.connect(self._suggest_scope)
        state.opened.connect(self._forget_scope)

    @property
    def form(self) -> SettingsForm:
        """The present method's form. Each is built when it is first unfolded."""
        method = self._state.method
        if method not in self._forms:
            form = self._forms[method] = SettingsForm(self._state.settings[method])
            form.changed.connect(self._settings_chosen)
            form.refused.connect(self.refused)
            self._folded_layout.addWidget(form)
        return self._forms[method]

    def _show(self) -> None:
        state, method = self._state, ivim.METHODS[self._state.method]
        self.method.setCurrentText(method.name)
        self.engine.setCurrentIndex(self.engine.findData(state.engine))
        self._engine_row.setVisible(len(method.engines) > 1)
        on_stan = state.engine == "stan" and "stan" in method.engines
        self.summary.setText(method.summary + (" Runs in Stan." if on_stan else ""))
        changed = state.settings[method.name] != method.settings()
        self.settings_button.setText("Settings (changed)" if changed else "Settings")
        self.scope.select(state.scope)
        if self.settings_button.isChecked():
            self.form.show_settings(state.settings[method.name])
            self.form.show_engine(state.engine)
            for name, form in self._forms.items():
                form.setVisible(name == method.name)
        self._folded.setVisible(self.settings_button.isChecked())

    def _method_chosen(self, name: str) -> None:
        if name != self._state.method:
            self._state.choose(method=name)

    def _engine_chosen(self) -> None:
        if self.engine.currentData() != self._state.engine:
            self._state.choose(engine=self.engine.currentData())

    def _settings_chosen(self, settings: object) -> None:
        self._state.choose(settings=settings)

    def _scope_chosen(self, scope: str) -> None:
        self._scope_was_chosen = True
        self._state.choose(scope=scope)  # type: ignore[arg-type]

    def _forget_scope(self) -> None:
        self._scope_was_chosen = False

    def _suggest_scope(self) -> None:
        """Until the user says otherwise, fit the ROIs if there are any, and else the slice."""
        state = self._state
        if not self._scope_was_chosen and (state.scope == "rois") != bool(state.rois):
            state.choose(scope="rois" if state.rois else "slice")


# The row that switches between maps, in reach from every tab.


class MapBar(QWidget):
    def __init__(self, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self.maps = Choice(optional=True)
        for name, parameter in PARAMETERS.items():
            self.maps.add(name, parameter.label, f"Show or hide the {parameter.meaning}.")
        self.fit = ComboBox()
        self.fit.setToolTip("The method whose maps are shown")
        column(self, row(self.maps, self.fit, stretch=self.maps))
        self.maps.chosen.connect(self._map_chosen)
        self.fit.textActivated.connect(state.show_method)
        state.display_changed.connect(self._show)
        self._show()

    def _map_chosen(self, name: str) -> None:
        self._state.show_overlay(name or None)

    def _show(self) -> None:
        state = self._state
        names = [] if state.maps is None else shown_maps(state.maps)
        for name in names:
            if name not in self.maps.buttons:
                self.maps.add(name, name, f"Show or hide the map of {name}.")
        for name, each in self.maps.buttons.items():
            each.setEnabled(name in names)
            each.setVisible(name in names or name in PARAMETERS)
        self.maps.select(state.overlay)
        self.fit.clear()
        self.fit.addItems(list(state.fits))
        self.fit.setCurrentText(state.shown_method or "")
        self.setVisible(state.maps is not None)
