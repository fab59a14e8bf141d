"""The three fitters: what each lets vary, and how it describes the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.band import MIDDLE, Baseline, lines
from napari_voxelwise.mrsi.metabolites import CITRATE, METABOLITES, NAA_PPM, PPM

Effect = Literal["phase", "shift", "lorentz", "gauss"]


@dataclass(frozen=True)
class PriorKnowledge:
    """One parameter of the line shapes, with its prior knowledge.

    Phases are in radians, shifts and Lorentzian widths in ppm, and Gaussian widths in ppm squared.
    Parameters with the same effect on a metabolite add up.
    """

    effect: Effect
    metabolites: tuple[str, ...]
    spread: float
    low: float
    high: float
    mean: float = 0


@dataclass(frozen=True)
class Fitter:
    name: str
    title: str
    summary: str
    baseline: Baseline
    freedoms: tuple[PriorKnowledge, ...]
    """These begin with `SHARED`."""


SHARED = (
    PriorKnowledge("phase", METABOLITES, 10, -100, 100),
    PriorKnowledge("shift", METABOLITES, 0.05, -0.08, 0.08),
    PriorKnowledge("lorentz", METABOLITES, 0.04, 0, 0.3, mean=0.04),
    PriorKnowledge("gauss", METABOLITES, 0.004, 0, 0.06, mean=0.001),
)


def each(effect: Effect, spread: float, *names: str) -> tuple[PriorKnowledge, ...]:
    """Let each of the metabolites depart from the shared line shape."""
    return tuple(PriorKnowledge(effect, (name,), spread, -3 * spread, 3 * spread) for name in names)


_TIME = Fitter(
    "time",
    "Time domain",
    "Damped sinusoids tied by prior knowledge, with the first points weighted down (after AMARES).",
    "early points",
    (*SHARED, *each("shift", 0.008, "citrate"), *each("lorentz", 0.006, "citrate")),
)
_FREQUENCY = Fitter(
    "frequency",
    "Basis set",
    "A simulated basis set, shifted and broadened, on a spline baseline (after QUEST).",
    "spline",
    (*SHARED, *each("shift", 0.006, *METABOLITES), *each("lorentz", 0.005, *METABOLITES)),
)
_LINES = Fitter(
    "lines",
    "Free line shapes",
    "Voigt lines, each with its own position, widths and phase, on a spline baseline.",
    "spline",
    (
        *SHARED,
        *each("shift", 0.007, *METABOLITES),
        *each("lorentz", 0.005, *METABOLITES),
        *each("gauss", 0.0003, *METABOLITES),
        *each("phase", 0.05, *METABOLITES),
    ),
)
FITTERS = {fitter.name: fitter for fitter in (_TIME, _FREQUENCY, _LINES)}


# What all the voxels of a case have in common.


@dataclass(frozen=True)
class CalibratedBasis:
    """Made of JSON types, so that a fit's record can hold it."""

    citrate: Sequence[float]
    """The real and imaginary amplitude of citrate's outer line, then of its inner line."""
    offsets: Sequence[float]
    """How far those lines lie from citrate's centre, in ppm."""
    echo_time: float
    first_echo: float
    as_stated: bool = True
    """False if citrate's shape fits no PRESS sequence of the case's echo time."""
    brain: bool = False
    """N-acetylaspartate then takes citrate's place in the basis."""
    phases: Sequence[float] = (0, 0, 0, 0)
    """This and the next two: how each metabolite differs from choline, in radians and ppm."""
    shifts: Sequence[float] = (0, 0, 0, 0)
    widths: Sequence[float] = (0, 0.04, 0, 0)  # polyamines are an unresolved multiplet
    typical_shift: float = 0
    """Of whole spectra, in ppm; and below, how far voxels stray from it."""
    spread: float = 0.12

    def basis(self, clock: Array, centre: float = MIDDLE) -> Array:
        """(metabolite, t) signals of unit amplitude, before a voxel's own line shape."""
        basis = self.singlets(clock, centre)
        if self.brain:
            basis[CITRATE] = lines(NAA_PPM, 0, clock, centre)
        else:
            basis[CITRATE] *= np.array(self.citrate) @ self.beats(clock)
        return basis.astype(np.complex64)

    def singlets(self, clock: Array, centre: float = MIDDLE) -> Array:
        """(metabolite, t): `basis` without citrate's coupling."""
        ppm = np.add(list(PPM.values()), self.shifts)
        # A metabolite narrower than choline grows here. Past the fitted points it must not.
        decay = np.minimum(-np.pi * np.outer(self.widths, clock), 6)
        return lines(ppm, 0, clock, centre) * np.exp(decay + 1j * np.array(self.phases)[:, None])

    def beats(self, clock: Array) -> Array:
        """(4, t) real waves. Weighted by `citrate`, they turn a singlet into the four lines."""
        angles = 2 * np.pi * np.outer(self.offsets, clock)
        return 2 * np.stack([np.cos(angles), -np.sin(angles)], axis=1).reshape(4, -1)
