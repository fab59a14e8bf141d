"""Cases into a study's database and out again."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array, Image, Shape
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.results import Spectra
from napari_voxelwise.mrsi.study.database import Database

# Pure noise reaches this many times its mean power, beyond log(points), in under 1 % of voxels.
SIGNAL_MARGIN = 7.0
SIGNAL_SNR = 6.0
KEPT_PPM = (0.0, 5.0)


@dataclass(frozen=True, eq=False)
class StudyCase:
    """What is known of a case without loading its signals. `name` is its pseudonym.

    `gland` is integer labels (x, y, z) or None. `pool` is boolean: the gland, or every voxel with
    signal where no gland is marked. `excited` is as in `Case`.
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


def store_case(database: Database, name: str, position: int, case: Case, spectra: Spectra) -> None:
    """Only arrays and numbers are kept, so no text from a scanner file can enter a study."""
    kept = (spectra.ppm >= KEPT_PPM[0]) & (spectra.ppm <= KEPT_PPM[1])
    spectra = dataclasses.replace(spectra, ppm=spectra.ppm[kept], values=spectra.values[..., kept])
    case_numbers, case_arrays = _split(case)
    spectra_numbers, spectra_arrays = _split(spectra)
    description = {"case": case_numbers, "spectra": spectra_numbers}
    pool = _has_signal(case.fids, spectra.snr) if case.gland is None else case.gland != 0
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


def load_spectra(database: Database, case: StudyCase) -> Spectra:
    slices = [load_slice(database, case.name, z) for z in range(case.shape[2])]
    fields = _description(database, case.name)["spectra"] | database.arrays("spectra", case.name)
    return Spectra(values=np.stack(slices, axis=2), **fields)


def load_slice(database: Database, name: str, z: int) -> Array:
    """Preprocessed spectra (x, y, m)."""
    return database.array("slices", name, str(z))


def _has_signal(fids: Array, snr: Array) -> Array:
    """(x, y, z): where any line, be it water or lipid, stands above the noise.

    If none does anywhere, the reader is the better judge, and every voxel that is not blank counts.
    """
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
    return found if found.any() else np.asarray(fids.any(axis=-1))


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
