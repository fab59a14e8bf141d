"""`voxelwise batch`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise import ivim
from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.ivim.batch.run import COHORT, FAILED, FITTED, PATIENTS, UNCHANGED, run_batch


def batch(
    folder: Path,
    /,
    *,
    out: Path,
    mask: str | None = None,
    method: options.Method = ivim.DEFAULT_METHOD,
    cluster: str | None = None,
    overwrite: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    bids_names: Annotated[
        bool, Parameter(group=options.OUTPUTS, negative="", show_default=False)
    ] = False,
    inputs: options.Inputs = options.Inputs(),
    fitting: options.Fitting = options.Fitting(),
    settings: options.Settings = options.Settings(),
    formats: options.Formats = options.Formats(),
) -> None:
    """Fit every patient in a folder. Run it again to resume, or to redo what has changed.

    Parameters
    ----------
    folder
        A BIDS tree, or a folder with a subfolder or a series for each patient.
    out
        The folder for each patient's maps, cohort.csv and patients.csv.
    mask
        The masks' file name, such as "*lesion*". By default, files named like masks or organs.
    cluster
        The address of a Dask scheduler whose workers see both folders at the same paths.
    overwrite
        Fit every patient again, and replace files that no batch wrote.
    bids_names
        Give the maps of a BIDS tree BIDS-style names.
    """
    job = options.job(method, inputs, fitting, settings, formats.outputs())
    with progress_bar() as progress:
        outcomes = run_batch(
            folder,
            out,
            job,
            masks=mask,
            bids_names=bids_names,
            threads=fitting.threads,
            cluster=cluster,
            overwrite=overwrite,
            progress=progress,
        )
    for outcome in outcomes:
        patient = outcome.patient
        if patient.coded:
            print(f"{patient.name} stands for {patient.series.name}.")
        if outcome.status == FAILED:
            print(f"{patient.name}: {outcome.notes[0]}", file=sys.stderr)
    count = Counter(outcome.status for outcome in outcomes)
    print(
        f"{count[FITTED]} fitted, {count[UNCHANGED]} unchanged, {count[FAILED]} failed. "
        f"The table is {out / COHORT}, and each patient's notes are in {PATIENTS}."
    )
    if count[FAILED]:
        raise InputError(f"{count[FAILED]} of {len(outcomes)} patients could not be fitted.")
