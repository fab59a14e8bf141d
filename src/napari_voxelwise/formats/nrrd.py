"""NRRD: images, diffusion series (Slicer's MultiVolume and DWI keys) and segmentations."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.bvals import parse_bvals
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import Candidate, Volume, file_candidate
from napari_voxelwise.formats.common.segments import Segment, check_count, hex_colour, split_labels
from napari_voxelwise.geometry import Array, Image

SUFFIXES = (".nrrd", ".nhdr")
KIND = "a NRRD file"
SIGNS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
LOST_LOW_B = (
    "In a NRRD file of trace images, dcm2niix writes b-values up to 50 as 0. Check the b = 0 "
    "volumes against the protocol, or open the DICOM series."
)
Header = dict[str, Any]


def read_header(path: Path) -> Header:
    with files.reading(path, KIND), path.open("rb") as file:
        return _header(file, path)


def volume_count(header: Header) -> int:
    return math.prod(int(header["sizes"][axis]) for axis in _axes(header)[3:])


def read_image(path: Path) -> tuple[Image, Header]:
    """An (x, y, z) or (x, y, z, n) image, wherever the file keeps the fourth axis."""
    import nrrd

    with files.reading(path, KIND), path.open("rb") as file:
        header = _header(file, path)
        affine = _affine(header, path.name)
        data = nrrd.read_data(header, file, str(path)).transpose(_axes(header))
    return Image(data.astype(data.dtype.newbyteorder("="), copy=False), affine), header


def describe(path: Path) -> Candidate:
    """The series in a file, with the b-values that its header gives."""
    header = read_header(path)
    count = volume_count(header)
    with files.reading(path, KIND):
        volumes = _labelled_volumes(header, count, path) or _gradient_volumes(header, count)
        shape = tuple(int(header["sizes"][axis]) for axis in _axes(header)[:3])
        affine = _affine(header, path.name)
    traces = any(each.isotropic for each in volumes) and any(each.b_value == 0 for each in volumes)
    volumes = volumes or [Volume(None)] * count
    notes, metadata = [LOST_LOW_B] * traces, nifti.read_sidecar(path)
    return file_candidate(path, _read_signal, volumes, shape, affine, notes, metadata)


def _read_signal(path: Path) -> Image:
    """dcm2niix keeps the scanner's scaling as the values at the ends of the integers' range."""
    image, header = read_image(path)
    low, high = (
        float(header.get(f"old{end}") or header.get(f"old {end}") or 0) for end in ("min", "max")
    )
    if not low < high or image.data.dtype.kind not in "iu":
        return image
    stored = np.iinfo(image.data.dtype)
    slope = (high - low) / (stored.max - stored.min)
    intercept = high - slope * stored.max
    intercept = intercept if abs(intercept) > 0.05 * slope else 0  # the ends are rounded
    return Image(image.data * np.float32(slope) + np.float32(intercept), image.affine)


def _labelled_volumes(header: Header, count: int, path: Path) -> list[Volume]:
    # A MultiVolume may as well be a time series; only its tag's name says that these are b-values.
    label = header.get("MultiVolume.FrameIdentifyingDICOMTagName", "b-value")
    if "MultiVolume.FrameLabels" in header and re.search(r"b[-_ ]?(val|fac)", label, re.I):
        b_values = parse_bvals(header["MultiVolume.FrameLabels"], count, path.name)
        return [Volume(b_value, "NRRD frame labels") for b_value in b_values.tolist()]
    return []


def _gradient_volumes(header: Header, count: int) -> list[Volume]:
    """The nominal b-value is scaled by each gradient's squared length; a gap repeats the last.

    In place of a trace image's gradient, dcm2niix writes "isotropic" or "isotropic b=400".
    """
    nominal = float(header.get("DWMRI_b-value", 0))
    if not nominal or not {"DWMRI_gradient_0000", "DWMRI_B-matrix_0000"} & set(header):
        return []
    squares: list[tuple[float, bool]] = []
    for index in range(count):
        vector = header.get(f"DWMRI_gradient_{index:04}", "")
        if vector.startswith("isotropic"):
            squares.append((float(vector.partition("=")[2] or nominal) / nominal, True))
        elif vector:
            squares.append((sum(float(part) ** 2 for part in vector.split()), False))
        elif matrix := header.get(f"DWMRI_B-matrix_{index:04}"):
            squares.append((sum(float(matrix.split()[place]) for place in (0, 3, 5)), False))
        else:
            squares.append(squares[-1])
    top = max(square for square, _ in squares)
    return [
        Volume(
            round(nominal * square / (1 if trace else top), 1),
            "NRRD gradients",
            directional=bool(square) and not trace,
            isotropic=trace,
        )
        for square, trace in squares
        if top
    ]


def read_segments(path: Path, series_volumes: int = 0) -> list[Segment]:
    """In a .seg.nrrd, overlapping segments lie in separate layers, where labels repeat."""
    image, header = read_image(path)
    numbers = sorted(int(key[7:-5]) for key in header if re.fullmatch(r"Segment\d+_Name", key))
    if not numbers:
        return split_labels(image, path.name, series_volumes)
    check_count(len(numbers), path.name)
    layers = np.moveaxis(image.data.reshape(*image.data.shape[:3], -1), 3, 0)
    images = [Image(layer, image.affine) for layer in layers]
    segments = []
    with files.reading(path, KIND):
        for number in numbers:
            key = f"Segment{number}_"
            # Before Slicer 4.11 each segment had a layer of its own, and neither key.
            layer = images[int(header.get(key + "Layer", number))]
            value = int(header.get(key + "LabelValue", 1))
            colour = header.get(key + "Color")
            colour = hex_colour(*map(float, colour.split())) if colour else None
            drawn = layer if (layer.data == value).any() else None
            segments.append(Segment(drawn, value, value, header[key + "Name"], colour))
    return segments


def _header(file: Any, path: Path) -> Header:
    """pynrrd drops what is not ASCII, and takes `space:=` for a second `space:`, so it is given
    the fields alone, and the keys are added as UTF-8."""
    import nrrd

    fields: list[str] = []
    keys = {}
    while line := file.readline(2**20).decode(errors="replace").rstrip("\r\n"):
        if not fields and not line.startswith("NRRD"):
            raise ValueError("No magic line.")
        key, is_key, value = line.partition(":=")
        if is_key and ": " not in key:
            keys[key] = value.strip()
        else:
            fields.append(line)
    header = keys | nrrd.read_header(fields)
    files.check_size(header["sizes"].tolist(), path.name)
    if not {"data file", "datafile"} & set(header) and header["encoding"] in ("raw", "gzip", "gz"):
        files.check_length(path, math.prod(header["sizes"].tolist()), header["encoding"] != "raw")
    data_file = header.get("data file", header.get("datafile"))
    if data_file and not (path.parent / data_file).is_file():
        raise InputError(f"{path.name} needs {Path(data_file).name} beside it.")
    if "space directions" not in header or len(header["sizes"]) not in (3, 4):
        raise InputError(f"{path.name} is not a 3D or 4D image with a position in space.")
    return header


def _axes(header: Header) -> list[int]:
    """The three axes in space, then any other, which may have a direction in time."""
    outside = ~np.nan_to_num(header["space directions"][:, :3]).any(axis=1)
    return np.argsort(outside, kind="stable").tolist()


def _affine(header: Header, name: str) -> Array:
    # ITK names no space for a 4D image, and means its own.
    space = header.get("space", "lps" if header.get("space dimension") == 4 else "").lower()
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space
    if (signs := SIGNS.get(initials.removesuffix("t"))) is None:
        raise InputError(f"{name} does not say which way is the patient's left.")
    affine = np.eye(4)
    affine[:3, :3] = header["space directions"][_axes(header)[:3], :3].T
    affine[:3, 3] = header.get("space origin", np.zeros(3))[:3]
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise InputError(f"{name} has no usable voxel size or orientation.")
    scale = MILLIMETRES.get(header.get("space units", [""])[0], 1.0)
    return np.diag([*np.multiply(signs, scale), 1]) @ affine
