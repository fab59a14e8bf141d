"""What all the voxels of a case have in common."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import MIDDLE, lines
from napari_voxelwise.mrsi.metabolites import NAA_PPM, PPM, citrate_positions


@dataclass(frozen=True)
class Protocol:
    """Made of JSON types, so that a fit's record can hold it."""

    citrate: tuple[float, ...]
    """The real and imaginary amplitude of citrate's outer line, then of its inner line."""
    echo_time: float
    first_echo: float
    as_stated: bool = True
    """False if citrate's shape fits no PRESS sequence of the case's echo time."""
    brain: bool = False
    """N-acetylaspartate then takes citrate's place in the basis."""
    shift: float = 0
    """The typical shift in ppm, and below how far voxels stray from it."""
    spread: float = 0.12

    def basis(self, frequency: float, clock: Array, centre: float = MIDDLE) -> Array:
        """(metabolite, t) undamped signals of unit amplitude."""
        basis = lines(np.array([*PPM.values()][:3] + [NAA_PPM]), 0, clock, centre)
        if not self.brain:
            basis[3] = np.array(self.citrate) @ citrate_parts(frequency, clock, centre)
        return basis.astype(np.complex64)


def citrate_parts(frequency: float, clock: Array, centre: float = MIDDLE) -> Array:
    """(4, t) signals whose real combinations are citrate after any symmetric sequence."""
    far_outer, far_inner, outer, inner = lines(citrate_positions(frequency), 0, clock, centre)
    return np.array(
        [outer + far_outer, 1j * (outer - far_outer), inner + far_inner, 1j * (inner - far_inner)]
    )
