"""What the IVIM parameters are called in DICOM (PS3.16), and the objects of one fit."""

from collections.abc import Iterator
from typing import Any

from pydicom.sr.coding import Code

from napari_voxelwise.formats.dicom.write import Quantity, SourceStudy, classic_series
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.models import PARAMETERS

IVIM_MODEL = Code("113251", "DCM", "Bi-exponential (IVIM) diffusion model")
ADC_MODEL = Code("113250", "DCM", "Mono-exponential diffusion model")
ADC = Code("113041", "DCM", "Apparent Diffusion Coefficient")
CODES = {
    "D": Code("113291", "DCM", "Slow Diffusion Coefficient"),
    "Dstar": Code("113292", "DCM", "Fast Diffusion Coefficient"),
    "f": Code("113293", "DCM", "Fast Diffusion Coefficient Fraction"),
    "fDstar": Code("fDstar", "99VOXELWISE", "Fast diffusion coefficient times its fraction"),
}
UNITS = {"mm2/s": Code("mm2/s", "UCUM", "mm2/s"), "fraction": Code("1", "UCUM", "no units")}


def parametric_maps(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield study.parametric_map(maps[name], *_described(maps, name))


def classic_images(study: SourceStudy, maps: Maps) -> Iterator[Any]:
    for name in maps.parameters:
        yield from classic_series(study, maps[name], *_described(maps, name))


def _described(maps: Maps, name: str) -> tuple[Quantity, str]:
    parameter = PARAMETERS[name]
    is_ivim = "f" in maps.parameters
    label, code, model = (
        (parameter.label, CODES[name], IVIM_MODEL) if is_ivim else ("ADC", ADC, ADC_MODEL)
    )
    scale = parameter.display_scale
    shown = parameter.unit if scale == 1 else f"{1 / scale:g} {parameter.unit}"
    quantity = Quantity(label, code, UNITS[parameter.unit], model, scale, shown)
    return quantity, f"IVIM {label} {maps.method}" if is_ivim else label
