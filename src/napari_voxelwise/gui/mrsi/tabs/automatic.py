"""The Automatic tab: choose automatic readers and run them."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QPushButton

from napari_voxelwise.formats.scores import AUTOMATIC
from napari_voxelwise.gui.mrsi.state import ScoringState
from napari_voxelwise.gui.mrsi.tabs.base import ResultTab
from napari_voxelwise.gui.widgets.controls import ComboBox, MessageLine, plain_label
from napari_voxelwise.gui.widgets.tasks import TaskRunner
from napari_voxelwise.mrsi.readers import METHODS, Options
from napari_voxelwise.mrsi.readers.thresholds import PRESETS, listed
from napari_voxelwise.mrsi.study import Study

LEARNED, PER_ZONE, TYPED = "learned", "per zone", "typed"
MOST_ZONE_FIELDS = 8


class AutomaticTab(ResultTab):
    def __init__(self, state: ScoringState, tasks: TaskRunner, message: MessageLine) -> None:
        super().__init__(state, tasks, message)
        self.methods = {key: QCheckBox(about.reader.capitalize()) for key, about in METHODS.items()}
        for key, box in self.methods.items():
            box.setChecked(True)
            box.setToolTip(METHODS[key].summary)
        self.teachers = ComboBox()
        self.teachers.setToolTip("A patient is never scored by what was learned from that patient.")
        self.thresholds = ComboBox(
            [
                ("Learned from people's scores", LEARNED),
                ("Learned for each zone", PER_ZONE),
                ("Typed", TYPED),
                *((f"The paper's {k[-2:]}: {listed(cuts)}", k) for k, cuts in PRESETS.items()),
            ]
        )
        self.simulated = QCheckBox("Train pattern and context on simulation, even with scores")
        self.fields: dict[int, QLineEdit] = {}
        self.form = QFormLayout()
        self.form.setVerticalSpacing(4)
        self.form.addRow("Learn from", self.teachers)
        self.form.addRow("CC/C thresholds", self.thresholds)
        self.run_button = QPushButton("Run on all cases")
        self.summary = plain_label()
        self.summary.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.add_row(*self.methods.values())
        self.column.addLayout(self.form)
        self.add_row(self.simulated, self.run_button)
        self.column.addWidget(self.summary)
        self.column.addStretch()
        self.thresholds.currentIndexChanged.connect(self._show_fields)

    def chosen(self) -> tuple[list[str], Options]:
        """The methods and their options. Mistyped thresholds raise `InputError`."""
        kind, zones = self.thresholds.value, {}
        thresholds = kind if kind in PRESETS else None
        if kind == TYPED:
            zones = {zone: field.text() for zone, field in self.fields.items()}
            thresholds = zones.pop(0)
        options = Options(
            thresholds,
            {zone: text for zone, text in zones.items() if text.strip()},
            per_zone=kind == PER_ZONE,
            teachers=self.teachers.value or (),
            simulated=self.simulated.isChecked(),
        )
        return [key for key, box in self.methods.items() if box.isChecked()], options

    def fill(self, study: Study) -> None:
        people = [name for (_, mode), name in study.named_readers().items() if mode != AUTOMATIC]
        everyone = "Everyone who has scored" if people else "Nobody has scored yet"
        sources = [*people, *study.references()]
        self.teachers.offer([(everyone, ()), *((name, (name,)) for name in sources)])
        masks = [case.gland for case in study.cases.values() if case.gland is not None]
        labels = sorted({int(label) for mask in masks for label in np.unique(mask)} - {0})
        self._make_fields([0, *labels] if 1 < len(labels) <= MOST_ZONE_FIELDS else [0])
        lines = []
        for name, run in study.runs().items():
            stale = ", ".join(study.amended_since(run))
            again = f" Run it again: it is stale for {stale}." * bool(stale)
            lines.append(f"{name}: {run.settings.get('summary', '')}{again}")
        self.summary.setText(
            "\n\n".join(lines)
            or "Each method becomes one more reader in the study. Until two patients have scores, "
            "the fitters use the paper's thresholds and the classifiers are trained on simulation."
        )

    def clear(self) -> None:
        self.teachers.offer([])
        self.summary.clear()

    def _make_fields(self, zones: list[int]) -> None:
        if zones == list(self.fields):
            return
        for field in self.fields.values():
            self.form.removeRow(field)
        self.fields = {zone: QLineEdit() for zone in zones}
        for zone, field in self.fields.items():
            example = "The CC/C from which to score 2, 3, 4 and 5, as in 0.6 0.8 1.1 1.8"
            field.setPlaceholderText("As for the whole gland" if zone else example)
            self.form.addRow(f"Zone labelled {zone}" if zone else "Whole gland", field)
        self._show_fields()

    def _show_fields(self) -> None:
        for field in self.fields.values():
            self.form.setRowVisible(field, self.thresholds.value == TYPED)
