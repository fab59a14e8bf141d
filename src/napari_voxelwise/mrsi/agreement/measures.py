"""Agreement between two readers, from their cross-table.

Every function takes tables of counts (..., k, k), with one reader's ordered scores down the rows
and the other's along the columns, and is NaN where its measure is undefined.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_voxelwise.formats.scores import whole_scores
from napari_voxelwise.geometry import Array
from napari_voxelwise.parallel import single_threaded_algebra

CLASSES = 5
FEWEST_VOXELS = 3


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


# Tau between all readers at once, on the data and on bootstrap samples of it.


class ScorePatterns:
    """Scores (readers, voxels), reduced to the distinct combinations that occur.

    A sample of voxels is then a count for each combination, and all of its cross-tables are one
    matrix product. NaN scores enter no table.
    """

    def __init__(self, scores: Array) -> None:
        levels = [np.unique(row[~np.isnan(row)]) for row in scores]
        # NaN sorts after the last level.
        ranks = np.stack(
            [np.searchsorted(known, row) for known, row in zip(levels, scores, strict=True)], 1
        ).astype(np.uint16)
        rows = ranks.view(f"V{2 * len(scores)}").ravel()
        _, first, self._of_voxel = np.unique(rows, return_index=True, return_inverse=True)
        # A column for each level of each reader. Single precision counts exactly to 16 million.
        self._indicators = np.hstack(
            [row[first, None] == known for known, row in zip(levels, scores, strict=True)],
            dtype=np.float32,
        )
        sizes = np.array([len(known) for known in levels])
        self._used = np.arange(max(sizes.max(), 1)) < sizes[:, None]

    def tau(self, times_drawn: Array | None = None) -> Array:
        """Tau-b (readers, readers), counting each voxel `times_drawn` (voxels,) times."""
        counts = np.bincount(self._of_voxel, times_drawn, len(self._indicators)).astype(np.float32)
        drawn, used = self._indicators[counts > 0], np.flatnonzero(self._used)
        tables = np.zeros((self._used.size,) * 2)
        with single_threaded_algebra():
            tables[np.ix_(used, used)] = drawn.T @ (drawn * counts[counts > 0, None])
            return tau_b(tables.reshape(self._used.shape * 2).swapaxes(1, 2))


def draws(blocks: Array, samples: int, random: np.random.Generator) -> Iterator[Array]:
    """How often each voxel is drawn when whole `blocks` (voxels,) are drawn with replacement."""
    names, block = np.unique(blocks, return_inverse=True)
    for _ in range(samples):
        drawn = random.integers(len(names), size=len(names))
        yield np.bincount(drawn, minlength=len(names))[block]


# Which readers resemble each other, given the distances 1 - tau between them.

Group = frozenset[int]


def single_linkage(distances: Array) -> dict[Group, float]:
    """Each group of the single-linkage tree and the distance at which it forms, lowest first.

    Readers that join at the same distance join at once. scipy's binary tree would order them by
    their position in the list, and the bootstrap would then report support for that accident.
    """
    distances = np.round(distances, 12)
    group_of = [frozenset([reader]) for reader in range(len(distances))]
    groups: dict[Group, float] = {}
    rows, columns = np.triu_indices(len(distances), 1)
    for height, row, column in sorted(zip(distances[rows, columns], rows, columns, strict=True)):
        if column in group_of[row]:
            continue
        for part in group_of[row], group_of[column]:
            if groups.get(part) == height:
                del groups[part]
        joined = group_of[row] | group_of[column]
        groups[joined] = float(height)
        for reader in joined:
            group_of[reader] = joined
    return groups


def support(samples: Sequence[Array]) -> dict[Group, float]:
    """The share of distance matrices whose single-linkage tree has each group."""
    counts = Counter(group for distances in samples for group in single_linkage(distances))
    return {group: count / len(samples) for group, count in counts.items()}


def scaling(distances: Array) -> tuple[Array, float]:
    """Classical multidimensional scaling: points (readers, 2), and the share of variance shown."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    variances, axes = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    variances, axes = variances[::-1].clip(0), axes[:, ::-1]
    points = axes[:, :2] * np.sqrt(variances[:2])
    # An eigenvector's sign is arbitrary; fix it, so that the picture is the same everywhere.
    points *= np.where(points[np.abs(points).argmax(0), [0, 1]] < 0, -1, 1)
    return points, float(variances[:2].sum() / variances.sum()) if variances.any() else 1.0
