"""The expected value of an unwanted signal, given a FID that also holds wanted ones."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import lines, weigh
from napari_voxelwise.mrsi.case import Case


@dataclass(frozen=True)
class Lines:
    """Any lines from `low` to `high` ppm with about these `widths`, as far as they are resolved.

    `power` is the variance of each, over the noise's.
    """

    low: float
    high: float
    power: float
    widths: tuple[float, ...] = (0.12,)

    def signals(self, clock: Array, centre: float) -> Array:
        finest = max(0.7 / clock[-1], 0.005)
        signals = []
        for width in self.widths:
            # Evenly spaced lines echo together after 1 / spacing, by when they must have died.
            count = round((self.high - self.low) / max(width / 2, finest)) + 1
            positions = np.linspace(self.low, self.high, count)
            signals.append(lines(positions, max(width, finest), clock, centre))
        return np.vstack(signals)


@dataclass(frozen=True)
class Offset:
    """A slow curve under the whole spectrum.

    Scanners' filters and a halved first point leave one, in proportion to the water.
    """

    power: float

    def signals(self, clock: Array, centre: float) -> Array:
        curves = np.polynomial.legendre.legvander(2 * np.fft.fftfreq(len(clock)), 3)
        return np.fft.ifft(curves.T)


Signal = Lines | Offset


def estimate(unwanted: Signal, others: tuple[Signal, ...], fids: Array, case: Case) -> Array:
    """(v, n) for `fids` (v, n) of unit noise.

    The power of `unwanted` is the least that is assumed; each voxel's own is estimated.
    """
    analyse, variances, synthesise = _matrices(
        unwanted, others, fids.shape[1], case.dwell * case.frequency, case.centre
    )
    coordinates = fids @ analyse
    return (coordinates * (1 - weigh(coordinates, variances, most_white=1)[0])) @ synthesise


@lru_cache(maxsize=24)
def _matrices(
    unwanted: Signal, others: tuple[Signal, ...], points: int, step: float, centre: float
) -> tuple[Array, Array, Array]:
    """Independent coordinates of the unwanted signal, in which the others count as noise.

    Returns the matrix (n, k) from FIDs to them, their least variances (k,), and the matrix (k, n)
    back to FIDs.
    """

    def columns(signal: Signal) -> Array:
        signals = signal.signals(np.arange(points) * step, centre).T
        return signals / np.linalg.norm(signals, axis=0)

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
