"""Series and ROIs from files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals as bval_files
from napari_voxelwise.formats.common import records as stacks
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import Stack
from napari_voxelwise.formats.detect.rois import PlacedRois, read_rois
from napari_voxelwise.formats.detect.series import Candidate, Paths, SeveralSeries, find_candidates
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.scan import BValues, Scan, dicom_of, given_b_values, is_file_name
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, part, silent

Source = Paths | Candidate | Sequence[Candidate]
BESIDE = "file beside the image"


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
    """A diffusion series from NIfTI, NRRD, PAR/REC, or a DICOM or BIDS folder.

    `bvals` is a file, typed text or numbers, and overrides the b-values in or beside the images.
    `series` picks by DICOM series number or file name where there are several, and joins them.
    """
    return read_scan(path, bvals, progress, series).series


def load_rois(path: PathLike, series: Series) -> list[Roi]:
    """The named ROIs of a NIfTI, NRRD, DICOM SEG or RTSTRUCT file, on the series' grid."""
    return place_rois(path, series).rois


def load_mask(path: PathLike, series: Series) -> Array:
    """Integer labels (x, y, z) on the series' grid. Where ROIs overlap, the smaller shows."""
    return place_rois(path, series).label_map()


def place_rois(path: PathLike, series: Series, safe_words: Sequence[str] = ()) -> PlacedRois:
    """`load_rois`, with notes on the ROIs that the series does not cover."""
    return read_rois(path, series.shape, series.affine, dicom_of(series), safe_words)


def find_series(paths: Paths, progress: Progress = silent) -> list[Candidate]:
    """The diffusion series at `paths`, or failing that whatever else is there."""
    found = find_candidates(paths, progress)
    weighted = [each for each in found if any(each.b_values)]
    # A b = 0 series of its own is told from anatomy by the grid and echo time of the others.
    protocols = {_protocol(each) for each in weighted if not each.problem}
    diffusion = [
        each
        for each in found
        if each in weighted
        or (each.b_values and not each.problem and _protocol(each) in protocols)
        or (each.acquisition is None and (len(each.volumes) > 1 or each.problem))
    ]
    return diffusion or [each for each in found if len(each.volumes) > 1] or found


def suggest(candidates: Sequence[Candidate]) -> list[Candidate]:
    """What to open unasked: one series, several to join, or none if the user must pick."""
    measured = [each for each in candidates if not each.computed]
    if len(measured) <= 1:
        return measured or list(candidates[:1])
    several = [each for each in measured if len(each.b_values) > 1 or not each.files]
    if several:
        return several if len(several) == 1 else []
    b_values = [each.b_values[0] for each in measured if each.b_values]
    joinable = len(set(b_values)) == len(measured) and all(each.acquisition for each in measured)
    return measured if joinable else []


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
    stack = read_chosen(chosen, progress, beside=bvals is None)
    origin = origin_of(chosen)
    count = len(stack.volumes)
    name = chosen[0].name
    found = [volume.b_value for volume in stack.volumes]
    if count == 1 and not found[0]:
        raise InputError(
            f"{name} is a single 3D image with no diffusion weighting, not a series with one "
            "volume for each b-value."
        )
    if None not in found and any(found):
        if bvals is None:
            bval_files.check_bvals(found, count, name)
        return Scan.of(stack, origin).corrected(bvals)
    if bvals is None:
        raise MissingBValues(name, count)
    return Scan.of(
        _with_b_values(stack, bvals, "chosen file" if is_file_name(bvals) else "given"), origin
    )


def choose(candidates: Sequence[Candidate], keys: Sequence[str | int] = ()) -> list[Candidate]:
    """The candidates that `keys` name; without any, those that need no asking."""
    by_key = {each.key: each for each in candidates}
    for key in map(str, keys):
        if key not in by_key:
            raise InputError(f"There is no diffusion series {key}, only {', '.join(by_key)}.")
    if chosen := [by_key[key] for key in dict.fromkeys(map(str, keys))] or suggest(candidates):
        return chosen
    if all(each.problem for each in candidates):
        raise InputError(candidates[0].problem)
    raise SeveralSeries(candidates)


def read_chosen(chosen: Sequence[Candidate], progress: Progress, beside: bool) -> Stack:
    """The candidates joined; with `beside`, b-value files serve images that carry none."""
    read = []
    for index, each in enumerate(chosen):
        stack = each.read(part(progress, index / len(chosen), (index + 1) / len(chosen)))
        unknown = each.acquisition is None and stack.volumes[0].b_value is None
        wanted = beside and unknown and (len(stack.volumes) > 1 or len(chosen) > 1)
        if wanted and (file := bval_files.find_bvals(each.path)):
            stack = _with_b_values(stack, file, BESIDE)
        read.append(stack)
    return stacks.join(read, [each.name for each in chosen])


def origin_of(chosen: Sequence[Candidate]) -> list[tuple[Path, str]]:
    return [(each.path.absolute(), each.key) for each in chosen]


def _with_b_values(stack: Stack, given: BValues, source: str) -> Stack:
    pairs = zip(stack.volumes, given_b_values(given, len(stack.volumes)), strict=True)
    volumes = tuple(replace(volume, b_value=b_value, source=source) for volume, b_value in pairs)
    return replace(stack, volumes=volumes)


def _protocol(candidate: Candidate) -> tuple[object, ...]:
    return candidate.shape, round(candidate.volumes[0].echo_time)
