"""From what a user drops on the window, in any order, to a series with its ROIs and anatomy."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.records import Candidate
from napari_voxelwise.formats.common.segments import is_mask
from napari_voxelwise.formats.detect.kinds import format_of, kind_of
from napari_voxelwise.formats.detect.rois import PlacedRois
from napari_voxelwise.formats.detect.series import (
    SeveralSeries,
    find_candidates,
    find_t2,
    read_anatomy,
)
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.ivim import loading, workspace
from napari_voxelwise.ivim.anatomy import Anatomy
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.phantoms import Phantom
from napari_voxelwise.ivim.scan import BValues, Scan
from napari_voxelwise.progress import Progress, silent

SAMPLES = {
    "abdomen": "Simulated abdomen",
    "head-neck": "Head-and-neck phantom",
    "pelvis": "Pelvis phantom",
}


class NeedsSeries(InputError):
    """Keep the drops, and add the series' when it comes."""


class NeedsBValues(InputError):
    """Add a drop with `b_values`: `count` of them, or 0 if their number is not known."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message)
        self.count = count


class NeedsChoice(SeveralSeries):
    """Add a drop with `chosen`. For a plain `SeveralSeries`, add one with `anatomy`."""


class NeedsVisit(InputError):
    """Add a drop with `visit`."""


@dataclass(eq=False)
class Drop:
    """Paths given together, or an answer about those given before.

    `make` stands for a series that is in no file; it is called with the b-values, if any.
    `data` and `accept_changed` are as for `workspace.open_workspace`.
    With `beside`, the series is a second visit. `visit` says of the masks that do not tell it
    themselves whether they are the earlier visit's (0) or the later one's (1).
    `read_ahead` gives, once, what another process has made of these paths alone, or None.
    """

    paths: Sequence[Path] = ()
    make: Callable[[Any], Exam] | None = None
    b_values: BValues | None = None
    chosen: Sequence[Candidate] = ()
    rois: Path | None = None
    anatomy: Path | Candidate | None = None
    data: Path | None = None
    accept_changed: bool = False
    beside: bool = False
    visit: int | None = None
    read_ahead: "Callable[[Progress], Opened | None] | None" = None
    found: list[Candidate] = field(default_factory=list, init=False)
    every_series: list[Candidate] = field(default_factory=list, init=False)

    @cached_property
    def by_kind(self) -> dict[str | None, list[Path]]:
        kinds: dict[str | None, list[Path]] = {}
        for path in self.paths:
            kinds.setdefault(kind_of(path), []).append(path)
        return kinds


@dataclass(eq=False)
class Opened:
    """A new `exam`, if any, and what is to be added to it, or else to the one that is open.

    `choices` are the widget's part of saved work. `problems` tell of files that were refused.
    `later` is a second visit that came with `exam`, and `rois` are by the key of their exam.
    """

    exam: Exam | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)
    source: Drop | None = None  # that held the exam's series
    scan: Scan | None = None
    later: "Opened | None" = None
    rois: dict[int, list[Roi]] = field(default_factory=dict)
    anatomy: Image | None = None
    anatomy_source: Anatomy | None = None
    t2: Candidate | None = None  # that came with the series
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def sample(kind: str, phantom: Phantom) -> Exam:
    return Exam.of(
        Scan.from_series(phantom.series), SAMPLES[kind], phantom.rois, truth=phantom.truth
    )


def open_drops(
    drops: Sequence[Drop],
    present: Exam | None,
    progress: Progress = silent,
    visits: Sequence[Exam] = (),
) -> Opened:
    """Read the last series among `drops`, and what came with it or after it.

    What came before it belongs to another series, unless there was none. Without a series among
    them, everything is for the `present` exam, but for the masks of the other of two open `visits`.
    """
    read_ahead, drops[0].read_ahead = drops[0].read_ahead, None
    if read_ahead and present is None and len(drops) == 1 and (opened := read_ahead(progress)):
        return replace(opened, source=drops[0])
    starts: list[int] = []
    for index, drop in enumerate(drops):
        if _has_series(drop, drop.beside or (present is None and not starts), progress):
            starts.append(index)
        elif drop.beside:
            raise InputError("There is no diffusion series among the second visit's files.")
    first = drops[starts[-1]] if starts else None
    if starts and (present is not None or len(starts) > 1):
        drops = drops[starts[-1] :]
    b_values: Any = None
    for drop in drops:
        listed = drop.by_kind.get("b-values", [])
        b_values = listed[0] if len(listed) == 1 else b_values
        b_values = b_values if drop.b_values is None else drop.b_values
    if first is not None:
        opened = _open_series(first, drops, b_values, progress)
    elif present is not None:
        opened = Opened(scan=None if b_values is None else present.scan.corrected(b_values))
    else:
        names = ", ".join(path.name for drop in drops for path in drop.paths)
        raise NeedsSeries(f"{names} will be added to the diffusion series that you open next.")
    exam = opened.exam or present
    assert exam is not None
    if opened.later and opened.later.exam:
        if first and first.beside:
            raise InputError("That holds two visits, and only one more can be opened.")
        visits = exam, opened.later.exam
        _add_images(opened.later, opened.later.exam, (), [], None, progress)
    elif first is not None:
        visits = in_order([present, exam]) if first.beside and present else ()
    _add_images(opened, exam, visits, drops, first, progress)
    return opened


def in_order(exams: Sequence[Exam]) -> list[Exam]:
    """By date, if all have one."""
    dates = [exam.series.metadata.date for exam in exams]
    return sorted(exams, key=lambda exam: str(exam.series.metadata.date) if all(dates) else "")


def _has_series(drop: Drop, first: bool, progress: Progress) -> bool:
    kinds = drop.by_kind
    if drop.make or "workspace" in kinds:
        return True
    paths = kinds.get("series", [])
    if first and not (paths or drop.found) and len(kinds.get("image", [])) > 1:
        found = loading.find_series(kinds["image"], progress)  # perhaps one for each b-value
        drop.found = found if loading.choices(found) else []
    if set(kinds) == {None}:
        paths = kinds[None]  # reading them names what is wrong
    if paths and not drop.found:
        drop.every_series = find_candidates(paths, progress)
        drop.found = loading.diffusion_series(drop.every_series)
    return bool(drop.found) and not _is_plain_image(drop.found)


def _is_plain_image(found: Sequence[Candidate]) -> bool:
    """Only its headers tell that a DICOM folder holds anatomy."""
    return len(found) == 1 == len(found[0].volumes) and not (
        any(found[0].b_values) or found[0].problem
    )


def _open_series(first: Drop, drops: Sequence[Drop], b_values: Any, progress: Progress) -> Opened:
    if saved := first.by_kind.get("workspace"):
        data = _last([drop.data for drop in drops])
        accept = any(drop.accept_changed for drop in drops)
        exams, choices = workspace.open_exams(saved[0], data, accept, progress)
        later = _with_autosave(Opened(exams[1])) if exams[1:] else None
        opened = Opened(exams[0], choices, later=later)
    else:
        chosen = (
            [] if first.make else _last([drop.chosen for drop in drops]) or _choose(first.found)
        )
        chosen, second = _by_visit(chosen)
        try:
            opened = Opened(
                first.make(b_values) if first.make else _read(chosen, b_values, progress)
            )
        except InputError as error:
            unlisted = any(
                len(each.volumes) > 1 and not (each.b_values or each.problem) for each in chosen
            )
            if b_values is not None or unlisted or isinstance(error, loading.MissingBValues):
                count = sum(len(each.volumes) for each in chosen) or getattr(error, "count", 0)
                raise NeedsBValues(str(error), count) from None
            raise
        opened.t2 = find_t2(first.every_series, chosen[0]) if chosen else None
        if second:
            opened.later = _open_series(first, [Drop(chosen=second)], b_values, progress)
    return replace(_with_autosave(opened), source=first)


def _by_visit(chosen: Sequence[Candidate]) -> tuple[Sequence[Candidate], Sequence[Candidate]]:
    """The series of the earlier visit, and those of the later one if two were chosen."""
    visits: dict[tuple[str, str], list[Candidate]] = {}
    for each in chosen:
        date, dicom = each.metadata.date, each.metadata.dicom
        visits.setdefault((str(date), dicom.study if dicom else ""), []).append(each)
    if len(visits) != 2 or not all(map(loading.choices, visits.values())):
        return chosen, []
    earlier, later = sorted(visits, key=lambda visit: visit[0])
    return visits[earlier], visits[later]


def _with_autosave(opened: Opened) -> Opened:
    exam = opened.exam
    assert exam is not None
    exam.scan.table  # noqa: B018  # its slow parts are found here, in the worker, and cached
    try:
        autosaved = workspace.Autosave(exam.scan).recover()
    except (InputError, OSError):
        autosaved, opened.problems = [], ["The autosaved ROIs of this series could not be read."]
    recovered = (roi for roi in autosaved if not any(_same(roi, each) for each in exam.rois))
    return replace(opened, exam=replace(exam, recovered=tuple(recovered)))


def _choose(found: list[Candidate]) -> list[Candidate]:
    """Unless there is a doubt, which the user must settle."""
    chosen = loading.suggest(found)
    if not chosen and not loading.choices(found):
        return loading.choose(found)  # which gives the cause
    if not chosen or any(not (each in chosen or each.computed or each.problem) for each in found):
        raise NeedsChoice(sorted(found, key=lambda each: (each not in chosen, bool(each.problem))))
    return chosen


def _read(chosen: Sequence[Candidate], b_values: Any, progress: Progress) -> Exam:
    first = chosen[0]
    scan = loading.read_scan(chosen, b_values, progress)
    title = (
        first.name if first.metadata.dicom else f"{Path(first.files[0]).parent.name}/{first.name}"
    )
    return Exam.of(scan, title + (f" and {len(chosen) - 1} more" if len(chosen) > 1 else ""))


def _add_images(
    opened: Opened,
    exam: Exam,
    visits: Sequence[Exam],
    drops: Sequence[Drop],
    first: Drop | None,
    progress: Progress,
) -> None:
    """Masks and anatomy. One that is refused does not keep the others from opening."""
    series = exam.series
    answer = next((drop.visit for drop in drops if drop.visit is not None), None)

    def take(result: PlacedRois | Image, source: Any, owner: Exam = exam) -> None:
        if isinstance(result, Image):
            placed = Anatomy(result, source.name)
            opened.anatomy, opened.anatomy_source = placed.on(series), placed
        else:
            opened.rois.setdefault(owner.key, []).extend(result.rois)
            opened.notes += result.notes

    def as_anatomy(source: Any) -> None:
        take(read_anatomy(source, progress=progress, beside=series.dicom), source)

    def as_rois(path: Path) -> None:
        if kind_of(path) == "workspace":
            owners = visits or [exam]
            found = workspace.saved_rois(path, [each.scan for each in owners])
            for owner, rois in zip(owners, found, strict=True):
                take(PlacedRois(rois, []), path, owner)
        else:
            owner = _drawn_on(path, visits, answer) if visits else exam
            take(loading.place_rois(path, owner.series), path, owner)

    def either(source: Any) -> None:
        if visits and isinstance(source, Path) and _is_mask(source):
            as_rois(source)
        else:
            take(loading.mask_or_anatomy(source, series, progress), source)

    sources: list[tuple[Callable[[Any], None], Any]] = []
    sources += [(as_anatomy, opened.t2)] * bool(opened.t2)  # any that the user gave comes later
    for drop in drops:
        kinds = drop.by_kind
        images = kinds.get("image", []) if "series" in kinds or not drop.found else []
        found = [] if drop is first else drop.found
        sources += [(either, each) for each in (*found, *images, *kinds.get("rois", []))]
        if drop.rois is not None:
            sources.append((as_rois, drop.rois))
    if anatomy := _last([drop.anatomy for drop in drops]):
        sources.append((as_anatomy, anatomy))
    for add, source in sources:
        try:
            add(source)
        except (SeveralSeries, NeedsVisit):
            raise
        except (InputError, OSError) as error:
            opened.problems.append(explain(error))


def _is_mask(path: Path) -> bool:
    return kind_of(path) == "rois" or (path.is_file() and is_mask(read_anatomy(path).data))


def _drawn_on(mask: Path, visits: Sequence[Exam], answer: int | None) -> Exam:
    """The visit that a mask names, or the only one whose grid it has, or else the user's answer."""
    named = loading.own_series(mask, [each.series for each in visits])
    owners = [each for each in visits if each.series is named]
    if not owners and format_of(mask) in ("nifti", "nrrd"):
        with suppress(InputError):
            affine = find_candidates(mask, measured_only=False)[0].affine
            owners = [each for each in visits if np.allclose(each.series.affine, affine, atol=1e-3)]
    if len(owners) == 1:
        return owners[0]
    if answer is None:
        raise NeedsVisit(f"On which visit was {mask.name} drawn?")
    return visits[answer]


def _last(answers: Sequence[Any]) -> Any:
    return next(filter(None, reversed(answers)), None)


def _same(one: Roi, other: Roi) -> bool:
    return one.name == other.name and np.array_equal(one.mask, other.mask)
