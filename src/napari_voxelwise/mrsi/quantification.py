"""Metabolite amplitudes, their bounds and CC/C, with a reason for every rejection."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from napari_voxelwise import __version__
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi import preprocessing
from napari_voxelwise.mrsi.case import Case, Quantification, VoxelFit
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.pipeline import (
    Fitted,
    Pipeline,
    for_batches,
    realign,
    single_threaded_algebra,
)
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS, CalibratedBasis, Fitter
from napari_voxelwise.mrsi.fitting.solver import COUNT, PHASE, SHIFT, SpectralSolution, inner
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned, clean
from napari_voxelwise.mrsi.metabolites import CHOLINE, CITRATE, CREATINE, METABOLITES, POLYAMINES
from napari_voxelwise.progress import Progress, silent

# What a fit measured, how well, and whether to keep it.

LARGEST_BOUND = 0.3  # of the amplitude
WIDEST = 0.2  # ppm
DETECTED = 26  # a fall in chi squared that about 1 in 500 spectra of pure noise reaches
LEAST_CURVATURE = 0.3  # of the misfit, in the logarithm of the baseline's strength
MINOR = [POLYAMINES, CREATINE]  # often near zero, and no reason to reject a fit
MEASURES = (
    *METABOLITES,
    *(f"{name}_crb" for name in METABOLITES),
    "ratio_crb",
    "linewidth",
    "snr",
    "explained",
    "may_be_lipid",
)


def measure(pipeline: Pipeline, cleaned: Cleaned, fitted: Fitted) -> dict[str, Array]:
    """`MEASURES`, each (v,)."""
    model, case, fit, noise = pipeline.model, pipeline.case, fitted.solution, cleaned.noise
    amplitudes = fit.parameters[:, :COUNT]
    units = fit.jacobian[:, :COUNT]
    information = inner(units * fit.weights[:, None], units)
    resting = np.zeros(amplitudes.shape, bool)
    resting[:, MINOR] = amplitudes[:, MINOR] < 1e-3
    covariance = _covariance(pipeline, fit, resting)
    bounds = np.sqrt(abs(np.einsum("vkk->vk", covariance)))
    bounds[:, MINOR] *= _scatter_above_zero(amplitudes[:, MINOR] / (bounds[:, MINOR] + 1e-30))

    citrate = np.maximum(amplitudes[:, CITRATE], bounds[:, CITRATE])
    slopes = ~resting / citrate[:, None]
    slopes[:, CITRATE] *= -amplitudes[:, :CITRATE].sum(axis=1) / citrate
    ratio_bound = np.sqrt(abs(np.einsum("vi,vij,vj->v", slopes, covariance, slopes)))

    alone = amplitudes * np.sqrt(np.einsum("vkk->vk", information))
    totals = model.totals(fit.parameters)
    clearest = np.where(alone[:, CHOLINE] > alone[:, CITRATE], CHOLINE, CITRATE)
    lorentz, gauss = totals[np.arange(len(noise)), clearest, 2:].T
    lorentz = np.maximum(lorentz + np.take(pipeline.protocol.widths, clearest), 0)
    width = 0.5346 * lorentz + np.sqrt(0.2166 * lorentz**2 + gauss)  # Olivero and Longbothum
    signal = (amplitudes[:, None].astype(np.complex64) @ units)[:, 0]
    phase = np.exp(-1j * totals[:, :1, 0])
    height = abs((signal * phase @ pipeline.band.to_spectrum).real).max(axis=1)
    explained = np.einsum("vi,vij,vj->v", amplitudes, information, amplitudes)
    snr = height / np.sqrt(case.fids.shape[3])
    values = (
        *(amplitudes.T * noise),
        *(bounds.T * noise),
        ratio_bound,
        width * case.frequency,
        snr,
        explained,
        cleaned.may_be_lipid(fitted.shift + totals[:, CITRATE, 1], snr),
    )
    return dict(zip(MEASURES, values, strict=True))


def _covariance(pipeline: Pipeline, fit: SpectralSolution, resting: Array) -> Array:
    """(v, metabolite, metabolite): the noise, carried through the fit to the amplitudes.

    Without prior knowledge and baseline this is the inverse of the Fisher information. The
    baseline's strength is estimated from the same noise, and decides how much of a broad signal
    goes to the metabolites, so its logarithm counts as one more parameter. Amplitudes that are
    `resting` (v, metabolite) at zero take no part in the scatter of the others.
    """
    share = 1 - fit.weights * fit.misfit[:, None]  # the baseline's, of each coordinate's variance
    rows = np.concatenate([fit.jacobian, (share * fit.residual)[:, None]], axis=1)
    weighted = rows * fit.weights[:, None]
    curvature = inner(weighted, rows) + np.diag(np.append(pipeline.model.precision, 0))
    diagonal = np.einsum("vpp->vp", curvature)
    diagonal *= 1 + 1e-6
    # The strength scales a variance, which halves its curvature. The other parameters are kept
    # from explaining more than half of that, so that the matrix stays positive definite.
    coupled = curvature[:, :-1, -1:]
    explained = (coupled.mT @ np.linalg.solve(curvature[:, :-1, :-1], coupled))[:, 0, 0]
    diagonal[:, -1] = np.maximum(diagonal[:, -1] / 2 + LEAST_CURVATURE, 2 * explained)
    response = np.linalg.inv(curvature)[:, :COUNT]
    diagonal[:, :COUNT][resting] *= 1e8
    response = np.where(resting[..., None], response, np.linalg.inv(curvature)[:, :COUNT])
    return response @ inner(weighted, weighted) @ response.mT


def _scatter_above_zero(mean: Array) -> Array:
    """The standard deviation of max(x, 0), where x is normal with this `mean` and variance 1."""
    from scipy.special import ndtr

    mean = np.minimum(mean, 8)
    above, density = ndtr(mean), np.exp(-(mean**2) / 2) / np.sqrt(2 * np.pi)
    return np.sqrt((mean**2 + 1) * above + mean * density - (mean * above + density) ** 2)


def judge(measures: dict[str, Array], wanted: Array, frequency: float) -> dict[str, Array]:
    """The maps of a `Quantification`, from `MEASURES` that are NaN where nothing was fitted."""
    maps = dict(measures)
    explained = maps.pop("explained")
    choline_known = maps["choline_crb"] < LARGEST_BOUND * maps["choline"]
    citrate_known = maps["citrate_crb"] < LARGEST_BOUND * maps["citrate"]
    faults = {
        "outside the mask": ~wanted,
        "no data": np.isnan(explained),
        "no signal above the noise": explained < DETECTED,
        f"lines wider than {WIDEST} ppm": maps["linewidth"] > WIDEST * frequency,
        "lipid that resembles citrate": (maps.pop("may_be_lipid") > 0) & ~choline_known,
        "bounds above 30 % for both choline and citrate": ~choline_known & ~citrate_known,
    }
    reason = np.select(list(faults.values()), list(faults), "")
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


ITERATIONS = 7


def quantify(
    case: Case,
    method: str = "time",
    threads: int | None = None,
    progress: Progress = silent,
    mask: Array | None = None,
) -> Quantification:
    """Clean, align and fit every voxel, or the non-zero ones of `mask` (x, y, z).

    `method` is a key of `FITTERS`. A voxel's result depends on neither `mask` nor `threads`.
    """
    fitter = _fitter(method)
    if mask is not None and np.shape(mask) != case.shape:
        raise InputError(f"The mask's shape is {np.shape(mask)}, not the spectra's {case.shape}.")
    message = "Fitting spectra"
    progress(0, message)
    wanted = np.ones(case.shape, bool) if mask is None else np.asarray(mask) != 0
    measures = {name: np.full(wanted.size, np.nan) for name in MEASURES}

    def set_up() -> tuple[CalibratedBasis, Pipeline]:
        protocol = calibrate(case)
        return protocol, Pipeline(case, replace(protocol, brain=False), fitter)

    def work(shared: tuple[CalibratedBasis, Pipeline], voxels: Array, cleaned: Cleaned) -> None:
        _, pipeline = shared
        fitted = pipeline.fit(cleaned.fids, ITERATIONS)
        for name, values in measure(pipeline, cleaned, fitted).items():
            measures[name][voxels] = values

    voxels = np.flatnonzero(wanted & case.data_mask())
    protocol, _ = for_batches(set_up, work, case, voxels, threads, progress, message)
    maps = {name: values.reshape(case.shape) for name, values in measures.items()}
    record = {
        "method": method,
        "version": __version__,
        "protocol": json.loads(json.dumps(asdict(protocol))),
        "notes": _notes(case, protocol),
    }
    return Quantification(judge(maps, wanted, case.frequency), case.affine, record)


def fit_voxel(
    case: Case,
    voxel: tuple[int, int, int],
    method: str = "time",
    record: dict[str, Any] | None = None,
) -> VoxelFit:
    """The curves behind one voxel of `quantify`, aligned and phased as by `preprocess`.

    With the `record` of a `Quantification` of this case, the protocol is not learned again.
    """
    fitter, ppm = _fitter(method), preprocessing.ppm_axis(case)
    if not all(0 <= index < length for index, length in zip(voxel, case.shape, strict=True)):
        raise InputError(f"Voxel {tuple(voxel)} is outside the grid of {case.shape}.")
    curves = np.zeros((1 + len(METABOLITES), len(ppm)), np.complex64)
    if (fid := case.fids[tuple(voxel)]).any() and np.isfinite(fid).all():
        with single_threaded_algebra():
            protocol = CalibratedBasis(**record["protocol"]) if record else calibrate(case)
            curves = _curves(case, int(np.ravel_multi_index(voxel, case.shape)), protocol, fitter)
    return VoxelFit(ppm, curves[0], dict(zip(METABOLITES, curves[1:], strict=True)))


def _curves(case: Case, voxel: int, protocol: CalibratedBasis, fitter: Fitter) -> Array:
    """(1 + metabolite, m): the data, then the components."""
    cleaned = clean(case, np.array([voxel]))
    fids = cleaned.fids
    shown = Pipeline(case, protocol, FITTERS["time"]).fit(fids, preprocessing.ITERATIONS)
    pipeline = Pipeline(case, replace(protocol, brain=False), fitter)
    fitted = pipeline.fit(fids, ITERATIONS)
    components = pipeline.components(fitted.solution.parameters, np.arange(fids.shape[1]))[0]
    signals = np.concatenate([preprocessing.without_baseline(pipeline, fitted), components])
    shift, phase = shown.solution.parameters[:, [SHIFT, PHASE]].T
    aligned = realign(signals, case, shown.shift + shift - fitted.shift, phase)
    return preprocessing.to_spectra(aligned) * cleaned.noise


def _fitter(method: str) -> Fitter:
    if method not in FITTERS:
        raise InputError(f"There is no fitter called {method!r}. Choose {', '.join(FITTERS)}.")
    return FITTERS[method]


def _notes(case: Case, protocol: CalibratedBasis) -> list[str]:
    if protocol.brain:
        return ["These look like brain spectra, for which CC/C has no meaning."]
    if not protocol.as_stated:
        return [
            "Citrate's shape fits no PRESS sequence of the stated echo time. The shape that fits "
            "best was used, so all ratios may be off by a common factor."
        ]
    if case.echo_time is None:
        return [
            "The file gives no echo time. Citrate's shape was estimated from the spectra, so all "
            "ratios may be off by a common factor."
        ]
    return []
