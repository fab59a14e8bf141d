"""Simulated prostate examinations with known truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.formats.common.files import PathLike, refuse_existing, writing
from napari_voxelwise.geometry import Array, Image, Shape
from napari_voxelwise.mrsi.case import WATER_PPM, Case
from napari_voxelwise.mrsi.fitting.band import turn
from napari_voxelwise.mrsi.metabolites import METABOLITES, PPM, citrate_lines
from napari_voxelwise.mrsi.simulation.anatomy import Pelvis, draw_pelvis
from napari_voxelwise.progress import Progress, silent

# Amplitudes of choline, polyamines, creatine and citrate. CC/C is 0.26, 0.38 and 8.
PERIPHERAL = np.array([0.11, 0.09, 0.06, 1.0])
CENTRAL = np.array([0.12, 0.06, 0.065, 0.65])
TUMOUR = np.array([0.42, 0.01, 0.05, 0.06])
LIPIDS = {0.9: 0.2, 1.3: 1.0, 2.05: 0.1, 2.25: 0.06}  # ppm: share
RATIO_CUTS = (0.45, 0.62, 0.9, 1.5)


@dataclass(frozen=True, eq=False)
class Simulated:
    """A case and the truth behind it. Every map in `truth` is (x, y, z).

    `truth` has the four amplitudes, `ratio` and `score` (1-5; NaN and 0 outside the gland),
    `tumour` (boolean), `malignancy` (0 to 1), `lesion` (0, or the lesion's number),
    `zone` (0, 1 peripheral, 2 central), `snr`, `shift` (ppm), `phase` (radians) and `linewidth`
    (Hz).
    """

    case: Case
    truth: dict[str, Array]


def simulate(
    seed: int = 0,
    *,
    shape: Shape = (16, 16, 16),
    snr: float = 20,
    frequency: float = 63.87,
    echo_time: float = 0.12,
    first_echo: float = 0.025,
    points: int = 512,
    sweep: float = 1250,
    lesions: int | None = None,
    citrate: Sequence[float] | None = None,
    outside: float | None = None,
    water: float = 1,
) -> Simulated:
    """One patient. The grid spans 96 mm whatever its `shape`.

    `snr` is the height over the noise that a healthy peripheral zone's citrate would have as a
    singlet, halved, at the gland's centre: about what its tallest line reaches. `frequency` is in
    MHz, `sweep` in Hz and the times in seconds. `lesions` is three to five unless given.
    `citrate`, as in a fit's `record["protocol"]`, gives citrate the shape of another sequence.
    With `outside`, only the gland and that share of the other voxels hold data, and there is no T2.
    `water` multiplies the residual water.
    """
    random = np.random.default_rng(seed)
    pelvis = draw_pelvis(shape, lesions, outside is None, random)
    inside = pelvis.zone > 0
    filled = inside | (True if outside is None else random.random(shape) < outside)
    times = np.arange(points) / sweep

    def tone(ppm: float) -> Array:
        return np.exp(2j * np.pi * (WATER_PPM - ppm) * frequency * times)

    amplitudes = _amplitudes(pelvis, random) * pelvis.sensitivity[..., None]
    shapes = np.array([tone(PPM[name]) for name in METABOLITES])
    shapes[1] *= np.exp(-np.pi * 0.05 * frequency * times)  # polyamines are a broad multiplet
    positions, lines = citrate_lines(frequency, echo_time, first_echo)
    if citrate is not None:
        pair = np.array(citrate, float).view(complex)
        lines = np.append(pair.conj(), pair)
    shapes[3] = lines @ np.array([tone(ppm) for ppm in positions])
    lipid = sum(share * tone(ppm) for ppm, share in LIPIDS.items())
    lipid = lipid * np.exp(-np.pi * 0.2 * frequency * times)
    waters = [
        water * tone(WATER_PPM + offset) * np.exp(-np.pi * width * times)
        for offset, width in ((0, 1), (0.06, 5), (-0.08, 9))
    ]
    nuisance = np.stack([4 * pelvis.fat, *(k * pelvis.water for k in (8, 3, 2))], axis=-1)
    nuisance = nuisance * random.lognormal(0, 0.5, nuisance.shape) * pelvis.sensitivity[..., None]
    nuisance = nuisance * np.exp(2j * np.pi * random.random(nuisance.shape))
    weights = np.concatenate([amplitudes, nuisance], axis=-1).astype(np.complex64)
    signals = weights[filled] @ np.array([*shapes, lipid, *waters], np.complex64)

    typical_width = 2.5 + 0.03 * frequency
    width = typical_width * pelvis.shim * random.lognormal(0, 0.08, shape)
    shift = random.normal(0, 0.03) + 0.03 * pelvis.field + random.normal(0, 0.004, shape)
    phase = random.uniform(-np.pi, np.pi) + 0.5 * pelvis.phase + random.normal(0, 0.05, shape)
    signals *= _distortion(times, width[filled], -shift[filled] * frequency, phase[filled])
    peak = _distortion(times, np.array(typical_width), np.array(0), np.array(0)).real.sum() / 2
    noise = random.standard_normal((len(signals), 2 * points), np.float32).view(np.complex64)
    fids = np.zeros((*shape, points), np.complex64)
    fids[filled] = signals + noise * np.float32(peak / (snr * np.sqrt(points)))

    ratio = np.full(shape, np.nan)
    ratio[inside] = amplitudes[inside, :3].sum(axis=-1) / amplitudes[inside, 3]
    tallest = np.maximum(amplitudes[..., 3], 2 * amplitudes[..., 0])
    truth = dict(zip(METABOLITES, np.moveaxis(amplitudes, -1, 0), strict=True)) | {
        "ratio": ratio,
        "score": np.where(inside, 1 + np.digitize(ratio, RATIO_CUTS), 0),
        "tumour": pelvis.lesion > 0,
        "malignancy": pelvis.malignancy * inside,
        "lesion": pelvis.lesion,
        "zone": pelvis.zone,
        "snr": snr * tallest * typical_width / width,
        "shift": shift,
        "phase": np.angle(np.exp(1j * phase)),
        "linewidth": width,
    }
    case = Case(
        fids,
        pelvis.affine,
        1 / sweep,
        frequency,
        echo_time=echo_time,
        first_echo=first_echo if citrate is None else None,
        excited=pelvis.excited,
        t2=pelvis.t2,
        gland=pelvis.zone,
        simulated=True,
    )
    return Simulated(case, truth)


def _amplitudes(pelvis: Pelvis, random: np.random.Generator) -> Array:
    """(x, y, z, 4): each voxel's mixture of tissues, varied by patient and by voxel."""
    healthy = pelvis.peripheral[..., None] * PERIPHERAL + pelvis.central[..., None] * CENTRAL
    tumour = (pelvis.peripheral + pelvis.central)[..., None] * TUMOUR
    mixed = healthy + pelvis.malignancy[..., None] * (tumour - healthy)
    return mixed * random.lognormal(0, 0.08, 4) * random.lognormal(0, 0.16, mixed.shape)


def _distortion(times: Array, width: Array, hertz: Array, phase: Array) -> Array:
    """(..., n): a Voigt decay of `width` Hz at half height, off resonance and out of phase."""
    times = times.astype(np.float32)
    width, hertz, phase = (value.astype(np.float32)[..., None] for value in (width, hertz, phase))
    decay = np.pi * 0.61 * width * times  # equal Lorentzian and Gaussian widths
    angle = 2 * np.pi * hertz * times + phase
    return np.exp(-decay - decay**2 / np.float32(4 * np.log(2))) * turn(angle)


def cohort(count: int = 10, seed: int = 0, **options: Any) -> Iterator[Simulated]:
    """`count` patients, one at a time; `options` are those of `simulate`."""
    return (simulate(patient, **options) for patient in cohort_seeds(count, seed))


def cohort_seeds(count: int, seed: int) -> list[int]:
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def write_cohort(
    folder: PathLike, count: int = 10, seed: int = 0, progress: Progress = silent, **options: Any
) -> list[tuple[Path, Path, Path]]:
    """Write `cohort` as NIfTI files, and return each case's (spectra, T2, gland) paths."""
    from napari_voxelwise.formats.nifti import write_image
    from napari_voxelwise.mrsi.loading import save_case

    stems = [Path(folder) / f"simulated-{number + 1:02}" for number in range(count)]
    paths = [(Path(f"{s}.nii"), Path(f"{s}_t2.nii"), Path(f"{s}_gland.nii")) for s in stems]
    refuse_existing(path for case_paths in paths for path in case_paths)
    with writing(folder, progress):
        for number, simulated in enumerate(cohort(count, seed, **options)):
            progress(number / count, "Simulating patients")
            case, (spectra, t2, gland) = simulated.case, paths[number]
            assert case.t2 is not None
            save_case(spectra, case)
            write_image(t2, case.t2)
            write_image(gland, Image(simulated.truth["zone"], case.affine))
    return paths
