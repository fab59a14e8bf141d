"""`voxelwise outlines`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise import ivim
from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.ivim.batch.readers import cohort_outlines
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.outlines import compare_outlines
from napari_voxelwise.reports.outlines import FILES, write_outlines


def outlines(
    path: Path,
    /,
    *,
    first: str,
    second: str,
    out: Path,
    model: str | None = None,
    key: Path | None = None,
    keep_names: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    overwrite: options.Overwrite = False,
    inputs: options.Inputs = options.Inputs(),
) -> None:
    """Compare two readers' outlines, in one series or throughout a cohort.

    Parameters
    ----------
    path
        A diffusion series, or a cohort's folder as for batch.
    first
        The first reader's mask; for a cohort, the masks' file name, such as "*reader1*".
    second
        The second reader's.
    out
        The folder for report.html, outlines.csv and agreement.csv.
    model
        The signal model. By default ivim, or adc where the b-values are too few.
    key
        For a cohort, the file that says what each code stands for. By default, OUT.key.csv.
    keep_names
        Use the names of folders, files and ROIs as they are: none of them identifies a patient.
    """
    refused: dict[str, str] = {}
    with protecting(path, first, second, inputs.bvals), progress_bar() as progress:
        refuse_existing([out / name for name in FILES], overwrite)
        if Path(first).exists() or Path(second).exists() or not path.is_dir():
            series, rois, notes = inputs.load(path, Path(first), None, progress)
            theirs = ivim.load_rois(second, series)
            cases = {"": compare_outlines(series, rois, theirs, model)}
            options.print_notes(notes)
        else:
            job, naming = Job(inputs.loading(), model=model), {"key": key, "keep_names": keep_names}
            cases, refused = cohort_outlines(path, out, (first, second), job, progress, **naming)
        if cases:
            write_outlines(out, cases, overwrite, progress)
    for name, cause in refused.items():
        print(f"{name}: {cause}", file=sys.stderr)
    if cases:
        print(f"Compared the outlines in {len(cases)} series. The report is {out / FILES[0]}.")
    if refused:
        raise InputError(f"{len(refused)} of {len(refused) + len(cases)} cases were left out.")
