"""Readers against a reference standard: ROC curves, AUC, sensitivity and specificity."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import evaluable, whole_scores
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.measures import draws
from napari_voxelwise.mrsi.agreement.ratings import Ratings
from napari_voxelwise.parallel import single_threaded_algebra
from napari_voxelwise.progress import Progress, silent

TUMOUR_FROM = 4
SAMPLES = 2000
FEWEST_PATIENTS = 3  # with tumour, and with tissue free of it
MOST_CELLS = 2**24  # of a case's grid, and of a table of patients by distinct values
VOXELS, LESIONS = "voxels", "lesions"
NEIGHBOURS = np.ones((3, 3, 3), bool)


class Interval(NamedTuple):
    """A value and its 95 % confidence limits, each NaN where it cannot be had."""

    value: float
    low: float
    high: float


class Performance(NamedTuple):
    auc: Interval
    sensitivity: Interval
    specificity: Interval


@dataclass(frozen=True, eq=False)
class ReaderAccuracy:
    """`curve` is (2, points): 1 - specificity, and sensitivity.

    `measure_auc` is that of an automatic reader's ratio or probability, before it became a score.
    """

    reader: str
    performance: Performance
    positives: int
    negatives: int
    patients: int
    curve: Array
    measure_auc: Interval


@dataclass(frozen=True, eq=False)
class Difference:
    """`first` less `second`, on the `count` voxels or regions that both scored."""

    first: str
    second: str
    performance: Performance
    count: int


@dataclass(frozen=True, eq=False)
class Accuracy:
    """`readers` and `differences` go by level, `VOXELS` or `LESIONS`.

    `false_findings` counts each reader's clusters of 4 and 5 that touch no lesion.
    """

    reference: str
    readers: dict[str, list[ReaderAccuracy]]
    differences: dict[str, list[Difference]]
    false_findings: dict[str, int]
    samples: int
    notes: list[str]


class _Level(NamedTuple):
    """The things that are judged: the `patient` (m,) of each, and whether it is `tumour` (m,)."""

    patient: Array
    tumour: Array


def accuracy(
    ratings: Ratings,
    readers: Sequence[str],
    reference: str,
    samples: int = SAMPLES,
    seed: int = 0,
    progress: Progress = silent,
) -> Accuracy:
    """Judge `readers` by one of `ratings.references`, each on all that it scored."""
    truth = evaluable(whole_scores(ratings.references[reference]))
    known, tumour = np.isfinite(truth), truth >= TUMOUR_FROM
    patients, patient = np.unique(ratings.voxels[known, 0], return_inverse=True)
    # The first row is the data themselves.
    each = np.arange(len(patients))
    resampled = draws(each, samples, np.random.default_rng(seed)) if len(each) else ()
    weights = np.array([np.ones(len(each)), *resampled])
    region, is_lesion = regions(ratings, known, tumour)
    inside = region >= 0
    owner = np.zeros(len(is_lesion), int)
    owner[region[inside]] = patient[inside[known]]

    def by_region(values: Array, name: str) -> Array:
        """The highest value. A lesion whose spectra were all rejected is a missed one."""
        read = inside & np.isfinite(ratings.codes[name])
        highest = np.full(len(is_lesion), np.nan)
        np.fmax.at(highest, region[read], np.nan_to_num(values[read], nan=-np.inf))
        return highest

    levels = {
        VOXELS: (_Level(patient, tumour[known]), lambda values, _: values[known]),
        LESIONS: (_Level(owner, is_lesion), by_region),
    }
    scores = dict(zip(readers, ratings.scores(readers), strict=True))
    judged: dict[str, list[ReaderAccuracy]] = {}
    differences: dict[str, list[Difference]] = {}
    with single_threaded_algebra():
        for step, (unit, (level, gather)) in enumerate(levels.items()):
            rows = {name: gather(scores[name], name) for name in readers}
            measures = {name: gather(row, name) for name, row in ratings.measures.items()}
            judged[unit] = [_judge(n, rows[n], measures.get(n), level, weights) for n in readers]
            differences[unit] = []
            for first, second in combinations(readers, 2):
                progress(step / 2, f"Comparing {unit} with {reference}")
                shift, count = _difference(rows[first], rows[second], level, weights)
                differences[unit].append(Difference(first, second, shift, count))
    false = {name: _false_findings(ratings, scores[name], known, tumour) for name in readers}
    return Accuracy(reference, judged, differences, false, samples, _explain(reference, judged))


def regions(ratings: Ratings, known: Array, tumour: Array) -> tuple[Array, Array]:
    """The region (n,) of each voxel, or -1, and whether each region (m,) is a lesion.

    Lesions are tumour voxels that touch, at a corner too. The other regions are the sextants
    without tumour, less the voxels beside a lesion, which may hold some of it.
    """
    from scipy import ndimage

    region = np.full(len(known), -1)
    is_lesion: list[bool] = []
    for case, here, voxels in _by_case(ratings, known):
        lesions, count = ndimage.label(_volume(voxels, tumour[here]), NEIGHBOURS)
        beside = ndimage.binary_dilation(lesions, NEIGHBOURS)[tuple(voxels.T)]
        sextant = _sextants(voxels, ratings.affines.get(case))
        free = ~beside & ~np.isin(sextant, sextant[tumour[here]])
        own = lesions[tuple(voxels.T)]
        names, own[free] = np.unique(sextant[free], return_inverse=True)
        own[free] += count + 1
        region[here] = np.where(own > 0, len(is_lesion) + own - 1, -1)
        is_lesion += [True] * count + [False] * len(names)
    return region, np.array(is_lesion, bool)


def _by_case(ratings: Ratings, wanted: Array) -> list[tuple[str, Array, Array]]:
    """Each case's name, the indices of its `wanted` voxels, and their places (k, 3) from 0."""
    indices = np.flatnonzero(wanted)
    indices = indices[np.argsort(ratings.voxels[indices, 0], kind="stable")]
    cases, starts = np.unique(ratings.voxels[indices, 0], return_index=True)
    found = []
    for case, here in zip(cases, np.split(indices, starts[1:]), strict=False):
        voxels = ratings.voxels[here, 1:] - ratings.voxels[here, 1:].min(axis=0)
        if np.prod(voxels.max(axis=0) + 1.0) > MOST_CELLS:
            raise InputError(f"The voxels of {ratings.cases[case]} span too large a grid.")
        found.append((ratings.cases[case], here, voxels))
    return found


def _volume(voxels: Array, values: Array) -> Array:
    volume = np.zeros(voxels.max(axis=0) + 1, bool)
    volume[tuple(voxels.T)] = values
    return volume


def _sextants(voxels: Array, affine: Array | None) -> Array:
    """0 to 5: the half of the voxels' extent from side to side, and its third from base to apex."""
    across, _, along = (0, 1, 2) if affine is None else abs(affine[:3, :3]).argmax(axis=1)
    share = (voxels + 0.5) / (voxels.max(axis=0) + 1)
    return np.asarray(3 * (share[:, across] >= 0.5) + (3 * share[:, along]).astype(int))


def _false_findings(ratings: Ratings, scores: Array, known: Array, tumour: Array) -> int:
    from scipy import ndimage

    total = 0
    for _, here, voxels in _by_case(ratings, known):
        findings, count = ndimage.label(_volume(voxels, scores[here] >= TUMOUR_FROM), NEIGHBOURS)
        near = ndimage.binary_dilation(_volume(voxels, tumour[here]), NEIGHBOURS)
        total += count - np.count_nonzero(np.unique(findings[near]))
    return int(total)


def _counts(values: Array, level: _Level, patients: int) -> tuple[Array, Array, Array]:
    """The rising distinct values (k,), and counts (patients, k) with and without tumour."""
    scored = ~np.isnan(values)
    distinct, rank = np.unique(values[scored], return_inverse=True)
    if (step := 1 + len(distinct) * patients // MOST_CELLS) > 1:
        # Neighbouring values of a huge study are tied, which moves an AUC by under 1e-4.
        distinct, rank = distinct[::step], rank // step
    shape = 2, patients, len(distinct)
    cells = np.ravel_multi_index((~level.tumour[scored], level.patient[scored], rank), shape)
    positive, negative = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(float)
    return distinct, positive, negative


def _resampled(distinct: Array, positive: Array, negative: Array, weights: Array) -> Array:
    """AUC, sensitivity and specificity (3, samples) for `weights` (samples, patients)."""
    # Pairs in which one patient's tumour outranks another's other tissue; a tie counts half.
    ordered = positive @ (negative.cumsum(axis=1) - negative / 2).T
    called = distinct >= TUMOUR_FROM - 0.5 + 1e-6  # as a mean score is rounded
    positives, negatives = weights @ positive.sum(axis=1), weights @ negative.sum(axis=1)
    hits = [
        (weights @ ordered * weights).sum(axis=1),
        weights @ positive[:, called].sum(axis=1),
        weights @ negative[:, ~called].sum(axis=1),
    ]
    totals = np.array([positives * negatives, positives, negatives])
    return np.asarray(hits / np.where(totals > 0, totals, np.nan))


def _half_widths(resampled: Array, positive: Array, negative: Array) -> tuple[Array, Array]:
    """Of the three 95 % intervals, and the number of patients behind each.

    The bootstrap's SD is widened by Student's t, as its percentiles are too narrow with the few
    patients of a reader study. One large tumour among small ones counts as fewer patients (Kish).
    """
    from scipy import special

    sizes = np.array([positive.sum(axis=1), negative.sum(axis=1)])
    real, effective = (
        (sizes > 0).sum(axis=1),
        sizes.sum(axis=1) ** 2 / (sizes**2).sum(axis=1).clip(1),
    )
    real, effective = (np.array([min(each), *each]) for each in (real, effective))
    n = effective.clip(2)
    sd = np.ma.masked_invalid(resampled[:, 1:]).std(axis=1).filled(np.nan)
    width = special.stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1)) * sd
    return np.where(real >= FEWEST_PATIENTS, width, np.nan), real


def _performance(distinct: Array, positive: Array, negative: Array, weights: Array) -> Performance:
    from scipy import special

    resampled = _resampled(distinct, positive, negative, weights)
    intervals = []
    for value, width, n in zip(
        resampled[:, 0], *_half_widths(resampled, positive, negative), strict=True
    ):
        if value in (0, 1) and np.isfinite(width):
            # No sample differs. This is the exact limit for n patients without an exception.
            limit = 0.025 ** (1 / n)
            low, high = (limit, 1) if value else (0, 1 - limit)
        else:  # symmetric in log odds, and so within 0 and 1
            step = width / max(value * (1 - value), 1e-12)
            low, high = special.expit(special.logit(value) + np.array([-step, step]))
        intervals.append(Interval(float(value), float(low), float(high)))
    return Performance(*intervals)


def _judge(
    name: str, scores: Array, measure: Array | None, level: _Level, weights: Array
) -> ReaderAccuracy:
    patients = weights.shape[1]
    distinct, positive, negative = _counts(scores, level, patients)
    above = np.array([each.sum(axis=0)[::-1].cumsum() for each in (negative, positive)])
    curve = np.insert(above / above[:, -1:].clip(1), 0, 0, axis=1)
    measure_auc = Interval(np.nan, np.nan, np.nan)
    if measure is not None:
        measure = np.where(np.isnan(scores), np.nan, measure)
        measure_auc = _performance(*_counts(measure, level, patients), weights).auc
    return ReaderAccuracy(
        name,
        _performance(distinct, positive, negative, weights),
        int(positive.sum()),
        int(negative.sum()),
        int((positive + negative).any(axis=1).sum()),
        curve,
        measure_auc,
    )


def _difference(
    first: Array, second: Array, level: _Level, weights: Array
) -> tuple[Performance, int]:
    both = ~np.isnan(first) & ~np.isnan(second)
    one, other = (
        _counts(np.where(both, row, np.nan), level, weights.shape[1]) for row in (first, second)
    )
    resampled = _resampled(*one, weights) - _resampled(*other, weights)
    widths, _ = _half_widths(resampled, *one[1:])
    limits = np.clip([resampled[:, 0] + side * widths for side in (-1, 1)], -1, 1)
    rows = np.vstack([resampled[:, 0], limits]).T.tolist()
    return Performance(*(Interval(*row) for row in rows)), int(both.sum())


def _explain(reference: str, judged: dict[str, list[ReaderAccuracy]]) -> list[str]:
    lacking: dict[str, list[str]] = {}
    words = {VOXELS: ("tumour voxel", "voxel"), LESIONS: ("lesion", "sextant")}
    for unit, readers in judged.items():
        tumour, other = words[unit]
        for each in readers:
            if not each.positives:
                cause = f"No {tumour} of {reference} was scored, so there is no AUC or sensitivity"
            elif not each.negatives:
                cause = f"No {other} without tumour was scored, so there is no AUC or specificity"
            elif np.isnan(each.performance.auc.low):
                cause = (
                    f"Fewer than {FEWEST_PATIENTS} patients have a scored {tumour}, or a {other} "
                    "without tumour, so there are no intervals"
                )
            else:
                continue
            lacking.setdefault(f"{cause} for the {unit} of", []).append(each.reader)
    return [f"{cause} {', '.join(names)}." for cause, names in lacking.items()]
