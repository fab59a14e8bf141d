"""What the parameters are called in DICOM (PS3.16), and the objects of one fit."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydicom.sr.coding import Code

from napari_voxelwise.formats.dicom.write import Quantity, SourceStudy, classic_series
from napari_voxelwise.ivim.maps import Maps, method_label

OWN_SCHEME = "99VOXELWISE"
MM2_PER_S, NO_UNITS = Code("mm2/s", "UCUM", "mm2/s"), Code("1", "UCUM", "no units")


def parametric_maps(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield study.parametric_map(maps[name], *_described(maps, name))


def classic_images(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield from classic_series(study, maps[name], *_described(maps, name))


def _described(maps: Maps, name: str) -> tuple[Quantity, str]:
    parameter, about = maps.parameter(name), maps.description
    label = parameter.label if parameter.label.isascii() else name
    code = _code(parameter.dicom, name, parameter.meaning)
    model = _code(about["model_dicom"], maps.model, f"{about['model_label']} diffusion model")
    unit = MM2_PER_S if parameter.unit == "mm2/s" else NO_UNITS
    scale = parameter.display_scale
    shown = parameter.unit if scale == 1 else f"{1 / scale:g} {parameter.unit}"
    words = dict.fromkeys([about["model_label"], label, method_label(maps.method)])
    return Quantity(label, code, unit, model, scale, shown), " ".join(words)


def _code(standard: Sequence[str] | None, value: str, meaning: str) -> Code:
    """The standard's code and meaning, or else our own."""
    return Code(standard[0], "DCM", standard[1]) if standard else Code(value, OWN_SCHEME, meaning)
