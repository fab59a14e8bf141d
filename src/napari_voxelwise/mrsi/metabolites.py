"""Where the prostate's metabolites resonate, and citrate's four lines after PRESS."""

import numpy as np

from napari_voxelwise.geometry import Array

CITRATE_PROTONS = (2.6735, 2.5265)  # ppm
CITRATE_COUPLING = 16.1  # Hz
PPM = {"choline": 3.20, "polyamines": 3.10, "creatine": 3.03, "citrate": 2.60}
METABOLITES = tuple(PPM)
NAA_PPM = 2.01


def citrate_lines(frequency: float, echo_time: float, first_echo: float) -> tuple[Array, Array]:
    """Positions (4,) in ppm and complex amplitudes (4,) of citrate after ideal PRESS.

    `frequency` is in MHz and the times in seconds. The amplitudes are relative to a singlet's,
    and sum to 1 at TE = 0. A line contributes amplitude * exp(2 pi i (centre - ppm) frequency t).
    """
    pair = citrate_pair(frequency, np.array(echo_time), np.array(first_echo))
    return citrate_positions(frequency), np.concatenate([pair.conj(), pair])


def citrate_positions(frequency: float) -> Array:
    """(4,) ppm: the outer and the inner line above citrate's centre, then those below it."""
    splitting = np.hypot(np.ptp(CITRATE_PROTONS) * frequency, CITRATE_COUPLING)
    offsets = (splitting + np.array([1, -1]) * CITRATE_COUPLING) / (2 * frequency)
    return PPM["citrate"] + np.concatenate([offsets, -offsets])


def citrate_pair(frequency: float, echo_time: Array, first_echo: Array) -> Array:
    """(..., 2) amplitudes of the outer and inner line below the centre, for arrays of timings.

    The lines above the centre have their complex conjugates.
    """
    # The chemical shift difference mixes the triplet T0 with the singlet S. In that basis the
    # coherence with the outer triplet states evolves under this matrix, in Hz, and a refocusing
    # pulse changes the sign of S.
    mixing = np.ptp(CITRATE_PROTONS) * frequency / 2
    hertz, states = np.linalg.eigh([[0, mixing], [mixing, -CITRATE_COUPLING]])
    refocus = states.T @ np.diag([1, -1]) @ states
    coherence = states[0]
    for echo in (first_echo, echo_time - first_echo):
        half = np.exp(1j * np.pi * hertz * echo[..., None])
        coherence = (coherence * half) @ refocus * half
    pair = states[0] * coherence / 2
    return np.stack([pair[..., 0].conj(), pair[..., 1]], axis=-1)
