"""`voxelwise view`."""

from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.window import run


def view(*paths: Path) -> None:
    """Open napari with the fitting widget.

    Parameters
    ----------
    paths
        A diffusion series (a file or a DICOM folder) or saved work, and with it any b-value file,
        masks and anatomical image, in any order. Without any, a simulated abdomen opens.
    """
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder at {path}.")
    run(paths)
