"""Where a person should look first, and an automatic reader's maps in words."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import Item, evaluable
from napari_voxelwise.mrsi.agreement import named_readers
from napari_voxelwise.mrsi.agreement.ratings import counted_ratings
from napari_voxelwise.mrsi.study import Study

ORDERS = {
    "both": "Suspicious and uncertain in turn",
    "suspicious": "Most suspicious first",
    "uncertain": "Most uncertain first",
}


class Disagreement(NamedTuple):
    """A voxel, the classes between its lowest and highest score, and the scores by reader."""

    item: Item
    spread: int
    scores: dict[str, int]


def guides(study: Study) -> list[str]:
    """The automatic readers, best first: context, then pattern, and people's before simulation."""
    runs = study.runs()
    rank = {"context": 0, "pattern": 1}
    return sorted(
        runs, key=lambda n: (rank.get(runs[n].settings.get("method", ""), 2), runs[n].label)
    )


def assisted_order(study: Study, reader: str, case: str, order: str = "both") -> list[Item]:
    """A case's voxels for `Reading.set_order`. Those that `reader` rejected come last."""
    if order not in ORDERS:
        raise InputError(f"The order is one of {', '.join(ORDERS)}, not “{order}”.")
    if not (verdict := study.verdict(case)).prostate:
        raise InputError(verdict.describe(case))
    maps = study.run_maps(reader, case)
    if not maps:
        raise InputError(f"No automatic reader named “{reader}” has scored {case}.")
    scores = evaluable(maps["score"])
    scored = np.isfinite(scores)
    suspicion = maps.get("probability", (scores - 1) / 4)[scored]
    by_suspicion = np.lexsort((-maps.get("ratio", scores)[scored], -suspicion))
    by_uncertainty = np.argsort(abs(suspicion - 0.5), kind="stable")
    ranks = {
        "both": chain.from_iterable(zip(by_suspicion, by_uncertainty, strict=True)),
        "suspicious": by_suspicion,
        "uncertain": by_uncertainty,
    }[order]
    first = np.argwhere(scored)[list(dict.fromkeys(ranks))].tolist()
    last = np.argwhere(study.cases[case].pool & ~scored).tolist()
    return [Item(case, *voxel) for voxel in first + last]


def disagreements(study: Study, readers: Sequence[str] = (), apart: int = 2) -> list[Disagreement]:
    """The voxels where two of `readers` (default: all) differ by `apart` or more, widest first."""
    names = named_readers(study)
    ratings = counted_ratings(study)
    # A reader who has taken back every score is still one of the study's.
    silent = set(names.values()) - set(ratings.readers)
    readers = [name for name in readers or ratings.readers if name not in silent]
    scores = ratings.scores(readers)
    spread = np.fmax.reduce(scores, initial=1) - np.fmin.reduce(scores, initial=5)
    found = np.flatnonzero(spread >= apart)
    found = found[np.lexsort((*ratings.voxels[found].T[[1, 2, 3, 0]], -spread[found]))]
    return [
        Disagreement(
            Item(ratings.cases[case], x, y, z),
            int(width),
            {name: int(score) for name, score in zip(readers, given, strict=True) if score >= 1},
        )
        for (case, x, y, z), width, given in zip(
            ratings.voxels[found].tolist(), spread[found], scores.T[found].tolist(), strict=True
        )
    ]
