"""Lists of b-values that the user has typed, kept for the next series of the same protocol."""

import json
from collections.abc import Sequence
from pathlib import Path

from napari_voxelwise.formats.archive import check_version
from napari_voxelwise.formats.bvals import check_bvals
from napari_voxelwise.formats.common import files

VERSION = 1
MOST = 50  # the oldest is dropped beyond this
Protocol = tuple[float, ...]  # s/mm², one for each volume


def protocols_path() -> Path:
    return files.data_folder() / "protocols.json"


def read_protocols() -> list[Protocol]:
    """The last used comes first. Nothing about a series or a patient is stored with them."""
    if not (path := protocols_path()).exists():
        return []
    with files.reading(path, "a list of b-value protocols"):
        document = json.loads(files.read_text(path, max_megabytes=8))
        check_version(document, VERSION, path.name)
        lists = (check_bvals(each["b_values"], None, path.name) for each in document["protocols"])
        return [tuple(each.tolist()) for each in lists]


def remember_protocol(b_values: Sequence[float]) -> None:
    """A file that cannot be read is left as it is, and its error is raised."""
    protocol = tuple(map(float, b_values))
    _write([protocol, *(each for each in read_protocols() if each != protocol)][:MOST])


def forget_protocol(protocol: Protocol) -> None:
    _write([each for each in read_protocols() if each != protocol])


def _write(protocols: list[Protocol]) -> None:
    document = {"format_version": VERSION, "protocols": [{"b_values": each} for each in protocols]}
    files.write_text(protocols_path(), json.dumps(document) + "\n", overwrite=True)
