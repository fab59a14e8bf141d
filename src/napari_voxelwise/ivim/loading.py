"""Series and ROIs from files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals as bval_files
from napari_voxelwise.formats.common.files import PathLike, check_size
from napari_voxelwise.formats.common.records import Candidate, Volume, b_values_agree, set_aside
from napari_voxelwise.formats.common.segments import is_mask
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.formats.detect.rois import PlacedRois, read_rois, referenced_uids
from napari_voxelwise.formats.detect.series import (
    BESIDE,
    Paths,
    SeveralSeries,
    choose_anatomy,
    find_candidates,
    read_anatomy,
)
from napari_voxelwise.formats.dicom.vendors import PUBLIC_B
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.ivim import signal_checks
from napari_voxelwise.ivim.scan import BValues, Scan, given_b_values, is_file_name
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, part, silent

Source = Paths | Candidate | Sequence[Candidate]


class MissingBValues(InputError):
    """The user must give `count` b-values."""

    def __init__(self, name: str, count: int) -> None:
        super().__init__(f"No b-values were found for the {count} volumes of {name}.")
        self.count = count


def load_series(
    path: Source,
    bvals: BValues | None = None,
    *,
    series: Sequence[str | int] = (),
    progress: Progress = silent,
) -> Series:
    """A diffusion series from NIfTI, NRRD, PAR/REC, or a DICOM or BIDS folder or archive.

    `bvals` is a file, typed text or numbers, and overrides the b-values in or beside the images.
    `series` picks by DICOM series number or file name where there are several, and joins them.
    """
    return read_scan(path, bvals, progress, series).series


def load_rois(path: PathLike, series: Series) -> list[Roi]:
    """The named ROIs of a NIfTI, NRRD or DICOM mask, SEG or RTSTRUCT, on the series' grid."""
    return place_rois(path, series).rois


def load_mask(path: PathLike, series: Series) -> Array:
    """Integer labels (x, y, z) on the series' grid. Where ROIs overlap, the smaller shows."""
    return place_rois(path, series).label_map()


def place_rois(
    source: PathLike | Candidate, series: Series, safe_words: Sequence[str] = ()
) -> PlacedRois:
    """`load_rois`, with notes on the ROIs that the series does not cover."""
    volumes = len(series.b_values)
    return read_rois(source, series.shape, series.affine, series.metadata, safe_words, volumes)


def mask_or_anatomy(
    source: PathLike | Candidate, series: Series, progress: Progress = silent
) -> PlacedRois | Image:
    """What came without a word: the ROIs if it is a mask, and otherwise its 3D image.

    Raises `SeveralSeries` if the user must say which image of a study is meant.
    """
    if not isinstance(source, Candidate):
        if kind_of(source) == "rois":
            return place_rois(source, series)
        found = find_candidates(source, part(progress, 0, 0.5), measured_only=False)
        source = choose_anatomy(found, series.dicom)
    image = read_anatomy(source, part(progress, 0.5, 1), series.dicom)
    return place_rois(source, series) if is_mask(image.data) else image


def own_series(mask: PathLike, several: Sequence[Series]) -> Series | None:
    """The one of several series, such as two visits, that a SEG or RTSTRUCT was drawn for.

    None if the file does not tell, as no other kind of mask does.
    """
    uids = referenced_uids(mask)
    matches = [
        len(uids & {dicom.study, dicom.frame_of_reference, *dicom.series}) if dicom else 0
        for dicom in (series.dicom for series in several)
    ]
    best = max(matches, default=0)
    return several[matches.index(best)] if best and matches.count(best) == 1 else None


def find_series(paths: Paths, progress: Progress = silent) -> list[Candidate]:
    """The diffusion series at `paths`, or failing that whatever else is there."""
    return diffusion_series(find_candidates(paths, progress))


def diffusion_series(found: Sequence[Candidate]) -> list[Candidate]:
    """Those of all the series found that are, or may be, diffusion series; failing that, all."""
    # A b = 0 series of its own is told from anatomy by the grid and echo time of the others.
    protocols = {_protocol(each) for each in found if any(each.b_values) and not each.problem}

    def is_diffusion(each: Candidate) -> bool:
        if any(each.b_values):
            return True
        if each.metadata.dicom is None and (len(each.volumes) > 1 or each.problem):
            return True
        return bool(each.b_values and not each.problem and _protocol(each) in protocols)

    several_volumes = [each for each in found if len(each.volumes) > 1]
    return list(filter(is_diffusion, found)) or several_volumes or list(found)


def suggest(candidates: Sequence[Candidate]) -> list[Candidate]:
    """What to open unasked: one series, several to join, or none if the user must pick."""
    measured = [each for each in candidates if not each.computed]
    if len(measured) <= 1:
        return measured or list(candidates[:1])
    several = [each for each in measured if len(each.b_values) > 1 or not each.files]
    if several:
        return several if len(several) == 1 else []
    b_values = [each.b_values[0] for each in measured if each.b_values]
    joinable = len(set(b_values)) == len(measured) and all(each.metadata.dicom for each in measured)
    return measured if joinable else []


def choices(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Each series, or set of series to join, that can be fitted; those with most b-values first."""
    usable = [each for each in candidates if not (each.problem or each.computed)]
    found = [[each] for each in usable if len(each.b_values) > 1]
    found += [[each] for each in usable if len(each.volumes) > 1 and not any(each.b_values)]
    alike: list[list[Candidate]] = []
    for each in usable:
        if len(each.b_values) > 2 or (len(each.volumes) > 1 and not each.b_values):
            continue
        group = next((group for group in alike if _belong_together(group[0], each)), None)
        if group is None:
            alike.append([each])
        else:
            group.append(each)
    for group in alike:
        for run in _runs(group):
            count = len(_b_values(run))
            if len(run) > 1 and (count > max(len(each.b_values) for each in run) or not count):
                found.append(run)
    return sorted(found, key=lambda choice: -len(_b_values(choice)))


def choose(candidates: Sequence[Candidate], keys: Sequence[str | int] = ()) -> list[Candidate]:
    """The candidates that `keys` name; without any, those that need no asking."""
    by_key = {each.key: each for each in candidates}
    names = list(dict.fromkeys(map(str, keys)))
    # The command splits a file's name at its commas.
    whole = {re.sub(r"\s*,\s*", ",", key): key for key in by_key if "," in key}
    if (joined := ",".join(map(str, keys))) in whole:
        names = [whole[joined]]
    for name in names:
        if name not in by_key:
            raise InputError(f"There is no diffusion series {name}, only {', '.join(by_key)}.")
    if chosen := [by_key[name] for name in names] or suggest(candidates):
        return chosen
    if choices(candidates):
        raise SeveralSeries(candidates)
    if problems := [each for each in candidates if each.problem]:
        raise InputError(min(problems, key=lambda each: each.computed).problem)
    listed = "; ".join(each.summary for each in candidates[:12])
    raise InputError(f"No series has two b-values, and none can be joined to give two: {listed}.")


def read_scan(
    source: Source,
    bvals: BValues | None = None,
    progress: Progress = silent,
    series: Sequence[str | int] = (),
) -> Scan:
    """Every volume at a path or of chosen candidates, with its table. See `load_series`."""
    listed = [source] if isinstance(source, str | os.PathLike | Candidate) else list(source)
    if listed and isinstance(listed[0], Candidate):
        chosen = cast(list[Candidate], listed)
    else:
        chosen = choose(find_series(cast(Paths, source), part(progress, 0, 0.6)), series)
        progress = part(progress, 0.6, 1)
    scan = read_chosen(chosen, progress, beside=bvals is None)
    name, count = chosen[0].name, len(scan.volumes)
    if count == 1 and not scan.has_b_values:
        raise InputError(
            f"{name} is a single 3D image with no diffusion weighting, not a series with one "
            "volume for each b-value."
        )
    if scan.has_b_values:
        if bvals is None:
            bval_files.check_bvals(scan.b_values, count, name)
        return scan.corrected(bvals)
    if bvals is None:
        raise MissingBValues(name, count)
    given = given_b_values(bvals, count)
    label = "chosen file" if is_file_name(bvals) else "given"
    return scan.with_volumes(_with_b_values(scan.volumes, given, label))


def read_chosen(chosen: Sequence[Candidate], progress: Progress, beside: bool) -> Scan:
    """The candidates joined. With `beside`, a b-value file beside an image is used.

    Volumes whose b-values are not known have none: see `Scan.has_b_values`.
    """
    for each in chosen:
        if each.problem:
            raise InputError(each.problem)
        if each is not chosen[0] and (difference := chosen[0].difference(each)):
            raise InputError(
                f"{each.name} cannot be joined to {chosen[0].name}: they differ in {difference}."
            )
    chosen = [_with_file_beside(each, beside, len(chosen) > 1) for each in chosen]
    volumes = [volume for each in chosen for volume in each.volumes]
    check_size((*chosen[0].shape, len(volumes)), "The joined series")
    images = [
        each.read(part(progress, index / len(chosen), (index + 1) / len(chosen)))
        for index, each in enumerate(chosen)
    ]
    image, notes = images[0], [note for each in chosen for note in each.notes]
    if len(chosen) > 1:
        image = Image(np.concatenate([each.data.T for each in images]).T, image.affine)
        notes.append(
            f"{len(chosen)} series were joined, which assumes that the scanner kept its gain."
        )
    metadata = chosen[0].metadata
    if metadata.dicom:
        uids = [uid for each in chosen if each.metadata.dicom for uid in each.metadata.dicom.series]
        metadata = replace(metadata, dicom=replace(metadata.dicom, series=tuple(uids)))
    origin = tuple((each.path.absolute(), each.key) for each in chosen)
    scan = Scan(image, set_aside(volumes), tuple(dict.fromkeys(notes)), metadata, origin)
    scan = _with_best_b_values(scan, chosen)
    return _without_copy(scan) if metadata.dicom else scan


def _with_file_beside(candidate: Candidate, wanted: bool, joined: bool) -> Candidate:
    """With the b-values of the file beside it, which overrule a header's, or else without them."""
    if candidate.metadata.dicom:
        return candidate
    volumes = candidate.volumes
    if volumes[0].source == BESIDE:
        volumes = (Volume(None),) * len(volumes)
    stated = [volume.b_value for volume in volumes if volume.b_value is not None]
    file = (
        bval_files.find_bvals(candidate.path) if wanted and (len(volumes) > 1 or joined) else None
    )
    if file is None or (stated and file.stem.lower() != candidate.path.stem.lower()):
        return replace(candidate, volumes=volumes)
    b_values = given_b_values(file, len(volumes))
    if stated and b_values_agree(stated, b_values):
        return candidate
    others = {"b-value × squared gradient length": bval_files.scaled_by_bvecs(file, b_values)}
    if stated:
        others[volumes[0].source] = stated
    return replace(
        candidate,
        volumes=_with_b_values(volumes, b_values, BESIDE),
        notes=() if stated else candidate.notes,
        other_b_values={
            source: each for source, each in others.items() if not b_values_agree(each, b_values)
        },
    )


def _with_best_b_values(scan: Scan, chosen: Sequence[Candidate]) -> Scan:
    """Where the sources of the b-values disagree, the signal decides if it can."""
    sources = dict.fromkeys(source for each in chosen for source in each.other_b_values)
    if not sources or any(volume.b_value is None for volume in scan.volumes):
        return scan
    lists = {"": list(scan.b_values)}
    for source in sources:
        lists[source] = [
            b_value
            for each in chosen
            for b_value in each.other_b_values.get(source, [v.b_value or 0 for v in each.volumes])
        ]
    comparable = np.array([not volume.set_aside.startswith("echo") for volume in scan.volumes])
    best, confirmed = signal_checks.best_source(
        {source: np.array(each)[comparable].tolist() for source, each in lists.items()},
        scan.means[comparable],
    )
    if best:
        scan = scan.with_volumes(set_aside(_with_b_values(scan.volumes, lists[best], best)))
    unused = lists["" if best else next(iter(sources))]
    used = next(
        each.source for each, b in zip(scan.volumes, unused, strict=True) if each.b_value != b
    )
    if confirmed and not best and used in (PUBLIC_B, BESIDE):
        return scan
    reason = (
        "fit the signal best" if best or confirmed else "are what this kind of file usually means"
    )
    note = (
        f"The sources of the b-values disagree. Those used, from “{used}”, {reason}; "
        "check them against the protocol."
    )
    return replace(scan, notes=(*scan.notes, note))


def _without_copy(scan: Scan) -> Scan:
    """A series that an archive sent twice, under new numbers, would pass for repeats."""
    twins: dict[tuple[float, float], list[int]] = {}
    for index, key in enumerate(zip(scan.b_values, scan.means.tolist(), strict=True)):
        twins.setdefault(key, []).append(index)
    data = scan.image.data
    pairs = [(first, other) for first, *others in twins.values() for other in others]
    if {*map(len, twins.values())} != {2} or not all(
        np.array_equal(data[..., first], data[..., other]) for first, other in pairs
    ):
        return scan
    copies = {other for _, other in pairs}
    return scan.with_volumes(
        [
            replace(volume, set_aside="a copy of another volume") if index in copies else volume
            for index, volume in enumerate(scan.volumes)
        ]
    )


def _with_b_values(
    volumes: Sequence[Volume], b_values: Sequence[float], source: str
) -> tuple[Volume, ...]:
    pairs = zip(volumes, b_values, strict=True)
    return tuple(replace(volume, b_value=b_value, source=source) for volume, b_value in pairs)


def _b_values(choice: Sequence[Candidate]) -> set[float]:
    return {b_value for each in choice for b_value in each.b_values}


def _belong_together(one: Candidate, other: Candidate) -> bool:
    def marks(each: Candidate) -> tuple[object, ...]:
        dicom = each.metadata.dicom
        # Siemens numbers the parts of one series 3001, 3002 and so on.
        block = int(each.key.lstrip("-").partition("-")[0]) // 1000 if dicom else each.path.parent
        return block, dicom and dicom.study, each.metadata.date, bool(each.b_values)

    return marks(one) == marks(other) and not one.difference(other)


def _runs(group: list[Candidate]) -> list[list[Candidate]]:
    """Series of one grid, cut where the same list of b-values begins again."""
    runs: list[list[Candidate]] = [[]]
    for each in group:
        if each.b_values and set(each.b_values) <= _b_values(runs[-1]):
            runs.append([])
        runs[-1].append(each)
    return runs if all(_b_values(run) == _b_values(group) for run in runs) else [group]


def _protocol(candidate: Candidate) -> tuple[object, ...]:
    return candidate.shape, round(candidate.volumes[0].echo_time)
