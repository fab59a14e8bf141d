"""Regions from either kind of DICOM object that holds them."""

from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import guards
from napari_voxelwise.formats.dicom import folder, segmentation, structures
from napari_voxelwise.formats.dicom.frames import patient_key
from napari_voxelwise.formats.segments import Segment
from napari_voxelwise.formats.stack import DicomSource
from napari_voxelwise.geometry import Array, Shape


def read_segments(
    path: Path, shape: Shape, affine: Array, beside: DicomSource | None
) -> list[Segment]:
    import pydicom

    with guards.reading(path, "a NIfTI, NRRD, DICOM SEG or RTSTRUCT mask"):
        dataset = pydicom.dcmread(path, force=True)
        is_contours = dataset.SOPClassUID == folder.STRUCTURE_SET_CLASS
        if not is_contours and dataset.SOPClassUID not in folder.SEGMENTATION_CLASSES:
            raise InputError(f"{path.name} is DICOM, but neither a SEG nor an RTSTRUCT.")
        if beside:
            frames = [dataset.get("FrameOfReferenceUID", "")]
            frames = structures.frames_of_reference(dataset) if is_contours else frames
            patient = patient_key(dataset.get("PatientID", ""), str(dataset.get("PatientName", "")))
            for frame in frames:
                beside.refuse_other(path.name, patient, frame)
        if is_contours:
            return structures.read_segments(dataset, shape, affine)
        return segmentation.read_segments(dataset, path)
