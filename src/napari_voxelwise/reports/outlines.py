"""Two readers' outlines as a folder: a printable page and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import outlines
from napari_voxelwise.ivim.outlines import OutlineRow, ReaderAgreement
from napari_voxelwise.ivim.statistics import MapAgreement
from napari_voxelwise.parallel import batches
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports import html
from napari_voxelwise.reports.change_lines import parameter_of
from napari_voxelwise.reports.comparison import charts, figures, wording

FILES = ("report.html", "outlines.csv", "agreement.csv")
COLOUR, CHARTS_IN_A_ROW = "#0072b2", 3


def write_outlines(
    folder: PathLike,
    cases: Mapping[str, Sequence[OutlineRow]],
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    """Write all of `FILES` or none. `cases` has each one's rows by its name."""
    page, table, summary = paths = [Path(folder) / name for name in FILES]
    refuse_existing(paths, overwrite)
    rows = [row for each in cases.values() for row in each]
    agreements = outlines.reader_agreement(rows)
    text = html.render(
        "outlines.html",
        cases=cases,
        agreements=agreements,
        pictures=_pictures(rows, agreements),
        parameter_of=parameter_of,
        wording=wording,
    )
    with writing(folder, progress):
        named = [(name, *row) for name, each in cases.items() for row in each]
        write_csv(table, ("patient", *OutlineRow._fields), named, overwrite)
        write_csv(summary, ReaderAgreement._fields, agreements, overwrite)
        write_text(page, text, overwrite)


def _pictures(
    rows: Sequence[OutlineRow], agreements: Sequence[ReaderAgreement]
) -> Iterator[tuple[str, Figure]]:
    """Each ROI's name, and its Bland-Altman plots."""
    groups, plots = outlines.by_measure(rows), dict[str, list[charts.Chart]]()
    for each in agreements:
        values = np.array([(row.first, row.second) for row in groups[each[:3]]]).T
        roi, limits = Roi(each.roi, np.empty(0)), (each.bias, each.lower, each.upper)
        pair = MapAgreement(roi, each.parameter, each.cases, values[0], values[1], *limits)
        chart = charts.bland_altman_chart([pair], parameter_of(each), [COLOUR], "first", "second")
        marks = [replace(chart.marks[0], style="points"), *chart.marks[1:]]
        plots.setdefault(each.roi, []).append(replace(chart, marks=marks))
    for name, own in plots.items():
        yield name, figures.chart_figure([own[row] for row in batches(len(own), CHARTS_IN_A_ROW)])
