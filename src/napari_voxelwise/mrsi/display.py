"""A reader's own adjustments, on top of the automatic preprocessing."""

import numpy as np

from napari_voxelwise.geometry import Array

PIVOT = 3.0  # ppm


def adjust(
    values: Array,
    ppm: Array,
    frequency: float,
    phase: float = 0,
    slope: float = 0,
    broadening: float = 0,
) -> Array:
    """Complex spectra (..., m), on any evenly spaced stretch `ppm`, rephased and smoothed.

    `phase` is in degrees, `slope` in degrees per ppm from 3 ppm, `broadening` in Hz of Lorentzian
    width and `frequency` in MHz.
    """
    if broadening > 0:
        # Mirrored, so that one end of a cropped spectrum does not leak into the other.
        mirrored = np.concatenate([values, values[..., ::-1]], axis=-1)
        lags = np.fft.fftfreq(mirrored.shape[-1], abs(ppm[1] - ppm[0]) * frequency)
        decayed = np.fft.ifft(mirrored) * np.exp(-np.pi * broadening * abs(lags))
        values = np.fft.fft(decayed)[..., : len(ppm)]
    return values * np.exp(1j * np.radians(phase + slope * (ppm - PIVOT)))
