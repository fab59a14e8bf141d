"""One series of one patient with its masks, and the check that those are its own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.records import Candidate
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.ivim.batch import names

AMBIGUOUS = "The names do not tell which series a mask belongs to."
NO_SERIES = "There is no diffusion series for these files."
SAME_NAME = "Several series would have this name."


class Refusal(NamedTuple):
    """`summary` is a fixed sentence, which may go into the results. `cause` names files."""

    summary: str
    cause: str


class AmbiguousMask(InputError):
    """A mask may be another visit's or another patient's."""


@dataclass(eq=False)
class Visit:
    """One series to fit. Its names are those of the files, so they may tell who the patient is.

    `visit` is empty unless the layout names one. `files` are those that loading may read, beside
    the masks. `series` is a file, or a folder in which the series is yet to be chosen.
    """

    name: str
    patient: str
    visit: str
    series: Path
    files: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    problem: Refusal | None = None

    def fail(self, summary: str, cause: str) -> None:
        self.problem = self.problem or Refusal(summary, cause)


def check_masks(
    visit: Visit, chosen: Sequence[Candidate], found: Sequence[Candidate], named: bool
) -> None:
    """Refuse a mask within the visit's folder that may belong to another series than `chosen`.

    `named` says that the user picked the masks by a pattern.
    """
    folder, series = visit.series, Path(chosen[0].files[0] if chosen[0].files else visit.series)
    # A SEG or RTSTRUCT tells which examination it is of, and loading checks that.
    masks = [
        mask
        for mask in visit.masks
        if folder in mask.parents and (kinds.format_of(mask) or not chosen[0].metadata.dicom)
    ]
    if not (masks and series.is_relative_to(folder)):
        return
    own = names.visits_in(f"{visit.name}/{series.relative_to(folder)}")
    said = [names.visits_in(str(mask.relative_to(folder))) for mask in masks]
    others = [Path(each.files[0]) for each in found if each.files and each not in chosen]
    others = [path for path in others if kinds.format_of(path) and not is_other_contrast(path)]
    others = [path for path in others if path not in visit.masks]
    for mask, visits in zip(masks, said, strict=True):
        near = partial(_closeness, mask)
        twins = [other for other in masks if other.name == mask.name]
        if not visits <= own and (own or not named or len(set(said)) > 1):
            reason = "its name tells of another visit than that of the series"
        elif any(near(other) > near(series) for other in others):
            reason = "it lies closer to another series, which cannot be fitted or was not chosen"
        elif any(_closeness(series, other)[0] > _closeness(series, mask)[0] for other in twins) or (
            series.parent == folder != mask.parent and folder / mask.name in twins
        ):
            reason = "a mask of the same name lies beside the series"
        else:
            continue
        raise AmbiguousMask(
            f"{mask.relative_to(folder)} may not belong to {chosen[0].name}: {reason}. "
            "Give each visit its own folder, or choose the masks with --mask."
        )


def is_other_contrast(path: Path) -> bool:
    """By its name, unless it has b-values of its own."""
    last = names.words(nifti.stem(path))[-1:]
    named = any(map(names.OTHER_CONTRASTS.fullmatch, last))
    return named and not path.with_name(f"{nifti.stem(path)}.bval").exists()


def _closeness(one: Path, other: Path) -> tuple[int, int]:
    """The folders, and then the words of their names, that two files share."""
    shared = set(names.words(nifti.stem(one))) & set(names.words(nifti.stem(other)))
    return len(Path(os.path.commonpath([one.parent, other.parent])).parts), len(shared)
