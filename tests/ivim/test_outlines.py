import numpy as np
import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import outlines


def test_the_icc_is_that_of_shrout_and_fleiss():
    """Their table 2, with the limits that R's psych::ICC prints for it."""
    table = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert outlines.icc(np.array(table, float)) == pytest.approx((0.29, 0.019, 0.76), abs=0.002)
    assert outlines.icc(np.array([[1.0, 1], [2, 2], [4, 4]])) == (1, 1, 1)


@pytest.mark.parametrize("slices", [1, 5])
def test_two_boxes_have_their_known_overlap_and_distance(slices):
    series = ivim.phantoms.make("pelvis", shape=(24, 24, 7)).series
    one = np.zeros(series.shape, bool)
    one[4:14, 4:14, 1 : 1 + slices] = True
    other = np.roll(one, 2, 0)
    rows = outlines.compare_outlines(series, [Roi("a", one)], [Roi("b", other)])
    assert rows[0].dice == pytest.approx(0.8)
    assert rows[0].hausdorff95_mm == pytest.approx(2 * 1.094)
    assert 0.3 < rows[0].mean_distance_mm < 1.2
    expected = ivim.fit_roi(series, other)["D"] - ivim.fit_roi(series, one)["D"]
    assert (rows[0].difference, rows[-1].difference) == (expected, 0)


def test_rois_are_paired_by_name():
    phantom = ivim.phantoms.make("pelvis", shape=(24, 24, 1))
    rows = outlines.compare_outlines(phantom.series, phantom.rois, phantom.rois[:0:-1])
    assert {(row.roi, row.dice) for row in rows} == {("prostate", 1), ("tumour", 1)}
    with pytest.raises(InputError, match="same name"):
        outlines.compare_outlines(phantom.series, phantom.rois[:2], phantom.rois[2:])
