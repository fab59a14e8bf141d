"""The expected value of an unwanted signal, given a FID that also holds wanted ones."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import lines, weigh
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.hankel import powers

WIDEST = 0.5  # ppm
# The variance of a strong line's amplitude over the square of their sum. It is small, so that
# large lines that cancel each other, whose tails are ill determined, are avoided.
LINE_POWER = 0.008
LINE_PLAY = 0.001  # ppm by which a line of 0.08 ppm may move or widen; broad ones are less sure
ROUNDS = 3
MOST_HIDDEN = 10
ROLL_OFF = (0.004, 0.02, 0.1)  # of half the sweep


@dataclass(frozen=True)
class Lines:
    """Any lines from `low` to `high` ppm with about these `widths`, as far as they are resolved.

    `power` is the variance of each, over the noise's. It is multiplied by each width's one of
    `shares`, and falls by a factor of e at `taper` ppm from the middle.
    """

    low: float
    high: float
    power: float
    widths: tuple[float, ...] = (0.12,)
    shares: tuple[float, ...] = (1,)
    taper: float = np.inf

    def signals(self, clock: Array, centre: float) -> Array:
        finest = max(0.7 / clock[-1], 0.005)
        signals = []
        for width, share in zip(self.widths, self.shares, strict=True):
            # Evenly spaced lines echo together after 1 / spacing, by when they must have died.
            count = round((self.high - self.low) / max(width / 2, finest)) + 1
            positions = np.linspace(self.low, self.high, count)
            sizes = share * np.exp(-(((positions - positions.mean()) / self.taper) ** 2))
            shapes = _unit(lines(positions, max(width, finest), clock, centre))
            signals.append(np.sqrt(sizes)[:, None] * shapes)
        return np.vstack(signals)


@dataclass(frozen=True)
class Offset:
    """A slow curve under the whole spectrum, which may bend sharply at its ends.

    Scanners' filters and a halved first point leave one, in proportion to the water.
    """

    power: float

    def signals(self, clock: Array, centre: float) -> Array:
        place = 2 * np.fft.fftfreq(len(clock))
        curves = np.polynomial.legendre.legvander(place, 3).T
        edges = [np.exp(-abs(place - end) / reach) for end in (-1, 1) for reach in ROLL_OFF]
        return _unit(np.fft.ifft([*curves, *edges]))


def _unit(signals: Array) -> Array:
    return signals / np.linalg.norm(signals, axis=1, keepdims=True)


Signal = Lines | Offset


def estimate(unwanted: Signal, others: tuple[Signal, ...], fids: Array, case: Case) -> Array:
    """(v, n) for `fids` (v, n) of unit noise.

    The power of `unwanted` is the least that is assumed; each voxel's own is estimated.
    """
    analyse, variances, synthesise = _matrices(
        unwanted, others, fids.shape[1], case.dwell * case.frequency, case.centre
    )
    coordinates = fids @ analyse
    return (coordinates * (1 - _weights(coordinates, variances))) @ synthesise


def estimate_with_lines(
    unwanted: Lines, others: tuple[Signal, ...], fids: Array, rates: Array, tops: Array, case: Case
) -> Array:
    """As `estimate`, for a signal that is mostly a few strong lines whose sum reaches `tops` (v,).

    `rates` (v, lines) are from `subtract_lines`. The lines' amplitudes, and small corrections to
    the rates, are fitted together with the dense set, which then need only hold what they miss.
    """
    points, step = fids.shape[1], case.dwell * case.frequency
    analyse, variances, synthesise = _matrices(unwanted, others, points, step, case.centre)
    ramp = np.arange(points, dtype=np.float32)
    with_slopes = np.hstack([analyse, ramp[:, None] * analyse])
    rest, result = fids @ analyse, np.zeros_like(fids)
    counts = np.isfinite(rates).sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        group = counts == count
        found = rates[group, :count]
        widths = np.clip(-found.real / (np.pi * step), 0, WIDEST)
        shapes = powers(np.exp(1j * found.imag - np.pi * step * widths), points)
        rows = (shapes.reshape(-1, points) @ with_slopes).reshape(len(found), count, 2, -1)
        spreads = np.sqrt(LINE_POWER * np.exp(-widths / 0.8)) * tops[group, None]
        data = rest[group].astype(complex)
        amplitudes, _ = _ridge(rows[:, :, 0], spreads, data, np.ones(data.shape))
        play = 2 * np.pi * step * LINE_PLAY * (widths / 0.1 + 0.2) ** 1.5
        spreads = np.stack([spreads, abs(amplitudes) * play], axis=2).reshape(len(found), -1)
        rows, weights = rows.reshape(len(found), 2 * count, -1), np.ones(data.shape)
        for _ in range(ROUNDS):
            amplitudes, left = _ridge(rows, spreads, data, weights)
            weights = _weights(left, variances)
        parts = amplitudes.reshape(-1, count, 2).mT.astype(np.complex64) @ shapes
        rest[group], result[group] = left, parts[:, 0] + ramp * parts[:, 1]
    return result + (rest * (1 - _weights(rest, variances))) @ synthesise


def _weights(coordinates: Array, variances: Array) -> Array:
    """(v, k) the share of each coordinate that is not the unwanted signal.

    Any small peak outside the model can be explained by huge lines that nearly cancel, and whose
    tails ruin the spectrum. So the strength is held to `MOST_HIDDEN` times the power that is seen.
    """
    seen = (coordinates.real**2 + coordinates.imag**2).sum(axis=1) / (2 * variances.sum())
    strength = np.minimum(weigh(coordinates, variances, most_white=1)[1], MOST_HIDDEN * seen)
    return 1 / (1 + strength[:, None] * variances)


def _ridge(rows: Array, spreads: Array, data: Array, weights: Array) -> tuple[Array, Array]:
    """Coefficients (v, p) of `rows` (v, p, k) with prior `spreads`, and what is left of `data`."""
    rows = rows * spreads[..., None]
    weighted = rows.conj() * weights[:, None]
    normal = weighted @ rows.mT
    normal += (1e-14 * normal + 1) * np.eye(rows.shape[1])
    scaled = np.linalg.solve(normal, weighted @ data[..., None])
    return scaled[..., 0] * spreads, data - (scaled.mT @ rows)[:, 0]


@lru_cache(maxsize=24)
def _matrices(
    unwanted: Signal, others: tuple[Signal, ...], points: int, step: float, centre: float
) -> tuple[Array, Array, Array]:
    """Independent coordinates of the unwanted signal, in which the others count as noise.

    Returns the matrix (n, k) from FIDs to them, their least variances (k,), and the matrix (k, n)
    back to FIDs.
    """

    def columns(signal: Signal) -> Array:
        return signal.signals(np.arange(points) * step, centre).T

    ours = columns(unwanted)
    theirs = np.hstack([np.sqrt(other.power) * columns(other) for other in others])
    gram = theirs.conj().T @ theirs + np.eye(theirs.shape[1])
    weighted = ours - theirs @ np.linalg.solve(gram, theirs.conj().T @ ours)
    variances, vectors = np.linalg.eigh(ours.conj().T @ weighted)
    kept = variances > 1e-10 * variances[-1]
    vectors = vectors[:, kept] / np.sqrt(variances[kept])
    return (
        (weighted @ vectors).conj().astype(np.complex64),
        (unwanted.power * variances[kept] / variances[-1]).astype(np.float32),
        (ours @ vectors).T.astype(np.complex64),
    )
