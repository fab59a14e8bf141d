"""NIfTI images. Only voxels and geometry pass through: header text can name a patient."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from isal.igzip import IGzipFile

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.archive import check_version
from napari_voxelwise.formats.common import files, records
from napari_voxelwise.formats.common.files import PathLike, atomic_path
from napari_voxelwise.formats.common.records import Candidate, Metadata, Volume
from napari_voxelwise.formats.common.segments import (
    FEW_VALUES,
    MAX_SEGMENTS,
    Segment,
    distinct_labels,
    split_labels,
    valid_colour,
)
from napari_voxelwise.geometry import Array, Image, Roi, Shape, voxel_size
from napari_voxelwise.parallel import batches

SUFFIXES = (".nii.gz", ".nii", ".hdr", ".img")
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and micrometres
COMMENT = 6  # the code of a header extension that holds text
SCANNER = 1  # the code of an affine to the scanner's own coordinates
ANNOTATION_KEY = "napari-voxelwise"
PIECE = 2**18  # bytes
VERSION = 1  # of the annotation that names ROIs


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
    from nibabel.volumeutils import apply_read_scaling

    path = Path(opened.get_filename())
    if opened.get_data_dtype().kind not in "biufc":
        raise InputError(f"{path.name} holds colours, not measured values.")
    stored = opened.dataobj
    with files.reading(path, "a NIfTI image"), _stream(stored.file_like, "rb") as stream:
        stream.seek(stored.offset)
        # In pieces: nibabel's own reading holds the GIL while it clears a buffer for the whole.
        content = np.empty(math.prod(stored.shape) * stored.dtype.itemsize, np.uint8)
        for piece in batches(len(content), PIECE):
            content.data[piece] = stream.read(piece.stop - piece.start)
        raw = content.view(stored.dtype).reshape(stored.shape, order="F")
        data = apply_read_scaling(raw, stored.slope, stored.inter)
    if data is not raw and raw.itemsize <= 2:  # float64 would take twice the memory
        return data.astype(np.float32)
    return data.astype(data.dtype.newbyteorder("="), copy=False)


@contextmanager
def _stream(path: PathLike, mode: str) -> Iterator[Any]:
    """ISA-L is several times faster than zlib. The gzip header gets neither a name nor a time."""
    with Path(path).open(mode) as file:
        packed = Path(path).suffix.lower() == ".gz"
        with IGzipFile("", mode, 1, file, mtime=0) if packed else file as stream:
            yield stream


def world_affine(opened: Any) -> Array:
    """Voxels to RAS millimetres.

    Where the sform and the qform disagree, this is ITK's choice: the sform if it is marked as the
    scanner's, and otherwise the qform. A sheared sform also stands, as no qform can express it.
    """
    usable = _usable_affines(opened)
    if not usable:
        name = Path(opened.get_filename()).name
        raise InputError(f"{name} has no usable voxel size or orientation.")
    if placements(opened) and opened.header["sform_code"] != SCANNER:
        axes = usable[0][:3, :3] / voxel_size(usable[0])
        return usable[int(np.allclose(axes.T @ axes, np.eye(3), atol=1e-3))]
    return usable[0]


def placements(opened: Any) -> tuple[Array, ...]:
    """The sform and the qform, if both are set and they disagree."""
    usable = _usable_affines(opened)
    if len(usable) < 2:
        return ()
    drift = np.abs(np.linalg.inv(usable[0]) @ usable[1] - np.eye(4)) @ [*_grid_shape(opened), 1]
    return tuple(usable) if drift.max() > 0.25 else ()  # voxels, at the far corner


def _usable_affines(opened: Any) -> list[Array]:
    affines = [opened.affine]  # the sform, if it is set
    if opened.header["sform_code"]:
        with suppress(ValueError):  # not a quaternion
            affines.append(opened.header.get_qform(coded=True)[0])
    scale = MILLIMETRES.get(int(opened.header["xyzt_units"]) % 8, 1.0)
    return [
        np.diag([scale, scale, scale, 1.0]) @ affine
        for affine in affines
        if affine is not None and np.isfinite(affine).all() and np.linalg.det(affine)
    ]


def _grid_shape(opened: Any) -> Shape:
    return (*opened.shape, 1, 1)[:3]


def is_placed(opened: Any) -> bool:
    """If not, `world_affine` is only a convention, made from the voxel size."""
    return bool(opened.header["sform_code"] or opened.header["qform_code"])


def read_image(path: PathLike) -> Image:
    """An (x, y, z) or (x, y, z, n) image. Further axes of length one are dropped."""
    opened = open_nifti(path)
    volumes = [length for length in opened.shape[3:] if length > 1]
    if len(volumes) > 1:
        raise InputError(f"{Path(path).name} has more than four dimensions: {opened.shape}.")
    shape = (*_grid_shape(opened), *volumes)
    return Image(read_voxels(opened).reshape(shape), world_affine(opened))


def describe(path: Path) -> Candidate:
    """The series in a file, without b-values. A BIDS sidecar tells of its exam."""
    opened = open_nifti(path)
    affine, both = world_affine(opened), placements(opened)
    notes = []
    if both:
        used = "sform" if np.array_equal(affine, both[0]) else "qform"
        notes.append(
            f"The header gives two positions in space, and its {used} was used. A mask that "
            "matches either is placed voxel for voxel; check any other."
        )
    volumes = [Volume(None)] * max(opened.shape[3:], default=1)
    metadata = replace(read_sidecar(path), placements=both)
    return records.file_candidate(
        path, read_image, volumes, _grid_shape(opened), affine, notes, metadata
    )


def read_sidecar(image: Path) -> Metadata:
    """From the JSON file that dcm2niix writes beside an image. No result depends on it."""
    try:
        with image.with_name(f"{stem(image)}.json").open("rb") as file:
            value = json.loads(file.read(2**20)).get
    except (OSError, ValueError, AttributeError, RecursionError):
        return Metadata()
    scanner = map(value, ("Manufacturer", "ManufacturersModelName", "MagneticFieldStrength"))
    return Metadata(
        records.parse_date(str(value("AcquisitionDateTime"))),
        records.scanner_name(*scanner),
        str(value("ProtocolName") or value("SeriesDescription") or ""),
    )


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
    with atomic_path(path, overwrite) as partial, _stream(partial, "wb") as stream:
        written.to_stream(stream)


def read_segments(path: Path, series_volumes: int = 0) -> list[Segment]:
    """The labels of a mask, with the names and colours that `write_rois` gave them."""
    opened, image = open_nifti(path), read_image(path)
    proxy = opened.dataobj
    if (proxy.slope, proxy.inter) != (1, 0) and proxy.dtype.kind in "iu":
        # A mask that inherits the scaling of its image has its labels as the stored values.
        with files.reading(path, "a NIfTI image"):
            stored = proxy.get_unscaled().reshape(image.data.shape)
        if 0 <= stored.min() <= stored.max() < 100 and len(np.unique(stored)) <= FEW_VALUES:
            image = Image(stored, image.affine)
    segments = split_labels(image, path.name, series_volumes)
    if (annotation := read_annotation(opened)) is None:
        return segments
    check_version(annotation, VERSION, path.name)
    with files.reading(path, "a mask with names"):
        named = {int(row["index"]): row for row in annotation.get("rois", [])}
        return [
            replace(segment, name=str(row["name"]), colour=valid_colour(row.get("color")))
            if (row := named.get(segment.label))
            else segment
            for segment in segments
        ]


def write_rois(path: PathLike, rois: Sequence[Roi], affine: Array, overwrite: bool = False) -> None:
    """A label map, or a volume for each ROI if they overlap. Names and colours are in the header.

    An ROI keeps the label that it was read with, if no earlier ROI has it.
    """
    if not 0 < len(rois) <= MAX_SEGMENTS:
        raise InputError(f"A mask file holds 1 to {MAX_SEGMENTS} ROIs, not {len(rois)}.")
    labels = distinct_labels([roi.label if (roi.label or 0) > 0 else None for roi in rois])
    number = np.min_scalar_type(max(labels)).type
    pairs = list(zip(labels, rois, strict=True))
    volumes = np.stack([roi.mask * number(label) for label, roi in pairs])
    overlap = np.count_nonzero(volumes) > np.count_nonzero(label_map := volumes.max(axis=0))
    rows = [{"index": label, "name": roi.name, "color": roi.colour} for label, roi in pairs]
    image = Image(np.moveaxis(volumes, 0, 3) if overlap else label_map, affine)
    write_image(path, image, overwrite, {"format_version": VERSION, "rois": rows})
