"""The comparison of readers, with a sentence for whatever cannot be computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import evaluable, known_spelling
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import measures
from napari_voxelwise.mrsi.agreement.accuracy import SAMPLES, Accuracy, accuracy
from napari_voxelwise.mrsi.agreement.measures import (
    FEWEST_VOXELS,
    Pair,
    ScorePatterns,
    cross_table,
    draws,
    tau_b,
)
from napari_voxelwise.mrsi.agreement.ratings import Ratings
from napari_voxelwise.progress import Progress, part, silent

ROUGH_BELOW = 30
# Samples of fewer patients repeat the same few values, and their SD is far too small.
FEWEST_PATIENTS = 5
MAX_COMPARED = 30
MAX_SAMPLES = 10_000


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Tau (samples, readers, readers), and the share of the samples' trees with each group."""

    tau: Array
    support: dict[measures.Group, float]

    @property
    def sd(self) -> Array:
        """(readers, readers), over the samples in which both readers vary."""
        return np.ma.masked_invalid(self.tau).std(0, ddof=1).filled(np.nan)


@dataclass(frozen=True, eq=False)
class Agreement:
    """Square arrays follow `readers`. Each NaN in them has its reason in `notes`.

    `shared` marks the voxels of `ratings` that every reader scored: `tau`, `pairs` and the
    `bootstraps` ("patients", "voxels") rest on those, and `pairwise_tau` on all that two readers
    share, which `overlap` counts. Groups hold indices into `varied`, the readers that have a tau.
    """

    ratings: Ratings
    readers: list[str]
    against: str
    shared: Array
    overlap: Array
    tau: Array
    pairwise_tau: Array
    pairs: list[Pair]
    intra_reader: list[Pair]
    varied: list[str]
    tree: dict[measures.Group, float]
    bootstraps: dict[str, Bootstrap]
    seed: int
    notes: list[str]
    accuracy: Accuracy | None = None

    @property
    def distances(self) -> Array:
        """1 - tau between the `varied` readers."""
        return _distances(self.tau, [self.readers.index(name) for name in self.varied])

    @property
    def consensus(self) -> list[measures.Group]:
        """The groups in most samples of patients, or of voxels if the patients are too few."""
        for bootstrap in self.bootstraps.values():
            if bootstrap.support:
                return sorted((g for g, share in bootstrap.support.items() if share > 0.5), key=len)
        return []


def compare(
    ratings: Ratings,
    readers: Sequence[str] | None = None,
    against: str | None = None,
    samples: int = 100,
    seed: int = 0,
    progress: Progress = silent,
    reference: str | None = None,
) -> Agreement:
    """Compare `readers` with each other and, if it is named, with a `reference` standard.

    `readers` default to all but adjudicators. Box plots are drawn `against` one of them. The
    `reference` may be a reader, who then no longer counts as one.
    """
    if reference is not None:
        reference = known_spelling(reference, [*ratings.references, *ratings.codes])
        ratings = ratings.with_reference(reference)
    if readers is None:
        readers = [name for name in ratings.readers if name not in ratings.adjudicators]
    known = [*ratings.codes, *ratings.references]
    spelt = (known_spelling(name, known) for name in readers)
    readers = list(dict.fromkeys(name for name in spelt if name != reference))
    scores = ratings.scores(readers)
    _check(ratings, readers, samples, seed, reference is not None)
    against = against or next((name for name in readers if name in ratings.members), readers[0])
    if (against := known_spelling(against, known)) != reference:
        ratings.scores([against])
    scored = ~np.isnan(scores)
    overlap = (scored.astype(float) @ scored.T).astype(int)
    shared = np.asarray(scored.all(0))
    common = scores[:, shared] if shared.sum() >= FEWEST_VOXELS else scores[:, :0]
    patterns = ScorePatterns(common)
    tau = patterns.tau()
    varied = np.flatnonzero(~np.isnan(tau.diagonal())).tolist()
    notes = [*ratings.notes, *_explain_voxels(readers, scored, varied)]

    bootstraps = {}
    if len(varied) > 1:
        blocks = {"patients": ratings.voxels[shared, 0], "voxels": np.arange(shared.sum())}
        if too_few := _too_few_patients(blocks["patients"]):
            del blocks["patients"]
            notes.append(
                f"{too_few}, too few to resample whole patients for tau: that needs "
                f"{FEWEST_PATIENTS}. The SD over voxels says nothing about other patients."
            )
        random = np.random.default_rng(seed)
        for turn, (unit, block) in enumerate(blocks.items()):
            report = part(progress, turn / len(blocks), (turn + 1) / len(blocks))
            taus = []
            for times_drawn in draws(block, samples, random):
                taus.append(patterns.tau(times_drawn))
                report(len(taus) / samples, f"Resampling {unit}")
            trees = [d for sample in taus if not np.isnan(d := _distances(sample, varied)).any()]
            bootstraps[unit] = Bootstrap(np.array(taus), measures.support(trees))
            if len(trees) < samples:
                notes.append(
                    f"In {samples - len(trees)} of {samples} samples of {unit} a reader gave one "
                    "score throughout. They count neither for that reader's SD nor for support."
                )
    if len(varied) == 2:
        notes.append("The map and the trees of readers need at least three readers.")

    intra_reader = [
        _with_itself(ratings, name, notes) for name in readers if name in ratings.repeats
    ]
    judged = None
    if reference is not None:
        everyone = list(dict.fromkeys([*readers, *ratings.adjudicators]))
        step = part(progress, 1, 1)
        judged = accuracy(ratings, everyone, reference, max(samples, SAMPLES), seed, step)
    return Agreement(
        ratings=ratings,
        readers=readers,
        against=against,
        shared=shared,
        overlap=overlap,
        tau=tau,
        pairwise_tau=np.where(overlap >= FEWEST_VOXELS, ScorePatterns(scores).tau(), np.nan),
        pairs=[
            Pair(readers[i], readers[j], cross_table(common[i], common[j]), float(tau[i, j]))
            for i, j in combinations(range(len(readers)), 2)
        ],
        intra_reader=intra_reader,
        varied=[readers[index] for index in varied],
        tree=measures.single_linkage(_distances(tau, varied)) if len(varied) > 2 else {},
        bootstraps=bootstraps,
        seed=seed,
        notes=notes + (judged.notes if judged else []),
        accuracy=judged,
    )


def _too_few_patients(patients: Array) -> str:
    """The start of a sentence if the voxels' `patients` (voxels,) are too few; else empty."""
    sizes = np.sort(np.unique(patients, return_counts=True)[1])[::-1]
    # A patient with a handful of voxels hardly moves tau, and so adds nothing to its SD.
    count = 1 + int(np.searchsorted(np.cumsum(sizes), 0.95 * sizes.sum()))
    if count >= FEWEST_PATIENTS:
        return ""
    voxels = "The shared voxels" if count == len(sizes) else "Nearly all shared voxels"
    return f"{voxels} come from {f'{count} patients' if count > 1 else 'a single patient'}"


def _distances(tau: Array, readers: list[int]) -> Array:
    return 1 - tau[np.ix_(readers, readers)]


def _check(ratings: Ratings, readers: list[str], samples: int, seed: int, judged: bool) -> None:
    if not ratings.readers:
        raise InputError(" ".join(["There are no scores to compare yet.", *ratings.notes]))
    if len(readers) < 2 - judged and not set(readers) & set(ratings.repeats):
        found = f"there is only {readers[0]}" if readers else "none is chosen"
        raise InputError(f"Agreement needs two readers, or one with hidden repeats, and {found}.")
    if len(readers) > MAX_COMPARED:
        raise InputError(f"Choose at most {MAX_COMPARED} of these {len(readers)} readers.")
    if not 2 <= samples <= MAX_SAMPLES:
        raise InputError(f"Take between 2 and {MAX_SAMPLES:,} bootstrap samples, not {samples}.")
    if seed < 0:
        raise InputError("The seed cannot be negative.")


def _explain_voxels(readers: list[str], scored: Array, varied: list[int]) -> list[str]:
    if len(readers) == 1:
        return [f"{readers[0]} is the only reader, so there is no agreement between readers."]
    notes = []
    count = scored.all(0).sum()
    found = f"{count} voxel was" if count == 1 else f"{count} voxels were"
    if count < FEWEST_VOXELS:
        notes.append(
            f"Too few shared voxels: {found} given a score of 1 to 5 by every reader, and tau "
            f"and kappa need at least {FEWEST_VOXELS}."
        )
    else:
        if count < ROUGH_BELOW:
            notes.append(f"Only {found} scored by every reader, so the figures are rough.")
        notes += [
            f"{name} gave the same score to every shared voxel. A constant reader ranks nothing, "
            "so it has no tau and no place in the map or the trees."
            for index, name in enumerate(readers)
            if index not in varied
        ]
    gained = (~scored[:, (~scored).sum(0) == 1]).sum(1)
    if len(readers) > 2 and gained.max() > count:
        notes.append(
            f"Without {readers[gained.argmax()]}, the other readers share "
            f"{count + gained.max():,} voxels instead of {count:,}."
        )
    return notes


def _with_itself(ratings: Ratings, name: str, notes: list[str]) -> Pair:
    table = cross_table(*evaluable(ratings.repeats[name]))
    tau = float(tau_b(table))
    if table.sum() < FEWEST_VOXELS:
        tau = np.nan
        notes.append(f"{name} scored too few hidden repeats both times for a tau or a kappa.")
    elif np.isnan(tau):
        notes.append(f"{name} gave the repeated voxels one score throughout, so they have no tau.")
    return Pair(name, name, table, tau)
