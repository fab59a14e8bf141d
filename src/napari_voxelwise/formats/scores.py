"""The five-point scale and the record of one score, as every score file and study holds them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.tables import MissingColumns, find_header, read_lines, tidy, write_csv
from napari_voxelwise.geometry import Array

Value = int | str
REJECT, OUTSIDE = "reject", "outside"
ANATOMY, BLINDED, AUTOMATIC, IMPORTED = "anatomy", "blinded", "automatic", "imported"
ADJUDICATION, PRACTICE, REFERENCE = "adjudication", "practice", "reference"

WORDS: dict[Value, str] = {
    1: "no tumour",
    2: "possibly no tumour",
    3: "undecided",
    4: "possibly tumour",
    5: "tumour",
    REJECT: "reject",
    OUTSIDE: "outside",
}
# Blue through yellow to red, which every common form of colour blindness keeps in order.
COLOURS: dict[Value, str] = {
    1: "#0b4a9e",
    2: "#92c5de",
    3: "#ffffbf",
    4: "#f4a340",
    5: "#c51b1b",
    REJECT: "#9a9a9a",
    OUTSIDE: "#000000",
}
# In a score map, 0 is a voxel without a score.
REJECT_CODE, OUTSIDE_CODE = 6, 7
CODES: dict[Value, int] = {value: code for code, value in enumerate(WORDS, 1)}
VALUES: dict[int, Value] = {code: value for value, code in CODES.items()}
MAX_NAME_LENGTH = 80


class Item(NamedTuple):
    """One showing of a voxel. `repeat` is 0 for the first, and 1 for a hidden repeat."""

    case: str
    x: int
    y: int
    z: int
    repeat: int = 0

    @property
    def voxel(self) -> tuple[int, int, int]:
        return self.x, self.y, self.z


class Score(NamedTuple):
    """A reader's score of a voxel, indexed from 0 in the spectroscopy file's own order.

    `time` is in seconds since 1970 (UTC) and `seconds` is the time taken. `score` is None only in
    a study's history, where an undo took a score back.
    """

    case: str
    x: int
    y: int
    z: int
    reader: str
    mode: str
    repeat: int
    score: Value | None
    time: float | None = None
    seconds: float | None = None

    @property
    def item(self) -> Item:
        return Item(self.case, self.x, self.y, self.z, self.repeat)

    @property
    def key(self) -> tuple[object, ...]:
        """What is scored and by whom. A later score with the same key replaces this one."""
        return self[:7]


def describe(value: Value) -> str:
    """A score with its words beside it: "4 possibly tumour"."""
    return value if isinstance(value, str) else f"{value} {WORDS[value]}"


def code_of(value: Value) -> int:
    if isinstance(value, bool) or value not in tuple(CODES):
        raise InputError(f"A score is 1 to 5, 'reject' or 'outside', not {value!r}.")
    return CODES[value]


def evaluable(codes: Array) -> Array:
    """Scores of 1 to 5, and NaN for every other code."""
    return np.where((codes >= 1) & (codes <= 5), codes, np.nan)


def whole_scores(scores: Array) -> Array:
    """Round mean scores to the scale. Halves go towards undecided, so that neither end gains."""
    return np.where(scores < 3, np.floor(scores + 0.5), np.ceil(scores - 0.5))


def checked_name(reader: str) -> str:
    """A reader's name without stray spaces."""
    name = " ".join(reader.split())
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A reader needs a name of 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


def known_spelling(name: str, known: Collection[str]) -> str:
    """`name` as `known` has it, in whatever case it was typed; unchanged if it is new."""
    if name in known:
        return name
    return next((each for each in known if folded(each) == folded(name)), name)


def folded(name: str) -> str:
    """The same for names that differ only in case."""
    return unicodedata.normalize("NFKC", name).casefold()


def standing(scores: Iterable[Score]) -> list[Score]:
    """The latest score of each item by each reader, in the order in which those were given."""
    latest: dict[tuple[object, ...], Score] = {}
    for score in scores:
        key = score.key
        latest.pop(key, None)
        if score.score is not None:
            latest[key] = score
    return list(latest.values())


def names_of(readers: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """A name for each (reader, mode). One person who read in two modes is two readers."""
    readers = dict.fromkeys(readers)
    modes = Counter(reader for reader, _ in readers)
    return {
        (reader, mode): reader if modes[reader] == 1 else f"{reader} ({mode})"
        for reader, mode in readers
    }


# Scores as CSV: columns case, x, y, z, reader and score, and optionally mode and repeat.

VOXEL = ("case", "x", "y", "z")
REQUIRED = (*VOXEL, "reader", "score")
LEFT_OUT = "left_out"  # the column that says why a score does not count
OPTIONAL = ("mode", "repeat", "meaning", "time", "seconds", LEFT_OUT)
MAX_MEGABYTES = 200
NO_SCORE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
BY_WORDS = {words: value for value, words in WORDS.items()} | {"rejected": REJECT}
TUMOUR = dict.fromkeys(["1", "1.0", "1,0", "yes", "y", "true", "positive"], "5")
TUMOUR |= dict.fromkeys(["0", "0.0", "0,0", "no", "n", "false", "negative"], "1")
MODES = {"": IMPORTED, "blind": BLINDED, "with anatomy": ANATOMY}


def read_scores(path: PathLike, reversed_scale: bool = False, counted: bool = False) -> list[Score]:
    """The standing scores of a file: of two rows for one item, the later.

    `reversed_scale` declares that the file's 1 is tumour and its 5 no tumour. Rows with an empty
    score are passed over and, with `counted`, so are those marked as left out.
    """

    def parse(cells: list[str]) -> Score | None:
        score = _parse_row(cells[:-1], reversed_scale)
        return None if score and counted and (cells[-1] or score.mode == PRACTICE) else score

    return _read(path, REQUIRED, (*REQUIRED, *OPTIONAL), parse)


def read_reference(path: PathLike, name: str, reversed_scale: bool = False) -> list[Score]:
    """A table with the columns case, x, y, z and either tumour (yes or no, 1 or 0) or score.

    If it has a column of several readers, the rows of the one called `name` are taken. Of
    several biopsy cores in one voxel, one with tumour is enough.
    """
    found: dict[tuple[str, ...], str] = {}

    def parse(cells: list[str]) -> Score | None:
        *place, reader, text, meaning = cells
        if column != "score" and text.lower() not in NO_SCORE:
            if text.lower() not in TUMOUR:
                raise InputError(f"{column} is yes or no, or 1 or 0, not {text[:40]!r}.")
            voxel = tuple(map(folded, (*place, reader)))
            text = found[voxel] = max(TUMOUR[text.lower()], found.get(voxel, ""))
        row = [*place, reader or name, text, "", "", meaning, "", ""]
        return _parse_row(row, reversed_scale and column == "score")

    # Beside a column tumour, one named score is likely a histological grade.
    errors = []
    for column in ("tumour", "tumor", "score"):
        try:
            scores = _read(path, (*VOXEL, column), (*VOXEL, "reader", column, "meaning"), parse)
            break
        except MissingColumns as error:
            errors.append(error)
    else:
        raise errors[0]
    readers = {score.reader for score in scores}
    chosen = known_spelling(name, readers) if len(readers) > 1 else readers.pop()
    if not (scores := [score for score in scores if score.reader == chosen]):
        raise InputError(f"{Path(path).name} has several readers, and none is named {name}.")
    return scores


def _read(
    path: PathLike,
    required: Sequence[str],
    wanted: Sequence[str],
    parse: Callable[[list[str]], Score | None],
) -> list[Score]:
    """The standing scores that `parse` makes of each row's cells in the `wanted` columns."""
    name = Path(path).name
    lines = read_lines(path, MAX_MEGABYTES)
    header_line, delimiter, header = find_header(lines, name, required, wanted)
    # A missing column is read from the empty cell that follows the last one.
    width, tidied = len(header), lru_cache(maxsize=4096)(tidy)
    pick = itemgetter(*(header.index(each) if each in header else width for each in wanted))
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    scores = []
    try:
        for row in rows:
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError("there are more cells than columns.")
            cells = list(map(tidied, pick(row + [""] * (width + 1 - len(row)))))
            is_header = cells[1] in "xX" and tuple(map(str.lower, cells[:4])) == VOXEL
            if any(cells) and not is_header and (score := parse(cells)):
                scores.append(score)
    except (InputError, csv.Error) as error:
        raise InputError(f"{name}, line {header_line + rows.line_num}: {error}") from None
    if not scores:
        raise InputError(f"{name} holds no scores.")
    return standing(_spelt_alike(scores, name))


def _spelt_alike(scores: Sequence[Score], file: str) -> list[Score]:
    """Names that differ only in case take their commonest spelling."""
    spellings: list[dict[str, str]] = []
    people = Counter(score.reader for score in scores if score.mode != AUTOMATIC)
    for counts in (Counter(score.case for score in scores), people):
        commonest = {folded(name): name for name, _ in reversed(counts.most_common())}
        spellings.append({name: commonest[folded(name)] for name in counts})
    cases, readers = spellings
    if all(typed == name for each in spellings for typed, name in each.items()):
        return list(scores)
    alike = [s._replace(case=cases[s.case], reader=readers.get(s.reader, s.reader)) for s in scores]
    first: dict[tuple[object, ...], Score] = {}
    for typed, score in zip(scores, alike, strict=True):
        other = first.setdefault(score.key, typed)
        if other.key != typed.key and other.score != typed.score:
            names = {other.reader, typed.reader} - {score.reader} or {other.case, typed.case}
            raise InputError(
                f"{file} spells {min(names)} in two ways, with different scores for one voxel. "
                "Use one spelling or, if they are not the same, two names."
            )
    return alike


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
            "undone" if score.score is None else WORDS[score.score],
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


def _parse_row(cells: list[str], reversed_scale: bool) -> Score | None:
    case, x, y, z, reader, text, mode, repeat, meaning, time, seconds = cells
    if not case or not reader:
        raise InputError(f"the {'reader' if case else 'case'} is missing.")
    voxel = _index(x, "x"), _index(y, "y"), _index(z, "z")
    value = _value(text, meaning, reversed_scale)
    if value is None and meaning != "undone":
        return None
    return Score(
        case, *voxel, reader, _mode(mode), _repeat(repeat), value, _time(time), _seconds(seconds)
    )


@lru_cache(maxsize=64)
def _mode(text: str) -> str:
    mode = unicodedata.normalize("NFKC", text).lower().rstrip(".")
    return MODES.get(mode, mode)


@lru_cache(maxsize=64)
def _time(text: str) -> float | None:
    """As `timestamp` writes it. Another program's column of that name is passed over."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo else None


@lru_cache(maxsize=64)
def _seconds(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"\d{1,9}([.,]\d+)?", text) else None


@lru_cache(maxsize=1024)
def _index(text: str, column: str) -> int:
    # A comma before three digits could also mark a thousand.
    if re.fullmatch(r"\+?\d{1,5}(\.\d*|,(?!\d{3}$)\d*)?([eE][+-]?\d\d?)?", text):
        number = float(text.replace(",", "."))
        if number.is_integer():
            return int(number)
    raise InputError(f"{column} must be a whole number from 0, not {text[:40]!r}.")


@lru_cache(maxsize=64)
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
            f"{match[1]} stands beside '{WORDS[named]}', but would be read as "
            f"'{WORDS[value]}'. Check the row, and whether the scale is reversed."
        )
    return value


def _named(words: str) -> Value | None:
    return BY_WORDS.get(words.lower().replace("tumor", "tumour"))
