"""Where each vendor keeps an image's b-value, its direction and what kind of image it is."""

import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from napari_voxelwise.formats.common.records import b_values_agree, scale_by_gradients
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom.header import Elements, number, numbers, text

VENDORS = re.compile(
    r"SIEMENS|PHILIPS|^GE(?![A-Z])|^GEMS|GENERAL ELECTRIC|UIH|UNITED IM|CANON|TOSHIBA"
)
ALIASES = {"GEMS": "GE", "GENERAL ELECTRIC": "GE", "UNITED IM": "UIH", "TOSHIBA": "CANON"}
PUBLIC_B = "DICOM (0018,9087)"
PRIVATE_B = {
    "SIEMENS": (tags.SIEMENS_B, "Siemens (0019,100C)"),
    "GE": (tags.GE_B, "GE (0043,1039)"),
    "PHILIPS": (tags.PHILIPS_B, "Philips (2001,1003)"),
    "UIH": (tags.UIH_B, "UIH (0065,1009)"),
}
GRADIENTS = {
    "SIEMENS": [tags.SIEMENS_GRADIENT],
    "GE": tags.GE_GRADIENT,
    "PHILIPS": tags.PHILIPS_GRADIENT,
    "UIH": [tags.UIH_GRADIENT],
}
# Where dcm2niix takes the private attribute if the public one disagrees.
PRIVATE_FIRST = ("SIEMENS", "GE", "UIH")
GE_SCALED = "GE b-value × squared gradient length"
OMIT_ZERO = ("GE", "CANON")
CANON_COMMENT = re.compile(r"b=(\d+)(?:\((-?\d\.\d+),(-?\d\.\d+),(-?\d\.\d+)\))?")
NOT_MAGNITUDE = {"P", "R", "I", "PHASE", "REAL", "IMAGINARY", "PHASE MAP"}
MAP_TYPE = re.compile(
    r"E?ADC.*|.*_ADC|(COL)?FA|FA[_ ]MAP|EXP|TENSOR.*|DIFFUSION[_ ](MAP|ANISO|ATTNTD)"
)
MAP_NAME = re.compile(r"(?<![a-z])[de]?adc(?![a-z])|apparent diff|fractional aniso", re.IGNORECASE)
COMPUTED_NAME = re.compile(r"synth|comput|calc|(?<![a-z])[cs]dwi", re.IGNORECASE)


class Diffusion(NamedTuple):
    """`stated` has the b-value of every field that holds one, by source, the most usual first.

    `direction` is empty without a gradient vector, which says nothing about the b-value.
    `ge_length` is that of GE's private vector, if there is one.
    """

    b_value: float | None
    stated: dict[str, float]
    direction: tuple[float, ...]
    directional: bool
    isotropic: bool
    ge_length: float | None


def vendor_of(elements: Elements) -> str:
    match = VENDORS.search(text(elements, tags.MANUFACTURER).upper())
    return ALIASES.get(match[0], match[0]) if match else ""


def image_types(elements: Elements) -> set[str]:
    """Every word that describes the frame."""
    kinds = (
        tags.FRAME_TYPE,
        tags.IMAGE_TYPE,
        tags.COMPLEX_COMPONENT,
        tags.SIEMENS_IMAGE_TYPE,
    )
    return {word.strip() for tag in kinds for word in text(elements, tag).upper().split("\\")}


def diffusion(elements: Elements, vendor: str) -> Diffusion:
    vector = numbers(elements, tags.GRADIENT)
    if not vector:
        vector = sum((numbers(elements, tag) for tag in GRADIENTS.get(vendor, ())), ())
    comment = CANON_COMMENT.match(text(elements, tags.COMMENTS)) if vendor == "CANON" else None
    if comment and not vector:
        vector = tuple(float(part or 0) for part in comment.groups()[1:])
    stated = text(elements, tags.DIRECTIONALITY) or text(elements, tags.SIEMENS_DIRECTIONALITY)
    isotropic = stated == "ISOTROPIC" or (len(vector) == 3 and not any(vector))
    direction = () if isotropic else tuple(round(part, 2) for part in vector)
    directional = bool(direction) or stated in ("DIRECTIONAL", "BMATRIX")
    b_values = _stated_b_values(elements, vendor)
    if comment:
        b_values["Canon image comment"] = float(comment[1])
    private = [number(elements, tag) for tag in tags.GE_GRADIENT]
    length = math.hypot(*private) if vendor in ("GE", "") and None not in private else None
    b_value = next(iter(b_values.values()), None)
    return Diffusion(b_value, b_values, direction, directional, isotropic, length)


def series_b_values(
    volumes: Sequence[Diffusion], vendor: str
) -> tuple[list[tuple[float | None, str]], dict[str, list[float]]]:
    """The (b-value, source) of each volume, and by source the lists that contradict them."""
    chosen: list[tuple[float | None, str]]
    chosen = [(each.b_value, next(iter(each.stated), "")) for each in volumes]
    if vendor in OMIT_ZERO and any(each.b_value for each in volumes):
        omitted = 0.0, "omitted, as this vendor does at b = 0"
        chosen = [omitted if b_value is None else (b_value, name) for b_value, name in chosen]
    usual = [b_value for b_value, _ in chosen if b_value is not None]
    if len(usual) < len(volumes):
        return chosen, {}
    lists = {
        source: [each.stated.get(source, b) for each, b in zip(volumes, usual, strict=True)]
        for source in dict.fromkeys(source for each in volumes for source in each.stated)
    }
    best, source = usual, ""
    # A field that has one value throughout does not describe a series in which another varies.
    varied = [name for name in lists if len(set(lists[name])) > 1] or list(lists)
    private = PRIVATE_B[vendor][1] if vendor in PRIVATE_FIRST else ""
    preferred = private if private in varied else "" if len(set(usual)) > 1 else varied[0]
    if preferred and not b_values_agree(lists[preferred], usual):
        best, source = lists[preferred], preferred
    if scaled := _scaled_by_gradient(best, volumes):
        # A gradient file may also hold zero vectors, which otherwise mark trace images.
        pairs = zip(scaled, volumes, strict=True)
        lists[f"{GE_SCALED}, zero included"] = [b * (each.ge_length != 0) for b, each in pairs]
        best, source = scaled, GE_SCALED
    chosen = [old if old[0] == b else (b, source) for old, b in zip(chosen, best, strict=True)]
    return chosen, {name: each for name, each in lists.items() if not b_values_agree(each, best)}


def _scaled_by_gradient(b_values: list[float], volumes: Sequence[Diffusion]) -> list[float]:
    """From a gradient file, GE states the largest b-value for every volume. Empty if it is not so.

    The length of the vector then gives the strength of the gradient, whose square scales b.
    """
    squares = [each.ge_length**2 if each.ge_length else 0 for each in volumes]
    scaled = scale_by_gradients(b_values, squares)
    if scaled == b_values:
        return []
    tops = [b / (square or 1) for b, square in zip(b_values, squares, strict=True) if b]
    already = len(set(b_values) - {0}) > 1 and max(tops) < 1.1 * min(tops)
    return [] if already else scaled


def not_signal(elements: Elements, vendor: str) -> str:
    """What the frame is, if it is not a measured magnitude image."""
    types = image_types(elements)
    # Siemens derives its trace images too, and names them freely.
    named = "DERIVED" in types and "TRACEW" not in types
    description = text(elements, tags.DESCRIPTION) if named else ""
    if any(map(MAP_TYPE.fullmatch, types)) or MAP_NAME.search(description):
        return "an ADC or other map that the scanner computed"
    if (
        types & {"CALC_BVALUE", "SYNTHETIC"}
        or re.search(r"_b\d+_\d+", _sequence_name(elements))
        or re.search("CALC_?BVAL", text(elements, tags.DESCRIPTION))
        or COMPUTED_NAME.search(description)
    ):
        return "a computed-b image, which the scanner extrapolated"
    if types & NOT_MAGNITUDE or (vendor == "GE" and number(elements, tags.GE_COMPONENT)):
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


def _stated_b_values(elements: Elements, vendor: str) -> dict[str, float]:
    stated = {PUBLIC_B: number(elements, tags.B_VALUE)}
    # An anonymiser may have blanked the manufacturer and left the private attributes.
    for name, (tag, source) in PRIVATE_B.items():
        stated[source] = number(elements, tag) if vendor in (name, "") else None
    stated["Siemens CSA header"] = number(elements, tags.SIEMENS_CSA_B)
    if vendor in ("SIEMENS", "") and (match := re.search(r"_b(\d+)", _sequence_name(elements))):
        stated["Siemens sequence name"] = float(match[1])
    diagonal = [number(elements, tag, 0) for tag in tags.B_MATRIX_DIAGONAL]
    if vendor == "SIEMENS" and len(matrix := numbers(elements, tags.SIEMENS_B_MATRIX)) == 6:
        diagonal = [matrix[0], matrix[3], matrix[5]]
    stated["trace of the b-matrix"] = round(sum(diagonal), 1) if sum(diagonal) > 0 else None
    # GE adds 10^9 in a series of several b-values.
    return {source: b % 1e9 if b > 0 else b for source, b in stated.items() if b is not None}


def _sequence_name(elements: Elements) -> str:
    return text(elements, tags.SIEMENS_SEQUENCE_NAME) or text(elements, tags.SEQUENCE_NAME)
