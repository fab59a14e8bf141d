import numpy as np
import pytest

from napari_voxelwise import InputError, ivim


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
