"""Tables for spreadsheets, as CSV files or as text for the clipboard."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.text import write_text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table_text(
    columns: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ","
) -> str:
    """Delimited text. None and NaN are empty cells, and no text can act as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([_cell(value) for value in row] for row in (columns, *rows))
    return text.getvalue()


def write_csv(
    path: PathLike,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    overwrite: bool = False,
) -> None:
    write_text(path, table_text(columns, rows), overwrite)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
