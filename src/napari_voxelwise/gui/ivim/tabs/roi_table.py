"""The table of ROIs, which follows the brush."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QLocale, QModelIndex, QObject, QSize, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent, QKeySequence
from qtpy.QtWidgets import QApplication, QDialog, QHeaderView, QTableView, QWidget

from napari_voxelwise.formats.tables import table_text
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.controls import button, column, plain_label, plain_tooltip, row
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.statistics import Estimator, estimator, regions
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports import roi_summary
from napari_voxelwise.reports.comparison import wording
from napari_voxelwise.reports.roi_summary import Line, RoiSummary

SIZED_ROWS = 100  # column widths are measured on this many
WARNING_COLOUR = QColor(220, 120, 40)
Role = Qt.ItemDataRole


class RoiResults(QObject):
    """Each ROI's summary, kept up to date. A stroke recomputes only the ROI that it changed."""

    changed = Signal()

    def __init__(self, state: State, tasks: TaskRunner) -> None:
        super().__init__(tasks)
        self._state, self._tasks = state, tasks
        self.summaries: Sequence[RoiSummary] = []
        self._inputs: tuple[object, ...] = ()
        self._known: dict[Roi, RoiSummary] = {}
        self._estimate_for = estimator(None)
        state.opened.connect(self._take)
        for name in ("rois", "series", "display", "choices"):
            getattr(state, f"{name}_changed").connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        exam = self._state.exam
        inputs = (exam.series, exam.fits, self._state.estimate_choices) if exam else ()
        if inputs[:1] != self._inputs[:1]:
            self._estimate_for = estimator(self._state.series)
        if restart := inputs != self._inputs:
            self._inputs, self._known = inputs, {}
        self._tasks.refresh(self._prepare, self._take, restart)

    def summariser(self) -> Callable[[Exam, Progress], list[RoiSummary]]:
        """For a worker that has the exam as it is about to be. Hand its result to `adopt`."""
        return partial(_summarise, {}, *self._state.estimate_choices, self._estimate_for)

    def adopt(self, summaries: Sequence[RoiSummary]) -> None:
        """Those of the exam as it now is, so that they are painted together with its map."""
        self._known = {each.roi: each for each in summaries}
        self._take(summaries)

    def _prepare(self) -> Work | None:
        if (exam := self._state.exam) is None:
            return None
        choices = self._state.estimate_choices
        return partial(_summarise, self._known, *choices, self._estimate_for, exam)

    def _take(self, summaries: Sequence[RoiSummary] | None = None) -> None:
        if (summaries := summaries or []) != self.summaries:
            self.summaries = summaries
            self.changed.emit()


def _summarise(
    known: dict[Roi, RoiSummary],
    model: str,
    include_high_b: bool,
    estimate_for: Estimator,
    exam: Exam,
    progress: Progress,
) -> list[RoiSummary]:
    rois = regions([each.maps for each in exam.fits], exam.drawn)
    for roi in rois:
        progress(0, "")
        if roi not in known:
            known[roi] = roi_summary.summarise(exam, roi, model, include_high_b, estimate_for)
    for roi in set(known) - set(rois):
        del known[roi]
    return [known[roi] for roi in rois]


class _LinesModel(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.lines: Sequence[Line] = []
        self.headings: Sequence[str] = []

    def rowCount(self, parent: object = None) -> int:
        return len(self.lines)

    def columnCount(self, parent: object = None) -> int:
        return len(self.headings)

    def headerData(self, section: int, orientation: Any, role: int = Role.DisplayRole) -> Any:
        if role == Role.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return self.headings[section]
        return None

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        line = self.lines[index.row()]
        if role == Role.DisplayRole:
            return line.cells.get(self.headings[index.column()], "")
        if role == Role.ForegroundRole and line.warns:
            return WARNING_COLOUR
        if role == Role.FontRole and line.of_map:
            font = self.parent().font()
            font.setItalic(True)
            return font
        if role == Role.ToolTipRole and line.details:
            return plain_tooltip(line.details)
        if role == Role.TextAlignmentRole and index.column():
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None


class LinesView(QTableView):
    copy_requested = Signal()

    def __init__(self) -> None:
        super().__init__(wordWrap=False, showGrid=False)
        self.setStyleSheet("QTableView { font-size: 11px }")
        self.setModel(_LinesModel(self))
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.horizontalHeader().setMinimumSectionSize(30)
        self.horizontalHeader().setResizeContentsPrecision(SIZED_ROWS)

    def show_lines(self, lines: Sequence[Line]) -> None:
        model, scrolled = self.model(), self.verticalScrollBar().value()
        model.beginResetModel()
        model.headings = list(dict.fromkeys(heading for line in lines for heading in line.cells))
        model.lines = []
        for line in lines:
            remark = line._replace(cells={model.headings[0]: f"    {line.remark}"})
            model.lines += [line._replace(remark=""), *[remark] * bool(line.remark)]
        model.endResetModel()
        self.clearSpans()
        for index, line in enumerate(model.lines):
            count = 1 + any("\n" in cell for cell in line.cells.values())
            self.setRowHeight(index, count * self.fontMetrics().lineSpacing() + 3)
            if line.remark and len(model.headings) > 1:
                self.setSpan(index, 0, 1, len(model.headings))
        self.resizeColumnsToContents()
        self.updateGeometries()
        self.verticalScrollBar().setValue(scrolled)

    def sizeHint(self) -> QSize:
        return QSize(200, self.minimumHeight())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy_requested.emit()
        else:
            super().keyPressEvent(event)


class RoiTable(QWidget):
    """Every parameter of the shown fit, or of `every_fit`. More statistics are a click away."""

    report_requested = Signal()
    copied = Signal(str)

    def __init__(self, state: State, results: RoiResults, every_fit: bool) -> None:
        super().__init__()
        self._state, self._results, self._every_fit = state, results, every_fit
        self.lines: list[Line] = []
        self._first_lines: dict[str, int] = {}
        self.title, self.note, self.view = plain_label(), plain_label(), LinesView()
        self.title.setText(f"With 95 % intervals. {wording.UNITS_NOTE}")
        self.view.setMinimumHeight(180 if every_fit else 76)
        self.view.copy_requested.connect(self.copy)
        self.full_view: LinesView | None = None
        self.all_button = button("All statistics…", "Every row and column.", self.show_all)
        self.copy_button = button("Copy", "Copy them all, to paste into a spreadsheet.", self.copy)
        self.report_button = button(
            "Report…", "A printable page of maps, curves and numbers.", self.report_requested.emit
        )
        buttons = row(self.all_button, self.copy_button, self.report_button)
        column(self, self.title, self.view, self.note, buttons).setStretch(1, 1)
        results.changed.connect(self._show)
        for signal in (state.stale_changed, state.display_changed):
            signal.connect(self._follow_state)
        state.active_roi_changed.connect(self._follow_active)
        self._show()

    def copy(self) -> None:
        """Tab-separated, in the units shown."""
        headings, rows = roi_summary.full_table(self._results.summaries, self._state.stale)
        local = [[_LocalNumber(x) if isinstance(x, float) else x for x in each] for each in rows]
        QApplication.clipboard().setText(table_text(headings, local, "\t"))
        self.copied.emit("The table is on the clipboard, ready to paste.")

    def show_all(self) -> None:
        """Open a wide window with every row and column. It keeps up with the ROIs too."""
        if self.full_view is None:
            window = QDialog(self, windowTitle="ROI statistics")
            window.resize(1250, 480)
            self.full_view = LinesView()
            self.full_view.copy_requested.connect(self.copy)
            layout = column(window, self.full_view, margin=6)
            layout.addWidget(button("Copy", "", self.copy), 0, Qt.AlignmentFlag.AlignRight)
        self.full_view.window().show()
        self.full_view.window().raise_()
        self._show()

    def _of_state(self) -> tuple[list[str], Mapping[str, str], str]:
        """The names of the fits to list, why any is stale, and a remark on hidden voxels."""
        state = self._state
        names = list(state.fits) if self._every_fit or not state.maps else [state.maps.name]
        return names, state.stale, state.hiding_remark

    def _follow_state(self) -> None:
        if self._of_state() != self._shown:
            self._show()

    def _show(self) -> None:
        state, summaries = self._state, self._results.summaries
        names, _, hiding_remark = self._shown = self._of_state()
        self.lines, before, self._first_lines = [], self._first_lines, {}
        rows_above = 0
        for each in summaries:
            lines = roi_summary.short_lines(each, names, state.stale, self._every_fit)
            self._first_lines[each.roi.name] = rows_above
            rows_above += sum(1 + bool(line.remark) for line in lines)
            self.lines += lines
        self.view.show_lines(self.lines)
        if self.lines:
            self.view.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        reasons = {state.stale[name] for name in names if name in state.stale}
        notes = [f"Stale: {reason}. Fit again." for reason in sorted(reasons)]
        self.note.setText(" ".join([*notes, hiding_remark]).strip())
        self.note.setVisible(bool(self.note.text()))
        self.report_button.setEnabled(bool(state.fits))
        if self.parentWidget() or not self.lines:  # or it would open as a window
            self.setVisible(bool(self.lines))
        if before.keys() != self._first_lines.keys():
            self._follow_active()
        if self.full_view is not None and self.full_view.isVisible():
            headings, rows = roi_summary.full_table(summaries, state.stale)
            cells = (dict(zip(headings, map(wording.number, each), strict=True)) for each in rows)
            self.full_view.show_lines([Line(each) for each in cells])

    def _follow_active(self) -> None:
        roi = self._state.active_roi
        if roi is not None and roi.name in self._first_lines:
            self.view.scrollTo(self.view.model().index(self._first_lines[roi.name], 0))


class _LocalNumber(float):
    """Written with the system's decimal mark: elsewhere a spreadsheet reads 1.052 as 1052."""

    def __repr__(self) -> str:
        return f"{self:.7g}".replace(".", QLocale().decimalPoint())
