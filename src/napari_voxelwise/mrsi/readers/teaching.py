"""What people's scores teach the automatic readers, and which patients each may learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import Ratings, named_readers
from napari_voxelwise.mrsi.study import Study

MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Lesson:
    """The teachers' view of one case, each (x, y, z) and NaN where they gave none.

    `score` is their mean score; `usable` the share of them that gave a score and no rejection.
    """

    score: Array
    usable: Array


@dataclass(frozen=True, eq=False)
class Teaching:
    """The people to learn from, and a lesson for each case that they read."""

    teachers: list[str]
    lessons: dict[str, Lesson]

    @classmethod
    def from_study(cls, study: Study, teachers: Sequence[str] = ()) -> Self:
        """From the standing scores of `teachers`, or of every person."""
        ratings = Ratings.from_scores(study.scores(automatic=False), named_readers(study))
        names = [name for text in teachers for name in ratings.names_in(text)] or ratings.readers
        if unknown := [name for name in names if name not in ratings.readers]:
            raise InputError(
                f"No person named “{unknown[0]}” has scored in this study. "
                f"Those who have: {', '.join(ratings.readers) or 'nobody yet'}."
            )
        scores = ratings.scores(names)
        given = np.isfinite(scores).sum(0)
        read = np.isfinite([ratings.codes[name] for name in names]).sum(0)
        mean = np.nansum(scores, 0) / np.where(given, given, np.nan)
        lessons = {}
        for index, case in enumerate(ratings.cases):
            here = (ratings.voxels[:, 0] == index) & (read > 0)
            if here.any():
                voxels = tuple(ratings.voxels[here, 1:].T)
                lessons[case] = Lesson(*np.full((2, *study.cases[case].shape), np.nan))
                lessons[case].score[voxels] = mean[here]
                lessons[case].usable[voxels] = given[here] / read[here]
        return cls(names, lessons)

    def folds(self, cases: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
        """(cases to learn from, cases to score), so that no case is scored by what it taught.

        Up to ten taught patients are left out one at a time, and more in ten groups, so that the
        work grows in step with the study. Patients without scores get all that was taught.
        """
        known = [case for case in cases if case in self.lessons]
        for fold in range(min(len(known), MOST_FOLDS)):
            left_out = known[fold::MOST_FOLDS]
            yield [case for case in known if case not in left_out], left_out
        if unread := [case for case in cases if case not in self.lessons]:
            yield known, unread

    def describe(self) -> str:
        return (
            f"learned from the scores of {', '.join(self.teachers)} in {len(self.lessons)} "
            "patients, always without the patient being scored"
        )
