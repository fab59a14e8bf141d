"""Philips PAR/REC."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import Stack, Volume, as_stack
from napari_voxelwise.geometry import Array, Image

SUFFIXES = (".par", ".rec")
KIND = "a complete PAR/REC pair"
MAGNITUDE = 0


def read_volumes(path: Path) -> list[Volume]:
    """The magnitude volumes, from the header alone."""
    return _volumes(_open(path)[0], path)[0]


def read_stack(path: Path) -> Stack:
    from nibabel.parrec import PARRECArrayProxy

    header, pixels = _open(path)
    volumes, kept = _volumes(header, path)
    with files.reading(path, KIND):
        # Only floating-point scaling makes images of different b comparable.
        proxy = PARRECArrayProxy(str(pixels), header, mmap=False, scaling="fp")
        signal = np.asarray(proxy, np.float32).reshape(*proxy.shape[:3], -1, order="F")
        affine = header.get_affine()
    return as_stack(Image(signal if kept.all() else signal[..., kept], affine), volumes)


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
    shape = header.get_data_shape()
    files.check_size(shape, path.name)
    files.check_length(pixels, math.prod(shape) * header.get_data_dtype().itemsize)
    return header, pixels


def _volumes(header: Any, path: Path) -> tuple[list[Volume], Array]:
    with files.reading(path, KIND):
        rows = header.image_defs[header.get_sorted_slice_indices()]
        rows = rows.reshape(-1, header.get_data_shape()[2])
    for column in ("diffusion_b_factor", "image_type_mr"):
        if (rows[column] != rows[column][:, :1]).any():
            raise InputError(f"The slices of {path.name} do not all hold the same b-values.")
    kept = rows["image_type_mr"][:, 0] == MAGNITUDE
    if not kept.any():
        raise InputError(f"{path.name} holds maps or phase images, and no measured magnitude.")
    weighted = rows["diffusion_b_factor"].any()
    has_vectors = "diffusion" in rows.dtype.names
    volumes = []
    for row in rows[kept, 0]:
        b_value = float(row["diffusion_b_factor"]) if weighted else None
        directional = has_vectors and bool(row["diffusion"].any())
        echo_time = float(row["echo_time"])
        volumes.append(Volume(b_value, "PAR header", echo_time, directional, not directional))
    return volumes, kept
