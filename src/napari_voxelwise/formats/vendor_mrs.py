"""Siemens DICOM and RDA and Philips SDAT spectroscopy, through spec2nii."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files as guards
from napari_voxelwise.formats.nifti_mrs import Acquisition, describe
from napari_voxelwise.geometry import voxel_size

SPECTROSCOPY_CLASSES = ("1.3.12.2.1107.5.9.1", "1.2.840.10008.5.1.4.1.1.4.2")
MOST_BYTES = 2**31
RDA_HEADER_BYTES = 2**14


def read_vendor(path: Path) -> Acquisition:
    """An .rda file, either file of an SDAT/SPAR pair, or a DICOM file or folder of repeats."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MOST_BYTES // 2**30} GB.")
    with warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".rda":
            return _read_rda(path)
        if path.suffix.lower() in (".sdat", ".spar"):
            return _read_sdat(path)
        return _read_dicom(path)


def _converted(results: list[Any], path: Path) -> Acquisition:
    if len(results) != 1:
        raise InputError(
            f"{path.name} holds {len(results)} spectroscopy acquisitions. Choose a file, or a "
            "folder with a single series."
        )
    (converted,) = results
    return describe(
        np.asarray(converted.image.data),  # indexing `converted` itself would conjugate
        converted.image.getAffine("voxel", "world"),
        float(converted.dwelltime),
        converted.hdr_ext.to_dict(),
        path.name,
    )


def _read_rda(path: Path) -> Acquisition:
    from spec2nii.Siemens.rda import convert_rda

    with guards.reading(path, "a Siemens RDA file"):
        with path.open("rb") as file:
            header = file.read(RDA_HEADER_BYTES)

        def field(key: str) -> float | None:
            found = re.search(rb"^%b: *([-\d.,eE+]+)" % key.encode(), header, re.MULTILINE)
            return float(found[1].replace(b",", b".")) if found else None

        if not header.startswith(b">>> Begin of header"):
            raise InputError(f"{path.name} is not a Siemens RDA file.")
        for key, name in (("DwellTime", "dwell time"), ("MRFrequency", "spectrometer frequency")):
            if not field(key):
                raise InputError(f"The {name} is missing from {path.name}.")
        stored = _converted(convert_rda(path, "spectra", False)[0], path)
        if stored.data.shape[3] != field("VectorSize"):
            raise InputError(f"{path.name} is cut short or damaged.")
        spacing = field("PixelSpacing3D")
    if stored.data.shape[2] == 1 or not spacing:
        return stored
    # spec2nii spaces the slices by SliceThickness, which can be that of the whole slab.
    stretch = spacing / voxel_size(stored.affine)[2]
    return replace(stored, affine=stored.affine @ np.diag([1, 1, stretch, 1]))


def _read_sdat(path: Path) -> Acquisition:
    from spec2nii.Philips.philips import read_sdat_spar_pair, read_spar

    siblings = {other.name.lower(): other for other in path.parent.iterdir()}
    sdat, spar = (siblings.get(path.stem.lower() + suffix) for suffix in (".sdat", ".spar"))
    if sdat is None or spar is None:
        raise InputError(f"{path.name} needs its partner: keep the SDAT and SPAR files together.")
    with guards.reading(path, "a Philips SDAT and SPAR pair"):
        header = read_spar(spar)
        if header.get("phase_encoding_enable") == "yes" or header.get("num_dimensions", 2) > 2:
            raise InputError(
                f"{path.name} is Philips spectroscopic imaging, whose voxels cannot be placed: "
                "SDAT is read for single voxels only. Convert it to NIfTI-MRS with its grid."
            )
        for key, name in (
            ("sample_frequency", "dwell time"),
            ("synthesizer_frequency", "spectrometer frequency"),
        ):
            if not header.get(key):
                raise InputError(f"The {name} is missing from {spar.name}.")
        return _converted(read_sdat_spar_pair(sdat, spar, tags=[])[0], path)


def _read_dicom(path: Path) -> Acquisition:
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in candidates if file.is_file() and _is_spectroscopy(file)]
    if not files:
        raise InputError(
            f"{path.name} is not spectroscopy that can be read. Use NIfTI-MRS, Siemens DICOM "
            "or RDA, or Philips SDAT."
        )
    # One at a time, since spec2nii stacks the files of a series without comparing positions.
    (label, first), *rest = map(_read_dicom_file, files)
    if not all(name == label and _repeats(first, other) for name, other in rest):
        raise InputError(
            f"{path.name} holds spectra that are not repeats of one acquisition. Choose one "
            "file, or a folder with the repeats alone."
        )
    others = [other for _, other in rest]
    if not others:
        return first
    data = np.stack([part.data for part in (first, *others)], axis=4)
    return replace(first, data=data, axes=("DIM_DYN", *first.axes))


def _read_dicom_file(file: Path) -> tuple[str, Acquisition]:
    """The label tells series apart, and water references from the spectra of their series."""
    from spec2nii.Siemens.dicomfunctions import multi_file_dicom

    with guards.reading(file, "Siemens DICOM spectroscopy"):
        results, labels = multi_file_dicom([file], None, "DIM_DYN", False)
        return labels[0], _converted(results, file)


def _repeats(first: Acquisition, other: Acquisition) -> bool:
    return (
        first.data.shape == other.data.shape
        and (first.dwell, first.echo_time) == (other.dwell, other.echo_time)
        and np.allclose(first.affine, other.affine, atol=0.1)
    )


def _is_spectroscopy(file: Path) -> bool:
    import pydicom.misc

    if not pydicom.misc.is_dicom(file):
        return False
    with guards.reading(file, "DICOM"):
        header = pydicom.dcmread(file, specific_tags=["SOPClassUID", "Manufacturer"])
    if header.get("SOPClassUID") not in SPECTROSCOPY_CLASSES:
        return False
    if "siemens" not in str(header.get("Manufacturer") or "siemens").lower():
        raise InputError(
            f"{file.name} is DICOM spectroscopy, but not from Siemens. Convert it to NIfTI-MRS "
            "with spec2nii."
        )
    return True
