"""Scores as CSV: columns case, x, y, z, reader and score, and optionally mode and repeat."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.scores import Score, Value
from napari_voxelwise.formats.table import FORMULA_STARTS, write_csv
from napari_voxelwise.formats.text import read_text

REQUIRED = ("case", "x", "y", "z", "reader", "score")
OPTIONAL = ("mode", "repeat", "meaning", "time", "seconds")
MAX_MEGABYTES = 200
MAX_TITLE_LINES = 50
NO_SCORE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
BY_WORDS = {words: value for value, words in scale.WORDS.items()} | {"rejected": scale.REJECT}
MODES = {"": scale.IMPORTED, "blind": scale.BLINDED, "with anatomy": scale.ANATOMY}


def read_scores(path: PathLike, reversed_scale: bool = False) -> list[Score]:
    """The standing scores of a file: of two rows for one item, the later.

    `reversed_scale` declares that the file's 1 is tumour and its 5 no tumour. Rows with an empty
    score are passed over.
    """
    name = Path(path).name
    lines = io.StringIO(read_text(path, MAX_MEGABYTES).lstrip("\ufeff"), newline=None)
    header_line, delimiter, header = _find_header(lines, name)
    columns = [header.index(each) if each in header else None for each in REQUIRED + OPTIONAL]
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    scores = []
    try:
        for row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError("there are more cells than columns.")
            cells = [_tidy(row[at]) if at is not None and at < len(row) else "" for at in columns]
            if not any(cells) or tuple(map(str.lower, cells[:6])) == REQUIRED:
                continue
            if score := _parse_row(cells, reversed_scale):
                scores.append(score)
    except (InputError, csv.Error) as error:
        raise InputError(f"{name}, line {header_line + rows.line_num}: {error}") from None
    if not scores:
        raise InputError(f"{name} holds no scores.")
    return scale.standing(scores)


def write_scores(
    path: PathLike,
    scores: Iterable[Score],
    overwrite: bool = False,
    extra: Mapping[str, Sequence[object]] | None = None,
) -> None:
    """Write scores with their words. `extra` holds further columns, a value for each score."""
    extra = extra or {}
    columns = [*REQUIRED, "meaning", "mode", "repeat", "time", "seconds", *extra]
    rows = (
        (
            *score[:5],
            score.score,
            "undone" if score.score is None else scale.WORDS[score.score],
            score.mode,
            score.repeat,
            timestamp(score.time),
            None if score.seconds is None else round(score.seconds, 3),
            *more,
        )
        for score, *more in zip(scores, *extra.values(), strict=True)
    )
    write_csv(path, columns, rows, overwrite)


@lru_cache(maxsize=64)
def timestamp(time: float | None) -> str:
    """ISO 8601, in UTC."""
    return "" if time is None else datetime.fromtimestamp(time, UTC).isoformat("T", "milliseconds")


def _find_header(lines: Iterable[str], name: str) -> tuple[int, str, list[str]]:
    """Read up to the header. The delimiter is the one that parts it into the columns we need."""
    missing = list(REQUIRED)
    for number, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES), 1):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [_tidy(cell).lower() for cell in cells]
            absent = [column for column in REQUIRED if column not in header]
            missing = min(missing, absent, key=len)
            if absent:
                continue
            for column in REQUIRED + OPTIONAL:
                if header.count(column) > 1:
                    raise InputError(f"{name} has two columns named {column}.")
            return number, delimiter, header
    raise InputError(
        f"{name} has no column named {' or '.join(missing)}. A table of scores has a header with "
        f"{', '.join(REQUIRED)}, and optionally mode and repeat."
    )


def _parse_row(cells: list[str], reversed_scale: bool) -> Score | None:
    case, x, y, z, reader, text, mode, repeat, meaning, time, seconds = cells
    if not case or not reader:
        raise InputError(f"the {'reader' if case else 'case'} is missing.")
    voxel = _index(x, "x"), _index(y, "y"), _index(z, "z")
    value = _value(text, meaning, reversed_scale)
    if value is None and meaning != "undone":
        return None
    mode = unicodedata.normalize("NFKC", mode).lower().rstrip(".")
    mode = MODES.get(mode, mode)
    return Score(case, *voxel, reader, mode, _repeat(repeat), value, _time(time), _seconds(seconds))


@lru_cache(maxsize=64)
def _time(text: str) -> float | None:
    """As `timestamp` writes it. Another program's column of that name is passed over."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo else None


def _seconds(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"\d{1,9}([.,]\d+)?", text) else None


@lru_cache(maxsize=4096)
def _tidy(cell: str) -> str:
    """A cell without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    cell = " ".join(unicodedata.normalize("NFC", cell).split())
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


@lru_cache(maxsize=1024)
def _index(text: str, column: str) -> int:
    # A comma before three digits could also mark a thousand.
    if re.fullmatch(r"\+?\d{1,5}(\.\d*|,(?!\d{3}$)\d*)?([eE][+-]?\d\d?)?", text):
        number = float(text.replace(",", "."))
        if number.is_integer():
            return int(number)
    raise InputError(f"{column} must be a whole number from 0, not {text[:40]!r}.")


def _repeat(text: str) -> int:
    answers = dict.fromkeys(["false", "no", *NO_SCORE], 0) | {"true": 1, "yes": 1}
    return answers[text.lower()] if text.lower() in answers else _index(text, "repeat")


@lru_cache(maxsize=256)
def _value(text: str, meaning: str, reversed_scale: bool) -> Value | None:
    """A number, its words, or both. Words that contradict the number betray the other scale."""
    if text.lower() in NO_SCORE:
        return None
    match = re.fullmatch(r"(?:([1-5])(?:[.,]0*)?(?:e\+0+)?)?[ =:(-]*([a-z ]*)\)?", text.lower())
    named = _named(match[2]) if match else None
    if not match or (named is None if match[2] else not match[1]):
        raise InputError(f"a score is 1 to 5, reject or outside, not {text[:40]!r}.")
    if not match[1]:
        return named
    value = 6 - int(match[1]) if reversed_scale else int(match[1])
    named = named or _named(meaning)
    if named not in (None, value):
        raise InputError(
            f"{match[1]} stands beside '{scale.WORDS[named]}', but would be read as "
            f"'{scale.WORDS[value]}'. Check the row, and whether the scale is reversed."
        )
    return value


def _named(words: str) -> Value | None:
    return BY_WORDS.get(words.lower().replace("tumor", "tumour"))
