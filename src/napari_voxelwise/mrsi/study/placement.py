"""Histology masks and diffusion maps from their own grids onto that of the spectra."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.study.cases import StudyCase

# Only these names enter a study, so a file's name never does.
UNDERLAYS = ("D", "f", "Dstar", "fDstar", "ADC", "K")
TISSUE_DIFFUSIVITY = 1e-3  # mm2/s. The units in use differ by factors of 1,000.
MapSources = PathLike | Mapping[str, PathLike | Image]


def tumour_codes(source: PathLike | Image | None, case: StudyCase) -> Array:
    """5 (x, y, z) where a mask fills at least half of a voxel, and else 1.

    A lesion too small for that takes the voxel that holds most of it, so that it can be missed.
    """
    from scipy import ndimage

    from napari_voxelwise.formats.detect.rois import EmptyMask, read_rois

    codes, grid = np.ones(case.shape, np.int8), geometry.subdivide(case.shape, case.affine)
    if source is None:
        return codes
    if isinstance(source, Image):
        fine = geometry.resample(Image(source.data != 0, source.affine), *grid)
        if source.data.any() and not fine.any():
            raise InputError(f"The mask covers no voxel of {case.name}. Is it of another patient?")
    else:
        try:
            fine = read_rois(source, *grid).label_map() != 0
        except EmptyMask:
            return codes
    lesions = geometry.by_voxel(ndimage.label(fine, np.ones((3, 3, 3)))[0], case.shape)
    tumour = (lesions > 0).mean(axis=3) >= 0.5
    missing = np.isin(lesions, [0, *np.unique(lesions[tumour])], invert=True)
    pairs, counts = np.unique(
        [lesions[missing], np.flatnonzero(missing) // lesions.shape[3]], axis=1, return_counts=True
    )
    fullest = dict(pairs.T[np.argsort(counts, kind="stable")].tolist())
    tumour.flat[list(fullest.values())] = True
    codes[tumour] = 5
    return codes


def diffusion_maps(sources: MapSources, case: StudyCase) -> dict[str, Image]:
    """Maps by name, from a folder of a fit's results or from one source each.

    Diffusivities come out in mm2/s and f as a fraction, with NaN where nothing was fitted.
    """
    from napari_voxelwise.formats.detect.series import read_anatomy

    names = {name.casefold(): name for name in UNDERLAYS}
    if not isinstance(sources, Mapping):
        files = filter(nifti.is_nifti, sorted(Path(sources).glob("*")))
        found = {nifti.stem(f): f for f in files if nifti.stem(f).casefold() in names}
        if not found:
            raise InputError(f"{sources} is no folder with a map such as D.nii.gz or f.nii.gz.")
        sources = found
    if not sources or not all(name.casefold() in names for name in sources):
        raise InputError(f"A diffusion map is named one of {', '.join(UNDERLAYS)}.")
    maps = {
        names[name.casefold()]: source if isinstance(source, Image) else read_anatomy(source)
        for name, source in sources.items()
    }
    d = maps.get("D") or maps.get("ADC")
    return {name: _checked(name, maps[name], d, case) for name in UNDERLAYS if name in maps}


def _checked(name: str, image: Image, d: Image | None, case: StudyCase) -> Image:
    if image.data.ndim != 3 or np.iscomplexobj(image.data):
        raise InputError(f"The {name} map must be one three-dimensional image.")
    data = np.where(np.isfinite(image.data), image.data, np.nan).astype(np.float32)
    # Tools fill what they did not fit with zero or NaN. A fitted f may be zero, but no fitted D.
    if name in ("D", "ADC") or (d is None and not np.isnan(data).any()):
        data[data <= 0] = np.nan
    elif d is not None:
        data[~geometry.resample(Image(d.data > 0, d.affine), data.shape, image.affine)] = np.nan
    checked = Image(data, image.affine)
    if not np.isfinite(_samples(checked, case)).any():
        raise InputError(
            f"The {name} map has no value within the spectra of {case.name}. "
            "Is it from the same examination?"
        )
    median = np.nanmedian(data)
    if name in ("D", "ADC"):
        data /= 1000.0 ** round(np.log10(median / TISSUE_DIFFUSIVITY) / 3)
    elif name == "f" and median > 1:
        if np.nanpercentile(data, 99) > 100:
            raise InputError("The f map is neither a fraction nor a percentage.")
        data /= 100
    return checked


def voxel_means(image: Image, case: StudyCase) -> Array:
    """The mean (x, y, z) of a map in each voxel; NaN where it covers less than half of one."""
    samples = _samples(image, case)
    count = np.isfinite(samples).sum(axis=3)
    return np.nansum(samples, axis=3) / np.where(2 * count >= samples.shape[3], count, np.nan)


def _samples(image: Image, case: StudyCase) -> Array:
    grid, known = geometry.subdivide(case.shape, case.affine, 10), np.isfinite(image.data)
    values = geometry.resample(Image(np.where(known, image.data, 0.0), image.affine), *grid)
    inside = geometry.resample(Image(known, image.affine), *grid)
    return geometry.by_voxel(np.where(inside, values, np.nan).astype(float), case.shape)
