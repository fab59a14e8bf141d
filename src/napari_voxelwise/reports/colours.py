"""Colour scales for maps, shared by the viewer and the reports."""

from collections.abc import Iterable
from math import ceil, floor, log10

import numpy as np

from napari_voxelwise.geometry import Array

# Okabe and Ito's colours, which stay distinct with colour blindness.
DISTINCT = ("#e69f00", "#56b4e9", "#009e73", "#d55e00", "#cc79a7", "#0072b2", "#b8ab00", "#8c8c8c")
SAMPLE = 20_000


def upper_limit(maps: Iterable[Array]) -> float:
    """A round top for one scale from zero that serves all of `maps`, in their units.

    Least squares throws D* to its bound in many voxels, so neither the maximum nor a high
    percentile alone would leave any contrast.
    """
    tops = []
    for values in maps:
        flat = values.ravel(order="K")
        sparse = flat[:: flat.size // (10 * SAMPLE) | 1]
        if np.count_nonzero(np.isfinite(sparse)) > SAMPLE // 10:
            flat = sparse
        flat = flat[np.isfinite(flat)]
        if flat.size:
            sample = np.abs(flat[:: flat.size // SAMPLE + 1])
            median, high = np.percentile(sample, [50, 98])
            tops.append(min(high, 6 * median) or high or sample.max())
    top = float(np.median(tops)) if tops else 0
    if not top:
        return 1.0
    step = 10.0 ** floor(log10(top))
    step /= 2 if top < 5 * step else 1
    return float(f"{ceil(top / step) * step:.2g}")


def white_level(image: Array) -> float:
    """The value (of x, y, z) to show as white, from a sample of the voxels."""
    step = max(1, round((image.size / 8000) ** (1 / 3)))
    sample = image[::step, ::step, ::step]
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.percentile(sample, 99.5)) if sample.size else 1.0
