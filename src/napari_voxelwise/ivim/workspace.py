"""A whole piece of work as one file, which names neither the patient nor any path; and autosave."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.archive import Reader, Writer, read_archive, write_archive
from napari_voxelwise.formats.common import hashed_paths
from napari_voxelwise.formats.common.files import PathLike, data_folder, reading
from napari_voxelwise.formats.common.records import Volume
from napari_voxelwise.formats.detect.kinds import WORKSPACE_SUFFIX
from napari_voxelwise.formats.detect.series import BESIDE
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.ivim import loading
from napari_voxelwise.ivim.anatomy import Anatomy
from napari_voxelwise.ivim.exam import SCOPES, Exam, Fit, FitRequest
from napari_voxelwise.ivim.maps import IMPORTED, Maps
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.progress import Progress, part, silent

SUFFIX = WORKSPACE_SUFFIX
VERSION = 2  # fits have names, ROIs readers, and a visit may follow; version 1 reads as it is
AUTOSAVE_VERSION = 2  # ROIs have readers
KIND = "a napari-voxelwise workspace"
COLLEAGUE = "Colleague"
UNKNOWN_ORIENTATION = "The series came from a napari layer, so its place in the patient is unknown."


@dataclass(frozen=True, eq=False)
class Workspace:
    """`state` is JSON: the method, its settings, and whatever else the widget wants back.

    `later` is a second visit.
    """

    scan: Scan
    rois: Sequence[Roi] = ()
    fits: Sequence[Maps] = ()
    state: dict[str, Any] = field(default_factory=dict)
    anatomy: Image | None = None
    later: "Workspace | None" = None


class DataMissing(InputError):
    """Open it again with `data`, the place that the user points to."""


class DataChanged(InputError):
    """Open it again with `accept_changed`, if the user wants the ROIs on the data as they are."""


def save_workspace(
    path: PathLike, workspace: Workspace, overwrite: bool = False, progress: Progress = silent
) -> None:
    """A series from files is referred to; one made in memory, and the anatomy, are stored."""
    with write_archive(path, VERSION, overwrite, progress) as writer:
        writer.document = _write_visit(writer, workspace, Path(path).parent)
        if workspace.later is not None:
            writer.document["later"] = _write_visit(writer, workspace.later, Path(path).parent)


def open_workspace(
    path: PathLike,
    data: PathLike | None = None,
    accept_changed: bool = False,
    progress: Progress = silent,
) -> Workspace:
    """The series is sought at `data`, or else from the file's own place and where it last was.

    Of two visits, only one that is not where it was is sought at `data`. Over changed data,
    `accept_changed` keeps the ROIs and settings, and drops the rest.
    """
    with read_archive(Path(path), VERSION, KIND) as reader:
        documents = _visits(reader)
        read = partial(_read_visit, reader, Path(path), accept_changed)
        if len(documents) == 1:
            return read(documents[0], data, progress)
        found = []
        for index, document in enumerate(documents):
            share, which = part(progress, index / 2, (index + 1) / 2), ("earlier", "later")[index]
            try:
                found.append(read(document, None, share, f"{which} visit"))
            except (DataMissing, DataChanged):
                if data is None:
                    raise
                found.append(read(document, data, share, f"{which} visit"))
        return replace(found[0], later=found[1])


def saved_rois(path: PathLike, scans: Sequence[Scan]) -> list[list[Roi]]:
    """For each scan, the ROIs that this saved work has of it. Its own series need not be at hand.

    Those without a reader's name get `COLLEAGUE`.
    """
    found: list[list[Roi]] = [[] for _ in scans]
    with read_archive(Path(path), VERSION, KIND) as reader:
        for document in _visits(reader):
            carried = document["state"].get("carried", ())
            for rois, scan in zip(found, scans, strict=True):
                placed = np.allclose(document["affine"], scan.image.affine, atol=1e-3)
                if placed and document["fingerprint"] == scan.fingerprint:
                    own = (
                        roi for roi in map(reader.roi, document["rois"]) if roi.name not in carried
                    )
                    rois += [replace(roi, reader=roi.reader or COLLEAGUE) for roi in own]
                    break
    if not any(found):
        raise InputError(f"{Path(path).name} holds no ROIs that were drawn on these images.")
    return found


def workspace_of(exam: Exam, choices: Mapping[str, Any], later: Exam | None = None) -> Workspace:
    """`choices` are the widget's, as JSON."""
    fits = {
        each.maps.name: {"scope": each.request.scope, "of_this_series": each.is_of(exam.series)}
        for each in exam.fits
    }
    own = {"registered": exam.corrects_motion, "oriented": exam.oriented, "fits": fits}
    own |= {"nudge": list(exam.nudge), "carried": [roi.name for roi in exam.rois if roi.carried]}
    if exam.anatomy_source is not None:
        own["anatomy_motion"] = exam.anatomy_source.motion.tolist()
    maps, second = [each.maps for each in exam.fits], workspace_of(later, {}) if later else None
    return Workspace(exam.scan, exam.drawn, maps, {**choices, **own}, exam.anatomy, second)


def open_exams(
    path: Path, data: Path | None = None, accept_changed: bool = False, progress: Progress = silent
) -> tuple[list[Exam], dict[str, Any]]:
    """The inverse of `workspace_of`, from a file. See `open_workspace`."""
    work = open_workspace(path, data, accept_changed, part(progress, 0, 0.6))
    visits = filter(None, (work, work.later))
    return [_exam_of(each, path, part(progress, 0.6, 1)) for each in visits], work.state


def _exam_of(work: Workspace, path: Path, progress: Progress) -> Exam:
    saved = work.state
    exam = Exam.of(work.scan, path.stem, work.rois, anatomy=work.anatomy, saved_as=path)
    if corrects := bool(saved.get("registered", not work.fits)):
        exam.correction.get(progress)
    exam, fits = exam.with_motion(corrects), []
    # A fit that was stale when it was saved is of other images, and so is stale again.
    other = replace(exam.series, signal=exam.series.signal[...])
    with reading(path, "saved work"):
        right, front, head = map(float, saved.get("nudge", (0, 0, 0)))
        rois = [replace(roi, carried=roi.name in saved.get("carried", ())) for roi in exam.rois]
        exam = replace(exam, rois=tuple(rois), nudge=(right, front, head))
        motion = saved.get("anatomy_motion", np.eye(4))
        source = Anatomy.behind(work.anatomy, motion) if work.anatomy else None
        for maps in work.fits:
            about = saved.get("fits", {}).get(maps.name, {})
            series = exam.series if about.get("of_this_series", True) else other
            request = FitRequest.of(maps, SCOPES[SCOPES.index(about.get("scope", "volume"))])
            fits.append(Fit(request, maps, None if maps.method == IMPORTED else series))
    # Version 1 had only the note to tell.
    oriented = saved.get("oriented", UNKNOWN_ORIENTATION not in work.scan.notes)
    exam = replace(exam, fits=tuple(fits), oriented=bool(oriented), anatomy_source=source)
    return exam.with_stored(exam.contents)


def _visits(reader: Reader) -> list[dict[str, Any]]:
    return [reader.document, *filter(None, [reader.document.get("later")])]


def _write_visit(writer: Writer, workspace: Workspace, folder: Path) -> dict[str, Any]:
    scan, anatomy = workspace.scan, workspace.anatomy
    origin = []
    for place, key in scan.origin:
        way = hashed_paths.encode(place, folder)
        origin.append(way | {"key": hashed_paths.digest(key, way["salt"])})
    return {
        "origin": origin,
        "image": None if origin else writer.image(scan.image),
        "fingerprint": scan.fingerprint,
        "affine": scan.image.affine.tolist(),
        "volumes": [vars(volume) for volume in scan.volumes],
        "notes": scan.notes,
        "b_values": scan.b_values,
        "include": scan.include,
        "rois": [writer.roi(roi) for roi in workspace.rois],
        "fits": [_write_fit(writer, maps) for maps in workspace.fits],
        "state": workspace.state,
        "anatomy": anatomy and writer.image(anatomy),
    }


def _read_visit(
    reader: Reader,
    path: Path,
    accept_changed: bool,
    document: dict[str, Any],
    data: PathLike | None,
    progress: Progress,
    name: str = "series",
) -> Workspace:
    affine = np.array(document["affine"], float).reshape(4, 4)
    volumes = tuple(Volume(**volume) for volume in document["volumes"])
    rois = [reader.roi(roi) for roi in document["rois"]]
    fits = [_read_fit(reader, stored, affine) for stored in document["fits"]]
    anatomy = document["anatomy"] and reader.image(document["anatomy"])
    if document["image"]:
        found = iter([Scan(reader.image(document["image"]), volumes, tuple(document["notes"]))])
    else:
        found = _scans(document["origin"], volumes, path, data, progress)
    changed = None
    others = {each["fingerprint"] for each in _visits(reader)} - {document["fingerprint"]}
    for scan in found:
        # The user may have corrected by hand what the reader now gets right.
        read, used = [volume.b_value for volume in volumes], list(document["b_values"])
        same_b = list(scan.b_values) in (read, used)
        if same_b and scan.fingerprint == document["fingerprint"]:
            scan = scan.corrected(document["b_values"], document["include"])
            return Workspace(scan, rois, fits, dict(document["state"]), anatomy)
        if scan.fingerprint not in others:
            changed = changed or scan
    if changed is None:
        where = f"at {data}" if data else "where it was. Show where it has been moved"
        raise DataMissing(f"The {name} of {path.name} is not {where}.")
    if not accept_changed:
        what = "b-values" if changed.fingerprint == document["fingerprint"] else "images"
        raise DataChanged(
            f"The {what} of the {name} have changed since {path.name} was saved, "
            "so its fits do not describe them."
        )
    grid = changed.image
    rois = [
        replace(
            roi,
            mask=geometry.resample(Image(roi.mask, affine), grid.data.shape[:3], grid.affine),
        )
        for roi in rois
    ]
    return Workspace(changed, rois, [], dict(document["state"]))


def _scans(
    origin: list[dict[str, Any]],
    volumes: tuple[Volume, ...],
    path: Path,
    data: PathLike | None,
    progress: Progress,
) -> Iterator[Scan]:
    """What is now at each place where the series may be."""

    def places(way: dict[str, Any]) -> Iterator[Path]:
        if data is None:
            return hashed_paths.locate(way, path.parent)
        return chain([Path(data)], hashed_paths.search(way, Path(data)))

    tried, failures = set(), []
    for where in zip(*map(places, origin), strict=False):
        if where in tried:
            continue
        tried.add(where)
        try:
            listed = {
                place: loading.find_series(place, part(progress, 0, 0.6)) for place in set(where)
            }
            chosen = [
                each
                for place, way in zip(where, origin, strict=True)
                for each in listed[place]
                if hashed_paths.digest(each.key, way["salt"]) == way["key"]
            ]
            chosen = chosen if len(chosen) == len(origin) else loading.choose(listed[where[0]])
            beside = volumes[0].source == BESIDE
            yield _with_saved_b_values(
                loading.read_chosen(chosen, part(progress, 0.6, 1), beside), volumes
            )
        except InputError as error:
            failures.append(error)
    if failures and len(failures) == len(tried):
        raise DataMissing(f"The series of {path.name} cannot be read. {failures[0]}")


def _with_saved_b_values(scan: Scan, saved: tuple[Volume, ...]) -> Scan:
    """b-values that were typed, or in a file that was left behind, are only in the workspace."""
    if scan.has_b_values:
        return scan
    if len(saved) != len(scan.volumes):
        raise InputError(f"It now has {len(scan.volumes)} volumes, and had {len(saved)}.")
    return scan.with_volumes(saved)


def _write_fit(writer: Writer, maps: Maps) -> dict[str, Any]:
    inside = maps.mask
    arrays = {name: writer.array(values.T[inside.T]) for name, values in maps.items()}
    return {"record": maps.record, "mask": writer.array(inside), "arrays": arrays}


def _read_fit(reader: Reader, stored: dict[str, Any], affine: geometry.Array) -> Maps:
    inside = reader.array(stored["mask"])
    arrays = {}
    for name, values in stored["arrays"].items():
        arrays[name] = np.full_like(inside, np.nan, np.float32)
        arrays[name].T[inside.T] = reader.array(values)
    return Maps(arrays, affine, stored["record"])


class Autosave:
    """ROIs kept in the user's data folder while they are drawn, to be offered back after a crash.

    Each series has one store, and is known by its pixels wherever its files are.
    """

    def __init__(self, scan: Scan, folder: Path | None = None) -> None:
        self._scan = scan
        self._folder = folder or data_folder() / "autosave"

    @property
    def path(self) -> Path:
        return self._folder / f"{self._scan.fingerprint[:32]}.rois"

    def save(self, rois: Sequence[Roi]) -> None:
        """Replace what is kept, atomically."""
        with write_archive(self.path, AUTOSAVE_VERSION, overwrite=True) as writer:
            writer.document = {"rois": [writer.roi(roi) for roi in rois]}

    def recover(self) -> list[Roi]:
        """The ROIs last saved and not discarded; none if no voxel was drawn."""
        if not self.path.exists():
            return []
        with read_archive(self.path, AUTOSAVE_VERSION, "a file of autosaved ROIs") as reader:
            rois = [reader.roi(roi) for roi in reader.document["rois"]]
        return rois if any(roi.mask.any() for roi in rois) else []

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
