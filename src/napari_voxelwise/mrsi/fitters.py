"""The three fitters: what each lets vary, and how it describes the baseline."""

from dataclasses import dataclass
from typing import Literal

from napari_voxelwise.mrsi.band import Baseline
from napari_voxelwise.mrsi.metabolites import METABOLITES

Effect = Literal["phase", "shift", "lorentz", "gauss"]


@dataclass(frozen=True)
class Freedom:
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
    freedoms: tuple[Freedom, ...]
    """These begin with `SHARED`."""


SHARED = (
    Freedom("phase", METABOLITES, 10, -100, 100),
    Freedom("shift", METABOLITES, 0.05, -0.08, 0.08),
    Freedom("lorentz", METABOLITES, 0.04, 0, 0.3, mean=0.04),
    Freedom("gauss", METABOLITES, 0.004, 0, 0.06, mean=0.001),
)


def each(effect: Effect, spread: float, *names: str) -> tuple[Freedom, ...]:
    """Let each of the metabolites depart from the shared line shape."""
    return tuple(Freedom(effect, (name,), spread, -3 * spread, 3 * spread) for name in names)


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
