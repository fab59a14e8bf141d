"""The strong lines in one band of a FID, by a Hankel singular value decomposition.

The rows of the Hankel matrix are projected onto the few Fourier vectors that span the band, and
its columns are thinned to match. That keeps the shift invariance from which the lines are found,
and leaves a matrix of eight rows whatever the sweep and the number of points.

A line is amplitude * pole ** n at point n. Frequencies and widths are in radians a point.
"""

from collections.abc import Iterator

import numpy as np

from napari_voxelwise.geometry import Array

ROWS = 8
MOST_COLUMNS = 128
MOST_LINES = 7
SPAN = 2.8  # times the reach
CLEAR = 2.5  # times the largest eigenvalue that noise gives


def subtract_lines(fids: Array, middle: float, reach: float, widest: float) -> Array:
    """Take the lines within `reach` of `middle` out of `fids` (v, n), which have unit noise.

    They are subtracted as if no wider than `widest`. Returns the logarithms of their poles as
    found, (v, MOST_LINES), filled up with NaN.
    """
    import scipy.fft

    points = fids.shape[1]
    span = min(SPAN * reach, 2 * np.pi)
    count = max(round(span * points / (2 * np.pi)), MOST_LINES)
    bins = round(middle * points / (2 * np.pi)) + np.arange(count) - count // 2
    found = np.full((len(fids), MOST_LINES), np.nan, complex)
    for voxels, rates in _find_lines(fids, middle, span):
        poles = np.exp(np.clip(rates.real, -widest / 2, 0) + 1j * (rates.imag + middle))
        spectrum = scipy.fft.fft(fids[voxels])[:, bins % points]
        wanted = abs(rates.imag) < reach
        amplitudes = _amplitudes(spectrum, poles, wanted, bins, points)
        fids[voxels] -= _synthesise(amplitudes, poles, points)
        found[voxels, : rates.shape[1]] = np.where(wanted, rates + 1j * middle, np.nan)
    return np.sort(found)


def _find_lines(fids: Array, middle: float, span: float) -> Iterator[tuple[Array, Array]]:
    """Groups of voxels (g,) with equally many lines above the noise, and those lines (g, lines).

    A line is given as the logarithm of its pole, relative to the band's `middle`.
    """
    from napari_voxelwise.mrsi.fitting import kernels

    length = min(round(2 * np.pi * ROWS / span), fids.shape[1] // 2)
    rows = max(round(length * span / (2 * np.pi)), 2)
    stride = max(round(length / (1.7 * rows)), 1)
    angles = middle + 2 * np.pi / length * (np.arange(rows) - (rows - 1) / 2)
    fourier = np.exp(-1j * np.outer(angles, np.arange(length))) / np.sqrt(2 * length)
    columns = min((fids.shape[1] - length) // stride + 1, MOST_COLUMNS)
    power, advanced = kernels.decompose(fids, fourier.astype(np.complex64), stride, columns)

    threshold = CLEAR * (np.sqrt(columns) + np.sqrt(length / stride)) ** 2
    ranks = (power > np.maximum(threshold, 1e-11 * power.max(axis=1, keepdims=True))).sum(axis=1)
    ranks = np.minimum(ranks, min(MOST_LINES, rows - 1))
    for rank in np.unique(ranks[ranks > 0]):
        voxels = np.flatnonzero(ranks == rank)
        strongest = np.argsort(-power[voxels], axis=1)[:, :rank]
        sizes = np.sqrt(power[voxels[:, None], strongest], dtype=float)
        signal = advanced[voxels[:, None, None], strongest[:, :, None], strongest[:, None]]
        steps = np.linalg.eigvals(signal / (sizes[:, :, None] * sizes[:, None]))
        yield voxels, np.log(steps * np.exp(-1j * middle * stride) + 1e-30) / stride


def _amplitudes(spectrum: Array, poles: Array, wanted: Array, bins: Array, points: int) -> Array:
    """(g, lines) least squares over the band's `bins`; zero for lines that are not `wanted`."""
    shapes = ((1 - poles**points) * wanted)[..., None] / (
        1 + 1e-12 - poles[..., None] * np.exp(-2j * np.pi * bins / points)
    )
    normal = shapes.conj() @ shapes.mT
    normal += (1e-10 * normal + 1e-10) * np.eye(poles.shape[1])
    return np.linalg.solve(normal, shapes.conj() @ spectrum[..., None])[..., 0]


def _synthesise(amplitudes: Array, poles: Array, points: int) -> Array:
    """(g, points) sums of amplitude * pole ** n."""
    coarse, fine = _factors(poles, points)
    return ((amplitudes[..., None] * coarse).mT @ fine).reshape(len(poles), -1)[:, :points]


def powers(poles: Array, points: int) -> Array:
    """(..., points): pole ** n, in single precision."""
    # Tiny factors would give subnormal products, which are slow.
    coarse, fine = ((f * (abs(f) > 1e-9)).astype(np.complex64) for f in _factors(poles, points))
    return (coarse[..., None] * fine[..., None, :]).reshape(*poles.shape, -1)[..., :points]


def _factors(poles: Array, points: int) -> tuple[Array, Array]:
    """Coarse and fine powers, both (..., about the root of `points`), whose products give all."""
    block = int(np.sqrt(points)) + 1
    fine = np.repeat(poles[..., None], block, axis=-1)
    fine[..., 0] = 1
    fine = fine.cumprod(axis=-1)
    coarse = np.repeat((fine[..., -1] * poles)[..., None], block, axis=-1)
    coarse[..., 0] = 1
    return coarse.cumprod(axis=-1), fine
