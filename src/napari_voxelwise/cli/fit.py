"""`voxelwise fit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise import ivim
from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar


def fit(
    path: options.SeriesPath,
    /,
    *,
    out: Path,
    mask: Annotated[tuple[Path, ...], Parameter(negative="", show_default=False)] = (),
    method: options.Method = ivim.DEFAULT_METHOD,
    overwrite: options.Overwrite = False,
    bids_prefix: Annotated[str | None, Parameter(group=options.OUTPUTS)] = None,
    inputs: options.Inputs = options.Inputs(),
    fitting: options.Fitting = options.Fitting(),
    settings: options.Settings = options.Settings(),
    formats: options.Formats = options.Formats(),
) -> None:
    """Fit IVIM or another model to a diffusion series.

    Parameters
    ----------
    out
        The folder for the maps, fit.json and rois.csv.
    mask
        ROIs as NIfTI, NRRD, DICOM SEG or RTSTRUCT; may be repeated. By default, the whole body.
    bids_prefix
        Give the files BIDS-style names that start with this, such as sub-01.
    """
    job = options.job(method, inputs, fitting, settings, formats.outputs(bids_prefix))
    with options.option_hints(), progress_bar() as progress:
        maps = job.run(path, mask, out, fitting.threads, overwrite, progress)
    options.print_notes(maps.record["notes"])
    print(f"Fitted {maps.record['voxels']:,} voxels by {maps.label}. The results are in {out}.")
