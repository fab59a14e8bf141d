"""The stretch of the spectrum that is fitted, and what its baseline may look like.

Time is measured in cycles per ppm (seconds times MHz), so that shifts and widths are in ppm at
any field. Signals are modelled on a coarse time grid that just resolves the band; a fixed matrix
takes them to exactly what the scanner's fine grid would have given.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case

MIDDLE, WIDTH = 2.8, 2.2  # ppm
LONGEST = 0.42  # seconds: later points hold noise alone
MOST_POINTS = 88
BASELINE_DECAY = 4.3  # of its power, as for lines 0.7 ppm wide
LIPID_SHARE = 1.2  # the power of lipid near 2.2 ppm over the smooth baseline's

Baseline = Literal["early points", "spline"]


@dataclass(frozen=True, eq=False)
class Band:
    """Coordinates (k,) in which the noise is white and the baseline's parts are independent."""

    time_axis: Array
    """(m,) the coarse time grid."""
    from_fid: Array
    """(points used, k): FIDs to coordinates."""
    from_model: Array
    """(m, k): signals on the coarse grid, rotating relative to `MIDDLE`, to coordinates."""
    baseline: Array
    """(k,) the baseline's variance at unit strength."""
    to_lipid: Array
    """(k, points used): the covariance of the coordinates with the FID of lipid near 2.2 ppm."""
    to_spectrum: Array
    """(k, 100): coordinates to the spectrum between 2.35 and 3.35 ppm."""

    def observe(self, fids: Array) -> Array:
        return fids[:, : len(self.from_fid)] @ self.from_fid


def weigh(
    residual: Array, variances: Array, most_white: float = np.inf
) -> tuple[Array, Array, Array]:
    """The likeliest account of `residual` (v, k) as an unwanted signal plus a white residual.

    The unwanted signal has `variances` (k,) times an unknown strength. Returns the inverse of the
    total variances (v, k), that strength (v,), and the white variance (v,), from 1 to
    `most_white`.
    """
    from napari_voxelwise.mrsi.fitting import kernels

    return kernels.weigh(residual, variances, most_white)


def band_of(case: Case, baseline: Baseline = "early points") -> Band:
    return _band(case.fids.shape[3], case.dwell, case.frequency, case.centre, baseline)


def turn(angle: Array) -> Array:
    """exp(i angle) in single precision, where numpy's sine and cosine are vectorised."""
    angle = angle.astype(np.float32, copy=False)
    result = np.empty(angle.shape, np.complex64)
    result.real, result.imag = np.cos(angle), np.sin(angle)
    return result


def lines(
    ppm: Array | float, width: Array | float, time_axis: Array, centre: float = MIDDLE
) -> Array:
    """(..., t) Lorentzian lines of unit amplitude."""
    rate = 2j * np.pi * (centre - np.asarray(ppm)) - np.pi * np.asarray(width)
    exponent = np.multiply.outer(rate, time_axis)
    # The floor keeps out subnormal numbers, which are slow.
    exponent.real = np.maximum(exponent.real, -30)
    return np.exp(exponent)


def baseline_power(time_axis: Array) -> Array:
    """The variance in time of a smooth baseline. A real one also has a part before time zero."""
    return np.exp(-BASELINE_DECAY * time_axis) + 0.1 * np.exp(
        -2 * BASELINE_DECAY * (time_axis[-1] + time_axis[1] - time_axis)
    )


@lru_cache(maxsize=8)
def _band(points: int, dwell: float, frequency: float, centre: float, baseline: Baseline) -> Band:
    step = dwell * frequency
    points = min(points, round(min(LONGEST * frequency, MOST_POINTS / WIDTH) / step))
    fine, duration = np.arange(points) * step, points * step
    count = min(max(round(WIDTH * duration), 8), points)
    time_axis = np.arange(count) * duration / count
    ppm = MIDDLE + (np.arange(count) - (count - 1) / 2) / duration
    if baseline != "early points":
        ppm = ppm[abs(ppm - MIDDLE) <= max(0.85, 4 / duration)]
    fourier = lines(ppm, 0, fine, centre).conj().T / np.sqrt(points)

    def spectra(positions: Array, widths: Array) -> Array:
        """`lines` on the fine grid times `fourier`, as geometric sums."""
        rate = (2j * np.pi * (ppm - positions[:, None]) - np.pi * widths[:, None]) * step
        return np.expm1(rate * points) / np.expm1(rate) / np.sqrt(points)

    examples = _grid(np.linspace(1.95, 3.5, 2 * count), [0.01, 0.08, 0.25])
    coarse, plain = (
        lines(*examples, time_axis),
        lines(ppm, 0, time_axis).conj().T * np.sqrt(points) / count,
    )
    correction = np.linalg.solve(
        coarse.conj().T @ coarse + 1e-6 * np.eye(count),
        coarse.conj().T @ (spectra(*examples) - coarse @ plain),
    )

    lipids = _grid(np.linspace(1.95, 2.36, 14), [0.12, 0.25])
    lipid = spectra(*lipids)
    scale = np.sqrt(LIPID_SHARE) / np.linalg.norm(lipid, 2)
    covariance = _smooth_covariance(baseline, ppm, duration) + scale**2 * lipid.T @ lipid.conj()
    variances, vectors = np.linalg.eigh(covariance)
    rotate = vectors.conj()
    to_lipid = scale**2 * (lipid @ rotate).conj().T @ lines(*lipids, fine, centre)
    to_spectrum = (spectra(np.linspace(2.35, 3.35, 100), np.full(100, 1e-9)) @ rotate).conj().T
    return Band(
        time_axis.astype(np.float32),
        (fourier @ rotate).astype(np.complex64),
        ((plain + correction) @ rotate).astype(np.complex64),
        np.maximum(variances, 0).astype(np.float32),
        to_lipid.astype(np.complex64),
        to_spectrum.astype(np.complex64),
    )


def _grid(positions: Array, widths: Sequence[float]) -> tuple[Array, Array]:
    """Every position at every width, as arguments for `lines`."""
    return np.tile(positions, len(widths)), np.repeat(widths, len(positions))


def _smooth_covariance(baseline: Baseline, ppm: Array, duration: float) -> Array:
    """(k, k) between the bins at `ppm`, with a largest eigenvalue near 1."""
    if baseline == "early points":
        time_axis = np.linspace(0, duration, 8 * len(ppm), endpoint=False)
        parts = lines(ppm, 0, time_axis).conj() * np.sqrt(baseline_power(time_axis))
    else:
        knots = np.arange(ppm[0] - 0.3, ppm[-1] + 0.45, 0.15)
        parts = np.hstack(
            [
                _cubic_spline((ppm[:, None] - knots) / 0.15) * 0.03,
                _cubic_spline((ppm[:, None] - knots) / 0.45),
            ]
        )
    return parts @ parts.conj().T / np.linalg.norm(parts, 2) ** 2


def _cubic_spline(distance: Array) -> Array:
    """The B-spline, at distances in knots from its centre."""
    return (np.maximum(2 - abs(distance), 0) ** 3 - 4 * np.maximum(1 - abs(distance), 0) ** 3) / 6
