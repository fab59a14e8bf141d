"""From CC/C to the five-point scale."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import whole_scores
from napari_voxelwise.geometry import Array

Cuts = tuple[float, ...]
"""Four ratios: those from which a voxel scores 2, 3, 4 and 5."""

# Zechmann, Menze et al., for their fitters at 1.5 T and TE 120 ms.
PRESETS: dict[str, Cuts] = {
    "paper-ft": (0.89, 1.29, 1.96, 5.34),
    "paper-f1": (0.89, 1.30, 1.90, 3.90),
    "paper-f2": (0.81, 1.10, 1.80, 4.50),
}
REPEATS = 100
FEWEST_IN_CLASS = 3


def parse_cuts(typed: str | Sequence[float]) -> Cuts:
    """A preset's name, or four rising numbers. Decimal commas need spaces or ; between them."""
    text = typed if isinstance(typed, str) else " ".join(map(str, typed))
    text = text.strip().strip(",;")
    if text.lower() in PRESETS:
        return PRESETS[text.lower()]
    parts = re.split(r",?[\s;]+", text)
    if len(parts) != 4:
        parts = re.split(r"[\s;,]+", text)
    try:
        cuts = tuple(float(part.replace(",", ".")) for part in parts)
    except ValueError:
        cuts = ()
    if len(cuts) != 4 or not all(low < high for low, high in pairwise((0, *cuts, math.inf))):
        raise InputError(
            "Thresholds are four rising ratios above zero, such as 0.6 0.8 1.1 1.8, or one of "
            f"{', '.join(PRESETS)}; not “{text[:60]}”."
        )
    return cuts


def listed(cuts: Sequence[float]) -> str:
    return ", ".join(f"{cut:.3g}" if cut < math.inf else "never" for cut in cuts)


def score_ratios(ratio: Array, zone: Array, cuts: Mapping[int, Cuts]) -> Array:
    """Scores 1 to 5. `cuts` go by zone label, and those under 0 serve every other zone."""
    scores = 1 + np.searchsorted(cuts[0], ratio, side="right")
    for label in cuts.keys() - {0}:
        scores[zone == label] = 1 + np.searchsorted(cuts[label], ratio[zone == label], side="right")
    return scores


def learn_cuts(ratio: Array, scores: Array, seed: int = 0) -> Cuts | None:
    """The cuts that best reproduce readers' `scores` (n,) from `ratio` (n,), NaN aside.

    A class that the readers hardly used gets no ratios. None unless they gave both low and high
    scores: cuts learned from healthy tissue alone would call a tumour healthy.
    """
    classes = whole_scores(scores)
    samples = {score: ratio[(classes == score) & np.isfinite(ratio)] for score in range(1, 6)}
    used = [score for score, sample in samples.items() if len(sample) >= FEWEST_IN_CLASS]
    if not used or used[0] > 2 or used[-1] < 4:
        return None
    random = np.random.default_rng(seed)
    cuts = [0.0] * (used[0] - 1)
    for low, high in pairwise(used):
        cuts += [_mean_cut(samples[low], samples[high], random)] * (high - low)
    return tuple(sorted(cuts + [math.inf] * (5 - used[-1])))


def _mean_cut(lower: Array, upper: Array, random: np.random.Generator) -> float:
    """Over `REPEATS` subsamples of equal size, the mean of the middle one of the best cuts."""
    values, ranks = np.unique(np.append(lower, upper), return_inverse=True)
    # A key sorts as its ratio does, and its last bit tells the class.
    keys = np.split(2 * ranks.astype(np.int32), [len(lower)])
    few, many = sorted((keys[0], keys[1] + 1), key=len)
    drawn = [random.choice(many, len(few), replace=False, shuffle=False) for _ in range(REPEATS)]
    both = np.sort(np.hstack([np.tile(few, (REPEATS, 1)), drawn]))
    # A cut above a ratio mends an error if that is of the lower class, and else makes one.
    errors, places = (2 * (both[:, :-1] & 1) - 1).cumsum(axis=1, dtype=np.int32), both >> 1
    errors[places[:, 1:] == places[:, :-1]] = both.shape[1]
    rows, best = np.nonzero(errors == errors.min(axis=1, keepdims=True))
    counts = np.bincount(rows)
    middle = best[counts.cumsum() - (counts + 1) // 2, None]
    return float(values[np.take_along_axis(places, middle + np.arange(2), axis=1)].mean())
