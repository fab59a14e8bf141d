"""IVIM fitting of diffusion series."""

from napari_voxelwise.ivim import phantoms
from napari_voxelwise.ivim.fitting import fit, fit_curve, warm_up
from napari_voxelwise.ivim.importing import import_maps
from napari_voxelwise.ivim.loading import MissingBValues, load_mask, load_rois, load_series
from napari_voxelwise.ivim.maps import Flag, Maps
from napari_voxelwise.ivim.methods.b_values import TooFewBValues, supported_models
from napari_voxelwise.ivim.methods.registry import DEFAULT_METHOD, METHODS
from napari_voxelwise.ivim.model_choice import choice_map, choose_model
from napari_voxelwise.ivim.models import MODELS
from napari_voxelwise.ivim.outlining import fill_between_slices
from napari_voxelwise.ivim.roi_fit import RoiEstimate, fit_roi
from napari_voxelwise.ivim.series import Series, body_mask

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "MODELS",
    "Flag",
    "Maps",
    "MissingBValues",
    "RoiEstimate",
    "Series",
    "TooFewBValues",
    "body_mask",
    "choice_map",
    "choose_model",
    "fill_between_slices",
    "fit",
    "fit_curve",
    "fit_roi",
    "import_maps",
    "load_mask",
    "load_rois",
    "load_series",
    "phantoms",
    "supported_models",
    "warm_up",
]
