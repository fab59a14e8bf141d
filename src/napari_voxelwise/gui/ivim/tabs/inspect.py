"""The Inspect tab: the decay of the voxel under the cursor, or of an ROI."""

import html
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtGui import QTextOption
from qtpy.QtWidgets import QCheckBox, QSizePolicy, QTextBrowser

from napari_voxelwise.gui.ivim.layers.mouse import Pointer
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import Choice, button, plain_label, row
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim import decay as inspection
from napari_voxelwise.ivim.models import Parameter
from napari_voxelwise.ivim.statistics import in_order
from napari_voxelwise.progress import Cancelled
from napari_voxelwise.reports.comparison import charts, wording
from napari_voxelwise.reports.roi_summary import UNDETERMINED

Voxel = tuple[int, ...]


class Inspector(Tab):
    def __init__(self, viewer: Any, state: State, tasks: TaskRunner, pointer: Pointer) -> None:
        super().__init__()
        self._state, self._tasks, self._pointer = state, tasks, pointer
        self.voxel: Voxel | None = None
        self.pinned = False
        self.decay: inspection.Decay | None = None
        self._roi: tuple[str, inspection.Decay] | None = None
        self.modes = Choice()
        self.modes.add("voxel", "Voxel", "The voxel under the mouse. A click pins it.")
        self.modes.add("roi", "ROI", "The mean signal and the histogram of the selected ROI.")
        self.modes.select("voxel")
        self.log_box = QCheckBox("Log")
        self.log_box.setToolTip("On a logarithmic axis, diffusion alone is a straight line.")
        self.save_button = button("Save…", "Save these plots as PNG or SVG.", self._save)
        self.unpin_button = button("Unpin", "Follow the mouse again.", self.unpin)
        # A label that changed with every mouse move would have the whole dock laid out again.
        self.title, self.numbers = plain_label(), QTextBrowser()
        self.numbers.setStyleSheet("QTextBrowser { background: transparent; padding: 0 }")
        self.numbers.document().setDocumentMargin(0)
        self.numbers.setWordWrapMode(QTextOption.WrapMode.WordWrap)
        self.numbers.setMinimumHeight(90)
        self.numbers.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.curves, self.residuals = ChartView(viewer, 170), ChartView(viewer, 90)
        self.histogram = ChartView(viewer, 100)
        self.curves.hideAxis("bottom")  # the residuals under it have the same
        self.add(row(self.modes, self.log_box, self.save_button, stretch=self.modes))
        self.add(row(self.title, self.unpin_button, stretch=self.title))
        self.add(self.curves, self.residuals, self.histogram)
        self.column.addWidget(self.numbers, 1)
        # Mouse moves that arrive while drawing merge into one.
        self._redraw = QTimer(self, singleShot=True, timeout=self.refresh)
        pointer.hovered.connect(self.hover)
        pointer.clicked.connect(self._clicked)
        self.modes.chosen.connect(self._mode_chosen)
        self.log_box.toggled.connect(self._schedule)
        state.opened.connect(self._forget)
        for signal in (
            self.modes.buttons["roi"].toggled,
            state.rois_changed,
            state.active_roi_changed,
            state.series_changed,
            state.display_changed,
        ):
            signal.connect(self._follow)
        self.refresh()

    @property
    def shows_roi(self) -> bool:
        return self.modes.buttons["roi"].isChecked()

    def hover(self, voxel: Voxel | None) -> None:
        """Off the image, the last voxel stays, so that the mouse can come and use the tab."""
        if voxel is not None and voxel != self.voxel and not self.pinned:
            self.voxel = voxel
            if not self.shows_roi:
                self._schedule()

    def pin(self, voxel: Voxel | None) -> None:
        """Hold this voxel; a second click on it lets go."""
        if voxel is None or (self.pinned and voxel == self.voxel):
            self.unpin()
            return
        self.voxel, self.pinned = voxel, True
        self.modes.select("voxel")
        self._pointer.mark(voxel)
        self._schedule()

    def unpin(self) -> None:
        self.pinned = False
        self._pointer.mark(None)
        self._schedule()

    def showEvent(self, event: object) -> None:
        self._follow()

    def refresh(self) -> None:
        state, decay = self._state, None
        title = "Move the mouse over the image, and click to pin a voxel."
        if state.series is None:
            title = "Load a series in the Fit tab first."
        elif self.shows_roi and self._roi:
            name, decay = self._roi
            title = f"{name}: the mean of {wording.voxel_count(decay.voxels)}"
        elif self.shows_roi:
            title = "Draw or select an ROI in the Fit tab. These plots follow the brush."
        elif self.voxel is not None:
            decay = inspection.voxel_decay(state.series, in_order(state.fits.values()), self.voxel)
            if not decay.traces:
                with suppress(Cancelled):
                    inspection.add_least_squares(decay, inspection.QUICK_FIT, _never_wait)
            title = "The pinned voxel." if self.pinned else "Under the mouse. Click to pin it."
        self.decay = decay
        self.title.setText(title)
        self.unpin_button.setVisible(self.pinned and not self.shows_roi)
        self.save_button.setEnabled(decay is not None)
        self.curves.show_chart(
            charts.decay_chart(decay, self.log_box.isChecked()) if decay else None
        )
        self.residuals.show_chart(charts.residual_chart(decay) if decay else None)
        counted = decay and self.shows_roi and decay.parameters.get(state.parameter)
        self.histogram.show_chart(
            charts.histogram_chart(decay, counted) if decay and counted else None
        )
        scrolled = self.numbers.verticalScrollBar().value()
        self.numbers.setHtml(self._numbers(decay) if decay else "")
        self.numbers.verticalScrollBar().setValue(scrolled)

    def _numbers(self, decay: inspection.Decay) -> str:
        if not decay.traces:
            return "There is no fit of this signal."
        parameters, colours = decay.parameters.values(), charts.trace_colours(decay)
        stale = {self._state.fits[name].label: why for name, why in self._state.stale.items()}
        heading = "".join(f"<th align=right>{html.escape(each.label)}</th>" for each in parameters)
        rows = [f"<tr><td>{'' if self.shows_roi else self.voxel}</td>{heading}</tr>"]
        for trace in decay.traces:
            key = f"<span style='color: {colours[trace.method]}'>■</span>&nbsp;"
            cells = "".join(_cell(trace, parameter) for parameter in parameters)
            name = html.escape(trace.method).replace(" (", "<br><small>(", 1)
            rows.append(f"<tr><td>{key}{name}</td>{cells}</tr>")
            why = [f"stale: {stale[trace.method]}"] if trace.method in stale else []
            if remarks := html.escape("; ".join([*why, *trace.remarks])):
                span = len(parameters) + 1
                rows.append(f"<tr><td colspan={span}><small><i>{remarks}</i></small></td></tr>")
        note = wording.UNITS_NOTE
        if any(trace.limits for trace in decay.traces):
            note += (
                " With 95 % intervals" + "; for maps, medians and quartiles" * self.shows_roi + "."
            )
        return f"<table width=100% cellspacing=3>{''.join(rows)}</table><small>{note}</small>"

    def _clicked(self, voxel: Voxel | None) -> None:
        if self.isVisibleTo(self.window()) and not self._state.tool:
            self.pin(voxel)

    def _mode_chosen(self, mode: str) -> None:
        if mode == "voxel":
            self._state.take_tool("")  # or the click that pins would paint

    def _follow(self, *_: object) -> None:
        if self.shows_roi and self.isVisibleTo(self.window()):
            self._tasks.refresh(self._prepare_roi, self._take_roi)
        else:
            self._roi = None
            self._schedule()

    def _prepare_roi(self) -> Work | None:
        series, roi = self._state.series, self._state.active_roi
        if series is None or roi not in self._state.current.drawn or roi is None:
            return None
        model = self._state.estimate_choices[0]  # the first fit's is estimated, as in the table
        fits = sorted(in_order(self._state.fits.values()), key=lambda maps: maps.model != model)
        return lambda progress: (
            roi.name,
            inspection.roi_decay(series, fits, roi.mask, True, progress),
        )

    def _take_roi(self, roi: tuple[str, inspection.Decay] | None) -> None:
        self._roi = roi
        self._schedule()

    def _schedule(self, *_: object) -> None:
        if self.isVisibleTo(self.window()):
            self._redraw.start()

    def _forget(self) -> None:
        self.voxel = self._roi = None
        self.unpin()
        self._tasks.refresh(self._prepare_roi, self._take_roi, restart=True)

    def _save(self) -> None:
        self.request_figure(
            [self.curves.chart, self.residuals.chart, self.histogram.chart], "decay"
        )


def _never_wait(fraction: float, message: str) -> None:
    raise Cancelled


def _cell(trace: inspection.Trace, parameter: Parameter) -> str:
    name = parameter.name
    text = wording.shown(trace.values[name], parameter) if name in trace.values else "–"
    text = UNDETERMINED if name in trace.undetermined else text
    if name in trace.limits:
        text += f"<br><small>{wording.shown_range(trace.limits[name], parameter)}</small>"
    return f"<td align=right><nobr>{text}</nobr></td>"
