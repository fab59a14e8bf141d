"""Where a person should look first, and an automatic reader's maps in words."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import VALUES, Item, describe, evaluable
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import named_readers
from napari_voxelwise.mrsi.agreement.ratings import counted_ratings
from napari_voxelwise.mrsi.metabolites import METABOLITES
from napari_voxelwise.mrsi.study import Study

ORDERS = {
    "both": "Suspicious and uncertain in turn",
    "suspicious": "Most suspicious first",
    "uncertain": "Most uncertain first",
}
TITLES = {
    "ratio": "CC/C",
    "probability": "P(tumour)",
    "score": "Scores",
    **{name: name.capitalize() for name in METABOLITES},
    "linewidth": "Linewidth (Hz)",
    "snr": "SNR",
    "quality": "P(usable)",
}
FIXED_LIMITS = {"ratio": (0.0, 2.0), "probability": (0.0, 1.0), "quality": (0.0, 1.0)}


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


def limits_of(name: str, values: Array) -> tuple[float, float]:
    """The range in which to colour a map."""
    positive = values[np.isfinite(values) & (values > 0)]
    return FIXED_LIMITS.get(name, (0.0, float(np.quantile(positive, 0.99)) if positive.size else 1))


def describe_voxel(maps: Mapping[str, Array], voxel: tuple[int, int, int]) -> str:
    """The score, and the numbers or the reason behind it."""
    at = {name: values[voxel].item() for name, values in maps.items()}
    if not at["score"]:
        return "not scored."
    parts = [describe(VALUES[at["score"]]) + (f" ({at['reason']})" if at.get("reason") else "")]
    known = {name for name, value in at.items() if isinstance(value, float) and np.isfinite(value)}
    if "probability" in known:
        parts.append(f"tumour probability {at['probability']:.2f}")

    def measured(name: str) -> str:
        bound = f"\u00a0±\u00a0{at[f'{name}_crb']:.2g}" if f"{name}_crb" in known else ""
        return f"{at[name]:.3g}{bound}"

    if "ratio" in known:
        at_least = f"at least {at['ratio']:.3g}"
        parts.append(f"CC/C {at_least if at.get('lower_bound') else measured('ratio')}")
    if {"linewidth", "snr"} <= known:
        parts.append(f"linewidth {at['linewidth']:.1f} Hz; SNR {at['snr']:.0f}")
    amplitudes = ", ".join(f"{name} {measured(name)}" for name in METABOLITES if name in known)
    return "\n".join(f"{line}." for line in ("; ".join(parts), amplitudes.capitalize()) if line)
