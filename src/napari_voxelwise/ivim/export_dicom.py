"""What the parameters are called in DICOM (PS3.16), and the objects of one fit."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydicom.sr.coding import Code

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import atomic_path, refuse_existing, writing
from napari_voxelwise.formats.common.records import DicomSource
from napari_voxelwise.formats.dicom.write import (
    Quantity,
    SourceStudy,
    classic_series,
    colour_series,
)
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.maps import Maps, method_label
from napari_voxelwise.ivim.methods.registry import METHODS
from napari_voxelwise.ivim.models import MODELS
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, silent

OWN_SCHEME = "99VOXELWISE"
MM2_PER_S, NO_UNITS = Code("mm2/s", "UCUM", "mm2/s"), Code("1", "UCUM", "no units")


def source_study(source: DicomSource, maps: Maps) -> SourceStudy:
    """Each method and model numbers its series apart, so that an archive lists them apart."""
    methods, models = [*METHODS, maps.method], [*MODELS, maps.model]
    number = methods.index(maps.method) * len(models) + models.index(maps.model)
    return SourceStudy(source, maps.affine, number)


def parametric_maps(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield study.parametric_map(maps[name], *_described(maps, name))


def classic_images(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield from classic_series(study, maps[name], *_described(maps, name))


def write_colour_series(
    folder: Path,
    series: Series,
    frames: Iterable[Array],
    affine: Array,
    description: str,
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    """As the files 0001.dcm and so on. The arguments are those of `colour_series`."""
    if series.dicom is None:
        raise InputError("A DICOM series can be written only for a series read from DICOM.")
    earlier = sorted(folder.glob("[0-9][0-9][0-9][0-9].dcm"))
    refuse_existing(earlier, overwrite)
    images = colour_series(SourceStudy(series.dicom, series.affine), frames, affine, description)
    with writing(folder, progress) as transaction:
        transaction.remove(earlier)
        for number, image in enumerate(images, 1):
            with atomic_path(folder / f"{number:04}.dcm", overwrite) as partial:
                image.save_as(partial, enforce_file_format=True)


def _described(maps: Maps, name: str) -> tuple[Quantity, str]:
    parameter, about = maps.parameter(name), maps.description
    label = parameter.label if parameter.label.isascii() else name
    code = _code(parameter.dicom, name, parameter.meaning)
    model = _code(about["model_dicom"], maps.model, f"{about['model_label']} diffusion model")
    unit = MM2_PER_S if parameter.unit == "mm2/s" else NO_UNITS
    # A product such as fD* has no bound of its own, and stays well below that of its factors.
    estimated = MODELS[maps.model].estimated if maps.model in MODELS else ()
    high = next((each.high for each in estimated if each.name == name), 0.5)
    words = dict.fromkeys([about["model_label"], label, method_label(maps.method)])
    return Quantity(label, code, unit, model, high), " ".join(words)


def _code(standard: Sequence[str] | None, value: str, meaning: str) -> Code:
    """The standard's code and meaning, or else our own."""
    return Code(standard[0], "DCM", standard[1]) if standard else Code(value, OWN_SCHEME, meaning)
