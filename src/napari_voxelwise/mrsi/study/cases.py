"""Cases into a study's database and out again."""

import dataclasses
import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import PathLike, atomic_path, refuse_existing
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Array, Image, Shape
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict, inside_box
from napari_voxelwise.mrsi.fitting.calibration import assess
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.progress import Progress, part

# Pure noise reaches this many times its mean power, beyond log(points), in under 1 % of voxels.
SIGNAL_MARGIN = 7.0
SIGNAL_SNR = 6.0
KEPT_PPM = (0.0, 5.0)


@dataclass(frozen=True, eq=False)
class StudyCase:
    """What is known of a case without loading its signals. `name` is its pseudonym.

    `gland` is integer labels (x, y, z) or None. `pool` is boolean: the gland or, where none is
    marked, every excited voxel with signal. `excited` is as in `Case`.
    """

    name: str
    affine: Array
    pool: Array
    ppm: Array
    frequency: float
    simulated: bool
    gland: Array | None = None
    excited: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.pool.shape

    def holds(self, x: int, y: int, z: int) -> bool:
        width, height, depth = self.pool.shape
        return 0 <= x < width and 0 <= y < height and 0 <= z < depth

    def warning(self, verdict: Verdict, name: str = "") -> str:
        """What is wrong with the case, under `name` or else its pseudonym; empty if nothing."""
        name, box = name or self.name, self.excited
        sentences = [verdict.describe(name)]
        if box is not None and not inside_box(box, self.shape, self.affine).any():
            sentences.append(
                f"The excited volume of {name} holds none of its voxels, and is ignored. Check "
                "the grid's position against the T2."
            )
        return " ".join(sentences).strip()


def pool_of(case: Case, spectra: Spectra) -> Array:
    """(x, y, z), true for the voxels that a reading offers."""
    if case.gland is not None:
        return np.asarray(case.gland != 0)
    excited = case.excited_mask()
    found = excited & _has_signal(case.fids, spectra.snr)
    # If no line stands out anywhere, the reader is the better judge.
    return next(pool for pool in (found, excited & case.data_mask(), excited) if pool.any())


def store_case(database: Database, name: str, position: int, case: Case, spectra: Spectra) -> None:
    """Only arrays and numbers are kept, so no text from a scanner file can enter a study."""
    kept = (spectra.ppm >= KEPT_PPM[0]) & (spectra.ppm <= KEPT_PPM[1])
    spectra = dataclasses.replace(spectra, ppm=spectra.ppm[kept], values=spectra.values[..., kept])
    case_numbers, case_arrays = _split(case)
    spectra_numbers, spectra_arrays = _split(spectra)
    description = {"case": case_numbers, "spectra": spectra_numbers}
    description["verdict"] = {"cause": spectra.verdict.cause}
    pool = pool_of(case, spectra)
    signals = {"fids": case_arrays.pop("fids")}
    values = spectra_arrays.pop("values")
    with database.transaction():
        database.insert("cases", [(name, position, json.dumps(description))])
        database.add_arrays("case", name, case_arrays | {"pool": pool})
        database.add_arrays("signals", name, signals)
        database.add_arrays("spectra", name, spectra_arrays)
        # By slice, so that showing one spectrum never reads a whole case.
        database.add_arrays("slices", name, {str(z): values[:, :, z] for z in range(case.shape[2])})
        if case.t2 is not None:
            database.add_arrays("t2", name, {"data": case.t2.data, "affine": case.t2.affine})


def load_cases(database: Database) -> dict[str, StudyCase]:
    cases = {}
    for name, text in database.rows("SELECT name, description FROM cases ORDER BY position"):
        # A case's name becomes part of a file's name on export.
        if not name.replace("-", "").isalnum():
            raise database.damaged()
        description, arrays = json.loads(text), database.arrays("case", name)
        cases[name] = StudyCase(
            name,
            arrays["affine"],
            arrays["pool"],
            database.array("spectra", name, "ppm"),
            description["spectra"]["frequency"],
            description["case"]["simulated"],
            arrays.get("gland"),
            arrays.get("excited"),
        )
    return cases


def load_case(database: Database, name: str) -> Case:
    arrays = database.arrays("case", name)
    del arrays["pool"]
    fields = _description(database, name)["case"] | arrays
    return Case(database.array("signals", name, "fids"), t2=load_t2(database, name), **fields)


def load_t2(database: Database, name: str) -> Image | None:
    arrays = database.arrays("t2", name)
    return Image(**arrays) if arrays else None


def load_verdict(database: Database, name: str) -> Verdict:
    """As stored or, where an earlier version stored none, judged now."""
    if (stored := _description(database, name).get("verdict")) is not None:
        return Verdict(**stored)
    try:
        return assess(load_case(database, name))
    except InputError:  # the scores of a study with damaged spectra must stay usable
        return Verdict()


def load_spectra(database: Database, case: StudyCase, verdict: Verdict) -> Spectra:
    slices = [load_slice(database, case.name, z) for z in range(case.shape[2])]
    fields = _description(database, case.name)["spectra"] | database.arrays("spectra", case.name)
    return Spectra(values=np.stack(slices, axis=2), verdict=verdict, **fields)


def load_slice(database: Database, name: str, z: int) -> Array:
    """Preprocessed spectra (x, y, m)."""
    return database.array("slices", name, str(z))


def _has_signal(fids: Array, snr: Array) -> Array:
    """(x, y, z): where any line, be it water or lipid, stands above the noise."""
    from scipy import fft

    points = fids.shape[3]
    found = snr >= SIGNAL_SNR
    for x, plane in enumerate(fids):
        peak = abs(plane).max(axis=-1, keepdims=True)
        plane = plane / np.where(peak > 0, peak, 1)
        # Narrow lines stand out in the whole signal, and broad ones in its start.
        for length in (points, max(points // 4, 64)):
            power = abs(fft.fft(plane[..., :length])) ** 2
            noise = np.median(power, axis=-1) / np.log(2)
            found[x] |= power.max(axis=-1) > noise * (np.log(length) + SIGNAL_MARGIN)
    return np.asarray(found)


def _description(database: Database, name: str) -> dict[str, Any]:
    return json.loads(database.rows("SELECT description FROM cases WHERE name = ?", name)[0][0])


def _split(record: Case | Spectra) -> tuple[dict[str, Any], dict[str, Array]]:
    numbers, arrays = {}, {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray):
            arrays[field.name] = value
        elif isinstance(value, int | float | np.number):
            numbers[field.name] = np.asarray(value).item()
    return numbers, arrays


# Making a new study file and its key.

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
