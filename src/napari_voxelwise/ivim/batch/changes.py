"""Whether a patient's results still follow from their files and the settings."""

import hashlib
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from napari_voxelwise import __version__
from napari_voxelwise.formats import bvals, nifti
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.dicom.packed import GZIP, is_archive, is_dicom
from napari_voxelwise.ivim.batch.patients import Patient
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.scan import is_file_name

DATA_SUFFIXES = (".tsv", ".raw", ".gz")


class InputFiles:
    """Sizes and times settle most cases; contents are read only if those differ."""

    def __init__(self, patient: Patient, job: Job) -> None:
        described = asdict(job)
        files = [
            *patient.masks,
            *(mask.with_name(f"{nifti.stem(mask)}.tsv") for mask in patient.masks),
        ]
        if job.loading.bvals and is_file_name(job.loading.bvals):
            files.append(Path(job.loading.bvals))
            described["loading"]["bvals"] = "a file"
        self._named = [path for path in files if path.is_file()]
        if patient.series.is_dir():
            self._others = [*map(Path, kinds.list_files(patient.series))]
        else:
            partners = patient.series.parent.iterdir()
            stem = nifti.stem(patient.series)
            self._others = sorted(
                path for path in partners if nifti.stem(path) == stem and path.is_file()
            )
            self._named += filter(None, [bvals.find_bvals(patient.series)])
        self._settings = repr((__version__, described, len(patient.masks))).encode()

    @cached_property
    def stamp(self) -> str:
        digest = hashlib.sha256(self._settings)
        for path in (*self._named, *self._others):
            stat = path.stat()
            digest.update(
                repr((path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
            )
        return digest.hexdigest()

    @cached_property
    def contents(self) -> str:
        digest = hashlib.sha256(self._settings)
        for path in (*self._named, *filter(_is_data, self._others)):
            with path.open("rb") as file:
                digest.update(
                    repr(path.name).encode() + hashlib.file_digest(file, "sha256").digest()
                )
        return digest.hexdigest()

    def record(self) -> dict[str, str]:
        return {"stamp": self.stamp, "contents": self.contents}

    def match(self, record: dict[str, str]) -> bool:
        return record.get("stamp") == self.stamp or record.get("contents") == self.contents


def _is_data(path: Path) -> bool:
    if kinds.format_of(path) or bvals.is_list(path) or path.suffix.lower() in DATA_SUFFIXES:
        return True
    with path.open("rb") as file:
        start = file.read(132)
    return is_dicom(start) or start.startswith(GZIP) or is_archive(path)
