"""Training labels from people's scores, and which patients each model may learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.ratings import counted_ratings
from napari_voxelwise.mrsi.study import Study

MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class CaseLabels:
    """What the chosen people made of one case, each (x, y, z) and NaN where they gave none.

    `score` is their mean score; `usable` the share of them that gave a score and no rejection.
    """

    score: Array
    usable: Array


@dataclass(frozen=True, eq=False)
class TrainingLabels:
    """The people to learn from, and the labels of each prostate case that they read."""

    people: list[str]
    by_case: dict[str, CaseLabels]

    @classmethod
    def from_study(cls, study: Study, people: Sequence[str] = ()) -> Self:
        """From the standing scores of `people`, which may name a reference standard, or of all."""
        ratings = counted_ratings(study, study.references() if any(people) else (), automatic=False)
        everyone = ratings.readers
        ratings = replace(ratings, codes={**ratings.codes, **ratings.references})
        names = [name for text in people for name in ratings.names_in(text)] or everyone
        if unknown := [name for name in names if name not in ratings.readers]:
            raise InputError(
                f"No person named “{unknown[0]}” has scored in this study. "
                f"Those who have: {', '.join(ratings.readers) or 'nobody yet'}."
            )
        scores = ratings.scores(names)
        given = np.isfinite(scores).sum(0)
        read = np.isfinite([ratings.codes[name] for name in names]).sum(0)
        mean = np.nansum(scores, 0) / np.where(given, given, np.nan)
        by_case = {}
        for index, case in enumerate(ratings.cases):
            here = (ratings.voxels[:, 0] == index) & (read > 0)
            if here.any():
                voxels = tuple(ratings.voxels[here, 1:].T)
                by_case[case] = CaseLabels(*np.full((2, *study.cases[case].shape), np.nan))
                by_case[case].score[voxels] = mean[here]
                by_case[case].usable[voxels] = given[here] / read[here]
        return cls(names, by_case)

    def folds(self, cases: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
        """(cases to learn from, cases to score), so that no case is scored by its own labels.

        Up to ten labelled patients are left out one at a time, and more in ten groups, so that the
        work grows in step with the study. Patients without scores get all the labels.
        """
        known = [case for case in cases if case in self.by_case]
        for fold in range(min(len(known), MOST_FOLDS)):
            left_out = known[fold::MOST_FOLDS]
            yield [case for case in known if case not in left_out], left_out
        if unread := [case for case in cases if case not in self.by_case]:
            yield known, unread

    def describe(self) -> str:
        return (
            f"learned from the scores of {', '.join(self.people)} in {len(self.by_case)} "
            "patients, always without the patient being scored"
        )
