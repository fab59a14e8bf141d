"""Where the prostate's metabolites resonate, and citrate's four lines after PRESS."""

import numpy as np

from napari_voxelwise.geometry import Array

PPM = {"choline": 3.20, "polyamines": 3.10, "creatine": 3.03, "citrate": 2.60}
METABOLITES = tuple(PPM)
CHOLINE, POLYAMINES, CREATINE, CITRATE = range(4)
NAA_PPM = 2.01
SEPARATION = 0.147  # ppm between citrate's two kinds of proton
COUPLING = 16.1  # Hz


def citrate_lines(frequency: float, echo_time: float, first_echo: float) -> tuple[Array, Array]:
    """Positions (4,) in ppm and complex amplitudes (4,) of citrate after ideal PRESS.

    `frequency` is in MHz and the times in seconds. The amplitudes are relative to a singlet's,
    and sum to 1 at TE = 0. A line contributes amplitude * exp(2 pi i (centre - ppm) frequency t).
    """
    offsets, amplitudes = citrate_pair(frequency, np.array(echo_time), np.array(first_echo))
    return PPM["citrate"] - np.append(-offsets, offsets), np.append(amplitudes.conj(), amplitudes)


def citrate_pair(
    frequency: float,
    echo_time: Array,
    first_echo: Array,
    coupling: float = COUPLING,
    separation: float = SEPARATION,
) -> tuple[Array, Array]:
    """How far below citrate's centre its outer and inner line lie (2,), and their amplitudes.

    The amplitudes are (..., 2), for arrays of timings. The two lines above the centre mirror
    these, with the complex conjugates.
    """
    hertz, states = citrate_states(frequency, coupling, separation)
    # A refocusing pulse changes the sign of the singlet state.
    refocus = states.T @ np.diag([1, -1]) @ states
    coherence = states[0]
    for echo in (first_echo, echo_time - first_echo):
        half = np.exp(1j * np.pi * hertz * echo[..., None])
        coherence = (coherence * half) @ refocus * half
    pair = states[0] * coherence / 2
    return abs(hertz) / frequency, np.stack([pair[..., 0].conj(), pair[..., 1]], axis=-1)


def citrate_states(
    frequency: float, coupling: float = COUPLING, separation: float = SEPARATION
) -> tuple[Array, Array]:
    """The frequencies (2,) in Hz and the eigenvectors (2, 2) of the outer and the inner line.

    The chemical shift difference mixes the triplet state T0 with the singlet S, which are the rows.
    Delays and refocusing pulses, however many, only rotate the coherence between these two lines.
    So their amplitudes, each divided by half its entry in the first row, form a unit vector.
    """
    mixing = separation * frequency / 2
    return np.linalg.eigh([[0, mixing], [mixing, -coupling]])
