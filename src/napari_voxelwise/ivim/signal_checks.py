"""b-values checked against the mean signal of each volume."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from napari_voxelwise.geometry import Array

# Perfusion takes some 3 % of the signal by b = 10; the mean of a volume is steadier than that.
LEAST_STEP, LEAST_LOSS = 0.025, 0.04
# The share of its attenuation by which a volume's mean may depend on the gradient's direction.
ANISOTROPY, ANISOTROPY_OF_TRACES = 0.4, 0.1


def weak_repeats(b_values: Array, means: Array, traces: bool = False) -> dict[int, float]:
    """By index, the fraction of signal that a volume lacks beside another of the same b-value.

    Only for those that lack more than breathing explains, which the repeats at the other b-values
    show, and more than the direction of the gradient does. A b-value of NaN leaves a volume out.
    """
    known = np.isfinite(b_values) & (means > 0)
    logs = np.log(np.where(known, means, 1))
    groups = [np.flatnonzero(known & (b_values == b)) for b in np.unique(b_values[known])]
    repeats = [group[np.argsort(-logs[group])] for group in groups if len(group) > 1]
    deviations = [logs[group].std(ddof=1) for group in repeats]
    # Breathing knows no order. Repeats that all fall one after another are no measure of it.
    falling = all((np.diff(group) > 0).all() for group in repeats)
    if falling and math.prod(math.factorial(min(len(group), 9)) for group in repeats) >= 24:
        deviations, traces = [], True
    weak: dict[int, float] = {}
    for number, group in enumerate(repeats):
        others = deviations[:number] + deviations[number + 1 :]
        usual = float(np.sqrt(np.mean(np.square(others)))) if others else 0
        losses = logs[group[0]] - logs[group]
        allowed = max(LEAST_LOSS, 6 * usual)
        if b_values[group[0]] == 0:
            steps = np.diff(losses, prepend=0) > max(LEAST_STEP, 4 * usual)
            found = (np.cumsum(steps) > 0) | (losses > allowed)
        else:
            attenuation = logs[known].max() - logs[group].mean()
            found = losses > allowed + attenuation * (
                ANISOTROPY_OF_TRACES if traces else ANISOTROPY
            )
        weak.update(zip(group[found].tolist(), -np.expm1(-losses[found]), strict=True))
    return dict(sorted(weak.items()))


def rises(b_values: Array, means: Array) -> bool:
    """Whether a volume is clearly brighter than one of a much lower b-value."""
    higher = b_values[:, None] > 1.8 * b_values + 100
    return bool((higher & (means[:, None] > 1.1 * means) & (means > 0)).any())


def best_source(lists: Mapping[str, Sequence[float]], means: Array) -> tuple[str, bool]:
    """The source whose b-values to use, and whether the signal rules out all the others.

    It is the first, unless the signal follows another far better. Any mixture of tissues decays as
    a sum of exponentials with positive weights.
    """
    from scipy.optimize import nnls

    def residual(b_values: Sequence[float]) -> float:
        rates = np.geomspace(1e-4, 0.05, 28)  # mm2/s
        decays = np.exp(-np.outer(b_values, [0, *rates])) / means[:, None]
        return float(nnls(decays, np.ones(len(means)), maxiter=3000)[1] / np.sqrt(len(means)))

    first = next(iter(lists))
    if not (means > 0).all():
        return first, False
    means = means / means.max()
    residuals = {source: residual(b_values) for source, b_values in lists.items()}
    best = min(residuals, key=residuals.__getitem__)
    refuted = {source for source in lists if residuals[source] > 2 * residuals[best] + 0.003}
    return best if first in refuted else first, len(refuted) == len(lists) - 1
