"""A T2 or other anatomical image, from any format."""

import re

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.candidates import Candidate, Paths, SeveralSeries, find_candidates
from napari_voxelwise.formats.stack import DicomSource
from napari_voxelwise.geometry import Image
from napari_voxelwise.progress import Progress, part, silent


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
