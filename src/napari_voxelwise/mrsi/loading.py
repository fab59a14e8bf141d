"""Cases from files, and back."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.nifti_mrs import Acquisition, read_acquisition, write_acquisition
from napari_voxelwise.geometry import Array, Image, resample, voxel_size
from napari_voxelwise.mrsi.case import Case, check_size
from napari_voxelwise.mrsi.combination import combine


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
            combine(stored.data, stored.axes),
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
    case: Case, t2: PathLike | Image | None = None, gland: PathLike | Image | None = None
) -> Case:
    """The case with a T2 image and a gland mask, which may lie on any grids that overlap it."""
    if t2 is not None:
        image = _volume(t2, "T2 image")
        covered = Image(np.ones(image.data.shape, np.uint8), image.affine)
        if not _sample(covered, case).any() and not _holds_centre(case, image):
            raise InputError(
                "The T2 image does not overlap the spectra. Is it from the same examination?"
            )
        case = replace(case, t2=image)
    if gland is not None:
        case = replace(case, gland=_gland_labels(_volume(gland, "gland mask"), case))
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


def _volume(source: PathLike | Image, role: str) -> Image:
    image = source if isinstance(source, Image) else nifti.read_image(source)
    if image.data.ndim != 3 or np.iscomplexobj(image.data):
        raise InputError(f"The {role} must be one three-dimensional image.")
    return image


def _sample(image: Image, case: Case) -> Array:
    """(x, y, z, k): the image at points spread evenly through each of the case's voxels."""
    steps = np.ceil(voxel_size(case.affine) / voxel_size(image.affine).min() - 1e-3)
    steps = np.clip(steps, 1, 5).astype(int)
    to_coarse = np.diag([*(1 / steps), 1.0])
    to_coarse[:3, 3] = 0.5 / steps - 0.5
    fine = resample(image, tuple((steps * case.shape).tolist()), case.affine @ to_coarse)
    fine = fine.reshape(np.column_stack([case.shape, steps]).ravel())
    return fine.transpose(0, 2, 4, 1, 3, 5).reshape(*case.shape, -1)


def _holds_centre(case: Case, image: Image) -> bool:
    """Whether the image's centre is in the grid: a thin slice can pass between the samples."""
    centre = image.affine @ [*((np.array(image.data.shape) - 1) / 2), 1]
    voxel = np.linalg.solve(case.affine, centre)[:3] + 0.5
    return bool(((voxel >= 0) & (voxel <= case.shape)).all())


def _gland_labels(mask: Image, case: Case) -> Array:
    """A voxel belongs to the gland if half of it does, and takes its commonest label."""
    rounded = np.rint(np.nan_to_num(mask.data.astype(np.float32)))
    labels = np.unique(rounded[rounded != 0])
    if not labels.size:
        raise InputError("The gland mask is empty.")
    if len(labels) > 32 or labels[0] < 0 or labels[-1] >= 2**15:
        raise InputError("The gland mask looks like an image: a mask has a few positive labels.")
    samples = _sample(Image(rounded.astype(np.int16), mask.affine), case)
    counts = np.stack([(samples == label).sum(axis=-1) for label in labels], axis=-1)
    inside = 2 * counts.sum(axis=-1) >= samples.shape[-1]
    if not inside.any():
        raise InputError(
            "The gland mask does not overlap the spectra by half a voxel anywhere. "
            "Is it from the same examination?"
        )
    return np.where(inside, labels[counts.argmax(axis=-1)], 0).astype(np.int16)
