"""`voxelwise compare`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter

from napari_voxelwise import ivim
from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import protecting, refuse_existing
from napari_voxelwise.ivim.fitting import checked_method
from napari_voxelwise.ivim.job import fit_mask
from napari_voxelwise.ivim.maps import IMPORTED
from napari_voxelwise.ivim.methods.b_values import usable_volumes
from napari_voxelwise.ivim.methods.base import Settings
from napari_voxelwise.ivim.models import ADC, model_named
from napari_voxelwise.progress import part
from napari_voxelwise.reports.comparison.report import FILES, Report

SWITCHES = {"": 1, "true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}


def compare(
    path: options.SeriesPath,
    /,
    *,
    out: Path,
    methods: Annotated[
        str,
        Parameter(
            help=f"Some of {', '.join(ivim.METHODS)}, with commas between them. The others are "
            "compared with the first. A method may have settings of its own, as in "
            "lsq-seg,lsq-seg:b-threshold=400."
        ),
    ] = ivim.DEFAULT_METHOD,
    mask: Annotated[tuple[Path, ...], Parameter(negative="", show_default=False)] = (),
    imports: Annotated[
        tuple[str, ...], Parameter(name="--import", negative="", show_default=False)
    ] = (),
    import_convention: Literal["sum", "separate"] | None = None,
    overwrite: options.Overwrite = False,
    figures: Annotated[Literal["png", "svg"] | None, Parameter(group=options.OUTPUTS)] = None,
    inputs: options.Inputs = options.Inputs(),
    fitting: options.Fitting = options.Fitting(),
    settings: options.Settings = options.Settings(),
) -> None:
    """Fit several methods or models and write a report.

    Here --model takes several, with commas between them. The report then says which of them the
    data support.

    Parameters
    ----------
    out
        The folder for report.html and rois.csv.
    mask
        ROIs as NIfTI, NRRD, DICOM SEG or RTSTRUCT; may be repeated. By default, the whole body.
    imports
        Another tool's maps as NAME=FOLDER, in files such as D.nii.gz; may be repeated.
    import_convention
        How that tool writes the fast term: sum for exp(-b D*), separate for exp(-b (D + D*)).
    figures
        Also write each of the report's figures as a file of this kind.
    """
    requests = _requests(methods, fitting, settings)
    named = [
        item.rpartition("=")[::2] if not Path(item).exists() else ("", item) for item in imports
    ]
    folders = [(name or IMPORTED, Path(folder)) for name, folder in named]
    with protecting(path, *mask, inputs.bvals), progress_bar() as progress:
        refuse_existing([out / name for name in FILES], overwrite)
        series, rois, _ = inputs.load(path, mask, fitting.threads, part(progress, 0, 0.1))
        imported = [
            ivim.import_maps(series, folder, name, import_convention) for name, folder in folders
        ]
        for request in requests:  # so that no refusal comes after a long fit
            method, model = checked_method(request.method, request.model)
            usable_volumes(series.b_values, model, method, request.settings)
        inside, fits = fit_mask(rois), []
        for place, (name, model_name, engine, chosen) in enumerate(requests):
            share = part(
                part(progress, 0.1, 0.7), place / len(requests), (place + 1) / len(requests)
            )
            how = fitting.seed, fitting.threads, engine, chosen, share, model_name
            fits.append(ivim.fit(series, name, inside, *how))
        report = Report(series, [*fits, *imported], rois)
        report.write_folder(out, figures, overwrite, part(progress, 0.7, 1))
    options.print_notes(note for maps in report.fits for note in maps.record["notes"])
    labels = ", ".join(maps.label for maps in report.fits)
    print(f"Compared {labels}. The report is {out / FILES[0]}.")


class _Request(NamedTuple):
    method: str
    model: str
    engine: str
    settings: Settings


def _requests(methods: str, fitting: options.Fitting, settings: options.Settings) -> list[_Request]:
    """Each method with each model that it serves."""
    items = [item.split(":") for item in methods.replace(",", " ").split()]
    names = [name for name, *_ in items]
    if not names:
        raise InputError(f"--methods names no method. Choose from {', '.join(ivim.METHODS)}.")
    models = [model_named(name).name for name in (fitting.model or "").replace(",", " ").split()]
    requests = []
    for name, *own in items:
        chosen, method = options.settings_for(name, settings, names), ivim.METHODS[name]
        chosen = replace(chosen, **dict(_setting(name, text) for text in own))
        # A method without the chosen engine runs natively, so that Stan can face least squares.
        served_elsewhere = any(fitting.engine in ivim.METHODS[each].engines for each in names)
        native = served_elsewhere and fitting.engine not in method.engines
        engine = "native" if native else fitting.engine
        # The method adc is its model; the others must serve one of those asked for.
        asked = models if models and name != ADC.name else [method.default_model]
        for model in [each for each in asked if each in method.served] or asked:
            checked_method(name, model, engine)
            requests.append(_Request(name, model, engine, chosen))
    for model in set(models) - {request.model for request in requests}:
        checked_method(names[0], model)
    return list(dict.fromkeys(requests))


def _setting(method: str, text: str) -> tuple[str, float]:
    """From name=value, or a switch's name alone."""
    key, _, value = text.partition("=")
    name, known = key.replace("-", "_"), asdict(ivim.METHODS[method].settings())
    if name not in known:
        raise InputError(f"{method} has no setting “{key}”. It has {', '.join(known)}.")
    try:
        return name, float(
            SWITCHES.get(value.lower(), value) if isinstance(known[name], bool) else value
        )
    except ValueError:
        raise InputError(f"The setting {key} takes a number, not “{value}”.") from None
