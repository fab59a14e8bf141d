"""References to files that do not spell out their names, which are often a patient's.

Each name on the way is kept as a short salted digest. That picks it out of a folder's listing, and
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


def lay(target: Path, start: Path) -> dict[str, Any]:
    """JSON for the ways to `target`: from the folder `start`, and from the root of its drive."""
    target, start = (Path(os.path.abspath(path)) for path in (target, start))  # noqa: PTH100
    salt = secrets.token_hex(8)
    shared = next(
        (up for up, folder in enumerate([start, *start.parents]) if target.is_relative_to(folder)),
        None,
    )
    steps = [digest(name, salt) for name in target.parts[1:]]
    trail = {"salt": salt, "root": target.anchor, "absolute": steps}
    if shared is None:
        return trail
    return trail | {"up": shared, "relative": steps[len(start.parts) - shared - 1 :]}


def follow(trail: dict[str, Any], start: Path) -> Iterator[Path]:
    """Where the target may be now: as it lay from `start`, where it was, or anywhere below."""
    salt, start = trail["salt"], Path(os.path.abspath(start))  # noqa: PTH100
    if "up" in trail:
        for folder in [start, *start.parents][trail["up"] :][:1]:
            yield from _walk(folder, trail["relative"], salt)
    # Merely listing a network share sends it the user's credentials, so a file may not ask for it.
    if not trail["root"].startswith(("\\\\", "//")) or trail["root"] == start.anchor:
        yield from _walk(Path(trail["root"]), trail["absolute"], salt)
    yield from search(trail, start)


def search(trail: dict[str, Any], start: Path) -> Iterator[Path]:
    """Whatever has the target's name, in or below `start`."""
    for folder, _, _ in islice(os.walk(start), SEARCHED_FOLDERS):
        yield from _walk(Path(folder), trail["absolute"][-1:], trail["salt"])


def _walk(folder: Path, steps: Sequence[str], salt: str) -> Iterator[Path]:
    if not steps:
        yield folder
        return
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if digest(path.name, salt) == steps[0]:
                yield from _walk(path, steps[1:], salt)
