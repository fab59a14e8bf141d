"""The series in a file, a folder or a whole exported study, listed without reading pixels."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals, nifti, nrrd, parrec
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import Candidate, DicomSource, Volume
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.dicom import grouping
from napari_voxelwise.formats.dicom.header import DIRECTORY_CLASS, REGION_CLASSES, read_header
from napari_voxelwise.formats.dicom.packed import Unpacker, is_archive
from napari_voxelwise.formats.dicom.series import DicomSeries, arrange, read_image
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.progress import Progress, part, silent

__all__ = [
    "BESIDE",
    "Candidate",
    "Paths",
    "SeveralSeries",
    "choose_anatomy",
    "find_candidates",
    "find_t2",
    "read_anatomy",
]

Paths = PathLike | Sequence[PathLike]
BESIDE = "file beside the image"
DESCRIBE = {"nifti": nifti.describe, "nrrd": nrrd.describe, "parrec": parrec.describe}
T2_NAME = re.compile(r"(?<![a-z])(ax|tra|cor|sag)?t2(?![-_ ]?(\*|star|map))", re.IGNORECASE)
LOCALISER = re.compile("locali[sz]er|scout|survey|(?<![a-z])loc(?![a-z])", re.IGNORECASE)


class SeveralSeries(InputError):
    """The user must pick from `candidates`."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        listed = "; ".join(candidate.summary for candidate in candidates[:12])
        more = "; and more" if len(candidates) > 12 else ""
        problems = [each.problem for each in candidates if each.problem and not each.computed]
        message = f"There are several series, so one must be chosen: {listed}{more}."
        super().__init__(" ".join([message, *problems[:1]]))
        self.candidates = list(candidates)


def find_candidates(
    paths: Paths, progress: Progress = silent, measured_only: bool = True
) -> list[Candidate]:
    """Every image series at `paths`. One DICOM file stands for its series, DICOMDIR for its study.

    With `measured_only`, being a scanner's map counts as a problem. The archives in a folder are
    opened only if no series lies beside them, which would often be the same one unpacked.
    """
    roots = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
    if not roots:
        raise InputError("No file was given.")
    place = roots[0] if len(roots) == 1 else None
    with Unpacker() as unpacker:
        listed, packed, picked = _list(roots, unpacker)
        formats = {file: kinds.format_of(file) for file in listed}
        candidates = []
        for file, kind in formats.items():
            if kind and (len(formats) == 1 or not file.lower().endswith((".rec", ".img"))):
                progress(0, "Looking through the files")
                candidates.append(_of_file(Path(file), kind, place))
        others = [file for file, kind in formats.items() if not kind] + packed
        only = set(picked.values()) if len(picked) == len(roots) else None
        found = grouping.find_series(others, unpacker, progress, only)
        if not found and all(len(each.volumes) == 1 for each in candidates):
            inner = [path for file in listed if is_archive(file) for path in unpacker.members(file)]
            found, others = grouping.find_series(inner, unpacker, progress), inner + others
        if only:
            found = _holding(found, set(picked))
        if not (found or candidates):
            raise InputError(kinds.why_unread(roots[0], [*picked, *others], unpacker))
    grouping.refuse_mixed_patients(found)
    dicom = [
        _of_dicom(series, place, measured_only) if series.frames else _lost(series, roots[0])
        for series in found
    ]
    return _with_unique_keys(dicom + candidates)


def read_anatomy(
    source: Paths | Candidate, progress: Progress = silent, beside: DicomSource | None = None
) -> Image:
    """An (x, y, z) image; of several volumes, the first.

    In a whole study this is the one axial T2, and otherwise `SeveralSeries` asks which.
    DICOM of another patient or examination than `beside` is refused.
    """
    if not isinstance(source, Candidate):
        found = find_candidates(source, part(progress, 0, 0.6), measured_only=False)
        source = choose_anatomy(found, beside)
    if beside and (own := source.metadata.dicom):
        beside.refuse_other(source.name, own.patient, own.frame_of_reference)
    image = source.read(part(progress, 0.6, 1))
    data = image.data[..., 0] if image.data.shape[3] == 1 else image.data[..., 0].copy("K")
    return Image(np.abs(data) if np.iscomplexobj(data) else data, image.affine)


def choose_anatomy(candidates: list[Candidate], beside: DicomSource | None = None) -> Candidate:
    """The one that is meant beyond doubt, if there is one."""
    if beside:
        own = [each for each in candidates if beside.same_exam(each.metadata.dicom)]
        candidates = own or candidates
    anatomical = [each for each in candidates if not (any(each.b_values) or each.computed)]
    t2 = [each for each in anatomical if _is_t2(each)]
    axial = [each for each in t2 if abs(_normal(each)[2]) > 0.75 and not each.problem]
    for choice in (candidates, anatomical, t2, axial):
        if len(choice) == 1:
            return choice[0]
    if usable := [each for each in candidates if not each.problem]:
        raise SeveralSeries(usable)
    raise InputError(candidates[0].problem)


def find_t2(candidates: Sequence[Candidate], diffusion: Candidate) -> Candidate | None:
    """The T2 to show with a diffusion series: of its exam and region, and most nearly in its plane.

    Of equals it is the last, since a scan is repeated when the first has failed. Files other than
    DICOM name no exam, so the nearest in the folder tree is taken, and none if two are as near.
    """
    dicom = diffusion.metadata.dicom

    def is_suitable(each: Candidate) -> bool:
        if each.problem or each.computed or any(each.b_values) or not _is_t2(each):
            return False
        # A b = 0 series is T2-weighted too, but it differs in nothing from the diffusion series.
        own = each.metadata.dicom
        if dicom and own and not (dicom.same_exam(own) and each.difference(diffusion)):
            return False
        dates = {each.metadata.date, diffusion.metadata.date} - {None}
        return len(dates) < 2 and _coverage(each, diffusion) > 0.02

    def rank(each: Candidate) -> tuple[float, ...]:
        folders = [set(Path(one.files[0]).absolute().parents) for one in (each, diffusion)]
        nearness = 0 if each.metadata.dicom else len(folders[0] & folders[1])
        parallel = round(5 * abs(float(_normal(each) @ _normal(diffusion))))
        pixel = np.sort(geometry.voxel_size(each.affine))[0]
        same_format = (each.metadata.dicom is None) == (dicom is None)
        return same_format, nearness, parallel, _coverage(each, diffusion) > 0.2, -round(pixel, 1)

    if diffusion.problem or not (suitable := list(filter(is_suitable, candidates))):
        return None
    best = max(reversed(suitable), key=rank)
    folders = {Path(each.files[0]).parent for each in suitable if rank(each)[:2] == rank(best)[:2]}
    return best if best.metadata.dicom or len(folders) == 1 else None


def _is_t2(candidate: Candidate) -> bool:
    name = candidate.name.rpartition("/")[2] if not candidate.metadata.dicom else candidate.name
    if LOCALISER.search(name) or kinds.MASK_WORD.search(name.lower()):
        return False
    dicom = candidate.metadata.dicom
    timed = dicom and candidate.volumes[0].echo_time >= 70 and dicom.repetition_time >= 1500
    return bool(timed or T2_NAME.search(name))


def _normal(candidate: Candidate) -> Array:
    """Of the acquired plane."""
    axis = geometry.slice_axis(candidate.shape, candidate.affine) if candidate.shape else 2
    normal = np.linalg.inv(candidate.affine)[axis, :3]
    return np.asarray(normal / np.linalg.norm(normal))


def _coverage(candidate: Candidate, other: Candidate) -> float:
    """The fraction of the `other`'s field of view that lies within the candidate's."""
    voxels = (np.indices((9, 9, 9)).reshape(3, -1).T + 0.5) / 9 * other.shape - 0.5
    moved = geometry.transform(np.linalg.inv(candidate.affine) @ other.affine, voxels)
    return float(geometry.in_grid(moved, candidate.shape).mean())


def _list(roots: list[Path], unpacker: Unpacker) -> tuple[list[str], list[str], dict[str, int]]:
    """The files on disk, those in archives, and the series number of each DICOM file picked."""
    listed: list[str] = []
    packed: list[str] = []
    picked = {}
    for root in roots:
        if root.is_dir():
            listed += kinds.list_files(root)
        elif not root.is_file():
            raise InputError(f"There is no file or folder at {root}.")
        elif is_archive(root):
            packed += unpacker.members(root)
        elif kinds.format_of(root) or (header := read_header(root, unpacker)) is None:
            listed.append(str(root))
        elif header.storage_class == DIRECTORY_CLASS:
            listed += kinds.list_files(root.parent)
        elif header.storage_class in REGION_CLASSES:
            listed.append(str(root))
        else:
            picked[str(root)] = header.number
    for folder in dict.fromkeys(Path(file).parent for file in picked):
        beside = (str(path) for path in sorted(folder.iterdir()) if path.is_file())
        listed += [file for file in beside if not (kinds.format_of(file) or is_archive(file))]
    return list(dict.fromkeys(listed)), packed, picked


def _holding(found: list[DicomSeries], files: set[str]) -> list[DicomSeries]:
    """The series of these files; all that there are, if the files were copies or are damaged."""
    own = [series for series in found if any(frame.path in files for frame in series.frames)]
    return own or found


def _of_dicom(series: DicomSeries, place: Path | None, measured_only: bool) -> Candidate:
    files = tuple(dict.fromkeys(frame.path for frame in series.frames))
    acquisitions = list(dict.fromkeys(frame.acquisition for frame in series.frames))
    if place is None:
        place = Path(os.path.commonpath([Path(file).absolute() for file in files]))
        place = next(path for path in (place, *place.parents) if path.exists())  # not in an archive
    describe = partial(
        Candidate,
        place,
        str(series.first.number),
        f"Series {series.first.number} {series.first.description}".strip(),
        files=files,
        computed=all(each.not_signal for each in acquisitions),
    )
    try:
        layout = arrange(series, measured_only)
    except InputError as error:
        volumes = tuple(Volume(each.diffusion.b_value) for each in acquisitions)
        refuse = partial(_refuse, str(error))
        return describe(refuse, volumes=volumes, problem=str(error), metadata=series.metadata())
    return describe(
        partial(read_image, layout),
        volumes=layout.volumes,
        shape=layout.shape[:3],
        affine=layout.affine,
        notes=layout.notes,
        other_b_values=layout.other_b_values,
        metadata=series.metadata(layout.frames[0]),
    )


def _lost(series: DicomSeries, root: Path) -> Candidate:
    """Listed, so that another series is not opened in its place unasked."""
    refuse = partial(_refuse, series.damage)
    return Candidate(root, "damaged", "A damaged series", refuse, (), problem=series.damage)


def _of_file(path: Path, kind: str, place: Path | None) -> Candidate:
    key = path.relative_to(place).as_posix() if place and place.is_dir() else path.name
    try:
        candidate = replace(DESCRIBE[kind](path), key=key, name=key)
    except InputError as error:
        refuse = partial(_refuse, str(error))
        return Candidate(path, key, key, refuse, (str(path),), problem=str(error))
    count = len(candidate.volumes)
    if candidate.b_values or (
        count == 1 and not path.with_name(f"{nifti.stem(path)}.bval").exists()
    ):
        return candidate
    # Only for the list: a faulty b-value file is reported on reading, unless another is given.
    with suppress(InputError):
        if (found := bvals.find_bvals(path)) is not None:
            volumes = tuple(Volume(b, BESIDE) for b in bvals.read_bvals(found, count).tolist())
            return replace(candidate, volumes=volumes)
    return candidate


def _refuse(problem: str, progress: Progress) -> Image:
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
