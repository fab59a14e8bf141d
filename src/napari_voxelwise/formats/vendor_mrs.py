"""Siemens DICOM and RDA, and Philips SDAT spectroscopy.

spec2nii gives the geometry. Its converters are not called whole: they insist on the patient's and
the site's details, which anonymisers remove, and they place no Philips grid.
"""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common import files
from napari_voxelwise.formats.common.records import LPS_TO_RAS
from napari_voxelwise.formats.nifti_mrs import Acquisition, describe
from napari_voxelwise.geometry import Array, voxel_size

SYNGO_CLASS, STANDARD_CLASS = "1.3.12.2.1107.5.9.1", "1.2.840.10008.5.1.4.1.1.4.2"
SYNGO_DATA = (0x7FE1, 0x1010)
# Listed, because an anonymiser may have put anything in the place of "Siemens".
OTHER_MAKERS = r"philips|^ge\b|uih|united imaging|canon|toshiba|bruker|hitachi|fujifilm"
MOST_BYTES = 2**31
RDA_HEADER_BYTES = 2**16
# Where Philips' columns, rows and slices run in RAS, before angulation; as in its images.
PHILIPS_AXES = {
    "tra": [[-1, 0, 0], [0, -1, 0], [0, 0, 1]],
    "cor": [[-1, 0, 0], [0, 0, -1], [0, -1, 0]],
    "sag": [[0, -1, 0], [0, 0, -1], [1, 0, 0]],
}
# An unsuppressed water reference has hundreds of times the power of a suppressed spectrum.
MOST_POWER_RATIO = 100


class Header:
    """A file's fields by name, each text or a list of numbers."""

    def __init__(self, fields: Mapping[str, Any], name: str) -> None:
        self.fields, self.name = fields, name

    @classmethod
    def from_text(cls, text: str, name: str) -> "Header":
        """From lines of `key: value`. Some SPAR files put SUN_ before the grid's keys."""
        pairs = (line.split(":", 1) for line in text.splitlines() if ":" in line)
        return cls({k.strip().removeprefix("SUN_"): v.strip(' \t"') for k, v in pairs}, name)

    def text(self, key: str) -> str:
        value = self.fields.get(key) or ""
        return value if isinstance(value, str) else str(value[0])

    def optional(self, *keys: str) -> Array | None:
        """The numbers of all these fields, or None if one is absent, empty or no number."""
        values = [self.fields.get(key) or "" for key in keys]
        try:
            numbers = np.hstack(
                [v.replace(",", ".") if isinstance(v, str) else list(v) for v in values]
            ).astype(float)
        except (TypeError, ValueError):
            return None
        return numbers if np.isfinite(numbers).all() else None

    def numbers(self, what: str, *keys: str) -> Array:
        if (numbers := self.optional(*keys)) is None:
            raise self.missing(what, keys[0])
        return numbers

    def number(self, key: str) -> float:
        """0 where there is none."""
        numbers = self.optional(key)
        return 0.0 if numbers is None else float(numbers[0])

    def positive(self, what: str, *alternatives: str) -> float:
        for key in alternatives:
            if self.number(key) > 0:
                return self.number(key)
        raise self.missing(what, alternatives[0])

    def count(self, what: str, *alternatives: str) -> int:
        return math.ceil(self.positive(what, *alternatives))

    def missing(self, what: str, key: str) -> InputError:
        return InputError(f"The {what} is missing from {self.name}: it has no valid {key}.")


def read_vendor(path: Path) -> Acquisition:
    """An .rda file, either file of an SDAT/SPAR pair, or a DICOM file or folder of one series."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    with warnings.catch_warnings(action="ignore"):
        if path.is_file() and path.suffix.lower() == ".rda":
            return _read_rda(path)
        if path.is_file() and path.suffix.lower() in (".sdat", ".spar"):
            return _read_sdat(path)
        return _read_dicom(path)


def _checked_size(path: Path) -> Path:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MOST_BYTES // 2**30} GB.")
    return path


def _grids(content: bytes, dtype: str, shape: Sequence[int], path: Path) -> Array:
    """(x, y, z, n, grids) from whole grids of `shape`, stored with n fastest, then x, y, z."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if len(content) < size:
        raise files.truncated(path)
    if len(content) % size:
        raise InputError(
            f"The data of {path.name} do not divide into the {' x '.join(map(str, shape[:3]))} "
            f"spectra of {shape[3]} points that its header declares."
        )
    stored = np.frombuffer(content, dtype).reshape(-1, *shape[2::-1], shape[3])
    return stored.transpose(3, 2, 1, 4, 0)


def _acquisition(
    name: str,
    data: Array,
    affine: Array,
    excited: Array | None,
    dwell: float,
    frequency: float,
    nucleus: str,
    echo_ms: float,
) -> Acquisition:
    """`data` is (x, y, z, n, repeats). A single voxel is its own excited volume."""
    header = {
        "SpectrometerFrequency": frequency,
        "ResonantNucleus": nucleus,
        "EchoTime": echo_ms / 1000 or None,
        "VOI": excited if math.prod(data.shape[:3]) > 1 else None,
        "dim_5": "DIM_DYN",
    }
    return describe(data if data.shape[4] > 1 else data[..., 0], affine, dwell, header, name)


# Philips


def _read_sdat(path: Path) -> Acquisition:
    siblings = {other.name.lower(): other for other in path.parent.iterdir()}
    siblings[path.name.lower()] = path
    sdat, spar = (siblings.get(path.stem.lower() + suffix) for suffix in (".sdat", ".spar"))
    if sdat is None or spar is None:
        raise InputError(f"{path.name} needs its partner: keep the SDAT and SPAR files together.")
    header = Header.from_text(files.read_text(spar, 1), spar.name)
    points = header.count("number of points", "samples")
    frequency = header.positive("spectrometer frequency", "synthesizer_frequency") / 1e6
    dwell = 1 / header.positive("dwell time", "sample_frequency")
    shape, affine = (1, 1, 1), (excited := _philips_excited(header))
    if header.text("phase_encoding_enable") == "yes":
        shape, affine = _philips_grid(header)
    stored = _grids(_checked_size(sdat).read_bytes(), "V8", (*shape, points), sdat)
    if stored.size < points * header.number("rows"):
        raise files.truncated(sdat)
    return _acquisition(
        path.name,
        _from_vax(stored).conj(),
        np.diag([1e4, 1e4, 1e4, 1]) if affine is None else affine,  # NIfTI-MRS's "unlocalised"
        excited,
        dwell,
        frequency,
        header.text("nucleus"),
        header.number("echo_time"),
    )


def _from_vax(pairs: Array) -> Array:
    """A VAX float is an IEEE one with its halves swapped, and four times too large."""
    words = np.ascontiguousarray(pairs).view("<u4")
    return ((words << 16 | words >> 16).view(np.float32) / 4).view(np.complex64)


def _philips_box(angles: Array, sizes: Sequence[float] | Array, centre: Array) -> Array:
    """From a unit cube to RAS. Philips gives angles and centres in LPS."""
    from spec2nii.nifti_orientation import calc_affine

    return np.asarray(calc_affine(angles * [-1, -1, 1], sizes, centre * [-1, -1, 1]))


def _each_axis(key: str) -> list[str]:
    return [key.format(axis) for axis in ("lr", "ap", "cc")]


def _philips_excited(header: Header) -> Array | None:
    if header.text("volume_selection_enable") != "yes":
        return None
    return _philips_box(
        header.numbers("angulation", *_each_axis("{}_angulation")),
        header.numbers("excited volume", *_each_axis("{}_size")),
        header.numbers("position", *_each_axis("{}_off_center")),
    )


def _philips_grid(header: Header) -> tuple[tuple[int, int, int], Array]:
    columns, rows = (header.count("size of the grid", f"dim{n}_pnts") for n in (2, 3))
    slices = math.ceil(header.number("nr_of_slices_for_multislice"))
    if header.text("dim4_direction") in ("slice", "z"):
        slices = header.count("number of slices", "dim4_pnts")
    shape = (columns, rows, max(slices, 1))
    # Pixels are square. The field of view is that of the profiles, unless they were interpolated.
    profiles = header.number("nr_phase_encoding_profiles")
    width = header.positive("field of view", "phase_encoding_fov")
    pixel = width / (profiles if profiles in (columns, rows) else columns)
    spacing = header.number("slice_distance") if slices > 1 else 0
    spacing = spacing or header.positive("slice thickness", "slice_thickness") / shape[2]
    axes = PHILIPS_AXES.get(header.text("phase_encoding_direction")[:3].lower() or "tra")
    if axes is None:
        raise header.missing("plane of the grid", "phase_encoding_direction")
    affine = _philips_box(
        header.numbers("angulation of the grid", *_each_axis("si_{}_off_angulation")),
        [1, 1, 1],
        header.numbers("position of the grid", *_each_axis("si_{}_off_center")),
    )
    affine[:3, :3] = affine[:3, :3] @ np.transpose(axes) * [pixel, pixel, spacing]
    affine[:3, 3] -= affine[:3, :3] @ (np.array(shape) - 1) / 2
    return shape, affine


# Siemens


def _siemens_box(orientation: Array, position: Array, sizes: Array, slices: int = 1) -> Array:
    """`sizes` are between rows, columns and slices; `position` is the first voxel's centre."""
    from spec2nii.dcm2niiOrientation.orientationFuncs import dcm_to_nifti_orientation

    placed = dcm_to_nifti_orientation(
        orientation.reshape(2, 3), position, sizes.copy(), (1, 1, slices)
    )
    return np.asarray(placed.Q44)


def _syngo_geometry(
    shape: Sequence[int], orientation: Array, corner: Array, sizes: Array, voi: Array | None
) -> tuple[Array, Array | None]:
    """The grid and the excited volume. `voi` is its centre, then its three `sizes`.

    `corner` lies at the edge of the first voxel within the plane, and in the middle of its slice.
    """
    excited = None
    if voi is not None and voi[3:].all():
        excited = _siemens_box(orientation, voi[:3], voi[3:])
    if math.prod(shape[:3]) == 1:
        return _siemens_box(orientation, corner, sizes) if excited is None else excited, None
    affine = _siemens_box(orientation, corner, sizes, shape[2])
    affine[:3, 3] += affine[:3, :2].sum(axis=1) / 2
    if excited is not None and -shape[2] < np.linalg.solve(affine, excited[:, 3])[2] < -0.5:
        # No field gives the order of the slices, but they must cover the excited volume.
        affine[:3, 2] *= -1 if shape[2] > 1 else 1
    return affine, excited


def _read_rda(path: Path) -> Acquisition:
    content = _checked_size(path).read_bytes()
    if b">>> Begin of header" not in content[:64]:
        raise InputError(f"{path.name} is not a Siemens RDA file.")
    end = re.search(rb">>> End of header <<<\r?\n", content[:RDA_HEADER_BYTES])
    if end is None:
        raise files.truncated(path)
    # Only ASCII fields are used, so the encoding of names does not matter.
    header = Header.from_text(content[: end.start()].decode("ascii", "replace"), path.name)
    dwell = header.positive("dwell time", "DwellTime") / 1e6
    frequency = header.positive("spectrometer frequency", "MRFrequency")
    shape = [header.count("size of the grid", f"CSIMatrixSize[{axis}]") for axis in range(3)]
    shape.append(header.count("number of points", "VectorSize"))
    data = _grids(content[end.end() :], "<c16", shape, path)

    def vectors(what: str, *keys: str) -> Array:
        return header.numbers(what, *(f"{key}[{axis}]" for key in keys for axis in range(3)))

    # In a 3D grid, SliceThickness can be that of the whole slab.
    thickness = ["PixelSpacing3D"] * (shape[2] > 1) + ["SliceThickness"]
    sizes = [header.positive("voxel size", f"PixelSpacing{axis}") for axis in ("Row", "Col")]
    voi = ["PositionSag", "PositionCor", "PositionTra", "PhaseFOV", "ReadoutFOV", "Thickness"]
    with files.reading(path, "a Siemens RDA file"):
        affine, excited = _syngo_geometry(
            shape,
            vectors("orientation", "RowVector", "ColumnVector"),
            vectors("position", "PositionVector"),
            np.array([*sizes, header.positive("slice thickness", *thickness)]),
            header.optional(*(f"VOI{key}" for key in voi)),
        )
    nucleus, echo = header.text("Nucleus"), header.number("TE")
    return _acquisition(path.name, data, affine, excited, dwell, frequency, nucleus, echo)


def _read_dicom(path: Path) -> Acquisition:
    """One file, or a folder with a file for each repeat, for each slice, or both."""
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    found = [_read_dicom_file(file) for file in candidates if is_dicom_spectroscopy(file)]
    if not found:
        raise InputError(
            f"{path.name} is not spectroscopy that can be read. Use NIfTI-MRS, Siemens DICOM "
            "or RDA, or Philips SDAT."
        )
    if len(found) == 1:
        return found[0][1]
    series, parts = zip(*found, strict=True)
    first = parts[0]
    mixed = InputError(
        f"{path.name} holds spectra that are not repeats or slices of one acquisition. Choose "
        "one file, or a folder with one series alone."
    )
    # Each file's first voxel, in mm along the axes of the first file.
    size = voxel_size(first.affine)
    offsets = size * [np.linalg.solve(first.affine, part.affine[:, 3])[:3] for part in parts]
    if (
        len(set(series)) > 1
        or not all(_same_protocol(first, part) for part in parts)
        or abs(offsets[:, :2]).max() > 0.1
    ):
        raise mixed
    levels, counts = np.unique(offsets[:, 2].round(), return_counts=True)
    step = np.ptp(offsets[:, 2]) / (len(levels) - 1) if len(levels) > 1 else size[2]
    sliced = first.data.shape[2] == 1 and math.prod(first.data.shape[:2]) > 1
    if len(levels) > 1 and not (sliced and np.ptp(counts) == 0):
        raise mixed
    if not np.allclose(np.diff(levels), step, atol=1.1):
        raise InputError(f"The slices in {path.name} are unevenly spaced. Is a file missing?")
    order = np.argsort(offsets[:, 2], kind="stable").reshape(len(levels), -1)
    data = np.concatenate([np.stack([parts[n].data for n in row], axis=4) for row in order], axis=2)
    power = (abs(data) ** 2).sum(axis=(0, 1, 2, 3))
    if power.max() > MOST_POWER_RATIO * power.min():
        raise InputError(
            f"{path.name} mixes water references or empty scans with its spectra. Choose a folder "
            "with the water-suppressed repeats alone."
        )
    affine = parts[order[0, 0]].affine @ np.diag([1, 1, step / size[2], 1])
    if len(power) == 1:
        return replace(first, data=data[..., 0], affine=affine)
    return replace(first, data=data, affine=affine, axes=("DIM_DYN",))


def _same_protocol(first: Acquisition, other: Acquisition) -> bool:
    return (
        first.data.shape == other.data.shape
        and not other.axes
        and (first.dwell, first.echo_time) == (other.dwell, other.echo_time)
        and np.allclose(first.affine[:3, :3], other.affine[:3, :3], atol=0.1)
    )


def is_dicom_spectroscopy(path: Path) -> bool:
    import pydicom.misc

    if not (path.is_file() and pydicom.misc.is_dicom(path)):
        return False
    with files.reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        dataset = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SOPClassUID"])
        return _class_of(dataset) in (SYNGO_CLASS, STANDARD_CLASS)


def _class_of(dataset: Any) -> str:
    return str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID"))


def _read_dicom_file(file: Path) -> tuple[str, Acquisition]:
    """A label that tells series apart, and the spectra."""
    import pydicom

    with files.reading(file, "DICOM spectroscopy"):
        dataset = pydicom.dcmread(_checked_size(file), defer_size=2**20)
        kind, maker = _class_of(dataset), str(dataset.get("Manufacturer") or "").lower()
        if kind == STANDARD_CLASS and re.search(OTHER_MAKERS, maker):
            way = "Export it as SDAT and SPAR" if "philips" in maker else "Convert it to NIfTI-MRS"
            raise InputError(f"{file.name} is DICOM spectroscopy, but not from Siemens. {way}.")
        label = f"{dataset.get('SeriesNumber')} {dataset.get('SeriesDescription')}"
        return label, (_read_syngo if kind == SYNGO_CLASS else _read_standard)(dataset, file)


def _read_syngo(dataset: Any, file: Path) -> Acquisition:
    """Siemens' own class, from syngo 2004A to VE, whose fields are all private."""
    from nibabel.nicom import csareader

    # Its block of private fields is numbered differently from one version to the next.
    private = [each for each in dataset.group_dataset(0x0029) if isinstance(each.value, bytes)]
    headers = (
        csareader.read(each.value)
        for each in private
        if each.tag.element & 0xFF == 0x10 and "CSA" in (each.private_creator or "CSA")
    )
    csa = next((each for each in headers if "Rows" in each["tags"]), None)
    if csa is None:
        raise InputError(
            f"{file.name} lacks Siemens' private fields, which describe the spectra; an "
            "anonymiser may have removed them. Export it again with them, or as RDA."
        )
    header = Header({key: tag["items"] for key, tag in csa["tags"].items()}, file.name)
    columns, rows = (header.count("size of the grid", key) for key in ("Columns", "Rows"))
    points = header.count(
        "number of points", "DataPointColumns", "SpectroscopyAcquisitionDataColumns"
    )
    # The data's length gives the slices: 2004A has no NumberOfFrames, and its count of phase
    # steps is that before interpolation.
    element = dataset.get_item(SYNGO_DATA, keep_deferred=True)
    if element is None:
        raise InputError(
            f"{file.name} has a header but no spectra. It is cut short, or an anonymiser has "
            "removed the private field (7FE1,1010) that holds them."
        )
    if element.value_tell + element.length > file.stat().st_size:
        raise files.truncated(file)
    content = dataset[SYNGO_DATA].value or b""
    data = _grids(content, "<c8", (columns, rows, 1, points), file).swapaxes(2, 4)
    voi = header.optional("VoiPosition", "VoiPhaseFoV", "VoiReadoutFoV", "VoiThickness")
    sizes = header.numbers("voxel size", "PixelSpacing", "SliceThickness")
    if voi is not None and data.shape[2] > 2 and sizes[2] >= voi[5] > 0:
        sizes[2] /= data.shape[2]  # as thick as all that was excited: it is the slab's
    affine, excited = _syngo_geometry(
        data.shape,
        header.numbers("orientation", "ImageOrientationPatient"),
        header.numbers("position", "ImagePositionPatient"),
        sizes,
        voi,
    )
    return _acquisition(
        file.name,
        data,
        affine,
        excited,
        header.positive("dwell time", "RealDwellTime") / 1e9,
        header.positive("spectrometer frequency", "ImagingFrequency"),
        header.text("ImagedNucleus") or header.text("ResonantNucleus"),
        _summed_echo_time([each.value for each in private]) or header.number("EchoTime"),
    )


def _summed_echo_time(private: Sequence[bytes]) -> float:
    """In ms, or 0. Research sequences such as semi-LASER give TE in parts, in their protocol."""
    for protocol in private:
        if b"%CustomerSeq%" in protocol:
            parts = dict(re.findall(rb"\nalTE\[(\d+)\]\s*=\s*(\d+)", protocol))
            return sum(map(int, parts.values())) / 1000
    return 0


def _read_standard(dataset: Any, file: Path) -> Acquisition:
    """The standard's MR Spectroscopy class, which syngo XA writes."""
    frames = dataset.get("PerFrameFunctionalGroupsSequence") or []
    groups = [*dataset.get("SharedFunctionalGroupsSequence", []), *frames[:1]]
    wanted = ("PlaneOrientation", "PlanePosition", "PixelMeasures", "MREcho")
    macros = [
        item for group in groups for key in wanted for item in group.get(f"{key}Sequence", [])
    ]
    header = Header(
        {
            element.keyword: element.value if element.VM > 1 else [element.value]
            for item in (dataset, *macros)
            for element in item
            if element.VM
        },
        file.name,
    )
    shape = [header.count("size of the grid", key) for key in ("Columns", "Rows", "NumberOfFrames")]
    shape.append(header.count("number of points", "DataPointColumns"))
    content = bytes(dataset.get("SpectroscopyData") or b"")
    data = _grids(content, "<c8", shape, file).conj()
    position = header.numbers("position", "ImagePositionPatient")
    affine = _siemens_box(
        header.numbers("orientation", "ImageOrientationPatient"),
        position,
        header.numbers("voxel size", "PixelSpacing", "SliceThickness"),
        shape[2],
    )
    if len(frames) > 1 and "PlanePositionSequence" in frames[-1]:
        last = np.array(frames[-1].PlanePositionSequence[0].ImagePositionPatient, float)
        if not np.allclose(last, position):
            affine[:3, 2] = LPS_TO_RAS[:3, :3] @ (last - position) / (len(frames) - 1)
    excited, slabs = None, dataset.get("VolumeLocalizationSequence") or []
    if len(slabs) == 3:
        sides = [np.multiply(slab.SlabOrientation, slab.SlabThickness) for slab in slabs]
        box = np.column_stack([*sides, slabs[0].MidSlabPosition])
        excited = LPS_TO_RAS @ np.vstack([box, [0, 0, 0, 1]])
    return _acquisition(
        file.name,
        data,
        affine,
        excited,
        1 / header.positive("dwell time", "SpectralWidth"),
        header.positive("spectrometer frequency", "TransmitterFrequency"),
        header.text("ResonantNucleus"),
        header.number("EffectiveEchoTime"),
    )
