"""Where a person should look first, and an automatic reader's maps in words."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import Item, evaluable
from napari_voxelwise.mrsi.study import Study, consensus
from napari_voxelwise.mrsi.study.consensus import Disagreement

ORDERS = {
    "both": "Suspicious and uncertain in turn",
    "suspicious": "Most suspicious first",
    "uncertain": "Most uncertain first",
}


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
    chosen = (
        consensus.panel(study, consensus.choose(study, readers)) if readers else study.readers()
    )
    return consensus.widest_first(study, chosen, apart)
