"""NRRD: images, diffusion series (Slicer's MultiVolume and DWI keys) and segmentations."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.bvals import parse_bvals
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import (
    Segment,
    Stack,
    Volume,
    as_stack,
    hex_colour,
    split_labels,
)
from napari_voxelwise.geometry import Array, Image

SUFFIXES = (".nrrd", ".nhdr")
KIND = "a NRRD file"
SIGNS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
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


def read_stack(path: Path) -> Stack:
    image, header = read_image(path)
    return as_stack(image, read_volumes(header, path))


def read_volumes(header: Header, path: Path) -> list[Volume] | None:
    count = volume_count(header)
    # A MultiVolume may as well be a time series; only its tag's name says that these are b-values.
    label = header.get("MultiVolume.FrameIdentifyingDICOMTagName", "b-value")
    if "MultiVolume.FrameLabels" in header and re.search(r"b[-_ ]?(val|fac)", label, re.I):
        b_values = parse_bvals(header["MultiVolume.FrameLabels"], count, path.name)
        return [Volume(b_value, "NRRD frame labels") for b_value in b_values.tolist()]
    if "DWMRI_b-value" not in header:
        return None
    with files.reading(path, KIND):
        # The nominal b-value is scaled by each gradient's squared length; a gap repeats the last.
        squares = []
        for index in range(count):
            if vector := header.get(f"DWMRI_gradient_{index:04}"):
                squares.append(sum(float(part) ** 2 for part in vector.split()))
            elif matrix := header.get(f"DWMRI_B-matrix_{index:04}"):
                squares.append(sum(float(matrix.split()[place]) for place in (0, 3, 5)))
            else:
                squares.append(squares[-1])
        if not max(squares):
            return None
        scale = float(header["DWMRI_b-value"]) / max(squares)
    return [Volume(round(scale * square, 1), "NRRD gradients") for square in squares]


def read_segments(path: Path) -> list[Segment]:
    """In a .seg.nrrd, overlapping segments lie in separate layers, where labels repeat."""
    image, header = read_image(path)
    numbers = sorted(int(key[7:-5]) for key in header if re.fullmatch(r"Segment\d+_Name", key))
    if not numbers:
        return split_labels(image, path.name)
    layers = np.moveaxis(image.data.reshape(*image.data.shape[:3], -1), 3, 0)
    present = {
        (index, segment.label): segment
        for index, layer in enumerate(layers)
        for segment in split_labels(Image(layer, image.affine), path.name)
    }
    segments = []
    with files.reading(path, KIND):
        for number in numbers:
            key = f"Segment{number}_"
            # Before Slicer 4.11 each segment had a layer of its own, and neither key.
            place = int(header.get(key + "Layer", number)), int(header.get(key + "LabelValue", 1))
            colour = header.get(key + "Color")
            colour = hex_colour(*map(float, colour.split())) if colour else None
            if place in present:
                segments.append(replace(present[place], name=header[key + "Name"], colour=colour))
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
    if "space directions" not in header or len(header["sizes"]) not in (3, 4):
        raise InputError(f"{path.name} is not a 3D or 4D image with a position in space.")
    return header


def _axes(header: Header) -> list[int]:
    """The three axes in space, then any other."""
    outside = np.isnan(header["space directions"]).any(axis=1)
    return np.argsort(outside, kind="stable").tolist()


def _affine(header: Header, name: str) -> Array:
    space = header.get("space", "").lower()
    signs = SIGNS.get("".join(word[:1] for word in space.split("-")) if "-" in space else space)
    if signs is None:
        raise InputError(f"{name} does not say which way is the patient's left.")
    affine = np.eye(4)
    affine[:3, :3] = header["space directions"][_axes(header)[:3]].T
    affine[:3, 3] = header.get("space origin", 0)
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise InputError(f"{name} has no usable voxel size or orientation.")
    return np.diag([*signs, 1]) @ affine
