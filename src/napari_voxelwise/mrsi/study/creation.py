"""Making a new study file and its key."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.atomic import PathLike, atomic_path, refuse_existing
from napari_voxelwise.formats.table import write_csv
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.mrsi.study.cases import store_case
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.progress import Progress, part

MAX_CASES = 2000
CaseSource = Case | PathLike | Sequence[PathLike | None]


def key_path(study: PathLike) -> Path:
    """The file beside a study that says which pseudonym is which source file."""
    return Path(study).with_name(Path(study).name + ".key.csv")


def create(
    path: Path,
    sources: Iterable[CaseSource],
    count: int,
    seed: int,
    threads: int | None,
    progress: Progress,
) -> None:
    """Write the study whole or not at all, with one case in memory at a time."""
    from napari_voxelwise.mrsi.preprocessing import preprocess

    if not 1 <= count <= MAX_CASES:
        raise InputError(f"A study has 1 to {MAX_CASES:,} cases, not {count:,}.")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0, not {seed}.")
    if path.exists() or key_path(path).exists():
        taken = path if path.exists() else key_path(path)
        raise InputError(f"{taken} already exists, and a study is never replaced. Use a new name.")
    key = []
    with atomic_path(path) as partial:
        database = Database(partial, new=True)
        try:
            database.insert("study", [(records.new_id(), seed, time.time())])
            for number, source in enumerate(sources):
                name = f"case-{number + 1:0{max(2, len(str(count)))}}"
                step = part(progress, number / count, (number + 1) / count)
                step(0, f"Reading case {number + 1} of {count}")
                case, file = _load(source)
                if not (case.fids if case.gland is None else case.gland).any():
                    raise InputError(f"{file.name if file else name} has no voxel to score.")
                spectra = preprocess(case, threads, progress=step)
                store_case(database, name, number, case, spectra)
                if file:
                    key.append((name, str(file.resolve())))
        finally:
            database.close()
        progress(1, "Saving the study")
        refuse_existing([path])
        if key:
            write_csv(key_path(path), ["pseudonym", "path"], key)


def _load(source: CaseSource) -> tuple[Case, Path | None]:
    from napari_voxelwise.mrsi.loading import load_case, with_anatomy

    if isinstance(source, Case):
        return source, None
    files = [source] if isinstance(source, str | os.PathLike) else list(source)
    spectra, t2, gland = (*files, None, None, None)[:3]
    if spectra is None or len(files) > 3:
        raise InputError("A case is a spectroscopy file, then optionally a T2 and a gland mask.")
    case = load_case(spectra)
    try:
        return with_anatomy(case, t2, gland), Path(spectra)
    except InputError as error:
        raise InputError(f"{Path(spectra).name}: {error}") from error
