"""Aligning an image of another contrast to a series."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.anatomy import Anatomy, translation
from napari_voxelwise.ivim.opening import Drop, open_drops
from napari_voxelwise.ivim.series import Series

AFFINE = np.array([[-2.0, 0, 0, 60], [0, 2, 0, -70], [0, 0, 4, -30], [0, 0, 0, 1]])


def tissues(seed):
    smooth = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(64, 64, 16)), (4, 4, 2)
    )
    return np.digitize(smooth, np.quantile(smooth, [0.25, 0.5, 0.75]))


@pytest.fixture(scope="module")
def series():
    signal = np.float32([100, 300, 600, 900])[tissues(0)]
    return Series(signal[..., None] * np.float32([1, 0.4]), np.array([0, 800]), AFFINE)


def t2(seed, motion):
    return Anatomy(Image(np.float32([700, 100, 900, 300])[tissues(seed)], motion @ AFFINE))


def test_a_known_motion_is_undone(series):
    motion = translation([4, -3, 2])
    motion[:3, :3] = Rotation.from_euler("xz", [2, -3], degrees=True).as_matrix()
    aligned = t2(0, motion).aligned(series)
    corners = np.array([[8, 8, 2, 1], [56, 56, 13, 1]]).T
    np.testing.assert_allclose(aligned.moved.affine @ corners, AFFINE @ corners, atol=0.7)
    assert not replace(aligned, motion=np.eye(4)).remark(series)


@pytest.mark.parametrize("kind", ["another patient", "noise", "blank", "elsewhere"])
def test_what_does_not_match_is_not_moved(series, kind):
    noise = np.random.default_rng(0).uniform(1, 100, series.shape)
    anatomy = {
        "another patient": t2(1, np.eye(4)),
        "noise": Anatomy(Image(noise, AFFINE)),
        "blank": Anatomy(Image(0 * noise, AFFINE)),
        "elsewhere": t2(0, translation([0, 0, 300])),
    }[kind]
    with pytest.raises(InputError, match="No match"):
        anatomy.aligned(series)


def test_a_real_t2_comes_back_to_one_place_and_a_mirrored_one_is_refused(shared_data):
    folders = shared_data / "dwi/siemens_trace_skyra", shared_data / "anatomy/prostate_t2"
    opened = open_drops([Drop(folders)], None)
    series, anatomy = opened.exam.series, opened.anatomy_source
    first, second = (anatomy.nudged(mm).aligned(series) for mm in ([0, 0, 0], [-8, 6, -4]))
    middle = series.affine @ [42, 64, 9, 1]
    np.testing.assert_allclose(first.motion @ middle, second.motion @ middle, atol=0.5)
    mirrored = Anatomy(Image(anatomy.source.data[:, ::-1], anatomy.source.affine))
    with pytest.raises(InputError, match="No match"):
        mirrored.aligned(series)
