import numpy as np
import pytest
from scipy import ndimage

from napari_voxelwise import InputError, ivim
from napari_voxelwise.ivim.body import window_mean


@pytest.mark.parametrize("snr", [8, 20, 200])
def test_air_is_skipped_and_dark_tissue_kept(snr):
    phantom = ivim.phantoms.make("abdomen", snr, shape=(96, 96, 3))
    found, body = ivim.body_mask(phantom.series), phantom.labels > 0
    assert found[body].mean() > 0.99
    assert found[~body].mean() < 0.01


def test_an_image_without_air_is_all_body():
    series = ivim.phantoms.make("pelvis", snr=20).series
    assert ivim.body_mask(series).all()


def test_a_blank_series_is_refused():
    with pytest.raises(InputError, match="no signal"):
        ivim.body_mask(ivim.Series(np.zeros((4, 4, 1, 2)), [0, 800], np.eye(4)))


@pytest.mark.parametrize("volunteer", [1, 2, 3])
def test_real_organs_are_found(shared_data, volunteer):
    folder = shared_data / f"ivim/abdomen/volunteer{volunteer}"
    series = ivim.load_series(folder / "dwi.nii.gz")
    found = ivim.body_mask(series)
    assert found[ivim.load_mask(folder / "organs.nii.gz", series) > 0].mean() > 0.99
    assert not found[[0, 0, -1, -1], [0, -1, 0, -1]].any()


def test_the_body_is_found_in_a_series_divided_by_its_first_image():
    phantom = ivim.phantoms.make("abdomen", 30, shape=(96, 96, 3))
    signal, body = phantom.series.signal, phantom.labels > 0
    found = ivim.body_mask(
        ivim.Series(signal / signal[..., :1], phantom.series.b_values, np.eye(4))
    )
    assert found[body].mean() > 0.97
    assert found[~body].mean() < 0.1


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (3, 12, 7)])
@pytest.mark.parametrize(("side", "extend"), [(3, True), (5, False), (7, False)])
def test_window_means_are_scipys(shape, side, extend):
    images, mode = np.random.default_rng(0).random(shape), "nearest" if extend else "constant"
    expected = ndimage.uniform_filter(images, side, mode=mode, axes=(-2, -1))
    np.testing.assert_allclose(window_mean(images, side, extend), expected)


def test_specks_go_and_small_holes_are_filled_in_any_layout():
    body = np.zeros((40, 30, 2), bool)
    body[5:30, 5:25] = True
    body[15:21, 10:16, 1] = False
    bright = body.copy()
    bright[10:12, 10:12, 0], bright[35:38, 2:5, 1] = False, True
    for order in "CF":
        signal = np.array(bright[..., None] * [[1, 0.5], [2, 1]], order=order)
        np.testing.assert_array_equal(
            ivim.Series(signal, [0, 800], np.diag([1, 1, 5, 1])).body, body
        )
