"""Cases into a study's database and out again."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Shape
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict, inside_box
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.mrsi.study.database import Database
from napari_voxelwise.progress import Progress, silent

# Pure noise reaches this many times its mean power, beyond log(points), in under 1 % of voxels.
SIGNAL_MARGIN = 7.0
SIGNAL_SNR = 6.0
KEPT_PPM = (0.0, 5.0)
OWNERS = ("case", "signals", "spectra", "slices", "t2")  # of a case's own arrays
CALIBRATION = "calibration, case {}, mask {}"  # the name of a model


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


@dataclass(frozen=True, eq=False)
class CaseRow:
    """A case as it was stored. `added` is the time of its addition, and 0 for a study's first.

    `digest` is that of its FIDs, and empty in a study from format 1.
    """

    id: str
    position: int
    added: float
    digest: str
    case: StudyCase


def digest_of(case: Case) -> str:
    return hashlib.sha256(case.fids.data).hexdigest()[:20]


def pseudonyms(rows: Iterable[CaseRow]) -> dict[str, str]:
    """The name of each identity. A patient who was added in two copies is one case."""
    names: dict[str, str] = {}
    by_digest: dict[str, str] = {}
    for row in rows:
        name = row.case.name
        if row.added and row.digest in by_digest:
            name = by_digest[row.digest]
        elif name in by_digest.values():
            name += row.digest[4:]
        by_digest.setdefault(row.digest, name)
        names[row.id] = name
    return names


def pool_of(case: Case, spectra: Spectra) -> Array:
    """(x, y, z), true for the voxels that a reading offers."""
    if case.gland is not None:
        return np.asarray(case.gland != 0)
    excited = case.excited_mask()
    found = excited & _has_signal(case.fids, spectra.snr)
    # If no line stands out anywhere, the reader is the better judge.
    return next(pool for pool in (found, excited & case.data_mask(), excited) if pool.any())


def store_case(
    database: Database, name: str, position: int, added: float, case: Case, spectra: Spectra
) -> str:
    """Returns the case's identity.

    Only arrays and numbers are kept, so no text from a scanner file can enter a study.
    """
    kept = (spectra.ppm >= KEPT_PPM[0]) & (spectra.ppm <= KEPT_PPM[1])
    spectra = dataclasses.replace(spectra, ppm=spectra.ppm[kept], values=spectra.values[..., kept])
    case_numbers, case_arrays = _split(case)
    spectra_numbers, spectra_arrays = _split(spectra)
    description: dict[str, Any] = {"name": name, "added": added, "digest": digest_of(case)}
    description |= {"case": case_numbers, "spectra": spectra_numbers}
    description["verdict"] = {"cause": spectra.verdict.cause}
    pool = pool_of(case, spectra)
    signals = {"fids": case_arrays.pop("fids")}
    values = spectra_arrays.pop("values")
    slices = {str(z): values[:, :, z] for z in range(case.shape[2])}
    identity = records.new_id()
    with database.transaction():
        database.insert("cases", [(identity, position, json.dumps(description))])
        database.add_arrays("case", identity, case_arrays | {"pool": pool})
        database.add_arrays("signals", identity, signals)
        database.add_arrays("spectra", identity, spectra_arrays)
        # By slice, so that showing one spectrum never reads a whole case.
        database.add_arrays("slices", identity, slices)
        database.add_arrays("t2", identity, vars(case.t2) if case.t2 else {})
    return identity


def copy_cases(source: Database, target: Database, progress: Progress = silent) -> list[str]:
    """Add the cases that `target` lacks, and return their identities."""
    rows = source.rows("SELECT * FROM cases ORDER BY position")
    new = [row[0] for row in rows if target.insert("cases", [row])]
    for number, identity in enumerate(new):
        progress(number / len(new), "Copying cases")
        for owner in OWNERS:
            target.copy_arrays(source, owner, identity)
    return new


def load_rows(database: Database, loaded: Mapping[str, CaseRow]) -> dict[str, CaseRow]:
    """By identity, in an order that is the same in every merged copy. `loaded` are kept."""
    rows = [
        loaded.get(identity) or _load_row(database, identity, position)
        for identity, position in database.rows("SELECT name, position FROM cases")
    ]
    return {row.id: row for row in sorted(rows, key=lambda r: (r.added, r.position, r.id))}


def _load_row(database: Database, identity: str, position: int) -> CaseRow:
    description, arrays = _description(database, identity), database.arrays("case", identity)
    name, digest = description.get("name", identity), description.get("digest", "")
    # A case's name becomes part of a file's name on export.
    if not (name + digest).replace("-", "").isalnum():
        raise database.damaged()
    case = StudyCase(
        name,
        arrays["affine"],
        arrays["pool"],
        database.array("spectra", identity, "ppm"),
        description["spectra"]["frequency"],
        description["case"]["simulated"],
        arrays.get("gland"),
        arrays.get("excited"),
    )
    return CaseRow(identity, position, description.get("added", 0), digest, case)


def load_case(database: Database, identity: str) -> Case:
    """Without its T2, and with the gland mask that it was added with."""
    arrays = database.arrays("case", identity)
    del arrays["pool"]
    fields = _description(database, identity)["case"] | arrays
    return Case(database.array("signals", identity, "fids"), **fields)


def load_acquisition(database: Database, identity: str) -> Case:
    """The case's field and timing, with a single FID of zeros."""
    fields, ppm = (
        _description(database, identity)["case"],
        database.array("spectra", identity, "ppm"),
    )
    points = round(1 / (2 * (ppm[1] - ppm[0]) * fields["dwell"] * fields["frequency"]))
    return Case(np.zeros((1, 1, 1, points), np.complex64), np.eye(4), **fields)


def load_verdict(database: Database, identity: str, progress: Progress) -> Verdict:
    """As stored or, where format 1 stored none, that of the case's first calibration."""
    if (stored := _description(database, identity).get("verdict")) is not None:
        return Verdict(**stored)
    if run := _calibration(database, identity, ""):
        return Verdict(run.settings["protocol"]["cause"])
    try:
        case = load_case(database, identity)
    except InputError:  # the scores of a study with damaged spectra must stay usable
        return Verdict()
    return Verdict(load_basis(database, identity, "", lambda: case, progress).cause)


def load_basis(
    database: Database, identity: str, mask: str, case: Callable[[], Case], progress: Progress
) -> CalibratedBasis:
    """The calibration under the gland mask of revision `mask`; made from `case` if not stored."""
    if (run := _calibration(database, identity, mask)) and run.is_current:
        return CalibratedBasis.from_record(run.settings["protocol"])
    basis = calibrate(case(), progress)
    with suppress(InputError):  # a study that cannot be written to is calibrated each time
        store_basis(database, identity, mask, basis)
    return basis


def store_basis(database: Database, identity: str, mask: str, basis: CalibratedBasis) -> None:
    settings = records.MADE_BY | {"protocol": dataclasses.asdict(basis)}
    records.add_run(database, "model", CALIBRATION.format(identity, mask), {}, "", settings)


def _calibration(database: Database, identity: str, mask: str) -> records.ReaderRun | None:
    name = CALIBRATION.format(identity, mask)
    return records.runs(database, "model", name).get(name)


def load_spectra(database: Database, identity: str, depth: int, verdict: Verdict) -> Spectra:
    slices = [load_slice(database, identity, z) for z in range(depth)]
    fields = _description(database, identity)["spectra"] | database.arrays("spectra", identity)
    return Spectra(values=np.stack(slices, axis=2), verdict=verdict, **fields)


def load_slice(database: Database, identity: str, z: int) -> Array:
    """Preprocessed spectra (x, y, m)."""
    return database.array("slices", identity, str(z))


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


def _description(database: Database, identity: str) -> dict[str, Any]:
    return json.loads(database.rows("SELECT description FROM cases WHERE name = ?", identity)[0][0])


def _split(record: Case | Spectra) -> tuple[dict[str, Any], dict[str, Array]]:
    numbers, arrays = {}, {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray):
            arrays[field.name] = value
        elif isinstance(value, int | float | np.number):
            numbers[field.name] = np.asarray(value).item()
    return numbers, arrays
