"""Whether a visit's results still follow from its files and the settings, and are as written."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from napari_voxelwise import __version__
from napari_voxelwise.formats.common.files import write_text
from napari_voxelwise.ivim.batch.visit import Visit
from napari_voxelwise.ivim.export import RECORD, written_files
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.scan import is_file_name
from napari_voxelwise.ivim.stan.models import EDITED
from napari_voxelwise.ivim.statistics import COLUMNS

VERSION = 1
FINGERPRINTS = "fingerprints.json"
# Nothing of these kinds is ever read, but for a list of b-values.
DOCUMENT = re.compile(r"(?!.*b[-_ ]?val).*\.(txt|md|pdf|docx?|xlsx?|html|png|jpe?g|db|voxelwise)")


class Fingerprint:
    """Of files and settings. Contents are read only if sizes or times differ."""

    def __init__(self, files: Iterable[Path], start: Path, settings: object = None) -> None:
        self._files = {
            path: path.relative_to(start).as_posix() if path.is_relative_to(start) else path.name
            for path in files
            if path.is_file()
        }
        self._settings = ascii(settings).encode()

    @cached_property
    def stamp(self) -> str:
        digest = hashlib.sha256(self._settings)
        for path, name in self._files.items():
            stat = path.stat()
            digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        return digest.hexdigest()

    @cached_property
    def contents(self) -> str:
        digest = hashlib.sha256(self._settings)
        for path, name in self._files.items():
            with path.open("rb") as file:
                digest.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def record(self) -> dict[str, str]:
        return {"stamp": self.stamp, "contents": self.contents}

    def matches(self, record: dict[str, str]) -> bool:
        return record["stamp"] == self.stamp or record["contents"] == self.contents


class Changes:
    """`naming` is whatever else decides the names within the results."""

    def __init__(self, visit: Visit, job: Job, folder: Path, naming: object) -> None:
        self._folder, self._record = folder, folder / job.outputs.name(RECORD)
        described = asdict(job)
        files = [*visit.masks, *visit.files]
        files = [path for path in files if not DOCUMENT.fullmatch(path.name.lower())]
        files += [data for path in files if path.suffix.lower() == ".nhdr" for data in _data(path)]
        if job.loading.bvals and is_file_name(job.loading.bvals):
            files.append(Path(job.loading.bvals))
            described["loading"]["bvals"] = "a file"
        if job.engine == "stan" and (edited := os.environ.get(EDITED)):
            files += sorted(Path(edited).expanduser().rglob("*.stan*"))
        settings = __version__, COLUMNS, described, [mask.name for mask in visit.masks], naming
        self._inputs = Fingerprint(files, visit.series.parent, settings)

    def kept_notes(self, known_codes: Collection[str]) -> list[str] | None:
        """What `finish` was given if the results stand, which needs their codes in the key too."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads((self._folder / FINGERPRINTS).read_bytes())
            if (
                stored["format_version"] == VERSION
                and all(code in known_codes for code in stored["codes"])
                and self._inputs.matches(stored["inputs"])
                and self._results().matches(stored["results"])
            ):
                return list(stored["notes"])
        return None

    def begin(self) -> None:
        """Call it before the inputs are read, so that a change during the fit shows next time."""
        self._inputs.record()

    def finish(self, codes: Iterable[str], notes: list[str]) -> None:
        stored = {
            "format_version": VERSION,
            "inputs": self._inputs.record(),
            "results": self._results().record(),
            "codes": list(codes),
            "notes": notes,
        }
        write_text(self._folder / FINGERPRINTS, json.dumps(stored, indent=2), overwrite=True)

    def _results(self) -> Fingerprint:
        return Fingerprint([self._record, *written_files(self._record)], self._folder)


def _data(header: Path) -> list[Path]:
    """A detached NRRD header's pixels may have any name."""
    text = header.read_bytes().decode(errors="replace")
    return [header.parent / name.strip() for name in re.findall(r"(?m)^data ?file: (.+)", text)]
