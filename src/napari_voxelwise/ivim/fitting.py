"""From a series to maps, by any method."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import __version__, compiled
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.engine import curves as averaging
from napari_voxelwise.ivim.engine import least_squares, noise
from napari_voxelwise.ivim.engine.curves import BATCH, Curves, gather, grid_axes
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.maps import BY_PARAMETER, Flag, Maps, model_record, parameter_bit
from napari_voxelwise.ivim.methods.b_values import TooFewBValues, usable_volumes
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD, METHODS
from napari_voxelwise.ivim.models import ADC, IVIM, SignalModel, model_named
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool, batches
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
) -> None:
    """Put into `cache` what a `fit` within one acquired slice needs, whatever its mask."""
    chosen, signal_model = checked_method(method, model, settings=settings)
    if chosen.prepare is not None:
        volumes, _ = usable_volumes(series.b_values, signal_model, chosen, settings)
        compiled.load(*kernels_of(chosen, signal_model), progress=progress)
        with Pool() as pool:
            run = Run(series, volumes, "native", 0, pool, progress, signal_model, cache=cache)
            chosen.prepare(np.array([slice_index]), run)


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
    inside = series.body if mask is None else series.checked_mask(mask)
    compiled.load(*kernels_of(method, model), progress=progress)
    with Pool(threads) as pool:
        curves = gather(series, inside, volumes, pool, part(progress, 0, 0.05))
        run = Run(series, volumes, engine, seed, pool, part(progress, 0.05, 0.95), model)
        run = run if cache is None else replace(run, cache=cache)
        if len(curves):
            sd = noise.noise_sd(curves, model)
            has_floor = model.noise_floor and settings.allow_for_floor
            floor = noise.floor_sd(curves, sd) if has_floor else 0.0
            run = replace(run, noise_sd=sd, floor_sd=floor)
            estimate = method.fit(curves, settings, run)
        else:
            estimate = _no_estimate(method, model)
        run = replace(run, progress=part(progress, 0.95, 1), cache={})
        columns = _columns(estimate.curves or curves, estimate, run)
        grids = pool.map(partial(as_map, curves=curves, series=series), list(columns.values()))
    arrays, voxels = dict(zip(columns, grids, strict=True)), int(np.count_nonzero(inside))
    if len(curves) < voxels:
        arrays["flags"][inside & np.isnan(arrays["flags"])] = Flag.NO_SIGNAL
    if model is ADC:  # every fit of one exponential has IVIM's maps, though they are empty
        empty = [name for name in IVIM.parameters if name not in arrays]
        arrays |= {name: np.full_like(arrays["D"], np.nan) for name in empty}
    record = {
        "method": method.name,
        "engine": engine,
        "settings": asdict(settings),
        "seed": int(seed),
        **model_record(model),
        "b_values": series.b_values[volumes].tolist(),
        "mask": "body, found automatically" if mask is None else "given",
        "voxels": voxels,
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
    s0, rmse, worst = np.empty((3, len(curves)), np.float32)

    def measure(batch: slice) -> None:
        some = curves.of(batch)
        if estimate.amplitude is None or estimate.rss is None:
            found = Solver(some, model, run.floor_sd).evaluate(estimate.values[batch])
            amplitude, rss = found.amplitude, found.rss
        else:
            amplitude, rss = estimate.amplitude[batch], estimate.rss[batch]
        images = np.einsum("nm->n", some.count).clip(1)
        s0[batch] = amplitude * curves.scale
        rmse[batch] = np.sqrt((rss + some.within_ss.sum(axis=1)) / images) * curves.scale
        # Many repeats would hide a curve that misses their means.
        worst[batch] = np.maximum(rmse[batch] / curves.scale, np.sqrt(rss / len(curves.b_values)))

    run.pool.map(measure, batches(len(curves), BATCH), run.progress, "Making the maps")
    columns = model.columns(estimate.values) | {"S0": s0, "rmse": rmse}
    if model.upturn:
        rising = model.rising(estimate.values, curves.b_values[-1])
        estimate = replace(estimate, at_bound=estimate.at_bound | rising)
    columns |= _flags(estimate, model, worst > POOR_FIT_SDS * run.noise_sd)
    if estimate.low is not None and estimate.high is not None:
        for name, low, high in zip(model.names, estimate.low.T, estimate.high.T, strict=True):
            columns |= {f"{name}_low": low, f"{name}_high": high}
    return columns | estimate.extra


def _flags(estimate: Estimate, model: SignalModel, poor_fit: Array) -> dict[str, Array]:
    flags = poor_fit * np.uint8(Flag.POOR_FIT) | ~estimate.converged * np.uint8(Flag.NOT_CONVERGED)
    by_parameter = np.zeros(len(flags), np.uint32)
    marks = {Flag.AT_BOUND: estimate.at_bound, Flag.NOT_IDENTIFIABLE: estimate.undetermined}
    for flag, marked in marks.items():
        for name, column in zip(model.names, marked.T, strict=True):
            # A derived parameter is no better known than its inputs.
            names = [name, *(each.parameter.name for each in model.derived if name in each.inputs)]
            bits = sum(parameter_bit(list(model.parameters), each, flag) for each in names)
            flags |= column * np.uint8(flag)
            by_parameter |= column * np.uint32(bits)
    return {"flags": flags, BY_PARAMETER: by_parameter}


def as_map(values: Array, curves: Curves, series: Series) -> Array:
    """The (x, y, z) map of one value for each curve, NaN elsewhere."""
    grid = np.full(curves.shape, np.nan, np.float32)
    grid.reshape(-1)[curves.voxels] = values
    return grid.transpose(np.argsort(grid_axes(series)))
