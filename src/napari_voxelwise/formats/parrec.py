"""Philips PAR/REC."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import (
    Candidate,
    Metadata,
    Volume,
    file_candidate,
    parse_date,
)
from napari_voxelwise.geometry import Array, Image

SUFFIXES = (".par", ".rec")
KIND = "a complete PAR/REC pair"
MAGNITUDE = 0
CONTRAST = (
    "diffusion_b_factor",
    "image_type_mr",
    "echo number",
    "dynamic scan number",
    "gradient orientation number",
)


def describe(path: Path) -> Candidate:
    """The magnitude volumes, from the header alone."""
    header = _open(path)[0]
    volumes, general = _volumes(header, path)[0], header.general_info
    date = parse_date(general.get("exam_date", ""))
    metadata = Metadata(date, "PHILIPS", general.get("protocol_name", ""))
    with files.reading(path, KIND):
        shape, affine = tuple(map(int, header.get_data_shape()[:3])), header.get_affine()
    return file_candidate(path, _read_image, volumes, shape, affine, metadata=metadata)


def _read_image(path: Path) -> Image:
    from nibabel.parrec import PARRECArrayProxy

    header, pixels = _open(path)
    kept = _volumes(header, path)[1]
    with files.reading(path, KIND):
        # Only floating-point scaling makes images of different b comparable.
        proxy = PARRECArrayProxy(str(pixels), header, mmap=False, scaling="fp")
        signal = np.asarray(proxy, np.float32).reshape(*proxy.shape[:3], -1, order="F")
        affine = header.get_affine()
    return Image(signal if kept.all() else signal[..., kept], affine)


def _open(path: Path) -> tuple[Any, Path]:
    """nibabel's header, and the file of pixels."""
    from nibabel.parrec import PARRECHeader

    def partner(suffix: str) -> Path:
        for name in (path.with_suffix(suffix.upper()), path.with_suffix(suffix)):
            if name.is_file():
                return name
        raise InputError(f"{path.name} needs {path.stem}{suffix.upper()} beside it.")

    text, pixels = map(partner, SUFFIXES)
    with files.reading(text, KIND), text.open(encoding="latin-1") as file:
        header: Any = PARRECHeader.from_fileobj(file)
        # The order of the rows is that of acquisition, unless it differs from slice to slice.
        rows = _rows(header)
        header.strict_sort = any(_varies(rows, column) for column in CONTRAST)
    shape = header.get_data_shape()
    files.check_size(shape, path.name)
    files.check_length(pixels, math.prod(shape) * header.get_data_dtype().itemsize)
    return header, pixels


def _rows(header: Any) -> Array:
    """The header's rows as (volume, slice)."""
    rows = header.image_defs[header.get_sorted_slice_indices()]
    return np.reshape(rows, (-1, header.get_data_shape()[2]))


def _varies(rows: Array, column: str) -> bool:
    return column in (rows.dtype.names or ()) and bool((rows[column] != rows[column][:, :1]).any())


def _volumes(header: Any, path: Path) -> tuple[list[Volume], Array]:
    with files.reading(path, KIND):
        rows = _rows(header)
    if _varies(rows, "diffusion_b_factor") or _varies(rows, "image_type_mr"):
        raise InputError(f"The slices of {path.name} do not all hold the same b-values.")
    kept = rows["image_type_mr"][:, 0] == MAGNITUDE
    if not kept.any():
        raise InputError(f"{path.name} holds maps or phase images, and no measured magnitude.")
    weighted = rows["diffusion_b_factor"].any()
    has_vectors = "diffusion" in (rows.dtype.names or ())
    volumes = []
    for row in rows[kept, 0]:
        b_value = float(row["diffusion_b_factor"]) if weighted else None
        directional = has_vectors and bool(row["diffusion"].any())
        echo_time = float(row["echo_time"])
        volumes.append(Volume(b_value, "PAR header", echo_time, directional, not directional))
    return volumes, kept
