from dataclasses import replace

import numpy as np
import pytest
from breathing import displaced
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_voxelwise import ivim
from napari_voxelwise.ivim import motion
from napari_voxelwise.progress import Cancelled


def abdomen(snr=40, seed=0, slices=2):
    return ivim.phantoms.make("abdomen", snr, seed, (96, 80, slices)).series


def left_over(series, shifts):
    return np.linalg.norm(motion.estimate(series).shifts - shifts, axis=2).max()


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([15, 40, 1e6]), st.sampled_from([0.6, 3]))
def test_shifts_are_found_to_a_fraction_of_a_voxel(seed, snr, reach):
    assert left_over(*displaced(abdomen(snr, seed), reach, seed, by_slice=True)) < 0.3


def test_registration_puts_the_body_back():
    still = abdomen(1e6)
    moved, _ = displaced(still)
    before = moved.signal.copy()
    registered = motion.correct(moved)
    for volume in range(len(still.b_values)):
        centres = [ndimage.center_of_mass(each.signal[..., volume]) for each in (still, registered)]
        np.testing.assert_allclose(*centres, atol=0.2)
    np.testing.assert_array_equal(moved.signal, before)
    np.testing.assert_array_equal(registered.signal[..., 0], still.signal[..., 0])
    assert motion.warning(moved).startswith("Motion: 9 of 10 volumes")
    assert motion.warning(registered) is None
    assert "Registered in plane" in registered.notes[-1]


@pytest.mark.parametrize("kind", ivim.phantoms.KINDS)
@pytest.mark.parametrize("snr", [10, 40, 1e6])
def test_still_data_stay_exactly_as_they_are(kind, snr):
    series = ivim.phantoms.make(kind, snr, 1, (128, 128, 2)).series
    assert motion.correct(series).signal is series.signal
    assert motion.warning(series) is None


@pytest.mark.parametrize(
    ("kind", "size", "snr", "seed"),
    [
        ("head-neck", 48, 40, 12),
        ("head-neck", 48, 40, 46),
        ("head-neck", 24, 20, 13),
        ("pelvis", 24, 80, 4),
    ],
)
def test_a_chance_match_in_a_small_still_image_moves_nothing(kind, size, snr, seed):
    series = ivim.phantoms.make(kind, snr, seed, (size, size, 1)).series
    assert motion.correct(series).signal is series.signal


def test_one_displaced_volume_is_enough():
    still = abdomen(20, slices=1)
    signal = still.signal.copy()
    signal[..., 7] = ndimage.shift(signal[..., 7], (0.8, 0, 0), mode="nearest")
    assert motion.warning(replace(still, signal=signal)).startswith("Motion: 1 of 10 volumes")


def test_boundaries_that_change_sign_with_b_are_still_matched():
    """The rings are blank at b = 0, so only the shifts of the others among themselves show."""
    moved, shifts = displaced(ivim.phantoms.make("head-neck", 400).series)
    found = motion.estimate(moved)
    assert found.measured[0].tolist() == [False] + [True] * 8
    assert np.ptp((found.shifts - shifts)[0, 1:], axis=0).max() < 0.3
    assert "1 of the volumes had too little structure" in found.finding()


def test_order_units_plane_and_threads_do_not_matter():
    moved, shifts = displaced(abdomen())
    order = np.random.default_rng(0).permutation(10)
    signal = moved.signal[..., order].transpose(2, 0, 1, 3) * np.float32(1e-6)
    other = ivim.Series(signal, moved.b_values[order], np.diag([8, 2, 2, 1]))
    assert left_over(other, shifts[:, order]) < 0.3
    np.testing.assert_array_equal(*(motion.correct(other, n).signal for n in (1, 3)))


def test_missing_values_neither_spread_nor_vanish():
    moved, _ = displaced(abdomen(slices=1))
    moved.signal[40, 40, 0, 3] = np.nan
    missing = np.isnan(motion.correct(moved).signal)
    assert 1 <= missing.sum() == missing[..., 3].sum() <= 4


def test_an_empty_slice_follows_its_volume():
    moved, shifts = displaced(abdomen(slices=3))
    moved.signal[:, :, 0] = 0
    assert left_over(moved, shifts) < 0.3


@pytest.mark.parametrize("shape", [(1, 1, 1, 4), (17, 33, 2, 4), (40, 40, 1, 1)])
@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_featureless_series_are_left_alone(shape, value):
    series = ivim.Series(np.full(shape, value), np.arange(shape[3]), np.eye(4))
    assert "too little structure" in motion.estimate(series).finding()
    assert motion.correct(series).signal is series.signal


def test_it_can_be_cancelled():
    def cancel(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        motion.correct(abdomen(), progress=cancel)


def test_shifts_added_to_a_real_abdomen_are_found(shared_data):
    series = ivim.load_series(shared_data / "ivim/abdomen/volunteer3/dwi.nii.gz")
    chosen = np.r_[0, np.flatnonzero(series.b_values > 0)]
    series = replace(series, signal=series.signal[..., chosen], b_values=series.b_values[chosen])
    series = motion.correct(series)
    assert left_over(*displaced(series)) < 0.4  # up to 0.25 of its own motion is left in it


def test_fluid_that_vanishes_at_high_b_is_not_taken_for_motion(shared_data):
    folder = shared_data / "ivim/spinal_cord"
    series = ivim.load_series(folder / "dwi_rl.nii.gz", folder / "bval_rl.txt")
    assert not motion.estimate(series).noticeable
