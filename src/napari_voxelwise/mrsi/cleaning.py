"""Noise, and the removal of water and lipid.

Hankel SVD takes out the strong lines. What it leaves, such as the flanks of a peak that is no
sum of a few Lorentzians, is then estimated from a dense set of lines. That second step weighs the
whole spectrum and allows for the metabolites, so the tails that reach under them come out right.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import line_grid, lines, weigh
from napari_voxelwise.mrsi.case import WATER_PPM, Case
from napari_voxelwise.mrsi.hankel import subtract_lines
from napari_voxelwise.mrsi.metabolites import PPM


@dataclass(frozen=True)
class Nuisance:
    """Lines within `reach` of `middle` with such `widths`; all in ppm."""

    middle: float
    reach: float
    widths: tuple[float, float, float]
    """Hankel SVD keeps to the middle one, so that the second step can undo its errors."""
    weakest: float
    """The least strength that is assumed, in units of the noise's variance."""
    others: tuple[tuple[float, float, float], ...]
    """The lowest and highest ppm and the strength of signals that must stay."""


WATER = Nuisance(WATER_PPM, 0.4, (0.015, 0.08, 0.15), 300, ((0.8, 1.6, 1e5), (1.9, 3.6, 1e3)))
LIPID = Nuisance(1.2, 0.45, (0.06, 0.2, 0.3), 1, ((1.9, 3.6, 1e3),))
LIPID_PROBES = np.linspace(0.95, 1.7, 26)  # ppm
LIPID_LASTS = 6  # cycles per ppm


def noise_level(fids: Array, case: Case) -> Array:
    """(v,) standard deviation of the noise in the real part of `fids` (v, n).

    A Hann window confines even a huge peak to a few bins, so that the median bin is noise.
    """
    import scipy.fft

    points = fids.shape[1]
    window = np.hanning(points).astype(np.float32)
    magnitude = abs(scipy.fft.fft(fids * (window / np.linalg.norm(window))))
    ppm = case.centre - np.fft.fftfreq(points, case.dwell) / case.frequency
    empty = (ppm < 0.6) | (ppm > 5.3)
    quiet = np.sort(magnitude[:, empty] if empty.sum() >= 100 else magnitude)
    level = quiet[:, quiet.shape[1] // 2] / 1.177  # the median of a Rayleigh distribution
    # Filtered data are empty outside the metabolites' range, and simulations may have no noise.
    inside = np.sort(magnitude[:, abs(ppm - 2.9) < max(1, abs(ppm - 2.9).min() * 1.01)])
    floor = np.maximum(0.5 * inside[:, inside.shape[1] // 4], 2e-6 * abs(fids).max(axis=1))
    return np.maximum(level, floor).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Cleaned:
    fids: Array
    """(v, n) without water and lipid, in units of `noise`."""
    noise: Array
    """(v,) standard deviation of the real part of the raw FIDs' noise."""
    lipid_ppm: Array
    """(v,) where the removed lipid peaked, and below how high it stood over the noise."""
    lipid_snr: Array

    def may_be_lipid(self, shift: Array, snr: Array | float) -> Array:
        """(v,) whether lipid's side peak could explain citrate of this `shift` (ppm) and `snr`.

        It lies 0.95 ppm above the main peak, and citrate 1.3 ppm.
        """
        return (PPM["citrate"] + shift - self.lipid_ppm < 1.14) & (self.lipid_snr > 2 * snr)


def clean(case: Case, voxels: Array) -> Cleaned:
    """The `voxels` (v,) of the flattened grid, none of which may be all zero."""
    parts = case.flat_fids[voxels].view(np.float32)
    largest = abs(parts).max(axis=1)  # scaled first, so that squares fit in single precision
    fids = (parts / largest[:, None]).view(np.complex64)
    noise = noise_level(fids, case)
    fids *= 1 / noise[:, None]
    _remove(WATER, fids, case)
    clock = case.times[: round(LIPID_LASTS / (case.dwell * case.frequency))] * case.frequency
    lipid = fids[:, : len(clock)].copy()
    _remove(LIPID, fids, case)
    lipid -= fids[:, : len(clock)]
    probes = lines(LIPID_PROBES, 0, clock, case.centre).conj().T.astype(np.complex64)
    heights = abs(lipid @ probes) / np.sqrt(fids.shape[1])
    return Cleaned(fids, noise * largest, LIPID_PROBES[heights.argmax(axis=1)], heights.max(axis=1))


def _remove(nuisance: Nuisance, fids: Array, case: Case) -> None:
    """Subtract it from `fids` (v, n), which have unit noise."""
    step = case.dwell * case.frequency
    # A narrow sweep folds the lines over. On top of the metabolites they must stay.
    folded = (nuisance.middle - 2.75 + 0.5 / step) % (1 / step) - 0.5 / step
    if abs(folded) < 0.75 + nuisance.reach:
        return
    in_ppm = np.array([case.centre - nuisance.middle, nuisance.reach, nuisance.widths[1]])
    subtract_lines(fids, *(2 * np.pi * step * in_ppm))
    analyse, variances, synthesise = _dense_lines(nuisance, fids.shape[1], step, case.centre)
    coordinates = fids @ analyse
    weights = weigh(coordinates, variances, most_white=1)[0]
    fids -= (coordinates * (1 - weights)) @ synthesise


@lru_cache(maxsize=8)
def _dense_lines(
    nuisance: Nuisance, points: int, step: float, centre: float
) -> tuple[Array, Array, Array]:
    """Independent coordinates of the nuisance that the other signals hardly reach.

    Returns the matrix (n, k) from FIDs to them, their variances (k,) at the weakest, and the
    matrix (k, n) back to FIDs.
    """
    clock = np.arange(points) * step

    def columns(low: float, high: float, widths: tuple[float, ...], spacing: float) -> Array:
        positions = np.linspace(low, high, round((high - low) / spacing) + 1)
        signals = lines(*line_grid(positions, widths), clock, centre).T
        return signals / np.linalg.norm(signals, axis=0)

    low, high = nuisance.middle - nuisance.reach, nuisance.middle + nuisance.reach
    ours = columns(low, high, nuisance.widths, max(nuisance.widths[0], 0.025))
    others = np.hstack(
        [np.sqrt(power) * columns(a, b, (0.1,), 0.1) for a, b, power in nuisance.others]
    )
    gram = others.conj().T @ others + np.eye(others.shape[1])
    weighted = ours - others @ np.linalg.solve(gram, others.conj().T @ ours)
    variances, vectors = np.linalg.eigh(ours.conj().T @ weighted)
    kept = variances > 1e-10 * variances[-1]
    vectors = vectors[:, kept] / np.sqrt(variances[kept])
    return (
        (weighted @ vectors).conj().astype(np.complex64),
        (nuisance.weakest * variances[kept] / variances[-1]).astype(np.float32),
        (ours @ vectors).T.astype(np.complex64),
    )
