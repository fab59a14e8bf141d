"""The Fit tab's first and third steps, and the row of maps that is in reach from every tab."""

from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QLabel,
    QMenu,
    QWidget,
)

from napari_voxelwise import geometry, ivim
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.ivim.tabs.b_values import BValueField
from napari_voxelwise.gui.ivim.tabs.rois import add_layers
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
from napari_voxelwise.ivim.maps import MEASURES, method_label, parameters_of
from napari_voxelwise.ivim.opening import SAMPLES
from napari_voxelwise.reports import overlays

FILES = (
    "Images, b-values and saved work "
    "(*.nii *.nii.gz *.dcm *.ima *.nrrd *.nhdr *.par *.zip *bval* *.voxelwise);;All (*)"
)


class LoadPanel(QWidget):
    paths_requested = Signal(list)
    layer_requested = Signal(object)
    sample_requested = Signal(str)

    def __init__(self, viewer: Any, state: State) -> None:
        super().__init__()
        self._viewer, self._state = viewer, state
        self.file_button = button(
            "Open files…",
            "A series with b-values, masks and T2; or saved work.",
            self._open_file,
        )
        self.folder_button = button(
            "DICOM folder…", "One series, or a whole exported study.", self._open_folder
        )
        self.other_button = button("Other", "A sample, or a 4D layer that is already open.")
        self.other_menu = QMenu(self)
        self.other_menu.aboutToShow.connect(self._fill_menu)
        self.other_button.setMenu(self.other_menu)
        self.summary = plain_label()
        self.b_values = BValueField(state)
        self.b_values.hide()
        buttons = row(self.file_button, self.folder_button, self.other_button)
        column(self, heading("1  Load"), buttons, self.summary, self.b_values)
        state.series_changed.connect(self._describe)
        state.anatomy_changed.connect(self._describe)
        self._describe()

    def ask_for_b_values(self, asking: bool, count: int) -> None:
        self.b_values.setVisible(asking)
        if asking:
            self.b_values.suggest(count)
            self.b_values.field.setFocus()
        else:
            self.b_values.clear()

    def _open_file(self) -> None:
        if paths := dialogs.open_files(self, "Open a diffusion series", FILES, self._state.folder):
            self.paths_requested.emit(paths)

    def _open_folder(self) -> None:
        if path := dialogs.open_folder(self, "Open a DICOM folder", self._state.folder):
            self.paths_requested.emit([path])

    def _fill_menu(self) -> None:
        self.other_menu.clear()
        add_layers(self.other_menu, convert.series_layers(self._viewer), self.layer_requested)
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
        state.fits_changed.connect(self._show)
        state.active_roi_changed.connect(self._show)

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
        # On a small screen, the table needs this room.
        self.summary.setVisible(
            method.name != ivim.DEFAULT_METHOD or not (state.rois or state.maps)
        )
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
        for signal in (state.display_changed, state.choices_changed):
            signal.connect(self._show)
        self._show()

    def _map_chosen(self, name: str) -> None:
        self._state.show_overlay(name or None)

    def _fit_chosen(self) -> None:
        self._state.show_fit(self.fit.value)

    def _show(self) -> None:
        """Before any fit it is greyed out, so that the first map moves nothing."""
        state, maps = self._state, self._state.maps
        self.setVisible(state.exam is not None)
        self.setEnabled(maps is not None)
        coming = ivim.MODELS[state.request(state.method).model].parameters
        parameters = parameters_of([maps]) if maps else coming
        choices = {}
        for name in overlays.names(maps, state.parameter) if maps else coming:
            if (own := parameters.get(name)) is not None:
                choices[name] = own.label, f"Show or hide the {own.meaning}."
            elif name not in MEASURES:
                choices[name] = name, f"Show or hide the map of {name}."
        self.maps.offer(choices)
        self.maps.select(state.overlay if maps else None)
        fits = [(each.label, name) for name, each in state.fits.items()]
        self.fit.offer(fits, maps.name if maps else None)
        self.fit.setToolTip(
            plain_tooltip(f"The fit whose maps are shown: {self.fit.currentText()}")
        )
