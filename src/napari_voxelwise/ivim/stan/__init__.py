"""The Stan engine: the reference models, sampled by CmdStan through cmdstanpy."""

from napari_voxelwise.ivim.stan.installation import StanMissing, find_cmdstan, install, is_installed
from napari_voxelwise.ivim.stan.models import copy_models
from napari_voxelwise.ivim.stan.sampling import LONG_SECONDS, estimate_seconds, in_words

__all__ = [
    "LONG_SECONDS",
    "StanMissing",
    "copy_models",
    "estimate_seconds",
    "find_cmdstan",
    "in_words",
    "install",
    "is_installed",
]
