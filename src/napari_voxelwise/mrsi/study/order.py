"""Which voxels a reading shows, and in what order."""

import json
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import (
    ADJUDICATION,
    ANATOMY,
    BLINDED,
    OUTSIDE_CODE,
    REJECT_CODE,
    Item,
    known_spelling,
)
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.mrsi.study.events import Kind
from napari_voxelwise.mrsi.study.store import Store

REPEAT_GAP = 50  # spectra, at least, before a repeat; half the reading if that is less


@dataclass(frozen=True)
class Plan:
    """A blinded reading's extent.

    `subsample` is the number of spectra to draw, equally from each case or, with `balance_by`,
    equally from each score that this other reader gave. `repeats` is the fraction shown twice.
    """

    subsample: int | None = None
    repeats: float = 0.0
    balance_by: str | None = None

    def __post_init__(self) -> None:
        if self.subsample is not None and self.subsample < 1:
            raise InputError(f"A subsample has at least one spectrum, not {self.subsample}.")
        if not 0 <= self.repeats <= 1:
            raise InputError(f"Repeats are a fraction from 0 to 1, not {self.repeats:g}.")
        if self.balance_by and self.subsample is None:
            raise InputError("Balancing by a reader's scores needs the size of the subsample.")

    def describe(self) -> str:
        spectra = "all spectra" if self.subsample is None else f"{self.subsample:,} spectra"
        balance = f" balanced by the scores of {self.balance_by}" if self.balance_by else ""
        return f"{spectra}{balance}, {100 * self.repeats:g} % repeated"


def reading_order(pool: Array, affine: Array) -> Array:
    """The voxels (n, 3) of `pool` slice by slice, each slice as a page is read on screen."""
    from napari_voxelwise.display import DisplayGrid

    grid = DisplayGrid(pool.shape, affine)
    on_screen = grid.to_display(np.arange(pool.size).reshape(pool.shape)).transpose(grid.order())
    flat = on_screen[pool.ravel()[on_screen]]
    return np.transpose(np.unravel_index(flat, pool.shape))


def anatomy_items(store: Store) -> list[Item]:
    return [
        Item(name, *voxel)
        for name, case in store.cases.items()
        for voxel in reading_order(case.pool, case.affine).tolist()
    ]


def draw(strata: Sequence[Array], plan: Plan, seed: Sequence[int]) -> Array:
    """Rows (case number, x, y, z, repeat). `strata` is an integer map a case, 0 to leave out."""
    voxels = np.concatenate(
        [np.insert(np.argwhere(each), 0, number, axis=1) for number, each in enumerate(strata)]
    )
    stratum = np.concatenate([each[each != 0] for each in strata])
    shared = np.random.default_rng(seed)
    chosen = shared.permutation(len(voxels))
    if plan.subsample is not None:
        # Take each stratum's first voxel, then each one's second, and so on.
        turn = np.zeros(len(chosen), int)
        for label in np.unique(stratum):
            members = stratum[chosen] == label
            turn[members] = np.arange(members.sum())
        chosen = shared.permutation(chosen[np.argsort(turn, kind="stable")[: plan.subsample]])
    repeated = chosen[: round(plan.repeats * len(chosen))]
    again = np.repeat([0, 1], [len(chosen), len(repeated)])
    return np.column_stack([voxels[np.append(chosen, repeated)], again]).astype(np.int32)


def shuffle(rows: Array, seed: Sequence[int]) -> Array:
    """`draw`'s rows in random order, with each repeat well after its first showing."""
    first, repeats = rows[rows[:, 4] == 0], rows[rows[:, 4] != 0]
    index = {tuple(row): at for at, row in enumerate(first[:, :4].tolist())}
    repeated = np.array([index[tuple(row)] for row in repeats[:, :4].tolist()], int)
    random, count = np.random.default_rng(seed), len(first)
    gap = min(REPEAT_GAP, count // 2)
    place = random.uniform(0, count, count)
    place[repeated] *= (count - gap) / max(count, 1)
    again = random.uniform(place[repeated] + gap, count)
    return np.concatenate([first, repeats])[np.argsort(np.append(place, again), kind="stable")]


def plans(store: Store) -> dict[str, Plan]:
    """The plan with which each reader began, except for those who are withdrawn."""
    rows = reversed(store.plan_rows())
    return {name: _plan(settings) for _, name, settings in rows if name not in store.withdrawn}


def protocol(store: Store) -> Plan | None:
    return next((_plan(event.details) for event in store.stored_events(Kind.PROTOCOL)[::-1]), None)


def fix_protocol(store: Store, plan: Plan) -> Plan:
    plan = _spelt(store, plan)
    settings, rows = _drawn(store, plan)
    what = f"fixed the blinded protocol: {plan.describe()}"
    store.add_event(Kind.PROTOCOL, what, settings, {"order": rows})
    return plan


def begin(store: Store, reader: str, plan: Plan) -> None:
    """Fix a blinded reading's order in the study, unless that has been done.

    Every reader with this plan gets the same voxels and repeats, each in an order of their own.
    """
    plan = _spelt(store, plan)
    if begun := plans(store).get(reader):
        if plan not in (begun, Plan()):
            raise InputError(
                f"The blinded reading of {reader} has begun with another subsample or other "
                "repeats. Resume it as it is, or read under a new name."
            )
        return
    if fixed := store.stored_events(Kind.PROTOCOL):
        settings, rows = fixed[-1].details, store.database.array(fixed[-1].id, "", "order")
        if plan not in (_plan(settings), Plan()):
            raise InputError(
                f"This study's blinded protocol is fixed: {_plan(settings).describe()}. "
                "Begin without a subsample or repeats of your own."
            )
    else:
        settings, rows = _drawn(store, plan)
    plan_id, key = records.new_id(), store.roster.key_for(reader)
    with store.database.transaction():
        store.database.insert("plans", [(plan_id, key, time.time(), json.dumps(settings))])
        store.database.add_arrays(plan_id, "", {"order": shuffle(rows, _seed(store, key))})


def blinded_items(store: Store, reader: str) -> list[Item]:
    """What a blinded reading offers. If it began apart in two merged copies, the items of both.

    Once a case is added or a mask replaced, all that is unscored is shuffled afresh, so that its
    place says nothing about whether a spectrum is new.
    """
    begun = [(plan, settings) for plan, name, settings in store.plan_rows() if name == reader]
    items: dict[Item, None] = {}
    masks: dict[str, str] = {}
    for plan_id, settings in begun:
        drawn_on = _drawn_on(store, settings)
        names = [name for name, _ in drawn_on]
        rows = store.database.array(plan_id, "", "order").tolist()
        items |= {Item(names[row[0]], *row[1:]): None for row in rows}
        masks = dict(drawn_on) | masks
    amended = [name for name in store.cases if masks.get(name) != store.mask_revision(name)]
    if not amended:
        return [item for item in items if item.case in store.cases]

    plan, names = _plan(begun[0][1]), list(store.cases)
    share = plan.subsample and max(1, round(plan.subsample / len(_drawn_on(store, begun[0][1]))))
    for name in amended:
        pool = store.cases[name].pool
        if name in masks:
            items = {item: None for item in items if item.case != name or pool[item.voxel]}
        if name not in masks or share is None:
            extra = Plan(share, 0 if name in masks else plan.repeats)
            row = store.case_rows[name]
            rows = draw([pool.astype(int)], extra, _seed(store, row.digest or row.id)).tolist()
            items |= {Item(name, *rest): None for _, *rest in rows}
    numbers = {name: number for number, name in enumerate(names)}
    wanted = sorted((numbers[item.case], *item[1:]) for item in items if item.case in numbers)
    seed = _seed(store, begun[0][0], *(name + store.mask_revision(name) for name in amended))
    rows = shuffle(np.reshape(wanted, (-1, 5)), seed).tolist()
    scored = [score.item for score in store.standing(reader, BLINDED) if score.case in numbers]
    return list(dict.fromkeys([*scored, *(Item(names[case], *rest) for case, *rest in rows)]))


def _seed(store: Store, *words: str) -> list[int]:
    return [store.seed, *(zlib.crc32(word.encode()) for word in words)]


def _plan(settings: Mapping[str, Any]) -> Plan:
    return Plan(settings["subsample"], settings["repeats"], settings["balance_by"])


def _spelt(store: Store, plan: Plan) -> Plan:
    known = [name for name, _ in store.readers()]
    return replace(plan, balance_by=plan.balance_by and known_spelling(plan.balance_by, known))


def _drawn_on(store: Store, settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The cases that an order's numbers stand for, each with the revision of its mask then."""
    if "cases" in settings:
        return [(store.case_names[identity], mask) for identity, mask in settings["cases"]]
    # Format 1 did not list them, as there were no others than the first.
    return [(name, "") for name in store.case_names.values() if not store.case_rows[name].added]


def _drawn(store: Store, plan: Plan) -> tuple[Mapping[str, Any], Array]:
    """The settings to store and the rows. A subsample is drawn once, whatever is amended later."""
    for plan_id, _, settings in store.plan_rows():
        if plan.subsample and _plan(settings) == plan:
            return settings, store.database.array(plan_id, "", "order")
    strata = _strata(store, plan)
    if not any(each.any() for each in strata):
        raise InputError("There is no voxel in the gland to read.")
    cases = [(store.case_id(name), store.mask_revision(name)) for name in store.cases]
    return asdict(plan) | {"cases": cases}, draw(strata, plan, [store.seed])


def _strata(store: Store, plan: Plan) -> list[Array]:
    readers = store.readers()
    if plan.balance_by:
        modes = [mode for reader, mode in readers if reader == plan.balance_by]
        modes.sort(key=lambda mode: mode == ADJUDICATION)
        if not modes:
            raise InputError(f"The study has no scores by {plan.balance_by} to balance by.")
        maps = store.score_maps(plan.balance_by, modes[0]).values()
        return [np.where(codes < REJECT_CODE, codes, 0) for codes in maps]
    with_anatomy = [store.score_maps(*each) for each in readers if each[1] == ANATOMY]
    strata = []
    for number, (name, case) in enumerate(store.cases.items(), 1):
        pool = case.pool
        if case.gland is None and with_anatomy:
            # Without a mask, readers outline the gland by marking what lies outside it.
            codes = np.stack([maps[name] for maps in with_anatomy])
            outside = codes == OUTSIDE_CODE
            pool = pool & ~(outside.any(axis=0) & (outside | (codes == 0)).all(axis=0))
        strata.append(pool * number)
    return strata
