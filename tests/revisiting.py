"""A second visit, made by moving a series by a known amount."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_voxelwise import geometry, ivim


def revisit(series, masks, seed=0, millimetres=15, degrees=8, bulge=0):
    """The series and its masks on the same grid, after the patient moved by this much.

    A single slice moves within its plane. `bulge` adds a smooth deformation of so many mm around
    the first mask.
    """
    rng, size = np.random.default_rng(seed), geometry.voxel_size(series.affine)
    way, axis = rng.normal(size=(2, 3))
    if series.shape[2] < 4:
        way[2] = axis[0] = axis[1] = 0
    turn = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).as_matrix()
    centre = (np.array(series.shape) - 1) / 2
    points = (np.moveaxis(np.indices(series.shape), 0, -1) - centre) * size
    points = (points - millimetres * way / np.linalg.norm(way)) @ turn
    middle = (np.argwhere(masks[0]).mean(axis=0) - centre) * size
    points[..., 1] += bulge * np.exp(-((points - middle) ** 2).sum(axis=-1) / (2 * 30**2))
    places = np.moveaxis(points / size + centre, -1, 0)
    inside = (abs(points / size) <= centre + 0.5).all(axis=-1)

    def moved(values):
        return ndimage.map_coordinates(values, places, np.float32, 1, mode="nearest") * inside

    signal = np.stack([moved(volume) for volume in np.moveaxis(series.signal, 3, 0)], axis=-1)
    return ivim.Series(signal, series.b_values, series.affine), [moved(m) >= 0.5 for m in masks]


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())
