"""Tau between all readers at once, on the data and on bootstrap samples of it."""

from collections.abc import Iterator

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.measures import tau_b


class Patterns:
    """Scores (readers, voxels), reduced to the distinct combinations that occur.

    A sample of voxels is then a count for each combination, and all of its cross-tables are one
    matrix product. NaN scores enter no table.
    """

    def __init__(self, scores: Array) -> None:
        levels = [np.unique(row[~np.isnan(row)]) for row in scores]
        # NaN sorts after the last level.
        ranks = np.stack(
            [np.searchsorted(known, row) for known, row in zip(levels, scores, strict=True)], 1
        ).astype(np.uint8)
        rows = ranks.view(f"V{len(scores)}").ravel()
        _, first, self._of_voxel = np.unique(rows, return_index=True, return_inverse=True)
        self._shape = len(scores), max(1, *map(len, levels))
        chosen = ranks[first, :, None] == np.arange(self._shape[1])
        chosen &= ~np.isnan(scores.T[first, :, None])
        self._indicators = chosen.reshape(len(first), np.prod(self._shape)).astype(float)

    def tau(self, times_drawn: Array | None = None) -> Array:
        """Tau-b (readers, readers), counting each voxel `times_drawn` (voxels,) times."""
        counts = np.bincount(self._of_voxel, times_drawn, len(self._indicators))
        tables = (self._indicators.T * counts) @ self._indicators
        return tau_b(tables.reshape(self._shape * 2).swapaxes(1, 2))


def draws(blocks: Array, samples: int, random: np.random.Generator) -> Iterator[Array]:
    """How often each voxel is drawn when whole `blocks` (voxels,) are drawn with replacement."""
    names, block = np.unique(blocks, return_inverse=True)
    for _ in range(samples):
        drawn = random.integers(len(names), size=len(names))
        yield np.bincount(drawn, minlength=len(names))[block]
