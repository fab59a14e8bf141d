from dataclasses import replace

import numpy as np
import pytest
from breathing import displaced, distorted
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_voxelwise import compiled, ivim
from napari_voxelwise.ivim import motion
from napari_voxelwise.ivim.motion import resampling
from napari_voxelwise.ivim.series import FactKind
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
    (warning,) = motion.uncorrected(moved, registered.motion).facts
    assert (warning.kind, warning.warning, len(warning.volumes)) == (FactKind.MOTION, True, 9)
    assert not motion.estimate(registered, quick=True).noticeable
    (fact,) = registered.facts
    assert (fact.kind, fact.volumes) == (FactKind.REGISTERED, tuple(range(1, 10)))
    assert (registered.registered, moved.registered) == (True, False)
    assert registered.notes == (*moved.notes, fact.text)


@pytest.mark.parametrize(("axis", "size"), [(0, 96), (1, 96), (1, 200)])
def test_the_scaling_and_shear_of_eddy_currents_are_undone(axis, size):
    phantom = ivim.phantoms.make("abdomen", 30, axis, (size, size, 1))
    still, strains = phantom.series, np.zeros((10, 2, 2))
    strains[:, axis] = np.random.default_rng(axis).uniform(-0.05, 0.05, (10, 2))
    strains *= np.sqrt(still.b_values / 800)[:, None, None]
    moved, _ = displaced(distorted(still, strains), 1.5)
    registered = motion.correct(moved)
    assert abs(registered.motion.strains - strains).max() * 0.4 * size < 0.3  # voxels
    body = phantom.labels > 0
    errors = [(each.signal - still.signal)[body].std() for each in (moved, registered)]
    assert errors[1] < 0.25 * errors[0]


@pytest.mark.parametrize("b_values", [ivim.phantoms.ABDOMEN_B, (0, 400, 800), (0, *[1000] * 6)])
def test_fluid_around_a_still_brain_is_not_taken_for_scaling(b_values):
    u, v = np.ogrid[-1:1:96j, -1:1:96j]
    radius, b = np.hypot(u / 0.7, v / 0.85)[..., None, None], np.array(b_values)
    fluid = ((radius > 0.94) & (radius < 1)) | (radius < 0.15)
    clean = np.where(fluid, 2500 * np.exp(-3e-3 * b), 1000 * np.exp(-8e-4 * b) * (radius < 1))
    clean = ndimage.gaussian_filter(clean, (0.7, 0.7, 0, 0))
    signal = ivim.phantoms.add_noise(clean, 25, np.random.default_rng(0))
    assert not motion.correct(ivim.Series(signal, b, np.eye(4))).registered


def test_a_lesion_keeps_its_contrast_through_registration():
    phantom = ivim.phantoms.make("abdomen", 60, 0, (96, 96, 1))
    still, lesion = phantom.series, np.zeros((96, 96, 1), bool)
    lesion[68:73, 52:57] = True
    changed = still.signal * np.exp(0.45e-3 * still.b_values * lesion[..., None]).astype("f4")
    with_lesion = replace(still, signal=changed)
    assert not motion.correct(with_lesion).registered
    both = [motion.correct(displaced(each, 2)[0]) for each in (still, with_lesion)]
    before, after = (ivim.fit_roi(each, lesion)["D"] for each in both)
    assert before - after == pytest.approx(0.45e-3, rel=0.1)


def test_motion_that_would_raise_the_residual_is_left_and_reported(monkeypatch):
    still = abdomen(slices=2)
    wrong = motion.estimate(displaced(still)[0])
    monkeypatch.setattr(motion.correcting, "estimate", lambda *_: wrong)
    result = motion.correct(still)
    assert result.signal is still.signal
    assert [fact.kind for fact in result.facts] == [FactKind.MOTION]


def test_clipped_samples_are_not_disguised_by_interpolation():
    moved, _ = displaced(abdomen(slices=1))
    registered = motion.correct(replace(moved, signal=np.minimum(moved.signal, 1100)))
    assert np.isnan(registered.signal).sum() >= (moved.signal > 1100).sum() > 100


@given(st.integers(0, 999))
def test_resampling_agrees_with_scipy(seed):
    compiled.load(resampling.__name__)
    rng = np.random.default_rng(seed)
    image = ndimage.gaussian_filter(rng.normal(size=(40, 31)), 2)
    strain, shift, centre = rng.uniform(-0.06, 0.06, (2, 2)), rng.uniform(-2, 2, 2), (19.5, 15)
    matrix = np.eye(2) + strain
    expected = ndimage.affine_transform(image, matrix, centre + matrix @ (shift - centre))
    difference = resampling.resample(image, strain, shift) - expected
    assert abs(difference[8:-8, 8:-8]).max() < 0.05 * image.std()


@pytest.mark.parametrize("kind", ivim.phantoms.KINDS)
@pytest.mark.parametrize("snr", [10, 40, 1e6])
def test_still_data_stay_exactly_as_they_are(kind, snr):
    series = ivim.phantoms.make(kind, snr, 1, (128, 128, 2)).series
    assert motion.correct(series).signal is series.signal
    assert not motion.estimate(series, quick=True).noticeable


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
    found = motion.estimate(replace(still, signal=signal), quick=True)
    assert found.finding().startswith("Motion: 1 of 10 volumes")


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
    trials = (displaced(series, seed=seed) for seed in (0, 1))
    first, second = (motion.estimate(moved).shifts - shifts for moved, shifts in trials)
    # What is left is the volunteer's own motion, which is the same whatever was added.
    assert np.median(np.linalg.norm(first, axis=2)) < 0.3
    assert np.linalg.norm(first - second, axis=2).max() < 0.15


def test_fluid_that_vanishes_at_high_b_is_not_taken_for_motion(shared_data):
    folder = shared_data / "ivim/spinal_cord"
    series = ivim.load_series(folder / "dwi_rl.nii.gz", folder / "bval_rl.txt")
    assert not motion.estimate(series).noticeable
