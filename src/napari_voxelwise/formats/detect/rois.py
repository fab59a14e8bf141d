"""ROIs from a mask file in any format, placed on a grid through world coordinates."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti, nrrd
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import DicomSource, Segment
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.dicom import rois as regions
from napari_voxelwise.geometry import Array, Image, Roi, Shape

# A file's name may be a patient's, so only these words of it ever name an ROI.
ANATOMY = re.compile(
    "left|right|lesion|tumou?r|cancer|node|cyst|normal|healthy|body|organ|gland|prostate|pz|tz|"
    "liver|kidney|cortex|medulla|spleen|pancreas|placenta|uterus|cervix|rectum|bladder|breast|"
    "brain|cord|muscle|marrow|parotid|tonsil|thyroid|lung|gtv|ctv|ptv|wm|gm|csf"
)
MASK_WORD = re.compile(r"(?<![a-z])([a-z]*masks?|d?seg(mentation)?s?|[rv]ois?|labels?)(?![a-z])")


@dataclass(frozen=True, eq=False)
class PlacedRois:
    """`labels` are the file's own where those are distinct. `notes` tell of ROIs cut or lost."""

    rois: list[Roi]
    labels: list[int]
    notes: list[str]

    def label_map(self) -> Array:
        """Integers (x, y, z). Where ROIs overlap the smaller shows, as a lesion in a gland."""
        labels = np.zeros(self.rois[0].mask.shape, np.int32)
        pairs = zip(self.rois, self.labels, strict=True)
        for roi, label in sorted(pairs, key=lambda pair: -np.count_nonzero(pair[0].mask)):
            labels[roi.mask] = label
        return labels


def read_rois(
    path: PathLike,
    shape: Shape,
    affine: Array,
    dicom: DicomSource | None = None,
    safe_words: Collection[str] = (),
) -> PlacedRois:
    """The ROIs of a file on the grid of `shape` (x, y, z) and `affine`.

    A SEG or RTSTRUCT of another patient or examination than `dicom` is refused. `safe_words`
    are known to be no patient's name, and so may pass from the file's name to an ROI's.
    """
    path = Path(path)
    match kinds.format_of(path):
        case "nifti":
            segments = nifti.read_segments(path)
        case "nrrd":
            segments = nrrd.read_segments(path)
        case _:
            segments = regions.read_segments(path, shape, affine, dicom)
    if not segments:
        raise InputError(f"{path.name} is empty: it marks no voxel.")
    _refuse_unplaced(segments[0].image, shape, affine, path)
    labels = [segment.label for segment in segments]
    if len(set(labels)) < len(labels):
        labels = list(range(1, len(labels) + 1))
    images = {segment.image for segment in segments}
    on_grid = {image: geometry.resample(image, shape, affine) for image in images}
    placed = PlacedRois([], [], [])
    for segment, label in zip(segments, labels, strict=True):
        fallback = (len(segments) == 1 and _name_from(path, safe_words)) or f"ROI {label}"
        name = unused_name(segment.name or fallback, [roi.name for roi in placed.rois])
        mask = on_grid[segment.image] == segment.label
        if not mask.any():
            placed.notes.append(f"“{name}” covers no voxel of the series and was left out.")
            continue
        if on_grid[segment.image] is not segment.image.data:
            outside = _fraction_outside(segment, shape, affine)
            if outside > 0.05:
                placed.notes.append(f"{outside:.0%} of “{name}” lies outside the series.")
        placed.rois.append(Roi(name, mask, segment.colour))
        placed.labels.append(label)
    if not placed.rois:
        raise InputError(
            f"The mask {path.name} lies elsewhere in space: it covers no voxel of the series. "
            "Check that it was drawn on this examination."
        )
    return placed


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


def _fraction_outside(segment: Segment, shape: Shape, affine: Array) -> float:
    to_grid = np.linalg.inv(affine) @ segment.image.affine
    voxels = np.flatnonzero(segment.image.data == segment.label)
    sample = np.unravel_index(voxels[:: 1 + len(voxels) // 100_000], segment.image.data.shape)
    index = np.transpose(sample) @ to_grid[:3, :3].T + to_grid[:3, 3]
    return float(((index < -0.5) | (index > np.array(shape) - 0.5)).any(axis=1).mean())
