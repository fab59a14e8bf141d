"""The IVIM signal model and its parameters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.geometry import Array

CONVENTION = (
    "S(b) = S0 [f exp(-b (D + D*)) + (1 - f) exp(-b D)]. Tools that write exp(-b D*) for the fast "
    "term report this D + D* as their D*."
)


@dataclass(frozen=True)
class Parameter:
    """How a map is stored (`unit`) and shown (times `display_scale`, in `display_unit`)."""

    label: str
    meaning: str
    unit: str
    display_unit: str
    display_scale: float


PARAMETERS = {
    "D": Parameter("D", "diffusion coefficient", "mm2/s", "10⁻³ mm²/s", 1e3),
    "f": Parameter("f", "perfusion fraction", "fraction", "fraction", 1),
    "Dstar": Parameter("D*", "pseudo-diffusion coefficient", "mm2/s", "10⁻³ mm²/s", 1e3),
    "fDstar": Parameter("fD*", "flow-related product", "mm2/s", "10⁻³ mm²/s", 1e3),
}


def signal(
    b_values: ArrayLike, s0: ArrayLike, d: ArrayLike, f: ArrayLike, d_star: ArrayLike
) -> Array:
    """The signal (..., n) of parameters (...) at `b_values` (n,). Diffusivities are in mm2/s."""
    b = np.asarray(b_values)
    s0, d, f, d_star = (np.asarray(value)[..., None] for value in (s0, d, f, d_star))
    return s0 * np.exp(-b * d) * (f * np.exp(-b * d_star) + 1 - f)
