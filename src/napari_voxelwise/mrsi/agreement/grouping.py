"""Which readers resemble each other, given the distances 1 - tau between them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from napari_voxelwise.geometry import Array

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
