"""The report of fits: estimates, maps, curves, methods and statistics on one printable page.

It is made from arrays and fit records alone, which hold no patient identity and no path.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import TypeVar

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.ivim import model_choice, statistics
from napari_voxelwise.ivim.decay import MEAN_SIGNAL, Decay, roi_decay
from napari_voxelwise.ivim.maps import Maps, named_apart, parameters_of
from napari_voxelwise.ivim.models import Parameter
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import batches
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports import html
from napari_voxelwise.reports.comparison import charts, figures, map_grid, wording
from napari_voxelwise.reports.comparison.view_figure import view_figure
from napari_voxelwise.reports.view import View

FILES = ("report.html", "rois.csv")
CHOICE_FILES = ("models.csv", "model_choice.nii.gz")
FIGURE_FOLDER = "figures"
FIGURE_NAME = re.compile(r"(maps-slice-[-\d]+|roi-\d+|model-choice|agreement-.+)\.(png|svg)")
# More would make a page that nobody prints; the tables hold every ROI.
PLOTTED_ROIS = 8
SLICES = 3
# The most that are readable side by side.
CHARTS_ROW = 4
VIEW_CAPTION = "The images and ROIs as they were shown."
Item = TypeVar("Item")

# A file name, a caption and the figure.
Picture = tuple[str, str, Figure]


@dataclass(frozen=True, eq=False)
class Report:
    """`stale` says, by name, why a fit no longer matches its inputs. `notes` are sentences.

    A `view` opens the report.
    """

    series: Series
    fits: Sequence[Maps]
    rois: Sequence[Roi] = ()
    truth: Mapping[str, Array] | None = None
    stale: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    view: View | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "fits", named_apart(self.fits))

    def write(self, path: PathLike, overwrite: bool = False, progress: Progress = silent) -> None:
        """Write the page."""
        page = self._html(progress)
        with writing(Path(path).parent, progress):
            write_text(path, page, overwrite)

    def write_folder(
        self,
        folder: PathLike,
        figure_format: str | None = None,
        overwrite: bool = False,
        progress: Progress = silent,
    ) -> None:
        """Write `FILES`, and with "png" or "svg" each figure as a file of its own too.

        A comparison of models adds `CHOICE_FILES`.
        """
        folder = Path(folder)
        sections = (
            self._map_pictures(),
            self._roi_pictures(),
            self._agreement_pictures(),
            self._choice_pictures(),
        )
        pictures = {
            folder / FIGURE_FOLDER / f"{name}.{figure_format}": figure
            for name, _, figure in (itertools.chain(*sections) if figure_format else ())
        }
        names = FILES + CHOICE_FILES * bool(self._choices)
        refuse_existing([*(folder / name for name in names), *pictures], overwrite)
        with writing(folder, progress) as transaction:
            if (folder / FILES[0]).exists():
                earlier = (folder / FIGURE_FOLDER).glob("*")
                transaction.remove(path for path in earlier if FIGURE_NAME.fullmatch(path.name))
                transaction.remove(p for name in CHOICE_FILES if (p := folder / name).exists())
            write_csv(folder / FILES[1], statistics.COLUMNS, self._rows, overwrite)
            if self._choices:
                self._write_choices(folder, overwrite)
            for path, figure in pictures.items():
                figures.save_figure(figure, path, overwrite)
            self.write(folder / FILES[0], overwrite, progress)

    def _write_choices(self, folder: Path, overwrite: bool) -> None:
        table, image = (folder / name for name in CHOICE_FILES)
        rows = [
            (roi, model, self._models.index(model) + 1, probability, int(model == choice.best))
            for roi, choice in self._choices.items()
            for model, probability in choice.probabilities.items()
        ]
        write_csv(table, ("roi", "model", "map_value", "probability", "best"), rows, overwrite)
        nifti.write_image(
            image, Image(self._choice_map.best, self.series.affine), overwrite=overwrite
        )

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        return parameters_of(self.fits)

    @cached_property
    def _models(self) -> list[str]:
        return model_choice.compared_models(self.series, self.fits)

    @cached_property
    def _choices(self) -> dict[str, model_choice.ModelChoice]:
        """For each ROI, if the fits are of several models."""
        return {
            roi.name: model_choice.choose_model(self.series, roi.mask, self._models)
            for roi in (self._regions if self._models else ())
        }

    @cached_property
    def _choice_map(self) -> model_choice.ChoiceMap:
        return model_choice.choice_of_fits(self.series, self.fits)

    @cached_property
    def _regions(self) -> list[Roi]:
        return statistics.regions(self.fits, self.rois)

    @cached_property
    def _rows(self) -> list[statistics.RoiRow]:
        return statistics.roi_table(self.fits, self._regions, self.truth, self.series, self.stale)

    @cached_property
    def _agreements(self) -> dict[str, list[statistics.MapAgreement]]:
        """Every other method against the first."""
        first, *others = self.fits
        return {
            second.label: [
                statistics.agreement(first, second, name, roi)
                for roi in self._regions
                for name in statistics.shared_parameters(first, second)
            ]
            for second in others
        }

    def _html(self, progress: Progress) -> str:
        total = len(self._slices) + len(self._regions[:PLOTTED_ROIS]) + len(self.fits)
        steps = itertools.count()

        def reported(pictures: Iterator[Picture]) -> Iterator[Picture]:
            for picture in pictures:
                progress(min(next(steps) / total, 1), "Writing the report")
                yield picture
                figures.dismantle(picture[-1])

        hidden = ("parameter", "unit", "roi_voxels", *wording.OF_THE_ROI)
        return html.render(
            "comparison.html",
            report=self,
            view_pictures=[("view", VIEW_CAPTION, view_figure(self.view))] if self.view else [],
            map_pictures=reported(self._map_pictures()),
            roi_pictures=reported(self._roi_pictures()),
            agreement_pictures=reported(self._agreement_pictures()),
            rows=self._rows,
            estimates=statistics.estimates_by_model(self._rows),
            columns=[name for name in wording.shown_columns(self._rows) if name not in hidden],
            parameters=self._parameters,
            models={maps.model: maps for maps in self.fits},
            compared=self._models,
            choices=self._choices,
            choice_pictures=self._choice_pictures(),
            agreements=self._agreements,
            unplotted=len(self._regions[PLOTTED_ROIS:]),
            wording=wording,
        )

    @cached_property
    def _grid(self) -> DisplayGrid:
        return DisplayGrid(self.series.shape, self.series.affine)

    @cached_property
    def _slices(self) -> list[int]:
        """The fewest slices that show every ROI, each chosen for showing the most of the rest."""
        in_plane = tuple(axis for axis in range(3) if axis != self._grid.slice_axis)
        (fitted,) = statistics.regions(self.fits, ())
        counts = np.array(
            [
                np.count_nonzero(self._grid.to_display(roi.mask & fitted.mask), axis=in_plane)
                for roi in (fitted, *self._regions)
            ]
        )
        unseen = counts[1:][counts[1:].any(axis=1)]
        chosen: list[int] = []
        while len(unseen) and len(chosen) < SLICES:
            chosen.append(int(np.sqrt(unseen / unseen.max(axis=1, keepdims=True)).sum(0).argmax()))
            unseen = unseen[unseen[:, chosen[-1]] == 0]
        return sorted(chosen) or [int(counts[0].argmax())]

    def _map_pictures(self) -> Iterator[Picture]:
        series, grid = self.series, self._grid
        whole = map_grid.methods_grid(self.fits, truth=self.truth)
        parts = [
            whole.part(columns)
            for columns in _in_rows([*range(len(whole.columns))], map_grid.MOST_COLUMNS)
        ]
        for index, (place, shown) in itertools.product(self._slices, enumerate(parts, 1)):
            caption = (
                f"Slice {index + 1} of {grid.shape[grid.slice_axis]}, over the image at "
                f"b = {series.b_values.min():g}. Each column has one colour scale."
            )
            figure = figures.grid_figure(shown, grid, self._underlay, self.rois, index)
            yield f"maps-slice-{index + 1}" + f"-{place}" * (place > 1), caption, figure

    def _choice_pictures(self) -> Iterator[Picture]:
        if self._choices:
            index, side = self._slices[0], model_choice.WINDOW
            caption = (
                f"Slice {index + 1}: the model that the {side} × {side} voxels around each voxel "
                "support best. At borders, the mixture of tissues counts as a further compartment."
            )
            shown = map_grid.choice_grid(self._choice_map)
            figure = figures.grid_figure(shown, self._grid, self._underlay, (), index)
            yield "model-choice", caption, figure

    @property
    def _underlay(self) -> Array:
        return self.series.signal[..., self.series.b_values.argmin()]

    def _roi_pictures(self) -> Iterator[Picture]:
        for place, roi in enumerate(self._regions[:PLOTTED_ROIS], 1):
            decay = roi_decay(self.series, self.fits, roi.mask)
            curves = [charts.decay_chart(decay, log=True), charts.residual_chart(decay)]
            histograms = [charts.histogram_chart(decay, each) for each in self._parameters.values()]
            figure = figures.chart_figure([curves, *_in_rows(histograms)])
            yield f"roi-{place}", _caption(roi, decay), figure

    def _agreement_pictures(self) -> Iterator[Picture]:
        first, colours = self.fits[0].label, map_grid.roi_colours(self._regions[:PLOTTED_ROIS])
        for second, pairs in self._agreements.items():
            by_parameter = [
                [pair for pair in pairs if pair.parameter == name][:PLOTTED_ROIS]
                for name in dict.fromkeys(pair.parameter for pair in pairs)
            ]
            rows = [
                [
                    chart(some, self._parameters[some[0].parameter], colours, first, second)
                    for some in row
                ]
                for row in _in_rows(by_parameter)
                for chart in (charts.scatter_chart, charts.bland_altman_chart)
            ]
            caption = (
                f"{second} compared with {first}, per voxel, with Bland–Altman plots below. "
                "Large ROIs are sampled, and the axes leave out far outliers."
            )
            name = re.sub(r"[^\w.]+", "-", second.lower()).strip("-")
            yield f"agreement-{name}", caption, figures.chart_figure(rows)


def _in_rows(items: list[Item], most: int = CHARTS_ROW) -> list[list[Item]]:
    rows = ceil(len(items) / most)
    return [items[row] for row in batches(len(items), ceil(len(items) / rows))]


def _caption(roi: Roi, decay: Decay) -> str:
    caption = (
        f"{roi.name}: the mean signal of {wording.voxel_count(decay.voxels)} with the ROI's "
        "estimate, the mean of each method's curves, and histograms without their far outliers."
    )
    own = [trace for trace in decay.traces if trace.method == MEAN_SIGNAL]
    return " ".join([caption, *(remark for trace in own for remark in trace.remarks)])
