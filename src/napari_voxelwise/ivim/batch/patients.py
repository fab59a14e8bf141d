"""The patients in a folder, each with a series and masks."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals, nifti
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.detect.kinds import MASK_WORD
from napari_voxelwise.formats.detect.rois import ANATOMY
from napari_voxelwise.formats.dicom import header
from napari_voxelwise.formats.dicom.frames import words
from napari_voxelwise.formats.dicom.header import read_header
from napari_voxelwise.ivim.export import RECORD, bids_prefix

MARKER = "batch.json"
SERIES_WORD = re.compile(r"[-_. ](dwi|ivim|diffusion)$")
# A mask in a template's space would land in the wrong place.
OWN_SPACES = {"dwi", "orig", "individual", "T1w", "T2w"}


@dataclass(frozen=True)
class Patient:
    """`name` labels the results. If `coded`, it stands in for a name that tells who this is."""

    name: str
    series: Path
    masks: tuple[Path, ...]
    coded: bool = False

    @classmethod
    def of(cls, name: str, series: Path, masks: list[Path]) -> "Patient":
        if series.is_dir() and _names_patient(series):
            code = f"patient-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            return cls(code, series, tuple(masks), coded=True)
        return cls(name, series, tuple(masks))


def find_patients(folder: Path, pattern: str | None = None) -> list[Patient]:
    """From a BIDS tree, or from a folder or a series file for each patient.

    Masks are the files whose names match `pattern`, or by default say that they are masks.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    patients = list(_bids_patients(folder, pattern))
    if not patients:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        patients = list(_loose_patients([path for path in entries if path.is_file()], pattern))
        for entry in entries:
            if (
                entry.is_dir()
                and not any(entry.glob(MARKER))
                and not any(entry.glob(f"*/{MARKER}"))
            ):
                patients.append(Patient.of(entry.name, entry, _masks_in(entry, pattern)))
    if not patients:
        raise InputError(f"{folder} holds neither a folder nor a diffusion series for any patient.")
    names: dict[str, Path] = {}
    for patient in patients:
        if (other := names.setdefault(patient.name.lower(), patient.series)) != patient.series:
            raise InputError(f"{other.name} and {patient.series.name} would have one name.")
    return patients


def _masks_in(folder: Path, pattern: str | None) -> list[Path]:
    try:
        masks = [path for path in map(Path, kinds.list_files(folder)) if _is_mask(path, pattern)]
    except (InputError, OSError):
        return []  # reading the series reports it, as this patient's failure alone
    # The ROIs exported with an earlier fit serve only where there are no others.
    drawn = [path for path in masks if not any((up / RECORD).exists() for up in path.parents[:2])]
    return drawn or [path for path in masks if nifti.is_nifti(path)] or masks


def _is_mask(path: Path, pattern: str | None) -> bool:
    if pattern:
        return fnmatch(path.name.lower(), pattern.lower())
    if not kinds.format_of(path):
        return kinds.is_dicom_regions(path)
    stem = nifti.stem(path).lower()
    parts = re.findall("[a-z]+", stem)
    is_organ = parts and all(
        ANATOMY.fullmatch(part.removesuffix("s")) or ANATOMY.fullmatch(part) for part in parts
    )
    return bool(MASK_WORD.search(stem) or is_organ) and not _has_b_values(path)


def _has_b_values(path: Path) -> bool:
    return kinds.kind_of(path) == "series" and bvals.find_bvals(path) is not None


def _loose_patients(files: list[Path], pattern: str | None) -> Iterator[Patient]:
    """p01_dwi.nii.gz with p01_mask.nii.gz. A mask goes to the longest name that starts its own."""
    images = [
        path
        for path in files
        if kinds.format_of(path) and path.suffix.lower() not in (".rec", ".img")
    ]
    masks = [path for path in images if _is_mask(path, pattern)]
    series = [path for path in images if path not in masks and kinds.kind_of(path) == "series"]
    names = [SERIES_WORD.sub("", nifti.stem(path)) for path in series]
    owners = {
        mask: max(
            (name for name in names if re.match(re.escape(name) + "[-_. ]", mask.name)),
            key=len,
            default="",
        )
        for mask in masks
    }
    for name, path in zip(names, series, strict=True):
        yield Patient.of(name, path, [mask for mask in masks if owners[mask] == name])


def _bids_patients(root: Path, pattern: str | None) -> Iterator[Patient]:
    pipelines = [
        path for path in sorted(root.glob("derivatives/*")) if not (path / MARKER).exists()
    ]
    for subject in sorted(root.glob("sub-*")):
        trees = [tree / subject.name for tree in (root, root / "derivatives", *pipelines)]
        files = [path for tree in trees for path in sorted(tree.rglob("sub-*")) if path.is_file()]
        for path in sorted(subject.glob("**/dwi/*_dwi.nii*")):
            entities = _entities(path)
            if entities.get("part", "mag") == "mag" and nifti.is_nifti(path):
                masks = [
                    file
                    for file in files
                    if _belongs(_entities(file), entities)
                    and not file.name.endswith(("_dwi.nii", "_dwi.nii.gz"))
                    and _is_mask(file, pattern)
                    and (pattern or MASK_WORD.search(file.name.rpartition("_")[2]))
                ]
                yield Patient.of(bids_prefix(path) or subject.name, path, masks)


def _entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"([a-z]+)-([A-Za-z0-9]+)", path.name))


def _belongs(mask: dict[str, str], series: dict[str, str]) -> bool:
    agree = all(mask[key] == series[key] for key in mask.keys() & series.keys())
    return agree and mask.get("ses") == series.get("ses") and mask.get("space", "dwi") in OWN_SPACES


def _names_patient(folder: Path) -> bool:
    """Whether a folder is named as archives do it: by the name or hospital number in its DICOM."""
    try:
        headers = map(read_header, kinds.list_files(folder))
        elements = next(each.elements for each in headers if each and header.ROWS in each.elements)
    except (StopIteration, InputError, OSError):
        return False
    names = re.findall(r"[^\W\d_]{2,}", words(elements, header.PATIENT_NAME).casefold())
    number = words(elements, header.PATIENT_ID)
    # Anonymisers leave one word; a real name has two.
    by_name = len(names) > 1 and any(name in folder.name.casefold() for name in names[:2])
    return by_name or (sum(map(str.isdigit, number)) >= 6 and number in folder.name)
