"""Spectra in the form that the classifiers read, whatever the scanner's gain and resolution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_voxelwise.geometry import Array, voxel_size
from napari_voxelwise.mrsi.results import Spectra

PPM = np.linspace(1.9, 3.7, 61)
METABOLITES = (PPM > 2.28) & (PPM < 3.42)
SMOOTHING = 0.025  # ppm, the Gaussian's standard deviation: close to a matched filter
TALLEST = 1e4  # times the noise; keeps a spectrum without noise finite


@dataclass(frozen=True, eq=False)
class Patterns:
    """The voxels to read in one case, in the order of `np.nonzero(mask)`.

    `values` (n, len(PPM)) are complex, in standard deviations of their noise. `shift` and `phase`
    (n,) are what preprocessing removed. `zone` (n,) holds the gland's labels, and `spacing` (3,)
    the voxel's size.
    """

    mask: Array
    values: Array
    shift: Array
    phase: Array
    zone: Array
    spacing: Array

    @cached_property
    def power(self) -> Array:
        """(n,): the mean power among the metabolites, of which noise alone gives 1."""
        return np.mean(abs(self.values[:, METABOLITES]) ** 2, axis=1) / 2

    def only(self, chosen: Array) -> "Patterns":
        """The voxels where `chosen` (n,) is true."""
        mask = self.mask.copy()
        mask[self.mask] = chosen
        rows = (one[chosen] for one in (self.values, self.shift, self.phase, self.zone))
        values, shift, phase, zone = rows
        return Patterns(mask, values, shift, phase, zone, self.spacing)


def patterns_of(spectra: Spectra, mask: Array, gland: Array | None, affine: Array) -> Patterns:
    near = (spectra.ppm > PPM[0] - 0.3) & (spectra.ppm < PPM[-1] + 0.3)
    width = max(SMOOTHING, abs(spectra.ppm[1] - spectra.ppm[0]))
    kernel = np.exp(-0.5 * ((spectra.ppm[near, None] - PPM) / width) ** 2)
    kernel /= np.sqrt((kernel**2).sum(0)).clip(1e-3)
    values = np.nan_to_num(spectra.values[..., near][mask], posinf=0, neginf=0) @ kernel
    noise = np.fmax(spectra.noise[mask], abs(values).max(1, initial=1e-300) / TALLEST)
    zone = np.zeros(len(values), int) if gland is None else gland[mask]
    values = (values / noise[:, None]).astype(np.complex64)
    shift, phase = (
        np.nan_to_num(one[mask].astype(float)) for one in (spectra.shift, spectra.phase)
    )
    return Patterns(mask, values, shift, phase, zone, voxel_size(affine))
