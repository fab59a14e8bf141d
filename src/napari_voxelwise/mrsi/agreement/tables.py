"""An agreement's tables, the same in CSV files, in the report and in the widget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.accuracy import LESIONS, VOXELS, Performance
from napari_voxelwise.mrsi.agreement.analysis import Agreement
from napari_voxelwise.mrsi.agreement.measures import Pair, scaling

MEASURES = ["voxels", "tau_b", "linear_kappa", "quadratic_kappa", "equal", "two_or_more_apart"]
UNITS = ("patients", "voxels")
LIMITS = ("", "_low", "_high")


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
    sd = {unit: bootstrap.sd for unit, bootstrap in agreement.bootstraps.items()}
    rows = []
    for pair in agreement.pairs:
        cell = agreement.readers.index(pair.first), agreement.readers.index(pair.second)
        sds = [float(sd[unit][cell]) if unit in sd else None for unit in UNITS]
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


def accuracy(agreement: Agreement, level: str = VOXELS) -> Table:
    """Each reader against the reference standard; no rows without one."""
    counts = ["tumour_voxels", "other_voxels"] if level == VOXELS else ["lesions", "sextants"]
    columns = ["reader", "auc", "auc_low", "auc_high", "sensitivity", "specificity"]
    columns += [f"{name}{end}" for name in Performance._fields[1:] for end in LIMITS[1:]]
    columns += [*counts, "patients", *(f"measure_auc{end}" for end in LIMITS)]
    rows: list[list[object]] = []
    for each in agreement.accuracy.readers[level] if agreement.accuracy else ():
        auc, found, cleared = each.performance
        row = [each.reader, *auc, found.value, cleared.value, *found[1:], *cleared[1:]]
        rows.append([*row, each.positives, each.negatives, each.patients, *each.measure_auc])
    return Table(columns, rows)


def lesion_accuracy(agreement: Agreement) -> Table:
    table = accuracy(agreement, LESIONS)
    false = agreement.accuracy.false_findings.values() if agreement.accuracy else ()
    rows = [[*row, count] for row, count in zip(table.rows, false, strict=True)]
    return Table([*table.columns, "false_findings"], rows)


def differences(agreement: Agreement) -> Table:
    """`reader` less `other`, on the voxels or regions that both scored."""
    columns = [f"{name}_difference{end}" for name in Performance._fields for end in LIMITS]
    rows: list[list[object]] = [
        [each.first, each.second, level, each.count, *chain(*each.performance)]
        for level, found in (agreement.accuracy.differences if agreement.accuracy else {}).items()
        for each in found
    ]
    return Table(["reader", "other", "level", "count", *columns], rows)


def roc(agreement: Agreement) -> Table:
    rows: list[list[object]] = [
        [each.reader, level, sensitivity, 1 - false_rate]
        for level, found in (agreement.accuracy.readers if agreement.accuracy else {}).items()
        for each in found
        if each.positives and each.negatives
        for false_rate, sensitivity in each.curve.T.tolist()
    ]
    return Table(["reader", "level", "sensitivity", "specificity"], rows)


def _measures(pair: Pair) -> list[object]:
    return [pair.voxels, pair.tau, pair.kappa(1), pair.kappa(2), pair.equal, pair.two_or_more_apart]
