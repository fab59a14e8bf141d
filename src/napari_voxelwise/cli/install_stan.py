"""`voxelwise install-stan`."""

from pathlib import Path

from napari_voxelwise.cli.options import Overwrite
from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.stan.models import EDITED


def install_stan(*, copy_models: Path | None = None, overwrite: Overwrite = False) -> None:
    """Install CmdStan, for the Stan engine, unless it is there already.

    Parameters
    ----------
    copy_models
        Also put the Stan models in this folder, to be edited.
    """
    if copy_models:
        stan.copy_models(copy_models, overwrite)
        print(f"The models are in {copy_models}. To use them, set {EDITED} to that folder.")
    with progress_bar() as progress:
        cmdstan = stan.install(progress)
    print(f"CmdStan {cmdstan.version} is ready in {cmdstan.folder}.")
