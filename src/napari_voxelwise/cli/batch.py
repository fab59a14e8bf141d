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
from napari_voxelwise.ivim.batch import (
    COHORT,
    FAILED,
    FITTED,
    PATIENTS,
    PLANNED,
    UNCHANGED,
    Batch,
    Outcome,
)

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
LISTED = 5


def batch(
    folder: Path,
    /,
    *,
    out: Path,
    mask: str | None = None,
    method: options.Method = ivim.DEFAULT_METHOD,
    cluster: str | None = None,
    dry_run: Flag = False,
    overwrite: Flag = False,
    key: Path | None = None,
    keep_names: Flag = False,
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
    dry_run
        Show which series and masks each patient has, and write nothing.
    key
        The file that says what each code in the results stands for. By default, OUT.key.csv.
    keep_names
        Use the names of folders, files and ROIs as they are: none of them identifies a patient.
    overwrite
        Fit every patient again, and replace files that no batch wrote.
    bids_names
        Give the maps of a BIDS tree BIDS-style names.
    """
    job = options.job(method, inputs, fitting, settings, formats.outputs())
    with progress_bar() as progress:
        progress(0, "Looking for patients")
        planned = Batch(
            folder,
            out,
            job,
            masks=mask,
            bids_names=bids_names,
            key=key,
            keep_names=keep_names,
            threads=fitting.threads,
            cluster=cluster,
            overwrite=overwrite,
        )
        outcomes = planned.dry_run(progress) if dry_run else planned.run(progress)
    count, root = Counter(outcome.status for outcome in outcomes), folder.resolve()
    for outcome in outcomes:
        if dry_run:
            _show_pairing(outcome, root)
        if outcome.status == FAILED:
            print(f"{outcome.visit.name}: {outcome.detail}", file=sys.stderr)
    unused = [f"{path.relative_to(root)} ({why})" for path, why in planned.cohort.unused.items()]
    for line in unused if dry_run else unused[:LISTED]:
        print(f"Not used: {line}")
    if not dry_run and len(unused) > LISTED:
        print(f"Not used: {len(unused) - LISTED} more, which --dry-run lists.")
    if dry_run:
        print(
            f"{count[PLANNED]} to be fitted, {count[UNCHANGED]} unchanged, {count[FAILED]} refused."
        )
    else:
        print(
            f"{count[FITTED]} fitted, {count[UNCHANGED]} unchanged, {count[FAILED]} failed. "
            f"The table is {out / COHORT}, and each patient's notes are in {PATIENTS}."
        )
    if planned.key.codes and not (dry_run or keep_names):
        print(
            f"Names that could identify a patient became codes. The key is {planned.key.path}: "
            "keep it private. If no folder or ROI is named after a person, add --keep-names."
        )
    if count[FAILED]:
        verb = "cannot" if dry_run else "could not"
        raise InputError(f"{count[FAILED]} of {len(outcomes)} patients {verb} be fitted.")


def _show_pairing(outcome: Outcome, root: Path) -> None:
    visit, chosen = outcome.visit, f" ({outcome.detail})" if outcome.status == PLANNED else ""
    coded = "" if outcome.label.name == visit.name else ", under a code"
    print(f"{visit.name}: {'refused' if outcome.status == FAILED else outcome.status}{coded}")
    print(f"  series: {visit.series.relative_to(root)}{chosen}")
    for mask in visit.masks:
        print(f"  mask:   {mask.relative_to(root)}")
    for note in outcome.notes if outcome.status != FAILED else ():
        print(f"  {note}")
