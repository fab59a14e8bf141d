"""A case straight from its files, to look at before it enters a study."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import data_folder
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.case import Case, Quantification
from napari_voxelwise.mrsi.display import ShownCase
from napari_voxelwise.mrsi.fitting.calibration import assess, calibrate
from napari_voxelwise.mrsi.loading import CaseFiles, load_case, read_gland, with_anatomy
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.quantification import quantify_each
from napari_voxelwise.mrsi.study.cases import StudyCase, pool_of
from napari_voxelwise.progress import Progress, silent

METHOD = "time"


class Preview(ShownCase):
    """Processed as a study would process it. `fitted` is None until `quantify` has been called."""

    def __init__(self, files: CaseFiles, progress: Progress = silent) -> None:
        self.files, self._case = files, load_case(*files)
        case, self._basis = self._case, calibrate(self._case, progress)
        self._spectra = spectra = preprocess(case, progress=progress, basis=self._basis)
        self._unmasked = pool_of(replace(case, gland=None), spectra)
        self.fitted: Quantification | None = None
        self.info = StudyCase(
            nifti.stem(files.spectra) if nifti.is_nifti(files.spectra) else files.spectra.stem,
            case.affine,
            self._unmasked if case.gland is None else case.gland != 0,
            spectra.ppm,
            case.frequency,
            case.simulated,
            case.gland,
            case.excited,
        )

    @property
    def case(self) -> Case:
        return self._case

    @property
    def t2(self) -> Image | None:
        return self._case.t2

    @property
    def maps(self) -> Mapping[str, Array]:
        names = ("noise", "snr", "borrowed")
        return {name: getattr(self._spectra, name) for name in names}

    @property
    def prostate(self) -> bool:
        return self._spectra.verdict.prostate

    @property
    def warning(self) -> str:
        return self.info.warning(self._spectra.verdict, self.files.spectra.name)

    @property
    def protocol(self) -> str:
        case, box = self._case, self._case.excited
        parts = [
            f"{case.frequency:.2f} MHz",
            "TE unknown" if case.echo_time is None else f"TE {1000 * case.echo_time:.4g} ms",
            f"{len(case.times):,} points over {1 / case.dwell:,.0f} Hz",
            f"{_by(case.shape)} voxels of {_by(geometry.voxel_size(case.affine))} mm",
            "excited volume unknown"
            if box is None
            else f"{_by(geometry.voxel_size(box))} mm excited",
            f"{self.info.pool.sum():,} voxels to score",
        ]
        return "; ".join(parts + ["simulated"] * case.simulated) + "."

    def slice(self, z: int) -> Array:
        return self._spectra.values[:, :, z]

    def quantify(self, progress: Progress = silent) -> None:
        """Fit every voxel that a gland, marked now or later, is likely to hold."""
        mask = self._unmasked | self.info.pool
        self.fitted = quantify_each(self._case, [METHOD], None, progress, mask, self._basis)[METHOD]

    def gland_on(self, shape: geometry.Shape, affine: Array) -> Array:
        """The labels of the gland's file on another grid, to go on drawing; 0 without one."""
        if self.files.gland is None:
            return np.zeros(shape, np.uint16)
        return read_gland(self.files.gland, shape, affine).astype(np.uint16)

    def save_gland(
        self, path: Path, shape: geometry.Shape, affine: Array, overwrite: bool, progress: Progress
    ) -> None:
        nifti.write_image(path, Image(self.gland_on(shape, affine), affine), overwrite)

    def keep_drawing(self, drawn: Image) -> None:
        """Make a drawing the gland. It is written at once, and comes back with these spectra."""
        path = drawing_path(self.files.spectra)
        if drawn.data.any():
            path.parent.mkdir(parents=True, exist_ok=True)
            nifti.write_image(path, drawn, overwrite=True)
        else:
            path.unlink(missing_ok=True)
        self.files = self.files._replace(gland=path if drawn.data.any() else None)
        try:
            gland = with_anatomy(self._case, gland=drawn).gland
        except InputError:  # it does not yet fill half of any voxel
            gland = None
        pool = self._unmasked if gland is None else gland != 0
        self.info = replace(self.info, gland=gland, pool=pool)


def drawings_folder() -> Path:
    return data_folder() / "glands"


def drawing_path(spectra: Path) -> Path:
    """Where a gland drawn for these spectra is kept. Another file of the same name has another."""
    about = spectra.stat()
    key = f"{spectra.resolve()} {about.st_size} {about.st_mtime_ns}".encode(errors="replace")
    return drawings_folder() / f"drawn-{hashlib.sha256(key).hexdigest()[:16]}.nii.gz"


def with_drawing(files: CaseFiles) -> CaseFiles:
    """With the gland that was drawn for them before, unless their own mask is newer."""
    if not files.spectra.exists() or not (drawn := drawing_path(files.spectra)).exists():
        return files
    newer = files.gland is not None and files.gland.stat().st_mtime > drawn.stat().st_mtime
    return files if newer else files._replace(gland=drawn)


def check(files: CaseFiles) -> str:
    """What is wrong with a case's files, or with its spectra; empty if nothing."""
    try:
        return assess(load_case(*files)).describe(files.spectra.name)
    except (InputError, OSError) as error:
        return explain(error)


def _by(sizes: geometry.Shape | Array) -> str:
    return " × ".join(f"{size:.3g}" for size in sizes)
