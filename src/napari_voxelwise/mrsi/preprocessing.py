"""From raw FIDs to spectra that can be read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_voxelwise.geometry import Array, voxel_size
from napari_voxelwise.mrsi.case import Case, Spectra, Verdict
from napari_voxelwise.mrsi.fitting.band import band_of, baseline_power, turn
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.pipeline import (
    Fitted,
    Pipeline,
    for_batches,
    realign,
    voxel_runs,
)
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS, CalibratedBasis
from napari_voxelwise.mrsi.fitting.reference import referenced
from napari_voxelwise.mrsi.fitting.solver import PHASE, SHIFT
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

ITERATIONS = 3
PEAKS = (2.4, 3.3)  # ppm
BASELINE_LASTS = 4  # cycles per ppm
LEAST_BASELINE = 8  # a strength that noise seldom gives
# Falls in chi squared. Pure noise reaches the last two, by a template or by the fit that follows,
# in about 1 of 200 spectra.
WORTH_FITTING, ALIGNABLE, ALIGNABLE_BY_FIT = 12, 20, 30
NEIGHBOURS_SD, NEIGHBOURS_REACH = 1.0, 2  # voxels


def preprocess(
    case: Case,
    threads: int | None = None,
    progress: Progress = silent,
    basis: CalibratedBasis | None = None,
) -> Spectra:
    """Remove water and lipid, align, phase and correct the baseline of every voxel.

    Spectra that are neither prostate nor brain are matched to nothing: they are phased by their
    first points, and a water reference keeps its water. Voxels without data stay zero. `basis` is
    learned from the case unless given. The result does not depend on `threads`.
    """
    return preprocess_with_basis(case, threads, progress, basis)[0]


def preprocess_with_basis(
    case: Case, threads: int | None, progress: Progress, basis: CalibratedBasis | None = None
) -> tuple[Spectra, CalibratedBasis]:
    """`preprocess`, and the basis that it used."""
    message = "Preparing spectra"
    progress(0, message)
    ppm, count, points = ppm_axis(case), int(np.prod(case.shape)), case.fids.shape[3]
    values = np.zeros((count, len(ppm)), np.complex64)
    fids = values[:, :points]  # of unit noise and with `removed` taken out, until they are spectra
    noise, snr, shift, removed, phase = np.zeros((5, count), np.float32)
    weak = np.zeros(count, bool)
    whitened = np.zeros((count, len(band_of(case).baseline)), np.complex64)
    peaks = slice(*np.searchsorted(ppm, PEAKS) + np.array([0, 1]))

    def set_up() -> list[Pipeline]:
        learned = basis or calibrate(case)
        return [Pipeline(referenced(case, learned.reference), learned, FITTERS["time"])]

    def align(pipelines: Sequence[Pipeline], voxels: Array, cleaned: Cleaned) -> None:
        [pipeline], noise[voxels] = pipelines, cleaned.noise
        if (cause := pipeline.basis.cause) not in ("", "brain"):
            raw = case.flat_fids[voxels] / cleaned.noise[:, None]
            fids[voxels] = raw if cause == "water" else cleaned.fids
            phase[voxels] = np.angle(fids[voxels, :2].sum(axis=1))
            return
        data = pipeline.band.observe(cleaned.fids)
        match = pipeline.templates.match(data)
        whitened[voxels], promising = data * np.sqrt(match.weights), match.explained > WORTH_FITTING
        for group, iterations in (promising, ITERATIONS), (~promising, 0):
            if not (chosen := voxels[group]).size:
                continue
            fitted = pipeline.fit(cleaned.fids[group], match[group], iterations)
            fit = fitted.solution
            weak[chosen] = (match.explained[group] < ALIGNABLE) & (fit.explained < ALIGNABLE_BY_FIT)
            fids[chosen], removed[chosen] = without_baseline(pipeline, fitted), fitted.shift
            shift[chosen], phase[chosen] = (
                fitted.shift + fit.parameters[:, SHIFT],
                fit.parameters[:, PHASE],
            )
            # Taking a baseline out of plain noise would spare the template's marks alone.
            flat = weak[chosen] & (fit.strength < LEAST_BASELINE)
            fids[chosen[flat]] = fitted.fids[flat]

    def transform(voxels: Array) -> None:
        aligned = realign(fids[voxels], case, shift[voxels] - removed[voxels], phase[voxels])
        spectra = to_spectra(aligned)
        spectra *= turn(-pipeline.basis.phase_at(ppm))
        snr[voxels] = spectra[:, peaks].real.max(axis=1) / np.sqrt(points)
        spectra *= noise[voxels, None]
        values[voxels] = spectra

    usable = np.flatnonzero(case.data_mask())
    [pipeline] = for_batches(set_up, align, case, usable, threads, part(progress, 0, 0.85), message)
    with Pool(threads) as pool:
        if weak.any():
            _borrow(pipeline, whitened, weak, shift, phase, pool)
        shift[usable] += pipeline.basis.reference
        pool.map(transform, voxel_runs(case, usable), part(progress, 0.9, 1), message)
    wrapped = (phase + np.pi) % (2 * np.pi) - np.pi
    level = noise * np.float32(np.sqrt(points))
    spectra = Spectra(
        ppm,
        values.reshape(*case.shape, -1),
        case.frequency,
        noise=level.reshape(case.shape),
        snr=snr.reshape(case.shape),
        shift=shift.reshape(case.shape),
        phase=wrapped.reshape(case.shape),
        delay=pipeline.basis.delay / case.frequency,
        borrowed=weak.reshape(case.shape),
        verdict=Verdict(pipeline.basis.cause),
    )
    return spectra, pipeline.basis


def preprocess_voxel(case: Case, voxel: tuple[int, int, int], basis: CalibratedBasis) -> Spectra:
    """One voxel of `preprocess`, on a grid of its own. Neighbours are read only if it is weak."""
    for reach in 0, NEIGHBOURS_REACH:
        box = tuple(slice(max(index - reach, 0), index + reach + 1) for index in voxel)
        spectra = preprocess(replace(case, fids=case.fids[box], gland=None), 1, basis=basis)
        if not np.any(spectra.borrowed):
            break
    here = tuple(slice(min(index, reach), min(index, reach) + 1) for index in voxel)
    maps = "values", "noise", "snr", "shift", "phase", "borrowed"
    return replace(spectra, **{name: getattr(spectra, name)[here] for name in maps})


def _borrow(
    pipeline: Pipeline, whitened: Array, weak: Array, shift: Array, phase: Array, pool: Pool
) -> None:
    """Give the `weak` voxels the `shift` and `phase` of their neighbours; all are flattened.

    A template matched to noise moves its tallest spike onto a metabolite's mark. So it is matched
    to the sum of the neighbours' `whitened` data, without the voxel's own. Where even that is
    weak, the nearest aligned voxel decides, or else the case's typical shift.
    """
    from scipy.ndimage import correlate1d, distance_transform_edt

    case, spacing = pipeline.case, voxel_size(pipeline.case.affine)
    present = whitened.any(axis=1)
    sums, counts = whitened.view(np.float32).reshape(*case.shape, -1), present.reshape(case.shape)
    for axis, step in enumerate(spacing / spacing.min() / NEIGHBOURS_SD):
        kernel = np.exp(-((np.arange(-NEIGHBOURS_REACH, NEIGHBOURS_REACH + 1) * step) ** 2) / 2)
        sums = correlate1d(sums, kernel, axis, mode="constant")
        counts = correlate1d(counts * 1.0, kernel**2, axis, mode="constant")
    others = sums.view(np.complex64).reshape(whitened.shape) - whitened
    others /= np.sqrt(np.maximum(counts.reshape(-1, 1) - 1, 1e-3), dtype=np.float32)
    aligned = present & ~weak

    def match(voxels: Array) -> None:
        found = pipeline.templates.match(others[voxels])
        shift[voxels], phase[voxels] = found.shift, found.phase
        aligned[voxels] = found.explained >= ALIGNABLE

    pool.map(match, voxel_runs(case, np.flatnonzero(weak)))
    left = weak & ~aligned
    shift[left], phase[left] = pipeline.basis.typical_shift, 0
    if left.any() and aligned.any():
        indices = distance_transform_edt(~aligned.reshape(case.shape), spacing, False, True)
        nearest = np.ravel_multi_index(tuple(indices), case.shape).ravel()[left]
        shift[left], phase[left] = shift[nearest], phase[nearest]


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
    if pipeline.basis.cause != "brain":  # where 2.0 to 2.4 ppm holds glutamate, not lipid
        evidence = fit.residual * fit.weights * (fit.strength * fit.white_variance)[:, None]
        lipid = evidence @ pipeline.band.to_lipid
        fids[:, : lipid.shape[1]] -= lipid
    time_axis = case.times * case.frequency
    points = np.flatnonzero(np.minimum(time_axis, 2 * (time_axis[-1] - time_axis)) < BASELINE_LASTS)
    power = fit.strength[:, None] * baseline_power(time_axis)[points].astype(np.float32)
    residual = fids[:, points] - pipeline.components(fit.parameters, points).sum(axis=1)
    fids[:, points] -= residual * (power / (1 + power))
    return fids
