"""A method's settings as a form, made from its settings dataclass."""

import math
from collections.abc import Collection
from dataclasses import Field, fields, replace
from typing import Any

from magicgui.widgets import create_widget
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.widgets.controls import button, plain_label, plain_tooltip, without_wheel
from napari_voxelwise.ivim.setting import applies


class SettingsForm(QWidget):
    changed = Signal(object)
    refused = Signal(str)

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.inputs: dict[str, Any] = {}
        self._labels: dict[str, QWidget] = {}
        self._fields = {item.name: item for item in fields(settings)}
        layout = QGridLayout(self)
        layout.setColumnStretch(0, 1)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for line, (name, item) in enumerate(self._fields.items()):
            made = self.inputs[name] = _input(item)
            made.native.setObjectName(name)
            made.native.setToolTip(plain_tooltip(item.metadata["help"]))
            if isinstance(item.default, bool):
                made.text = item.metadata["label"]
                made.native.clicked.connect(self._edited)
                layout.addWidget(made.native, line, 0, 1, 2)
            else:
                made.native.valueChanged.connect(self._edited)
                unit = item.metadata["unit"]
                label = plain_label(item.metadata["label"] + (f" ({unit})" if unit else ""))
                self._labels[name] = label
                layout.addWidget(label, line, 0)
                layout.addWidget(without_wheel(made.native), line, 1)
        self.reset_button = button("Restore defaults")
        self.reset_button.clicked.connect(self._reset)
        layout.addWidget(self.reset_button, len(self._fields), 1)
        self.show_settings(settings)

    def show_settings(self, settings: Any) -> None:
        self._settings = settings
        for name, made in self.inputs.items():
            value = getattr(settings, name)
            made.native.blockSignals(True)
            made.value = (
                value if isinstance(value, int) else value * self._fields[name].metadata["scale"]
            )
            made.native.blockSignals(False)

    def show_applicable(self, engine: str, parameters: Collection[str]) -> None:
        """Hide the settings that do nothing on this engine, or for a model of these parameters."""
        for name, item in self._fields.items():
            shown = applies(item, engine, parameters)
            for widget in filter(None, (self._labels.get(name), self.inputs[name].native)):
                widget.setVisible(shown)

    def _edited(self) -> None:
        """Only the edited field is read back, so that rounding leaves the others as they are."""
        name = self.sender().objectName()
        value, described = self.inputs[name].value, self._fields[name].metadata
        if isinstance(value, float):
            value = float(f"{value / described['scale']:.12g}")
        try:
            self.changed.emit(replace(self._settings, **{name: value}))
        except InputError as error:
            self.show_settings(self._settings)
            self.refused.emit(str(error))

    def _reset(self) -> None:
        self.changed.emit(type(self._settings)())


def _input(item: Field[Any]) -> Any:
    default: Any = item.default
    if isinstance(default, bool):
        return create_widget(default)
    scale = item.metadata["scale"] if isinstance(default, float) else 1
    low, high = item.metadata["minimum"] * scale, item.metadata["maximum"] * scale
    if isinstance(default, int):
        made = create_widget(default, options={"min": int(low), "max": int(high)})
    else:
        made = create_widget(0.0)
        smallest = min(abs(value) for value in (default * scale, low, 1) if value)
        made.native.setDecimals(1 - math.floor(math.log10(smallest)))
        made.native.setRange(low, high)
    made.native.setKeyboardTracking(False)
    return made
