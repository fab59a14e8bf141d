"""Citrate's shape in a case whose header gives the sequence's timing in part or not at all."""

from itertools import product

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.metabolites import CITRATE, COUPLING, SEPARATION, citrate_pair
from napari_voxelwise.mrsi.pipeline import Pipeline
from napari_voxelwise.mrsi.protocol import Protocol
from napari_voxelwise.mrsi.solver import Solution, inner

USUAL_SPLIT = 0.22  # of TE, for the first echo
LONGEST_ECHO = 0.2  # seconds
# Standard deviations in living tissue, where acidity and metal ions act on citrate.
COUPLING_SPREAD, SEPARATION_SPREAD = 0.25, 0.005
# An odd line shape can mimic other constants, so they must explain this much more chi squared.
CAUTION = 30


class Shapes:
    """Every shape worth trying, each with a penalty (in chi squared) for being unlikely."""

    def __init__(self, case: Case) -> None:
        echo, first, stated = _timings(case)
        split = first / np.where(echo == 0, 1, echo)
        unusual = ((split - USUAL_SPLIT) / 0.2) ** 2
        if case.echo_time is not None:
            unusual += ((abs(echo) - case.echo_time) / 0.02) ** 2
        # Timings that contradict the case are tried with citrate's usual constants alone.
        steps = list(product((0, -0.6, 0.6, -1.2, 1.2, -2, 2, -3, 3), (0, -2, 2)))
        tried = [np.flatnonzero(stated | (step == (0, 0))) for step in steps]
        pairs = [
            citrate_pair(
                case.frequency,
                echo[timings],
                first[timings],
                COUPLING + COUPLING_SPREAD * coupling,
                SEPARATION + SEPARATION_SPREAD * separation,
            )
            for (coupling, separation), timings in zip(steps, tried, strict=True)
        ]
        step = np.repeat(np.arange(len(steps)), [len(timings) for timings in tried])
        timing = np.concatenate(tried)
        self.offsets = np.array([offsets for offsets, _ in pairs])[step]
        self.values = np.concatenate([amplitudes for _, amplitudes in pairs]).view(float)
        self.penalty = np.square(steps).sum(axis=1)[step] + CAUTION * (step > 0) + unusual[timing]
        self.echo, self.first, self.stated = echo[timing], first[timing], stated[timing]
        # A long first echo can mimic a short one, and scanners use short ones.
        self.usual = self.stated & ((split[timing] < 0.55) | (len(echo) == 1))

    def protocol(self, index: int) -> Protocol:
        return Protocol(
            self.values[index].tolist(),
            self.offsets[index].tolist(),
            abs(float(self.echo[index])),
            abs(float(self.first[index])),
            bool(self.stated[index]),
        )

    def distinct(self, among: Array) -> list[int]:
        """A few of the shapes `among` (boolean), such that each of the rest resembles one."""
        among = among & (self.offsets == self.offsets[0]).all(axis=1)
        order = np.flatnonzero(among)[np.argsort(self.penalty[among], kind="stable")]
        units = self.values[order] / np.linalg.norm(self.values[order], axis=1, keepdims=True)
        chosen = [0]
        while (likeness := (units @ units[chosen].T).max(axis=1)).min() < 0.75:
            chosen.append(int(likeness.argmin()))
        return order[chosen].tolist()

    def merits(self, pipeline: Pipeline, fit: Solution) -> Array:
        """For every shape, the chi squared that it would explain in `fit`, less its penalty.

        Citrate is linear in its amplitudes, so with the lines' offsets and the other parameters
        linearised about the fit, all shapes are scored in closed form.
        """
        model, band, protocol = pipeline.model, pipeline.band, pipeline.protocol
        beats = protocol.beats(band.clock)
        waves = np.concatenate([beats, 2 * np.pi * band.clock * beats])
        moved = 1j * (self.offsets - protocol.offsets) * self.values.view(complex)
        mixtures = np.concatenate([self.values, moved.view(float)], axis=1).T

        singlet = model.envelopes(fit.parameters, band.clock) * protocol.singlets(band.clock)
        parts = (singlet[:, CITRATE, None] * waves).astype(np.complex64) @ band.from_model
        citrate = fit.residual + fit.parameters[:, CITRATE, None] * fit.jacobian[:, CITRATE]
        others = np.delete(np.arange(len(model.mean)), CITRATE)
        ours = np.concatenate([parts, citrate[:, None]], axis=1, dtype=np.complex64)
        theirs = np.ascontiguousarray(fit.jacobian[:, others])
        weighted = theirs * fit.weights[:, None]
        shared = inner(weighted, ours)
        shared[..., -1] += ((model.mean - fit.parameters) * model.precision)[:, others]
        nuisance = inner(weighted, theirs) + np.diag(model.precision[others] + 1e-9)
        left = inner(ours * fit.weights[:, None], ours)
        left -= shared.mT @ np.linalg.solve(nuisance, shared)

        overlap = np.maximum(left[:, -1, :-1] @ mixtures, 0)
        squares = (mixtures[:, None] * mixtures).reshape(-1, mixtures.shape[1])
        norms = left[:, :-1, :-1].reshape(len(left), -1) @ squares
        return (overlap**2 / np.maximum(norms, 1e-12)).sum(axis=0) - self.penalty


def _timings(case: Case) -> tuple[Array, Array, Array]:
    """Echo times, first echoes, and whether each agrees with what the case states."""
    if case.echo_time is not None and case.first_echo is not None:
        return np.array([case.echo_time]), np.array([case.first_echo]), np.array([True])
    echo = np.repeat(np.arange(0.01, LONGEST_ECHO, 0.005), 7)
    first = echo * np.resize(np.linspace(0.1, 0.5, 7), len(echo))
    if case.echo_time is None:
        return echo, first, np.ones(len(echo), bool)
    echo, first = (times[abs(echo - case.echo_time) > 0.004] for times in (echo, first))
    # At 3 T, a millisecond of the split can change citrate's fitted amplitude by a tenth.
    stated = np.full(161, case.echo_time)
    splits = stated * np.linspace(0, 0.8, len(stated))
    # Negative times give the same modulation in the opposite sense, as in data that were
    # synthesised with the other sign convention.
    echo, first = np.concatenate([stated, -stated, echo]), np.concatenate([splits, -splits, first])
    return echo, first, np.arange(len(echo)) < len(stated)
