"""From coils and repeats to one FID a voxel."""

import math

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.nifti_mrs import Acquisition
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import spans_metabolites
from napari_voxelwise.mrsi.fitting.band import turn

COIL = "DIM_COIL"
REPEATS = ("DIM_DYN", "DIM_MEAS", "DIM_PHASE_CYCLE")
DRIFTS = np.linspace(-0.3, 0.3, 201)  # ppm
COMPARED = 0.25  # seconds of each FID
METABOLITES = (1.8, 3.7)  # ppm
# Falls in chi squared. A repeat must resemble the others beyond chance, and a correction must
# make it resemble them more. Otherwise noise would be aligned with noise, and add up to a peak.
LEAST_LIKENESS, LEAST_GAIN = 40, 10


def combine(stored: Acquisition) -> Array:
    """(x, y, z, n): the repeats aligned and averaged, and then the coils combined."""
    data, axes = stored.data, stored.axes
    for axis, length in zip(axes, data.shape[4:], strict=True):
        if length > 1 and axis not in (COIL, *REPEATS):
            raise InputError(
                f"The data have {length} steps along {axis!s:.20}, which cannot be averaged. "
                "Only coils and repeats can be combined; save the step you want on its own."
            )
    grid, points = data.shape[:3], data.shape[3]
    coils = [4 + k for k, axis in enumerate(axes) if axis == COIL]
    repeats = [4 + k for k, axis in enumerate(axes) if axis != COIL]
    count = math.prod(data.shape[axis] for axis in coils)
    if data.size == math.prod(grid) * points:
        return data.reshape(*grid, points)
    data = data.transpose(0, 1, 2, *coils, *repeats, 3).reshape(math.prod(grid), count, -1, points)
    mean = _average_repeats(data, stored).reshape(*grid, count, points)
    if count == 1:
        return mean[..., 0, :]
    return _combine_coils(np.nan_to_num(mean.mT, posinf=0, neginf=0))


def _average_repeats(data: Array, stored: Acquisition) -> Array:
    """(voxel, coil, n) from (voxel, coil, repeat, n), at the median frequency of the repeats."""
    protocol = stored.centre, stored.dwell, stored.frequency
    if data.shape[2] == 1 or not (min(protocol[1:]) > 0 and spans_metabolites(*protocol)):
        return np.asarray(data.mean(axis=2))
    time_axis = np.arange(data.shape[3]) * stored.dwell * stored.frequency
    early = max(round(COMPARED / stored.dwell), 32)
    fids = np.nan_to_num(data[..., :early], posinf=0, neginf=0)
    fids = (fids / (abs(fids).max() or 1)).astype(np.complex64)
    found = _find_drifts(fids, time_axis[:early], stored.centre)
    found -= np.stack([np.median(found[0], axis=1), found[1, :, 0]])[..., None]
    mean = np.zeros((*data.shape[:2], data.shape[3]), np.complex64)
    for repeat in range(data.shape[2]):
        mean += data[:, :, repeat] * _correction(found[..., repeat], time_axis)
    return mean / data.shape[2]


def _find_drifts(fids: Array, time_axis: Array, centre: float) -> Array:
    """Each repeat's drift (ppm) and phase, (2, voxel, repeat), by spectral registration.

    Water leads, being strongest. But its phase also follows the suppression, so its corrections
    stand only if they do not weaken the metabolites, which then have the last word.
    """
    import scipy.fft

    # The taper confines water and lipid, so that the metabolites' band is free of them.
    taper = np.minimum(1.5 * np.sin(np.pi * time_axis / time_axis[-1]), 1).astype(np.float32) ** 2
    spectra = scipy.fft.fft(fids * taper)
    noise = np.median(abs(spectra) ** 2, axis=(0, 2, 3)) / (2 * np.log(2) * (taper**2).sum())
    scale = (1 / np.sqrt(np.maximum(noise, 1e-14))).astype(np.float32)[:, None, None]
    ppm = centre - np.fft.fftfreq(len(time_axis), time_axis[1])
    metabolites = scipy.fft.ifft(spectra * (scale * (np.digitize(ppm, METABOLITES) == 1)))
    none = np.zeros((2, len(fids), fids.shape[2]))
    by_water = _register(fids * scale, time_axis, none)
    plain, aligned = (
        np.sum(abs((metabolites * _correction(one, time_axis)).sum(axis=2)) ** 2) / fids.shape[2]
        for one in (none, by_water)
    )
    return _register(metabolites, time_axis, none if plain - aligned > 6 * plain**0.5 else by_water)


def _register(fids: Array, time_axis: Array, start: Array) -> Array:
    """Improve `start` (2, voxel, repeat) for `fids` (voxel, coil, repeat, t) of unit noise.

    Drift is measured from all voxels together, and then in each voxel that shows its own. Repeats
    are compared first with the strongest of them, and then with the sum of the others.
    """
    repeats, found = fids.shape[2], start.copy()
    waves = turn(2 * np.pi * np.outer(time_axis, DRIFTS))
    strongest = int((abs(fids) ** 2).sum(axis=(0, 1, 3)).argmax())
    decay = np.exp(-time_axis / time_axis[-1] * 2).astype(np.float32)
    for pooled in (True, False) if len(fids) > 1 else (True,):
        for share in 1, 1 - 1 / repeats:
            aligned = fids * _correction(found, time_axis)
            total = aligned.sum(axis=2, keepdims=True)
            others = (aligned[:, :, [strongest]] if share == 1 else total - aligned) * decay
            products = (others.conj() * aligned).sum(axis=1)
            power = (others.real**2 + others.imag**2).sum(axis=(1, 3))
            if pooled:
                products, power = (one.sum(axis=0, keepdims=True) for one in (products, power))
            overlaps = products @ waves / np.sqrt(power + 1e-20)[..., None]
            best = abs(overlaps).argmax(axis=2)
            peak = np.take_along_axis(overlaps, best[..., None], axis=2)[..., 0]
            gain = abs(peak) ** 2 - np.maximum(overlaps[..., len(DRIFTS) // 2].real, 0) ** 2
            clear = (abs(peak) ** 2 > LEAST_LIKENESS) & (gain > LEAST_GAIN)
            found += share * clear * np.array([DRIFTS[best], np.angle(peak)])
    return found


def _correction(found: Array, time_axis: Array) -> Array:
    """(voxel, 1, ..., t) factors that undo the drifts (ppm) and phases `found` (2, voxel, ...)."""
    drift, phase = found
    return turn(2 * np.pi * drift[..., None] * time_axis - phase[..., None])[:, None]


def _combine_coils(coils: Array) -> Array:
    """The weighted sum with the best SNR, given the coils' noise covariance.

    After whitening, the weights are the leading singular vector of each voxel's early signal. The
    result has the noise of a typical coil in every voxel.
    """
    points, count = coils.shape[3:]
    tails = coils[..., -points // 8 :, :].reshape(-1, count)
    tails = tails[:: 1 + len(tails) // 100_000].astype(complex)
    covariance = tails.T @ tails.conj()
    power = np.trace(covariance).real / count
    # Shrinkage, for few noise samples, dead coils, and tails that are zero.
    shrunk = covariance / (power or 1) + np.eye(count) * (1e-3 + count / len(tails))
    whitening = np.linalg.inv(np.linalg.cholesky(shrunk))
    combined = np.empty(coils.shape[:4], np.complex64)
    for row in np.ndindex(coils.shape[:2]):
        early = coils[row][:, : points // 4] @ whitening.T
        leading = np.linalg.eigh(early.mT @ early.conj())[1][..., -1]
        leading *= np.exp(-1j * np.angle(leading[:, :1]))
        combined[row] = (coils[row] @ (leading.conj() @ whitening)[..., None])[..., 0]
    return combined
