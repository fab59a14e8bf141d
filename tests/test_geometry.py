import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations

from napari_voxelwise import geometry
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


def test_a_polygon_round_four_by_four_voxels_takes_sixteen():
    filled = geometry.fill_polygon([(1.6, 2.6), (5.4, 2.6), (5.4, 6.4), (1.6, 6.4)], (9, 9))
    assert filled.sum() == 16
    assert filled[2:6, 3:7].all()


@pytest.mark.parametrize("seed", range(20))
def test_filling_agrees_with_matplotlib(seed):
    from matplotlib.path import Path

    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    corners = 10 + rng.uniform(2, 14, (12, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    centres = np.indices((20, 22)).reshape(2, -1).T
    theirs = Path(corners).contains_points(centres)
    assert not (geometry.in_polygon(centres, corners, outline=False) & ~theirs).any()
    filled = geometry.fill_polygon(corners[::-1], (20, 22)).ravel()
    assert filled[theirs].all()
    assert filled.sum() - theirs.sum() <= 1


def test_centres_on_the_outline_are_inside_on_every_side():
    diamond = geometry.fill_polygon([(4, 1), (7, 4), (4, 7), (1, 4)], (9, 9))
    assert np.array_equal(diamond, np.abs(np.indices((9, 9)) - 4).sum(axis=0) <= 3)
    circle = geometry.fill_ellipse([(1, 1), (11, 1), (11, 11), (1, 11)], (13, 13))
    assert np.array_equal(circle, np.square(np.indices((13, 13)) - 6).sum(axis=0) <= 25)
    assert not geometry.fill_polygon([(-9, -9), (-5, -9), (-5, -5)], (9, 9)).any()
