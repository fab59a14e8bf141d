"""Cases from files, and back."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.nifti import is_nifti, open_nifti, stem
from napari_voxelwise.formats.nifti_mrs import Acquisition, read_acquisition, write_acquisition
from napari_voxelwise.geometry import Array, Image, Shape, by_voxel, resample, subdivide
from napari_voxelwise.mrsi.case import Case, check_size
from napari_voxelwise.mrsi.combination import combine

if TYPE_CHECKING:
    from napari_voxelwise.formats.detect.series import Candidate


MOST_ZONES = 64


def load_case(
    path: PathLike, t2: PathLike | Image | None = None, gland: PathLike | Image | None = None
) -> Case:
    """Read NIfTI-MRS, Siemens DICOM or RDA, or Philips SDAT; see `with_anatomy` for the rest."""
    path = Path(path)
    if nifti.is_nifti(path):
        stored = read_acquisition(path)
    else:
        from napari_voxelwise.formats.vendor_mrs import read_vendor

        stored = read_vendor(path)
    try:
        check_size(stored.data.shape)
        case = Case(
            combine(stored),
            stored.affine,
            stored.dwell,
            stored.frequency,
            stored.centre,
            stored.echo_time,
            stored.first_echo,
            stored.excited,
            simulated=stored.simulated,
        )
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    return with_anatomy(case, t2, gland)


def with_anatomy(
    case: Case,
    t2: "PathLike | Candidate | Image | None" = None,
    gland: PathLike | Image | None = None,
) -> Case:
    """The case with a T2 image and a gland mask, which may lie on any grids that overlap it."""
    if t2 is not None:
        from napari_voxelwise.formats.detect.series import read_anatomy

        image = t2 if isinstance(t2, Image) else read_anatomy(t2)
        if image.data.ndim != 3 or np.iscomplexobj(image.data):
            raise InputError("The T2 must be one three-dimensional image.")
        grid = Image(case.fids[..., 0], case.affine)
        if not (_reaches(image, grid) or _reaches(grid, image)):
            raise InputError(
                "The T2 image does not overlap the spectra. Is it from the same examination?"
            )
        case = replace(case, t2=image)
    if gland is not None:
        case = replace(case, gland=_gland_labels(gland, case))
    return case


def save_case(path: PathLike, case: Case, overwrite: bool = False) -> None:
    """Write the spectra, without the anatomy, as NIfTI-MRS."""
    stored = Acquisition(
        case.fids,
        (),
        case.affine,
        case.dwell,
        case.frequency,
        case.centre,
        case.echo_time,
        case.first_echo,
        case.excited,
        case.simulated,
    )
    write_acquisition(path, stored, overwrite)


def _reaches(one: Image, other: Image) -> bool:
    """Whether any of a lattice of points through `one` lies in `other`."""
    lattice = (np.indices((16, 16, 16)).reshape(3, -1).T + 0.5) / 16 * one.data.shape - 0.5
    to_other = np.linalg.inv(other.affine) @ one.affine
    voxels = lattice @ to_other[:3, :3].T + to_other[:3, 3] + 0.5
    return bool(((voxels >= 0) & (voxels <= other.data.shape)).all(axis=1).any())


def read_gland(source: PathLike | Image, shape: Shape, affine: Array) -> Array:
    """A mask's integer labels on a grid."""
    if isinstance(source, Image):
        return resample(source, shape, affine).astype(np.int32)
    from napari_voxelwise.formats.detect.rois import read_rois

    return read_rois(source, shape, affine).label_map()


def _gland_labels(source: PathLike | Image, case: Case) -> Array:
    """A voxel belongs to the gland if half of it does, and takes its commonest label."""
    fine = read_gland(source, *subdivide(case.shape, case.affine))
    labels = np.unique(fine[fine != 0])
    if len(labels) > MOST_ZONES:
        raise InputError(f"The gland mask has over {MOST_ZONES} labels. Is it an image?")
    blocks = by_voxel(fine, case.shape)
    inside = 2 * np.count_nonzero(blocks, axis=3) >= blocks.shape[3]
    if not inside.any():
        raise InputError(
            "The gland mask does not fill half of any voxel of the spectra. "
            "Is it from the same examination?"
        )
    counts = [(blocks == label).sum(axis=3) for label in labels]
    return np.where(inside, labels[np.argmax(counts, axis=0)], 0)


# Telling which files are spectra, and from their names which images belong to them.

ENDINGS = (("t2", "t2w"), ("gland", "mask"))
IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd")


class CaseFiles(NamedTuple):
    spectra: Path
    t2: Path | None = None
    gland: Path | None = None


def is_spectroscopy(path: Path) -> bool:
    """By the suffix or, for NIfTI and DICOM, the header."""
    from napari_voxelwise.formats.vendor_mrs import is_dicom_spectroscopy

    try:
        if not is_nifti(path):
            return path.suffix.lower() in (".rda", ".sdat", ".spar") or is_dicom_spectroscopy(path)
        return bool(open_nifti(path).header.get_intent("code")[2].startswith("mrs_v"))
    except (InputError, OSError):
        return False


def gather(paths: Sequence[Path]) -> list[CaseFiles]:
    """(spectra, T2, gland mask) for each spectroscopy file among `paths`.

    The images of NAME.nii are NAME_t2 and NAME_gland (or NAME_mask) in its folder. Nothing looser
    is tried, as another patient's T2 would overlap just as well.
    """
    folders = {path.parent: _images(path.parent) for path in paths}
    rows = []
    for path in dict.fromkeys(paths):
        name, images = _plain(stem(path)), folders[path.parent]
        t2, gland = (
            next((images[f"{name}_{end}"] for end in ends if f"{name}_{end}" in images), None)
            for ends in ENDINGS
        )
        rows.append(CaseFiles(path, t2, gland))
    taken = {image for row in rows for image in row[1:]}
    data = {path.with_suffix("") for path in paths if path.suffix.lower() == ".sdat"}
    return [
        row
        for row in rows
        if row[0] not in taken
        and not (row[0].suffix.lower() == ".spar" and row[0].with_suffix("") in data)
    ]


def _images(folder: Path) -> dict[str, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {_plain(stem(f)): f for f in files if f.name.lower().endswith(IMAGE_SUFFIXES)}


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "_", name.lower())
