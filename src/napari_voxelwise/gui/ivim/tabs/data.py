"""The Data tab: the table of volumes, the anatomy, and what an export holds."""

from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QHeaderView,
    QLineEdit,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.ivim.tabs.b_values import BValueField
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import button, column, heading, plain_tooltip, row
from napari_voxelwise.ivim.export import Outputs

INCLUDE, B_VALUE = 0, 1
FORMATS = {
    "xlsx": "The ROI table as xlsx",
    "parametric_map": "DICOM Parametric Maps",
    "dicom_series": "DICOM MR series, for any PACS",
    "seg": "The ROIs as DICOM SEG",
}


class DataPanel(QWidget):
    refused = Signal(str)
    volume_requested = Signal(int)  # among those included
    anatomy_requested = Signal(object)
    export_requested = Signal()

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.table = QTableWidget(0, 4)
        self.table.setHorizontalHeaderLabels(["Use", "b (s/mm²)", "Signal", "Source"])
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(20)
        self.table.horizontalHeader().setSectionResizeMode(3, QHeaderView.ResizeMode.Stretch)
        for index, width in enumerate((56, 72, 60)):
            self.table.setColumnWidth(index, width)
        self.table.setWordWrap(False)
        self.table.setMinimumHeight(130)
        self.table.setToolTip(
            "Double-click a b-value to correct it; untick a volume to leave it out"
        )
        self.table.itemChanged.connect(self._edited)
        self.table.currentCellChanged.connect(self._selected)
        self.b_values = BValueField(state)
        self.b_values.given.connect(self.correct)
        self.anatomy_file_button = button(
            "Open file…", "A T2 or other image to draw on.", self._anatomy_file
        )
        self.anatomy_folder_button = button(
            "DICOM folder…", "A series or a study.", self._anatomy_folder
        )
        self.formats = {key: QCheckBox(text) for key, text in FORMATS.items()}
        self.bids = QLineEdit(placeholderText="BIDS prefix, such as sub-01_ses-1 (optional)")
        self.export_button = button("Export…", clicked=self.export_requested.emit)
        layout = column(
            self,
            heading("Volumes"),
            self.table,
            self.b_values,
            heading("Anatomy"),
            row(self.anatomy_file_button, self.anatomy_folder_button),
            heading("Export, beside NIfTI, CSV and JSON"),
            *self.formats.values(),
            row(self.bids, self.export_button, stretch=self.bids),
            margin=4,
        )
        layout.setStretchFactor(self.table, 1)
        state.series_changed.connect(self._show)
        state.opened.connect(self._forget_patient)
        self._forget_patient()
        self._show()

    @property
    def outputs(self) -> Outputs:
        chosen = {key: box.isChecked() for key, box in self.formats.items()}
        return Outputs(bids_prefix=self.bids.text().strip() or None, **chosen)

    def correct(self, b_values: Any = None, include: list[bool] | None = None) -> None:
        try:
            self._state.correct(self._state.current.scan.corrected(b_values, include))
        except (InputError, OSError) as error:
            self.refused.emit(explain(error))
            self._show()

    def _forget_patient(self) -> None:
        """A prefix names one patient, and DICOM output carries identity: choose them each time."""
        self.bids.clear()
        from_dicom = self._state.series is not None and self._state.series.dicom is not None
        why = "Carries the patient's identity" if from_dicom else "Needs a series read from DICOM"
        for key, box in self.formats.items():
            if key != "xlsx":
                box.setChecked(False)
                box.setEnabled(from_dicom)
                box.setToolTip(why)

    def _show(self) -> None:
        rows = self._state.exam.scan.table if self._state.exam else []
        self.table.blockSignals(True)
        self.table.setRowCount(len(rows))
        flag = Qt.ItemFlag
        extra_flags = {INCLUDE: flag.ItemIsUserCheckable, B_VALUE: flag.ItemIsEditable}
        for index, volume in enumerate(rows):
            source = "; ".join(filter(None, [volume.remark, volume.source]))
            texts = (str(volume.number), f"{volume.b_value:g}", f"{volume.mean_signal:.4g}", source)
            for place, text in enumerate(texts):
                if (item := self.table.item(index, place)) is None:
                    item = QTableWidgetItem()
                    usual = flag.ItemIsEnabled | flag.ItemIsSelectable
                    item.setFlags(usual | extra_flags.get(place, flag.NoItemFlags))
                    self.table.setItem(index, place, item)
                item.setText(text)
            self.table.item(index, 3).setToolTip(plain_tooltip(source))
            ticked = Qt.CheckState.Checked if volume.include else Qt.CheckState.Unchecked
            self.table.item(index, INCLUDE).setCheckState(ticked)
        self.table.blockSignals(False)
        self.b_values.count = len(rows)
        self.b_values.field.setText(" ".join(f"{volume.b_value:g}" for volume in rows))
        self.b_values.field.setCursorPosition(0)

    def _edited(self, item: QTableWidgetItem) -> None:
        scan = self._state.current.scan
        if item.column() == INCLUDE:
            include = list(scan.include)
            include[item.row()] = item.checkState() == Qt.CheckState.Checked
            self.correct(None, include)
        else:
            b_values = [repr(b_value) for b_value in scan.b_values]
            b_values[item.row()] = item.text().replace(",", ".")
            self.correct(" ".join(b_values))

    def _selected(self, index: int) -> None:
        include = self._state.exam.scan.include if self._state.exam else ()
        if 0 <= index < len(include) and include[index]:
            self.volume_requested.emit(sum(include[:index]))

    def _anatomy_file(self) -> None:
        if path := dialogs.open_file(self, "Open an anatomical image", "", self._state.folder):
            self.anatomy_requested.emit(path)

    def _anatomy_folder(self) -> None:
        if path := dialogs.open_folder(self, "Open an anatomical series", self._state.folder):
            self.anatomy_requested.emit(path)
