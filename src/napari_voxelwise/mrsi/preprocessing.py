"""From raw FIDs to spectra that can be read."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict
from napari_voxelwise.mrsi.fitting.band import baseline_power
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.pipeline import Fitted, Pipeline, for_batches, realign
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS
from napari_voxelwise.mrsi.fitting.solver import PHASE, SHIFT
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned
from napari_voxelwise.progress import Progress, silent

ITERATIONS = 3
PEAKS = (2.4, 3.3)  # ppm
BASELINE_LASTS = 4  # cycles per ppm


def preprocess(case: Case, threads: int | None = None, progress: Progress = silent) -> Spectra:
    """Remove water and lipid, align, phase and correct the baseline of every voxel.

    Voxels without data stay zero. The result does not depend on `threads`.
    """
    message = "Preparing spectra"
    progress(0, message)
    ppm, count = ppm_axis(case), int(np.prod(case.shape))
    values = np.zeros((count, len(ppm)), np.complex64)
    noise, snr, shift, phase = np.zeros((4, count), np.float32)
    peaks = slice(*np.searchsorted(ppm, PEAKS) + np.array([0, 1]))

    def set_up() -> Pipeline:
        return Pipeline(case, calibrate(case), FITTERS["time"])

    def work(pipeline: Pipeline, voxels: Array, cleaned: Cleaned) -> None:
        fids, level = cleaned.fids, cleaned.noise
        fitted = pipeline.fit(fids, ITERATIONS)
        fine_shift, phase[voxels] = fitted.solution.parameters[:, [SHIFT, PHASE]].T
        aligned = realign(without_baseline(pipeline, fitted), case, fine_shift, phase[voxels])
        spectra = to_spectra(aligned)
        shift[voxels] = fitted.shift + fine_shift
        snr[voxels] = spectra[:, peaks].real.max(axis=1) / np.sqrt(fids.shape[1])
        noise[voxels] = level * np.sqrt(fids.shape[1])
        values[voxels] = spectra * level[:, None]

    voxels = np.flatnonzero(case.data_mask())
    pipeline = for_batches(set_up, work, case, voxels, threads, progress, message)
    verdict = Verdict("brain" * pipeline.protocol.brain)
    wrapped = (phase + np.pi) % (2 * np.pi) - np.pi
    maps = (one.reshape(case.shape) for one in (noise, snr, shift, wrapped))
    return Spectra(ppm, values.reshape(*case.shape, -1), case.frequency, *maps, verdict=verdict)


def ppm_axis(case: Case) -> Array:
    """(2 n,) ascending."""
    points = case.fids.shape[3]
    return case.centre + np.arange(-points, points) / (2 * points * case.dwell * case.frequency)


def to_spectra(fids: Array) -> Array:
    """(..., 2 n) on `ppm_axis`: the Fourier sum, zero-filled, with the first point halved."""
    import scipy.fft

    # Alternating signs centre the spectrum, and the inverse transform makes ppm ascend.
    factors = np.resize(np.array([1, -1], np.float32), fids.shape[-1])
    factors[0] = 0.5
    return scipy.fft.ifft(fids * factors, 2 * len(factors), norm="forward")


def without_baseline(pipeline: Pipeline, fitted: Fitted) -> Array:
    """(v, n) FIDs less the broad signal that the metabolites' fit leaves over.

    It is the expected baseline given the residual, so a flat spectrum is left almost untouched
    and the peaks keep their own wings.
    """
    case, fit, fids = pipeline.case, fitted.solution, fitted.fids.copy()
    if not pipeline.protocol.brain:  # where 2.0 to 2.4 ppm holds glutamate, not lipid
        evidence = fit.residual * fit.weights * (fit.strength * fit.misfit)[:, None]
        lipid = evidence @ pipeline.band.to_lipid
        fids[:, : lipid.shape[1]] -= lipid
    clock = case.times * case.frequency
    points = np.flatnonzero(np.minimum(clock, 2 * (clock[-1] - clock)) < BASELINE_LASTS)
    power = fit.strength[:, None] * baseline_power(clock)[points].astype(np.float32)
    residual = fids[:, points] - pipeline.components(fit.parameters, points).sum(axis=1)
    fids[:, points] -= residual * (power / (1 + power))
    return fids
