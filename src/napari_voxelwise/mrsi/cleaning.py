"""Noise, and the removal of water and lipid.

Hankel SVD takes out the strong lines. What it leaves, such as the flanks of a peak that is no
sum of a few Lorentzians, is then estimated from a dense set of lines. That second step weighs the
whole spectrum and allows for the metabolites, so the tails that reach under them come out right.
Once lipid and offset are known, water's strong lines are fitted again, together with its flanks.
"""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import lines
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.hankel import MOST_LINES, subtract_lines
from napari_voxelwise.mrsi.metabolites import PPM
from napari_voxelwise.mrsi.nuisance import Lines, Offset, Signal, estimate, estimate_with_lines

WATER = Lines(4.1, 5.2, 100, widths=(0, 0.1, 0.25), shares=(1, 1, 1))
WATER_FLANKS = Lines(4.2, 5.1, 0.04, widths=(0, 0.1, 0.6), shares=(1, 0.1, 12), taper=0.22)
LIPID = Lines(0.75, 1.65, 0.01, widths=(0.06, 0.2, 0.3), shares=(1, 1, 1))
OFFSET = Offset(0.01)
UNKNOWN = (Lines(0.7, 1.6, 1e5), Lines(1.9, 3.5, 300))
BESIDE_WATER = Lines(3.5, 4.1, 20)  # such as myo-inositol, which must not pass for an offset
METABOLITES = (
    Lines(2.3, 3.4, 45, widths=(0.07,), taper=0.5),
    Lines(1.95, 3.6, 1e3),
    Lines(1.95, 4.1, 1e4),
)
STRONGER_FROM = (3e3, 3e4)  # the measured powers that part those three
LIPID_PROBES = np.linspace(0.95, 1.7, 26)  # ppm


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
        return (PPM["citrate"] + shift - self.lipid_ppm < 1.14) & (self.lipid_snr > 1.3 * snr)


def clean(case: Case, voxels: Array) -> Cleaned:
    """The `voxels` (v,) of the flattened grid, none of which may be all zero."""
    parts = case.flat_fids[voxels].view(np.float32)
    largest = abs(parts).max(axis=1)  # scaled first, so that squares fit in single precision
    fids = (parts / largest[:, None]).view(np.complex64)
    noise = noise_level(fids, case)
    fids *= 1 / noise[:, None]
    wet = fids.copy()
    rates = _subtract_lines(WATER, fids, case)
    tops = abs(wet - fids).max(axis=1)
    unknown = (*UNKNOWN, BESIDE_WATER)
    dry = fids - _estimate(WATER, (*unknown, Offset(1e8)), fids, case)
    offset = estimate(OFFSET, (*unknown, Lines(WATER.low, WATER.high, 1e5)), dry, case)
    # A small offset is more likely the first estimate's error than the scanner's doing.
    offset[np.linalg.norm(offset, axis=1) < 12 + 0.01 / noise] = 0
    fids -= offset
    dry = fids - _estimate(WATER, UNKNOWN, fids, case)
    levels = _metabolite_levels(dry, case)
    lipid = dry.copy()
    _subtract_lines(LIPID, dry, case)
    lipid -= dry
    # With all else known, or at least its strength, water's tails are far better determined.
    for level in np.unique(levels):
        group, others = levels == level, (METABOLITES[level],)
        lipid[group] += _estimate(LIPID, others, dry[group], case)
        fids[group] = rest = wet[group] - offset[group] - lipid[group]
        if not _must_stay(WATER, case):
            found = rates[group], tops[group]
            fids[group] = rest - estimate_with_lines(WATER_FLANKS, others, rest, *found, case)
    heights = _heights(lipid, LIPID_PROBES, 0.1, case) / np.sqrt(fids.shape[1])
    return Cleaned(fids, noise * largest, LIPID_PROBES[heights.argmax(axis=1)], heights.max(axis=1))


def _heights(fids: Array, ppm: Array, width: float, case: Case) -> Array:
    """(v, k) magnitude spectra at `ppm` (k,), broadened by `width` ppm."""
    clock = case.times * case.frequency
    probes = lines(ppm, width, clock[clock < 1 / width], case.centre).conj().T
    return abs(fids[:, : len(probes)] @ probes.astype(np.complex64))


def _metabolite_levels(fids: Array, case: Case) -> Array:
    """(v,) indices into `METABOLITES`."""
    heights = _heights(fids, np.linspace(2, 3.4, 15), 0.1, case)
    power = (heights**2).mean(axis=1) * 0.2 * np.pi * case.dwell * case.frequency
    return np.digitize(power, STRONGER_FROM)


def _must_stay(region: Lines, case: Case) -> bool:
    """Whether a narrow sweep folds it onto the metabolites."""
    sweep = 1 / (case.dwell * case.frequency)
    return (3.5 - region.low) % sweep < 1.5 + region.high - region.low


def _subtract_lines(region: Lines, fids: Array, case: Case) -> Array:
    """The lines are held to the region's middle width, so that `_estimate` can undo errors."""
    if _must_stay(region, case):
        return np.full((len(fids), MOST_LINES), np.nan, complex)
    reach = (region.high - region.low) / 2
    in_ppm = np.array([case.centre - region.low - reach, reach, region.widths[1]])
    return subtract_lines(fids, *(2 * np.pi * case.dwell * case.frequency * in_ppm))


def _estimate(region: Lines, others: tuple[Signal, ...], fids: Array, case: Case) -> Array:
    return np.zeros_like(fids) if _must_stay(region, case) else estimate(region, others, fids, case)
