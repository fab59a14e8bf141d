"""An agreement's tables, the same in CSV files, in the report and in the widget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.analysis import Agreement
from napari_voxelwise.mrsi.agreement.measures import Pair, scaling

MEASURES = ["voxels", "tau_b", "linear_kappa", "quadratic_kappa", "equal", "two_or_more_apart"]
UNITS = ("patients", "voxels")


@dataclass(frozen=True)
class Table:
    """Cells are text, whole numbers, floats, or None where the notes give a reason."""

    columns: list[str]
    rows: list[list[object]]

    def __post_init__(self) -> None:
        for row in self.rows:
            row[:] = [None if isinstance(c, float) and math.isnan(c) else c for c in row]


def square(agreement: Agreement, values: Array) -> Table:
    rows = [[name, *row] for name, row in zip(agreement.readers, values.tolist(), strict=True)]
    return Table(["reader", *agreement.readers], rows)


def pairs(agreement: Agreement) -> Table:
    spread = {unit: bootstrap.sd for unit, bootstrap in agreement.bootstraps.items()}
    rows = []
    for pair in agreement.pairs:
        cell = agreement.readers.index(pair.first), agreement.readers.index(pair.second)
        sds = [float(spread[unit][cell]) if unit in spread else None for unit in UNITS]
        own = int(agreement.overlap[cell]), float(agreement.pairwise_tau[cell])
        rows.append([pair.first, pair.second, *_measures(pair), *sds, *own])
    sd_columns = [f"tau_sd_{unit}" for unit in UNITS]
    return Table(["reader", "other", *MEASURES, *sd_columns, "pair_voxels", "pair_tau_b"], rows)


def intra_reader(agreement: Agreement) -> Table:
    rows = [
        [pair.first, agreement.ratings.repeats[pair.first].shape[1], *_measures(pair)]
        for pair in agreement.intra_reader
    ]
    return Table(["reader", "repeats", *MEASURES], rows)


def cross_tables(compared: Sequence[Pair], words: Sequence[str]) -> Table:
    """A row for each score of `reader`, and a column for each of `other`, named by `words`."""
    rows = [
        [pair.first, pair.second, word, *counts]
        for pair in compared
        for word, counts in zip(words, pair.table.tolist(), strict=True)
    ]
    return Table(["reader", "other", "score", *words], rows)


def groups(agreement: Agreement) -> Table:
    """The groups of the single-linkage tree and of the consensus tree, with their support."""
    consensus = agreement.consensus if agreement.tree else []
    rows: list[list[object]] = [
        [
            "; ".join(agreement.varied[index] for index in sorted(group)),
            agreement.tree.get(group),
            *(
                agreement.bootstraps[unit].support.get(group, 0.0)
                if unit in agreement.bootstraps
                else None
                for unit in UNITS
            ),
            "yes" if group in consensus else "no",
        ]
        for group in dict.fromkeys([*agreement.tree, *consensus])
    ]
    return Table(["readers", "distance", *(f"support_{u}" for u in UNITS), "in_consensus"], rows)


def coordinates(agreement: Agreement) -> Table:
    """Each reader's place in the multidimensional scaling."""
    points = scaling(agreement.distances)[0].tolist() if agreement.tree else []
    rows = [[name, *point] for name, point in zip(agreement.varied, points, strict=False)]
    return Table(["reader", "first_axis", "second_axis"], rows)


def _measures(pair: Pair) -> list[object]:
    return [pair.voxels, pair.tau, pair.kappa(1), pair.kappa(2), pair.equal, pair.two_or_more_apart]
