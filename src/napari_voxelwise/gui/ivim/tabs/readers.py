"""The Change tab's two readers: how far two outlines of one region agree."""

from qtpy.QtCore import Signal

from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import ComboBox, button, heading, plain_label, row
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.gui.widgets.text_table import TextTable
from napari_voxelwise.ivim.outlines import OutlineRow, best_pair, compare_outlines
from napari_voxelwise.reports.change_lines import OUTLINE_HEADINGS, outline_lines
from napari_voxelwise.reports.comparison.wording import UNITS_NOTE

FILES = "Saved work and masks (*.voxelwise *.nii *.nii.gz *.nrrd *.dcm);;All (*)"


class ReadersPanel(Tab):
    name_requested = Signal()
    file_requested = Signal(object)

    def __init__(self, state: State, tasks: TaskRunner) -> None:
        super().__init__()
        self._state, self._tasks = state, tasks
        self._listed: list[tuple[str, int]] = []
        self.name_button = button(
            "Reader's name…", "Who drew the selected ROI.", self.name_requested.emit
        )
        self.import_button = button(
            "Import ROIs…", "From a colleague's saved work, or from a mask.", self._import
        )
        self.first, self.second = ComboBox(), ComboBox()
        self.table, self.units = TextTable(OUTLINE_HEADINGS), plain_label(UNITS_NOTE)
        self.add(heading("Two readers"), row(self.name_button, self.import_button))
        self.add_row("First", self.first, "Second", self.second)
        self.add(self.table, self.units)
        for box in (self.first, self.second):
            box.currentIndexChanged.connect(self._refresh)
        for signal in (state.rois_changed, state.series_changed, state.fits_changed):
            signal.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: object) -> None:
        self._refresh()

    def _import(self) -> None:
        for path in dialogs.open_files(self, "A colleague's ROIs", FILES, self._state.folder):
            self.file_requested.emit(path)

    def _refresh(self) -> None:
        self.setEnabled(self._state.exam is not None)
        self._show(None)
        self._tasks.refresh(self._prepare, self._show, restart=True)

    def _prepare(self) -> Work | None:
        state = self._state
        if not self.isVisibleTo(self.window()):
            return None
        rois = state.exam.outlined if state.exam else []
        listed = [(roi.name + f", {roi.reader}" * bool(roi.reader), roi.key) for roi in rois]
        if listed != self._listed:
            self._listed, pair = listed, best_pair(rois)
            for index, box in enumerate((self.first, self.second)):
                box.offer([("Choose…", None), *listed], pair and rois[pair[index]].key)
        first, second = state.roi(self.first.value), state.roi(self.second.value)
        if first is None or second is None or first is second:
            return None
        series, model = state.current.series, state.estimate_choices[0]
        return lambda _: compare_outlines(series, [first], [second], model)

    def _show(self, rows: list[OutlineRow] | None) -> None:
        self.table.show_lines(outline_lines(rows) if rows else [])
        self.units.setVisible(bool(rows))
