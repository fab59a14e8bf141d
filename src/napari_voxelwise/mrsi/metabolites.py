"""Where the prostate's metabolites resonate, and citrate's four lines after PRESS."""

import numpy as np

from napari_voxelwise.geometry import Array

CITRATE_PROTONS = (2.6735, 2.5265)  # ppm
CITRATE_COUPLING = 16.1  # Hz
PPM = {"choline": 3.20, "polyamines": 3.10, "creatine": 3.03, "citrate": 2.60}
METABOLITES = tuple(PPM)


def citrate_lines(frequency: float, echo_time: float, first_echo: float) -> tuple[Array, Array]:
    """Positions (4,) in ppm and complex amplitudes (4,) of citrate after ideal PRESS.

    `frequency` is in MHz and the times in seconds. The amplitudes are relative to a singlet's,
    and sum to 1 at TE = 0. A line contributes amplitude * exp(2 pi i (centre - ppm) frequency t).
    """
    difference = (CITRATE_PROTONS[0] - CITRATE_PROTONS[1]) * frequency
    coupling = CITRATE_COUPLING
    splitting = np.hypot(difference, coupling)
    # The chemical shift difference mixes the triplet T0 with the singlet S. In that basis the
    # coherence with the outer triplet states evolves under this matrix, and a refocusing pulse
    # reverses it.
    mixing = np.array([[0, difference / 2], [difference / 2, -coupling]])
    hertz, states = np.linalg.eigh(mixing)

    def evolve(seconds: float) -> Array:
        return states * np.exp(2j * np.pi * hertz * seconds) @ states.T

    refocus = np.diag([1, -1])
    first, second = evolve(first_echo / 2), evolve((echo_time - first_echo) / 2)
    at_echo = second @ refocus @ second @ first @ refocus @ first @ np.array([1, 0])
    outer, inner = states[0] * (states.T @ at_echo) / 2
    offsets = np.array([splitting + coupling, splitting - coupling]) / 2
    offsets = np.concatenate([-offsets, offsets])
    amplitudes = np.array([outer, inner.conjugate(), outer.conjugate(), inner])
    return PPM["citrate"] - offsets / frequency, amplitudes
