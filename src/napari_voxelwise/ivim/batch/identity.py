"""What a cohort's results may call things.

No name needs to be recognised. Whatever is not known to be harmless becomes a code, which only the
key, kept apart from the results, can turn back.
"""

import hashlib
import hmac
import re
import secrets
import unicodedata
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import read_text, write_text, writing
from napari_voxelwise.formats.tables import table_text
from napari_voxelwise.ivim.batch import names
from napari_voxelwise.ivim.batch.visit import Visit

# Hospital numbers and dates have more.
MAX_DIGITS = 4
STUDY_WORDS = """
    sub subj subject pat patient pt case id study site exam scan test retest rescan vol volunteer
    ctrl hc hv phantom animal mouse rat ses session visit tp timepoint day week wk month cycle pre
    post preop postop baseline before after follow up followup fu run acq dir ap pa lr rl rec part
    mag
"""
CODE_WORDS = {*names.SERIES_WORDS, *STUDY_WORDS.split()}
# Runs of digits, and of letters up to a change from lower to upper case.
PIECE = re.compile(r"\d+|[^\W\d_](?:(?!(?<=[a-z])[A-Z])[^\W\d_])*")
SECRET = re.compile(r"secret-[0-9a-f]{32}")
CODE = re.compile(r"(?:patient-|sub-|visit-|ses-|x)[0-9a-f]{8}")


class Label(NamedTuple):
    """A `Visit` as the results name it."""

    name: str
    patient: str
    visit: str


@dataclass(frozen=True)
class Coder:
    """`typed` are the words that the user gave. `used` gathers what each code stands for."""

    secret: str
    keep_names: bool = False
    typed: frozenset[str] = frozenset()
    used: dict[str, str] = field(default_factory=dict, init=False)

    def label(self, visit: Visit) -> Label:
        if self.keep_names or (is_study_code(visit.name) and is_study_code(visit.visit)):
            return Label(visit.name, visit.patient, visit.visit)
        whose, when = ("sub-", "ses-") if visit.name.startswith("sub-") else ("patient-", "visit-")
        patient = (
            visit.patient if is_study_code(visit.patient) else self._code(whose, visit.patient)
        )
        rest = visit.name.removeprefix(visit.patient).strip("-_. ")
        rest = rest if is_study_code(rest) else self._code(when, visit.name)
        public = visit.visit if is_study_code(visit.visit) else rest
        return Label(f"{patient}_{rest}" if rest else patient, patient, public)

    def roi_name(self, name: str) -> str:
        """Each run of unknown words becomes a code, the same one in every patient."""
        if self.keep_names:
            return name
        name = unicodedata.normalize("NFC", name)
        pieces = list(PIECE.finditer(name))
        digits = sum(len(each[0]) for each in pieces if each[0].isdigit())
        initials = sum(len(each[0]) == 1 and not each[0].isdigit() for each in pieces)

        def is_known(word: str) -> bool:
            if word.isdigit():
                return digits <= MAX_DIGITS
            letter = len(word) == initials == 1 and word.isascii()
            return letter or word in self.typed or _is_region(word)

        unknown: list[list[int]] = []
        after_unknown = False
        for each in pieces:
            if is_known(each[0].lower()):
                after_unknown = False
            elif after_unknown:
                unknown[-1][1] = each.end()
            else:
                unknown.append([*each.span()])
                after_unknown = True
        for start, end in reversed(unknown):
            code = self._code("x", " ".join(names.words(name[start:end])))
            name = name[:start] + code + name[end:]
        return name

    def _code(self, prefix: str, text: str) -> str:
        spelling = unicodedata.normalize("NFC", text).encode(errors="backslashreplace")
        code = prefix + hmac.new(self.secret.encode(), spelling, "sha256").hexdigest()[:8]
        self.used[code] = spelling.decode()
        return code


class Key:
    """The file that holds the secret from which codes are made, and what each stands for.

    It is written only once a code is used, and lines are only ever added.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        text = self._read()
        self.secret = _secret_in(text, path) if text else f"secret-{secrets.token_hex(16)}"
        self.codes = set(CODE.findall(text))

    @property
    def fingerprint(self) -> str:
        """Tells one key from another, and nothing of either."""
        return hashlib.sha256(self.secret.encode()).hexdigest()[:16]

    def add(self, used: dict[str, str]) -> None:
        if not (new := [row for row in used.items() if row[0] not in self.codes]):
            return
        columns = "code", "stands_for"
        with writing(self.path.parent):
            first = self.secret, "Keep this file private, and apart from the results."
            text = self._read() or table_text(columns, [first])
            if _secret_in(text, self.path) != self.secret:
                raise InputError(f"Another batch has just made {self.path}. Run this one again.")
            added = table_text(columns, new).partition("\n")[2]
            write_text(self.path, f"{text.rstrip()}\n{added}", overwrite=True)
        self.codes.update(used)

    def _read(self) -> str:
        return read_text(self.path, max_megabytes=50) if self.path.exists() else ""


def is_study_code(name: str) -> bool:
    """Whether it is made of short numbers, lone letters, and words such as "patient" or "visit"."""
    pieces = re.findall(r"[^\W\d_]+|\d+(?:[\W_]+\d+)*", name.lower())
    lone = [len(piece) == 1 and piece.isalpha() for piece in pieces]
    if any(one and other for one, other in pairwise(lone)):
        return False  # initials
    return name.isascii() and all(
        sum(map(str.isdigit, piece)) <= MAX_DIGITS
        if piece[0].isdigit()
        else len(piece) == 1 or piece in CODE_WORDS or _is_region(piece)
        for piece in pieces
    )


def _is_region(word: str) -> bool:
    """As "livermask" and "gtvp" are too."""
    stems = word, word.removesuffix("mask"), re.sub("(?<=[gcp]tv)[pnt]$", "", word)
    return any(map(names.REGION.fullmatch, stems))


def _secret_in(text: str, path: Path) -> str:
    if not (found := SECRET.search(text.lower())):
        raise InputError(f"{path} is not the key of a batch. Name another file with --key.")
    return found[0]
