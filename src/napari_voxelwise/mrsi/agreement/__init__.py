"""How far readers agree: overlap, tau, kappa, bootstraps, and the map and trees of readers."""

from napari_voxelwise.mrsi.agreement.analysis import Agreement, compare
from napari_voxelwise.mrsi.agreement.ratings import (
    Ratings,
    load_ratings,
    named_readers,
    study_ratings,
)

__all__ = ["Agreement", "Ratings", "compare", "load_ratings", "named_readers", "study_ratings"]
