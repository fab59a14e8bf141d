"""A patient's diffusion maps as plain images, to be shown beside other data."""

from pathlib import Path

from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.fitting import fit
from napari_voxelwise.ivim.importing import find_maps
from napari_voxelwise.ivim.loading import load_series
from napari_voxelwise.ivim.models import ADC, IVIM
from napari_voxelwise.progress import Progress, part, silent

NAMES = ("D", "f")


def saved_maps(folder: Path) -> dict[str, Path]:
    """The files of D and f among a fit's results, ours or another tool's."""
    return {name: path for name, path in find_maps(folder).items() if name in NAMES}


def fitted_maps(source: Path, progress: Progress = silent) -> dict[str, Image]:
    """D and f of a series by the default method or, if its b-values allow no more, its ADC."""
    series = load_series(source, progress=part(progress, 0, 0.3))
    model = ADC if IVIM.lack(series.b_values) else IVIM
    maps = fit(series, model=model.name, progress=part(progress, 0.3, 1))
    names = {name: name for name in NAMES} if model is IVIM else {"ADC": "D"}
    return {name: Image(maps[key], series.affine) for name, key in names.items()}
