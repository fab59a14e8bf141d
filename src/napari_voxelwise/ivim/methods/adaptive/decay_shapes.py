"""What the adaptive method looks at: the body around an ROI, as decay shapes with their noise."""

from dataclasses import dataclass, replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.engine.adaptive_kernels import VARIANCE
from napari_voxelwise.ivim.engine.curves import Curves, gather, grid_axes
from napari_voxelwise.ivim.engine.simd import WIDTH
from napari_voxelwise.ivim.methods.adaptive import laplace, noise
from napari_voxelwise.ivim.methods.adaptive.noise import sound_images
from napari_voxelwise.ivim.methods.adaptive.padded_grid import PaddedGrid
from napari_voxelwise.ivim.methods.base import Run
from napari_voxelwise.ivim.series import find_body
from napari_voxelwise.progress import part

CONTEXT_SLICES = 2
SAMPLE = 8192
GOLDEN_RATIO = (1 + 5**0.5) / 2
MEDIAN_CHI_SQUARE = 0.455


@dataclass(frozen=True, eq=False)
class DecayShapes:
    """The n voxels of the ROI and of the body around it; the images are on `canvas`.

    A voxel's shape is its curve over its brightness. `shapes` has a plane for each b-value, then
    its thermal and its whole noise variance in one image, then its squared length in the guide.
    `guide` is described in engine/pooling.py, and `mass` is 1 / the variance. `axes` (m, 3) takes
    a shape to the guide. `sample` indexes body voxels to learn from, `roi` those to fit.
    """

    curves: Curves
    canvas: PaddedGrid
    shapes: Array
    guide: Array
    mass: Array
    present: Array  # 1 at every voxel
    axes: Array
    axes_noise: float  # the guide's total variance, for a shape of variance 1
    correlated_voxels: float
    noise_sd: float
    sample: Array
    roi: Array
    corrupted: list[tuple[int, int]]  # slice and volume
    graininess: float = 1.0


def survey(roi: Curves, run: Run) -> DecayShapes:
    inside, body = _context(roi, run)
    signal = run.series.signal.transpose(*grid_axes(run.series), 3)
    slices = np.flatnonzero(inside.any(axis=(1, 2)))
    sound = np.tile(run.volumes, (len(inside), 1))
    sound[slices] = run.pool.map(
        lambda k: sound_images(signal[k], body[k], run.volumes, run.series.b_values),
        slices.tolist(),
        part(run.progress, 0, 0.2),
        "Checking the images",
    )
    mask = inside.transpose(np.argsort(grid_axes(run.series)))
    curves = gather(
        run.series, mask, run.volumes, run.pool, part(run.progress, 0.2, 0.3), sound, roi.voxels
    )
    cuts = np.searchsorted(curves.voxels, np.arange(len(inside) + 1) * inside[0].size)
    measured = run.pool.map(
        lambda span: noise.measure(curves.of(span)),
        [slice(*cuts[k : k + 2]) for k in slices if cuts[k] < cuts[k + 1]],
        part(run.progress, 0.3, 0.8),
        "Measuring the noise",
    )
    variance = np.concatenate([each.variance for each in measured])
    thermal = np.concatenate([each.thermal for each in measured])
    sample = np.flatnonzero(body.reshape(-1)[curves.voxels])
    sample = thinned(sample if len(sample) else np.arange(len(curves)), SAMPLE)

    if np.mean(curves.mean[sample] < 0) > 1e-3:  # not magnitudes, so they have no floor
        thermal[:] = 0

    root_count = np.sqrt(np.maximum(np.median(curves.count[sample], axis=0), 1))
    learned = _completed(curves.of(sample), variance[sample]) * root_count
    bright, axes = _principal_shapes(learned, variance[sample])
    canvas, size = PaddedGrid(curves), len(curves.b_values)
    scene = DecayShapes(
        curves,
        canvas,
        shapes=canvas.blank(size + 3),
        guide=canvas.blank(5),
        mass=canvas.blank(1),
        present=canvas.blank(1),
        axes=(axes * root_count[:, None]).astype(np.float32),
        axes_noise=float((axes**2).sum()),
        correlated_voxels=noise.correlated_voxels(np.sum([each.lagged for each in measured], 0)),
        noise_sd=float(np.sqrt(np.median(variance[sample])) * curves.scale),
        sample=sample,
        roi=np.searchsorted(curves.voxels, roi.voxels),
        corrupted=[(k, volume) for k, volume in np.argwhere(run.volumes & ~sound).tolist()],
    )

    def paint(batch: slice) -> None:
        signal = _completed(curves.of(batch), variance[batch])
        brightness = np.einsum("nm,m->n", signal, (bright * root_count).astype(np.float32))
        brightness = np.maximum(brightness, np.sqrt(variance[batch]))
        shape, uncertain = signal / brightness[:, None], variance[batch] / brightness**2
        guide = np.einsum("nm,mk->nk", shape, scene.axes)
        length = np.einsum("nk,nk->n", guide, guide)
        canvas.paint(
            scene.shapes,
            batch,
            np.column_stack([shape, thermal[batch] / brightness**2, uncertain, length]),
        )
        canvas.paint(scene.guide, batch, np.column_stack([guide, np.log(brightness), uncertain]))
        canvas.paint(scene.mass, batch, 1 / uncertain[:, None])
        canvas.paint(scene.present, batch, np.ones(1))

    run.pool.map(paint, canvas.batches, part(run.progress, 0.8, 1), "Measuring the noise")
    return replace(scene, graininess=_graininess(scene))


def thinned(voxels: Array, count: int) -> Array:
    """About `count` of them, spread evenly but on no lattice, in runs that share their blocks."""
    chosen = np.arange(len(voxels) // WIDTH + 1) * GOLDEN_RATIO % 1 < count / len(voxels)
    return voxels[np.repeat(chosen, WIDTH)[: len(voxels)]]


def _graininess(scene: DecayShapes) -> float:
    """How many times more than by noise a voxel differs from its surroundings: 1 or more.

    Borders and gradients add twice as much to the squared difference at two voxels as at one, so
    extrapolating to no distance leaves what is each voxel's own.
    """
    own, spreads = scene.canvas.read(scene.guide, scene.sample), []
    for lag in (1, 2):
        others = scene.canvas.read_beside(scene.guide, scene.sample, lag)
        there = others[..., VARIANCE] > 0
        if there.sum() < 20:
            return 1.0
        ratio = (others[..., 0] - own[:, 0]) ** 2 / (others[..., VARIANCE] + own[:, VARIANCE])
        spreads.append(np.median(ratio[there]) / MEDIAN_CHI_SQUARE)
    return max(float(2 * spreads[0] - spreads[1]) / (1.1 + 8 / np.sqrt(there.sum())), 1.0)


def _context(roi: Curves, run: Run) -> tuple[Array, Array]:
    """On the curves' grid: the ROI with the body in and near its slices, and that body alone."""
    axes, slices = grid_axes(run.series), roi.voxels[[0, -1]] // np.prod(roi.shape[1:])
    near = slice(max(slices[0] - CONTEXT_SLICES, 0), slices[1] + CONTEXT_SLICES + 1)
    slab = run.series.signal[(slice(None),) * axes[0] + (near,)]
    body = np.zeros(roi.shape, bool)
    body[near] = find_body(slab, run.series.b_values, axes[0]).transpose(axes)
    inside = body.copy()
    inside.reshape(-1)[roi.voxels] = True
    return inside, body


def _completed(curves: Curves, variance: Array) -> Array:
    """The curves, with each missing value taken from a cautious fit of the rest."""
    signal, gaps = curves.mean.copy(), np.flatnonzero((curves.count == 0).any(axis=1))
    if len(gaps):
        known, count = signal[gaps], curves.count[gaps]
        belief = laplace.update(
            laplace.ANY_TISSUE, curves.b_values, known, count / variance[gaps, None]
        )
        unit = models.signal(curves.b_values, 1, *laplace.natural(belief[:, :3]).T)
        amplitude = (count * unit * known).sum(axis=1) / ((count * unit**2).sum(axis=1) + 1e-12)
        signal[gaps] = np.where(count > 0, known, amplitude[:, None] * unit)
    return signal


def _principal_shapes(white: Array, variance: Array) -> tuple[Array, Array]:
    """The mean direction (m,) of whitened curves, and the three (m, 3) in which shapes vary most.

    A direction counts for less the more of its variation is noise.
    """
    length = np.sqrt(np.einsum("nm,nm->n", white, white) + variance)
    shapes, noise_variance = white / length[:, None], variance / length**2
    weight = 1 / np.maximum(noise_variance, np.median(noise_variance))
    bright = np.average(shapes, axis=0, weights=weight)
    bright /= np.linalg.norm(bright)
    rest = shapes - np.outer(np.einsum("nm,m->n", shapes, bright), bright)
    spread, axes = np.linalg.eigh(np.einsum("nm,nk,n->mk", rest, rest, weight / weight.sum()))
    ratio = np.maximum(spread[:-4:-1] / np.average(noise_variance, weights=weight) - 1, 1e-3)
    share = np.sqrt(ratio / (ratio + 0.14))
    return bright, axes[:, :-4:-1] * share / share[0]
