"""Files that are not yet in a study: the list of them, and the one that is looked at."""

from collections import Counter
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QCheckBox,
    QHeaderView,
    QLabel,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.viewer.drawing import BRUSH_SIZES, TOOLS
from napari_voxelwise.gui.widgets.controls import (
    Choice,
    ComboBox,
    button,
    column,
    plain_label,
    plain_tooltip,
    row,
)
from napari_voxelwise.mrsi.display import TITLES, Overlay, describe_voxel, limits_of
from napari_voxelwise.mrsi.preview import drawings_folder

COLUMNS = ("Spectra", "T2", "Gland mask", "Check")
HINT = (
    "Add one spectroscopy file for each patient, and click a row to look at it. The T2 and the "
    "gland mask are optional. A study holds its cases under pseudonyms, without these file names."
)


class PreviewPage(QWidget):
    def __init__(self, state: ScoringState) -> None:
        super().__init__()
        self._state = state
        self.protocol, self.numbers, self.hint = plain_label(), plain_label(), plain_label(HINT)
        self.numbers.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.overlay = ComboBox()
        self.show_fit = QCheckBox("Show fit", checked=True)
        self.spectra = QCheckBox("Spectra on the image", checked=True)
        self.tools = Choice()
        self.tools.offer(TOOLS)
        self.brush_size = ComboBox([(str(size), size) for size in BRUSH_SIZES], characters=2)
        self.brush_size.setToolTip("The width of the brush and the eraser, in pixels")
        self.undo_button = button("Undo", "Take back the last stroke")
        self.fill_button = button("Fill", "Fill the slices between those that you have drawn")
        strokes = self.brush_size, self.fill_button, self.undo_button
        self.case = QWidget()
        column(
            self.case,
            self.protocol,
            row(QLabel("Map"), self.overlay, self.show_fit, self.spectra, stretch=self.overlay),
            self.numbers,
            row(QLabel("Gland"), self.tools, *strokes, stretch=self.tools),
        )
        table = self.table = QTableWidget(0, len(COLUMNS), wordWrap=False, minimumHeight=84)
        table.setHorizontalHeaderLabels(COLUMNS)
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        table.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.add_button = button("Add spectra…")
        self.folder_button = button("Add folder…", "One patient's spectra, as several DICOM files")
        self.remove_button, self.close_button = button("Remove"), button("Close")
        self.create_button = button("Create study…")
        self.add_cases_button = button("Add to study", "Add these cases to the study that is open")
        gap, adding = QWidget(), (self.add_button, self.folder_button, self.remove_button)
        ending = self.close_button, self.add_cases_button, self.create_button
        layout = column(self, self.case, self.hint, table, row(*adding, gap, *ending, stretch=gap))
        layout.setStretchFactor(table, 1)
        for control in (self.overlay, self.show_fit, self.spectra, self.brush_size):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for signal in (
            self.overlay.currentIndexChanged,
            self.show_fit.toggled,
            self.spectra.toggled,
        ):
            signal.connect(self._display)
        self.tools.chosen.connect(lambda tool: state.display(tool=tool))
        self.brush_size.activated.connect(lambda: state.display(brush_size=self.brush_size.value))
        state.drafts_changed.connect(self._list)
        state.case_changed.connect(self.show_case)
        state.item_changed.connect(self._show_voxel)
        state.display_changed.connect(self._show_voxel)
        self.brush_size.setCurrentIndex(BRUSH_SIZES.index(state.brush_size))
        self.show_case()

    def show_case(self) -> None:
        """Also once the fit has come."""
        preview = self._state.preview
        fitted = preview.fitted if preview and preview.prostate else None
        self.case.setVisible(preview is not None)
        self.hint.setVisible(preview is None)
        offered = [(title, name) for name, title in TITLES.items() if fitted and name in fitted]
        self.overlay.offer([("None", None), *offered])
        for control in (self.overlay, self.show_fit):
            control.setEnabled(fitted is not None)
        self._display()
        self._list()

    def _display(self) -> None:
        if (preview := self._state.preview) is None:
            return
        fitted, name, overlay = preview.fitted, self.overlay.value, None
        if fitted and name:
            overlay = Overlay(TITLES[name], fitted[name], limits_of(name, fitted[name]))
        fit = fitted.record if fitted and preview.prostate and self.show_fit.isChecked() else None
        self._state.display(overlay=overlay, fit=fit, spectra_on_image=self.spectra.isChecked())
        self._show_voxel()

    def _show_voxel(self) -> None:
        preview, item, text = self._state.preview, self._state.item, ""
        if preview and item and not preview.prostate:
            text = f"Voxel {item.voxel}."
        elif preview and item and preview.fitted:
            text = f"Voxel {item.voxel}: {describe_voxel(preview.fitted, item.voxel)}"
            text = " ".join([text, *preview.fitted.record["notes"]])
        elif preview:
            text = "Fitting…"
        self.numbers.setText(text)
        self.protocol.setText(preview.protocol if preview else "")
        self.tools.select(self._state.tool)

    def _list(self) -> None:
        state = self._state
        names = Counter(path.name for files in state.drafts for path in files if path)
        with QSignalBlocker(self.table):
            self.table.setRowCount(len(state.drafts))
            for number, files in enumerate(state.drafts):
                problem = state.checks.get(files)
                texts = [(_short(path, names), str(path or "")) for path in files]
                texts.append(("…" if problem is None else problem or "OK", problem or ""))
                for place, (text, tip) in enumerate(texts):
                    cell = QTableWidgetItem(text.removeprefix(f"{files.spectra.name} "))
                    cell.setToolTip(tip and plain_tooltip(tip))
                    if problem:
                        cell.setBackground(QColor(220, 60, 50, 60))
                    self.table.setItem(number, place, cell)
            if state.chosen is not None:
                self.table.selectRow(state.chosen)
        for each in (self.remove_button, self.create_button, self.add_cases_button):
            each.setEnabled(bool(state.drafts))
        self.add_cases_button.setVisible(state.study is not None)


def _short(path: Path | None, names: Counter[str]) -> str:
    if path is None:
        return "Choose…"
    if path.parent == drawings_folder():
        return "Drawn"
    return str(Path(path.parent.name, path.name)) if names[path.name] > 1 else path.name
