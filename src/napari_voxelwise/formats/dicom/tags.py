"""The attributes that place an image and give its b-value, with their value representations."""

from typing import Any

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
MANUFACTURER = _tag(0x0008_0070, b"LO")
DESCRIPTION = _tag(0x0008_103E, b"LO")
FRAME_TYPE = _tag(0x0008_9007, b"CS")
COMPLEX_COMPONENT = _tag(0x0008_9208, b"CS")
CONTRAST = _tag(0x0008_9209, b"CS")
PATIENT_NAME = _tag(0x0010_0010, b"PN")
PATIENT_ID = _tag(0x0010_0020, b"LO")
SEQUENCE_NAME = _tag(0x0018_0024, b"SH")
THICKNESS = _tag(0x0018_0050, b"DS")
REPETITION_TIME = _tag(0x0018_0080, b"DS")
ECHO_TIME = _tag(0x0018_0081, b"DS")
SLICE_SPACING = _tag(0x0018_0088, b"DS")
DIRECTIONALITY = _tag(0x0018_9075, b"CS")
EFFECTIVE_ECHO_TIME = _tag(0x0018_9082, b"FD")
B_VALUE = _tag(0x0018_9087, b"FD")
GRADIENT = _tag(0x0018_9089, b"FD")
SERIES = _tag(0x0020_000E, b"UI")
SERIES_NUMBER = _tag(0x0020_0011, b"IS")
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

# Private attributes mean what their names say only in that vendor's files.
SIEMENS_MOSAIC_COUNT = _tag(0x0019_100A, b"US")
SIEMENS_B = _tag(0x0019_100C, b"IS")
SIEMENS_DIRECTIONALITY = _tag(0x0019_100D, b"CS")
SIEMENS_GRADIENT = _tag(0x0019_100E, b"FD")
SIEMENS_IMAGE_TYPE = _tag(0x0021_1175, b"CS")
SIEMENS_SEQUENCE_NAME = _tag(0x0021_1177, b"LO")
SIEMENS_CSA = _tag(0x0029_1010, b"OB")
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


_DIFFUSION = _values(B_VALUE, DIRECTIONALITY) | {0x0018_9076: _values(GRADIENT)}
_SIEMENS = _values(SIEMENS_IMAGE_TYPE, SIEMENS_SEQUENCE_NAME)
_GROUPS: Wanted = {
    0x0018_9112: _values(REPETITION_TIME),
    0x0018_9114: _values(EFFECTIVE_ECHO_TIME),
    0x0018_9117: _DIFFUSION,
    0x0018_9226: _values(FRAME_TYPE, COMPLEX_COMPONENT, CONTRAST) | _SIEMENS,
    0x0020_9113: _values(POSITION),
    0x0020_9116: _values(ORIENTATION),
    0x0021_11FE: _SIEMENS,
    0x0028_9110: _values(PIXEL_SPACING, THICKNESS, SLICE_SPACING),
    0x0028_9145: _values(SLOPE, INTERCEPT),
    0x2005_140F: _values(IMAGE_TYPE, PHILIPS_B, PHILIPS_SCALE),
}
_MOVED = {group << 16 | block: False for group in CREATORS for block in range(0x11, 0x20)}
WANTED: Wanted = (
    _values(*VRS)
    | _MOVED
    | {
        0x0018_9117: _DIFFUSION,
        UIH_TILES: _values(POSITION),
        SHARED_GROUPS: _GROUPS,
        FRAME_GROUPS: _GROUPS,
    }
)
# The items of these stay apart; those of other sequences are merged into their parent.
LISTS = {UIH_TILES, FRAME_GROUPS, SHARED_GROUPS}
