"""ROIs as NIfTI: a label map, or one volume an ROI where they overlap."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import guards, nifti
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.segments import MAX_SEGMENTS, Segment, split_labels
from napari_voxelwise.formats.text import read_text
from napari_voxelwise.formats.versions import check_version
from napari_voxelwise.geometry import Array, Image, Roi

VERSION = 1


def read_segments(path: Path) -> list[Segment]:
    """Names come from our own header extension, or from a BIDS table beside the file."""
    segments = split_labels(nifti.read_image(path), path.name)
    annotation = nifti.read_annotation(nifti.open_nifti(path))
    table = path.with_name(f"{nifti.stem(path)}.tsv")
    rows = []
    if annotation is not None:
        check_version(annotation, VERSION, path.name)
        rows = annotation.get("rois", [])
    elif table.is_file():
        rows = list(csv.DictReader(read_text(table, 1).splitlines(), delimiter="\t"))
    with guards.reading(path if annotation else table if rows else path, "a table of labels"):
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
    nifti.write_image(path, image, overwrite, {"format_version": VERSION, "rois": rows})


def _colour(text: object) -> str | None:
    return text if isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]{6}", text) else None
