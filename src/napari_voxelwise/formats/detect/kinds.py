"""What a file holds, judged by its name and header."""

import os
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti, nrrd, parrec
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom import series
from napari_voxelwise.formats.dicom.header import read_header

WORKSPACE_SUFFIX = ".voxelwise"
REGION_CLASSES = (*series.SEGMENTATION_CLASSES, series.STRUCTURE_SET_CLASS)
MAX_FILES = 200_000


def format_of(path: PathLike) -> str:
    """By the name alone: "nifti", "nrrd", "parrec", or "" for what may be DICOM."""
    name = os.fspath(path).lower()
    for kind, module in (("nifti", nifti), ("nrrd", nrrd), ("parrec", parrec)):
        if name.endswith(module.SUFFIXES):
            # Some scanners name their DICOM files .img.
            return "" if name.endswith(".img") and not _has_header(Path(path)) else kind
    return ""


def kind_of(path: PathLike) -> str | None:
    """One of "series", "image" (3D: anatomy or a mask), "rois" and "workspace", or None.

    DICOM images and folders that hold any are "series": only reading them all tells more.
    """
    path = Path(path)
    try:
        if path.is_dir():
            files = list_files(path, limit=2000, refuse=False)
            return "series" if any(kind_of(file) == "series" for file in files) else None
        return "workspace" if path.suffix.lower() == WORKSPACE_SUFFIX else _kind_of_file(path)
    except InputError:
        return "series"  # so that opening it gives the cause
    except OSError:
        return None


def is_dicom_regions(path: Path) -> bool:
    """Whether a file is a SEG or RTSTRUCT; quick enough to ask of every file in a cohort."""
    with path.open("rb") as file:
        start = file.read(1024)
    return any(uid.encode() in start for uid in REGION_CLASSES) and kind_of(path) == "rois"


def list_files(root: Path, limit: int = MAX_FILES, refuse: bool = True) -> list[str]:
    """Regular files at any depth, sorted, but for hidden ones. Linked folders are entered once."""
    files: list[str] = []
    waiting, entered = [os.fspath(root)], set()
    while waiting and len(files) <= limit:
        directory = waiting.pop()
        if (real := os.path.realpath(directory)) in entered:
            continue
        entered.add(real)
        try:
            with os.scandir(directory) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except PermissionError:
            if len(entered) == 1:
                raise
            continue  # such as the system's own folder on a memory stick
        files += [entry.path for entry in entries if entry.is_file()]
        waiting += sorted((entry.path for entry in entries if entry.is_dir()), reverse=True)
    if len(files) > limit and refuse:
        raise InputError(f"{root} holds more than {limit:,} files. Choose one patient's folder.")
    return sorted(files)[:limit]


def _has_header(path: Path) -> bool:
    return path.with_suffix(".hdr").exists() or path.with_suffix(".HDR").exists()


def _kind_of_file(path: Path) -> str | None:
    match format_of(path):
        case "nifti":
            opened = nifti.open_nifti(path)
            if opened.header.get_intent("code")[2].startswith("mrs_v"):
                return None
            if nifti.read_annotation(opened) is not None:
                return "rois"
            return "series" if max(opened.shape[3:], default=1) > 1 else "image"
        case "nrrd":
            fields = nrrd.read_header(path)
            if "Segment0_Name" in fields:
                return "rois"
            return "series" if nrrd.volume_count(fields) > 1 else "image"
        case "parrec":
            return "series" if len(parrec.read_volumes(path)) > 1 else "image"
    header = read_header(path)
    if header is None:
        return None
    storage = series.storage_class(header)
    if storage in REGION_CLASSES:
        return "rois"
    is_image = storage in series.IMAGE_CLASSES and (header.damaged or tags.ROWS in header.elements)
    return "series" if is_image or storage == series.DIRECTORY_CLASS else None
