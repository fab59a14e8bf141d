"""The page on which the files of a new study are gathered."""

from pathlib import Path

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHBoxLayout,
    QHeaderView,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import plain_label, plain_tooltip
from napari_voxelwise.mrsi.loading import gather

COLUMNS = ("Spectra", "T2 (optional)", "Gland mask (optional)")
SPECTRA = "Spectroscopy (*.nii *.nii.gz *.rda *.RDA *.sdat *.SDAT *.ima *.IMA *.dcm);;All files (*)"
CHOOSE_FILE, CHOOSE_FOLDER, CLEAR = "Choose a file", "Choose a DICOM folder", "Use none"


class NewStudyPage(QWidget):
    create_requested = Signal(list)
    cancelled = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[Path | None]] = []
        self.table = QTableWidget(0, len(COLUMNS))
        self.table.setHorizontalHeaderLabels(COLUMNS)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.table.setWordWrap(False)
        self.table.cellClicked.connect(self._choose_companion)
        self.add_button = QPushButton("Add spectra…")
        self.folder_button = QPushButton("Add DICOM folder…")
        self.folder_button.setToolTip("One patient's spectra, where each repeat is a file")
        self.folder_button.clicked.connect(self._choose_folder)
        self.remove_button = QPushButton("Remove")
        self.cancel_button = QPushButton("Cancel")
        self.create_button = QPushButton("Create study…")
        self.add_button.clicked.connect(self._choose_spectra)
        self.remove_button.clicked.connect(self._remove)
        self.cancel_button.clicked.connect(self.cancelled)
        self.create_button.clicked.connect(self._create)
        buttons = QHBoxLayout()
        for button in (self.add_button, self.folder_button, self.remove_button):
            buttons.addWidget(button)
        buttons.addStretch()
        buttons.addWidget(self.cancel_button)
        buttons.addWidget(self.create_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            plain_label(
                "One row for each patient. The study will hold them under pseudonyms, without "
                "these file names. Click a cell to choose a T2 image or a gland mask."
            )
        )
        layout.addWidget(self.table, 1)
        layout.addLayout(buttons)
        self._fill()

    def add(self, paths: list[Path]) -> None:
        known = {row[0] for row in self.rows}
        self.rows += [list(row) for row in gather(paths) if row[0] not in known]
        self._fill()

    def clear(self) -> None:
        self.rows = []
        self._fill()

    def _choose_spectra(self) -> None:
        self.add(dialogs.open_files(self, "Spectroscopy files, one for each patient", SPECTRA))

    def _choose_folder(self) -> None:
        if folder := dialogs.open_folder(self, "A folder with one patient's spectra"):
            self.add([folder])

    def _choose_companion(self, row: int, column: int) -> None:
        spectra, present = self.rows[row][0], self.rows[row][column]
        if column == 0 or spectra is None:
            return
        title = f"{'T2 image' if column == 1 else 'Gland mask'} for {spectra.name}"
        answers = [CHOOSE_FILE] + [CHOOSE_FOLDER] * (column == 1) + [CLEAR] * bool(present)
        answer = dialogs.ask(self, title, answers) if len(answers) > 1 else CHOOSE_FILE
        if answer == CHOOSE_FILE:
            present = dialogs.open_file(self, title, start=spectra.parent) or present
        elif answer == CHOOSE_FOLDER:
            present = dialogs.open_folder(self, title, spectra.parent) or present
        self.rows[row][column] = None if answer == CLEAR else present
        self._fill()

    def _remove(self) -> None:
        chosen = {index.row() for index in self.table.selectedIndexes()}
        self.rows = [row for number, row in enumerate(self.rows) if number not in chosen]
        self._fill()

    def _create(self) -> None:
        self.create_requested.emit([tuple(row) for row in self.rows])

    def _fill(self) -> None:
        self.table.setRowCount(len(self.rows))
        for row, paths in enumerate(self.rows):
            for column, path in enumerate(paths):
                cell = QTableWidgetItem(
                    str(Path(path.parent.name, path.name)) if path else "Choose…"
                )
                cell.setToolTip(plain_tooltip(str(path)) if path else "")
                self.table.setItem(row, column, cell)
        for button in (self.remove_button, self.create_button):
            button.setEnabled(bool(self.rows))
