"""Ridge logistic regression on graded targets, which scikit-learn's does not take."""

import numpy as np

from napari_voxelwise.geometry import Array

MOST_STEPS = 60


def sigmoid(log_odds: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def fit_logistic(features: Array, targets: Array, ridge: float, offset: float = 0.0) -> Array:
    """Coefficients (k,) of P = sigmoid(offset + features @ coefficients), by Newton's method.

    `features` is (n, k) and `targets` (n,) lie between 0 and 1. The penalty is
    ridge / 2 * |coefficients|^2.
    """
    # The curvature only steers the steps, so single precision is enough for it.
    features, single = np.asarray(features, float), np.asarray(features, np.float32)

    def loss(trial: Array) -> float:
        log_odds = offset + features @ trial
        deviance = np.logaddexp(0, log_odds) - targets * log_odds
        return float(np.sum(deviance) + ridge / 2 * trial @ trial)

    coefficients = np.zeros(features.shape[1])
    best = loss(coefficients)
    for _ in range(MOST_STEPS):
        probability = sigmoid(offset + features @ coefficients)
        gradient = (probability - targets) @ features + ridge * coefficients
        scaled = single * np.sqrt(probability * (1 - probability), dtype=np.float32)[:, None]
        step = np.linalg.solve(scaled.T @ scaled + ridge * np.eye(len(gradient)), gradient)
        if gradient @ step < 1e-6:
            break
        while (trial := loss(coefficients - step)) > best:
            step /= 2
        coefficients, best = coefficients - step, trial
    return coefficients
