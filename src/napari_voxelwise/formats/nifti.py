"""NIfTI images. Only voxels and geometry pass through: header text can name a patient."""

import csv
import json
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.archive import check_version
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import PathLike, atomic_path, read_text
from napari_voxelwise.formats.common.records import MAX_SEGMENTS, Segment, split_labels
from napari_voxelwise.geometry import Array, Image, Roi

SUFFIXES = (".nii.gz", ".nii", ".hdr", ".img")
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and micrometres
COMMENT = 6  # the code of a header extension that holds text
ANNOTATION_KEY = "napari-voxelwise"


def import_quickly() -> None:
    """For a command, before it starts any thread.

    nibabel imports pydicom if it can, for a header extension that is not used here. That is two
    thirds of its import time, and a sixth of a small fit.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]


def is_nifti(path: PathLike) -> bool:
    return Path(path).name.lower().endswith(SUFFIXES)


def stem(path: PathLike) -> str:
    """A file's name without its suffix, where .nii.gz counts as one."""
    path = Path(path)
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def open_nifti(path: PathLike) -> Any:
    """nibabel's image, with its declared size checked and no voxel read yet."""
    import nibabel

    path = Path(path)
    with files.reading(path, "a NIfTI image"):
        opened: Any = nibabel.load(path, mmap=False)
        if not isinstance(opened, nibabel.Nifti1Pair):
            raise InputError(f"{path.name} is not NIfTI, so its left and right are not known.")
        files.check_size(opened.shape, path.name)
        proxy: Any = opened.dataobj
        voxels = Path(proxy.file_like)
        length = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
        files.check_length(voxels, length, voxels.suffix.lower() == ".gz")
    return opened


def read_voxels(opened: Any) -> Array:
    """The scaled voxels of `open_nifti`'s image, in the shape that its header declares."""
    path = Path(opened.get_filename())
    if opened.get_data_dtype().kind not in "biufc":
        raise InputError(f"{path.name} holds colours, not measured values.")
    proxy = opened.dataobj
    with files.reading(path, "a NIfTI image"):
        # nibabel would scale 16-bit integers into float64, at twice the memory.
        scaled = (proxy.slope, proxy.inter) != (1, 0) and proxy.dtype.itemsize <= 2
        data = np.asarray(proxy, np.float32 if scaled else None)
    return data.astype(data.dtype.newbyteorder("="), copy=False)


def world_affine(opened: Any) -> Array:
    """Voxels to RAS millimetres: the sform if it is set and usable, else the qform."""
    header = opened.header
    for affine in (opened.affine, header.get_qform(coded=True)[0]):
        if affine is not None and np.isfinite(affine).all() and np.linalg.det(affine):
            scale = MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
            return np.diag([scale, scale, scale, 1.0]) @ affine
    raise InputError(f"{Path(opened.get_filename()).name} has no usable voxel size or orientation.")


def is_placed(opened: Any) -> bool:
    """If not, `world_affine` is only a convention, made from the voxel size."""
    return bool(opened.header["sform_code"] or opened.header["qform_code"])


def read_image(path: PathLike) -> Image:
    """An (x, y, z) or (x, y, z, n) image. Further axes of length one are dropped."""
    opened = open_nifti(path)
    volumes = [length for length in opened.shape[3:] if length > 1]
    if len(volumes) > 1:
        raise InputError(f"{Path(path).name} has more than four dimensions: {opened.shape}.")
    shape = (*(*opened.shape, 1, 1)[:3], *volumes)
    return Image(read_voxels(opened).reshape(shape), world_affine(opened))


def read_annotation(opened: Any) -> Any:
    """What `write_image` was given as `annotation`, or None."""
    for extension in opened.header.extensions:
        if extension.get_code() == COMMENT and ANNOTATION_KEY.encode() in extension.content[:40]:
            with files.reading(Path(opened.get_filename()), "a NIfTI image"):
                return extension.json()[ANNOTATION_KEY]
    return None


def write_image(
    path: PathLike, image: Image, overwrite: bool = False, annotation: Any = None
) -> None:
    """Write .nii or .nii.gz, atomically. `annotation` is JSON to keep in a header extension."""
    import nibabel

    if not Path(path).name.lower().endswith(SUFFIXES[:2]):
        raise InputError(f"The name of a NIfTI file ends in .nii.gz or .nii: {Path(path).name}.")
    data = image.data.astype(np.uint8) if image.data.dtype == bool else image.data
    written = nibabel.Nifti1Image(data, image.affine, dtype=data.dtype)
    # Tools differ in which of the two they trust.
    written.set_qform(image.affine, "scanner")
    written.set_sform(image.affine, "scanner")
    written.header.set_xyzt_units("mm")
    if annotation is not None:
        text = json.dumps({ANNOTATION_KEY: annotation}).encode()
        written.header.extensions.append(nibabel.nifti1.Nifti1Extension(COMMENT, text))
    with atomic_path(path, overwrite) as partial:
        written.to_filename(partial)


# ROIs as NIfTI: a label map, or one volume an ROI where they overlap.

VERSION = 1


def read_segments(path: Path) -> list[Segment]:
    """Names come from our own header extension, or from a BIDS table beside the file."""
    segments = split_labels(read_image(path), path.name)
    annotation = read_annotation(open_nifti(path))
    table = path.with_name(f"{stem(path)}.tsv")
    rows = []
    if annotation is not None:
        check_version(annotation, VERSION, path.name)
        rows = annotation.get("rois", [])
    elif table.is_file():
        rows = list(csv.DictReader(read_text(table, 1).splitlines(), delimiter="\t"))
    with files.reading(path if annotation else table if rows else path, "a table of labels"):
        named = {int(row["index"]): row for row in rows if "index" in row and "name" in row}
    return [
        replace(segment, name=str(row["name"]), colour=_colour(row.get("color")))
        if (row := named.get(segment.label))
        else segment
        for segment in segments
    ]


def write_rois(path: PathLike, rois: Sequence[Roi], affine: Array, overwrite: bool = False) -> None:
    """ROI n has label n, and its name and colour are kept in the header."""
    if not 0 < len(rois) <= MAX_SEGMENTS:
        raise InputError(f"A mask file holds 1 to {MAX_SEGMENTS} ROIs, not {len(rois)}.")
    volumes = np.stack([roi.mask * np.uint8(label) for label, roi in enumerate(rois, 1)])
    overlap = np.count_nonzero(volumes) > np.count_nonzero(labels := volumes.max(axis=0))
    rows = [
        {"index": label, "name": roi.name, "color": roi.colour} for label, roi in enumerate(rois, 1)
    ]
    image = Image(np.moveaxis(volumes, 0, 3) if overlap else labels, affine)
    write_image(path, image, overwrite, {"format_version": VERSION, "rois": rows})


def _colour(text: object) -> str | None:
    return text if isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]{6}", text) else None
