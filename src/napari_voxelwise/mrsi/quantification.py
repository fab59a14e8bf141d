"""Metabolite amplitudes, their bounds and CC/C, with a reason for every rejection."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_voxelwise import __version__
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi import preprocessing
from napari_voxelwise.mrsi.case import Case, Quantification, Verdict, VoxelFit
from napari_voxelwise.mrsi.fitting.band import turn
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.goodness import goodness_of
from napari_voxelwise.mrsi.fitting.pipeline import (
    Fitted,
    Pipeline,
    fit_each,
    for_batches,
    realign,
)
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS, CalibratedBasis, Fitter
from napari_voxelwise.mrsi.fitting.reference import NEAR, referenced
from napari_voxelwise.mrsi.fitting.solver import COUNT
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned, clean
from napari_voxelwise.mrsi.metabolites import CHOLINE, CITRATE, CREATINE, METABOLITES, POLYAMINES
from napari_voxelwise.parallel import single_threaded_algebra
from napari_voxelwise.progress import Progress, silent

ITERATIONS = 7
LARGEST_BOUND = 0.3  # of the amplitude
WIDEST = 0.2  # ppm
DETECTED = 26  # a fall in chi squared that about 1 in 500 spectra of pure noise reaches
MINOR = [POLYAMINES, CREATINE]  # often near zero, and no reason to reject a fit
MEASURES = (
    *METABOLITES,
    *(f"{name}_crb" for name in METABOLITES),
    "ratio_crb",
    "linewidth",
    "snr",
    "explained",
    "poor_fit",
    "hump",
    "may_be_lipid",
)


def quantify(
    case: Case,
    method: str = "time",
    threads: int | None = None,
    progress: Progress = silent,
    mask: Array | None = None,
) -> Quantification:
    """Clean, align and fit every voxel, or the non-zero ones of `mask` (x, y, z).

    `method` is a key of `FITTERS`. A voxel's result depends on neither `mask` nor `threads`.
    In a case that is not prostate, every voxel is rejected and the notes give the cause.
    """
    return quantify_each(case, [method], threads, progress, mask)[method]


def quantify_each(
    case: Case,
    methods: Sequence[str],
    threads: int | None = None,
    progress: Progress = silent,
    mask: Array | None = None,
    basis: CalibratedBasis | None = None,
) -> dict[str, Quantification]:
    """`quantify` by each of `methods`, with one cleaning. `basis` is learned unless given."""
    fitters = [_fitter(method) for method in methods]
    if mask is not None and np.shape(mask) != case.shape:
        raise InputError(f"The mask's shape is {np.shape(mask)}, not the spectra's {case.shape}.")
    message = "Fitting spectra"
    progress(0, message)
    wanted = np.ones(case.shape, bool) if mask is None else np.asarray(mask) != 0
    measures = np.full((len(fitters), len(MEASURES), wanted.size), np.nan)

    def set_up() -> list[Pipeline]:
        learned = basis or calibrate(case)
        moved = referenced(case, learned.reference)
        return [Pipeline(moved, learned, fitter) for fitter in fitters]

    def work(pipelines: Sequence[Pipeline], voxels: Array, cleaned: Cleaned) -> None:
        if not pipelines[0].basis.cause:
            fits = fit_each(pipelines, cleaned.fids, pipelines[0].match(cleaned.fids), ITERATIONS)
            for pipeline, rows, fitted in zip(pipelines, measures, fits, strict=True):
                rows[:, voxels] = _measure(pipeline, cleaned, fitted)

    voxels = np.flatnonzero(wanted & case.data_mask() & (not (basis and basis.cause)))
    learned = for_batches(set_up, work, case, voxels, threads, progress, message)[0].basis
    results = {}
    for method, rows in zip(methods, measures, strict=True):
        named = dict(zip(MEASURES, rows.reshape(-1, *case.shape), strict=True))
        record = {
            "method": method,
            "version": __version__,
            "protocol": json.loads(json.dumps(asdict(learned))),
            "notes": _notes(case, learned),
        }
        maps = _judge(named, wanted, case, Verdict(learned.cause))
        results[method] = Quantification(maps, case.affine, record)
    return results


def fit_voxel(
    case: Case,
    voxel: tuple[int, int, int],
    method: str = "time",
    record: dict[str, Any] | None = None,
) -> VoxelFit:
    """The curves behind one voxel of `quantify`, aligned and phased as by `preprocess`.

    With the `record` of a `Quantification` of this case, its protocol is not learned again.
    The components are zero in a case that is not prostate, and in a voxel of noise alone.
    """
    fitter, ppm = _fitter(method), preprocessing.ppm_axis(case)
    if not all(0 <= index < length for index, length in zip(voxel, case.shape, strict=True)):
        raise InputError(f"Voxel {tuple(voxel)} is outside the grid of {case.shape}.")
    curves = np.zeros((1 + len(METABOLITES), len(ppm)), np.complex64)
    if (fid := case.fids[tuple(voxel)]).any() and np.isfinite(fid).all():
        with single_threaded_algebra():
            basis = CalibratedBasis.from_record(record["protocol"]) if record else calibrate(case)
            found = _curves(case, voxel, basis, fitter)
        curves[: len(found)] = found
    return VoxelFit(ppm, curves[0], dict(zip(METABOLITES, curves[1:], strict=True)))


def _curves(
    case: Case, voxel: tuple[int, int, int], basis: CalibratedBasis, fitter: Fitter
) -> Array:
    """(1 + metabolite, m): the data, then the components if there are any."""
    shown = preprocessing.preprocess_voxel(case, voxel, basis)
    pipeline = Pipeline(referenced(case, basis.reference), basis, fitter)
    cleaned = clean(pipeline.case, np.array([np.ravel_multi_index(voxel, case.shape)]))
    fitted = pipeline.fit(cleaned.fids, pipeline.match(cleaned.fids), ITERATIONS)
    if basis.cause or fitted.solution.explained < DETECTED:
        return shown.values[0, 0]
    components = pipeline.components(fitted.solution.parameters, np.arange(case.fids.shape[3]))[0]
    signals = np.concatenate([preprocessing.without_baseline(pipeline, fitted), components])
    aligned = realign(signals, case, shown.shift[0, 0] - fitted.shift, shown.phase[0, 0])
    return preprocessing.to_spectra(aligned) * turn(-basis.phase_at(shown.ppm)) * cleaned.noise


def _fitter(method: str) -> Fitter:
    if method not in FITTERS:
        raise InputError(f"There is no fitter called {method!r}. Choose {', '.join(FITTERS)}.")
    return FITTERS[method]


def _notes(case: Case, basis: CalibratedBasis) -> list[str]:
    if basis.cause:
        return [Verdict(basis.cause).describe()]
    notes = []
    uncertain = "so the scale is uncertain: all ratios may be off by a common factor."
    if basis.assumed:
        notes.append(f"Citrate is too weak to show its shape. PRESS was assumed, {uncertain}")
    elif case.echo_time is None:
        notes.append(
            f"The file gives no echo time. Citrate's shape was learned from the data, {uncertain}"
        )
    elif not basis.as_stated:
        notes.append(
            "Citrate's shape fits no PRESS sequence of the stated echo time, as is usual for "
            f"semi-LASER and MLEV. It was learned from the data, {uncertain}"
        )
    if abs(error := basis.reference + basis.typical_shift) > NEAR:
        notes.append(
            f"The file's frequency reference is off by {error:+.2f} ppm, and was corrected."
        )
    return notes


def _measure(pipeline: Pipeline, cleaned: Cleaned, fitted: Fitted) -> list[Array]:
    """`MEASURES`, each (v,)."""
    model, case, fit, noise = pipeline.model, pipeline.case, fitted.solution, cleaned.noise
    amplitudes = fit.parameters[:, :COUNT]
    resting = np.zeros(amplitudes.shape, bool)
    resting[:, MINOR] = amplitudes[:, MINOR] < 1e-3
    covariance = fit.covariance(model, resting)
    bounds = np.sqrt(abs(np.einsum("vkk->vk", covariance)))
    bounds[:, MINOR] *= _sd_above_zero(amplitudes[:, MINOR] / (bounds[:, MINOR] + 1e-30))

    citrate = np.maximum(amplitudes[:, CITRATE], bounds[:, CITRATE])
    slopes = ~resting / citrate[:, None]
    slopes[:, CITRATE] *= -amplitudes[:, :CITRATE].sum(axis=1) / citrate
    ratio_bound = np.sqrt(abs(np.einsum("vi,vij,vj->v", slopes, covariance, slopes)))

    alone = amplitudes * np.sqrt(abs(fit.units) ** 2 @ fit.weights[..., None])[..., 0]
    totals = model.totals(fit.parameters)
    clearest = np.where(alone[:, CHOLINE] > alone[:, CITRATE], CHOLINE, CITRATE)
    goodness = goodness_of(pipeline, fit)
    width = goodness.widths[np.arange(len(noise)), clearest]
    phase = turn(-totals[:, :1, 0])
    height = abs((fit.signal * phase @ pipeline.band.to_spectrum).real).max(axis=1)
    snr = height / np.sqrt(case.fids.shape[3])
    return [
        *(amplitudes.T * noise),
        *(bounds.T * noise),
        ratio_bound,
        width * case.frequency,
        snr,
        goodness.explained,
        goodness.unexplained > goodness.explained,
        goodness.hump,
        cleaned.may_be_lipid(fitted.shift + totals[:, CITRATE, 1], snr),
    ]


def _sd_above_zero(mean: Array) -> Array:
    """The standard deviation of max(x, 0), where x is normal with this `mean` and variance 1."""
    from scipy.special import ndtr

    mean = np.minimum(mean, 8)
    above, density = ndtr(mean), np.exp(-(mean**2) / 2) / np.sqrt(2 * np.pi)
    return np.sqrt((mean**2 + 1) * above + mean * density - (mean * above + density) ** 2)


def _judge(
    measures: dict[str, Array], wanted: Array, case: Case, verdict: Verdict
) -> dict[str, Array]:
    """The maps of a `Quantification`, from `MEASURES` that are NaN where nothing was fitted."""
    maps = dict(measures)
    explained = maps.pop("explained")
    choline_known = maps["choline_crb"] < LARGEST_BOUND * maps["choline"]
    citrate_known = maps["citrate_crb"] < LARGEST_BOUND * maps["citrate"]
    faults = {
        "outside the mask": ~wanted,
        "no data": np.isnan(explained),
        "no signal above the noise": explained < DETECTED,
        f"lines wider than {WIDEST} ppm": maps["linewidth"] > WIDEST * case.frequency,
        "lipid that resembles citrate": (maps.pop("may_be_lipid") > 0) & ~choline_known,
        "a hump in place of citrate": (maps.pop("hump") > 0) & citrate_known,
        "more signal unexplained than fitted": maps.pop("poor_fit") > 0,
        "bounds above 30 % for both choline and citrate": ~choline_known & ~citrate_known,
    }
    reason = np.select(list(faults.values()), list(faults), "")
    if not verdict.prostate:
        reason = np.where(wanted & case.data_mask(), verdict.reason, reason)
    rejected = reason != ""
    # Citrate that is lost in the noise may still be two bounds high. That allowance shrinks to
    # nothing as citrate becomes well determined, so that the ratio has no jump.
    citrate, bound = maps["citrate"], maps["citrate_crb"]
    allowance = 2 * np.maximum(bound - LARGEST_BOUND * citrate, 0)
    numerator = sum(maps[name] for name in METABOLITES[:CITRATE])
    return maps | {
        "ratio": numerator / np.where(rejected, np.nan, citrate + allowance),
        "ratio_crb": np.where(rejected, np.nan, maps["ratio_crb"]),
        "lower_bound": ~rejected & (allowance > 0),
        "rejected": rejected,
        "reason": reason,
    }
