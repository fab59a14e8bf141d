"""Source files into a study's file, and the key to its pseudonyms."""

import csv
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import (
    PathLike,
    atomic_path,
    read_text,
    refuse_existing,
    write_text,
)
from napari_voxelwise.formats.tables import table_text
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.pipeline import for_cases
from napari_voxelwise.mrsi.study import cases, records
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.mrsi.study.events import Kind
from napari_voxelwise.mrsi.study.store import Store
from napari_voxelwise.progress import Progress, part, silent

MAX_CASES = 2000
MAX_KEY_MEGABYTES = 10
KEY_COLUMNS = ("pseudonym", "path")
CHECKING = 0.2  # of the time that new cases take
KEPT_SAMPLES = 2**25
CaseSource = Case | Callable[[], Case] | PathLike | Sequence[PathLike | None]


class _Checked:
    """Sources that can become cases. The first few cases are kept, to be read only once."""

    def __init__(self) -> None:
        self.sources: list[CaseSource] = []
        self.sizes: list[int] = []
        self._kept: dict[int, Case] = {}

    def add(self, source: CaseSource, case: Case) -> None:
        self.sources.append(source)
        self.sizes.append(case.fids.size + (case.t2.data.size if case.t2 else 0))
        if sum(self.sizes) <= KEPT_SAMPLES:
            self._kept[len(self.sizes) - 1] = case

    def take(self, number: int) -> Case:
        return self._kept.pop(number, None) or _load(self.sources[number])


def key_path(study: PathLike) -> Path:
    """The file beside a study that says which pseudonym is which source file."""
    return Path(study).with_name(Path(study).name + ".key.csv")


def check_cases(sources: Sequence[CaseSource], progress: Progress = silent) -> list[str]:
    """Why each source cannot become a case; empty for those that can."""
    return [str(each) * isinstance(each, InputError) for each in _tried(sources, progress)]


def create(
    path: Path,
    sources: Sequence[CaseSource],
    seed: int,
    threads: int | None,
    progress: Progress,
) -> None:
    """Write the study whole or not at all. All `sources` are checked before any is used."""
    count = len(sources)
    _check_count(count)
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0, not {seed}.")
    if path.exists() or key_path(path).exists():
        taken = path if path.exists() else key_path(path)
        raise InputError(f"{taken} already exists, and a study is never replaced. Use a new name.")
    problems, checked = [], _Checked()
    for source, case in zip(sources, _tried(sources, part(progress, 0, CHECKING)), strict=True):
        if isinstance(case, InputError):
            problems.append(str(case))
        else:
            checked.add(source, case)
    _refuse(problems)
    names = [f"case-{number + 1:0{max(2, len(str(count)))}}" for number in range(count)]
    with atomic_path(path) as partial:
        with closing(Database(partial, new=True)) as database:
            database.insert("study", [(records.new_id(), seed, time.time())])
            key = _process(database, checked, names, 0, threads, part(progress, CHECKING, 1))
        progress(1, "Saving the study")
        refuse_existing([path])
        extend_key(path, key)


def add_cases(
    store: Store, sources: Sequence[CaseSource], threads: int | None, progress: Progress
) -> list[str]:
    """Add all the cases or none, and return their pseudonyms.

    A pseudonym ends in the start of its case's digest. Two copies that each add an eleventh patient
    thus give them different names, and no name in a key, an export or a table ever changes hands.
    """
    if not sources:
        raise InputError("Name at least one case to add.")
    first = len(store.case_rows)
    _check_count(first + len(sources))
    known = {
        row.digest or cases.digest_of(cases.load_case(store.database, row.id)): name
        for name, row in store.case_rows.items()
    }
    names: list[str] = []
    problems, checked = [], _Checked()
    for source, case in zip(sources, _tried(sources, part(progress, 0, CHECKING)), strict=True):
        if isinstance(case, InputError):
            problems.append(str(case))
        elif other := known.get(digest := cases.digest_of(case)):
            where = f"{other}, which is excluded" if other in store.excluded else other
            problems.append(f"{_title(source)} holds the same spectra as {where}.")
        else:
            names.append(f"case-{first + len(names) + 1:02}-{digest[:4]}")
            known[digest] = _title(source)
            checked.add(source, case)
    _refuse(problems)
    # Processed apart, so that the study is not locked for minutes.
    with (
        TemporaryDirectory(prefix=".voxelwise-", dir=store.path.parent) as folder,
        closing(Database(Path(folder) / "cases", new=True)) as staged,
    ):
        added = records.now(max(row.added for row in store.case_rows.values()))
        key = _process(staged, checked, names, added, threads, part(progress, CHECKING, 1))
        with store.database.transaction():
            for identity, name in zip(cases.copy_cases(staged, store.database), names, strict=True):
                store.add_event(Kind.CASE, f"added {name}", {"case": identity})
            store.database.insert("runs", staged.rows("SELECT * FROM runs"))
            progress(1, "Saving the study")
            extend_key(store.path, key)
    store.refresh()
    return names


def extend_key(study: Path, lines: Sequence[str]) -> None:
    """Add lines of CSV to a study's key. Whatever its owner has written there stays."""
    before = key_lines(study) or table_text(KEY_COLUMNS, []).splitlines()
    if new := [line for line in lines if line not in before]:
        write_text(key_path(study), "\n".join([*before, *new, ""]), overwrite=True)


def source_names(study: Path) -> dict[str, str]:
    """Each pseudonym's file and its folder, as far as a key beside the study gives them."""
    rows = (row for row in csv.reader(key_lines(study)) if len(row) > 1)
    return {row[0]: "/".join(PureWindowsPath(row[1]).parts[-2:]) for row in rows}


def key_lines(study: Path) -> list[str]:
    path = key_path(study)
    return read_text(path, MAX_KEY_MEGABYTES).splitlines() if path.exists() else []


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_CASES:
        raise InputError(f"A study has 1 to {MAX_CASES:,} cases, not {count:,}.")


def _refuse(problems: Sequence[str]) -> None:
    if any(problems):
        raise InputError("\n".join(filter(None, problems)))


def _tried(sources: Sequence[CaseSource], progress: Progress) -> Iterator[Case | InputError]:
    for number, source in enumerate(sources):
        progress(number / len(sources), f"Checking case {number + 1} of {len(sources)}")
        try:
            yield _load(source)
        except InputError as error:
            yield error


def _process(
    database: Database,
    checked: _Checked,
    names: Sequence[str],
    added: float,
    threads: int | None,
    progress: Progress,
) -> list[str]:
    """Preprocess and store the cases, and return their lines for the key."""
    from napari_voxelwise.mrsi.preprocessing import preprocess_with_basis

    def process(number: int, threads: int, step: Progress) -> None:
        step(0, "Preparing spectra")
        case = checked.take(number)
        spectra, basis = preprocess_with_basis(case, threads, step)
        with database.transaction():
            identity = cases.store_case(database, names[number], number, added, case, spectra)
            cases.store_basis(database, identity, "", basis)

    for_cases(process, checked.sizes, threads, progress)
    key = [
        (name, str(_files(source)[0].resolve()))
        for name, source in zip(names, checked.sources, strict=True)
        if not (isinstance(source, Case) or callable(source))
    ]
    return table_text(KEY_COLUMNS, key).splitlines()[1:]


def _files(
    source: PathLike | Sequence[PathLike | None],
) -> tuple[Path, PathLike | None, PathLike | None]:
    files = [source] if isinstance(source, str | os.PathLike) else list(source)
    spectra, t2, gland = (*files, None, None, None)[:3]
    if spectra is None or len(files) > 3:
        raise InputError("A case is a spectroscopy file, then optionally a T2 and a gland mask.")
    return Path(spectra), t2, gland


def _title(source: CaseSource) -> str:
    return "A case" if isinstance(source, Case) or callable(source) else _files(source)[0].name


def _load(source: CaseSource) -> Case:
    from napari_voxelwise.mrsi.loading import load_case, with_anatomy

    if isinstance(source, Case):
        case = source
    elif callable(source):
        case = source()
    else:
        spectra, t2, gland = _files(source)
        case = load_case(spectra)
        try:
            case = with_anatomy(case, t2, gland)
        except InputError as error:
            raise InputError(f"{_title(source)}: {error}") from error
    if not (case.fids if case.gland is None else case.gland).any():
        raise InputError(f"{_title(source)} has no voxel to score.")
    return case
