"""The series in a file, a folder or a whole exported study, listed without reading pixels."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals, nifti, nrrd, parrec
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import DicomSource, Stack, Volume, as_stack
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.dicom import header as tags
from napari_voxelwise.formats.dicom import series as folder
from napari_voxelwise.formats.dicom.frames import FrameAcquisition
from napari_voxelwise.formats.dicom.header import read_header, text
from napari_voxelwise.formats.dicom.series import arrange, read_stack
from napari_voxelwise.geometry import Image
from napari_voxelwise.progress import Progress, part, silent

Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A series that could be opened, or has a `problem` that says why not.

    `key` is its DICOM series number or its file's name, unique among those found at `path`.
    `computed` marks a scanner's map, or a computed or phase image.
    """

    path: Path
    key: str
    name: str
    read: Callable[[Progress], Stack] = field(repr=False)
    files: tuple[str, ...] = field(repr=False)
    volumes: tuple[Volume, ...] = field(default=(), repr=False)
    shape: tuple[int, ...] = ()
    problem: str = ""
    computed: bool = False
    acquisition: FrameAcquisition | None = field(default=None, repr=False)

    @property
    def b_values(self) -> list[float]:
        """The distinct ones, ascending."""
        return sorted({volume.b_value for volume in self.volumes if volume.b_value is not None})

    @property
    def label(self) -> str:
        """One line for a list."""
        parts = [self.name, " × ".join(map(str, self.shape))]
        if any(b_values := self.b_values):
            few = ", ".join(f"{b_value:g}" for b_value in b_values)
            many = f"{len(b_values)} b-values, {b_values[0]:g} to {b_values[-1]:g}"
            parts.append(f"b = {few}" if len(b_values) < 5 else many)
        return ", ".join(filter(None, parts))


class SeveralSeries(InputError):
    """The user must pick from `candidates`."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        labels = "; ".join(candidate.label for candidate in candidates[:12])
        more = "; and more" if len(candidates) > 12 else ""
        problems = [each.problem for each in candidates if each.problem and not each.computed]
        message = f"There are several series, so one must be chosen: {labels}{more}."
        super().__init__(" ".join([message, *problems[:1]]))
        self.candidates = list(candidates)


def find_candidates(
    paths: Paths, progress: Progress = silent, measured_only: bool = True
) -> list[Candidate]:
    """Every image series at `paths`. One DICOM file stands for its series, DICOMDIR for its study.

    With `measured_only`, being a scanner's map counts as a problem.
    """
    roots = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
    if not roots:
        raise InputError("No file was given.")
    files, only = [], set()
    for root in roots:
        found, uid = _files_at(root)
        files += found
        only.add(uid)
    formats = {file: kinds.format_of(file) for file in dict.fromkeys(files)}
    others = [file for file, kind in formats.items() if not kind]
    wanted = None if None in only else {uid for uid in only if uid is not None}
    place = roots[0] if len(roots) == 1 else None
    candidates = [
        _of_dicom(series, place, measured_only) if series.frames else _lost(series, roots[0])
        for series in folder.scan_files(others, progress, wanted)
    ]
    for file, kind in formats.items():
        if kind and (len(formats) == 1 or not file.lower().endswith((".rec", ".img"))):
            progress(1, "Looking through the files")
            candidates.append(_of_file(Path(file), kind, place))
    if not candidates:
        raise InputError(f"{roots[0].name} holds no DICOM, NIfTI, NRRD or PAR/REC image series.")
    return _with_unique_keys(candidates)


def _files_at(root: Path) -> tuple[list[str], str | None]:
    """The files to look through, and the UID of the one series that is meant, if any."""
    if root.is_dir():
        return kinds.list_files(root), None
    if not root.is_file():
        raise InputError(f"There is no file or folder at {root}.")
    header = None if kinds.format_of(root) else read_header(root)
    if header is None:
        return [str(root)], None
    if folder.storage_class(header) == folder.DIRECTORY_CLASS:
        return kinds.list_files(root.parent), None
    beside = [str(path) for path in sorted(root.parent.iterdir()) if path.is_file()]
    files = [file for file in beside if not kinds.format_of(file)]
    return (files, uid) if (uid := text(header.elements, tags.SERIES)) else ([str(root)], None)


def _of_dicom(series: folder.DicomSeries, place: Path | None, measured_only: bool) -> Candidate:
    files = tuple(dict.fromkeys(frame.path for frame in series.frames))
    acquisitions = list(dict.fromkeys(frame.acquisition for frame in series.frames))
    name = f"Series {series.first.number} {series.first.description}".strip()
    describe = partial(
        Candidate,
        place or Path(os.path.commonpath([Path(file).absolute() for file in files])),
        str(series.first.number),
        name,
        files=files,
        computed=all(each.not_signal for each in acquisitions),
        acquisition=series.first,
    )
    try:
        layout = arrange(series, measured_only)
    except InputError as error:
        volumes = tuple(Volume(each.diffusion.b_value) for each in acquisitions)
        return describe(partial(_refuse, str(error)), volumes=volumes, problem=str(error))
    return describe(partial(read_stack, layout), volumes=layout.volumes, shape=layout.shape[:3])


def _lost(series: folder.DicomSeries, root: Path) -> Candidate:
    """Listed, so that another series is not opened in its place unasked."""
    refuse = partial(_refuse, series.damage)
    return Candidate(root, "damaged", "A damaged series", refuse, (), problem=series.damage)


def _of_file(path: Path, kind: str, place: Path | None) -> Candidate:
    key = path.relative_to(place).as_posix() if place and place.is_dir() else path.name
    volumes, shape = None, ()
    try:
        if kind == "parrec":
            read, volumes = parrec.read_stack, parrec.read_volumes(path)
            count = len(volumes)
        elif kind == "nrrd":
            header = nrrd.read_header(path)
            read, count = nrrd.read_stack, nrrd.volume_count(header)
            volumes = nrrd.read_volumes(header, path)
        else:
            declared = nifti.open_nifti(path).shape
            read, count, shape = _read_nifti, max(declared[3:], default=1), declared[:3]
    except InputError as error:
        refuse = partial(_refuse, str(error))
        return Candidate(path, key, key, refuse, (str(path),), problem=str(error))
    listed = volumes or _listed_beside(path, count)
    return Candidate(path, key, key, lambda _: read(path), (str(path),), tuple(listed), shape)


def _read_nifti(path: Path) -> Stack:
    return as_stack(nifti.read_image(path))


def _listed_beside(path: Path, count: int) -> list[Volume]:
    """Only for the list: a faulty b-value file is reported on reading, unless another is given."""
    if count == 1 and not path.with_name(f"{nifti.stem(path)}.bval").exists():
        return [Volume(None)]
    try:
        if (found := bvals.find_bvals(path)) is not None:
            return [Volume(b_value) for b_value in bvals.read_bvals(found, count).tolist()]
    except InputError:
        pass
    return [Volume(None)] * count


def _refuse(problem: str, progress: Progress) -> Stack:
    raise InputError(problem)


def _with_unique_keys(candidates: list[Candidate]) -> list[Candidate]:
    """Two examinations of one patient repeat their series numbers."""
    seen: Counter[str] = Counter()
    unique = []
    for candidate in candidates:
        seen[candidate.key] += 1
        if (repeat := seen[candidate.key]) > 1:
            key = f"{candidate.key}-{repeat}"
            name = candidate.name.replace(candidate.key, key, 1)
            candidate = replace(candidate, key=key, name=name)
        unique.append(candidate)
    return unique


# A T2 or other anatomical image, from any format.


def read_anatomy(
    source: Paths | Candidate, progress: Progress = silent, beside: DicomSource | None = None
) -> Image:
    """An (x, y, z) image; of several volumes, the first.

    In a whole study this is the one axial T2, and otherwise `SeveralSeries` asks which.
    DICOM of another patient or examination than `beside` is refused.
    """
    if not isinstance(source, Candidate):
        source = _choose(find_candidates(source, part(progress, 0, 0.6), measured_only=False))
    stack = source.read(part(progress, 0.6, 1))
    if beside and stack.dicom:
        beside.refuse_other(source.name, stack.dicom.patient, stack.dicom.frame_of_reference)
    data = stack.image.data
    data = data[..., 0] if data.shape[3] == 1 else data[..., 0].copy("K")
    return Image(np.abs(data) if np.iscomplexobj(data) else data, stack.image.affine)


def _choose(candidates: list[Candidate]) -> Candidate:
    anatomical = [each for each in candidates if not (any(each.b_values) or each.computed)]
    t2 = [each for each in anatomical if _is_t2(each)]
    for choice in (candidates, anatomical, t2, [each for each in t2 if _is_axial(each)]):
        if len(choice) == 1:
            return choice[0]
    if usable := [each for each in candidates if not each.problem]:
        raise SeveralSeries(usable)
    raise InputError(candidates[0].problem)


def _is_t2(candidate: Candidate) -> bool:
    if re.search("t2", candidate.name, re.IGNORECASE):
        return True
    acquisition = candidate.acquisition
    return bool(acquisition and acquisition.echo_time >= 70 and acquisition.repetition_time >= 1500)


def _is_axial(candidate: Candidate) -> bool:
    if candidate.acquisition is None:
        return False
    return abs(np.cross(*np.reshape(candidate.acquisition.orientation, (2, 3)))[2]) > 0.75
