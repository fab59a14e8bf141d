"""Fitting from coarse to fine: the whole body, a wide neighbourhood, a near one, the voxel."""

from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.adaptive_kernels import SQUARES, UNSETTLED
from napari_voxelwise.ivim.methods.adaptive import laplace
from napari_voxelwise.ivim.methods.adaptive.decay_shapes import DecayShapes, thinned
from napari_voxelwise.ivim.methods.adaptive.laplace import COVARIANCE, DIAGONAL, MEAN
from napari_voxelwise.ivim.methods.adaptive.noise import shared_noise
from napari_voxelwise.ivim.methods.adaptive.padded_grid import WIDEST, Tolerance, Window

WIDE = Tolerance(5, 75, shape_slack=1e-4, level_slack=0.006, level_noise=1.5, plateau=0.6)
NEAR = Tolerance(6, 90, shape_slack=1.5e-4, level_slack=0.05, level_noise=1.5, plateau=0.6)
NEAR_WIDTH = 3
LEARNING_VOXELS = 2048
# The prior's variance is this share of the body's, and at least the square of these SDs of theta.
PRIOR_SHARE, NARROWEST_PRIOR = 0.2, (0.3, 0.45, 0.55)
# Errors that the model can absorb are larger than the misfit that it leaves.
HIDDEN_ERROR = 6
# The wide fit's covariance that is passed on, and the SD of theta between the two neighbourhoods.
INHERITED, TEXTURE = 0.1, (0.09, 0.04, 0.045)
# The variance of theta for a unit variance of shape among near neighbours.
UNEVENNESS = np.array([20, 45, 45], np.float32)
# The tissues that a voxel could belong to instead, judged by its own data.
RIVALS = Tolerance(8, 8, shape_slack=1e-9, level_slack=0.02, level_noise=2, plateau=0)
# The fits alone omit the error of pooling. An interval's variance, for each parameter, is these
# shares of the last fit's, the wide fit's, one image's shape variance, the doubt, and 1.
CALIBRATION = np.array(
    [[0.83, 0.85, 0.6], [0.45, 0.7, 1], [0.07, 0.27, 0.35], [24, 150, 10], [8e-5, 1e-4, 4e-4]],
    np.float32,
)


class Pooled(NamedTuple):
    """Averages of `Scene.shapes` over n neighbourhoods, and the variance (n,) of their shape."""

    shape: Array
    thermal: Array
    single: Array
    length: Array
    variance: Array

    @property
    def floor(self) -> Array:
        """What Rician noise adds to the shape; held back near the floor, where it is unstable."""
        thermal = self.thermal[:, None]
        ratio = thermal / np.maximum(self.shape**2, 2 * thermal + 1e-20)
        return np.sqrt(thermal * ratio) * (1 + ratio) / 2


class CoarseToFine:
    """Learns a prior and the model's error from a scene's body, and then fits any of its voxels."""

    def __init__(self, scene: DecayShapes, guide: Array) -> None:
        self._scene, self._guide = scene, guide
        self._wide = scene.canvas.window(WIDEST, WIDE)
        self._near = scene.canvas.window(NEAR_WIDTH, NEAR)
        self._rivals = scene.canvas.window(1, RIVALS)
        self._moments = guide[:, :4].copy()
        self._moments[:, 3] = np.einsum("rkc,rkc->rc", guide[:, :3], guide[:, :3])
        self.prior, self._model_error = laplace.ANY_TISSUE, 0.0

        sample = thinned(scene.sample, LEARNING_VOXELS)
        pooled = self._pool(self._wide, sample)
        spare = np.maximum(np.count_nonzero(scene.curves.count[sample], axis=1) - 4, 0.5)
        median_chi_square = spare * (1 - 2 / (9 * spare)) ** 3
        excess = self._update(self.prior, sample, pooled)[:, SQUARES] / median_chi_square - 1
        self._model_error = HIDDEN_ERROR * max(float(np.median(excess * pooled.variance)), 0)

        found = self._update(self.prior, sample, pooled)
        spread = found[:, MEAN].var(axis=0) + found[:, DIAGONAL].mean(axis=0)
        sd = np.maximum(np.sqrt(PRIOR_SHARE * spread), NARROWEST_PRIOR)
        trust = len(scene.sample) / (len(scene.sample) + 200)
        learned = laplace.independent(found[:, MEAN].mean(axis=0), sd)
        self.prior = trust * learned + (1 - trust) * self.prior

    def fit(self, voxels: Array) -> tuple[Array, Array, Array]:
        """The mode (n, 3) of theta, its SD (n, 3), and whether the search for it converged."""
        scene = self._scene
        belief = self._update(self.prior, voxels, self._pool(self._wide, voxels))
        wide_variance = belief[:, DIAGONAL]
        belief[:, COVARIANCE] *= INHERITED
        belief[:, DIAGONAL] += np.square(TEXTURE)

        near = self._pool(self._near, voxels)
        belief = self._update(belief, voxels, near)

        # The voxel moves away from its neighbours as far as they differ among themselves.
        own_share = np.minimum(near.variance / near.single, 1)
        centre = np.einsum("nm,mk->nk", near.shape, scene.axes)
        scatter = near.length - np.einsum("nk,nk->n", centre, centre)
        by_chance = near.single * (scene.axes_noise * (1 - own_share) * (1 + 2.5 * own_share**0.5))
        belief[:, DIAGONAL] += np.minimum((scatter - by_chance).clip(0)[:, None] * UNEVENNESS, 2)
        own = scene.canvas.read(scene.shapes, voxels)
        # Its data count only as far as they have not been counted already.
        variance = own[:, -2] / np.maximum(1 - own_share, 1e-3)
        belief = self._weigh(belief, voxels, own[:, :-3] - near.floor, variance)

        parts = belief[:, DIAGONAL], wide_variance, near.single[:, None], self._doubt(voxels), 1
        sd = np.sqrt(sum(share * term for share, term in zip(CALIBRATION, parts, strict=True)))
        return belief[:, MEAN], sd, belief[:, UNSETTLED] == 0

    def _doubt(self, voxels: Array) -> Array:
        """(n, 1): the mean squared distance from a voxel's guide to its rivals'."""
        scene, moments = self._scene, self._moments
        rival = scene.canvas.average(
            self._rivals, voxels, scene.guide, self._guide, moments, scene.present
        )
        own = scene.canvas.read(moments, voxels)
        overlap = np.einsum("nk,nk->n", rival[:, :3], own[:, :3])
        return (rival[:, 3] - 2 * overlap + own[:, 3]).clip(0)[:, None]

    def _pool(self, window: Window, voxels: Array) -> Pooled:
        scene, guide = self._scene, self._guide
        found = scene.canvas.average(window, voxels, guide, guide, scene.shapes, scene.mass)
        thermal, single, length, variance = found[:, -4:].T
        variance = shared_noise(variance, single, scene.correlated_voxels)
        return Pooled(found[:, :-4], thermal, single, length, variance)

    def _update(self, prior: Array, voxels: Array, pooled: Pooled) -> Array:
        return self._weigh(prior, voxels, pooled.shape - pooled.floor, pooled.variance)

    def _weigh(self, prior: Array, voxels: Array, shape: Array, variance: Array) -> Array:
        weights = self._scene.curves.count[voxels] / (variance[:, None] + self._model_error)
        return laplace.update(prior, self._scene.curves.b_values, shape, weights)
