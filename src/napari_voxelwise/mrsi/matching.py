"""A first shift, phase and mixture for each voxel, from the template that explains it best.

The templates hold citrate as the sequence shapes it, so a spectrum whose citrate is inverted or
dispersive still comes out with its choline upright.
"""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import MIDDLE, Band, lines, weigh
from napari_voxelwise.mrsi.protocol import Protocol
from napari_voxelwise.mrsi.solver import COUNT, GAUSS, LORENTZ, PHASE, Model

SHIFTS = np.linspace(-0.3, 0.3, 49)  # ppm
WIDTHS = np.array([0.035, 0.07, 0.13])  # ppm
# Choline, polyamines, creatine, and citrate or N-acetylaspartate.
PROSTATE = np.array(
    [
        [0.06, 0.04, 0.04, 1],
        [0.15, 0.15, 0.1, 1],
        [0.35, 0.08, 0.12, 1],
        [0.45, 0.4, 0.35, 1],
        [1, 0.1, 0.25, 1],
        [1, 0.05, 0.1, 0.1],
        [1, 0.35, 0.55, 0.3],
    ]
)
BRAIN = np.array([[0.5, 0, 0.6, 1], [1, 0, 0.7, 0.6], [0.2, 0, 0.3, 1]])


@dataclass(frozen=True, eq=False)
class Match:
    """All (v, ...)."""

    shift: Array  # ppm
    phase: Array
    width: Array  # ppm
    amplitudes: Array
    explained: Array  # the fall in chi squared

    def start(self, model: Model) -> Array:
        """(v, p) parameters for FIDs from which `shift` has been removed."""
        parameters = np.tile(model.mean, (len(self.shift), 1))
        parameters[:, :COUNT] = self.amplitudes
        parameters[:, PHASE] = self.phase
        parameters[:, LORENTZ] = 0.6 * self.width
        parameters[:, GAUSS] = (0.6 * self.width) ** 2
        return parameters


class Templates:
    """Every mixture at every width and shift."""

    def __init__(self, protocol: Protocol, band: Band) -> None:
        self._band = band
        self._mixtures = BRAIN if protocol.brain else PROSTATE
        basis = protocol.basis(band.clock)
        decay = np.pi * 0.6 * WIDTHS[:, None] * band.clock
        voigt = np.exp(-np.minimum(decay + decay**2 / (4 * np.log(2)), 30))
        shapes = ((self._mixtures @ basis)[:, None] * voigt).astype(np.complex64)
        shifted = shapes[:, :, None] * lines(MIDDLE + SHIFTS, 0, band.clock).astype(np.complex64)
        self._shape = shifted.shape[:3]
        self._conjugates = (shifted.reshape(-1, len(band.clock)) @ band.from_model).conj().T
        self._powers = abs(self._conjugates) ** 2
        # Student's t, so that a clear spectrum can lie far from the others.
        unusual = 5 * np.log1p(((SHIFTS - protocol.typical_shift) / protocol.spread) ** 2 / 4)
        self._penalty = np.broadcast_to(unusual, self._shape).astype(np.float32).ravel()

    def match(self, data: Array) -> Match:
        """The best template for each of `data` (v, k), in the band's coordinates."""
        weights = weigh(data, self._band.baseline)[0]
        products, norms = (data * weights) @ self._conjugates, weights @ self._powers
        explained = abs(products) ** 2 / norms
        best = (explained - self._penalty).argmax(axis=1)
        chosen = np.arange(len(data)), best
        mixture, width, shift = np.unravel_index(best, self._shape)
        scale = products[chosen] / norms[chosen]
        amplitudes = abs(scale)[:, None] * self._mixtures[mixture]
        return Match(SHIFTS[shift], np.angle(scale), WIDTHS[width], amplitudes, explained[chosen])
