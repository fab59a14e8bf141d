"""`voxelwise agreement`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.mrsi.agreement import compare, load_ratings
from napari_voxelwise.reports.agreement.report import output_paths, write_agreement

Flag = Annotated[bool, Parameter(negative="")]


def agreement(
    study_or_csv: Path,
    /,
    *,
    out: Path,
    readers: str | None = None,
    mean: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    against: str | None = None,
    reference: str | None = None,
    figures: Literal["png", "svg"] | None = None,
    samples: int = 100,
    seed: int = 0,
    reversed_scale: Flag = False,
    overwrite: Flag = False,
) -> None:
    """Measure the agreement between MRSI readers.

    Parameters
    ----------
    study_or_csv
        A study, or a table with the columns case, x, y, z, reader and score, and optionally mode
        and repeat.
    out
        The folder for report.html, kendall_tau.csv and the other tables.
    readers
        The readers to compare, separated by commas. All, unless given.
    mean
        Add the mean of some readers as a reader: e1,e2 or, with a name, ea=e1,e2.
    against
        The reader that the box plots are drawn against.
    reference
        The reference standard, or a reader to take as one. Its 4 and 5 are tumour. Adds
        accuracy.csv, with each reader's AUC, sensitivity and specificity.
    figures
        Also write each figure of the report in this format.
    samples
        Bootstrap samples, of patients and of voxels each.
    seed
        The bootstraps' random seed.
    reversed_scale
        The table's 1 means tumour and its 5 no tumour.
    overwrite
        Replace earlier results in the folder.
    """
    with protecting(study_or_csv):
        refuse_existing(output_paths(out), overwrite)
    ratings = load_ratings(study_or_csv, reversed_scale)
    for text in mean:
        name, _, members = text.rpartition("=")
        ratings = ratings.with_mean(ratings.names_in(members), name.strip())
    chosen = None if readers is None else [*ratings.names_in(readers), *ratings.members]
    result = compare(ratings, chosen, against, samples, seed, reference=reference)
    report = write_agreement(out, result, overwrite, figures=figures)
    for note in result.notes:
        print(note, file=sys.stderr)
    print(f"Compared {len(result.readers)} readers on {result.shared.sum():,} voxels: {report}")
