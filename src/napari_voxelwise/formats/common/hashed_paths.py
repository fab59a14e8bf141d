"""References to files that do not spell out their names, which are often a patient's.

Each name in a path is kept as a short salted digest. That picks it out of a folder's listing, and
is too short to tell the name to someone who has only the reference.
"""

import hashlib
import os
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

DIGITS = 4
SEARCHED_FOLDERS = 500


def digest(name: str, salt: str) -> str:
    # macOS and Windows spell accents differently.
    spelling = unicodedata.normalize("NFC", name).encode(errors="replace")
    return hashlib.sha256(salt.encode() + spelling).hexdigest()[:DIGITS]


def encode(target: Path, start: Path) -> dict[str, Any]:
    """`target` as JSON: its hashed path from the folder `start`, and from its drive's root."""
    target, start = (Path(os.path.abspath(path)) for path in (target, start))  # noqa: PTH100
    salt = secrets.token_hex(8)
    shared = next(
        (up for up, folder in enumerate([start, *start.parents]) if target.is_relative_to(folder)),
        None,
    )
    steps = [digest(name, salt) for name in target.parts[1:]]
    hashed = {"salt": salt, "root": target.anchor, "absolute": steps}
    if shared is None:
        return hashed
    return hashed | {"up": shared, "relative": steps[len(start.parts) - shared - 1 :]}


def locate(hashed: dict[str, Any], start: Path) -> Iterator[Path]:
    """Where the target may be now: relative to `start`, where it was, or below `start`."""
    salt, start = hashed["salt"], Path(os.path.abspath(start))  # noqa: PTH100
    if "up" in hashed:
        for folder in [start, *start.parents][hashed["up"] :][:1]:
            yield from _walk(folder, hashed["relative"], salt)
    # Merely listing a network share sends it the user's credentials, so a file may not ask for it.
    if not hashed["root"].startswith(("\\\\", "//")) or hashed["root"] == start.anchor:
        yield from _walk(Path(hashed["root"]), hashed["absolute"], salt)
    yield from search(hashed, start)


def search(hashed: dict[str, Any], start: Path) -> Iterator[Path]:
    """Whatever has the target's name, in or below `start`."""
    for folder, _, _ in islice(os.walk(start), SEARCHED_FOLDERS):
        yield from _walk(Path(folder), hashed["absolute"][-1:], hashed["salt"])


def _walk(folder: Path, steps: Sequence[str], salt: str) -> Iterator[Path]:
    if not steps:
        yield folder
        return
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if digest(path.name, salt) == steps[0]:
                yield from _walk(path, steps[1:], salt)
