"""Scores into a study: from its copies, and from CSV files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Self

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import ExistsError, PathLike
from napari_voxelwise.formats.scores import AUTOMATIC, Score, Value, read_scores
from napari_voxelwise.mrsi.study import cases, records
from napari_voxelwise.mrsi.study.creation import extend_key, key_lines, key_path
from napari_voxelwise.mrsi.study.events import insert_event, read_events
from napari_voxelwise.mrsi.study.store import Store
from napari_voxelwise.progress import Progress


class ScoresDiffer(ExistsError):
    """An import would replace standing scores."""


class Merged(int):
    """The number of new entries in the history, and what else a merge brought.

    `scores` counts them by (reader, mode). `cases` and `runs` are names, and `events` a count.
    """

    scores: Mapping[tuple[str, str], int]
    cases: Sequence[str]
    runs: Sequence[str]
    events: int

    def __new__(
        cls,
        scores: Mapping[tuple[str, str], int],
        cases: Sequence[str],
        runs: Sequence[str],
        events: int,
    ) -> Self:
        merged = super().__new__(cls, sum(scores.values()))
        merged.scores, merged.cases, merged.runs, merged.events = scores, cases, runs, events
        return merged

    def describe(self) -> str:
        whose = [f"{n:,} by {reader} ({mode})" for (reader, mode), n in sorted(self.scores.items())]
        parts = [
            f"{self:,} new score{'s' * (self != 1)}" + f": {', '.join(whose)}" * bool(whose),
            self.cases and f"New cases: {', '.join(self.cases)}",
            self.runs and f"Automatic readers: {', '.join(self.runs)}",
            self.events and f"Amendments and other events: {self.events:,}",
        ]
        return " ".join(f"{part}." for part in parts if part)


def merge(store: Store, copy: Store, progress: Progress) -> Merged:
    """The union of both files' rows, in one transaction. Merging again changes nothing."""
    if copy.id != store.id:
        raise InputError(
            f"{copy.path.name} is another study, not a copy of {store.path.name}. Only copies of "
            "one study file can be merged; scores from elsewhere can be imported as CSV."
        )
    ours, theirs = store.database, copy.database
    rows = theirs.rows("SELECT * FROM scores ORDER BY reader, mode")
    grids = {identity: copy.info(name) for identity, name in copy.case_names.items()}
    if not all(row[1] in grids and grids[row[1]].holds(*row[2:5]) for row in rows):
        raise theirs.damaged()
    known, runs = set(store.case_names), store.runs()
    with ours.transaction():
        new_cases = cases.copy_cases(theirs, ours, progress)
        owners = [event.id for event in read_events(theirs) if insert_event(ours, event)]
        events = len(owners)
        for table in ("plans", "runs"):
            owners += [
                r[0] for r in theirs.rows(f"SELECT * FROM {table}") if ours.insert(table, [r])
            ]
        for owner in owners:
            ours.copy_arrays(theirs, owner)
        added = {
            reader: ours.insert("scores", list(its))
            for reader, its in groupby(rows, key=lambda row: row[5:7])
        }
        progress(1, "Merging")  # the last moment at which Cancel takes everything back
        # Only to someone who holds a key already: a reader's copy must not gain one.
        if new_cases and key_path(store.path).exists():
            extend_key(store.path, key_lines(copy.path)[1:])
    store.refresh()
    scores: Counter[tuple[str, str]] = Counter()
    for (key, mode), count in added.items():
        scores[store.name_of(key, mode), mode] += count
    names = {store.case_names[each] for each in new_cases}
    return Merged(
        +scores,
        sorted(names - {store.case_names[each] for each in known}),
        [name for name, run in store.runs().items() if run != runs.get(name)],
        events,
    )


def import_scores(
    store: Store, path: PathLike, reversed_scale: bool, overwrite: bool, progress: Progress
) -> int:
    name = Path(path).name
    standing = {score.key: score.score for score in [*store.standing(), *store.scores()]}
    scores = store.placed(read_scores(path, reversed_scale), name)
    people = {s.reader for s in scores if s.mode != AUTOMATIC}
    here = {reader: _reader_here(store, reader, scores, standing) for reader in people}
    scores = [s if s.mode == AUTOMATIC else s._replace(reader=here[s.reader]) for s in scores]
    new = [score for score in scale.standing(scores) if standing.get(score.key) != score.score]
    computed = store.runs()
    for reader, mode in {(score.reader, score.mode) for score in new}:
        scale.checked_name(reader)
        if mode == AUTOMATIC and reader in computed:
            raise InputError(f"{name} has other scores for {reader}, which this study computed.")
        if mode == scale.REFERENCE or store.is_reference(reader):
            raise InputError(f"In {name}, {reader} is a reference standard. Import it as one.")
    if not overwrite and (differing := sum(score.key in standing for score in new)):
        raise ScoresDiffer(f"{name} would replace {differing:,} of the study's scores.")
    progress(0.7, "Importing scores")
    store.add_scores(list(_timed(store, new)), records.new_id())
    store.refresh()
    return len(new)


def _reader_here(
    store: Store,
    typed: str,
    scores: Sequence[Score],
    standing: Mapping[tuple[object, ...], Value | None],
) -> str:
    """A table from before a renaming is known by the scores that the study already has from it."""
    name = store.reader_name(typed)
    renamed = store.roster.successor(name)
    if renamed is None or store.roster.keys_of(name):
        return name
    own = (s._replace(reader=renamed) for s in scores if s.reader == typed)
    same = [standing[s.key] == s.score for s in own if s.key in standing]
    return renamed if same and all(same) else name


def _timed(store: Store, scores: Sequence[Score]) -> Iterator[Score]:
    """The file's own times, as far as each score then comes after its reader's earlier ones."""
    rows = store.database.rows(
        "SELECT reader, mode, max(time) FROM scores GROUP BY 1, 2 ORDER BY 3"
    )
    latest = {(store.name_of(key, mode), mode): time for key, mode, time in rows}
    now = records.now(max(latest.values(), default=None))
    for row, score in enumerate(scores):
        key, arrived = (score.reader, score.mode), now + records.TICK * row
        latest[key] = max(min(score.time or arrived, arrived), latest.get(key, 0) + records.TICK)
        yield score._replace(time=latest[key])
