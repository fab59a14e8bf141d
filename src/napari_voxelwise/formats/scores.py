"""The five-point scale and the record of one score, as every score file and study holds them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from napari_voxelwise.errors import InputError

Value = int | str
REJECT, OUTSIDE = "reject", "outside"
ANATOMY, BLINDED, AUTOMATIC, IMPORTED = "anatomy", "blinded", "automatic", "imported"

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


def checked_name(reader: str) -> str:
    """A reader's name without stray spaces."""
    name = " ".join(reader.split())
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A reader needs a name of 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


def standing(scores: Iterable[Score]) -> list[Score]:
    """The latest score of each item by each reader, in the order in which those were given."""
    latest: dict[tuple[object, ...], Score] = {}
    for score in scores:
        key = score.key
        latest.pop(key, None)
        if score.score is not None:
            latest[key] = score
    return list(latest.values())


def reader_names(scores: Iterable[Score]) -> dict[tuple[str, str], str]:
    """A name for each (reader, mode). One person who read in two modes is two readers."""
    readers = dict.fromkeys((score.reader, score.mode) for score in scores)
    modes = Counter(reader for reader, _ in readers)
    return {
        (reader, mode): reader if modes[reader] == 1 else f"{reader} ({mode})"
        for reader, mode in readers
    }
