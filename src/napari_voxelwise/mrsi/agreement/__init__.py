"""How far readers agree with each other, and with a reference standard."""

from napari_voxelwise.mrsi.agreement.analysis import Agreement, compare
from napari_voxelwise.mrsi.agreement.ratings import Ratings, load_ratings, study_ratings

__all__ = ["Agreement", "Ratings", "compare", "load_ratings", "study_ratings"]
