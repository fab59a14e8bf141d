"""A case's frequency reference, from the peaks of its mean spectrum.

This precedes the removal of water and lipid, which needs to know where they are. It finds the
reference to about 0.1 ppm; the fit of the metabolites does the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import WATER_PPM, Case, spans_metabolites
from napari_voxelwise.mrsi.fitting.water_lipid import noise_level

OFFSETS = np.linspace(-1.2, 1.2, 121)  # ppm
NEAR = 0.25  # ppm; larger errors are rare, and need more evidence
# Where peaks are expected, and the SD of each position, in ppm. Suppression distorts water. The
# last two are lipid, or N-acetylaspartate and lactate in the brain.
EXPECTED = np.array([WATER_PPM, 3.17, 2.6, 2.06, 1.32])
TOLERANCE = np.array([0.17, 0.08, 0.09, 0.09, 0.13])
WATER, CHOLINE, CITRATE, _, LIPID = range(5)
WINDOW = 12  # cycles per ppm
MOST_VOXELS = 400
NOISE_MEAN, NOISE_SD = 0.596, 0.42  # of log(1 + power), where noise has a mean power of 1
MOST_REFERENCES = 3


@dataclass(frozen=True)
class Reference:
    """One reading of the mean spectrum. Heights are those of `mean_spectrum`; 0 if not found."""

    offset: float = 0
    """By how many ppm the peaks lie too high."""
    mirrored: bool = False
    """Whether the FIDs must be conjugated first."""
    water: float = 0
    choline: float = 0
    citrate: float = 0
    lipid: float = 0
    others: float = 0
    """The height of the tallest peak between lipid and water."""
    water_offset: float = 0
    """As `offset`, by water alone."""

    @property
    def fatty(self) -> bool:
        """Whether lipid is so tall that the other peaks could be its side peaks."""
        return self.lipid > self.others + 2


def referenced(case: Case, offset: float) -> Case:
    """The same FIDs on an axis lower by `offset` ppm, if that still holds the metabolites."""
    usable = offset and spans_metabolites(case.centre - offset, case.dwell, case.frequency)
    return replace(case, centre=case.centre - offset) if usable else case


def find_references(case: Case, voxels: Array) -> list[Reference]:
    """The readings that explain the peaks of `voxels` (flat indices) about equally well.

    The first is the best that is not mirrored.
    """
    voxels = voxels[:: 1 + len(voxels) // MOST_VOXELS]
    ppm, heights = mean_spectrum(case, voxels)
    # Neighbouring voxels may share their noise, so there is a floor.
    least = max(4.5 * NOISE_SD / np.sqrt(len(voxels)), 0.07)
    peaks = find_peaks(heights, least, least / 2)
    direct = _readings(case, ppm[peaks], heights[peaks], mirrored=False)
    mirror = _readings(case, 2 * case.centre - ppm[peaks], heights[peaks], mirrored=True)
    first, *rest = direct or [(0, 0, Reference())]
    rest = sorted(rest + mirror, key=lambda reading: -reading[0])
    best = max(reading[0] for reading in (first, *rest))
    # Water alone looks the same in a mirror, so an alternative must explain other peaks too.
    close = [one for total, others, one in rest if total > 0.7 * best and others > 0.6 * first[1]]
    return [first[2], *close][:MOST_REFERENCES]


def find_peaks(values: Array, height: float = -np.inf, prominence: float = 0) -> list[int]:
    """As in scipy.signal, whose import takes longer than fitting a case."""

    def fall(side: Array) -> float:
        """From `side[0]`, before the values rise above it."""
        return float(side[0] - side[np.maximum.accumulate(side) <= side[0]].min())

    inner = values[1:-1]
    tops = 1 + np.flatnonzero((inner > values[:-2]) & (inner >= values[2:]) & (inner >= height))
    return [
        top for top in tops.tolist() if min(fall(values[top:]), fall(values[top::-1])) >= prominence
    ]


def mean_spectrum(case: Case, voxels: Array) -> tuple[Array, Array]:
    """Ascending ppm (m,), and the voxels' mean of log(1 + power over noise), less that of noise.

    The window starts at zero, which keeps the tails of water and lipid from hiding narrow lines.
    """
    import scipy.fft

    parts = case.flat_fids[voxels].view(np.float32)
    fids = (parts / abs(parts).max(axis=1, keepdims=True)).view(np.complex64)
    step = case.dwell * case.frequency
    window = np.hanning(np.clip(round(WINDOW / step), 8, fids.shape[1])) ** 1.5
    window = (window / (np.sqrt(2) * np.linalg.norm(window))).astype(np.float32)
    count = scipy.fft.next_fast_len(3 * len(window))
    spectra = scipy.fft.fft(
        fids[:, : len(window)] * window / noise_level(fids, case)[:, None], count
    )
    heights = np.log1p(spectra.real**2 + spectra.imag**2).mean(axis=0)
    ppm = case.centre - np.fft.fftfreq(count, step)
    order = np.argsort(ppm)
    return ppm[order], heights[order] - np.clip(np.median(heights), NOISE_MEAN, 1.1 * NOISE_MEAN)


def _readings(
    case: Case, ppm: Array, heights: Array, mirrored: bool
) -> list[tuple[float, float, Reference]]:
    """Each offset at which the peaks fit: its score, the part not from water, and the reading."""
    distance = (ppm - OFFSETS[:, None, None] - EXPECTED[:, None]) / TOLERANCE[:, None]
    # No metabolite stands as high as water can.
    worth = np.tile(np.sqrt(np.minimum(heights, 9)), (len(EXPECTED), 1))
    worth[WATER] = np.sqrt(heights) + heights / 4
    scores = (worth * np.exp(-(distance**2) / 2)).max(axis=2, initial=0)
    found = (heights * (abs(distance) < 2)).max(axis=2, initial=0)
    total = scores.sum(axis=1)
    readings = []
    for index in find_peaks(total):
        offset, at = float(OFFSETS[index]), found[index]
        # One peak can be anything, unless it is where the header says or can only be water.
        supported = abs(offset) < NEAR or at[WATER] or np.count_nonzero(at) > 1
        if supported and spans_metabolites(case.centre - offset, case.dwell, case.frequency):
            between = heights[abs(ppm - offset - 2.9) < 1.2].max(initial=0)
            water = ppm[heights == at[WATER]] - WATER_PPM if at[WATER] else [offset]
            marks = at[WATER], at[CHOLINE], at[CITRATE], at[LIPID]
            reading = Reference(offset, mirrored, *marks, between, float(water[0]))
            weight = 1 if abs(offset) < NEAR else 0.85
            readings.append((weight * total[index], weight * scores[index, 1:].sum(), reading))
    return sorted(readings, key=lambda reading: -reading[0])
