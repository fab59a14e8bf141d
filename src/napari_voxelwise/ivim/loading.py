"""Series and ROIs from files."""

import os
from pathlib import Path

from numpy.typing import ArrayLike

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals as bval_files
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.rois import read_rois
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.series import Series


class MissingBValues(InputError):
    def __init__(self, name: str, count: int) -> None:
        super().__init__(f"No b-values were found for the {count} volumes of {name}.")
        self.count = count


def load_series(path: PathLike, bvals: PathLike | ArrayLike | None = None) -> Series:
    path = Path(path)
    image = nifti.read_image(path)
    if image.data.ndim != 4:
        raise InputError(f"{path.name} is a single 3D image, not a diffusion series.")
    count = image.data.shape[3]
    bvals = bval_files.find_bvals(path) if bvals is None else bvals
    if bvals is None:
        raise MissingBValues(path.name, count)
    if isinstance(bvals, os.PathLike) or (isinstance(bvals, str) and os.path.isfile(bvals)):  # noqa: PTH113
        b_values = bval_files.read_bvals(bvals, count)
    elif isinstance(bvals, str):
        b_values = bval_files.parse_bvals(bvals, count)
    else:
        b_values = bval_files.check_bvals(bvals, count)
    return Series(image.data, b_values, image.affine)


def load_mask(path: PathLike, series: Series) -> Array:
    return read_rois(path, series.shape, series.affine).label_map()


def load_rois(path: PathLike, series: Series) -> list[Roi]:
    return read_rois(path, series.shape, series.affine).rois
