"""Where each vendor keeps an image's b-value, its direction and what kind of image it is."""

import re
import struct
from typing import NamedTuple

from napari_voxelwise.formats.dicom import header
from napari_voxelwise.formats.dicom.header import Elements, number, numbers, text

VENDORS = re.compile(
    r"SIEMENS|PHILIPS|^GE(?![A-Z])|^GEMS|GENERAL ELECTRIC|UIH|UNITED IM|CANON|TOSHIBA"
)
ALIASES = {"GEMS": "GE", "GENERAL ELECTRIC": "GE", "UNITED IM": "UIH", "TOSHIBA": "CANON"}
PRIVATE_B = {
    "SIEMENS": (header.SIEMENS_B, "Siemens (0019,100C)"),
    "GE": (header.GE_B, "GE (0043,1039)"),
    "PHILIPS": (header.PHILIPS_B, "Philips (2001,1003)"),
    "UIH": (header.UIH_B, "UIH (0065,1009)"),
}
GRADIENTS = {
    "SIEMENS": [header.SIEMENS_GRADIENT],
    "GE": header.GE_GRADIENT,
    "PHILIPS": header.PHILIPS_GRADIENT,
    "UIH": [header.UIH_GRADIENT],
}
OMIT_ZERO = ("GE", "CANON")
CANON_COMMENT = re.compile(r"b=(\d+)(?:\((-?\d\.\d+),(-?\d\.\d+),(-?\d\.\d+)\))?")
NOT_MAGNITUDE = {"P", "R", "I", "PHASE", "REAL", "IMAGINARY", "PHASE MAP"}
MAP_TYPE = re.compile(
    r"E?ADC.*|.*_ADC|(COL)?FA|FA[_ ]MAP|EXP|TENSOR.*|DIFFUSION[_ ](MAP|ANISO|ATTNTD)"
)
MAP_NAME = re.compile(r"(?<![a-z])[de]?adc(?![a-z])|apparent diff|fractional aniso", re.IGNORECASE)
COMPUTED_NAME = re.compile(r"synth|comput|calc|(?<![a-z])[cs]dwi", re.IGNORECASE)


class Diffusion(NamedTuple):
    """`direction` is empty without a gradient vector, which says nothing about the b-value."""

    b_value: float | None
    source: str
    direction: tuple[float, ...]
    directional: bool
    isotropic: bool


def vendor_of(elements: Elements) -> str:
    match = VENDORS.search(text(elements, header.MANUFACTURER).upper())
    return ALIASES.get(match[0], match[0]) if match else ""


def image_types(elements: Elements) -> set[str]:
    """Every word that describes the frame."""
    kinds = (
        header.FRAME_TYPE,
        header.IMAGE_TYPE,
        header.COMPLEX_COMPONENT,
        header.SIEMENS_IMAGE_TYPE,
    )
    return {word.strip() for tag in kinds for word in text(elements, tag).upper().split("\\")}


def diffusion(elements: Elements, vendor: str) -> Diffusion:
    vector = numbers(elements, header.GRADIENT)
    if not vector:
        vector = sum((numbers(elements, tag) for tag in GRADIENTS.get(vendor, ())), ())
    comment = CANON_COMMENT.match(text(elements, header.COMMENTS)) if vendor == "CANON" else None
    if comment and not vector:
        vector = tuple(float(part or 0) for part in comment.groups()[1:])
    stated = text(elements, header.DIRECTIONALITY) or text(elements, header.SIEMENS_DIRECTIONALITY)
    isotropic = stated == "ISOTROPIC" or (len(vector) == 3 and not any(vector))
    direction = () if isotropic else tuple(round(part, 2) for part in vector)
    directional = bool(direction) or stated in ("DIRECTIONAL", "BMATRIX")
    b_value, source = _b_value(elements, vendor)
    if b_value is None and comment:
        b_value, source = float(comment[1]), "Canon image comment"
    return Diffusion(b_value, source, direction, directional, isotropic)


def not_signal(elements: Elements, vendor: str) -> str:
    """What the frame is, if it is not a measured magnitude image."""
    types = image_types(elements)
    # Siemens derives its trace images too, and names them freely.
    named = "DERIVED" in types and "TRACEW" not in types
    description = text(elements, header.DESCRIPTION) if named else ""
    if any(map(MAP_TYPE.fullmatch, types)) or MAP_NAME.search(description):
        return "an ADC or other map that the scanner computed"
    if (
        types & {"CALC_BVALUE", "SYNTHETIC"}
        or re.search(r"_b\d+_\d+", _sequence_name(elements))
        or re.search("CALC_?BVAL", text(elements, header.DESCRIPTION))
        or COMPUTED_NAME.search(description)
    ):
        return "a computed-b image, which the scanner extrapolated"
    if types & NOT_MAGNITUDE or (vendor == "GE" and number(elements, header.GE_COMPONENT)):
        return "a phase, real or imaginary image"
    return ""


def csa_numbers(csa: bytes, name: bytes) -> tuple[float, ...]:
    """A field of Siemens' CSA header: a 64-byte name, five words, then items padded to four."""
    start = csa.find(name + b"\0")
    if start < 0:
        return ()
    values = []
    try:
        offset = start + 84
        for _ in range(min(struct.unpack_from("<I", csa, start + 76)[0], 6)):
            length = struct.unpack_from("<I", csa, offset + 4)[0]
            if item := csa[offset + 16 : offset + 16 + length].split(b"\0")[0].strip():
                values.append(float(item))
            offset += 16 + length + -length % 4
    except (struct.error, ValueError):
        return ()
    return tuple(values)


def _b_value(elements: Elements, vendor: str) -> tuple[float | None, str]:
    if (b_value := number(elements, header.B_VALUE)) is not None:
        return b_value % 1e9 if vendor == "GE" else b_value, "DICOM (0018,9087)"
    # An anonymiser may have blanked the manufacturer and left the private attributes.
    for name, (tag, source) in PRIVATE_B.items():
        if vendor in (name, "") and (b_value := number(elements, tag)) is not None:
            return b_value % 1e9, source
    if header.SIEMENS_CSA in elements and (
        stated := csa_numbers(elements[header.SIEMENS_CSA][1], b"B_value")
    ):
        return stated[0], "Siemens CSA header"
    if match := re.search(r"_b(\d+)", _sequence_name(elements)):
        return float(match[1]), "Siemens sequence name"
    return None, ""


def _sequence_name(elements: Elements) -> str:
    return text(elements, header.SIEMENS_SEQUENCE_NAME) or text(elements, header.SEQUENCE_NAME)
