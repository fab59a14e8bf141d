"""Simulated patients to train on until a study has scores of its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.calibration import calibrate
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.readers.classifiers import Example
from napari_voxelwise.mrsi.readers.features import Features
from napari_voxelwise.mrsi.readers.logistic import sigmoid
from napari_voxelwise.mrsi.readers.patterns import patterns_of
from napari_voxelwise.mrsi.simulation import simulate
from napari_voxelwise.progress import Progress, part

SNRS = (2.5, 3, 4, 5, 6, 8, 11, 16, 25, 50)
# `cohort` draws 32-bit seeds, so no simulated study holds one of these patients.
FIRST_SEED = 2**40
LESIONS = 7
USABLE_SNR = 4.0
SPOILED, OUTSIDE = 0.05, 0.04  # shares of the voxels in and around the gland


class Acquisition(NamedTuple):
    """The arguments of `simulate` that shape a spectrum."""

    frequency: float
    echo_time: float
    first_echo: float
    points: int
    sweep: float


def protocol_name(case: Case) -> str:
    """The same for cases that one simulation can serve."""
    echo = "unknown TE" if case.echo_time is None else f"TE {1000 * case.echo_time:.0f} ms"
    return f"{case.frequency:.0f} MHz, {echo}, {case.fids.shape[3] * case.dwell:.2f} s"


def acquisition_of(case: Case) -> Acquisition:
    """The case's field and timing, with no more sweep and duration than the metabolites need."""
    protocol, sweep = calibrate(case), 16 * case.frequency
    points = 32 * round(np.clip(case.fids.shape[3] * case.dwell * sweep, 128, 768) / 32)
    return Acquisition(case.frequency, protocol.echo_time, protocol.first_echo, points, sweep)


def simulated_examples(
    acquisition: Acquisition, threads: int | None, progress: Progress
) -> list[Example]:
    examples = []
    for number, snr in enumerate(SNRS):
        step = part(progress, number / len(SNRS), (number + 1) / len(SNRS))
        step(0, "")
        patient = simulate(FIRST_SEED + number, snr=snr, lesions=LESIONS, **acquisition._asdict())
        case, truth, random = patient.case, patient.truth, np.random.default_rng(number)
        gland, lot = truth["zone"] > 0, random.random(case.shape)
        mask, spoiled = gland | (lot < OUTSIDE), gland & (lot < SPOILED)
        fids = case.fids * mask[..., None]
        fids[spoiled] = _spoil(case, fids[spoiled], random)
        spectra = preprocess(replace(case, fids=fids), threads, step)
        features = Features(patterns_of(spectra, mask, case.gland, case.affine))
        usable = sigmoid(8 * np.log(truth["snr"].clip(1e-3) / USABLE_SNR)) * ~spoiled
        tumour = np.where(gland & ~spoiled, truth["tumour"], np.nan)
        examples.append(Example(features, tumour[mask], usable[mask]))
    return examples


def _spoil(case: Case, fids: Array, random: np.random.Generator) -> Array:
    """FIDs (v, n): some shimmed so badly that their lines merge, some under a false echo."""
    count, clock = len(fids), case.times * case.frequency
    noise = fids[:, -len(clock) // 8 :].real.std()
    decay = np.exp(-np.pi * random.uniform(0.2, 0.6, (count, 1)) * clock)
    fresh = noise * random.standard_normal((count, 2 * len(clock))).view(complex)
    broad = fids * decay + fresh * np.sqrt(1 - decay**2)
    delay = case.times - random.uniform(0.01, 0.1, (count, 1))
    tone = np.exp(2j * np.pi * (case.centre - random.uniform(2.2, 3.6, (count, 1))) * clock)
    echo = tone * np.exp(-((delay * case.frequency / 0.5) ** 2)) * random.uniform(2, 8, (count, 1))
    return np.where(random.random((count, 1)) < 0.6, broad, fids + echo * (2 * noise + 0.5))
