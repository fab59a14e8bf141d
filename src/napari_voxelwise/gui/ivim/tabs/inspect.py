"""The Inspect tab: the decay of the voxel under the cursor, or of an ROI."""

import html
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QSizePolicy, QTextBrowser

from napari_voxelwise.gui.ivim.state import FittingState
from napari_voxelwise.gui.widgets.chart import ChartView
from napari_voxelwise.gui.widgets.controls import Choice, button, plain_label, row
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.ivim import decay as inspection
from napari_voxelwise.ivim.models import PARAMETERS
from napari_voxelwise.ivim.statistics import in_order
from napari_voxelwise.progress import Cancelled
from napari_voxelwise.reports.comparison import charts, wording

Voxel = tuple[int, ...]


class Inspector(Tab):
    pin_changed = Signal(object)  # a voxel, or None

    def __init__(self, viewer: Any, state: FittingState) -> None:
        super().__init__()
        self._state = state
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
        self.numbers.setMinimumHeight(90)
        self.numbers.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.curves, self.residuals = ChartView(viewer, 130), ChartView(viewer, 85)
        self.histogram = ChartView(viewer, 100)
        self.curves.hideAxis("bottom")  # the residuals under it have the same
        self.add(row(self.modes, self.log_box, self.save_button, stretch=self.modes))
        self.add(row(self.title, self.unpin_button, stretch=self.title))
        self.add(self.curves, self.residuals, self.histogram)
        self.column.addWidget(self.numbers, 1)
        # Mouse moves that arrive while drawing merge into one.
        self._redraw = QTimer(self)
        self._redraw.setSingleShot(True)
        self._redraw.timeout.connect(self.refresh)
        state.opened.connect(self._forget)
        for signal in (
            self.modes.buttons["roi"].toggled,
            self.log_box.toggled,
            state.series_changed,
            state.fits_changed,
            state.stale_changed,
            state.display_changed,
        ):
            signal.connect(self._schedule)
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
        self.pin_changed.emit(voxel)
        self._schedule()

    def unpin(self) -> None:
        self.pinned = False
        self.pin_changed.emit(None)
        self._schedule()

    def show_roi(self, roi: tuple[str, inspection.Decay] | None) -> None:
        self._roi = roi
        self._schedule()

    def showEvent(self, event: object) -> None:
        self._schedule()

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
                    inspection.add_least_squares(decay, "quick fit", _never_wait)
            title = "The pinned voxel." if self.pinned else "Under the mouse. Click to pin it."
        self.decay = decay
        self.title.setText(title)
        self.unpin_button.setVisible(self.pinned and not self.shows_roi)
        self.save_button.setEnabled(decay is not None)
        self.curves.show_chart(
            charts.decay_chart(decay, self.log_box.isChecked()) if decay else None
        )
        self.residuals.show_chart(charts.residual_chart(decay) if decay else None)
        counted = decay if self.shows_roi else None
        self.histogram.show_chart(
            charts.histogram_chart(counted, state.parameter) if counted else None
        )
        scrolled = self.numbers.verticalScrollBar().value()
        self.numbers.setHtml(self._numbers(decay) if decay else "")
        self.numbers.verticalScrollBar().setValue(scrolled)

    def _numbers(self, decay: inspection.Decay) -> str:
        if not decay.traces:
            return "There is no fit of this signal."
        heading = "".join(f"<th align=right>{each.label}</th>" for each in PARAMETERS.values())
        rows = [f"<tr><td width=34%>{'' if self.shows_roi else self.voxel}</td>{heading}</tr>"]
        for trace in decay.traces:
            key = f"<span style='color: {wording.method_colour(trace.method)}'>■</span>"
            cells = "".join(_cell(trace, name) for name in PARAMETERS)
            rows.append(f"<tr><td><nobr>{key} {trace.method}</nobr></td>{cells}</tr>")
            stale = self._state.stale.get(trace.method)
            if remarks := "; ".join([*([f"stale: {stale}"] if stale else []), *trace.remarks]):
                rows.append(f"<tr><td colspan=5><small><i>{html.escape(remarks)}</i></small></tr>")
        note = wording.UNITS_NOTE
        if any(trace.limits for trace in decay.traces):
            note += " Medians and quartiles." if self.shows_roi else " With 95 % intervals."
        return f"<table width=100% cellspacing=1>{''.join(rows)}</table><small>{note}</small>"

    def _schedule(self, *_: object) -> None:
        if self.isVisibleTo(self.window()):
            self._redraw.start()

    def _forget(self) -> None:
        self.voxel = self._roi = None
        self.unpin()

    def _save(self) -> None:
        self.request_figure(
            [self.curves.chart, self.residuals.chart, self.histogram.chart], "decay"
        )


def _never_wait(fraction: float, message: str) -> None:
    raise Cancelled


def _cell(trace: inspection.Trace, name: str) -> str:
    text = wording.shown(trace.values[name], name) if name in trace.values else "–"
    if name in trace.limits:
        text += f"<br><small><nobr>{wording.shown_range(trace.limits[name], name)}</nobr></small>"
    return f"<td align=right>{text}</td>"
