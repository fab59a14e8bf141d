"""Maps that another tool made, as one more fit of a series."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti, nrrd
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.curves import Curves, grid_axes
from napari_voxelwise.ivim.fitting import fit_by
from napari_voxelwise.ivim.maps import IMPORTED, Maps
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.ivim.models import MODELS, Parameter, SignalModel
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, silent

# How the other tool writes the fast term.
CONVENTIONS = {"sum": "exp(-b D*), as OSIPI and DIPY do", "separate": "exp(-b (D + D*)), as here"}
# What tools call a map, besides its name here. Of two files, that with the earlier word is taken.
SYNONYMS = {
    "D": ("dt", "dslow", "dapp", "ddc", "adc"),
    "f": ("fivim", "fp", "pf", "ffast", "fraction"),
    "Dstar": ("dp", "ds", "dfast"),
    "K": ("kapp", "akc", "mk", "kurtosis"),
}
NOT_ESTIMATES = {"low", "high", "sd", "std", "error"}
# Each is 1,000 times the next, so a map's median tells them apart.
DIFFUSIVITY_UNITS = {"m²/s": 1e6, "mm²/s": 1, "10⁻³ mm²/s": 1e-3, "10⁻⁶ mm²/s": 1e-6}
# The medians that a diffusivity can have in mm2/s: that of tissue, and that of perfusion.
TISSUE_MEDIANS, PERFUSION_MEDIANS = (0.15e-3, 4.5e-3), (1.5e-3, 1.5)

Source = PathLike | Array


def import_maps(
    series: Series,
    sources: PathLike | list[Path] | Mapping[str, Source],
    name: str = IMPORTED,
    convention: str | None = None,
    progress: Progress = silent,
) -> Maps:
    """`sources` is a folder or files named after their parameters, or a map for each by name.

    A map is a NIfTI or NRRD file, or an (x, y, z) array. The parameters that are there decide the
    model. With a D*, `convention` is needed: a key of `CONVENTIONS`. Units are recognised and
    converted. S0, rmse and the flags are measured on `series`.
    """
    if not name.strip():
        raise InputError("The imported maps need a name.")
    found = sources if isinstance(sources, Mapping) else find_maps(sources)
    volumes = {key: _on_grid(source, series) for key, source in found.items()}
    volumes = {key: volume for key, volume in volumes.items() if not np.isnan(volume).all()}
    model = _model_of(set(volumes))
    # Tools fill what they did not fit with zero or NaN.
    inside = np.all([np.isfinite(volume) for volume in volumes.values()], axis=0)
    inside &= volumes["D"] > 0
    if not inside.any():
        raise InputError("The imported D has no value within the series. Is it of another scan?")
    notes = []
    for parameter in model.estimated:
        factor, unit = _unit(parameter, volumes[parameter.name][inside])
        volumes[parameter.name] = volumes[parameter.name] * np.float32(factor)
        if unit:
            notes.append(f"Its {parameter.label} was read as {unit}.")
    if rates := [each.name for each in model.estimated if each.name.startswith("Dstar")]:
        if convention not in CONVENTIONS:
            choices = "; ".join(f"{key} for {words}" for key, words in CONVENTIONS.items())
            raise InputError(f"State the convention of the imported D*: {choices}.")
        notes.append(f"Its fast term is {CONVENTIONS[convention]}.")
        if convention == "sum":
            volumes |= {rate: volumes[rate] - volumes["D"] for rate in rates}
            notes.append("D was therefore subtracted from its D*.")

    def look_up(curves: Curves, _: Settings, __: Run) -> Estimate:
        grids = (volumes[key].transpose(grid_axes(series)) for key in model.names)
        values = np.stack([grid[curves.positions] for grid in grids], axis=-1)
        outside = (values <= model.low) | (values >= model.high)
        converged, undetermined = np.ones(len(curves), bool), np.zeros_like(outside)
        return Estimate(values, converged, outside, undetermined, notes=tuple(notes))

    method = Method(IMPORTED, "", Settings, look_up)
    maps = fit_by(method, model, Settings(), series, inside, progress=progress)
    return replace(maps, record=maps.record | {"name": name, "imported_convention": convention})


def find_maps(places: PathLike | list[Path]) -> dict[str, Path]:
    """The file of each parameter, among some files or those of a folder, by their names."""
    paths = places if isinstance(places, list) else [Path(places)]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"There is no {missing[0]}.")
    paths = [each for p in paths for each in (sorted(p.iterdir()) if p.is_dir() else [p])]
    words = {
        name: (name.lower(), *SYNONYMS.get(name, ()))
        for model in MODELS.values()
        for name in model.names
    }
    ranked: dict[str, list[tuple[int, Path]]] = {}
    for path in filter(_is_map, paths):
        stem = re.sub(r"model-[a-z0-9]+", "", path.name.lower())
        tokens = set(re.findall(r"[a-z0-9]+", re.sub(r"[ _-]?(\*|star)", "star", stem)))
        ranks = {key: [i for i, w in enumerate(words[key]) if w in tokens] for key in words}
        named = [key for key in ranks if ranks[key]]
        # A name with two parameters is their product.
        if len(named) == 1 and not tokens & NOT_ESTIMATES:
            ranked.setdefault(named[0], []).append((ranks[named[0]][0], path))
    for name, files in ranked.items():
        files.sort()
        if len(files) > 1 and files[0][0] == files[1][0]:
            raise InputError(
                f"Both {files[0][1].name} and {files[1][1].name} are named like a map of {name}."
            )
    return {name: files[0][1] for name, files in ranked.items()}


def _is_map(path: Path) -> bool:
    readable = nifti.is_nifti(path) or path.suffix.lower() in (".nrrd", ".nhdr")
    return readable and not path.name.startswith(".")


def _on_grid(source: Source, series: Series) -> Array:
    if isinstance(source, np.ndarray):
        label, image = "An imported map", geometry.Image(source, series.affine)
        placed = False
    elif nifti.is_nifti(path := Path(source)):
        label, image = path.name, nifti.read_image(path)
        # Scripts often save a map with no position, or with the identity in its place.
        placed = nifti.is_placed(nifti.open_nifti(path)) and (image.affine != np.eye(4)).any()
    else:
        label, image, placed = path.name, nrrd.read_image(path)[0], True
    if image.data.ndim != 3 or (not placed and image.data.shape != series.shape):
        raise InputError(
            f"{label} has shape {image.data.shape}, but the series has {series.shape}."
        )
    data = image.data.astype(np.float32)
    if not placed:
        return data
    return geometry.resample(geometry.Image(data, image.affine), series.shape, series.affine)


def _model_of(names: set[str]) -> SignalModel:
    for model in MODELS.values():
        if set(model.names) <= names <= set(model.parameters):
            return model
    sets = "; ".join(", ".join(model.names) for model in MODELS.values())
    raise InputError(
        f"The maps to import are those of {', '.join(sorted(names)) or 'no known parameter'}. "
        f"One of these sets is needed, in files named like D.nii.gz: {sets}."
    )


def _unit(parameter: Parameter, values: Array) -> tuple[float, str]:
    """The factor to our unit, and the name of theirs if it could have been another."""
    # Where a tool finds no perfusion it often writes zero.
    median = float(np.median(values[values > 0])) if (values > 0).any() else parameter.typical
    if parameter.unit == "mm2/s":
        low, high = PERFUSION_MEDIANS if parameter.logarithmic else TISSUE_MEDIANS
        for unit, factor in DIFFUSIVITY_UNITS.items():
            if low <= median * factor < high:
                return factor, unit
    elif median <= parameter.high or np.isclose(median, 1):
        return 1, "a fraction" * (parameter.unit == "fraction")
    elif parameter.unit == "fraction" and np.percentile(values, 95) <= 100 and median < 60:
        return 0.01, "per cent"
    raise InputError(
        f"The imported {parameter.label} has a median of {median:.3g}, which fits no usual "
        f"unit. Save it {'in mm²/s' if parameter.unit == 'mm2/s' else 'without scaling'}."
    )
