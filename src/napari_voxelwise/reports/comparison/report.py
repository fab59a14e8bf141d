"""The IVIM report: maps, curves, histograms, statistics and methods on one printable page.

It is made from arrays and fit records alone, which hold no patient identity and no path.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim import decay as inspection
from napari_voxelwise.ivim import models, statistics
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports import html
from napari_voxelwise.reports.comparison import charts, figures, map_grid, wording

FILES = ("report.html", "rois.csv")
FIGURE_FOLDER = "figures"
FIGURE_NAME = re.compile(r"(maps-slice-\d+|roi-\d+|agreement-.+)\.(png|svg)")
# More would make a page that nobody prints; the tables hold every ROI.
PLOTTED_ROIS = 8
SLICES = 3

# A file name, a caption and the figure.
Picture = tuple[str, str, Figure]


@dataclass(frozen=True, eq=False)
class Report:
    """`stale` says, by method, why a fit no longer matches its inputs. `notes` are sentences."""

    series: Series
    fits: Sequence[Maps]
    rois: Sequence[Roi] = ()
    truth: Mapping[str, Array] | None = None
    stale: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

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
        """Write `FILES`, and with "png" or "svg" each figure as a file of its own too."""
        folder = Path(folder)
        sections = self._map_pictures(), self._roi_pictures(), self._agreement_pictures()
        pictures = {
            folder / FIGURE_FOLDER / f"{name}.{figure_format}": figure
            for name, _, figure in (itertools.chain(*sections) if figure_format else ())
        }
        refuse_existing([*(folder / name for name in FILES), *pictures], overwrite)
        with writing(folder, progress) as transaction:
            if (folder / FILES[0]).exists():
                earlier = (folder / FIGURE_FOLDER).glob("*")
                transaction.remove(path for path in earlier if FIGURE_NAME.fullmatch(path.name))
            write_csv(folder / FILES[1], statistics.COLUMNS, self._rows, overwrite)
            for path, figure in pictures.items():
                figures.save_figure(figure, path, overwrite)
            self.write(folder / FILES[0], overwrite, progress)

    @cached_property
    def _regions(self) -> list[Roi]:
        return statistics.regions(self.fits, self.rois)

    @cached_property
    def _rows(self) -> list[statistics.RoiRow]:
        return statistics.roi_table(self.fits, self._regions, self.truth)

    @cached_property
    def _agreements(self) -> dict[str, list[statistics.MapAgreement]]:
        """Every other method against the first."""
        first, *others = self.fits
        return {
            second.method: [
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
                progress(next(steps) / total, "Writing the report")
                yield picture

        hidden = ("parameter", "unit", "roi_voxels")
        return html.render(
            "comparison.html",
            report=self,
            map_pictures=reported(self._map_pictures()),
            roi_pictures=reported(self._roi_pictures()),
            agreement_pictures=reported(self._agreement_pictures()),
            rows=self._rows,
            columns=[name for name in wording.shown_columns(self._rows) if name not in hidden],
            parameters={name: models.PARAMETERS[name] for name in statistics.estimated(self.fits)},
            agreements=self._agreements,
            unplotted=len(self._regions[PLOTTED_ROIS:]),
            convention=self.fits[0].equation,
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
        sheet = map_grid.methods_sheet(self.fits, truth=self.truth)
        underlay = series.signal[..., series.b_values.argmin()]
        for index in self._slices:
            caption = (
                f"Slice {index + 1} of {grid.shape[grid.slice_axis]}, over the image at "
                f"b = {series.b_values.min():g}. Each column has one colour scale."
            )
            figure = figures.sheet_figure(sheet, grid, underlay, self.rois, index)
            yield f"maps-slice-{index + 1}", caption, figure

    def _roi_pictures(self) -> Iterator[Picture]:
        for place, roi in enumerate(self._regions[:PLOTTED_ROIS], 1):
            decay = inspection.roi_decay(self.series, self.fits, roi.mask)
            curves = [charts.decay_chart(decay, log=True), charts.residual_chart(decay)]
            names = statistics.estimated(self.fits)
            histograms = [charts.histogram_chart(decay, name) for name in names]
            yield f"roi-{place}", _caption(roi, decay), figures.chart_figure([curves, histograms])

    def _agreement_pictures(self) -> Iterator[Picture]:
        first, colours = self.fits[0].method, map_grid.roi_colours(self._regions[:PLOTTED_ROIS])
        for second, pairs in self._agreements.items():
            by_parameter = [
                [pair for pair in pairs if pair.parameter == name][:PLOTTED_ROIS]
                for name in dict.fromkeys(pair.parameter for pair in pairs)
            ]
            rows = [
                [chart(some, colours, first, second) for some in by_parameter]
                for chart in (charts.scatter_chart, charts.bland_altman_chart)
            ]
            caption = (
                f"{second} against {first}, voxel by voxel, with Bland–Altman plots below. Large "
                "ROIs are sampled, and the axes leave out far outliers."
            )
            yield f"agreement-{second}", caption, figures.chart_figure(rows)


def _caption(roi: Roi, decay: inspection.Decay) -> str:
    caption = (
        f"{roi.name}: the mean signal of {wording.voxel_count(decay.voxels)}, the mean of "
        "each method's curves, and histograms without their far outliers."
    )
    for trace in decay.traces:
        if trace.method == inspection.MEAN_SIGNAL:
            found = wording.parameter_list(trace.values)
            caption += f" Least squares of the mean signal: {found}. {wording.UNITS_NOTE}"
    return caption
