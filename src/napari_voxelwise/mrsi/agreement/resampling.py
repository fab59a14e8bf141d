"""Tau between all readers at once, on the data and on bootstrap samples of it."""

from collections.abc import Iterator

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.measures import tau_b
from napari_voxelwise.mrsi.pipeline import single_threaded_algebra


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
