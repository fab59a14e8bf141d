"""From a series to maps, by any method."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import __version__, compiled
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.engine import curves as averaging
from napari_voxelwise.ivim.engine import least_squares, noise
from napari_voxelwise.ivim.engine.curves import BATCH, Curves, gather, grid_axes, grid_voxels
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.grids import SparseGrids
from napari_voxelwise.ivim.maps import (
    BY_PARAMETER,
    PARAMETER_FLAGS,
    Flag,
    Maps,
    model_record,
    parameter_bit,
)
from napari_voxelwise.ivim.methods.b_values import TooFewBValues, usable_volumes
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD, METHODS
from napari_voxelwise.ivim.models import ADC, IVIM, SignalModel, model_named
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

COMMON_KERNELS = (averaging.__name__, *least_squares.kernels(IVIM))
# A residual of this many noise SDs (RMS) is far above the noise.
POOR_FIT_SDS = 3


def fit(
    series: Series,
    method: str = DEFAULT_METHOD,
    mask: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    engine: str = "native",
    settings: Settings | None = None,
    progress: Progress = silent,
    model: str | None = None,
    cache: dict[str, Any] | None = None,
) -> Maps:
    """Fit the non-zero voxels of `mask` (x, y, z), or the body if there is none.

    `settings` is an instance of `METHODS[method].settings`. `model` is a key of `MODELS`: IVIM by
    default, and ADC for the method "adc". The same seed gives the same maps on any number of
    threads. Fits of one series are quicker if they share a `cache`, at first an empty dictionary.
    """
    chosen, signal_model = checked_method(method, model, engine, settings)
    settings = settings or chosen.settings()
    how = seed, threads, engine, progress, cache
    return fit_by(chosen, signal_model, settings, series, mask, *how)


def prepare(
    series: Series,
    method: str,
    model: str,
    settings: Settings,
    slice_index: int,
    cache: dict[str, Any],
    progress: Progress = silent,
    threads: int | None = None,
) -> None:
    """Put into `cache` what makes a `fit` within one acquired slice quick: the fit of its body."""
    if checked_method(method, model, settings=settings)[0].uses_cache:
        mask = np.zeros_like(series.body)
        here = (slice(None),) * series.slice_axis + (slice_index,)
        mask[here] = series.body[here]
        if mask.any():
            fit(series, method, mask, 0, threads, "native", settings, progress, model, cache)


def fit_by(
    method: Method,
    model: SignalModel,
    settings: Settings,
    series: Series,
    mask: ArrayLike | None,
    seed: int = 0,
    threads: int | None = None,
    engine: str = "native",
    progress: Progress = silent,
    cache: dict[str, Any] | None = None,
) -> Maps:
    """`fit`, with a method and a model that need not be listed."""
    if seed < 0:
        raise InputError(f"The seed must be zero or more, not {seed}.")
    volumes, notes = usable_volumes(series.b_values, model, method, settings)
    voxels = grid_voxels(series, series.body if mask is None else series.checked_mask(mask))
    compiled.load(*kernels_of(method, model), progress=progress)
    with Pool(threads) as pool:
        curves = gather(series, voxels, volumes, pool, part(progress, 0, 0.05))
        run = Run(series, volumes, engine, seed, pool, part(progress, 0.05, 0.95), model)
        if len(curves):
            sd = noise.noise_sd(curves, model)
            has_floor = model.noise_floor and settings.allow_for_floor
            floor = noise.floor_sd(curves, sd) if has_floor else 0.0
            run = replace(run, noise_sd=sd, floor_sd=floor)
            estimate = method.fit(curves, settings, replace(run, cache=cache))
        else:
            estimate = _no_estimate(method, model)
        run = replace(run, progress=part(progress, 0.95, 1))
        columns = _columns(estimate.curves or curves, estimate, run)
        if model is ADC:  # every fit of one exponential has IVIM's maps, though they are empty
            nothing = np.broadcast_to(np.nan, len(curves))
            columns |= {name: nothing for name in IVIM.parameters if name not in columns}
        if len(curves) < len(voxels):
            rows = np.searchsorted(voxels, curves.voxels)
            for name, values in columns.items():
                missing = Flag.NO_SIGNAL if name == "flags" else np.nan
                columns[name] = np.full(len(voxels), missing, np.float32)
                columns[name][rows] = values
        arrays = SparseGrids(columns, voxels, curves.shape, grid_axes(series))
        if len(voxels) > max(BATCH, math.prod(curves.shape) / 8):  # then waiting would save little
            pool.map(arrays.__getitem__, list(arrays))
    record = {
        "method": method.name,
        "engine": engine,
        "settings": asdict(settings),
        "seed": int(seed),
        **model_record(model),
        "b_values": series.b_values[volumes].tolist(),
        "mask": "body, found automatically" if mask is None else "given",
        "voxels": len(voxels),
        "notes": [*series.notes, *notes, *curves.notes, *estimate.notes],
        "diagnostics": estimate.diagnostics,
        "noise_sd": run.noise_sd * curves.scale,
        "noise_floor_sd": run.floor_sd * curves.scale,
        "version": __version__,
    }
    return Maps(arrays, series.affine, record)


def fit_curve(signal: ArrayLike, b_values: ArrayLike) -> dict[str, float]:
    """S0, D, f, Dstar, fDstar and rmse of one curve (n,): lsq-full, or adc if b-values are few."""
    series = Series(np.reshape(signal, (1, 1, 1, -1)), np.asarray(b_values), np.eye(4))
    try:
        maps = fit(series, "lsq-full", np.ones(series.shape), threads=1)
    except TooFewBValues:
        maps = fit(series, "adc", np.ones(series.shape), threads=1)
    return {name: maps[name].item() for name in (*IVIM.parameters, "S0", "rmse")}


def warm_up(progress: Progress = silent) -> None:
    """Compile or load every method's kernels for its default model, so that no such fit waits."""
    kernels = (kernels_of(each, model_named(each.default_model)) for each in METHODS.values())
    compiled.load(*motion.KERNELS, *(name for some in kernels for name in some), progress=progress)


def checked_method(
    name: str, model: str | None = None, engine: str = "native", settings: Settings | None = None
) -> tuple[Method, SignalModel]:
    """The method and the model of these names, if they go with each other and with the rest."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    method = METHODS[name]
    signal_model = model_named(method.default_model if model is None else model)
    if signal_model.name not in method.served:
        able = [each.name for each in METHODS.values() if signal_model.name in each.served]
        raise InputError(
            f"{name} fits only the {' or '.join(model_named(m).label for m in method.served)} "
            f"model. For {signal_model.name}, choose from {', '.join(able)}."
        )
    if engine not in method.engines:
        raise InputError(
            f"{name} runs on the {' or '.join(method.engines)} engine, not {engine!r}."
        )
    if settings is not None and type(settings) is not method.settings:
        raise InputError(f"The settings of {name} are made by ivim.METHODS[{name!r}].settings.")
    return method, signal_model


def kernels_of(method: Method, model: SignalModel) -> list[str]:
    own = [name.format(model=model.name) for name in method.kernels]
    return [averaging.__name__, *least_squares.kernels(model), *own]


def _no_estimate(method: Method, model: SignalModel) -> Estimate:
    nothing = np.empty((0, len(model.estimated)), np.float32)
    limit, flags = nothing if method.intervals else None, nothing > 0
    notes = ("No voxel has any signal.",)
    return Estimate(nothing, flags[:, 0], flags, flags, limit, limit, notes=notes)


def _columns(curves: Curves, estimate: Estimate, run: Run) -> dict[str, Array]:
    """Every map's values (n,). S0 is the amplitude that best fits each voxel's own data."""
    model = run.model
    s0, rmse, flags, by_parameter = (np.empty(len(curves), np.float32) for _ in range(4))

    def measure(batch: slice) -> None:
        some, values = curves.of(batch), estimate.values[batch]
        if estimate.amplitude is None or estimate.rss is None:
            found = Solver(some, model, run.floor_sd).evaluate(values)
            amplitude, rss = found.amplitude, found.rss
        else:
            amplitude, rss = estimate.amplitude[batch], estimate.rss[batch]
        residual = np.sqrt(some.with_repeats(rss) / np.maximum(some.images, 1))
        s0[batch], rmse[batch] = amplitude * curves.scale, residual * curves.scale
        # Many repeats would hide a curve that misses their means.
        worst = np.maximum(residual, np.sqrt(rss / len(curves.b_values)))
        marks = {
            Flag.POOR_FIT: worst > POOR_FIT_SDS * run.noise_sd,
            Flag.NOT_CONVERGED: ~estimate.converged[batch],
            Flag.AT_BOUND: estimate.at_bound[batch] | model.rising(values, curves.b_values[-1]),
            Flag.NOT_IDENTIFIABLE: estimate.undetermined[batch],
        }
        flags[batch], by_parameter[batch] = _flags(marks, model)

    run.pool.map(measure, run.pool.batches(len(curves), 4 * BATCH), run.progress, "Making the maps")
    columns = model.columns(estimate.values)
    columns |= {"S0": s0, "rmse": rmse, "flags": flags, BY_PARAMETER: by_parameter}
    if estimate.low is not None and estimate.high is not None:
        for name, low, high in zip(model.names, estimate.low.T, estimate.high.T, strict=True):
            columns |= {f"{name}_low": low, f"{name}_high": high}
    return columns | estimate.extra


def _flags(marks: dict[Flag, Array], model: SignalModel) -> tuple[Array, Array]:
    """The bits of both maps of flags. `marks` are (n,), or (n, p) for `PARAMETER_FLAGS`."""
    flags = sum(marks[flag] * np.uint8(flag) for flag in marks if flag not in PARAMETER_FLAGS)
    by_parameter = np.zeros_like(flags, np.uint32)
    for flag in PARAMETER_FLAGS:
        for name, column in zip(model.names, marks[flag].T, strict=True):
            # A derived parameter is no better known than its inputs.
            names = [name, *(each.parameter.name for each in model.derived if name in each.inputs)]
            bits = sum(parameter_bit(list(model.parameters), each, flag) for each in names)
            flags |= column * np.uint8(flag)
            by_parameter |= column * np.uint32(bits)
    return np.asarray(flags), by_parameter
