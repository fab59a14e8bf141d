"""The slices in one file, alike for classic, enhanced, Siemens mosaic and UIH grid images."""

import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import parse_date, scanner_name
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom import vendors
from napari_voxelwise.formats.dicom.header import Elements, Header, number, numbers, text

Vector = tuple[float, ...]
# These differ from slice to slice. All else is interpreted once for the slices that share it.
SCALING = (tags.SLOPE, tags.INTERCEPT, tags.REAL_WORLD_SLOPE, tags.REAL_WORLD_INTERCEPT)
OWN = (tags.SOP_INSTANCE, tags.INSTANCE_NUMBER, tags.ACQUISITION_NUMBER, tags.POSITION, *SCALING)


@dataclass(frozen=True, eq=False)
class FrameAcquisition:
    """What many slices share. `size` is (rows, columns) of a stored frame; times are in ms.

    `identity` is all that labels the series: its UID, number, description, study and time.
    """

    identity: tuple[str, ...]
    series: str
    study: str
    number: int
    description: str
    patient: tuple[str, str]
    frame_of_reference: str
    date: datetime.date | None
    scanner: str
    protocol: str
    vendor: str
    types: set[str]
    not_signal: str
    diffusion: vendors.Diffusion
    echo_time: float
    repetition_time: float
    orientation: Vector
    pixel_spacing: Vector
    slice_spacing: float
    size: tuple[int, int]
    dtype: np.dtype[Any]
    bits_stored: int
    philips_scale: float

    @property
    def exam(self) -> tuple[str, str]:
        return self.study, self.frame_of_reference


class Frame(NamedTuple):
    """One slice. `position` is in LPS mm, and signal = stored * `slope` + `intercept`.

    `order` sorts by acquisition; `stored` is the frame's place in its file, `offset` that of the
    file's plain pixels (None if compressed), and `window` the (top, left, rows, columns) to cut.
    """

    acquisition: FrameAcquisition
    path: str
    order: tuple[float, int]
    acquisition_number: str
    position: Vector
    slope: float
    intercept: float
    stored: int
    offset: int | None
    window: tuple[int, int, int, int]

    @property
    def name(self) -> str:
        return Path(self.path).name


def patient_key(identifier: str, name: str) -> tuple[str, str]:
    """Equal for one patient however an archive pads or capitalises the name."""
    return identifier.strip(), name.upper().strip("^= ")


def read_frames(path: str, header: Header, known: dict[Any, FrameAcquisition]) -> Iterator[Frame]:
    """Nothing for an image that has no place in the patient. `known` is filled as a cache."""
    top = header.elements
    per_frame = top.pop(tags.FRAME_GROUPS, None) or [{}]
    shared = top.pop(tags.SHARED_GROUPS, None) or [{}]
    tiles = top.pop(tags.UIH_TILES, None)
    for index, group in enumerate(per_frame):
        if tags.B_VALUE in group:  # a private b-value for the whole file is then not the frame's
            for tag, _ in vendors.PRIVATE_B.values():
                top.pop(tag, None)
        elements = top | shared[0] | group
        csa = elements.pop(tags.SIEMENS_CSA, (b"", b""))[1]
        if csa and (stated := vendors.csa_numbers(csa, b"B_value")):
            elements[tags.SIEMENS_CSA_B] = (b"DS", str(stated[0]).encode(), "<")
        own = {tag: elements.pop(tag) for tag in OWN if tag in elements}
        position = numbers(own, tags.POSITION)
        key = tuple(elements.items())
        acquisition = known.get(key) or known.setdefault(key, _acquisition(elements, header.order))
        if len(acquisition.orientation) != 6 or not (len(position) == 3 or tiles):
            return
        if index == 0:
            _check_size(path, header, acquisition, len(per_frame))
        frame = Frame(
            acquisition,
            path,
            (number(own, tags.INSTANCE_NUMBER, 0), index),
            text(own, tags.ACQUISITION_NUMBER),
            position,
            *_scaling(own, acquisition.philips_scale),
            index,
            header.pixels[0] if header.pixels else None,
            (0, 0, *acquisition.size),
        )
        if tiles:
            yield from _tiles(frame, [numbers(tile, tags.POSITION) for tile in tiles])
        elif "MOSAIC" in acquisition.types:
            yield from _tiles(frame, _mosaic_positions(frame, elements, csa))
        else:
            yield frame


def _scaling(elements: Elements, philips_scale: float) -> tuple[float, float]:
    """The slope and intercept from stored values to signal.

    As in dcm2niix, a real-world mapping overrules the rescale attributes. Philips' scale slope
    overrules both, because only it makes the images of a series comparable.
    """
    if not philips_scale and elements.keys().isdisjoint(SCALING):
        return 1.0, 0.0
    slope, intercept = number(elements, tags.SLOPE) or 1.0, number(elements, tags.INTERCEPT, 0.0)
    if real_slope := number(elements, tags.REAL_WORLD_SLOPE):
        real = real_slope, number(elements, tags.REAL_WORLD_INTERCEPT, 0.0)
        if not all(
            math.isclose(*pair, rel_tol=1e-4) for pair in zip(real, (slope, intercept), strict=True)
        ):
            slope, intercept = real
    if philips_scale:
        return 1 / philips_scale, intercept / (slope * philips_scale)
    return slope, intercept


def _acquisition(elements: Elements, order: str) -> FrameAcquisition:
    vendor = vendors.vendor_of(elements)
    bits = int(number(elements, tags.BITS_ALLOCATED, 0))
    is_grey = number(elements, tags.SAMPLES, 1) == 1 and bits in (8, 16, 32)
    spacing = number(elements, tags.SLICE_SPACING) or number(elements, tags.THICKNESS) or 1.0
    kind = "i" if number(elements, tags.SIGNED) else "u"
    labels = (tags.SERIES, tags.SERIES_NUMBER, tags.DESCRIPTION, tags.STUDY, tags.SERIES_TIME)
    dates = text(elements, tags.STUDY_DATE), text(elements, tags.SERIES_DATE)
    maker, model = words(elements, tags.MANUFACTURER), words(elements, tags.MODEL)
    return FrameAcquisition(
        identity=(*(text(elements, tag) for tag in labels), dates[0]),
        series=text(elements, tags.SERIES),
        study=text(elements, tags.STUDY),
        date=parse_date(dates[0]) or parse_date(dates[1]),
        scanner=scanner_name(maker, model, number(elements, tags.FIELD_STRENGTH)),
        protocol=words(elements, tags.PROTOCOL) or words(elements, tags.DESCRIPTION),
        number=int(number(elements, tags.SERIES_NUMBER, 0)),
        description=words(elements, tags.DESCRIPTION),
        patient=patient_key(words(elements, tags.PATIENT_ID), words(elements, tags.PATIENT_NAME)),
        frame_of_reference=text(elements, tags.FRAME_OF_REFERENCE),
        vendor=vendor,
        types=vendors.image_types(elements) | {text(elements, tags.CONTRAST)},
        not_signal=vendors.not_signal(elements, vendor),
        diffusion=vendors.diffusion(elements, vendor),
        echo_time=number(elements, tags.EFFECTIVE_ECHO_TIME) or number(elements, tags.ECHO_TIME, 0),
        repetition_time=number(elements, tags.REPETITION_TIME, 0),
        orientation=numbers(elements, tags.ORIENTATION) if is_grey else (),
        pixel_spacing=numbers(elements, tags.PIXEL_SPACING),
        slice_spacing=abs(spacing),
        size=(int(number(elements, tags.ROWS, 0)), int(number(elements, tags.COLUMNS, 0))),
        dtype=np.dtype(f"{order}{kind}{bits // 8 if is_grey else 1}"),
        bits_stored=int(number(elements, tags.BITS_STORED, bits)),
        philips_scale=number(elements, tags.PHILIPS_SCALE, 0) if vendor in ("PHILIPS", "") else 0,
    )


def words(elements: Elements, tag: int) -> str:
    """Text in the file's character set."""
    value = text(elements, tag)
    if value.isascii() and "\x1b" not in value:
        return value
    from pydicom.charset import convert_encodings, decode_bytes

    encodings = convert_encodings(text(elements, tags.CHARACTER_SET).split("\\"))
    return decode_bytes(value.encode("latin-1"), encodings, {ord("^"), ord("=")})


def _check_size(path: str, header: Header, acquisition: FrameAcquisition, described: int) -> None:
    count = int(number(header.elements, tags.FRAME_COUNT, 1))
    values = count * acquisition.size[0] * acquisition.size[1]
    if not 0 < values <= files.MAX_VALUES:
        files.check_size((*acquisition.size, count), Path(path).name)
    if header.pixels and header.pixels[1] < values * acquisition.dtype.itemsize:
        raise files.truncated(Path(path))
    if count != described:
        raise InputError(f"{Path(path).name} holds {count} frames but places {described} of them.")
    if len(acquisition.pixel_spacing) != 2 or not min(acquisition.pixel_spacing) > 0:
        raise InputError(f"{Path(path).name} does not give the size of its pixels.")


def _tiles(frame: Frame, positions: list[Vector]) -> Iterator[Frame]:
    across = math.ceil(math.sqrt(len(positions)))
    # A Siemens mosaic is square; UIH leaves out the rows that it does not need.
    down = across if "MOSAIC" in frame.acquisition.types else math.ceil(len(positions) / across)
    rows, columns = frame.acquisition.size[0] // down, frame.acquisition.size[1] // across
    if not rows * columns or {*map(len, positions)} != {3}:
        raise InputError(f"{frame.name} is a mosaic whose slices cannot be placed.")
    for tile, position in enumerate(positions):
        window = (tile // across * rows, tile % across * columns, rows, columns)
        yield Frame(*frame[:4], position, *frame[5:-1], window)  # `_replace` is slow


def _mosaic_positions(frame: Frame, elements: Elements, csa: bytes) -> list[Vector]:
    """The file's position is that of a slice as large as the whole mosaic, about one centre."""
    counts = numbers(elements, tags.SIEMENS_MOSAIC_COUNT)
    counts = counts or vendors.csa_numbers(csa, b"NumberOfImagesInMosaic")
    if not counts or not 1 <= counts[0] <= 4096:
        raise InputError(
            f"{frame.name} is a Siemens mosaic that does not say how many slices it holds. "
            "Export the series again with its private attributes."
        )
    acquisition = frame.acquisition
    along_row, along_column = np.reshape(acquisition.orientation, (2, 3))
    normal = np.cross(along_row, along_column)
    stated = vendors.csa_numbers(csa, b"SliceNormalVector")
    if len(stated) == 3 and normal @ stated < 0:
        normal = -normal
    size = np.array(acquisition.size)
    margins = (size - size // math.ceil(math.sqrt(counts[0]))) / 2 * acquisition.pixel_spacing
    first = frame.position + margins[0] * along_column + margins[1] * along_row
    steps = np.arange(int(counts[0]))[:, None] * acquisition.slice_spacing
    return [tuple(position) for position in (first + steps * normal).tolist()]
