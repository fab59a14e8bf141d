"""From a series to maps, by any method."""

from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import __version__, compiled
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import curves as averaging
from napari_voxelwise.ivim.engine import least_squares
from napari_voxelwise.ivim.engine.curves import BATCH, Curves, gather, grid_axes
from napari_voxelwise.ivim.engine.least_squares import Solver
from napari_voxelwise.ivim.maps import Flag, Maps
from napari_voxelwise.ivim.methods.b_values import TooFewBValues, usable_volumes
from napari_voxelwise.ivim.methods.base import Estimate, Method, Run, Settings
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD, METHODS
from napari_voxelwise.ivim.models import CONVENTION, PARAMETERS
from napari_voxelwise.ivim.series import Series, body_mask
from napari_voxelwise.parallel import Pool, batches
from napari_voxelwise.progress import Progress, part, silent

COMMON_KERNELS = (averaging.__name__, least_squares.__name__)
ESTIMATED = ("D", "f", "Dstar")
UNITS = {name: parameter.unit for name, parameter in PARAMETERS.items()} | dict.fromkeys(
    ["S0", "rmse"], "signal"
)


def fit(
    series: Series,
    method: str = DEFAULT_METHOD,
    mask: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    engine: str = "native",
    settings: Settings | None = None,
    progress: Progress = silent,
) -> Maps:
    """Fit the non-zero voxels of `mask` (x, y, z), or the body if there is none.

    `settings` is an instance of `METHODS[method].settings`. The same seed gives the same maps on
    any number of threads.
    """
    chosen = _checked_method(method, engine, settings)
    settings = settings or chosen.settings()
    if seed < 0:
        raise InputError(f"The seed must be zero or more, not {seed}.")
    volumes, notes = usable_volumes(series.b_values, chosen, settings)
    inside = body_mask(series) if mask is None else _checked_mask(mask, series)
    compiled.load(*COMMON_KERNELS, *chosen.kernels, progress=progress)
    with Pool(threads) as pool:
        curves = gather(series, inside, volumes, pool, part(progress, 0, 0.05))
        if len(curves):
            run = Run(series, volumes, engine, seed, pool, part(progress, 0.05, 0.95))
            estimate = chosen.fit(curves, settings, run)
        else:
            nothing = np.empty((0, 3), np.float32)
            limit = nothing if chosen.intervals else None
            estimate = Estimate(
                nothing, np.empty(0), limit, limit, notes=("No voxel has any signal.",)
            )
        columns = _columns(
            estimate.curves or curves, estimate, chosen, pool, part(progress, 0.95, 1)
        )
    arrays = {name: _as_map(values, curves, series) for name, values in columns.items()}
    arrays["flags"][inside & np.isnan(arrays["flags"])] = Flag.NO_SIGNAL
    record = {
        "method": method,
        "engine": engine,
        "settings": asdict(settings),
        "seed": int(seed),
        "parameters": list(chosen.parameters),
        "b_values": series.b_values[volumes].tolist(),
        "mask": "body, found automatically" if mask is None else "given",
        "voxels": int(np.count_nonzero(inside)),
        "notes": [*series.notes, *notes, *estimate.notes],
        "diagnostics": estimate.diagnostics,
        "units": UNITS,
        "convention": CONVENTION,
        "flags": {str(flag.name).lower(): flag.value for flag in Flag},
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
    return {name: maps[name].item() for name in UNITS}


def warm_up(progress: Progress = silent) -> None:
    """Compile or load every method's kernels, so that no later fit waits for them."""
    kernels = dict.fromkeys(name for method in METHODS.values() for name in method.kernels)
    compiled.load(*COMMON_KERNELS, *kernels, progress=progress)


def _checked_method(name: str, engine: str, settings: Settings | None) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    method = METHODS[name]
    if engine not in method.engines:
        raise InputError(
            f"{name} runs on the {' or '.join(method.engines)} engine, not {engine!r}."
        )
    if settings is not None and type(settings) is not method.settings:
        raise InputError(f"The settings of {name} are made by ivim.METHODS[{name!r}].settings.")
    return method


def _checked_mask(mask: ArrayLike, series: Series) -> Array:
    mask = np.asarray(mask)
    if mask.shape != series.shape:
        raise InputError(f"The mask has shape {mask.shape}, but the series has {series.shape}.")
    inside = mask if mask.dtype == bool else np.nan_to_num(mask) != 0
    if not inside.any():
        raise InputError("The ROI is empty: there is no voxel to fit.")
    return inside


def _columns(
    curves: Curves, estimate: Estimate, method: Method, pool: Pool, progress: Progress
) -> dict[str, Array]:
    """Every map's values (n,). S0 is the amplitude that best fits each voxel's own data."""
    s0, rmse = np.empty((2, len(curves)), np.float32)

    def measure(batch: slice) -> None:
        some = curves.of(batch)
        found = Solver(some).evaluate(estimate.values[batch])
        squares = found.squares + some.scatter.sum(axis=1)
        s0[batch] = found.amplitude * curves.scale
        rmse[batch] = np.sqrt(squares / np.einsum("nm->n", some.count).clip(1)) * curves.scale

    pool.map(measure, batches(len(curves), BATCH), progress, "Making the maps")
    d, f, d_star = estimate.values.T
    if "f" not in method.parameters:
        f = d_star = np.full_like(d, np.nan)
    columns = {"D": d, "f": f, "Dstar": d_star, "fDstar": f * d_star, "S0": s0, "rmse": rmse}
    columns["flags"] = estimate.flags
    if estimate.low is not None and estimate.high is not None:
        for name, low, high in zip(ESTIMATED, estimate.low.T, estimate.high.T, strict=True):
            columns |= {f"{name}_low": low, f"{name}_high": high}
    return columns | estimate.extra


def _as_map(values: Array, curves: Curves, series: Series) -> Array:
    grid = np.full(curves.shape, np.nan, np.float32)
    grid.reshape(-1)[curves.voxels] = values
    return grid.transpose(np.argsort(grid_axes(series)))
