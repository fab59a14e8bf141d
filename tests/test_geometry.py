import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations

from napari_voxelwise.geometry import Image, resample, slice_axis


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_resampling_undoes_any_reorientation(axes, flips):
    data = np.arange(60).reshape(3, 4, 5)
    affine = np.array([[0.9, 0.1, 0, 5], [-0.1, 0.9, 0, -7], [0, 0, 4, 2], [0, 0, 0, 1]])
    turn = np.column_stack([axes, flips])
    turned = Image(
        orientations.apply_orientation(data, turn),
        affine @ orientations.inv_ornt_aff(turn, data.shape),
    )
    np.testing.assert_array_equal(resample(turned, data.shape, affine), data)
    assert slice_axis(turned.data.shape, turned.affine) == axes[2]


@pytest.mark.parametrize("order", [0, 1])
def test_resampling_leaves_zero_where_there_is_no_data(order):
    shifted = np.eye(4)
    shifted[0, 3] = 2
    values = resample(Image(np.ones((4, 1, 1)), np.eye(4)), (4, 1, 1), shifted, order)
    assert values.ravel().tolist() == [1, 1, 0, 0]
