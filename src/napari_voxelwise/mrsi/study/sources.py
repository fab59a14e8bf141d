"""Telling which files are spectra, and from their names which images belong to them."""

import re
from collections.abc import Sequence
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.nifti import is_nifti, open_nifti, stem

ENDINGS = (("t2", "t2w"), ("gland", "mask"))
IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd")


def is_spectroscopy(path: Path) -> bool:
    """By the suffix or, for NIfTI, the header."""
    if not is_nifti(path):
        return path.suffix.lower() in (".rda", ".sdat", ".spar")
    try:
        return open_nifti(path).header.get_intent("code")[2].startswith("mrs_v")
    except (InputError, OSError):
        return False


def gather(paths: Sequence[Path]) -> list[tuple[Path, Path | None, Path | None]]:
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
        rows.append((path, t2, gland))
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
