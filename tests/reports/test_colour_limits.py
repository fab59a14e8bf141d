import numpy as np

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.reports import overlays


def test_the_colour_range_suits_the_rois():
    d = np.full((10, 10, 1), 2.9e-3)
    d[:2] = 0.6e-3
    b_values = np.array([0, 400, 800])
    series = ivim.Series(1000 * np.exp(-d[..., None] * b_values), b_values, np.eye(4))
    maps = ivim.fit(series, "adc", np.ones(d.shape))
    lesion, empty = Roi("lesion", d < 1e-3), Roi("empty", d < 0)

    def top(*rois):
        return overlays.colour_limits(overlays.overlay(maps, "D", "D"), "D", [maps], rois)[1]

    assert top() == top(empty) == 3
    assert 0.9 <= top(lesion) <= 1
    assert top(lesion, Roi("fluid", d > 1e-3)) == 4.5
