"""The few attributes of an image file that loading needs (DICOM PS3.5, section 7).

pydicom makes an object of every element, which for thousands of files takes several times as long
as a whole conversion by dcm2niix. This steps over the elements and keeps only the wanted bytes.
"""

import io
import mmap
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_voxelwise.formats.dicom.packed import Unpacker

STORAGE = "1.2.840.10008.5.1.4.1.1."
# MR and CT, each classic, enhanced and converted from classic.
IMAGE_CLASSES = {STORAGE + end for end in ("4", "4.1", "4.4", "2", "2.1", "2.2")}
SEGMENTATION_CLASSES = {STORAGE + "66.4", STORAGE + "66.7"}
STRUCTURE_SET_CLASS = STORAGE + "481.3"
REGION_CLASSES = {*SEGMENTATION_CLASSES, STRUCTURE_SET_CLASS}
SECONDARY_CAPTURE = STORAGE + "7"
DIRECTORY_CLASS = "1.2.840.10008.1.3.10"

# The value representation of each wanted attribute, for files that do not state it.
VRS: dict[int, bytes] = {}


def _tag(number: int, vr: bytes) -> int:
    VRS[number] = vr
    return number


STORAGE_CLASS = _tag(0x0002_0002, b"UI")
TRANSFER_SYNTAX = _tag(0x0002_0010, b"UI")
CHARACTER_SET = _tag(0x0008_0005, b"CS")
IMAGE_TYPE = _tag(0x0008_0008, b"CS")
SOP_CLASS = _tag(0x0008_0016, b"UI")
SOP_INSTANCE = _tag(0x0008_0018, b"UI")
STUDY_DATE = _tag(0x0008_0020, b"DA")
SERIES_DATE = _tag(0x0008_0021, b"DA")
SERIES_TIME = _tag(0x0008_0031, b"TM")
MANUFACTURER = _tag(0x0008_0070, b"LO")
DESCRIPTION = _tag(0x0008_103E, b"LO")
MODEL = _tag(0x0008_1090, b"LO")
FRAME_TYPE = _tag(0x0008_9007, b"CS")
COMPLEX_COMPONENT = _tag(0x0008_9208, b"CS")
CONTRAST = _tag(0x0008_9209, b"CS")
PATIENT_NAME = _tag(0x0010_0010, b"PN")
PATIENT_ID = _tag(0x0010_0020, b"LO")
SEQUENCE_NAME = _tag(0x0018_0024, b"SH")
THICKNESS = _tag(0x0018_0050, b"DS")
REPETITION_TIME = _tag(0x0018_0080, b"DS")
ECHO_TIME = _tag(0x0018_0081, b"DS")
FIELD_STRENGTH = _tag(0x0018_0087, b"DS")
SLICE_SPACING = _tag(0x0018_0088, b"DS")
PROTOCOL = _tag(0x0018_1030, b"LO")
DIRECTIONALITY = _tag(0x0018_9075, b"CS")
EFFECTIVE_ECHO_TIME = _tag(0x0018_9082, b"FD")
B_VALUE = _tag(0x0018_9087, b"FD")
GRADIENT = _tag(0x0018_9089, b"FD")
B_MATRIX_DIAGONAL = [_tag(0x0018_9600 + element, b"FD") for element in (2, 5, 7)]
STUDY = _tag(0x0020_000D, b"UI")
SERIES = _tag(0x0020_000E, b"UI")
SERIES_NUMBER = _tag(0x0020_0011, b"IS")
ACQUISITION_NUMBER = _tag(0x0020_0012, b"IS")
INSTANCE_NUMBER = _tag(0x0020_0013, b"IS")
POSITION = _tag(0x0020_0032, b"DS")
ORIENTATION = _tag(0x0020_0037, b"DS")
FRAME_OF_REFERENCE = _tag(0x0020_0052, b"UI")
COMMENTS = _tag(0x0020_4000, b"LT")
SAMPLES = _tag(0x0028_0002, b"US")
FRAME_COUNT = _tag(0x0028_0008, b"IS")
ROWS = _tag(0x0028_0010, b"US")
COLUMNS = _tag(0x0028_0011, b"US")
PIXEL_SPACING = _tag(0x0028_0030, b"DS")
BITS_ALLOCATED = _tag(0x0028_0100, b"US")
BITS_STORED = _tag(0x0028_0101, b"US")
SIGNED = _tag(0x0028_0103, b"US")
INTERCEPT = _tag(0x0028_1052, b"DS")
SLOPE = _tag(0x0028_1053, b"DS")
REAL_WORLD_INTERCEPT = _tag(0x0040_9224, b"FD")
REAL_WORLD_SLOPE = _tag(0x0040_9225, b"FD")

# Private attributes mean what their names say only in that vendor's files.
SIEMENS_MOSAIC_COUNT = _tag(0x0019_100A, b"US")
SIEMENS_B = _tag(0x0019_100C, b"IS")
SIEMENS_DIRECTIONALITY = _tag(0x0019_100D, b"CS")
SIEMENS_GRADIENT = _tag(0x0019_100E, b"FD")
SIEMENS_B_MATRIX = _tag(0x0019_1027, b"FD")
SIEMENS_IMAGE_TYPE = _tag(0x0021_1175, b"CS")
SIEMENS_SEQUENCE_NAME = _tag(0x0021_1177, b"LO")
SIEMENS_CSA = _tag(0x0029_1010, b"OB")
SIEMENS_CSA_B = _tag(0x0029_FFFF, b"DS")  # in no file: the b-value within the CSA header
GE_GRADIENT = [_tag(0x0019_10BB + axis, b"DS") for axis in range(3)]
GE_COMPONENT = _tag(0x0043_102F, b"SS")
GE_B = _tag(0x0043_1039, b"IS")
PHILIPS_B = _tag(0x2001_1003, b"FL")
PHILIPS_SCALE = _tag(0x2005_100E, b"FL")
PHILIPS_GRADIENT = [_tag(0x2005_10B0 + axis, b"FL") for axis in range(3)]
UIH_B = _tag(0x0065_1009, b"FD")
UIH_GRADIENT = _tag(0x0065_1037, b"FD")

# Their tags are given in block 10, where scanners put them. An archive may move a creator's block.
CREATORS = {
    0x0019: (b"SIEMENS MR HEADER", b"GEMS_ACQU_01"),
    0x0029: (b"SIEMENS CSA HEADER",),
    0x0043: (b"GEMS_PARM_01",),
    0x0065: (b"IMAGE PRIVATE HEADER",),
    0x2001: (b"PHILIPS IMAGING DD 001",),
    0x2005: (b"PHILIPS MR IMAGING DD 001",),
}

UIH_TILES = 0x0065_1051
SHARED_GROUPS = 0x5200_9229
FRAME_GROUPS = 0x5200_9230
PIXEL_DATA = 0x7FE0_0010

# What to keep of a data set: None for a value, False for a private creator, and for a sequence
# what to keep of its items.
Wanted = dict[int, Any]


def _values(*numbers: int) -> Wanted:
    return dict.fromkeys(numbers)


_B_MATRIX = {0x0018_9601: _values(*B_MATRIX_DIAGONAL)}
_DIFFUSION = _values(B_VALUE, DIRECTIONALITY) | {0x0018_9076: _values(GRADIENT)} | _B_MATRIX
_REAL_WORLD = {0x0040_9096: _values(REAL_WORLD_SLOPE, REAL_WORLD_INTERCEPT)}
_MOVED = {group << 16 | block: False for group in CREATORS for block in range(0x11, 0x20)}
_CLASSIC: Wanted = _values(*VRS) | _MOVED | _REAL_WORLD | {0x0018_9117: _DIFFUSION}
# A legacy converted image keeps the attributes of its classic images that it has no place for.
_CONVERTED = {
    tag: kept
    for tag, kept in _CLASSIC.items()
    if tag not in (SERIES, SERIES_NUMBER, SERIES_TIME, DESCRIPTION, FRAME_COUNT)
}
_SIEMENS = _values(SIEMENS_IMAGE_TYPE, SIEMENS_SEQUENCE_NAME)
_GROUPS: Wanted = {
    0x0018_9112: _values(REPETITION_TIME),
    0x0018_9114: _values(EFFECTIVE_ECHO_TIME),
    0x0018_9117: _DIFFUSION,
    0x0018_9226: _values(FRAME_TYPE, COMPLEX_COMPONENT, CONTRAST) | _SIEMENS,
    0x0020_9113: _values(POSITION),
    0x0020_9116: _values(ORIENTATION),
    0x0020_9170: _CONVERTED,
    0x0020_9171: _CONVERTED,
    0x0021_11FE: _SIEMENS,
    0x0028_9110: _values(PIXEL_SPACING, THICKNESS, SLICE_SPACING),
    0x0028_9145: _values(SLOPE, INTERCEPT),
    0x2005_140F: _values(IMAGE_TYPE, PHILIPS_B, PHILIPS_SCALE),
    **_REAL_WORLD,
}
WANTED = _CLASSIC | {UIH_TILES: _values(POSITION), SHARED_GROUPS: _GROUPS, FRAME_GROUPS: _GROUPS}
# The items of these stay apart; those of other sequences are merged into their parent.
LISTS = {UIH_TILES, FRAME_GROUPS, SHARED_GROUPS}


IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
DEFLATED, BIG_ENDIAN = "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2"
UNDEFINED = 0xFFFF_FFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
BINARY_VRS = {b"US": "H", b"SS": "h", b"UL": "I", b"SL": "i", b"FL": "f", b"FD": "d"}
MAX_INFLATED = 2**30
NOTHING: Wanted = {}

# By tag: (value representation, bytes, byte order), or a list of the same for `LISTS`.
Elements = dict[int, Any]


@dataclass
class Header:
    """`pixels` is the (offset, length) of plain pixel data, or None if they need decoding."""

    elements: Elements = field(default_factory=dict)
    order: str = "<"
    pixels: tuple[int, int] | None = None
    has_pixels: bool = False
    damaged: bool = False

    @property
    def storage_class(self) -> str:
        return text(self.elements, SOP_CLASS) or text(self.elements, STORAGE_CLASS)

    @property
    def number(self) -> int:
        """That of its series."""
        return int(number(self.elements, SERIES_NUMBER, 0))


def read_header(path: Path | str, unpacker: Unpacker | None = None) -> Header | None:
    """None if the file is not DICOM. A damaged file gives what came before the damage."""
    if unpacker is None:
        with Unpacker() as own:
            return read_header(path, own)
    if (file := unpacker.open(path)) is None:
        return None
    header = Header()
    with file:
        data: Any
        if isinstance(file, io.BytesIO):
            data = file.getvalue()
        else:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        has_preamble = data[128:132] == b"DICM"
        try:
            _parse(data, 132 * has_preamble, header)
        except (struct.error, zlib.error, ValueError, RecursionError):
            header.damaged = True
        finally:
            if isinstance(data, mmap.mmap):
                data.close()
    return header if has_preamble or SOP_CLASS in header.elements else None


def text(elements: Elements, tag: int) -> str:
    """A value's ASCII, unpadded; empty if it is absent."""
    return elements[tag][1].decode("latin-1").strip(" \0") if tag in elements else ""


def numbers(elements: Elements, tag: int) -> tuple[float, ...]:
    """A value's numbers; none if it is absent or is something else."""
    if tag not in elements:
        return ()
    vr, value, order = elements[tag]
    code = BINARY_VRS.get(VRS[tag] if vr in (b"UN", b"OB") else vr)
    try:
        if code:
            return struct.unpack(f"{order}{len(value) // struct.calcsize(code)}{code}", value)
        return tuple(map(float, value.rstrip(b" \0").split(b"\\")))
    except (ValueError, struct.error):
        return ()


def number(elements: Elements, tag: int, default: Any = None) -> Any:
    values = numbers(elements, tag)
    return values[0] if values and abs(values[0]) < 1e30 else default


def _parse(data: Any, offset: int, header: Header) -> None:
    elements = header.elements
    if data[offset : offset + 2] == b"\2\0":
        offset = _Walker(data, "<", True).elements(offset, len(data), WANTED, elements, 0x3_0000)
    syntax = text(elements, TRANSFER_SYNTAX)
    if syntax == DEFLATED:
        data, offset = zlib.decompressobj(-15).decompress(data[offset:], MAX_INFLATED), 0
    header.order = ">" if syntax == BIG_ENDIAN else "<"
    # Some files are not in the syntax that they declare.
    vr = data[offset + 4 : offset + 6]
    walker = _Walker(data, header.order, vr.isalpha() and vr.isupper())
    offset = walker.elements(offset, len(data), WANTED, elements, PIXEL_DATA)
    if offset == len(data) or walker.tag_and_length(offset)[0] != PIXEL_DATA:
        return
    offset += 12 if walker.explicit else 8
    length = walker.long(data, offset - 4)[0]
    if length == UNDEFINED:
        while (item := walker.tag_and_length(offset))[0] != SEQUENCE_END:
            offset += 8 + item[1]
    elif offset + length > len(data):
        raise ValueError("The pixel data end early.")
    elif syntax in ("", IMPLICIT, EXPLICIT, BIG_ENDIAN):
        header.pixels = (offset, length)
    header.has_pixels = True


class _Walker:
    def __init__(self, data: Any, order: str, explicit: bool) -> None:
        self.data, self.order, self.explicit = data, order, explicit
        self.short, self.plain, self.long = _UNPACKERS[order]

    def tag_and_length(self, offset: int) -> tuple[int, int]:
        group, element, length = self.plain(self.data, offset)
        return group << 16 | element, length

    def elements(
        self, offset: int, end: int, wanted: Wanted, found: Elements, stop: int = ITEM_END
    ) -> int:
        """Fill `found`; return the offset of `end`, or of the first tag from `stop` on."""
        data, explicit, short, plain = self.data, self.explicit, self.short, self.plain
        vr = b"UN"
        moved: dict[int, int] = {}
        while offset < end:
            if explicit:
                group, element, vr, length = short(data, offset)
            else:
                group, element, length = plain(data, offset)
            tag = group << 16 | element
            if tag >= stop:
                return offset
            if moved and tag >> 8 in moved:
                tag = moved[tag >> 8] | tag & 0xFF
            offset += 8
            if vr in LONG_VRS:
                if explicit:
                    length = self.long(data, offset)[0]
                    offset += 4
                if length == UNDEFINED or wanted.get(tag):
                    # A sequence passed on as unknown keeps implicit little-endian contents.
                    inner = _Walker(data, "<", False) if explicit and vr == b"UN" else self
                    offset = inner.sequence(offset, length, tag, wanted.get(tag) or NOTHING, found)
                    continue
            if tag in wanted and length:
                value = data[offset : offset + length]
                if wanted[tag] is None:
                    found[tag] = (vr, value, self.order)
                elif value.rstrip(b" \0").upper() in CREATORS.get(group, ()):
                    moved |= {group << 8 | 0x10: 0, group << 8 | element: group << 16 | 0x1000}
            offset += length
        if offset > end:
            raise ValueError("An element runs past the end.")
        return offset

    def sequence(self, offset: int, length: int, tag: int, wanted: Wanted, found: Elements) -> int:
        end = len(self.data) + 1 if length == UNDEFINED else offset + length
        items = found.setdefault(tag, []) if wanted and tag in LISTS else None
        while offset < end:
            marker, size = self.tag_and_length(offset)
            offset += 8
            if marker == SEQUENCE_END:
                break
            if marker != ITEM:
                raise ValueError("A sequence holds something other than items.")
            if items is not None:
                found = {}
                items.append(found)
            if size == UNDEFINED:
                offset = self.elements(offset, len(self.data), wanted, found) + 8
            else:
                if wanted:
                    self.elements(offset, offset + size, wanted, found)
                offset += size
        return offset


_UNPACKERS = {
    order: tuple(struct.Struct(order + layout).unpack_from for layout in ("HH2sH", "HHI", "I"))
    for order in "<>"
}
