"""Noise, and the removal of water and lipid.

Hankel SVD takes out the strong lines. What it leaves, such as the flanks of a peak that is no
sum of a few Lorentzians, is then estimated from a dense set of lines. That second step weighs the
whole spectrum and allows for the metabolites, so the tails that reach under them come out right.
Once lipid and offset are known, water's strong lines are fitted again, together with its flanks.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.band import lines, weigh
from napari_voxelwise.mrsi.fitting.hsvd import MOST_LINES, powers, subtract_lines
from napari_voxelwise.mrsi.metabolites import PPM

WIDEST = 0.5  # ppm
# The variance of a strong line's amplitude over the square of their sum. It is small, so that
# large lines that cancel each other, whose tails are ill determined, are avoided.
LINE_POWER = 0.008
LINE_SD = 0.001  # ppm by which a line of 0.08 ppm may move or widen; broad ones are less sure
ROUNDS = 3
MOST_HIDDEN = 10
WRAPPED_POINTS = 5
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

    def signals(self, time_axis: Array, centre: float) -> Array:
        finest = max(0.7 / time_axis[-1], 0.005)
        signals = []
        for width, share in zip(self.widths, self.shares, strict=True):
            # Evenly spaced lines echo together after 1 / spacing, by when they must have died.
            count = round((self.high - self.low) / max(width / 2, finest)) + 1
            positions = np.linspace(self.low, self.high, count)
            sizes = share * np.exp(-(((positions - positions.mean()) / self.taper) ** 2))
            shapes = _unit(lines(positions, max(width, finest), time_axis, centre))
            signals.append(np.sqrt(sizes)[:, None] * shapes)
        return np.vstack(signals)


@dataclass(frozen=True)
class Offset:
    """A slow curve under the whole spectrum, which may bend sharply at its ends.

    Scanners' filters and a halved first point leave one, in proportion to the water. So does a
    first-order phase applied to the spectrum, which wraps the first points round to the FID's end.
    """

    power: float

    def signals(self, time_axis: Array, centre: float) -> Array:
        place = 2 * np.fft.fftfreq(len(time_axis))
        curves = np.polynomial.legendre.legvander(place, 3).T
        edges = [np.exp(-abs(place - end) / reach) for end in (-1, 1) for reach in ROLL_OFF]
        wrapped = np.eye(WRAPPED_POINTS, len(time_axis), len(time_axis) - WRAPPED_POINTS)
        return _unit(np.vstack([np.fft.ifft([*curves, *edges]), wrapped]))


def _unit(signals: Array) -> Array:
    return signals / np.linalg.norm(signals, axis=1, keepdims=True)


Signal = Lines | Offset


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
    heights = peak_heights(lipid, LIPID_PROBES, 0.1, case) / np.sqrt(fids.shape[1])
    return Cleaned(fids, noise * largest, LIPID_PROBES[heights.argmax(axis=1)], heights.max(axis=1))


def peak_heights(fids: Array, ppm: Array, width: float, case: Case) -> Array:
    """(v, k) magnitude spectra at `ppm` (k,), broadened by `width` ppm."""
    time_axis = case.times * case.frequency
    probes = lines(ppm, width, time_axis[time_axis < 1 / width], case.centre).conj().T
    return abs(fids[:, : len(probes)] @ probes.astype(np.complex64))


def _metabolite_levels(fids: Array, case: Case) -> Array:
    """(v,) indices into `METABOLITES`."""
    heights = peak_heights(fids, np.linspace(2, 3.4, 15), 0.1, case)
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
        prior_sds = np.sqrt(LINE_POWER * np.exp(-widths / 0.8)) * tops[group, None]
        data = rest[group].astype(complex)
        amplitudes, _ = _ridge(rows[:, :, 0], prior_sds, data, np.ones(data.shape))
        rate_sds = 2 * np.pi * step * LINE_SD * (widths / 0.1 + 0.2) ** 1.5
        prior_sds = np.stack([prior_sds, abs(amplitudes) * rate_sds], axis=2).reshape(
            len(found), -1
        )
        rows, weights = rows.reshape(len(found), 2 * count, -1), np.ones(data.shape)
        for _ in range(ROUNDS):
            amplitudes, left = _ridge(rows, prior_sds, data, weights)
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


def _ridge(rows: Array, prior_sds: Array, data: Array, weights: Array) -> tuple[Array, Array]:
    """Coefficients (v, p) of `rows` (v, p, k) with `prior_sds`, and what is left of `data`."""
    rows = rows * prior_sds[..., None]
    weighted = rows.conj() * weights[:, None]
    normal = weighted @ rows.mT
    normal += (1e-14 * normal + 1) * np.eye(rows.shape[1])
    scaled = np.linalg.solve(normal, weighted @ data[..., None])
    return scaled[..., 0] * prior_sds, data - (scaled.mT @ rows)[:, 0]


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
