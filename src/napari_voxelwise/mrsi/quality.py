"""What a fit measured, how well, and whether to keep it."""

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.cleaning import Cleaned
from napari_voxelwise.mrsi.metabolites import CHOLINE, CITRATE, CREATINE, METABOLITES, POLYAMINES
from napari_voxelwise.mrsi.pipeline import Fitted, Pipeline
from napari_voxelwise.mrsi.solver import COUNT, Solution, inner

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


def _covariance(pipeline: Pipeline, fit: Solution, resting: Array) -> Array:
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
