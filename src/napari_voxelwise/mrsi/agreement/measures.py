"""Agreement between two readers, from their cross-table.

Every function takes tables of counts (..., k, k), with one reader's ordered scores down the rows
and the other's along the columns, and is NaN where its measure is undefined.
"""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array

CLASSES = 5
FEWEST_VOXELS = 3


def whole_scores(scores: Array) -> Array:
    """Round mean scores to the scale. Halves go towards undecided, so that neither end gains."""
    return np.where(scores < 3, np.floor(scores + 0.5), np.ceil(scores - 0.5))


def cross_table(first: Array, second: Array) -> Array:
    """Counts (5, 5) of the voxels where neither of two rows of scores is NaN."""
    both = ~np.isnan(first + second)
    rows, columns = (whole_scores(scores[both]).astype(int) - 1 for scores in (first, second))
    return np.bincount(rows * CLASSES + columns, minlength=CLASSES**2).reshape(CLASSES, CLASSES)


def tau_b(tables: Array) -> Array:
    """Kendall's tau-b: (concordant - discordant pairs) / sqrt(untied pairs of each reader)."""
    tables = np.asarray(tables, float)
    levels = np.arange(tables.shape[-1])
    order = np.sign(levels[:, None] - levels).astype(float)
    excess = (tables * (order @ tables @ order.T)).sum((-2, -1))
    pairs = tables.sum((-2, -1)) ** 2
    untied_rows = pairs - (tables.sum(-1) ** 2).sum(-1)
    untied_columns = pairs - (tables.sum(-2) ** 2).sum(-1)
    return _quotient(excess, np.sqrt(untied_rows * untied_columns))


def weighted_kappa(tables: Array, power: int = 1) -> Array:
    """Cohen's kappa with linear (`power` 1) or quadratic (2) weights."""
    tables = np.asarray(tables, float)
    penalty = _steps_apart(tables) ** power
    by_chance = tables.sum(-1)[..., :, None] * tables.sum(-2)[..., None, :]
    observed = (penalty * tables).sum((-2, -1)) * tables.sum((-2, -1))
    return 1 - _quotient(observed, (penalty * by_chance).sum((-2, -1)))


@dataclass(frozen=True, eq=False)
class Pair:
    """Two rows of scores compared. `table` is (5, 5), with `first` down the rows."""

    first: str
    second: str
    table: Array
    tau: float

    @property
    def voxels(self) -> int:
        return int(self.table.sum())

    @property
    def equal(self) -> int:
        return int(np.trace(self.table))

    @property
    def two_or_more_apart(self) -> int:
        return int(self.table[_steps_apart(self.table) >= 2].sum())

    def kappa(self, power: int = 1) -> float:
        return float(weighted_kappa(self.table, power)) if self.voxels >= FEWEST_VOXELS else np.nan


def _steps_apart(tables: Array) -> Array:
    levels = np.arange(tables.shape[-1])
    return np.abs(levels[:, None] - levels)


def _quotient(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.nan)
