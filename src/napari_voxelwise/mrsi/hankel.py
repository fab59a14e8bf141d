"""Water and lipid removal by a Hankel singular value decomposition of one band at a time.

The rows of a FID's Hankel matrix are projected onto the few Fourier vectors that span the band.
That keeps the shift invariance from which the lines are found, and leaves a decomposition of
about 14 rows whatever the sweep and the number of points.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case

ROWS = 14
MOST_COLUMNS = 96
MOST_LINES = 9
BROAD = 0.6  # ppm: a line wider than this is baseline wherever it lies


@dataclass(frozen=True)
class Region:
    """Lines are sought between `low` and `high`, and those within `removed` go; all in ppm."""

    low: float
    high: float
    removed: tuple[float, float]


WATER = Region(3.95, 5.45, removed=(4.0, 6.0))
LIPID = Region(0.4, 1.9, removed=(-0.2, 1.75))


def noise_level(fids: Array, case: Case) -> Array:
    """(v,) standard deviation of the noise in the real part of `fids` (v, n).

    A Hann window confines even a huge peak to a few bins, so that the median bin is noise.
    """
    import scipy.fft

    points = fids.shape[1]
    window = np.hanning(points).astype(np.float32)
    magnitude = abs(scipy.fft.fft(fids * (window / np.linalg.norm(window))))
    level = np.sort(magnitude)[:, points // 2] / 1.177  # the median of a Rayleigh distribution
    # Filtered data are empty outside the metabolites' range, and simulations may have no noise.
    ppm = case.centre - np.fft.fftfreq(points, case.dwell) / case.frequency
    inside = np.sort(magnitude[:, abs(ppm - 2.9) < max(1, abs(ppm - 2.9).min() * 1.01)])
    floor = np.maximum(0.5 * inside[:, inside.shape[1] // 4], 2e-6 * abs(fids).max(axis=1))
    return np.maximum(level, floor).astype(np.float32)


def remove_water_and_lipid(fids: Array, case: Case) -> Array:
    """`fids` (v, n), scaled to unit noise, without the lines of either region."""
    fids = fids.copy()
    half_sweep = 0.5 / (case.dwell * case.frequency)
    for region in (WATER, LIPID):
        _remove(fids, case, region, half_sweep)
    return fids


def _remove(fids: Array, case: Case, region: Region, half_sweep: float) -> None:
    import scipy.fft

    points = fids.shape[1]
    to_angle = 2 * np.pi * case.dwell * case.frequency  # radians a point, for each ppm
    middle = (case.centre - (region.low + region.high) / 2) * to_angle
    width = min((region.high - region.low) * to_angle, 2 * np.pi)
    count = max(round(width * points / (2 * np.pi)), 2)
    bins = round(middle * points / (2 * np.pi)) + np.arange(count) - count // 2
    spectrum = scipy.fft.fft(fids)[:, bins % points].astype(complex)
    for voxels, poles in _find_poles(fids, middle, width):
        amplitudes = _amplitudes(spectrum[voxels], poles, bins, points)
        ppm = case.centre - np.angle(poles) / to_angle
        # A narrow sweep folds the region over, perhaps onto the metabolites.
        inside = (ppm - region.removed[0]) % (2 * half_sweep) < np.ptp(region.removed)
        unwanted = inside & ((ppm < LIPID.removed[1]) | (ppm > WATER.removed[0]))
        unwanted |= abs(poles) < np.exp(-BROAD * to_angle / 2)
        fids[voxels] -= _synthesise(amplitudes * unwanted, poles, points)


def _find_poles(fids: Array, middle: float, width: float) -> list[tuple[Array, Array]]:
    """Groups of voxels (g,) with equally many lines above the noise, and their poles (g, lines).

    A pole is the factor by which a line advances from one point to the next. The band's `middle`
    and `width` are in radians a point.
    """
    points = fids.shape[1]
    length = min(round(2 * np.pi * ROWS / width), points // 2)
    rows = max(round(length * width / (2 * np.pi)), 2)
    stride = max(int(0.8 * length / rows), 1)
    angles = middle + 2 * np.pi / length * (np.arange(rows) - (rows - 1) / 2)
    fourier = np.exp(-1j * np.outer(np.arange(length), angles)) / np.sqrt(2 * length)
    pair = np.zeros((length + 1, 2 * rows), np.complex64)
    pair[:-1, :rows] = pair[1:, rows:] = fourier
    hankel = sliding_window_view(fids, length + 1, axis=1)[:, : stride * MOST_COLUMNS : stride]
    columns = hankel.shape[1]
    projected = (hankel.reshape(-1, length + 1) @ pair).reshape(len(fids), columns, -1)
    projected = projected.astype(complex)
    products = projected.mT @ projected[..., :rows].conj()
    gram, advanced = products[:, :rows], products[:, rows:]

    power, vectors = np.linalg.eigh(gram)
    overlap = length / (rows * stride)
    largest_noise = 1.2 * (np.sqrt(columns) + np.sqrt(rows * overlap)) ** 2
    ranks = (power > np.maximum(largest_noise, 1e-12 * power[:, -1:])).sum(axis=1)
    ranks = np.minimum(ranks, min(MOST_LINES, rows - 1))
    groups = []
    for rank in np.unique(ranks[ranks > 0]):
        voxels = np.flatnonzero(ranks == rank)
        signal = vectors[voxels, :, -rank:] / np.sqrt(power[voxels, None, -rank:])
        poles = np.linalg.eigvals(signal.conj().mT @ advanced[voxels] @ signal)
        growth = np.maximum(abs(poles) * np.exp(-2 / points), 1)
        groups.append((voxels, poles / growth))
    return groups


def _amplitudes(spectrum: Array, poles: Array, bins: Array, points: int) -> Array:
    """(g, lines) least squares over the band, where a constant stands for distant lines' tails."""
    poles = np.pad(poles, ((0, 0), (0, 1)))
    lines = (1 - poles**points)[..., None] / (
        1 + 1e-12 - poles[..., None] * np.exp(-2j * np.pi * bins / points)
    )
    normal = lines.conj() @ lines.mT
    normal += 1e-13 * normal * np.eye(poles.shape[1])
    return np.linalg.solve(normal, lines.conj() @ spectrum[..., None])[:, :-1, 0]


def _synthesise(amplitudes: Array, poles: Array, points: int) -> Array:
    """(g, points) sums of amplitude * pole ** n, as a product of coarse and fine powers."""
    block = int(np.sqrt(points)) + 1
    fine = np.repeat(poles[..., None], block, axis=-1)
    fine[..., 0] = 1
    fine = fine.cumprod(axis=-1)
    coarse = np.repeat((fine[..., -1] * poles)[..., None], block, axis=-1)
    coarse[..., 0] = amplitudes
    return (coarse.cumprod(axis=-1).mT @ fine).reshape(len(poles), -1)[:, :points]
