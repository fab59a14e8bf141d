"""A model's posterior for blocks of voxels, refined from a wide neighbourhood down to the voxel.

Arrays are (blocks, rows, 16) as in engine/simd.py, or (blocks, 16). A parameter is held as its
score: the number of the prior's SDs by which it lies above the prior's centre.
"""

from typing import NamedTuple

import numpy as np

from napari_voxelwise import simd
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import adaptive_kernels as kernels
from napari_voxelwise.ivim.engine import descent
from napari_voxelwise.ivim.engine.adaptive_kernels import HIGHEST, LOWEST, SCORES, SD
from napari_voxelwise.ivim.methods.adaptive.tuning import Tuning
from napari_voxelwise.ivim.models import SignalModel

SDS_IN_95 = 1.96
STEPS = 60
# Of rates such as D*: a factor of four at two SDs. Tuning would narrow it to suit its few tissues.
LOG_PRIOR_SD = 0.7
# A curve with no more points than parameters cannot show its error, which is then taken to be this
# share of S0: about what motion leaves in the mean curve of an organ.
UNSEEN_ERROR = 0.02
# A fraction varies within a tissue in proportion to itself, and pooling loses this share of it.
LEAST_FRACTION_ERROR = 0.01


class Pooled(NamedTuple):
    """Mean curves of a neighbourhood. The rest are (blocks, 16), and hold for one image: the mean's
    variance, that of a single voxel, and the SD of the noise whose magnitude lies under them."""

    mean: Array
    variance: Array
    single: Array
    floor: Array


class Step(NamedTuple):
    """The `change` of one score that the data ask for, and the share `gain` of it that is made.

    `noise` is the change's variance, and `expected` includes the texture that the scan has in D.
    """

    change: Array
    noise: Array
    expected: Array
    gain: Array


class Prior:
    """Independent, and normal about each parameter's typical value or its logarithm."""

    def __init__(self, model: SignalModel, tuning: Tuning) -> None:
        self.model = model
        log = np.array([parameter.logarithmic for parameter in model.estimated])
        sd = np.where(log, LOG_PRIOR_SD, tuning.prior_sd * (model.high - model.low))
        bounds = np.array([model.low, model.high]) / model.typical
        bounds = np.where(
            log, np.log(bounds, where=log, out=0 * bounds), (bounds - 1) * model.typical
        )
        self.table = np.array([model.typical, sd, *(bounds / sd)], np.float32)
        # From the best determined to the worst: D, the rest of the tissue term, fractions, rates.
        tissue = (model.tissue or model).names
        self.order = np.lexsort((~np.isin(model.names, tissue), log)).tolist()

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
        self._state[:, kernels.AMPLITUDE] = wide.mean.max(axis=1)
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

    def refine(self, pooled: Pooled, texture_to_noise: Array, least_texture: float = 0) -> None:
        """Follow the curves of a smaller neighbourhood, as far as tissue varies at that scale.

        The information factorises into one measurement for each parameter, in which those before
        it in the prior's order are free and those after it are known. A change in D therefore never
        moves the others, and D gains all the precision that pooling gave them.

        `texture_to_noise` (p, blocks, 1) compares each measurement's texture with its noise in a
        single voxel. A change too large for either is followed as well.
        """
        tuning, order = self._tuning, self._prior.order
        mean, start = pooled.mean - self._shared_residual, self.scores[order]
        most = tuning.most_texture**2 * np.sqrt(texture_to_noise[0])
        for _ in range(2):
            downhill, curvature = self._linearise(mean, self._count, pooled.floor)
            self._lower, inverse = descent.factorise(curvature)
            pull, taken = descent.forward(self._lower, downhill), self.scores[order] - start
            self._steps: list[Step] = []
            for k in reversed(range(len(order))):
                change = pull[k] * inverse[k] + taken[k]
                for later in range(k + 1, len(order)):
                    moved = self.scores[order[later]] - start[later]
                    change += self._lower[later][k] * (taken[later] - moved)
                noise = inverse[k] * pooled.variance + 1e-12
                expected = noise * (1 + texture_to_noise[0])
                texture = inverse[k] * pooled.single * texture_to_noise[k]
                texture = np.maximum(np.minimum(texture, most), least_texture**2)
                texture = np.maximum(texture, np.minimum(change**2 / tuning.outlier - expected, 1))
                step = Step(change, noise, expected, gain=texture / (texture + noise))
                self.scores[order[k]] = self._prior.clip(order[k], start[k] + step.gain * change)
                self._steps.insert(0, step)
        for k, (change, noise, expected, gain) in enumerate(self._steps):
            hidden = tuning.hidden_texture * np.minimum(expected - noise, 4 * most)
            hidden += tuning.hidden_d_texture * noise * (k == 0)
            self._variance[k] = (1 - gain) ** 2 * (self._variance[k] + hidden) + gain**2 * noise
            # What changed between two widths goes on changing within the narrower one.
            averaged = np.maximum(1 - pooled.variance / (pooled.single + 1e-14), 0)
            self._variance[k] += tuning.smoothing_bias * averaged * np.maximum(change**2 - noise, 0)

    def limits(self) -> tuple[Array, Array]:
        """The 95 % limits of the scores, after refining down to the voxel.

        A voxel whose own data disagree with its estimate may be a lesion of one voxel, so its
        interval reaches out towards the interval from those data alone.
        """
        tuning, steps = self._tuning, self._steps
        variance = tuning.wide_variance * self.prior_share + self._marginal(self._variance)
        values, sd = self._prior.natural(self.scores), self._prior.table[SD]
        for j, parameter in enumerate(self._prior.model.estimated):
            if parameter.unit == "fraction":
                variance[j] += (LEAST_FRACTION_ERROR / sd[j] * values[j]) ** 2
        chi_square = sum(step.change**2 / step.expected for step in steps) / len(steps)
        odds = np.square(np.minimum(chi_square / tuning.own_evidence, 100) ** 2)
        rest = [(1 - step.gain) * step.change / (1 + step.noise) for step in steps]
        away = np.array(descent.backward(self._lower, rest))[np.argsort(self._prior.order)]
        own = self._marginal([step.noise / (1 + step.noise) for step in steps])
        half, own_half, chance = SDS_IN_95 * variance**0.5, SDS_IN_95 * own**0.5, odds / (1 + odds)
        below, above = (chance * np.maximum(own_half + side, 0) for side in (-away, away))
        return self.scores - np.sqrt(half**2 + below**2), self.scores + np.sqrt(half**2 + above**2)

    def _marginal(self, variances: list[Array]) -> Array:
        """The variance (p, blocks, 16) of each score, from those of the factorised measurements."""
        total = np.zeros_like(self.scores)
        for k, variance in enumerate(variances):
            column = descent.backward(self._lower[: k + 1], [0.0] * k + [1.0])
            for j, effect in zip(self._prior.order, column, strict=False):
                total[j] += effect**2 * variance
        return total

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
