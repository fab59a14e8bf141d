"""Tables for spreadsheets, as CSV files or as text for the clipboard."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from napari_voxelwise.formats.common.files import PathLike, atomic_path, write_text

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


# Tables as Excel workbooks.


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
