"""A model's posterior for blocks of voxels, refined from a wide neighbourhood down to the voxel.

Arrays are (blocks, rows, 16) as in engine/simd.py, or (blocks, 16). A parameter is held as its
score: the number of the prior's SDs by which it lies above the prior's centre.
"""

from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import adaptive_kernels as kernels
from napari_voxelwise.ivim.engine import descent, simd
from napari_voxelwise.ivim.engine.adaptive_kernels import HIGHEST, LOWEST, SCORES
from napari_voxelwise.ivim.methods.adaptive.tuning import Tuning
from napari_voxelwise.ivim.models import SignalModel

SDS_IN_95 = 1.96
STEPS = 60
# A curve with no more points than parameters cannot show its error, which is then taken to be this
# share of S0: about what motion leaves in the mean curve of an organ.
UNSEEN_ERROR = 0.02


class Pooled(NamedTuple):
    """Mean curves and, each (blocks, 16), their variance at a b-value that was measured once and
    the SD of the noise whose magnitude lies under them."""

    mean: Array
    variance: Array
    floor: Array


class Prior:
    """Independent, and normal about each parameter's typical value or its logarithm."""

    def __init__(self, model: SignalModel, tuning: Tuning) -> None:
        self.model = model
        log = np.array([parameter.logarithmic for parameter in model.estimated])
        sd = np.where(log, tuning.log_prior_sd, tuning.prior_sd * (model.high - model.low))
        bounds = np.array([model.low, model.high]) / model.typical
        bounds = np.where(log, np.log(bounds, where=log, out=0 * bounds), (bounds - 1) * model.typical)
        self.table = np.array([model.typical, sd, *(bounds / sd)], np.float32)
        # From the best determined to the worst: D, the rest of the tissue term, fractions, rates.
        tissue = (model.tissue or model).names
        self.order = np.lexsort([[name not in tissue for name in model.names], log]).tolist()

    def natural(self, scores: Array) -> Array:
        """The parameters (p, ...) for `scores` (p, ...), within their bounds."""
        inside = [self.clip(j, score) for j, score in enumerate(scores)]
        return np.array(kernels.natural(self.model.name, inside, self.table))

    def clip(self, j: int, score: Array) -> Array:
        return np.minimum(np.maximum(score, self.table[LOWEST, j]), self.table[HIGHEST, j])


class Posterior:
    """Starts as the mode for the `wide` curves, which `count` images a b-value went into.

    `fitted` is the mode's curve. `prior_share` (p, blocks, 16) is the prior's weight in each
    parameter, which is also the mode's variance.
    """

    def __init__(
        self, prior: Prior, tuning: Tuning, b_values: Array, count: Array, wide: Pooled
    ) -> None:
        self._prior, self._tuning, self._count = prior, tuning, count
        self._b_values = b_values.astype(np.float32)
        size = len(prior.order)
        self._state = simd.full(len(count), SCORES + size * (size + 5) // 2, 0)
        self._state[:, kernels.AMPLITUDE] = wide.mean[:, 0]
        self.scores = self._state[:, SCORES : SCORES + size].swapaxes(0, 1)
        self.fitted = np.empty_like(count)

        spare = len(b_values) - size - 1
        variance = wide.variance[:, None]
        if spare < 1:
            variance = variance + count * (UNSEEN_ERROR * wide.mean[:, :1]) ** 2
        expected_rss = spare + 2 * (2 * max(spare, 0)) ** 0.5  # two SDs above chi-square's mean
        inflation = tuning.model_error / spare if spare > 0 else 0
        given = wide.mean.copy(), count / variance, wide.floor
        _, curvature = self._linearise(*given, expected_rss, inflation, STEPS)
        self.converged = self._state[:, kernels.UNSETTLED] == 0
        # What the model cannot fit is shared by the tissue, and cancels between neighbourhoods.
        self._shared_residual = wide.mean - self.fitted

        weight = self._state[:, kernels.WEIGHT]
        precision = [[weight * x for x in row] for row in curvature]
        self._lower, self._variance = descent.factorise([[*r[:-1], r[-1] + 1] for r in precision])
        self.prior_share = self._marginal(self._variance)
        self._variance = [0 * each for each in self._variance]

    def refine(self, pooled: Pooled, least_texture: float, texture_to_noise: Array) -> None:
        """Follow the curves of a smaller neighbourhood, as far as tissue varies at that scale.

        The information factorises into one measurement for each parameter, in which those before
        it in the prior's order are free and those after it are known. A change in D therefore never
        moves the others, and D gains all the precision that pooling gave them.

        A parameter's texture is `texture_to_noise` (p, blocks, 16) times its measurement's
        variance, and at least the square of `least_texture`.
        """
        tuning, order = self._tuning, self._prior.order
        mean = pooled.mean - self._shared_residual
        start = self.scores[order]
        for _ in range(2):
            slopes, curvature = self._linearise(mean, self._count, pooled.floor)
            lower, inverse = descent.factorise(curvature)
            pull, taken = descent.forward(lower, slopes), self.scores[order] - start
            gains, self._left, self._chi_square = [], [], 0.0
            for k in reversed(range(len(order))):
                change = pull[k] * inverse[k] + taken[k]
                for later in range(k + 1, len(order)):
                    moved = self.scores[order[later]] - start[later]
                    change += lower[later][k] * (taken[later] - moved)
                noise = inverse[k] * pooled.variance + 1e-12
                texture = np.maximum(noise * texture_to_noise[k], change**2 / tuning.outlier - noise)
                texture = np.maximum(np.minimum(texture, tuning.most_texture**2), least_texture**2)
                self._chi_square += change**2 / (noise * (1 + texture_to_noise[k]))
                gain = texture / (texture + noise)
                self.scores[order[k]] = self._prior.clip(order[k], start[k] + gain * change)
                unresolved = tuning.hidden_texture * np.minimum(noise * texture_to_noise[0], tuning.most_texture**2)
                gains.insert(0, (gain, noise, unresolved))
                self._left.insert(0, ((1 - gain) * change, noise))
        self._lower = lower
        self._variance = [
            (1 - gain) ** 2 * (before + unresolved) + gain * noise
            for (gain, noise, unresolved), before in zip(gains, self._variance, strict=True)
        ]

    def limits(self) -> tuple[Array, Array]:
        """The 95 % limits of the scores, after refining down to the voxel.

        A voxel whose own data disagree with its estimate may be a lesion of one voxel, so its
        interval reaches out towards those data.
        """
        tuning = self._tuning
        variance = tuning.wide_variance * self.prior_share
        variance += tuning.step_variance * self._marginal(self._variance)
        odds = np.minimum(self._chi_square / tuning.own_evidence, 100) ** 2
        share = [1 / (1 + noise) for _, noise in self._left]
        steps = [a * left for a, (left, _) in zip(share, self._left, strict=True)]
        away = self._in_model_order(descent.backward(self._lower, steps))
        own = self._marginal([a * noise for a, (_, noise) in zip(share, self._left, strict=True)])
        centre, chance = self.scores, odds / (1 + odds)
        half, own_half = SDS_IN_95 * np.sqrt(variance), SDS_IN_95 * np.sqrt(own)
        return (
            centre - np.hypot(half, chance * np.maximum(own_half - away, 0)),
            centre + np.hypot(half, chance * np.maximum(own_half + away, 0)),
        )

    def _marginal(self, variances: list[Array]) -> Array:
        """The variance (p, blocks, 16) of each score, from those of the factorised measurements."""
        total = np.zeros_like(self.scores)
        for k, variance in enumerate(variances):
            column = descent.backward(self._lower[: k + 1], [0.0] * k + [1.0])
            for j, effect in zip(self._prior.order, column, strict=False):
                total[j] += effect**2 * variance
        return total

    def _in_model_order(self, values: list[Array]) -> Array:
        return np.array(values)[np.argsort(self._prior.order)]

    def _linearise(
        self,
        mean: Array,
        precision: Array,
        floor: Array,
        expected_rss: float = 0,
        inflation: float = 0,
        steps: int = 0,
    ) -> tuple[list[Array], descent.Triangle]:
        """The slopes and curvature, in the prior's order, after `steps` towards the mode."""
        prior, order = self._prior, self._prior.order
        kernels.FIND_MODE[prior.model.name](
            *(self._b_values, mean, precision, floor[:, None].copy(), prior.table),
            *(expected_rss, inflation, steps, self._state, self.fitted),
        )
        slopes, triangle = np.split(
            self._state[:, SCORES + len(order) :].swapaxes(0, 1).copy(), [len(order)]
        )
        return [slopes[j] for j in order], [
            [triangle[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)] for j in order[: k + 1]]
            for k, i in enumerate(order)
        ]
