"""Tables as people and spreadsheets save them, and for them: CSV, Excel or the clipboard."""

import csv
import io
import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import PathLike, atomic_path, read_text, write_text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MAX_TITLE_LINES = 50


class MissingColumns(InputError):
    """No line of a file is the header of the table that was expected."""


def read_lines(path: PathLike, max_megabytes: int) -> io.StringIO:
    return io.StringIO(read_text(path, max_megabytes).lstrip("\ufeff"), newline=None)


def find_header(
    lines: Iterable[str], name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> tuple[int, str, list[str]]:
    """Read past any title up to the header: its line number, delimiter and lower-case columns.

    The delimiter is the one that parts it into the `required` columns.
    """
    missing = list(required)
    for number, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES), 1):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [tidy(cell).lower() for cell in cells]
            absent = [column for column in required if column not in header]
            missing = min(missing, absent, key=len)
            if absent:
                continue
            for column in (*required, *optional):
                if header.count(column) > 1:
                    raise InputError(f"{name} has two columns named {column}.")
            return number, delimiter, header
    raise MissingColumns(
        f"{name} has no column named {' or '.join(missing)}. "
        f"The table needs a header with {', '.join(required)}."
    )


@lru_cache(maxsize=4096)
def tidy(cell: str) -> str:
    """A cell without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    cell = " ".join(unicodedata.normalize("NFC", cell).split())
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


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


def write_xlsx(
    path: PathLike,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    overwrite: bool = False,
) -> None:
    """One sheet. None and NaN are empty cells, and no text can act as a formula."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = openpyxl.Workbook()
    sheet = book.active
    sheet.freeze_panes = "A2"
    for row, values in enumerate((columns, *rows), 1):
        for column, value in enumerate(values, 1):
            if isinstance(value, str):
                sheet.cell(row, column, ILLEGAL_CHARACTERS_RE.sub("", value)).data_type = "s"
            elif not isinstance(value, float) or math.isfinite(value):
                sheet.cell(row, column, value)
    for heading in sheet[1]:
        sheet.column_dimensions[heading.column_letter].width = max(12, len(heading.value) + 2)
    with atomic_path(path, overwrite) as partial:
        book.save(partial)
