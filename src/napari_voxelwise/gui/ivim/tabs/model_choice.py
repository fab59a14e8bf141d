"""The part of the Compare tab that says which of the fitted models the data support."""

from functools import partial

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets.controls import plain_label, plain_tooltip
from napari_voxelwise.gui.widgets.tab import Tab
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim import statistics
from napari_voxelwise.ivim.exam import Lazy
from napari_voxelwise.ivim.model_choice import (
    ChoiceMap,
    ModelChoice,
    choice_of_fits,
    compared_models,
)
from napari_voxelwise.reports.comparison import wording

# More would push the plots out of view; the report has every ROI.
LISTED_ROIS = 6


class ModelChoicePanel(Tab):
    """`models` are those being compared, and `map` is their choice in the fitted voxels."""

    def __init__(self, state: State, tasks: TaskRunner) -> None:
        super().__init__()
        self._state, self._tasks = state, tasks
        self.models: list[str] = []
        self.map: Lazy[ChoiceMap] | None = None
        self.verdicts = plain_label()
        self.add(self.verdicts)
        for signal in (state.fits_changed, state.series_changed):
            signal.connect(self._follow)
        state.rois_changed.connect(self._refresh)
        self._follow()

    def showEvent(self, event: object) -> None:
        self._refresh()

    def _follow(self) -> None:
        series, fits = self._state.series, list(self._state.fits.values())
        self.models = compared_models(series, fits) if series else []
        self.map = Lazy(partial(choice_of_fits, series, fits)) if series and self.models else None
        self.verdicts.setText("Comparing the models…")
        self.setVisible(bool(self.models))
        self._refresh(restart=True)

    def _refresh(self, restart: bool = False) -> None:
        self._tasks.refresh(self._prepare, self._show, restart)

    def _prepare(self) -> Work | None:
        if not self.models or not self.isVisibleTo(self.window()):
            return None
        exam, models = self._state.current, self.models
        return lambda progress: {
            roi.name: ivim.choose_model(exam.series, roi.mask, models, progress)
            for roi in statistics.regions([each.maps for each in exam.fits], exam.rois)
        }

    def _show(self, choices: dict[str, ModelChoice] | None) -> None:
        if choices is None:
            return
        lines = [f"{name}: {wording.choice_words(choice)}" for name, choice in choices.items()]
        if unlisted := len(lines[LISTED_ROIS:]):
            lines[LISTED_ROIS:] = [f"{unlisted} more are in the report."]
        self.verdicts.setText("\n".join(["The model that the data support best", *lines]))
        details = (f"{name}: {wording.probabilities(each)}" for name, each in choices.items())
        self.verdicts.setToolTip(plain_tooltip("\n".join(details)))
