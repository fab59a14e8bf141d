"""`voxelwise compare`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from napari_voxelwise import ivim
from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.ivim.job import fit_mask
from napari_voxelwise.progress import part
from napari_voxelwise.reports.comparison.report import FILES, Report


def compare(
    path: options.SeriesPath,
    /,
    *,
    out: Path,
    methods: Annotated[
        str,
        Parameter(
            help=f"Some of {', '.join(ivim.METHODS)}, with commas between them. The others are "
            "measured against the first."
        ),
    ],
    mask: Annotated[tuple[Path, ...], Parameter(negative="", show_default=False)] = (),
    overwrite: options.Overwrite = False,
    figures: Annotated[Literal["png", "svg"] | None, Parameter(group=options.OUTPUTS)] = None,
    inputs: options.Inputs = options.Inputs(),
    fitting: options.Fitting = options.Fitting(),
    settings: options.Settings = options.Settings(),
) -> None:
    """Fit several methods and write a report.

    Parameters
    ----------
    out
        The folder for report.html and rois.csv.
    mask
        ROIs as NIfTI, NRRD, DICOM SEG or RTSTRUCT; may be repeated. By default, the whole body.
    figures
        Also write each of the report's figures as a file of this kind.
    """
    names = list(dict.fromkeys(methods.replace(",", " ").split()))
    if not names:
        raise InputError(f"--methods names no method. Choose from {', '.join(ivim.METHODS)}.")
    chosen = {name: options.settings_for(name, settings, names) for name in names}
    # A method without the chosen engine runs natively, so that Stan can face least squares.
    engines = [name for name in names if fitting.engine in ivim.METHODS[name].engines] or names
    with protecting(path, *mask, inputs.bvals), progress_bar() as progress:
        refuse_existing([out / name for name in FILES], overwrite)
        series, rois, _ = inputs.load(path, mask, fitting.threads, part(progress, 0, 0.1))
        inside, fits = fit_mask(rois), []
        for place, name in enumerate(names):
            share = part(part(progress, 0.1, 0.7), place / len(names), (place + 1) / len(names))
            engine = fitting.engine if name in engines else "native"
            how = fitting.seed, fitting.threads, engine, chosen[name], share
            fits.append(ivim.fit(series, name, inside, *how))
        Report(series, fits, rois).write_folder(out, figures, overwrite, part(progress, 0.7, 1))
    options.print_notes(note for maps in fits for note in maps.record["notes"])
    print(f"Compared {', '.join(names)}. The report is {out / FILES[0]}.")
