"""`voxelwise change`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.ivim import visits
from napari_voxelwise.ivim.models import model_named
from napari_voxelwise.ivim.visits.registration import LARGEST_NUDGE
from napari_voxelwise.progress import part
from napari_voxelwise.reports.change import FILES, write_change

Masks = Annotated[tuple[Path, ...], Parameter(negative="", show_default=False)]


def change(
    before: Path,
    after: Path,
    /,
    *,
    mask: Masks,
    out: Path,
    after_mask: Masks = (),
    model: str | None = None,
    nudge: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    dates: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    threads: int | None = None,
    overwrite: options.Overwrite = False,
    inputs: options.Inputs = options.Inputs(),
    after_bvals: Annotated[str | None, Parameter(group=options.INPUTS)] = None,
    after_series: Annotated[str | None, Parameter(group=options.INPUTS)] = None,
) -> None:
    """Measure how each ROI has changed between two visits.

    The options for reading apply to both visits.

    Parameters
    ----------
    before
        The earlier diffusion series.
    after
        The later one.
    mask
        The earlier visit's ROIs; may be repeated. They are carried over to the later visit.
    out
        The folder for report.html, change.csv, the later ROIs and the map of the change.
    after_mask
        The later visit's own ROIs, which replace carried ones of the same name; may be repeated.
    model
        The signal model. By default ivim, or adc where the visits share too few b-values.
    nudge
        Move the carried ROIs by so many mm to the right, front and head, such as 0,-3,0.
    dates
        Put the visits' dates in the report. Without it, it has only the days between them.
    threads
        By default, one for each core.
    after_bvals
        The later visit's b-values, if they differ from --bvals.
    after_series
        The later visit's series, if it differs from --series.
    """
    shift, name = _millimetres(nudge) if nudge else None, model and model_named(model).name
    later = replace(inputs, bvals=after_bvals or inputs.bvals, series=after_series or inputs.series)
    read = before, after, *mask, *after_mask, inputs.bvals, after_bvals
    with protecting(*read), progress_bar() as progress:
        refuse_existing([out / each for each in FILES], overwrite)
        first, rois, _ = inputs.load(before, mask, threads, part(progress, 0, 0.15))
        try:
            second, drawn, _ = later.load(after, after_mask, threads, part(progress, 0.15, 0.3))
        except InputError as error:
            text = str(error).replace("--series", "--after-series")
            raise InputError(text.replace("--bvals", "--after-bvals")) from error
        found = visits.register_visits(first, second, rois, threads, part(progress, 0.3, 0.5))
        found, fitting = found.nudged(shift) if shift else found, part(progress, 0.5, 0.8)
        try:
            result = visits.compare_visits(
                first, second, rois, drawn, found, name, threads, fitting
            )
        except visits.RegistrationFailed as error:
            raise InputError(f"{error} Give the later visit's own with --after-mask.") from error
        write_change(out, result, overwrite, dates, part(progress, 0.8, 1))
    options.print_notes([*first.notes, *second.notes, *result.notes])
    print(f"Compared {len(result.before_rois)} of the ROIs. The report is {out / FILES[0]}.")


def _millimetres(text: str) -> list[float]:
    try:
        numbers = [float(each) for each in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != 3 or not all(abs(each) <= LARGEST_NUDGE for each in numbers):
        raise InputError(
            f"--nudge takes three distances of up to {LARGEST_NUDGE} mm, such as 0,-3,0, "
            f"not “{text}”."
        )
    return numbers
