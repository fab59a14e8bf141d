"""What a file holds, judged by its name and header."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals, nifti, nrrd, parrec
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom.header import read_header
from napari_voxelwise.formats.dicom.packed import MAX_FILES, Unpacker, is_archive

WORKSPACE_SUFFIX = ".voxelwise"
GLANCE = 2000  # files, of which the kind of a folder is judged
MASK_WORD = re.compile(r"(?<![a-z])([a-z]*masks?|d?seg(mentation)?s?|[rv]ois?|labels?)(?![a-z])")
UNREAD_IMAGES = (
    ".mha",
    ".mhd",
    ".mif",
    ".mif.gz",
    ".mih",
    ".mgz",
    ".mgh",
    ".mnc",
    ".mat",
    ".tif",
    ".tiff",
)
UNREAD_ARCHIVES = (".7z", ".rar", ".iso", ".bz2", ".xz")


def format_of(path: PathLike) -> str:
    """By the name alone: "nifti", "nrrd", "parrec", or "" for what may be DICOM."""
    name = os.fspath(path).lower()
    for kind, module in (("nifti", nifti), ("nrrd", nrrd), ("parrec", parrec)):
        if name.endswith(module.SUFFIXES):
            # Some scanners name their DICOM files .img.
            return "" if name.endswith(".img") and not _has_header(Path(path)) else kind
    return ""


def kind_of(path: PathLike) -> str | None:
    """One of "series", "image" (3D: anatomy or a mask), "rois", "b-values", "workspace", or None.

    DICOM images, and folders and archives that hold any, are "series": only reading them all
    tells more.
    """
    path = Path(path)
    try:
        with Unpacker() as unpacker:
            if not (path.is_dir() or is_archive(path)):
                return _kind_of_file(path, unpacker)
            kinds = set()
            for kind in _kinds_within(path, unpacker):
                if kind == "series":
                    return kind
                kinds.add(kind)
            return "rois" if kinds - {None} == {"rois"} else None
    except InputError:
        return "series"  # so that opening it gives the cause
    except OSError:
        return None


def is_dicom_regions(path: Path) -> bool:
    """Whether a file is a SEG or RTSTRUCT; quick enough to ask of every file in a cohort."""
    with path.open("rb") as file:
        start = file.read(1024)
    likely = path.name.lower().endswith(".dcm.gz") or any(
        uid.encode() in start for uid in tags.REGION_CLASSES
    )
    return likely and kind_of(path) == "rois"


def why_unread(root: Path, files: list[str], unpacker: Unpacker) -> str:
    """The reason that the `files` at `root` gave no image series."""
    for file in files[:GLANCE]:
        name = Path(file).name
        if name.lower().endswith(UNREAD_ARCHIVES):
            return f"{name} is a kind of archive that is not read. Unpack it, and open the folder."
        if name.lower().endswith(UNREAD_IMAGES):
            return f"{name} is in a format that is not read. Convert it to NIfTI or NRRD."
        if format_of(file):
            return f"Only DICOM is read within an archive. Unpack {root.name}, and open {name}."
        header = read_header(file, unpacker)
        if header and header.storage_class in tags.REGION_CLASSES:
            return f"{name} holds ROIs, not images. Open its series first."
        if header and header.has_pixels:
            return (
                f"{name} is DICOM, but not a greyscale MR image with a position in the patient. "
                "Export the original series."
            )
        if header and Path(file) == root and header.storage_class != tags.DIRECTORY_CLASS:
            return f"{name} is DICOM, but holds no image: it may be a report or spectra."
    if root.name.upper() == "DICOMDIR":
        return "The images that DICOMDIR lists are not beside it. Copy the whole folder."
    return f"{root.name} holds no DICOM, NIfTI, NRRD or PAR/REC images."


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


def _kinds_within(path: Path, unpacker: Unpacker) -> Iterator[str | None]:
    """Of the first files of a folder or archive."""
    files = list_files(path, GLANCE, refuse=False) if path.is_dir() else [str(path)]
    for file in sorted(files, key=is_archive):
        if not is_archive(file):
            yield _kind_of_file(Path(file), unpacker)
        elif file.lower().endswith(".zip"):
            members = unpacker.members(file)[:GLANCE]
            # Opening an archive of NIfTI files then tells the user to unpack it.
            yield from (
                "series" if format_of(each) else _kind_of_dicom(Path(each), unpacker)
                for each in members
            )
        else:
            yield "series"  # a tar archive would have to be read whole


def _kind_of_file(path: Path, unpacker: Unpacker) -> str | None:
    if path.suffix.lower() == WORKSPACE_SUFFIX:
        return "workspace"
    if bvals.is_list(path) and path.is_file():
        return "b-values"
    named_as_mask = bool(MASK_WORD.search(path.name.lower()))
    match format_of(path):
        case "nifti":
            opened = nifti.open_nifti(path)
            if opened.header.get_intent("code")[2].startswith("mrs_v"):
                return None
            if nifti.read_annotation(opened) is not None:
                return "rois"
            if max(opened.shape[3:], default=1) == 1:
                return "image"
            # A mask that was drawn over a series has as many volumes, but no b-values.
            whole = named_as_mask and opened.get_data_dtype().kind in "iu"
            return "rois" if whole and not bvals.find_bvals(path) else "series"
        case "nrrd":
            fields = nrrd.read_header(path)
            if "Segment0_Name" in fields:
                return "rois"
            return "series" if nrrd.volume_count(fields) > 1 else "image"
        case "parrec":
            return "series" if len(parrec.describe(path).volumes) > 1 else "image"
    return _kind_of_dicom(path, unpacker)


def _kind_of_dicom(path: Path, unpacker: Unpacker) -> str | None:
    if (header := read_header(path, unpacker)) is None:
        return None
    if header.storage_class in tags.REGION_CLASSES:
        return "rois"
    is_image = header.storage_class in tags.IMAGE_CLASSES and (
        header.damaged or tags.ROWS in header.elements
    )
    is_placed = header.storage_class == tags.SECONDARY_CAPTURE and tags.POSITION in header.elements
    return (
        "series" if is_image or is_placed or header.storage_class == tags.DIRECTORY_CLASS else None
    )
