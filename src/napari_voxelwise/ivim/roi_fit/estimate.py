"""From an ROI to its parameters, their intervals, and what to doubt about them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import compiled
from napari_voxelwise.geometry import Array, voxels_of
from napari_voxelwise.ivim.engine import curves
from napari_voxelwise.ivim.methods.b_values import model_volumes
from napari_voxelwise.ivim.models import ADC, IVIM, SignalModel, model_named
from napari_voxelwise.ivim.models.base import HIGH_B, JITTER
from napari_voxelwise.ivim.roi_fit.mean_curve import MeanCurve, mean_curve
from napari_voxelwise.ivim.roi_fit.posterior import Posterior, Sample
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, silent

LEVELS = (0.5, 0.025, 0.975)
SUFFIXES = ("", "_low", "_high")
# A parameter is undetermined if its interval is this share of the prior's, or if its upper bound
# would fit the data this share as well as its estimate does.
PRIOR_SHARE, OPEN_ENDED = 0.45, 0.15
# A fit is poor if its residual exceeds both so many noise SDs and this share of the signal.
POOR_SDS, POOR_SHARE = 3, 0.02
# A signal decays if it falls by so many standard errors and by this share.
DECAY_SDS, DECAY_SHARE = 2, 0.03
# The noise floor depends on how coils and averages were combined: it is known to this share.
FLOOR_ERROR = 0.25
# The floor is worth a remark where it makes up this share of the signal.
NOTABLE_FLOOR = 0.05


@dataclass(frozen=True, eq=False)
class RoiEstimate(Mapping[str, float]):
    """The posterior median of each of the model's parameters in stored units, and S0.

    D_low and D_high are the 95 % limits of D, and likewise for the others. A parameter that is
    `undetermined` owes its value mostly to the prior: show its limits alone. `poor_fit` says that
    the residual, `rmse`, is far above `noise_sd`; both are of the ROI's mean in one image, in
    signal units. `voxels` counts those with signal. `log_evidence` compares models that were
    fitted to the same volumes. All is NaN without signal.
    """

    numbers: dict[str, float]
    model: SignalModel = field(repr=False)
    undetermined: frozenset[str]
    remarks: tuple[str, ...]
    voxels: int = 0
    poor_fit: bool = False
    rmse: float = nan
    noise_sd: float = nan
    log_evidence: float = nan
    # The posterior's most probable curve, since medians that lie on a ridge need not fit.
    curve: tuple[float, ...] = field(default=(), repr=False)

    def __getitem__(self, name: str) -> float:
        return self.numbers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.model.parameters)

    def interval(self, name: str) -> tuple[float, float]:
        return self[f"{name}_low"], self[f"{name}_high"]

    def predict(self, b_values: ArrayLike) -> Array:
        """The fitted signal (n,), without the noise floor."""
        if not self.curve:
            return np.full(np.shape(b_values), nan)
        return self["S0"] * self.model.decay(b_values, self.curve)


def difference(first: Mapping[str, Any], second: Mapping[str, Any], name: str) -> tuple[Any, ...]:
    """The second estimate of a parameter minus an independent first, and its 95 % limits.

    Each limit joins the two half-widths that point its way, so skewed intervals stay skewed.
    """
    (below, above), (later_below, later_above) = (
        (each[name] - each[f"{name}_low"], each[f"{name}_high"] - each[name])
        for each in (first, second)
    )
    change = second[name] - first[name]
    return change, change - np.hypot(later_below, above), change + np.hypot(later_above, below)


def default_model(b_values: Array) -> SignalModel:
    """IVIM, or ADC where the b-values are too few."""
    return ADC if IVIM.lack(b_values) else IVIM


def fit_roi(
    series: Series,
    mask: ArrayLike,
    model: str | None = None,
    volumes: Array | None = None,
    progress: Progress = silent,
) -> RoiEstimate:
    """Estimate a model's parameters from the mean signal of the non-zero voxels of `mask`.

    The intervals include noise, what the images of one b-value differ by, and the residual.
    Without `model` it is `default_model`, and IVIM's other parameters are NaN if that is ADC.
    `volumes` (boolean) replaces the model's own choice of images. `progress` hears of compiling.
    """
    chosen = model_named(model) if model else default_model(series.b_values)
    if volumes is None:
        volumes, _ = model_volumes(series.b_values, chosen)
    where = voxels_of(series.checked_mask(mask))
    compiled.load(curves.__name__, progress=progress)
    names = (chosen if model else IVIM).parameters
    unknown = {name + suffix: nan for name in names for suffix in SUFFIXES} | {"S0": nan}
    curve = mean_curve(series, where, volumes)
    if curve is None or curve.signal.max() <= 0:
        return RoiEstimate(unknown, chosen, frozenset(names), ("The ROI has no signal.",))
    return _estimate(curve, chosen, unknown)


def _estimate(curve: MeanCurve, model: SignalModel, unknown: dict[str, float]) -> RoiEstimate:
    # At high b the floor would pass for kurtosis. Below that it is small and uncertain, and the
    # usual estimate leaves it in: there it only widens the interval.
    corrected = curve.b_values[-1] > HIGH_B * (1 + JITTER)
    signal, variance = curve.signal, curve.variance
    if corrected:
        signal = signal - curve.floor
        slope = (signal / curve.signal.clip(1e-30)).clip(0.2, 1)
        variance = variance / slope**2 + (FLOOR_ERROR * curve.floor) ** 2
    posterior = Posterior(model, curve.b_values, signal, variance, curve.dof, curve.count.max() > 1)
    sample = posterior.sample()
    response = sample.weights * posterior.response(sample.z, -curve.floor * (not corrected))
    numbers = dict(unknown)
    for name, values in model.columns(model.canonical(posterior.values(sample.z))).items():
        median, low, high = sample.quantiles(values, LEVELS).tolist()
        bias = (values - sample.weights @ values) @ response * (1 + 2 * FLOOR_ERROR)
        low = max(median - np.hypot(median - low, min(bias, 0)), min(low, median / 100))
        high = min(median + np.hypot(high - median, max(bias, 0)), model.parameters[name].high)
        limits = float(max(low, model.parameters[name].low)), float(high)
        numbers |= {name + s: x for s, x in zip(SUFFIXES, (median, *limits), strict=True)}

    best = sample.z[(posterior.log_likelihood(sample.z) - 0.5 * (sample.z**2).sum(axis=1)).argmax()]
    amplitude, values = posterior.amplitude(best), posterior.values(best)
    residual = signal - amplitude * model.decay(curve.b_values, values)
    spare = max(curve.count.sum() - len(values) - 1, 1)
    rmse = float(np.sqrt((curve.count @ residual**2 + curve.within_ss.sum()) / spare))
    poor_fit = bool(rmse > max(POOR_SDS * curve.noise_sd, POOR_SHARE * signal.max()))
    excess = (residual**2 / variance).sum() / max(len(signal) - len(values) - 1, 1)
    decays = _decays(curve, max(excess, 1))
    undetermined = _undetermined(posterior, sample, model) if decays else set(model.parameters)
    remarks = list(curve.notes)
    if not decays:
        remarks.append("The signal does not clearly fall with b. It may be noise or fat.")
    elif not corrected and curve.floor[-1] > NOTABLE_FLOOR * curve.signal[-1]:
        remarks.append("At the highest b the signal is near the noise floor, which lowers D.")
    if poor_fit:
        remarks.append(
            f"The residual is {rmse / curve.noise_sd:.0f} times the noise: there is motion, or the "
            "model does not hold. The intervals allow for that."
        )
    absent = {name for name in IVIM.parameters if name in unknown} - set(model.parameters)
    return RoiEstimate(
        numbers | {"S0": amplitude * curve.scale},
        model,
        frozenset(undetermined | absent),
        tuple(remarks),
        curve.voxels,
        poor_fit,
        rmse * curve.scale,
        curve.noise_sd * curve.scale,
        sample.log_evidence,
        tuple(values.tolist()),
    )


def _decays(curve: MeanCurve, excess: float) -> bool:
    """Whether a straight line through the signal falls with b, at `excess` times its variance."""
    b_values, weights = curve.b_values, 1 / (excess * curve.variance)
    mean = np.average(curve.signal, weights=weights)
    centred = b_values - np.average(b_values, weights=weights)
    information = weights @ centred**2
    slope = weights * centred @ curve.signal / information
    clear = -slope * np.sqrt(information) > DECAY_SDS
    return bool(clear and -slope * np.ptp(b_values) > DECAY_SHARE * mean)


def _undetermined(posterior: Posterior, sample: Sample, model: SignalModel) -> set[str]:
    prior_widths = np.ptp(posterior.prior_quantiles(np.array(LEVELS)[:, None]), axis=0)
    points, names = sample.resampled(64), set()
    for j, name in enumerate(model.names):
        if np.ptp(sample.quantiles(sample.z[:, j], LEVELS)) > PRIOR_SHARE * prior_widths[j]:
            names.add(name)
        elif posterior.logarithmic[j]:
            fastest = np.where(np.arange(len(prior_widths)) == j, posterior.high, points)
            loss = posterior.log_likelihood(fastest) - posterior.log_likelihood(points)
            if np.exp(loss.clip(max=0)).mean() > OPEN_ENDED:
                names.add(name)
    return names | {each.parameter.name for each in model.derived if names & set(each.inputs)}
