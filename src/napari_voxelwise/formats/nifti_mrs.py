"""NIfTI-MRS. Only the data, the geometry and the protocol pass through: no patient's details."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.files import PathLike, atomic_path
from napari_voxelwise.geometry import Array

EXTENSION = 44
DEFAULT_CENTRE = 4.65
DEFAULT_AXES = ("DIM_COIL", "DIM_DYN", "DIM_INDIRECT_0")
SECONDS = {16: 1e-3, 24: 1e-6}  # by NIfTI's code for milliseconds and microseconds
FIRST_ECHO = "FirstEchoTime"  # the standard has no field for these two
SIMULATED = "Simulated"


@dataclass(frozen=True, eq=False)
class Acquisition:
    """Proton FIDs as stored. Times are in seconds, `frequency` in MHz and `centre` in ppm."""

    data: Array
    """(x, y, z, n, ...) complex."""
    axes: tuple[str, ...]
    """The standard's name for each axis after the fourth, such as DIM_COIL."""
    affine: Array
    dwell: float
    frequency: float
    centre: float
    echo_time: float | None
    first_echo: float | None
    excited: Array | None
    simulated: bool


def read_acquisition(path: PathLike) -> Acquisition:
    path = Path(path)
    opened = nifti.open_nifti(path)
    extensions = [one for one in opened.header.extensions if one.get_code() == EXTENSION]
    if opened.get_data_dtype().kind != "c" or len(opened.shape) < 4:
        raise InputError(
            f"{path.name} is an image, not spectroscopy: NIfTI-MRS holds complex time signals."
        )
    if not extensions:
        raise InputError(
            f"{path.name} has no NIfTI-MRS header, so its spectrometer frequency is missing."
        )
    _check_dwell_was_stored(opened, path)
    unit = SECONDS.get(int(opened.header["xyzt_units"]) & 0b111000, 1.0)
    with files.reading(path, "NIfTI-MRS"):
        return describe(
            nifti.read_voxels(opened),
            nifti.world_affine(opened),
            float(opened.header["pixdim"][4]) * unit,
            json.loads(extensions[0].content.rstrip(b"\0")),
            path.name,
        )


def _check_dwell_was_stored(opened: Any, path: Path) -> None:
    """Writers leave 0 or 1 in the field when they are given no dwell time."""
    if float(opened.header["pixdim"][4]) in (0, 1) and int(opened.header["xyzt_units"]) < 16:
        raise InputError(f"The dwell time is missing from {path.name}, so it has no ppm axis.")


def describe(
    data: Array, affine: Array, dwell: float, header: dict[str, Any], name: str
) -> Acquisition:
    """Interpret the NIfTI-MRS `header` of the file called `name`."""
    frequency = _number(header, "SpectrometerFrequency")
    if not frequency:
        raise InputError(f"The spectrometer frequency is missing from {name}.")
    nucleus = _first(header.get("ResonantNucleus"))
    if not nucleus:
        raise InputError(f"{name} does not say which nucleus it holds; only 1H can be used.")
    if str(nucleus).strip().upper() not in ("1H", "H1"):
        raise InputError(f"{name} holds {nucleus!s:.8} spectra; only 1H can be used.")
    if np.any(header.get("kSpace") or False):
        raise InputError(f"{name} holds k-space data. Reconstruct it into voxels first.")
    centre = _number(header, "SpecFreqChemShift")
    excited = None if header.get("VOI") is None else np.array(header["VOI"], float).reshape(4, 4)
    if excited is not None and not (np.isfinite(excited).all() and np.linalg.det(excited)):
        excited = None
    return Acquisition(
        data=data,
        axes=tuple(header.get(f"dim_{5 + k}") or DEFAULT_AXES[k] for k in range(data.ndim - 4)),
        affine=affine,
        dwell=dwell,
        frequency=frequency,
        centre=(DEFAULT_CENTRE if centre is None else centre) + (_number(header, "RxOffset") or 0),
        echo_time=_number(header, "EchoTime"),
        first_echo=_number(header, FIRST_ECHO),
        excited=excited,
        simulated=_first(header.get(SIMULATED)) is True,
    )


def _first(field: Any) -> Any:
    """Fields are values, lists with a value for each spectral axis, or described values."""
    if isinstance(field, dict):
        field = field.get("Value")
    return next(iter(field), None) if isinstance(field, list) else field


def _number(header: dict[str, Any], key: str) -> float | None:
    value = _first(header.get(key))
    return None if value is None or not math.isfinite(float(value)) else float(value)


def write_acquisition(path: PathLike, acquisition: Acquisition, overwrite: bool = False) -> None:
    """Write .nii or .nii.gz, atomically."""
    import nibabel

    header: dict[str, Any] = {
        "SpectrometerFrequency": [float(acquisition.frequency)],
        "ResonantNucleus": ["1H"],
        "SpecFreqChemShift": float(acquisition.centre),
    }
    header |= {f"dim_{5 + k}": axis for k, axis in enumerate(acquisition.axes)}
    if acquisition.echo_time is not None:
        header["EchoTime"] = float(acquisition.echo_time)
    if acquisition.first_echo is not None:
        about = "Duration of the first PRESS echo in seconds."
        header[FIRST_ECHO] = {"Value": float(acquisition.first_echo), "Description": about}
    if acquisition.excited is not None:
        header["VOI"] = acquisition.excited.tolist()
    if acquisition.simulated:
        header[SIMULATED] = {"Value": True, "Description": "No patient was measured."}
    written = nibabel.Nifti2Image(acquisition.data, acquisition.affine)
    written.set_qform(acquisition.affine, "scanner")
    written.set_sform(acquisition.affine, "scanner")
    written.header["pixdim"][4] = acquisition.dwell
    written.header["intent_name"] = b"mrs_v0_11"
    written.header.set_xyzt_units("mm", "sec")
    text = json.dumps(header).encode()
    written.header.extensions.append(nibabel.nifti1.Nifti1Extension(EXTENSION, text))
    with atomic_path(path, overwrite) as partial:
        written.to_filename(partial)
