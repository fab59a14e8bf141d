"""The posterior of any signal model for one curve, by adaptive importance sampling.

S0 is solved for exactly. The errors' size is integrated out, so that a large residual widens the
posterior. Parameters are handled as z, in SDs of their prior from its centre. The sample points are
fixed, so the same curve always gives the same result.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.models import SignalModel

# A prior is normal about the typical value, with an SD of this many typical values.
PRIOR_SD = 2.5
# Or its logarithm is. It is cut off below this share of the typical value: perfusion that is
# hardly faster than diffusion cannot be told from it, and would leave f open even in water.
LOG_PRIOR_SD, SLOWEST = 1.2, 0.15
# Errors beyond the measured ones grow unlikely from this share of the signal up.
MISFIT = 0.02
# The proposal mixes this many t distributions. Each round draws so many points from each.
COMPONENTS, DRAWS, T_DOF = 32, (16, 16, 64), 4
STEPS, STEP_LENGTHS = 10, np.array([1, 0.5, 0.2, 0.05, 0])


@dataclass(frozen=True, eq=False)
class Sample:
    """Points `z` (n, p) with `weights` (n,) that sum to 1."""

    z: Array
    weights: Array
    log_evidence: float

    def resampled(self, count: int, power: float = 1) -> Array:
        """Equally weighted points (count, p), spread along the last parameter."""
        order = np.argsort(self.z[:, -1])
        total = np.cumsum(self.weights[order] ** power)
        return self.z[order[np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1])]]

    def quantiles(self, values: Array, levels: tuple[float, ...]) -> Array:
        order = np.argsort(values)
        weights = self.weights[order]
        return np.interp(levels, np.cumsum(weights) - weights / 2, values[order])


class Posterior:
    """Of `model` for a `signal` (m,) whose `variance` (m,) is known with `dof` degrees of freedom.

    The true errors may be any multiple of that: hardly a smaller one, but a larger one wherever
    the residual asks for it. `repeated` says that the variance already holds motion.
    """

    def __init__(
        self,
        model: SignalModel,
        b_values: Array,
        signal: Array,
        variance: Array,
        dof: float,
        repeated: bool,
    ) -> None:
        self._model, self._b_values, self._weight = model, b_values, variance**-0.5
        self._data = signal * self._weight
        self.logarithmic = np.array([each.logarithmic for each in model.estimated])
        self._width = np.where(self.logarithmic, LOG_PRIOR_SD, PRIOR_SD)
        self._typical = model.typical
        self.low = self._z(np.maximum(model.low, self.logarithmic * SLOWEST * model.typical))
        self.high = self._z(model.high)

        top = abs(signal).max() / np.median(variance) ** 0.5
        factor = np.geomspace(0.3, top + 10, 64)
        too_small = dof * (np.log(factor) + 0.5 / factor**2 - 0.5)
        log_prior = -np.where(factor < 1, too_small, 2 * repeated * np.log(factor))
        log_prior -= np.log1p(factor**2 / ((MISFIT * top) ** 2 + 4))
        self._rss = np.geomspace(0.01, 2 * self._data @ self._data + 10, 256)
        terms = log_prior - (len(signal) - 1) * np.log(factor) - self._rss[:, None] / 2 / factor**2
        weights = np.exp(terms - terms.max(axis=1, keepdims=True))
        self._log_likelihood = np.log(weights.sum(axis=1)) + terms.max(axis=1)
        self._precision = weights @ factor**-2 / weights.sum(axis=1)

    def values(self, z: Array) -> Array:
        """The parameters (..., p) in their own units."""
        x = z * self._width
        return self._typical * np.where(self.logarithmic, np.exp(x * self.logarithmic), 1 + x)

    def prior_quantiles(self, levels: Array) -> Array:
        """z (..., p) at `levels` (..., p) or (..., 1)."""
        from scipy import special  # slow to import

        below, above = special.ndtr([self.low, self.high])
        return special.ndtri(below + (above - below) * levels)

    def amplitude(self, z: Array) -> float:
        """The best S0 at one point (p,)."""
        return float(self._fit(self._model.decay(self._b_values, self.values(z[None])))[0][0])

    def log_likelihood(self, z: Array) -> Array:
        return np.interp((self._residuals(z) ** 2).sum(axis=1), self._rss, self._log_likelihood)

    def response(self, z: Array, change: Array) -> Array:
        """To first order, how the log likelihood (n,) follows a `change` (m,) of the signal."""
        residuals = self._residuals(z)
        precision = np.interp((residuals**2).sum(axis=1), self._rss, self._precision)
        return -precision * (residuals @ (change * self._weight))

    def sample(self) -> Sample:
        centres, size = self._starts(), len(self.low)
        for count in DRAWS:
            # Narrower than the prior, so that each component stays where its curvature holds.
            root = np.linalg.cholesky(self._linearised(centres)[1] + 3 * np.eye(size))
            z = (centres[:, None] + _t_draws(count, size) @ np.linalg.inv(root)).reshape(-1, size)
            z = z[((z >= self.low) & (z <= self.high)).all(axis=1)]
            offsets = z @ root - centres[:, None] @ root
            distance = np.einsum("knp,knp->kn", offsets, offsets)
            heights = np.einsum("kpp->kp", root).prod(axis=1) * count
            density = heights @ (1 + distance / T_DOF) ** (-(T_DOF + size) / 2)
            log_weights = self.log_likelihood(z) - 0.5 * (z * z).sum(axis=1) - np.log(density)
            weights = np.exp(log_weights - log_weights.max())
            evidence = log_weights.max() + np.log(weights.sum()) + self._log_normaliser()
            sample = Sample(z, weights / weights.sum(), float(evidence))
            centres = sample.resampled(COMPONENTS, 0.7)  # flattened, to reach into the tails
        return sample

    def _starts(self) -> Array:
        """Modes under priors moved to draws of the prior, which spreads them as the posterior."""
        size = len(self.low)
        z = anchors = self.prior_quantiles(_even_points(COMPONENTS, size))
        for _ in range(STEPS):
            score, information = self._linearised(z)
            score -= z - anchors
            free = ~(((z <= self.low) & (score < 0)) | ((z >= self.high) & (score > 0)))
            information = information * free[:, None] * free[..., None] + np.eye(size)
            step = np.linalg.solve(information, (score * free)[..., None])[..., 0]
            trials = (z + STEP_LENGTHS[:, None, None] * step).clip(self.low, self.high)
            merit = self.log_likelihood(trials.reshape(-1, size)).reshape(-1, COMPONENTS)
            merit -= 0.5 * ((trials - anchors) ** 2).sum(axis=2)
            z = trials[merit.argmax(axis=0), np.arange(COMPONENTS)]
        return z

    def _linearised(self, z: Array) -> tuple[Array, Array]:
        """The likelihood's score (n, p) and information (n, p, p)."""
        values = self.values(z)
        decay, slopes = self._model.linearise(self._b_values, values)
        amplitude, residuals = self._fit(decay)
        by_z = np.where(self.logarithmic, values, self._typical) * self._width
        slopes = slopes * self._weight[:, None] * (amplitude[:, None] * by_z)[:, None]
        shape = decay * self._weight
        shape /= np.linalg.norm(shape, axis=1, keepdims=True) + 1e-150
        slopes -= shape[..., None] * (shape[:, None] @ slopes)  # S0 takes up this part
        precision = np.interp((residuals**2).sum(axis=1), self._rss, self._precision)
        weighted = slopes * precision[:, None, None]
        return (residuals[:, None] @ weighted)[:, 0], slopes.transpose(0, 2, 1) @ weighted

    def _residuals(self, z: Array) -> Array:
        return self._fit(self._model.decay(self._b_values, self.values(z)))[1]

    def _fit(self, decay: Array) -> tuple[Array, Array]:
        """The best S0 (n,) for each decay (n, m), and the residuals in SDs."""
        shape = decay * self._weight
        amplitude = shape @ self._data / (np.einsum("nm,nm->n", shape, shape) + 1e-300)
        return amplitude, self._data - amplitude[:, None] * shape

    def _z(self, values: Array) -> Array:
        ratio = values / self._typical
        return np.where(self.logarithmic, np.log(ratio.clip(1e-30)), ratio - 1) / self._width

    def _log_normaliser(self) -> float:
        """The prior's constant over the t distribution's."""
        half = len(self.low) / 2
        masses = [
            (math.erf(high / 2**0.5) - math.erf(low / 2**0.5)) / 2
            for low, high in zip(self.low, self.high, strict=True)
        ]
        gammas = math.lgamma(T_DOF / 2) - math.lgamma(T_DOF / 2 + half)
        return gammas + half * math.log(T_DOF / 2) - math.log(math.prod(masses))


@cache
def _even_points(count: int, size: int) -> Array:
    """(count, size) in the unit cube: multiples of the powers of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (size + 1))
    return (0.5 + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, size + 1))) % 1


@cache
def _t_draws(count: int, size: int) -> Array:
    """(COMPONENTS, count, size) from the standard t distribution."""
    from scipy import special

    levels = _even_points(COMPONENTS * count, size + 1).reshape(COMPONENTS, count, -1)
    return special.ndtri(levels[..., 1:]) / np.sqrt(special.chdtri(T_DOF, levels[..., :1]) / T_DOF)
