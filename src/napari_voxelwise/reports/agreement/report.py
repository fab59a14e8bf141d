"""The agreement analysis as one HTML page and as CSV files."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.scores import COLOURS, describe
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.mrsi.agreement import Agreement, tables
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports.agreement import figures
from napari_voxelwise.reports.agreement import figures as score_strips
from napari_voxelwise.reports.html import number, render, shade

WORDS = list(figures.SCALE.values())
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
REPORT = "report.html"
SECTIONS = {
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
    return [Path(folder) / name for name in (*TABLES, REPORT)]


def write_agreement(
    folder: PathLike, agreement: Agreement, overwrite: bool = False, progress: Progress = silent
) -> Path:
    """Write the CSV files and the report, and return the report's path."""
    refuse_existing(output_paths(folder), overwrite)
    page = agreement_page(agreement)
    with writing(folder, progress) as transaction:
        transaction.remove(output_paths(folder) if overwrite else ())
        for name, make in TABLES.items():
            table = make(agreement)
            write_csv(Path(folder) / name, table.columns, table.rows, overwrite)
        write_text(Path(folder) / REPORT, page, overwrite)
    return Path(folder) / REPORT


def agreement_page(agreement: Agreement) -> str:
    """The report. It keeps to the HTML that Qt can draw, because the widget shows it too."""
    ratings, readers = agreement.ratings, agreement.readers
    with warnings.catch_warnings():
        # A name in a script that matplotlib's font lacks is still legible in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from", UserWarning)
        return render(
            "agreement.html",
            agreement=agreement,
            sections=SECTIONS,
            patients=len(np.unique(ratings.voxels[agreement.shared, 0])),
            spread=[bootstrap.sd for bootstrap in agreement.bootstraps.values()],
            pairs=tables.pairs(agreement).rows,
            intra_reader=tables.intra_reader(agreement).rows,
            figures=figures,
            box_plots=_box_plots(agreement),
            strips=score_strips.case_strips(ratings, readers),
            limits=score_strips,
            legend={describe(value): colour for value, colour in COLOURS.items()},
            words=WORDS,
            number=number,
            shade=shade,
        )


def _box_plots(agreement: Agreement) -> list[Figure]:
    """Of scores, then of ratios, with no more readers in a figure than there are colours."""
    ratings, name, most = agreement.ratings, agreement.reference, len(figures.LINE_COLOURS)
    reference = ratings.scores([name])[0]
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
            plots.append(figures.box_plots(values, reference, name, ratio=rows is ratios))
    return plots
