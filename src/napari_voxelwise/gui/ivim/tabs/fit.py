"""The Fit tab's three steps, and the row of maps that is in reach from every tab."""

from collections.abc import Iterable
from functools import partial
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
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.drawing import BRUSH_SIZES, TOOLS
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
from napari_voxelwise.ivim.maps import MEASURES, method_label
from napari_voxelwise.ivim.opening import SAMPLES
from napari_voxelwise.reports import overlays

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

    def __init__(self, viewer: Any, state: State) -> None:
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
        self.other_button.setMenu(self.other_menu)
        self.summary = plain_label()
        self.b_values = BValueField()
        self.b_values.hide()
        buttons = row(self.file_button, self.folder_button, self.other_button)
        column(self, heading("1  Load"), buttons, self.summary, self.b_values)
        state.series_changed.connect(self._describe)
        state.anatomy_changed.connect(self._describe)
        self._describe()

    def ask_for_b_values(self, asking: bool) -> None:
        self.b_values.setVisible(asking)
        if asking:
            self.b_values.field.setFocus()
        else:
            self.b_values.field.clear()

    def _open_file(self) -> None:
        if path := dialogs.open_file(self, "Open a diffusion series", FILES, self._state.folder):
            self.paths_requested.emit([path])

    def _open_folder(self) -> None:
        if path := dialogs.open_folder(self, "Open a DICOM folder", self._state.folder):
            self.paths_requested.emit([path])

    def _fill_menu(self) -> None:
        self.other_menu.clear()
        _add_layers(self.other_menu, convert.series_layers(self._viewer), self.layer_requested)
        self.other_menu.addSeparator()
        for kind, title in SAMPLES.items():
            self.other_menu.addAction(f"Sample: {title}", partial(self.sample_requested.emit, kind))

    def _describe(self) -> None:
        series = self._state.series
        if series is None:
            self.summary.setText("Or drop a file or a folder on this window.")
            self.summary.setToolTip("")
            return
        b_values = np.unique(series.b_values)
        shape = " × ".join(map(str, series.shape))
        size = " × ".join(f"{mm:.3g}" for mm in geometry.voxel_size(series.affine))
        exam, date = self._state.current, series.metadata.date
        self.summary.setText(
            f"{date}, " * bool(date)
            + f"{exam.title}: {shape}, {len(b_values)} b-values ({b_values[0]:g}–{b_values[-1]:g})"
            + (f"\nAnatomy: {exam.anatomy_source.title}" if exam.anatomy_source else "")
        )
        listed = ", ".join(f"{b:g}" for b in b_values)
        self.summary.setToolTip(plain_tooltip(f"Voxels of {size} mm\nb = {listed} s/mm²"))


MASKS = "Masks (*.nii *.nii.gz *.nrrd *.dcm);;All (*)"


class RoiPanel(QWidget):
    reveal_requested = Signal(object)  # a mask (x, y, z)
    file_requested = Signal(object)
    layer_requested = Signal(object)

    def __init__(self, viewer: Any, state: State) -> None:
        super().__init__()
        self._viewer, self._state = viewer, state
        self.tools = Choice()
        for key, (text, tip) in TOOLS.items():
            self.tools.add(key, text, tip)
        self.brush_size = ComboBox([(str(size), size) for size in BRUSH_SIZES], characters=2)
        self.brush_size.setToolTip("The width of the brush and the eraser, in voxels")
        self.list = QListWidget(toolTip="Double-click an ROI to rename it")
        self.list.setFixedHeight(78)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setStyleSheet("QListView::item { padding: 0; margin: 0 }")
        self.list.currentRowChanged.connect(self._selected)
        self.list.itemChanged.connect(self._renamed)
        self.new_button = button("New ROI", "Start another ROI. ROIs may overlap.", state.new_roi)
        self.undo_button = button("Undo", "Take back the last change to any ROI.", state.undo)
        self.colour_button = button("Colour…", "Change the selected ROI's colour.", self._recolour)
        self.delete_button = button("Delete", "Delete the selected ROI.", self._delete)
        self.import_button = button("Import", "ROIs from a file, or from a Labels or Shapes layer.")
        self.import_menu = QMenu(self)
        self.import_menu.aboutToShow.connect(self._fill_menu)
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
        state.tool_changed.connect(self._show_tool)
        self._listed: list[tuple[str, str | None]] = []
        self._show()
        self._show_tool()
        self.tools.chosen.connect(state.take_tool)
        self.brush_size.currentIndexChanged.connect(self._brush_size_chosen)

    def _show_tool(self) -> None:
        self.tools.select(self._state.tool)
        self.brush_size.setCurrentText(str(self._state.brush_size))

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
        self.list.setCurrentRow(rois.index(active) if active in rois else -1)
        self.list.blockSignals(False)
        for each in (self.colour_button, self.delete_button):
            each.setEnabled(active is not None)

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

    def _recolour(self) -> None:
        roi = self._state.active_roi
        if roi is not None and (colour := dialogs.pick_colour(self, "ROI colour", roi.colour)):
            self._state.edit_roi(roi.key, colour=colour)

    def _fill_menu(self) -> None:
        self.import_menu.clear()
        self.import_menu.addAction("From a file…", self._import)
        drawings = filter(convert.is_drawing, self._viewer.layers)
        _add_layers(self.import_menu, drawings, self.layer_requested)

    def _import(self) -> None:
        if path := dialogs.open_file(self, "Import ROIs", MASKS, self._state.folder):
            self.file_requested.emit(path)


def _add_layers(menu: QMenu, layers: Iterable[Any], signal: Any) -> None:
    for layer in layers:
        menu.addAction(f"Layer: {layer.name}".replace("&", "&&"), partial(signal.emit, layer))


ENGINES = {"native": "Built-in", "stan": "Stan (reference, slow)"}
SCOPES = {
    "rois": ("ROIs", "Fit the voxels of every ROI."),
    "slice": ("This slice", "Fit the body in this slice of the acquired plane."),
    "volume": ("Volume", "Fit the body in every slice. Air is skipped."),
}


class FitPanel(QWidget):
    fit_requested = Signal()
    refused = Signal(str)

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.method = ComboBox((method_label(name), name) for name in ivim.METHODS)
        self.model = ComboBox()
        for index, method in enumerate(ivim.METHODS.values()):
            self.method.setItemData(
                index, plain_tooltip(method.summary), Qt.ItemDataRole.ToolTipRole
            )
        self.summary = plain_label()
        self.settings_button = button("Settings", "Show or hide this method's settings.")
        self.settings_button.setCheckable(True)
        self.engine = ComboBox((title, key) for key, title in ENGINES.items())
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
            row(self.method, self.model, self.settings_button, stretch=self.model),
            self.summary,
            row(self.scope, self.fit_button, stretch=self.scope),
            self._folded,
        )
        self._show()
        for name in ("method", "model", "engine"):
            getattr(self, name).setObjectName(name)
            getattr(self, name).currentIndexChanged.connect(self._chosen)
        self.scope.chosen.connect(self._scope_chosen)
        self.settings_button.toggled.connect(self._show)
        state.choices_changed.connect(self._show)
        state.series_changed.connect(self._show)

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
        model = ivim.MODELS[state.request(method.name).model]
        self.method.select(method.name)
        offered = state.models(method.name)
        self.model.offer([(ivim.MODELS[name].label, name) for name in offered], model.name)
        self.model.setToolTip(plain_tooltip(f"The signal model: {model.equation}"))
        self.engine.select(state.engine)
        self._engine_row.setVisible(len(method.engines) > 1)
        on_stan = state.engine == "stan" and "stan" in method.engines
        only = " IVIM only." * (method.served == ("ivim",))
        self.summary.setText(method.summary + only + " Runs in Stan." * on_stan)
        changed = state.settings[method.name] != method.settings()
        self.settings_button.setText("Settings (changed)" if changed else "Settings")
        self.scope.select(state.scope)
        if self.settings_button.isChecked():
            self.form.show_settings(state.settings[method.name])
            self.form.show_applicable(state.request(method.name).engine, model.parameters)
            for name, form in self._forms.items():
                form.setVisible(name == method.name)
        self._folded.setVisible(self.settings_button.isChecked())

    def _chosen(self) -> None:
        self._state.choose(**{self.sender().objectName(): self.sender().value})

    def _settings_chosen(self, settings: object) -> None:
        self._state.choose(settings=settings)

    def _scope_chosen(self, scope: Any) -> None:
        self._state.choose(scope=scope)


class MapBar(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.maps, self.fit = Choice(optional=True), ComboBox(characters=12)
        column(self, row(self.maps, self.fit, stretch=self.maps))
        self.maps.chosen.connect(self._map_chosen)
        self.fit.currentIndexChanged.connect(self._fit_chosen)
        state.display_changed.connect(self._show)
        self._show()

    def _map_chosen(self, name: str) -> None:
        self._state.show_overlay(name or None)

    def _fit_chosen(self) -> None:
        self._state.show_fit(self.fit.value)

    def _show(self) -> None:
        state, maps = self._state, self._state.maps
        self.setVisible(maps is not None)
        if maps is None:
            return
        choices = {}
        for name in overlays.names(maps, state.parameter):
            if name in maps.parameters:
                own = maps.parameter(name)
                choices[name] = own.label, f"Show or hide the {own.meaning}."
            elif name not in MEASURES:
                choices[name] = name, f"Show or hide the map of {name}."
        self.maps.offer(choices)
        self.maps.select(state.overlay)
        self.fit.offer([(each.label, name) for name, each in state.fits.items()], maps.name)
        self.fit.setToolTip(plain_tooltip(f"The fit whose maps are shown: {maps.label}"))
