"""The signal of a voxel or an ROI beside what each method made of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from napari_voxelwise import compiled
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, voxels_of
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.fitting import COMMON_KERNELS, fit, fit_curve
from napari_voxelwise.ivim.maps import (
    MOSTLY,
    Maps,
    flag_words,
    has_interval,
    named_apart,
    parameters_of,
)
from napari_voxelwise.ivim.models import Parameter
from napari_voxelwise.ivim.roi_fit import RoiEstimate, fit_roi
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.statistics import finite, plotted_range
from napari_voxelwise.progress import Progress, silent

MEAN_SIGNAL = "mean signal"
PREVIEW = "preview"
QUICK_FIT = "quick fit"
PREVIEW_METHODS = ("lsq-seg", "lsq-full", "adc")
PREVIEW_VOXELS = 20_000
# A method's mean curve is comparable with an ROI's mean signal only if it fitted nearly all of it.
COVERED = 0.95
CURVE_POINTS = 48


@dataclass(frozen=True, eq=False)
class Trace:
    """One fit's account of a decay. `method` is the fit's label.

    `values` are by parameter, in stored units: a voxel's estimates, or an ROI's medians. `limits`
    are the voxel's 95 % intervals, or the ROI's quartiles. `curve` is at `Decay.fine_b`, and
    `residual`, the signal minus the curve, at `Decay.b_values`; both may be missing. The
    parameters in `undetermined` are so in most of the voxels.
    """

    method: str
    values: dict[str, float]
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    curve: Array | None = None
    residual: Array | None = None
    undetermined: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Decay:
    """`signal` (n,) is the mean of `voxels` voxels. `samples` has their estimates by method."""

    voxels: int
    b_values: Array
    signal: Array
    fine_b: Array
    traces: list[Trace]
    samples: dict[str, dict[str, Array]]
    parameters: dict[str, Parameter]

    def histograms(self, parameter: str, bins: int = 30) -> tuple[Array, dict[str, Array]]:
        """Edges (bins + 1,), and by method the percentage of its voxels in each bin."""
        values = {
            method: sample[parameter]
            for method, sample in self.samples.items()
            if len(sample.get(parameter, ()))
        }
        low, high = plotted_range(list(values.values()))
        edges = np.linspace(max(low, 0), high, bins + 1)
        return edges, {
            method: 100 * np.histogram(some, edges)[0] / len(some)
            for method, some in values.items()
        }


def voxel_decay(series: Series, fits: Sequence[Maps], voxel: Sequence[int]) -> Decay:
    """The decay at an (x, y, z) index. It fits nothing, so it can follow the mouse."""
    where = tuple(np.array([index]) for index in voxel)
    return _decay(series, [maps.within(where) for maps in fits], series.signal[where], True)


def roi_decay(
    series: Series,
    fits: Sequence[Maps],
    mask: Array,
    preview: bool = False,
    progress: Progress = silent,
) -> Decay:
    """The mean decay of a mask that is not empty; its first trace is `fit_roi`'s.

    That is of the first fit's model, and has 95 % intervals as its limits.
    With `preview`, a mask that no fit covers yet gets a quick voxelwise fit of its own.
    """
    where = voxels_of(mask)
    signal = series.signal[where]
    within = [maps.within(where) for maps in fits]
    decay = _decay(series, within, signal, False)
    if preview and all(trace.curve is None for trace in decay.traces):
        _add_preview(decay, signal, progress)
    served = [maps.model for maps in fits if not models.MODELS[maps.model].lack(series.b_values)]
    with suppress(InputError):
        estimate = fit_roi(series, mask, next(iter(served), None), progress=progress)
        if estimate.voxels:
            decay.parameters.update(estimate.model.parameters | decay.parameters)
            decay.traces.insert(0, _estimate_trace(decay, estimate))
    return decay


def _estimate_trace(decay: Decay, estimate: RoiEstimate) -> Trace:
    return Trace(
        MEAN_SIGNAL,
        {name: estimate[name] for name in estimate.parameters},
        {name: estimate.interval(name) for name in estimate.parameters},
        list(estimate.remarks),
        estimate.predict(decay.fine_b),
        decay.signal - estimate.predict(decay.b_values),
        estimate.undetermined,
    )


def add_least_squares(decay: Decay, label: str, progress: Progress = silent) -> None:
    """Fit the decay itself and make that its first trace. `progress` hears only of compiling."""
    compiled.load(*COMMON_KERNELS, progress=progress)
    try:
        found = fit_curve(decay.signal, decay.b_values)
    except InputError:
        return
    values = {name: found[name] for name in models.IVIM.parameters if np.isfinite(found[name])}
    if values:
        model = models.IVIM if "f" in values else models.ADC
        decay.parameters.update(model.parameters | decay.parameters)
        terms = found["S0"], values["D"], values.get("f", 0), values.get("Dstar", 0)
        curve, fitted = (models.signal(b, *terms) for b in (decay.fine_b, decay.b_values))
        decay.traces.insert(0, Trace(label, values, {}, [], curve, decay.signal - fitted))


def _decay(series: Series, fits: Sequence[Maps], signal: Array, is_voxel: bool) -> Decay:
    # The perfusion term is over by a tenth of the range, so the points crowd at low b.
    fine_b = series.b_values.max() * np.linspace(0, 1, CURVE_POINTS) ** 2.5
    fits = [maps for maps in named_apart(fits) if maps.mask.any()]
    samples = {maps.label: {name: finite(maps[name]) for name in maps.parameters} for maps in fits}
    traces = []
    for maps in fits:
        values, limits = _numbers(maps, samples[maps.label], is_voxel)
        remarks, curve, residual = flag_words(maps), None, None
        if (share := maps.mask.mean()) < COVERED:
            remarks.insert(0, f"fitted in {100 * share:.0f} % of the ROI")
        elif values:
            known = np.flatnonzero(np.isfinite(maps["D"]))
            known = known[:: len(known) // PREVIEW_VOXELS + 1]
            both = np.concatenate([fine_b, series.b_values]).astype(np.float32)
            curve, fitted = np.split(_mean(maps.predict(both, known)), [len(fine_b)])
            residual = _mean(signal[known]) - fitted
        traces.append(
            Trace(maps.label, values, limits, remarks, curve, residual, _undetermined(maps))
        )
    return Decay(
        len(signal), series.b_values, _mean(signal), fine_b, traces, samples, parameters_of(fits)
    )


def _undetermined(maps: Maps) -> frozenset[str]:
    return frozenset(name for name in maps.parameters if maps.undetermined_share(name) > MOSTLY)


def _numbers(
    maps: Maps, sample: dict[str, Array], is_voxel: bool
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    values, limits = {}, {}
    for name, some in sample.items():
        if len(some) and is_voxel:
            values[name] = some.item()
            if has_interval(maps, name):
                limits[name] = maps[f"{name}_low"].item(), maps[f"{name}_high"].item()
        elif len(some):
            low, values[name], high = np.percentile(np.sort(some), [25, 50, 75]).tolist()
            limits[name] = low, high
    return values, limits


def _mean(signal: Array) -> Array:
    """Over the finite values of each volume; NaN for a volume with none."""
    known = np.isfinite(signal)
    counts = np.count_nonzero(known, axis=0)
    return np.where(known, signal, 0).sum(axis=0, dtype=float) / np.where(counts, counts, np.nan)


def _add_preview(decay: Decay, signal: Array, progress: Progress) -> None:
    sample = signal[:: len(signal) // PREVIEW_VOXELS + 1, None, None]
    column = Series(sample, decay.b_values, np.eye(4))
    for method in PREVIEW_METHODS:
        try:
            maps = fit(column, method, np.ones(column.shape), threads=1, progress=progress)
        except InputError:
            continue
        values = decay.samples[PREVIEW] = {name: finite(maps[name]) for name in maps.parameters}
        decay.parameters.update(parameters_of([maps]) | decay.parameters)
        remark = f"{maps.label} of the ROI as it is now; press Fit for maps"
        decay.traces.insert(0, Trace(PREVIEW, *_numbers(maps, values, False), [remark]))
        return
