"""Step 3: the method, its settings, and the Fit button."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel, QWidget

from napari_voxelwise import ivim
from napari_voxelwise.gui.fitting.controls import Choice, button, column, combo, heading, row
from napari_voxelwise.gui.fitting.settings_form import SettingsForm
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.messages import plain_label, plain_tooltip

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
        self.method = combo()
        for index, method in enumerate(ivim.METHODS.values()):
            self.method.addItem(method.name)
            self.method.setItemData(
                index, plain_tooltip(method.summary), Qt.ItemDataRole.ToolTipRole
            )
        self.summary = plain_label()
        self.settings_button = button("Settings", "Show or hide this method's settings.")
        self.settings_button.setCheckable(True)
        self.engine = combo()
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
