"""Our own saved files: a zip of one JSON document and raw arrays. Nothing in it is executed."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import PathLike, atomic_path, writing
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.progress import Progress, silent

DOCUMENT = "document.json"
MAX_DOCUMENT = 64 * 2**20


def check_version(stored: object, known: int, name: str) -> None:
    """Refuse JSON whose `format_version` is absent or newer than `known`."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{name} is damaged: it has no format version.")
    if version > known:
        raise InputError(
            f"{name} was written by a newer napari-voxelwise (format {version}; this one reads "
            f"up to {known}). Update napari-voxelwise to open it."
        )


class Writer:
    """Each method stores its argument, and returns the JSON by which `Reader` finds it again."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.document: dict[str, Any] = {}

    def array(self, values: Array) -> dict[str, Any]:
        name = f"arrays/{len(self._archive.filelist)}"
        flat = values.ravel("F")
        with self._archive.open(name, "w", force_zip64=True) as member:
            member.write((np.packbits(flat) if values.dtype == bool else flat).view(np.uint8).data)
        return {"member": name, "dtype": values.dtype.str, "shape": values.shape}

    def image(self, image: Image) -> dict[str, Any]:
        return {"data": self.array(image.data), "affine": image.affine.tolist()}

    def roi(self, roi: Roi) -> dict[str, Any]:
        described = {key: getattr(roi, key) for key in ("name", "colour", "reader", "label")}
        return described | {"mask": self.array(roi.mask != 0)}


class Reader:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(DOCUMENT) as member:
            self.document: dict[str, Any] = json.loads(member.read(MAX_DOCUMENT))

    def array(self, stored: dict[str, Any]) -> Array:
        shape, dtype = stored["shape"], np.dtype(stored["dtype"])
        files.check_size([length or 1 for length in shape], self._name)
        count = math.prod(shape)
        length = math.ceil(count / 8) if dtype.kind == "b" else count * dtype.itemsize
        if dtype.kind not in "biufc" or self._archive.getinfo(stored["member"]).file_size != length:
            raise ValueError("An array is not as the document describes it.")
        data = np.frombuffer(bytearray(self._archive.read(stored["member"])), np.uint8)
        flat = np.unpackbits(data, count=count) if dtype.kind == "b" else data
        return flat.view(dtype).reshape(shape, order="F")

    def image(self, stored: dict[str, Any]) -> Image:
        return Image(self.array(stored["data"]), np.array(stored["affine"], float).reshape(4, 4))

    def roi(self, stored: dict[str, Any]) -> Roi:
        mask, reader = self.array(stored["mask"]), str(stored.get("reader", ""))
        return Roi(str(stored["name"]), mask, stored["colour"], reader, stored.get("label"))


@contextmanager
def write_archive(
    path: PathLike, version: int, overwrite: bool, progress: Progress = silent
) -> Iterator[Writer]:
    """Fill the writer's `document`; the file appears, whole, on leaving the block."""
    with (
        writing(Path(path).parent, progress),
        atomic_path(path, overwrite) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        writer = Writer(archive)
        yield writer
        archive.writestr(DOCUMENT, json.dumps({"format_version": version, **writer.document}))


@contextmanager
def read_archive(path: Path, version: int, kind: str) -> Iterator[Reader]:
    """Any failure within the block is reported as damage to the file."""
    with files.reading(path, kind), zipfile.ZipFile(path) as archive:
        reader = Reader(archive, path.name)
        check_version(reader.document, version, path.name)
        yield reader
