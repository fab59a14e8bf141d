"""Ratings from a study or from a table of scores."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.score_table import read_scores
from napari_voxelwise.formats.scores import AUTOMATIC, Score, reader_names
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.ratings import Ratings

if TYPE_CHECKING:
    from napari_voxelwise.mrsi.study import Study

SQLITE_HEADER = b"SQLite format 3\0"


def load_ratings(path: PathLike, reversed_scale: bool = False) -> Ratings:
    """From a study or a CSV file. `reversed_scale` declares that a CSV file's 1 is tumour."""
    if not _is_study(Path(path)):
        return Ratings.from_scores(read_scores(path, reversed_scale))
    if reversed_scale:
        raise InputError("A study's scale is fixed; only a table of scores can be reversed.")
    from napari_voxelwise.mrsi.study import Study

    with Study.open(path, read_only=True) as study:
        return study_ratings(study)


def study_ratings(study: "Study") -> Ratings:
    """Every reader of an open study, with the fitters' ratios and what is known of each reader."""
    study.record_sighting("opened the results")
    names, runs = named_readers(study), study.runs()
    ratings = Ratings.from_scores(study.scores(), names)
    ratios: dict[str, Array] = {}
    remarks: dict[str, list[str]] = {name: [] for name in names.values()}
    for (reader, mode), name in names.items():
        if study.is_consensus(reader, mode):
            remarks[name].append("A consensus.")
        if mode == AUTOMATIC and reader in runs:
            remarks[name].append(runs[reader].settings.get("summary") or runs[reader].label)
            if np.isfinite(ratio := _ratio(study, reader, ratings)).any():
                ratios[name] = ratio
    for _, reader, mode, what in study.events():
        if (reader, mode) in names and "consensus" not in what:
            remarks[names[reader, mode]].append(f"{what[:1].upper()}{what[1:]}.")
    return replace(
        ratings,
        ratios=ratios,
        affines={name: case.affine for name, case in study.cases.items()},
        remarks={
            name: " ".join(dict.fromkeys(said)) for name, said in remarks.items() if any(said)
        },
        simulated=any(case.simulated for case in study.cases.values()),
    )


def named_readers(study: "Study") -> dict[tuple[str, str], str]:
    """The name of each (reader, mode), without loading any score."""
    return reader_names(Score("", 0, 0, 0, *key, 0, None) for key in study.readers())


def _ratio(study: "Study", reader: str, ratings: Ratings) -> Array:
    ratio = np.full(len(ratings.voxels), np.nan)
    for index, case in enumerate(ratings.cases):
        if (volume := study.run_maps(reader, case).get("ratio")) is None:
            break
        here = ratings.voxels[:, 0] == index
        ratio[here] = volume[tuple(ratings.voxels[here, 1:].T)]
    return ratio


def _is_study(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".mrsistudy" or file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
