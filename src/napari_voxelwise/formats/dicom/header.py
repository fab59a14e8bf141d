"""The few attributes of an image file that loading needs (DICOM PS3.5, section 7).

pydicom makes an object of every element, which for thousands of files takes several times as long
as a whole conversion by dcm2niix. This steps over the elements and keeps only the wanted bytes.
"""

import mmap
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_voxelwise.formats.dicom import tags

IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
DEFLATED, BIG_ENDIAN = "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2"
UNDEFINED = 0xFFFF_FFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
BINARY_VRS = {b"US": "H", b"SS": "h", b"UL": "I", b"SL": "i", b"FL": "f", b"FD": "d"}
MAX_INFLATED = 2**30
NOTHING: tags.Wanted = {}

# By tag: (value representation, bytes, byte order), or a list of the same for `tags.LISTS`.
Elements = dict[int, Any]


@dataclass
class Header:
    """`pixels` is the (offset, length) of plain pixel data, or None if they need decoding."""

    elements: Elements = field(default_factory=dict)
    order: str = "<"
    pixels: tuple[int, int] | None = None
    has_pixels: bool = False
    damaged: bool = False


def is_dicom(start: bytes) -> bool:
    """By a file's first 132 bytes. Old archives write no preamble and begin with group 2 or 8."""
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def read_header(path: Path | str) -> Header | None:
    """None if the file is not DICOM. A damaged file gives what came before the damage."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the read)
        start = file.read(132)
        if not is_dicom(start):
            return None
        header = Header()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                _parse(data, 132 if start[128:] == b"DICM" else 0, header)
            except (struct.error, zlib.error, ValueError, RecursionError):
                header.damaged = True
    return header if start[128:] == b"DICM" or tags.SOP_CLASS in header.elements else None


def text(elements: Elements, tag: int) -> str:
    """A value's ASCII, unpadded; empty if it is absent."""
    return elements[tag][1].decode("latin-1").strip(" \0") if tag in elements else ""


def numbers(elements: Elements, tag: int) -> tuple[float, ...]:
    """A value's numbers; none if it is absent or is something else."""
    if tag not in elements:
        return ()
    vr, value, order = elements[tag]
    code = BINARY_VRS.get(tags.VRS[tag] if vr in (b"UN", b"OB") else vr)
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
        offset = _Walker(data, "<", True).elements(
            offset, len(data), tags.WANTED, elements, 0x3_0000
        )
    syntax = text(elements, tags.TRANSFER_SYNTAX)
    if syntax == DEFLATED:
        data, offset = zlib.decompressobj(-15).decompress(data[offset:], MAX_INFLATED), 0
    header.order = ">" if syntax == BIG_ENDIAN else "<"
    # Some files are not in the syntax that they declare.
    vr = data[offset + 4 : offset + 6]
    walker = _Walker(data, header.order, vr.isalpha() and vr.isupper())
    offset = walker.elements(offset, len(data), tags.WANTED, elements, tags.PIXEL_DATA)
    if offset == len(data) or walker.tag_and_length(offset)[0] != tags.PIXEL_DATA:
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
        self, offset: int, end: int, wanted: tags.Wanted, found: Elements, stop: int = ITEM_END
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
                elif value.rstrip(b" \0").upper() in tags.CREATORS.get(group, ()):
                    moved |= {group << 8 | 0x10: 0, group << 8 | element: group << 16 | 0x1000}
            offset += length
        if offset > end:
            raise ValueError("An element runs past the end.")
        return offset

    def sequence(
        self, offset: int, length: int, tag: int, wanted: tags.Wanted, found: Elements
    ) -> int:
        end = len(self.data) + 1 if length == UNDEFINED else offset + length
        items = found.setdefault(tag, []) if wanted and tag in tags.LISTS else None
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
