"""Lists of b-values, in files or typed."""

import csv
import functools
import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import dropwhile
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike, read_text
from napari_voxelwise.formats.common.records import scale_by_gradients
from napari_voxelwise.geometry import Array

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# With every comma a separator, and with a comma between digits a decimal mark.
SEPARATORS = (r"[\s;|,]+", r"(?:[\s;|]|,(?!\d)|(?<!\d),)+")
GROUPED = re.compile(r"[1-9]\d?([.,])\d00")  # 1,000 or 1.500
UNIT = re.compile(r"s(ec)?\s*/\s*mm\^?[2²]|\bb\s*=", re.IGNORECASE)
B_WORD = re.compile(r"(?<![a-z])b[-_ ]?val(ue)?s?(?![a-z])")
B_COLUMN = re.compile(r"b([-_ ]?(val(ue)?s?|factor))?\W*")
STARTS_WITH_NUMBER = re.compile(r"[\s,;|]*[-+.]?\d[-+\d.,e]*([\s;|]|$)", re.IGNORECASE)
FILE_NAME = re.compile(r"(\.[a-z]{3,5}|\.b|bvals?)$", re.IGNORECASE)
SERIES_WORDS = {"dwi", "ivim", "data", "diffusion"}
MRTRIX = ".b"
TEXT_SUFFIXES = {"", ".bval", ".bvals", ".txt", ".csv", ".tsv", ".json"}
# Lists of b-values by their stem, and by the words of their name.
Index = tuple[dict[str, Path], dict[tuple[str, ...], list[Path]]]


def read_bvals(path: PathLike, count: int | None = None) -> Array:
    """The b-values (n,) in a text file. `count` is the number of volumes that they describe."""
    return parse_bvals(read_text(path, max_megabytes=1), count, Path(path).name)


def parse_bvals(text: str, count: int | None = None, name: str = "The list") -> Array:
    """A row or a column of numbers, a table with a column headed b, or MRtrix's gradient table.

    `count` settles whether commas separate numbers or mark decimals.
    """
    lines = text.replace("\ufeff", "").splitlines()
    lines = [line for line in lines if re.search(r"\w", line) and not line.startswith("#")]
    cells = _b_column(lines)
    lines = [_bare(line) for line in cells or lines]
    if not cells:
        lines = list(dropwhile(lambda line: not STARTS_WITH_NUMBER.match(line), lines))  # titles
    if gradients := _gradient_table(lines, count):
        return check_bvals(gradients, count, name)
    readings = [_split(lines, separators) for separators in SEPARATORS]
    # Where counts do not decide, decimals win: a list seldom mixes its separators.
    words = min(
        readings,
        key=lambda words: (not all(map(_is_number, words)), abs(len(words) - (count or 0))),
    )
    return check_bvals(_numbers(words, name), count, name)


def check_bvals(values: object, count: int | None, name: str = "The list") -> Array:
    """`values` as (n,) floats, if they can be b-values in s/mm2 of `count` volumes."""
    try:
        b_values = np.array(values, float).ravel()
    except (TypeError, ValueError):
        raise InputError("Every b-value must be a number.") from None
    if count is not None and len(b_values) != count:
        raise InputError(
            f"{name} has {len(b_values)} b-values, but the series has {count} volumes."
        )
    if not len(b_values) or not (np.isfinite(b_values) & (b_values >= 0)).all():
        raise InputError(f"{name} must hold b-values that are numbers, zero or more.")
    if 0 < b_values.max() < 20 or b_values.max() > 1e5:
        raise InputError(
            f"The largest b-value is {b_values.max():g}, which suggests other units. "
            "Give b-values in s/mm², such as 0 50 800."
        )
    return b_values


def find_bvals(image: Path) -> Path | None:
    """The b-value file that belongs to an image beyond doubt, or None."""
    folder = image.absolute().parent
    # Listing the folder for each of a cohort's images would take time with its square.
    if (own := folder / f"{nifti.stem(image)}.bval").is_file():
        return own
    files, *indexes = _index(folder, frozenset(os.listdir(folder)))  # noqa: PTH208
    return next(filter(None, (_own_list(image, files, *index) for index in indexes)), None)


@functools.lru_cache(maxsize=2)
def _index(folder: Path, names: frozenset[str]) -> tuple[list[Path], Index, Index]:
    """A folder's files, and its lists of b-values: those in FSL's form, and then all.

    MRtrix's table serves only where FSL's is absent, as the two often lie side by side.
    """
    files = [folder / name for name in sorted(names) if not name.startswith(".")]
    fsl: Index = {}, {}
    every: Index = {}, {}
    for path in filter(is_list, files):
        for by_stem, by_words in [every] if path.suffix.lower() == MRTRIX else [fsl, every]:
            by_stem.setdefault(path.stem.lower(), path)
            by_words.setdefault(tuple(_words(path.name)), []).append(path)
    return files, fsl, every


def _own_list(
    image: Path,
    files: list[Path],
    by_stem: dict[str, Path],
    by_words: dict[tuple[str, ...], list[Path]],
) -> Path | None:
    stem = nifti.stem(image).lower()
    if (
        found := by_stem.get(stem)
        or by_stem.get(image.name.lower())
        or _inherited(image.absolute())
    ):
        return found
    # The same words in the same order: dwi.bval is not that of ivim.nii.gz.
    own = tuple(_words(stem))
    keys = {own, tuple(word for word in own if word not in SERIES_WORDS)} - {()}
    if len(named := [path for key in keys for path in by_words.get(key, [])]) == 1:
        return named[0]
    # A bare `bvals` could be any series'.
    unnamed = by_words.get((), [])
    others = (path for path in files if nifti.is_nifti(path) and nifti.stem(path).lower() != stem)
    if len(unnamed) == len(by_words) == 1 and not any(map(_could_share, others)):
        return unnamed[0]
    return None


def scaled_by_bvecs(path: Path, b_values: Sequence[float]) -> list[float]:
    """The b-values of the file at `path`, scaled by the vectors in FSL's file beside it, if any."""
    bvecs = path.with_name(path.name.replace("bval", "bvec"))
    if bvecs == path or not bvecs.is_file():
        return list(b_values)
    try:
        text = read_text(bvecs, max_megabytes=1)
        vectors = np.array([line.split() for line in text.splitlines() if line.strip()], float)
    except (ValueError, OSError):
        return list(b_values)
    for each in (vectors, vectors.T):
        if each.shape == (3, len(b_values)):
            return scale_by_gradients(b_values, np.square(each).sum(axis=0).tolist())
    return list(b_values)


def is_list(path: Path) -> bool:
    if path.suffix.lower() == MRTRIX:
        return True
    return path.suffix.lower() in TEXT_SUFFIXES and bool(B_WORD.search(path.name.lower()))


def _words(name: str) -> list[str]:
    name = re.sub(r"\.(txt|csv|tsv|json)$|(grad|encoding)?\.b$", "", name.lower())
    return re.findall(r"[^\W_]+", B_WORD.sub(" ", name))


def _could_share(image: Path) -> bool:
    try:
        return max(nifti.open_nifti(image).shape[3:], default=1) > 1
    except InputError:
        return False


def _inherited(image: Path) -> Path | None:
    """BIDS lets a file higher in the tree serve every image whose name has all its parts."""
    parts = set(nifti.stem(image).split("_"))
    folders = image.parents[:4]
    roots = [(folder / "dataset_description.json").is_file() for folder in folders]
    if not any(roots):
        return None
    for folder in folders[: roots.index(True) + 1]:
        found = [path for path in folder.glob("*dwi.bval") if set(path.stem.split("_")) <= parts]
        if found:
            return max(found, key=lambda path: len(path.name))
    return None


def _b_column(lines: list[str]) -> list[str]:
    """The cells under a heading such as "b-value", or none."""
    for row, line in enumerate(lines[:20]):
        separator = next((mark for mark in "\t;|," if mark in line), None)
        split = partial(_cells, separator=separator)
        heads = [UNIT.sub("", head).strip(' "').lower() for head in split(line)]
        columns = [column for column, head in enumerate(heads) if B_COLUMN.fullmatch(head)]
        if len(columns) == 1 and not any(map(STARTS_WITH_NUMBER.match, map(_bare, heads))):
            rows = [split(line) for line in lines[row + 1 :]]
            if not any(heads[columns[0] + 1 :]) and not columns[0]:
                return lines[row + 1 :]
            if len(rows) > 1 and all(len(cells) == len(heads) for cells in rows):
                return [cells[columns[0]] for cells in rows]
    return []


def _gradient_table(lines: list[str], count: int | None) -> list[float]:
    """The b-values of rows (x, y, z, b), or of four such columns; none for anything else.

    As in MRtrix, a vector shorter than 1 scales its b-value by its squared length.
    """
    for separators in SEPARATORS:
        rows = [_split([line], separators) for line in lines]
        if len({*map(len, rows)}) != 1 or not all(_is_number(word) for row in rows for word in row):
            continue
        table = np.array([[float(word.replace(",", ".")) for word in row] for row in rows])
        for each in (table, table.T):
            if (
                each.shape[1] == 4
                and each.size not in (4, count)
                and np.abs(each[:, :3]).max() < 1.5
            ):
                squares = np.square(each[:, :3]).sum(axis=1)
                return scale_by_gradients(each[:, 3].tolist(), squares.tolist())
    return []


def _cells(line: str, separator: str | None) -> list[str]:
    return next(csv.reader([line[:50_000]], delimiter=separator)) if separator else line.split()


def _bare(line: str) -> str:
    """Without brackets, quotes, units, a leading label or a trailing comment."""
    line = re.sub(r"""[\[\](){}"']| #.*""", " ", UNIT.sub(" ", line))
    return re.sub(rf"^\s*({B_WORD.pattern}|b(?![\w-]))\s*[:=]?", "", line, flags=re.IGNORECASE)


def _split(lines: list[str], separators: str) -> list[str]:
    return [word for line in lines for word in re.split(separators, line) if word]


def _is_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word.replace(",", ".")))


def _numbers(words: list[str], name: str) -> list[float]:
    if not words:
        raise InputError(f"{name} holds no b-values.")
    for word in words:
        if not _is_number(word):
            raise InputError(f"{name} holds “{word[:20]}”, which is not a number.")
    values = [float(word.replace(",", ".")) for word in words]
    grouped = [word for word in words if GROUPED.fullmatch(word)]
    if grouped and any(word.isdigit() and int(word) >= 20 for word in words):
        raise InputError(
            f"{name} holds “{grouped[0]}”, which can be read in two ways. "
            "Write b-values without a thousands separator."
        )
    return values
