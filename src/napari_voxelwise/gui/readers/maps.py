"""The Maps tab: one reader's map over the T2, its fit of the voxel, and all scores side by side."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QLabel

from napari_voxelwise.formats.scores import AUTOMATIC, COLOURS, describe
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.messages import plain_label
from napari_voxelwise.gui.readers.page import Choice, Page
from napari_voxelwise.gui.readers.tiles import ScoreTiles
from napari_voxelwise.gui.scoring.state import ScoringState
from napari_voxelwise.mrsi.agreement import named_readers
from napari_voxelwise.mrsi.readers.describing import TITLES, describe_voxel
from napari_voxelwise.mrsi.study import Study


class MapsPage(Page):
    """`maps` are the chosen reader's in the shown case, by name."""

    overlay_requested = Signal()
    fit_requested = Signal()

    def __init__(self, state: ScoringState) -> None:
        super().__init__(state)
        self.case, self.reader, self.overlay = Choice(), Choice(), Choice()
        self.show_fit = QCheckBox("Show fit")
        self.show_fit.setChecked(True)
        self.show_fit.setToolTip("Draw the fit, its components and the residual on the spectrum")
        self.numbers, self.tiles = plain_label(), ScoreTiles()
        self.numbers.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        legend = QLabel(
            " ".join(
                f"<nobr><span style='color: {colour}'>■</span> {describe(value)}</nobr>"
                for value, colour in COLOURS.items()
            )
        )
        legend.setWordWrap(True)
        self.add_row("Reader", self.reader, self.show_fit)
        self.add_row("Overlay", self.overlay, "Case", self.case)
        self.column.addWidget(self.numbers)
        self.column.addWidget(self.tiles, 1)
        self.column.addWidget(legend)
        self.maps: dict[str, Array] = {}
        self._scores: dict[str, dict[str, Array]] = {}
        self.overlay.currentIndexChanged.connect(self.overlay_requested)
        self.show_fit.toggled.connect(self.fit_requested)

    def fill(self, study: Study) -> None:
        names = named_readers(study)
        self._scores = {name: study.score_maps(*key) for key, name in names.items()}
        order = sorted(names, key=lambda key: key[1] != AUTOMATIC)
        self.case.offer((name, name) for name in study.cases)
        self.reader.offer((names[key], key) for key in order)
        self.load_case()

    def clear(self) -> None:
        self._scores = {}
        self.reader.offer([])
        self.case.offer([])
        self.load_case()

    def load_case(self) -> None:
        study, case, self.maps = self.state.study, self.state.case, {}
        if study and case and self.reader.value:
            reader, mode = self.reader.value
            self.case.setCurrentText(case.name)
            self.maps = study.run_maps(reader, case.name) if mode == AUTOMATIC else {}
            self.maps["score"] = self._scores[self.reader.currentText()][case.name]
        if self.maps or not self._scores:
            offered = [(title, name) for name, title in TITLES.items() if name in self.maps]
            none = [("None", None)] if offered else []
            self.overlay.offer([*offered, *none])
        self.show_fit.setEnabled("ratio" in self.maps)
        self.overlay_requested.emit()
        self.show_voxel()

    def show_voxel(self) -> None:
        case, item = self.state.case, self.state.item
        if case is None or item is None or not self.maps:
            self.numbers.setText("Score some voxels, or run automatic readers, to see maps here.")
            self.tiles.show_slice({}, None)
            return
        self.numbers.setText(f"Voxel {item.voxel}: {describe_voxel(self.maps, item.voxel)}")
        scores = {name: maps[case.name] for name, maps in self._scores.items()}
        self.tiles.show_slice(scores, self.state.grid, item.voxel)
        self.fit_requested.emit()
