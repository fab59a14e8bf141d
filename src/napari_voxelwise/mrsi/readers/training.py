"""What people's scores teach the automatic readers, and which patients each may learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import Ratings, named_readers
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.readers.classifiers import Example
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.logistic import sigmoid
from napari_voxelwise.mrsi.simulation.spectra import simulate
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.progress import Progress, part

MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Lesson:
    """The teachers' view of one case, each (x, y, z) and NaN where they gave none.

    `score` is their mean score; `usable` the share of them that gave a score and no rejection.
    """

    score: Array
    usable: Array


@dataclass(frozen=True, eq=False)
class Teaching:
    """The people to learn from, and a lesson for each case that they read."""

    teachers: list[str]
    lessons: dict[str, Lesson]

    @classmethod
    def from_study(cls, study: Study, teachers: Sequence[str] = ()) -> Self:
        """From the standing scores of `teachers`, or of every person."""
        ratings = Ratings.from_scores(study.scores(automatic=False), named_readers(study))
        names = [name for text in teachers for name in ratings.names_in(text)] or ratings.readers
        if unknown := [name for name in names if name not in ratings.readers]:
            raise InputError(
                f"No person named “{unknown[0]}” has scored in this study. "
                f"Those who have: {', '.join(ratings.readers) or 'nobody yet'}."
            )
        scores = ratings.scores(names)
        given = np.isfinite(scores).sum(0)
        read = np.isfinite([ratings.codes[name] for name in names]).sum(0)
        mean = np.nansum(scores, 0) / np.where(given, given, np.nan)
        lessons = {}
        for index, case in enumerate(ratings.cases):
            here = (ratings.voxels[:, 0] == index) & (read > 0)
            if here.any():
                voxels = tuple(ratings.voxels[here, 1:].T)
                lessons[case] = Lesson(*np.full((2, *study.cases[case].shape), np.nan))
                lessons[case].score[voxels] = mean[here]
                lessons[case].usable[voxels] = given[here] / read[here]
        return cls(names, lessons)

    def folds(self, cases: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
        """(cases to learn from, cases to score), so that no case is scored by what it taught.

        Up to ten taught patients are left out one at a time, and more in ten groups, so that the
        work grows in step with the study. Patients without scores get all that was taught.
        """
        known = [case for case in cases if case in self.lessons]
        for fold in range(min(len(known), MOST_FOLDS)):
            left_out = known[fold::MOST_FOLDS]
            yield [case for case in known if case not in left_out], left_out
        if unread := [case for case in cases if case not in self.lessons]:
            yield known, unread

    def describe(self) -> str:
        return (
            f"learned from the scores of {', '.join(self.teachers)} in {len(self.lessons)} "
            "patients, always without the patient being scored"
        )


# Simulated patients to train on until a study has scores of its own.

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


def protocol_name(case: Case) -> str:
    """The same for cases that one simulation can serve."""
    echo = "unknown TE" if case.echo_time is None else f"TE {1000 * case.echo_time:.0f} ms"
    return f"{case.frequency:.0f} MHz, {echo}, {case.fids.shape[3] * case.dwell:.2f} s"


def acquisition_of(case: Case) -> SimulatedAcquisition:
    """The case's field and timing, with no more sweep and duration than the metabolites need."""
    protocol, sweep = calibrate(case), 16 * case.frequency
    points = 32 * round(np.clip(case.fids.shape[3] * case.dwell * sweep, 128, 768) / 32)
    return SimulatedAcquisition(
        case.frequency, protocol.echo_time, protocol.first_echo, points, sweep
    )


def simulated_examples(
    acquisition: SimulatedAcquisition, threads: int | None, progress: Progress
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
    count, time_axis = len(fids), case.times * case.frequency
    noise = fids[:, -len(time_axis) // 8 :].real.std()
    decay = np.exp(-np.pi * random.uniform(0.2, 0.6, (count, 1)) * time_axis)
    fresh = noise * random.standard_normal((count, 2 * len(time_axis))).view(complex)
    broad = fids * decay + fresh * np.sqrt(1 - decay**2)
    delay = case.times - random.uniform(0.01, 0.1, (count, 1))
    tone = np.exp(2j * np.pi * (case.centre - random.uniform(2.2, 3.6, (count, 1))) * time_axis)
    echo = tone * np.exp(-((delay * case.frequency / 0.5) ** 2)) * random.uniform(2, 8, (count, 1))
    return np.where(random.random((count, 1)) < 0.6, broad, fids + echo * (2 * noise + 0.5))
