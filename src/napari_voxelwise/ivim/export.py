"""A fit as a folder of files. Only those under dicom/ name the patient."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.common.records import DicomSource
from napari_voxelwise.formats.nifti import write_rois
from napari_voxelwise.formats.tables import write_csv, write_xlsx
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.statistics import COLUMNS, RoiRow, roi_table
from napari_voxelwise.progress import Progress, silent

VERSION = 2  # the record describes its model, which need not be IVIM
RECORD = "fit.json"
BIDS_PREFIX = re.compile(r"sub-[A-Za-z0-9]+(_[a-z]+-[A-Za-z0-9]+)*")


@dataclass(frozen=True)
class Outputs:
    """What to write besides NIfTI maps and ROIs, rois.csv and fit.json."""

    bids_prefix: str | None = None
    xlsx: bool = False
    parametric_map: bool = False
    dicom_series: bool = False
    seg: bool = False
    model: str = "ivim"  # in BIDS names

    def __post_init__(self) -> None:
        if self.bids_prefix is not None and not BIDS_PREFIX.fullmatch(self.bids_prefix):
            raise InputError(
                f"A BIDS prefix looks like sub-01 or sub-01_ses-2, not “{self.bids_prefix}”."
            )

    @property
    def dicom(self) -> bool:
        return self.parametric_map or self.dicom_series or self.seg

    def of_model(self, name: str | None) -> "Outputs":
        """BIDS allows no hyphen in a label. Fits of ADC are filed as IVIM's."""
        return replace(self, model="ivim" if name in (None, "adc") else name.replace("-", ""))

    def check(self, series: Series) -> None:
        if self.dicom and series.dicom is None:
            raise InputError("DICOM can be written only for a series that was read from DICOM.")

    def map_name(self, name: str) -> str:
        if not self.bids_prefix:
            return f"{name}.nii.gz"
        parameter, _, kind = name.partition("_")
        description = f"_desc-{kind.replace('_', '')}" if kind else ""
        return f"{self.bids_prefix}_model-{self.model}_param-{parameter}{description}_dwimap.nii.gz"

    def name(self, plain: str) -> str:
        """The name of "fit.json", "rois.nii.gz", "rois.csv" or "rois.xlsx"."""
        bids = {RECORD: f"model-{self.model}_dwimap.json", "rois.nii.gz": "desc-rois_dseg.nii.gz"}
        return f"{self.bids_prefix}_{bids.get(plain, plain)}" if self.bids_prefix else plain


PLAIN = Outputs()


def bids_prefix(path: PathLike) -> str | None:
    """That of a BIDS file's name, such as sub-01_run-2 for sub-01_run-2_dwi.nii.gz."""
    match = BIDS_PREFIX.match(Path(path).name)
    return match[0] if match else None


def export_fit(
    folder: PathLike,
    series: Series,
    maps: Maps,
    rois: Sequence[Roi] = (),
    outputs: Outputs = PLAIN,
    overwrite: bool = False,
    progress: Progress = silent,
    stale: str = "",
) -> list[Path]:
    """Write every file or, on an error or if cancelled, none.

    Without `rois` the table describes all that was fitted. Overwriting also removes what the
    earlier fit wrote and this one does not, so that a folder never mixes two fits. `stale` says
    why the fit is out of date, if it is; that and any partly fitted ROI are recorded.
    """
    folder, outputs = Path(folder), outputs.of_model(maps.model)
    outputs.check(series)
    source = series.dicom
    body = "body" if maps.record.get("mask") != "given" else "all fitted"
    rois = rois or [Roi(body, maps.mask)]
    tables = ["rois.csv", "rois.xlsx"] if outputs.xlsx else ["rois.csv"]
    dicom_names = _dicom_names(outputs, maps)
    names = [*map(outputs.map_name, maps), *map(outputs.name, ["rois.nii.gz", *tables])]
    names += dicom_names
    record = folder / outputs.name(RECORD)
    with writing(folder, progress) as transaction:
        refuse_existing([record, *(folder / name for name in names)], overwrite)
        transaction.remove(written_files(record))
        places = iter(enumerate(names))

        def next_path() -> Path:
            done, name = next(places)
            progress(done / len(names), "Writing the results")
            return transaction.stage(folder / name)

        for values in maps.values():
            nifti.write_image(next_path(), Image(values, maps.affine))
        write_rois(next_path(), rois, maps.affine)
        rows = roi_table([maps], rois, series=series, stale={maps.name: stale})
        write_csv(next_path(), COLUMNS, rows)
        if outputs.xlsx:
            write_xlsx(next_path(), COLUMNS, rows)
        if source and dicom_names:
            for dataset in _dicom_objects(outputs, source, maps, rois):
                dataset.save_as(next_path(), enforce_file_format=True)
        # Last, so that a record stands for a complete fit.
        content = {"format_version": VERSION, **maps.record, **_caveats(maps, rows, stale)}
        content |= {"files": names}
        write_text(record, json.dumps(content, indent=2), overwrite)
    return [*(folder / name for name in names), record]


def read_record(path: Path) -> dict[str, Any]:
    """A fit.json, or nothing if it is absent or not ours."""
    with suppress(OSError, ValueError):
        record = json.loads(path.read_text(encoding="utf-8"))
        if isinstance(record, dict) and isinstance(record.get("files"), list):
            return record
    return {}


def written_files(record: Path) -> list[Path]:
    """The files that a record lists, of those within its folder."""
    paths = (record.parent / str(name) for name in read_record(record).get("files", []))
    return [path for path in paths if record.parent.resolve() in path.resolve().parents]


def _caveats(maps: Maps, rows: Sequence[RoiRow], stale: str) -> dict[str, Any]:
    """For the record: what its reader must know of a fit that is out of date or partial."""
    partial = {
        row.roi: {"fitted_voxels": row.fitted_voxels, "roi_voxels": row.roi_voxels}
        for row in rows
        if row.fitted_voxels < row.roi_voxels
    }
    notes = [f"The fit is out of date: {stale.rstrip('.')}."] if stale else []
    notes += [
        f"The maps cover {each['fitted_voxels']} of the {each['roi_voxels']} voxels of {name}."
        for name, each in partial.items()
    ]
    return {"notes": [*maps.record["notes"], *notes], "stale": stale, "partial": partial}


def _dicom_names(outputs: Outputs, maps: Maps) -> list[str]:
    """In the order of `_dicom_objects`."""
    slices = range(1, maps["D"].shape[2] + 1)
    names = [f"{name}.dcm" for name in maps.parameters if outputs.parametric_map]
    if outputs.dicom_series:
        names += [f"{name}/{number:04}.dcm" for name in maps.parameters for number in slices]
    if outputs.seg:
        names.append("rois.dcm")
    return [f"{outputs.name('dicom')}/{name}" for name in names]


def _dicom_objects(
    outputs: Outputs, source: DicomSource, maps: Maps, rois: Sequence[Roi]
) -> Iterator[Any]:
    from napari_voxelwise.ivim import export_dicom

    study = export_dicom.source_study(source, maps)
    if outputs.parametric_map:
        yield from export_dicom.parametric_maps(study, maps)
    if outputs.dicom_series:
        yield from export_dicom.classic_images(study, maps)
    if outputs.seg:
        yield study.segmentation(rois)
