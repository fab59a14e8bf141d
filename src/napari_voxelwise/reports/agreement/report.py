"""The agreement analysis as one HTML page and as CSV files."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.scores import COLOURS, describe, evaluable
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import Agreement, tables
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports.agreement import figures as charts
from napari_voxelwise.reports.html import number, render, shade

WORDS = list(charts.SCALE.values())
TABLES = {
    "kendall_tau.csv": lambda agreement: tables.square(agreement, agreement.tau),
    "overlap.csv": lambda agreement: tables.square(agreement, agreement.overlap),
    "pairs.csv": tables.pairs,
    "cross_tables.csv": lambda a: tables.cross_tables([*a.pairs, *a.intra_reader], WORDS),
    "intra_reader.csv": tables.intra_reader,
    "groups.csv": tables.groups,
    "scaling.csv": tables.coordinates,
    "notes.csv": lambda agreement: tables.Table(["note"], [[note] for note in agreement.notes]),
}
ACCURACY_TABLES = {
    "accuracy.csv": tables.accuracy,
    "lesion_accuracy.csv": tables.lesion_accuracy,
    "accuracy_differences.csv": tables.differences,
    "roc.csv": tables.roc,
}
REPORT = "report.html"
SECTIONS = {
    "accuracy": "Accuracy",
    "tau": "Kendall's tau",
    "overlap": "Evaluable voxels",
    "pairs": "Kappa and differences",
    "intra": "Intra-reader agreement",
    "groups": "Map and trees of readers",
    "boxes": "Box plots",
    "cross": "Cross-tables",
    "maps": "Score maps",
}


def output_paths(folder: PathLike) -> list[Path]:
    return [Path(folder) / name for name in (*TABLES, *ACCURACY_TABLES, REPORT)]


def write_agreement(
    folder: PathLike,
    agreement: Agreement,
    overwrite: bool = False,
    progress: Progress = silent,
    figures: Literal["png", "svg"] | None = None,
) -> Path:
    """Write the CSV files and the report, and return the report's path.

    With `figures`, each figure is also written in that format, into the folder figures.
    """
    folder = Path(folder)
    refuse_existing(output_paths(folder), overwrite)
    page = agreement_page(agreement)
    with writing(folder, progress) as transaction:
        transaction.remove(output_paths(folder) if overwrite else ())
        for name, make in (TABLES | (ACCURACY_TABLES if agreement.accuracy else {})).items():
            table = make(agreement)
            write_csv(folder / name, table.columns, table.rows, overwrite)
        if figures:
            _write_figures(folder / "figures", agreement, figures, overwrite)
        write_text(folder / REPORT, page, overwrite)
    return folder / REPORT


def report_figures(agreement: Agreement) -> dict[str, Figure]:
    """Every figure of the report, by a title that differs from the others in any case."""
    found = _charts(agreement)
    for place, (case, mosaics) in enumerate(_mosaics(agreement).items(), 1):
        found[f"Score maps {place} {case[:60]}"] = charts.score_maps(case, mosaics)
    return found


def agreement_page(agreement: Agreement) -> str:
    """The report. It keeps to the HTML that Qt can draw, because the widget shows it too."""
    with _any_script():
        return render(
            "agreement.html",
            agreement=agreement,
            sections=SECTIONS,
            patients=len(np.unique(agreement.ratings.voxels[agreement.shared, 0])),
            sds=[bootstrap.sd for bootstrap in agreement.bootstraps.values()],
            pairs=tables.pairs(agreement).rows,
            intra_reader=tables.intra_reader(agreement).rows,
            figures=_charts(agreement),
            mosaics=_mosaics(agreement),
            charts=charts,
            legend={describe(value): colour for value, colour in COLOURS.items()},
            words=WORDS,
            number=number,
            shade=shade,
        )


def _write_figures(folder: Path, agreement: Agreement, suffix: str, overwrite: bool) -> None:
    from napari_voxelwise.reports.comparison.figures import save_figure  # slow to import

    with _any_script():
        for title, figure in report_figures(agreement).items():
            stem = re.sub(r"[^\w-]+", "_", title.lower())
            save_figure(figure, folder / f"{stem}.{suffix}", overwrite)


@contextmanager
def _any_script() -> Iterator[None]:
    """A name in a script that matplotlib's font lacks is still legible in the tables."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from", UserWarning)
        yield


def _charts(agreement: Agreement) -> dict[str, Figure]:
    found = {}
    for level, readers in agreement.accuracy.readers.items() if agreement.accuracy else ():
        if drawn := [each for each in readers if each.positives and each.negatives]:
            found[f"ROC {level}"] = charts.roc_curves(drawn)
    if agreement.tree:
        found["Map of readers"] = charts.reader_map(agreement)
        found["Single linkage"] = charts.linkage_tree(agreement)
        found["Consensus tree"] = charts.consensus_tree(agreement)
    return found | {f"Box plots {n}": plot for n, plot in enumerate(_box_plots(agreement), 1)}


def _mosaics(agreement: Agreement) -> dict[str, dict[str, Array]]:
    ratings, judged = agreement.ratings, agreement.accuracy
    rows = {name: ratings.codes[name] for name in [*agreement.readers, *ratings.adjudicators]}
    if judged:
        rows[judged.reference] = ratings.references[judged.reference]
    return charts.case_mosaics(ratings, rows)


def _box_plots(agreement: Agreement) -> list[Figure]:
    """Of scores, then of ratios, with no more readers in a figure than there are colours."""
    ratings, name, most = agreement.ratings, agreement.against, len(charts.LINE_COLOURS)
    reference = evaluable({**ratings.references, **ratings.codes}[name])
    others = [reader for reader in agreement.readers if reader != name]
    scores = list(zip(others, ratings.scores(others), strict=True))
    ratios = [
        (reader, row) for reader, row in ratings.ratios.items() if reader in agreement.readers
    ]
    plots = []
    for rows in scores, ratios:
        shared = [(reader, row) for reader, row in rows if np.isfinite(row + reference).any()]
        for start in range(0, len(shared), most):
            values = dict(shared[start : start + most])
            plots.append(charts.box_plots(values, reference, name, ratio=rows is ratios))
    return plots
