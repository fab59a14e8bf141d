"""Ratings from a study or from a table of scores."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.atomic import PathLike
from napari_voxelwise.formats.score_table import read_scores
from napari_voxelwise.formats.scores import AUTOMATIC, reader_names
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
    """Every reader of an open study, with the fitters' ratios and the cases' geometry."""
    scores = study.scores()
    ratings = Ratings.from_scores(scores)
    ratios = {}
    for (reader, mode), name in reader_names(scores).items():
        if mode != AUTOMATIC or reader not in study.runs():
            continue
        ratio = np.full(len(ratings.voxels), np.nan)
        for index, case in enumerate(ratings.cases):
            if (volume := study.run_maps(reader, case).get("ratio")) is not None:
                here = ratings.voxels[:, 0] == index
                ratio[here] = volume[tuple(ratings.voxels[here, 1:].T)]
        if np.isfinite(ratio).any():
            ratios[name] = ratio
    return replace(
        ratings,
        ratios=ratios,
        affines={name: case.affine for name, case in study.cases.items()},
    )


def _is_study(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".mrsistudy" or file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
