"""ROIs from a mask in any format, placed on a grid through world coordinates."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import label_tables, nifti, nrrd
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import NO_METADATA, Candidate, Metadata
from napari_voxelwise.formats.common.segments import (
    Segment,
    check_count,
    distinct_labels,
    split_labels,
)
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.detect.kinds import MASK_WORD
from napari_voxelwise.formats.detect.series import find_candidates
from napari_voxelwise.formats.dicom import rois as dicom_rois
from napari_voxelwise.formats.dicom.header import REGION_CLASSES, read_header
from napari_voxelwise.formats.dicom.packed import Unpacker, is_archive, unreadable
from napari_voxelwise.geometry import Array, Image, Roi, Shape
from napari_voxelwise.progress import silent

# A file's name may be a patient's, so only these words of it ever name an ROI.
ANATOMY = re.compile(
    "left|right|lesion|tumou?r|cancer|node|cyst|normal|healthy|body|organ|gland|prostate|pz|tz|"
    "liver|kidney|cortex|medulla|spleen|pancreas|placenta|uterus|cervix|rectum|bladder|breast|"
    "brain|cord|muscle|marrow|parotid|tonsil|thyroid|lung|gtv|ctv|ptv|wm|gm|csf"
)


@dataclass(frozen=True, eq=False)
class PlacedRois:
    """`notes` tell of ROIs that were cut or lost."""

    rois: list[Roi]
    notes: list[str]

    def label_map(self) -> Array:
        """Integers (x, y, z). Where ROIs overlap the smaller shows, as a lesion in a gland."""
        labels = np.zeros(self.rois[0].mask.shape, np.int32)
        pairs = zip(self.rois, distinct_labels([roi.label for roi in self.rois]), strict=True)
        for roi, label in sorted(pairs, key=lambda pair: -np.count_nonzero(pair[0].mask)):
            labels[roi.mask] = label
        return labels


class EmptyMask(InputError):
    """A mask marks no voxel, on any grid."""


def read_rois(
    source: PathLike | Candidate,
    shape: Shape,
    affine: Array,
    metadata: Metadata = NO_METADATA,
    safe_words: Collection[str] = (),
    volumes: int = 0,
) -> PlacedRois:
    """The ROIs of a mask on the grid of `shape` (x, y, z) and `affine`.

    `metadata` and `volumes` are those of the series: DICOM of another patient or examination is
    refused. `safe_words` are known to be no patient's name, and so may pass from the file's name
    to an ROI's.
    """
    path = source.path if isinstance(source, Candidate) else Path(source)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    segments = _read_segments(source, path, shape, affine, metadata, volumes)
    check_count(len(segments), path.name)
    images = list(dict.fromkeys(segment.image for segment in segments if segment.image))
    if not images:
        raise EmptyMask(f"{path.name} is empty: it marks no voxel.")
    placed = PlacedRois([], [])
    to_world = np.eye(4)
    if segments[0].points is None:
        _refuse_unplaced(images[0], shape, affine, path)
        to_world = _agreed_world(images[0], path, shape, affine, metadata, placed.notes)
    on_grid = {
        image: geometry.resample(Image(image.data, to_world @ image.affine), shape, affine)
        for image in images
    }
    labels = distinct_labels([segment.label for segment in segments])
    for segment, label in zip(segments, labels, strict=True):
        fallback = (len(segments) == 1 and _name_from(path, safe_words)) or f"ROI {label}"
        name = unused_name(segment.name or fallback, [roi.name for roi in placed.rois])
        if segment.image is None:
            placed.notes.append(f"“{name}” is empty in the file and was left out.")
            continue
        mask = on_grid[segment.image] == segment.value
        if segment.points is not None or on_grid[segment.image] is not segment.image.data:
            points = (
                _points(segment.image, segment.value) if segment.points is None else segment.points
            )
            voxels = geometry.transform(np.linalg.inv(affine) @ to_world, points)
            placed.notes.extend(_check_coverage(mask, voxels, name))
        if mask.any():
            placed.rois.append(Roi(name, mask, segment.colour, label=label))
    if not placed.rois:
        raise InputError(
            f"The mask {path.name} lies elsewhere in space: it covers no voxel of the series. "
            "Check that it was drawn on this examination."
        )
    return placed


def referenced_uids(path: PathLike) -> set[str]:
    """The study, frames of reference and series that a SEG or RTSTRUCT names; else none."""
    found = None if kinds.format_of(path) else _dicom_regions(Path(path))
    return dicom_rois.referenced_uids(found[0]) if found else set()


def unused_name(name: str, taken: list[str]) -> str:
    """`name`, numbered if need be, so that each ROI has a row of its own in every table."""
    names = (name, *(f"{name} ({number})" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def name_words(path: Path) -> list[str]:
    """The words of a mask's file name that may say what it marks."""
    stem = nifti.stem(path).lower()
    if stem.startswith("sub-"):
        return re.findall("(?:label|desc)-([a-z0-9]+)", stem)
    return [word for word in re.findall(r"[^\W\d_]{2,}", stem) if not MASK_WORD.fullmatch(word)]


def _name_from(path: Path, safe_words: Collection[str]) -> str:
    is_bids = path.name.startswith("sub-")
    words = name_words(path)
    return " ".join(
        word for word in words if is_bids or word in safe_words or ANATOMY.fullmatch(word)
    )


def _read_segments(
    source: PathLike | Candidate,
    path: Path,
    shape: Shape,
    affine: Array,
    metadata: Metadata,
    volumes: int,
) -> list[Segment]:
    if (kind := kinds.format_of(path)) in ("nifti", "nrrd") and not path.is_dir():
        read = nifti.read_segments if kind == "nifti" else nrrd.read_segments
        segments = read(path, volumes)
        if any(segment.name for segment in segments):
            return segments
        table = label_tables.read_beside(path)
        return [
            replace(each, name=row[0], colour=row[1]) if (row := table.get(each.label)) else each
            for each in segments
        ]
    if not isinstance(source, Candidate):
        if found := _dicom_regions(path):
            try:
                return dicom_rois.read_segments(*found, shape, affine, metadata.dicom)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # pydicom raises almost anything on damaged bytes
                raise unreadable(found[1]) from error
        source, *others = find_candidates(path, measured_only=False)
        if others:
            raise InputError(f"{path.name} holds several series. Choose a file of the mask itself.")
        if not source.metadata.dicom and source.path != path:
            return _read_segments(source, source.path, shape, affine, metadata, volumes)
    if metadata.dicom and (own := source.metadata.dicom):
        metadata.dicom.refuse_other(path.name, own.patient, own.frame_of_reference)
    return split_labels(source.read(silent), path.name, volumes)


def _dicom_regions(path: Path) -> tuple[Any, Path] | None:
    """The data set and path of the one SEG or RTSTRUCT in a file, folder or archive."""
    with Unpacker() as unpacker:
        files = [str(path)]
        if path.is_dir() or is_archive(path):
            files = kinds.list_files(path) if path.is_dir() else unpacker.members(path)
        headers = ((file, read_header(file, unpacker)) for file in files)
        found = [
            (file, each) for file, each in headers if each and each.storage_class in REGION_CLASSES
        ]
        if len(found) > 1:
            raise InputError(
                f"{path.name} holds {len(found)} sets of ROIs. Choose the file of one."
            )
        if found and found[0][1].damaged:
            raise unreadable(found[0][0])
        return (unpacker.read_dataset(found[0][0]), Path(found[0][0])) if found else None


def _refuse_unplaced(mask: Image, shape: Shape, affine: Array, path: Path) -> None:
    """A script that saves an array without its affine leaves a mask that may overlap by chance."""
    if np.allclose(mask.affine, affine, atol=1e-3):
        return
    bare = np.allclose(np.abs(mask.affine), np.eye(4)) and mask.data.shape == shape
    bare = bare and not np.allclose(geometry.voxel_size(affine), 1)
    if bare or (kinds.format_of(path) == "nifti" and not nifti.is_placed(nifti.open_nifti(path))):
        raise InputError(
            f"The mask {path.name} was saved without its position in space, so it could be "
            "flipped or shifted. Save it again with the affine of the series."
        )


def _agreed_world(
    mask: Image, path: Path, shape: Shape, affine: Array, metadata: Metadata, notes: list[str]
) -> Array:
    """The move in RAS that puts a mask on the series, where either file has two positions.

    Tools differ in which they read, and so in which they give the mask. The pair of positions in
    which the two grids coincide is the one that it was drawn in.
    """
    own = nifti.placements(nifti.open_nifti(path)) if kinds.format_of(path) == "nifti" else ()
    if not (own or metadata.placements):
        return np.eye(4)
    pairs = list(itertools.product([affine, *metadata.placements], [mask.affine, *own]))
    matches = [_match(np.linalg.inv(grid) @ drawn, mask.data.shape, shape) for grid, drawn in pairs]
    if not max(matches):
        notes.append(
            "The mask or the series has two positions in space, and they match in neither. "
            "Check where the ROIs lie."
        )
    grid, drawn = pairs[int(np.argmax(matches))]
    return np.asarray(affine @ np.linalg.inv(grid) @ drawn @ np.linalg.inv(mask.affine))


def _match(to_grid: Array, mask_shape: Shape, shape: Shape) -> int:
    """2 if a mask has the voxels of the grid, 1 if it is cropped from them, and 0 otherwise."""
    corners = geometry.transform(
        to_grid, np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(mask_shape) - 1)
    )
    if (
        np.abs(corners - np.rint(corners)).max() > 0.1
        or np.abs(to_grid - np.rint(to_grid)).max() > 0.1
    ):
        return 0
    inside = geometry.in_grid(corners, shape).all()
    return int(inside) + int(inside and sorted(mask_shape) == sorted(shape))


def _points(image: Image, value: int) -> Array:
    """The centres of up to 200,000 of the voxels that have a value, in RAS mm."""
    voxels = np.flatnonzero(value == image.data.T)
    sample = np.unravel_index(voxels[:: 1 + len(voxels) // 200_000], image.data.T.shape)
    return geometry.transform(image.affine, np.transpose(sample[::-1]))


def _check_coverage(mask: Array, voxels: Array, name: str) -> list[str]:
    """Notes on an ROI whose points are at `voxels` (n, 3) of the series' grid.

    An ROI that slips between the centres of the voxels is given those that hold most of it.
    """
    inside = geometry.in_grid(voxels, mask.shape)
    notes = []
    if not mask.any():
        if not inside.any():
            return [f"“{name}” covers no voxel of the series and was left out."]
        nearest, counts = np.unique(
            np.floor(voxels[inside] + 0.5).astype(int), axis=0, return_counts=True
        )
        mask[tuple(nearest[2 * counts >= counts.max()].T)] = True
        notes.append(f"“{name}” is thinner than a voxel, and was given the nearest voxels.")
    if inside.mean() < 0.95:
        notes.append(f"{1 - inside.mean():.0%} of “{name}” lies outside the series.")
    return notes
