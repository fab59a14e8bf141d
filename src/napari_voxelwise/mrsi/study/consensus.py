"""Readings that draw on other scores: adjudication, and practice with feedback."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.scores import ADJUDICATION, AUTOMATIC, Item, Value
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import order
from napari_voxelwise.mrsi.study.store import Store

CONSENSUS = "consensus"
APART = 2
PRACTICE_COUNT = 30
Reader = tuple[str, str]  # name and mode


class Disagreement(NamedTuple):
    """A voxel, the classes between its lowest and highest score, and the scores by reader."""

    item: Item
    spread: int
    scores: dict[str, int]


class Feedback(NamedTuple):
    """A practice score beside that of `source`."""

    given: Value
    expected: Value
    source: str

    def describe(self) -> str:
        source = self.source[:1].upper() + self.source[1:]
        return f"You: {scale.describe(self.given)}. {source}: {scale.describe(self.expected)}."


def choose(store: Store, typed: Sequence[str]) -> list[list[str]]:
    """The stored key and mode of readers that are named as in a report."""
    known = {name: reader for reader, name in store.named_readers().items()}
    chosen = []
    for name in (scale.known_spelling(name, known) for name in typed):
        if name not in known:
            listed = ", ".join(known) or "none yet"
            raise InputError(f"There is no reader named “{name}”. The readers are: {listed}.")
        reader, mode = known[name]
        chosen.append([reader if mode == AUTOMATIC else store.roster.key_for(reader), mode])
    return chosen


def panel(store: Store, chosen: Sequence[Sequence[str]] = ()) -> list[Reader]:
    """Those of `choose`'s readers who still count; by default, every person who read unaided."""
    if not chosen:
        return [each for each in store.readers() if each[1] not in (AUTOMATIC, ADJUDICATION)]
    named = {(store.name_of(key, mode), mode) for key, mode in chosen}
    return [each for each in store.readers() if each in named]


def widest_first(store: Store, readers: Sequence[Reader], apart: int) -> list[Disagreement]:
    """The voxels where two of `readers` are `apart` classes apart or more."""
    names, found = store.named_readers(), []
    for case, scores in _stacked(store, readers).items():
        width = np.fmax.reduce(scores, initial=1) - np.fmin.reduce(scores, initial=5)
        for z, y, x in np.argwhere(apart <= width.T).tolist():
            if store.verdict(case).prostate:
                given = zip(readers, scores[:, x, y, z].tolist(), strict=True)
                named = {names[reader]: int(score) for reader, score in given if score >= 1}
                found.append(Disagreement(Item(case, x, y, z), int(width[x, y, z]), named))
    return sorted(found, key=lambda each: -each.spread)


def disputed(store: Store, settings: Mapping[str, Any]) -> list[Item]:
    """What an adjudication with these details offers."""
    readers = panel(store, settings.get("readers", ()))
    return [each.item for each in widest_first(store, readers, settings.get("apart", APART))]


def consensus_maps(
    store: Store, readers: Sequence[Reader], deciding: Sequence[Reader]
) -> dict[str, Array]:
    """`CODES` (x, y, z) by case: the median of `readers`, unless one of `deciding` has scored."""
    maps = {}
    for case, scores in _stacked(store, readers).items():
        scored = np.isfinite(scores).any(axis=0)
        maps[case] = np.zeros(scored.shape, np.int8)
        if scored.any():
            maps[case][scored] = scale.whole_scores(np.nanmedian(scores[:, scored], axis=0))
    for reader in deciding:
        for case, codes in store.score_maps(*reader).items():
            maps[case] = np.where(codes, codes, maps[case])
    return maps


def study_consensus(store: Store) -> dict[str, Array]:
    """People's median, overruled by readings marked as a consensus and then by adjudications."""
    people = panel(store)
    marked = [each for each in people if store.is_consensus(*each)]
    adjudicators = [each for each in store.readers() if each[1] == ADJUDICATION]
    return consensus_maps(store, people, marked + adjudicators)


def answers(store: Store, source: str) -> dict[str, Array]:
    """The `CODES` (x, y, z) by case of a reference standard or, for "", of the consensus."""
    return store.reference_maps(source) if source else study_consensus(store)


def practice_items(store: Store, settings: Mapping[str, Any]) -> list[Item]:
    """Voxels with an answer, equally many of each score, and the same for every reader."""
    wanted = {store.case_names[each] for each in settings.get("cases", ())} or set(store.cases)
    strata = {
        case: np.where(store.cases[case].pool & (codes < scale.REJECT_CODE), codes, 0)
        for case, codes in answers(store, settings.get("source", "")).items()
        if case in wanted and store.verdict(case).prostate
    }
    if not strata:
        return []
    # Another seed than the blinded readings', so that these are not the voxels of their subsample.
    plan, names = order.Plan(settings.get("count", PRACTICE_COUNT)), list(strata)
    rows = order.draw(list(strata.values()), plan, [store.seed, 1])
    return [Item(names[case], *rest) for case, *rest in rows.tolist()]


def _stacked(store: Store, readers: Sequence[Reader]) -> dict[str, Array]:
    """Scores (readers, x, y, z) by case, NaN wherever none of 1 to 5 was given."""
    maps = [store.score_maps(*reader) for reader in readers]
    return {
        name: scale.evaluable(np.reshape([each[name] for each in maps], (-1, *case.shape)))
        for name, case in store.cases.items()
    }
