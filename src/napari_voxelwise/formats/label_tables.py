"""The names of a mask's labels, in a table beside it, as BIDS has them."""

import csv
import re
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti, tables
from napari_voxelwise.formats.common.segments import valid_colour

REQUIRED, OPTIONAL = ("index", "name"), ("color", "colour")


def read_beside(mask: Path) -> dict[int, tuple[str, str | None]]:
    """The (name, colour) of each label; none without a .tsv or .csv of the mask's own name."""
    stem = nifti.stem(mask)
    for suffix in (".tsv", ".TSV", ".csv", ".CSV"):
        if (path := mask.with_name(stem + suffix)).is_file():
            try:
                return read_labels(path)
            except tables.MissingColumns:
                if suffix.lower() == ".tsv":  # a CSV may be anything, such as our own statistics
                    raise
    return {}


def read_labels(path: Path) -> dict[int, tuple[str, str | None]]:
    """Rows without a name are passed over."""
    lines = tables.read_lines(path, max_megabytes=10)
    header_line, delimiter, header = tables.find_header(lines, path.name, REQUIRED, OPTIONAL)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    labels: dict[int, tuple[str, str | None]] = {}
    try:
        for row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError("there are more cells than columns.")
            cells = dict(zip(header, map(tables.tidy, row), strict=False))
            index, name = cells.get("index", ""), cells.get("name", "")
            if name.lower() in ("", "n/a") or index.lower() == "index" or index.startswith("#"):
                continue
            if not (number := re.fullmatch(r"([-+]?\d{1,10})([.,]0*)?(e\+0+)?", index.lower())):
                raise InputError(f"the index must be a whole number, not {index[:40]!r}.")
            entry = name, valid_colour(cells.get("color", cells.get("colour")))
            if labels.setdefault(int(number[1]), entry)[0] != name:
                raise InputError(f"label {number[1]} has two names.")
    except (InputError, csv.Error) as error:
        raise InputError(f"{path.name}, line {header_line + rows.line_num}: {error}") from None
    return labels
