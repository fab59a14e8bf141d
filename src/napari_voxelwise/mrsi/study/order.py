"""Which voxels a reading shows, and in what order."""

import json
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import ANATOMY, OUTSIDE_CODE, REJECT_CODE, Item
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import records

if TYPE_CHECKING:
    from napari_voxelwise.mrsi.study.study import Study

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


def reading_order(pool: Array, affine: Array) -> Array:
    """The voxels (n, 3) of `pool` slice by slice, each slice as a page is read on screen."""
    from napari_voxelwise.display import DisplayGrid

    grid = DisplayGrid(pool.shape, affine)
    on_screen = grid.to_display(np.arange(pool.size).reshape(pool.shape)).transpose(grid.order())
    flat = on_screen[pool.ravel()[on_screen]]
    return np.transpose(np.unravel_index(flat, pool.shape))


def blinded_order(strata: Sequence[Array], plan: Plan, seed: int, reader: str) -> Array:
    """Rows (case number, x, y, z, repeat). `strata` is an integer map a case, 0 where not to look.

    Every reader gets the same voxels and the same repeats, each in an order of their own.
    """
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
    count = len(chosen)
    repeated = np.arange(round(plan.repeats * count))

    own = np.random.default_rng([seed, zlib.crc32(reader.encode())])
    gap = min(REPEAT_GAP, count // 2)
    place = own.uniform(0, count, count)
    place[repeated] *= (count - gap) / max(count, 1)
    again = own.uniform(place[repeated] + gap, count)
    rows = np.column_stack(
        [voxels[np.append(chosen, chosen[repeated])], np.repeat([0, 1], [count, len(repeated)])]
    )
    return rows[np.argsort(np.append(place, again), kind="stable")].astype(np.int32)


def begin(study: "Study", reader: str, plan: Plan) -> None:
    """Fix a blinded reading's order in the study, unless that has been done."""
    if begun := study.plans().get(reader):
        if plan not in (begun, Plan()):
            raise InputError(
                f"The blinded reading of {reader} has begun with another subsample or other "
                "repeats. Resume it as it is, or read under a new name."
            )
        return
    rows = blinded_order(_strata(study, plan), plan, study.seed, reader)
    if not len(rows):
        raise InputError("There is no voxel in the gland to read.")
    plan_id = records.new_id()
    with study.database.transaction():
        study.database.insert("plans", [(plan_id, reader, time.time(), json.dumps(asdict(plan)))])
        study.database.add_arrays(plan_id, "", {"order": rows})


def items(study: "Study", reader: str, mode: str) -> list[Item]:
    """What a reading offers. If it began apart in two merged copies, the items of both."""
    if mode == ANATOMY:
        return [
            Item(name, *voxel)
            for name, case in study.cases.items()
            for voxel in reading_order(case.pool, case.affine).tolist()
        ]
    names = list(study.cases)
    plans = study.database.rows("SELECT id FROM plans WHERE reader = ? ORDER BY time, id", reader)
    rows = np.concatenate([study.database.array(plan, "", "order") for (plan,) in plans]).tolist()
    return list(dict.fromkeys(Item(names[case], x, y, z, again) for case, x, y, z, again in rows))


def _strata(study: "Study", plan: Plan) -> list[Array]:
    readers = study.readers()
    if plan.balance_by:
        modes = [mode for reader, mode in readers if reader == plan.balance_by]
        if not modes:
            raise InputError(f"The study has no scores by {plan.balance_by} to balance by.")
        maps = study.score_maps(plan.balance_by, modes[0]).values()
        return [np.where(codes < REJECT_CODE, codes, 0) for codes in maps]
    with_anatomy = [study.score_maps(*each) for each in readers if each[1] == ANATOMY]
    strata = []
    for number, (name, case) in enumerate(study.cases.items(), 1):
        pool = case.pool
        if case.gland is None and with_anatomy:
            # Without a mask, readers outline the gland by marking what lies outside it.
            codes = np.stack([maps[name] for maps in with_anatomy])
            outside = codes == OUTSIDE_CODE
            pool = pool & ~(outside.any(axis=0) & (outside | (codes == 0)).all(axis=0))
        strata.append(pool * number)
    return strata
