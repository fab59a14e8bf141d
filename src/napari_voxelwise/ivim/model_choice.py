"""Which signal model the data support: for an ROI, and as a map.

Every model is fitted to the same mean curve, and scored by an information criterion. Averaging
removes noise, but not an error that all voxels of an image share, as motion causes. Against the
noise alone, any extra parameter that absorbs such an error would win. So the curve's variance has
a second term, in proportion to the signal, whose unknown size is integrated out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import compiled
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import curves as averaging
from napari_voxelwise.ivim.engine import least_squares, noise
from napari_voxelwise.ivim.engine.curves import Curves, gather, grid_axes
from napari_voxelwise.ivim.grids import SparseGrids
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.methods.b_values import model_volumes, supported_models
from napari_voxelwise.ivim.models import SignalModel, model_named
from napari_voxelwise.ivim.models.base import rician_mean
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

# The SDs that the shared error may have, as fractions of the signal, and their prior probabilities.
SHARED_ERRORS = {0: 0.6, 0.004: 0.1, 0.01: 0.1, 0.025: 0.1, 0.06: 0.1}
# The first image is often displaced from all the others, which would pass for very fast perfusion.
FIRST_IMAGE = 2.5
# By what fraction a parameter is expected to change the signal. It sets the cost of a parameter.
EFFECT = 0.035
# From this probability on, the data tell the best model from the others.
CLEAR = 0.9
# Each voxel of the map is judged on the mean of a square of this side, in the acquired plane.
WINDOW = 5


@dataclass(frozen=True)
class ModelChoice:
    """Each model's probability by name, given the ROI's `voxels` with signal, if any."""

    probabilities: dict[str, float]
    voxels: int

    @property
    def best(self) -> str | None:
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)

    @property
    def clear(self) -> bool:
        return max(self.probabilities.values(), default=0) >= CLEAR


@dataclass(frozen=True, eq=False)
class ChoiceMap:
    """`best` (x, y, z) numbers `models` from 1, and `probability` is that model's; NaN outside."""

    models: tuple[str, ...]
    best: Array = field(repr=False)
    probability: Array = field(repr=False)


def choose_model(
    series: Series,
    mask: ArrayLike,
    models: Sequence[str] | None = None,
    progress: Progress = silent,
) -> ModelChoice:
    """Among the `models` named, or all that the b-values support, for an (x, y, z) `mask`."""
    candidates = _candidates(series, models, progress)
    with Pool(1) as pool:
        curves = _gather(series, series.checked_mask(mask), candidates, pool)
    if not len(curves):
        return ModelChoice({}, 0)
    mean = replace(curves.pooled(), count=curves.count.sum(axis=0, keepdims=True))
    (found,) = _probabilities(mean, candidates, *_noise(curves, candidates)).tolist()
    return ModelChoice({m.name: p for m, p in zip(candidates, found, strict=True)}, len(curves))


def choice_map(
    series: Series,
    mask: ArrayLike | None = None,
    models: Sequence[str] | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> ChoiceMap:
    """`choose_model` for the surroundings of each voxel of `mask`, or of the body."""
    candidates = _candidates(series, models, progress)
    inside = series.body if mask is None else series.checked_mask(mask)
    with Pool(threads) as pool:
        curves = _gather(series, inside, candidates, pool)
        found = np.empty((len(curves), len(candidates)), np.float32)
        sds = _noise(curves, candidates) if len(curves) else (0, 0)

        def judge(voxels: slice) -> None:
            found[voxels] = _probabilities(_local_means(curves.of(voxels)), candidates, *sds)

        edges = [*np.unique(curves.positions[0], return_index=True)[1], len(curves)]
        slices = list(map(slice, edges[:-1], edges[1:]))
        pool.map(judge, slices, part(progress, 0.05, 1), "Comparing the models")
    columns = {"best": found.argmax(1) + 1, "probability": found.max(1)}
    maps = SparseGrids(columns, curves.voxels, curves.shape, grid_axes(series))
    return ChoiceMap(tuple(model.name for model in candidates), **maps)


def compared_models(series: Series, fits: Sequence[Maps]) -> list[str]:
    """The models of the fits that the series supports, if there are several to choose from."""
    fitted = {maps.model for maps in fits}
    names = [model.name for model in supported_models(series.b_values) if model.name in fitted]
    return names if len(names) > 1 else []


def choice_of_fits(series: Series, fits: Sequence[Maps], progress: Progress = silent) -> ChoiceMap:
    """Among `compared_models`, wherever any of the fits is."""
    mask = np.any([maps.mask for maps in fits], axis=0)
    return choice_map(series, mask, compared_models(series, fits), progress=progress)


def _candidates(
    series: Series, names: Sequence[str] | None, progress: Progress
) -> list[SignalModel]:
    names = names or [model.name for model in supported_models(series.b_values)] or ["adc"]
    models = [model_named(name) for name in dict.fromkeys(names)]
    kernels = dict.fromkeys(name for model in models for name in least_squares.kernels(model))
    compiled.load(averaging.__name__, *kernels, progress=part(progress, 0, 0.05))
    return models


def _gather(series: Series, mask: Array, models: list[SignalModel], pool: Pool) -> Curves:
    """All models are judged on the same volumes: those that any of them would use."""
    volumes = np.any([model_volumes(series.b_values, model)[0] for model in models], axis=0)
    return gather(series, mask, volumes, pool)


def _noise(curves: Curves, models: list[SignalModel]) -> tuple[float, float]:
    """The SD of the noise, by the model that leaves least, and that of its floor."""
    sd = min(noise.noise_sd(curves, model) for model in models)
    return sd, noise.floor_sd(curves, sd)


def _local_means(curves: Curves) -> Curves:
    """Of one slice's voxels, each with the others in its window."""
    from scipy import ndimage  # slow to import

    _, rows, columns = curves.positions
    rows, columns = rows - rows.min(), columns - columns.min()
    grid = np.zeros((2, rows.max() + 1, columns.max() + 1, len(curves.b_values)))
    grid[:, rows, columns] = curves.mean * curves.count, curves.count
    sums = WINDOW**2 * ndimage.uniform_filter(grid, (1, WINDOW, WINDOW, 1), mode="constant")
    total, count = sums[0, rows, columns], sums[1, rows, columns].round()
    return replace(curves, mean=total / np.maximum(count, 1), count=count)


def _probabilities(means: Curves, models: list[SignalModel], sd: float, floor: float) -> Array:
    """(n, models) for n mean curves, whose counts are the numbers of values averaged."""
    signal = means.mean
    if floor:
        clean = floor * np.geomspace(1e-2, 1e2, 200)
        signal = signal - np.interp(signal, (raised := rician_mean(clean, floor)), raised - clean)
    # Near the floor, the magnitude says little about the signal.
    noise_variance = sd**2 * (1 + floor**2 / (signal**2 + 0.25 * floor**2 + 1e-20))
    measured = means.count > 0
    noise_variance /= np.maximum(means.count, 1)
    reach = means.mean.copy()
    reach[:, 0] *= FIRST_IMAGE
    evidence = np.full((len(means), len(models)), -np.inf)
    for shared, prior in SHARED_ERRORS.items():
        variance = noise_variance + (shared * reach) ** 2
        weights = measured / variance
        cost = np.log1p(EFFECT**2 * (weights * signal**2).sum(axis=1))
        common = np.log(variance).sum(axis=1, where=measured) - 2 * np.log(prior)
        # The kernel's float32 needs weights near 1.
        size = weights.max(axis=1, keepdims=True)
        weighted = replace(means, mean=signal, count=weights / size)
        for k, model in enumerate(models):
            rss = least_squares.Solver(weighted, model).full().rss * size[:, 0]
            score = rss + common + (len(model.estimated) + 1) * cost
            evidence[:, k] = np.logaddexp(evidence[:, k], -score / 2)
    return np.exp(evidence - np.logaddexp.reduce(evidence, axis=1, keepdims=True))
