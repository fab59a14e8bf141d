"""Step 1: the buttons that load a series, and the field for its b-values."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QMenu, QWidget

from napari_voxelwise import geometry
from napari_voxelwise.gui import dialogs
from napari_voxelwise.gui.fitting import user_layers
from napari_voxelwise.gui.fitting.contributions import SAMPLES
from napari_voxelwise.gui.fitting.controls import button, column, heading, row
from napari_voxelwise.gui.fitting.state import FittingState
from napari_voxelwise.gui.messages import plain_label, plain_tooltip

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
        for layer in user_layers.series_layers(self._viewer):
            if self._state.series is None or not user_layers.placement_of(layer):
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
