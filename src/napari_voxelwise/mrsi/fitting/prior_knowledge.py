"""Prior knowledge: what each fitter lets vary, and what all voxels of a case have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.band import MIDDLE, Baseline, lines
from napari_voxelwise.mrsi.metabolites import CITRATE, METABOLITES, NAA_PPM, PPM

Effect = Literal["phase", "shift", "lorentz", "gauss"]
CITRATE_PHASE = 2 * np.pi * (PPM["choline"] - PPM["citrate"])  # radians, for a `delay` of 1


@dataclass(frozen=True)
class PriorKnowledge:
    """One parameter of the line shapes, with its prior knowledge.

    Phases are in radians, shifts and Lorentzian widths in ppm, and Gaussian widths in ppm squared.
    Parameters with the same effect on a metabolite add up.
    """

    effect: Effect
    metabolites: tuple[str, ...]
    sd: float
    low: float
    high: float
    mean: float = 0


@dataclass(frozen=True)
class Fitter:
    name: str
    title: str
    summary: str
    baseline: Baseline
    priors: tuple[PriorKnowledge, ...]
    """These begin with `SHARED`."""


SHARED = (
    PriorKnowledge("phase", METABOLITES, 10, -100, 100),
    PriorKnowledge("shift", METABOLITES, 0.05, -0.08, 0.08),
    PriorKnowledge("lorentz", METABOLITES, 0.04, 0, 0.3, mean=0.04),
    PriorKnowledge("gauss", METABOLITES, 0.004, 0, 0.06, mean=0.001),
)


def each(effect: Effect, sd: float, *names: str) -> tuple[PriorKnowledge, ...]:
    """Let each of the metabolites depart from the shared line shape."""
    return tuple(PriorKnowledge(effect, (name,), sd, -3 * sd, 3 * sd) for name in names)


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


@dataclass(frozen=True)
class CalibratedBasis:
    """What all voxels of a case share, in JSON types so that a fit's record can hold it."""

    citrate: Sequence[float]
    """The real and imaginary amplitude of citrate's outer line, then of its inner line."""
    offsets: Sequence[float]
    """How far those lines lie from citrate's centre, in ppm."""
    echo_time: float
    """With `first_echo`, the PRESS timing that gives the most similar citrate, in seconds."""
    first_echo: float
    as_stated: bool = True
    """False if citrate's shape fits no PRESS sequence of the case's echo time."""
    assumed: bool = False
    """True if citrate is too weak to show its shape, and the case does not state its timing."""
    cause: str = ""
    """As in `Verdict`. In the brain, N-acetylaspartate takes citrate's place in the basis."""
    shifts: Sequence[float] = (0, 0, 0, 0)
    """This and the next: how each metabolite differs from choline, in ppm."""
    widths: Sequence[float] = (0, 0.04, 0, 0)  # polyamines are an unresolved multiplet
    delay: float = 0
    """The first-order phase in cycles per ppm: by how much sampling began after the echo's top."""
    reference: float = 0
    """By how many ppm the case's axis is lowered before anything else is done."""
    typical_shift: float = 0
    """Of whole spectra after that, in ppm; and below, the SD of the voxels about it."""
    shift_sd: float = 0.12
    noise_factor: float = 1
    """The noise variance in the fitted points over its nominal value, which filters raise."""

    def __post_init__(self) -> None:
        for name in "citrate", "offsets", "shifts", "widths":  # so that it can be a cache's key
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        """From `record["protocol"]` of a `Quantification`, be it of version 0.1.0."""
        fields = dict(stored)
        if "spread" in fields:
            fields["shift_sd"] = fields.pop("spread")
            fields["cause"] = "brain" * fields.pop("brain")
            fields["delay"] = fields.pop("phases")[CITRATE] / CITRATE_PHASE
        return cls(**fields)

    def signals(self, time_axis: Array, centre: float = MIDDLE) -> Array:
        """(metabolite, t) signals of unit amplitude, before a voxel's own line shape."""
        signals = self.singlets(time_axis, centre)
        if self.cause == "brain":
            signals[CITRATE] = lines(NAA_PPM, 0, time_axis, centre)
        else:
            signals[CITRATE] *= np.array(self.citrate) @ self.beats(time_axis)
        return signals.astype(np.complex64)

    def singlets(self, time_axis: Array, centre: float = MIDDLE) -> Array:
        """(metabolite, t): `signals` without citrate's coupling."""
        ppm = np.add(list(PPM.values()), self.shifts)
        # A metabolite narrower than choline grows here. Past the fitted points it must not.
        decay = np.minimum(-np.pi * np.outer(self.widths, time_axis), 6)
        return lines(ppm, 0, time_axis, centre) * np.exp(decay + 1j * self.phase_at(ppm)[:, None])

    def beats(self, time_axis: Array) -> Array:
        """(4, t) real waves. Weighted by `citrate`, they turn a singlet into the four lines."""
        angles = 2 * np.pi * np.outer(self.offsets, time_axis + self.delay)
        return 2 * np.stack([np.cos(angles), -np.sin(angles)], axis=1).reshape(4, -1)

    def phase_at(self, ppm: Array) -> Array:
        """The first-order phase in radians, relative to choline's."""
        return 2 * np.pi * (PPM["choline"] - ppm) * self.delay
