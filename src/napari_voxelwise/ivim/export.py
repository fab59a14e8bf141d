"""A fit as a folder of files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.atomic import PathLike, refuse_existing
from napari_voxelwise.formats.nifti_masks import write_rois
from napari_voxelwise.formats.table import write_csv
from napari_voxelwise.formats.text import write_text
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.ivim.maps import Maps
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.ivim.statistics import COLUMNS, roi_table
from napari_voxelwise.progress import Progress, silent

VERSION = 1


@dataclass(frozen=True)
class Outputs:
    bids_prefix: str | None = None
    xlsx: bool = False
    parametric_map: bool = False
    dicom_series: bool = False
    seg: bool = False


def export_fit(
    folder: PathLike,
    series: Series,
    maps: Maps,
    rois: Sequence[Roi] = (),
    outputs: Outputs = Outputs(),
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    folder = Path(folder)
    rois = rois or [Roi("body", maps.mask)]
    names = [*(f"{name}.nii.gz" for name in maps), "rois.nii.gz", "rois.csv", "fit.json"]
    if not overwrite:
        refuse_existing(folder / name for name in names)
    for name, values in maps.items():
        nifti.write_image(folder / f"{name}.nii.gz", Image(values, maps.affine), overwrite)
    write_rois(folder / "rois.nii.gz", rois, maps.affine, overwrite)
    write_csv(folder / "rois.csv", COLUMNS, roi_table([maps], rois), overwrite)
    record = {"format_version": VERSION, **maps.record}
    write_text(folder / "fit.json", json.dumps(record, indent=2), overwrite)
    return [folder / name for name in names]
