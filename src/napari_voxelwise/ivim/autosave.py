"""ROIs kept in the user's data folder while they are drawn, to be offered back after a crash."""

from collections.abc import Sequence
from pathlib import Path

from napari_voxelwise.formats.archive import read_archive, write_archive
from napari_voxelwise.formats.places import data_folder
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim.scan import Scan

VERSION = 1


class Autosave:
    """The store of one series, which is known by its pixels wherever its files are."""

    def __init__(self, scan: Scan, folder: Path | None = None) -> None:
        self._scan = scan
        self._folder = folder or data_folder() / "autosave"

    @property
    def path(self) -> Path:
        return self._folder / f"{self._scan.fingerprint[:32]}.rois"

    def save(self, rois: Sequence[Roi]) -> None:
        """Replace what is kept, atomically."""
        with write_archive(self.path, VERSION, overwrite=True) as writer:
            writer.document = {"rois": [writer.roi(roi) for roi in rois]}

    def recover(self) -> list[Roi]:
        """The ROIs last saved and not discarded; none if no voxel was drawn."""
        if not self.path.exists():
            return []
        with read_archive(self.path, VERSION, "a file of autosaved ROIs") as reader:
            rois = [reader.roi(roi) for roi in reader.document["rois"]]
        return rois if any(roi.mask.any() for roi in rois) else []

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
