"""Scores into and out of a study: merging copies, and CSV and NIfTI files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import ExistsError, PathLike, refuse_existing, writing
from napari_voxelwise.formats.scores import AUTOMATIC, Score, read_scores, timestamp, write_scores
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Image
from napari_voxelwise.mrsi.study import records
from napari_voxelwise.progress import Progress

if TYPE_CHECKING:
    from napari_voxelwise.mrsi.study.study import Study

EXPORTED_MAPS = ("ratio", "lower_bound", "probability", "reason")


class ScoresDiffer(ExistsError):
    """An import would replace standing scores."""


def merge(study: "Study", copy: "Study", progress: Progress) -> int:
    """The union of both histories, in one transaction. Merging again changes nothing."""
    if copy.id != study.id:
        raise InputError(
            f"{copy.path.name} is another study, not a copy of {study.path.name}. Only copies of "
            "one study file can be merged; scores from elsewhere can be imported as CSV."
        )
    ours, theirs = study.database, copy.database
    with ours.transaction():
        for table in ("plans", "runs"):
            for row in theirs.rows(f"SELECT * FROM {table}"):
                if ours.insert(table, [row]):
                    query = "SELECT DISTINCT case_name FROM arrays WHERE owner = ?"
                    for (case,) in theirs.rows(query, row[0]):
                        ours.add_arrays(row[0], case, theirs.arrays(row[0], case))
        ours.insert("events", theirs.rows("SELECT * FROM events"))
        rows = theirs.rows("SELECT * FROM scores")
        if not all(row[1] in study.cases and study.cases[row[1]].holds(*row[2:5]) for row in rows):
            raise theirs.damaged()
        added = ours.insert("scores", rows)
        progress(1, "Merging")  # the last moment at which Cancel takes everything back
    return added


def import_scores(
    study: "Study", path: PathLike, reversed_scale: bool, overwrite: bool, progress: Progress
) -> int:
    name = Path(path).name
    standing = {score.key: score.score for score in study.scores()}
    scores = read_scores(path, reversed_scale)
    people = {s.reader for s in scores if s.mode != AUTOMATIC}
    people_here = {reader: study.reader_name(reader) for reader in people}
    cases_here = {
        case: scale.known_spelling(case, study.cases) for case in {s.case for s in scores}
    }
    scores = [
        s._replace(case=cases_here[s.case], reader=people_here.get(s.reader, s.reader))
        for s in scores
    ]
    new = [score for score in scores if standing.get(score.key) != score.score]
    computed = study.runs()
    for reader, mode in {(score.reader, score.mode) for score in new}:
        scale.checked_name(reader)
        if mode == AUTOMATIC and reader in computed:
            raise InputError(f"{name} has other scores for {reader}, which this study computed.")
    for score in new:
        if score.case not in study.cases:
            first, *_, last = [*study.cases, *study.cases]
            raise InputError(
                f"{name} has a case named {score.case}, but this study's cases are {first} to "
                f"{last}. The key file beside the study says which is which."
            )
        if not study.cases[score.case].holds(*score[1:4]):
            raise InputError(
                f"{name} has voxel {score[1:4]} in {score.case}, whose grid is "
                f"{study.cases[score.case].shape}. Voxels are counted from 0."
            )
    if not overwrite and (differing := sum(score.key in standing for score in new)):
        raise ScoresDiffer(f"{name} would replace {differing:,} of the study's scores.")
    progress(0.7, "Importing scores")
    records.add_scores(study.database, _timed(study, new), records.new_id())
    return len(new)


def _timed(study: "Study", scores: Sequence[Score]) -> Iterator[Score]:
    """The file's own times, as far as each score then comes after its reader's earlier ones."""
    rows = study.database.rows("SELECT reader, mode, max(time) FROM scores GROUP BY 1, 2")
    latest = {(reader, mode): time for reader, mode, time in rows}
    now = records.now(max(latest.values(), default=None))
    for row, score in enumerate(scores):
        key, arrived = (score.reader, score.mode), now + records.TICK * row
        latest[key] = max(min(score.time or arrived, arrived), latest.get(key, 0) + records.TICK)
        yield score._replace(time=latest[key])


def export(study: "Study", folder: Path, overwrite: bool, progress: Progress) -> list[Path]:
    progress(0, "Collecting scores")
    scores, labels = study.scores(), _labels(study)
    readers = study.readers()
    legend = {code: scale.describe(value) for code, value in scale.VALUES.items()}
    maps = {}
    for (reader, mode), stem in _file_stems(readers).items():
        for case, codes in study.score_maps(reader, mode).items():
            if codes.any():
                about = {"reader": reader, "mode": mode, "label": labels[reader, mode, case]}
                image = Image(codes.astype(np.uint8), study.cases[case].affine)
                maps[folder / "maps" / f"{case}_{stem}.nii.gz"] = image, about | {"values": legend}
    tables = [folder / name for name in ("scores.csv", "history.csv", "events.csv", "legend.csv")]
    refuse_existing([*tables, *maps], overwrite)
    study.record_sighting("exported the scores")
    with writing(folder, progress) as transaction:
        if overwrite:
            transaction.remove(filter(_is_score_map, folder.glob("maps/*.nii.gz")))
        progress(0.2, "Writing tables")
        extra = {"label": [labels[score.reader, score.mode, score.case] for score in scores]}
        if any((reasons := {case: study.verdict(case).reason for case in study.cases}).values()):
            extra[scale.LEFT_OUT] = [reasons[score.case] for score in scores]
        write_scores(tables[0], scores, overwrite, extra | _numbers(study, scores))
        write_scores(tables[1], study.history(), overwrite)
        events = [(timestamp(event.time), *event[1:]) for event in study.events()]
        write_csv(tables[2], ["time", "reader", "mode", "event"], events, overwrite)
        write_csv(tables[3], ["value", "meaning"], [(0, "not scored"), *legend.items()], overwrite)
        for number, (path, (image, annotation)) in enumerate(maps.items()):
            progress(0.7 + 0.3 * number / len(maps), "Writing score maps")
            nifti.write_image(path, image, overwrite, annotation)
    return [*tables, *maps]


def _is_score_map(path: Path) -> bool:
    """Whether an export wrote this file, which a later one then replaces or removes."""
    with suppress(InputError):
        return "reader" in (nifti.read_annotation(nifti.open_nifti(path)) or ())
    return False


def _labels(study: "Study") -> dict[tuple[str, str, str], str]:
    """What must be said wherever the scores of a (reader, mode, case) appear."""
    runs, labels = study.runs(), {}
    for reader, mode in study.readers():
        words = [
            runs[reader].label if mode == AUTOMATIC and reader in runs else "",
            "consensus" if study.is_consensus(reader, mode) else "",
        ]
        for name, case in study.cases.items():
            said = [*words, "simulated cases" if case.simulated else ""]
            labels[reader, mode, name] = "; ".join(filter(None, said))
    return labels


def _numbers(study: "Study", scores: Sequence[Score]) -> dict[str, list[object]]:
    """Columns for what automatic readers measured; empty for people."""
    maps = {(run, case): study.run_maps(run, case) for run in study.runs() for case in study.cases}
    columns: dict[str, list[object]] = {}
    for name in EXPORTED_MAPS:
        lists = {key: named[name].tolist() for key, named in maps.items() if name in named}
        if lists:
            columns[name] = [
                _rounded(lists[s.reader, s.case][s.x][s.y][s.z])
                if s.mode == AUTOMATIC and (s.reader, s.case) in lists
                else None
                for s in scores
            ]
    return columns


def _rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _file_stems(readers: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Names that are safe on every file system, and differ even where case is ignored."""
    stems, taken = {}, set()
    for reader in readers:
        stem = base = "_".join(re.sub(r"[^\w-]+", "-", part)[:30] for part in reader)
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem.casefold())
        stems[reader] = stem
    return stems
