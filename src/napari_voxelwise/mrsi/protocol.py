"""What all the voxels of a case have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import MIDDLE, lines
from napari_voxelwise.mrsi.metabolites import CITRATE, NAA_PPM, PPM


@dataclass(frozen=True)
class Protocol:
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
