"""Simulated patients to train on until a study has scores of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis
from napari_voxelwise.mrsi.metabolites import PPM, citrate_lines
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.readers.classifiers import Example
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.logistic import sigmoid
from napari_voxelwise.mrsi.simulation.spectra import simulate
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress

SNRS = (2.5, 3, 4, 5, 6, 8, 11, 16, 25, 50)
# `cohort` draws 32-bit seeds, so no simulated study holds one of these patients.
FIRST_SEED = 2**40
LESIONS = 7
USABLE_SNR = 4.0
SPOILED, OUTSIDE = 0.05, 0.04  # shares of the voxels in and around the gland


class SimulatedAcquisition(NamedTuple):
    """The arguments of `simulate` that shape a spectrum."""

    frequency: float
    echo_time: float
    first_echo: float
    points: int
    sweep: float
    citrate: Sequence[float]


def protocol_name(case: Case) -> str:
    """The same for cases that one simulation can serve."""
    echo = "unknown TE" if case.echo_time is None else f"TE {1000 * case.echo_time:.0f} ms"
    return f"{case.frequency:.0f} MHz, {echo}, {case.fids.shape[3] * case.dwell:.2f} s"


def acquisition_of(case: Case, basis: CalibratedBasis) -> SimulatedAcquisition:
    """The case's field and citrate, with no more sweep and duration than the metabolites need."""
    sweep = 10 * case.frequency
    points = 32 * round(np.clip(case.fids.shape[3] * case.dwell * sweep, 128, 480) / 32)
    timing = basis.echo_time, basis.first_echo
    return SimulatedAcquisition(case.frequency, *timing, points, sweep, list(basis.citrate))


def simulated_examples(
    acquisition: SimulatedAcquisition, threads: int | None, progress: Progress
) -> list[Example]:
    timing = acquisition.echo_time, acquisition.first_echo
    offsets = PPM["citrate"] - citrate_lines(acquisition.frequency, *timing)[0][2:]
    basis = CalibratedBasis(acquisition.citrate, offsets.tolist(), *timing, shift_sd=0.04)

    def example(number: int) -> Example:
        # Water would only be removed again, and leaves no trace among the metabolites.
        options: dict[str, Any] = acquisition._asdict() | {"outside": OUTSIDE, "water": 0}
        patient = simulate(FIRST_SEED + number, snr=SNRS[number], lesions=LESIONS, **options)
        case, truth, random = patient.case, patient.truth, np.random.default_rng(number)
        gland, mask = truth["zone"] > 0, case.fids[..., 0] != 0
        spoiled = gland & (random.random(case.shape) < SPOILED)
        case.fids[spoiled] = _spoil(case, case.fids[spoiled], random)
        shift = float(np.median(truth["shift"][gland]))
        spectra = preprocess(case, 1, basis=replace(basis, typical_shift=shift))
        features = Features(patterns_of(spectra, mask, case.gland, case.affine))
        usable = sigmoid(8 * np.log(truth["snr"].clip(1e-3) / USABLE_SNR)) * ~spoiled
        tumour = np.where(gland & ~spoiled, truth["tumour"], np.nan)
        return Example(features, tumour[mask], usable[mask])

    with Pool(threads) as pool:
        return pool.map(example, range(len(SNRS)), progress, "Simulating patients to learn from")


def _spoil(case: Case, fids: Array, random: np.random.Generator) -> Array:
    """FIDs (v, n): some shimmed so badly that their lines merge, some under a false echo."""
    count, time_axis = len(fids), case.times * case.frequency
    noise = fids[:, -len(time_axis) // 8 :].real.std()
    decay = np.exp(-np.pi * random.uniform(0.2, 0.6, (count, 1)) * time_axis)
    fresh = noise * random.standard_normal((count, 2 * len(time_axis))).view(complex)
    broad = fids * decay + fresh * np.sqrt(1 - decay**2)
    delay = case.times - random.uniform(0.01, 0.1, (count, 1))
    tone = np.exp(2j * np.pi * (case.centre - random.uniform(2.2, 3.6, (count, 1))) * time_axis)
    echo = tone * np.exp(-((delay * case.frequency / 0.5) ** 2)) * random.uniform(2, 8, (count, 1))
    return np.where(random.random((count, 1)) < 0.6, broad, fids + echo * (2 * noise + 0.5))
