"""The standing score of every reader for every voxel, as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.scores import (
    ADJUDICATION,
    AUTOMATIC,
    CODES,
    REFERENCE,
    VALUES,
    Score,
    evaluable,
    known_spelling,
    names_of,
    read_scores,
)
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.study import Study, Unblinding, consensus
from napari_voxelwise.mrsi.study.amendments import REASONS
from napari_voxelwise.mrsi.study.events import Kind
from napari_voxelwise.mrsi.study.store import PRACTISED

MAX_READERS = 200


@dataclass(frozen=True, eq=False)
class Ratings:
    """`voxels` is (n, 4): an index into `cases`, then x, y, z. The dictionaries go by reader.

    `codes` are (n,): the scale's `CODES`, fractional for a mean, and NaN for an unread voxel.
    `repeats` are (2, m): the first code and the hidden repeat's. `ratios` are (n,) CC/C or NaN.
    `members` names the readers behind each mean, and `affines` places the cases that it knows.
    `remarks` say how a reader's scores came about. `simulated` names the simulated cases, and
    `notes` say what was left out. `references` are the codes of reference standards, which are no
    readers. `measures` are the (n,) probabilities or ratios behind automatic scores. `adjudicators`
    have seen the others' scores.
    """

    cases: tuple[str, ...]
    voxels: Array
    codes: Mapping[str, Array]
    repeats: Mapping[str, Array] = field(default_factory=dict)
    members: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ratios: Mapping[str, Array] = field(default_factory=dict)
    affines: Mapping[str, Array] = field(default_factory=dict)
    remarks: Mapping[str, str] = field(default_factory=dict)
    simulated: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    references: Mapping[str, Array] = field(default_factory=dict)
    measures: Mapping[str, Array] = field(default_factory=dict)
    adjudicators: tuple[str, ...] = ()

    @classmethod
    def from_scores(
        cls, scores: Sequence[Score], names: Mapping[tuple[str, str], str] | None = None
    ) -> Self:
        """From standing scores, such as `study.scores()`. People come first, then automatic.

        `names` go by (reader, mode), and default to those of `names_of`.
        """
        names = names or names_of(score[4:6] for score in scores)
        if len(names) > MAX_READERS:
            raise InputError(f"There are {len(names)} readers; the limit is {MAX_READERS}.")
        if len(set(names.values())) < len(names):
            raise InputError("One reader's name is another's with its mode added. Rename one.")
        voxels: dict[tuple[str, int, int, int], int] = {}
        readings: dict[tuple[str, str], dict[int, dict[int, int]]] = {key: {0: {}} for key in names}
        for score in scores:
            if score.score is not None:
                voxel = voxels.setdefault(score[:4], len(voxels))
                showings = readings[score.reader, score.mode]
                showings.setdefault(score.repeat, {})[voxel] = CODES[score.score]
        codes, repeats = {}, {}
        for key in sorted(readings, key=lambda key: key[1] == AUTOMATIC):
            if not any(readings[key].values()):
                continue
            first = readings[key].pop(0)
            codes[names[key]] = np.full(len(voxels), np.nan)
            codes[names[key]][list(first)] = list(first.values())
            if twice := [
                (first[voxel], code)
                for again in readings[key].values()
                for voxel, code in again.items()
                if voxel in first
            ]:
                repeats[names[key]] = np.array(twice, float).T
        cases = {case: index for index, case in enumerate(sorted({voxel[0] for voxel in voxels}))}
        modes = {name: mode for (_, mode), name in names.items()}
        return cls(
            tuple(cases),
            np.array([(cases[case], *place) for case, *place in voxels], int).reshape(-1, 4),
            {name: row for name, row in codes.items() if modes[name] != REFERENCE},
            repeats,
            references={name: row for name, row in codes.items() if modes[name] == REFERENCE},
            adjudicators=tuple(name for name in codes if modes[name] == ADJUDICATION),
        )

    @property
    def readers(self) -> list[str]:
        return list(self.codes)

    def names_in(self, text: str) -> list[str]:
        """The readers in a list with commas, of which a known name may have some of its own."""
        parts, names = text.split(","), []
        while parts:
            starts = (",".join(parts[:n]).strip() for n in range(1, len(parts) + 1))
            known = (known_spelling(name, self.codes) for name in starts)
            name = next((name for name in known if name in self.codes), parts[0].strip())
            names.append(name)
            del parts[: name.count(",") + 1]
        return [name for name in names if name]

    def scores(self, readers: Sequence[str]) -> Array:
        """(readers, n), NaN wherever a reader gave no score of 1 to 5."""
        for name in readers:
            if name not in self.codes:
                known = ", ".join(self.codes) or "none yet"
                raise InputError(f"There is no reader named “{name}”. The readers are: {known}.")
        codes = np.array([self.codes[name] for name in readers])
        return evaluable(codes.reshape(len(readers), len(self.voxels)))

    def with_reference(self, name: str) -> Self:
        """Make sure that `name` is a reference standard. A reader of that name becomes one."""
        if name in self.references:
            return self
        if name not in self.codes:
            known = ", ".join([*self.references, *self.codes]) or "none yet"
            raise InputError(
                f"There is no reference standard or reader named “{name}”. There are: {known}."
            )
        codes = {reader: row for reader, row in self.codes.items() if reader != name}
        return replace(self, codes=codes, references={**self.references, name: self.codes[name]})

    def with_mean(self, readers: Sequence[str], name: str | None = None) -> Self:
        """Add the mean of some readers as a reader, on the voxels that all of them scored."""
        readers = tuple(dict.fromkeys(readers))
        if len(readers) < 2:
            raise InputError("A mean needs at least two different readers.")
        name = name or f"mean of {' + '.join(readers)}"
        if name in self.codes:
            raise InputError(f"There is already a reader named “{name}”.")
        # Rounded, so that equal means are tied whatever order their terms were added in.
        mean = self.scores(readers).mean(0).round(9)
        return replace(
            self, codes={**self.codes, name: mean}, members={**self.members, name: readers}
        )


# Ratings from a study or from a table of scores.

SQLITE_HEADER = b"SQLite format 3\0"


def load_ratings(path: PathLike, reversed_scale: bool = False) -> Ratings:
    """From a study or a CSV file. `reversed_scale` declares that a CSV file's 1 is tumour."""
    if not _is_study(Path(path)):
        return Ratings.from_scores(read_scores(path, reversed_scale, counted=True))
    if reversed_scale:
        raise InputError("A study's scale is fixed; only a table of scores can be reversed.")
    with Study.open(path, read_only=True) as study:
        return study_ratings(study)


def study_ratings(study: Study) -> Ratings:
    """Every reader of an open study, with the fitters' ratios and what is known of each reader."""
    study.record_unblinding(Unblinding.RESULTS)
    names, runs = study.named_readers(), study.runs()
    ratings = counted_ratings(study, references=study.references())
    codes, notes = dict(ratings.codes), list(ratings.notes)
    ratios: dict[str, Array] = {}
    measures = {}
    remarks: dict[str, list[str]] = {name: [] for name in names.values()}
    for (reader, mode), name in names.items():
        if study.is_consensus(reader, mode):
            remarks[name].append("A consensus.")
        if name in ratings.adjudicators:
            codes[name] = _adjudicated(study, reader, ratings)
            remarks[name].append("Where the readers did not disagree, this is their median.")
        if mode == AUTOMATIC and reader in runs:
            remarks[name].append(runs[reader].settings.get("summary") or runs[reader].label)
            maps = {case: study.run_maps(reader, case) for case in ratings.cases}
            for key in ("ratio", "probability"):
                row = _at_voxels({c: each[key] for c, each in maps.items() if key in each}, ratings)
                if np.isfinite(row).any():
                    measures[name] = row
                    ratios |= {name: row} if key == "ratio" else {}
            if amended := study.amended_since(runs[reader]):
                notes.append(f"{name} ran before {', '.join(amended)} changed: run it again.")
    for event in study.stored_events(Kind.NOTE, Kind.UNBLINDING, Kind.ADJUDICATION, Kind.PRACTICE):
        for (reader, mode), name in names.items():
            if reader == event.reader and (mode == event.mode or event.kind == Kind.PRACTICE):
                remarks[name].append(f"{event.what[:1].upper()}{event.what[1:]}.")
    notes += [f"{case} is excluded: {REASONS[study.exclusion(case)]}." for case in study.excluded]
    notes += [f"{reader} is withdrawn." for reader in study.withdrawn]
    return replace(
        ratings,
        codes=codes,
        ratios=ratios,
        measures=measures,
        affines={name: case.affine for name, case in study.cases.items()},
        remarks={
            name: " ".join(dict.fromkeys(said)) for name, said in remarks.items() if any(said)
        },
        simulated=tuple(name for name in ratings.cases if study.cases[name].simulated),
        notes=tuple(notes),
    )


def counted_ratings(
    study: Study, references: Sequence[str] = (), automatic: bool = True
) -> Ratings:
    """The scores that count, and the reference standards that are asked for."""
    scores = study.scores(automatic)
    reasons = study.left_out(scores)
    counted = [score for score, reason in zip(scores, reasons, strict=True) if not reason]
    verdicts = {case: study.verdict(case) for case in sorted({score.case for score in scores})}
    notes = [f"{case} is left out: {v.reason}." for case, v in verdicts.items() if not v.prostate]
    if seen := reasons.count(PRACTISED):
        notes.append(
            f"Left out, as their readers had seen the answer in practice: {seen:,} scores."
        )
    for name in references:
        for case, codes in study.reference_maps(name).items():
            if study.verdict(case).prostate:
                wanted = (codes > 0) & (study.cases[case].pool | (codes >= 4))
                values = zip(np.argwhere(wanted).tolist(), codes[wanted].tolist(), strict=True)
                counted += [
                    Score(case, x, y, z, name, REFERENCE, 0, VALUES[c]) for (x, y, z), c in values
                ]
    names = study.named_readers() | {(name, REFERENCE): name for name in references}
    return replace(Ratings.from_scores(counted, names), notes=tuple(notes))


def _adjudicated(study: Study, reader: str, ratings: Ratings) -> Array:
    """The adjudicator's codes and else the readers' median, but none where a dispute is open."""
    details = study.latest_details(Kind.ADJUDICATION, reader, ADJUDICATION)
    readers = consensus.panel(study, details.get("readers", ()))
    maps = consensus.consensus_maps(study, readers, [(reader, ADJUDICATION)])
    decided = study.score_maps(reader, ADJUDICATION)
    for item in consensus.disputed(study, details):
        maps[item.case][item.voxel] = decided[item.case][item.voxel]
    return _at_voxels({case: np.where(m, m, np.nan) for case, m in maps.items()}, ratings)


def _at_voxels(maps: Mapping[str, Array], ratings: Ratings) -> Array:
    """(n,) from maps (x, y, z) by case; NaN in the other cases."""
    row = np.full(len(ratings.voxels), np.nan)
    for index, case in enumerate(ratings.cases):
        if case in maps:
            here = ratings.voxels[:, 0] == index
            row[here] = maps[case][tuple(ratings.voxels[here, 1:].T)]
    return row


def _is_study(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".mrsistudy" or file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
