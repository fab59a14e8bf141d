from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import hard_cases
from benchmarks.hard_cases import CASES, coverage, errors, split_halves
from napari_voxelwise import ivim
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.phantoms import ABDOMEN_B


def case(name):
    return CASES[name](np.random.default_rng(7))


def fit(phantom, method="adaptive"):
    return ivim.fit(phantom.series, method, np.ones(phantom.series.shape))


@pytest.mark.parametrize("snr", [20, 40])
def test_it_beats_car_over_the_body_and_in_the_tumours(snr):
    phantom = ivim.phantoms.make("abdomen", snr, seed=7, shape=(96, 96, 1))
    maps, car = (ivim.fit(phantom.series, m, phantom.labels) for m in ("adaptive", "car"))
    tumours = replace(phantom, labels=phantom.rois[1].mask)
    assert (errors(maps, phantom) < 0.6 * errors(car, phantom)).all()
    # One lesion is a single draw of D*, which is pooled over all of it.
    assert (coverage(maps, tumours)[:2] > 80).all()
    assert errors(maps, tumours).sum() < 0.7 * errors(car, tumours).sum()


@pytest.mark.parametrize("name", [name for name in CASES if "lesion" not in name])
def test_it_beats_least_squares_with_honest_intervals(name):
    phantom = case(name)
    maps = fit(phantom)
    assert (errors(maps, phantom) < errors(fit(phantom, "lsq-seg"), phantom)).all()
    assert (coverage(maps, phantom) > 84).all()
    assert bool(maps.record["notes"]) == ("too dark" in name)


@pytest.mark.parametrize("voxels", [1, 2])
def test_the_tiniest_lesions_survive_when_they_stand_out(voxels):
    phantom = hard_cases.tiny_lesions(np.random.default_rng(7), voxels, snr=60)
    assert errors(fit(phantom), phantom)[0] < 10


@pytest.mark.parametrize("volume", range(len(ABDOMEN_B)))
def test_a_corrupted_image_is_named_and_left_out(volume):
    phantom = hard_cases.corrupted(np.random.default_rng(7), volume)
    maps = fit(phantom)
    assert maps.record["diagnostics"]["corrupted_images"] == [{"slice": 1, "volume": volume + 1}]
    assert (errors(maps, phantom) < [4, 12, 20]).all()
    assert maps["S0"].mean() == pytest.approx(fit(case("Five tissues"))["S0"].mean(), rel=0.015)


@pytest.mark.parametrize("snr", [60, 200])
def test_very_fast_perfusion_is_not_taken_for_a_corrupted_image(snr):
    phantom = ivim.phantoms.make("pelvis", snr)
    maps = fit(phantom)
    assert not maps.record["diagnostics"]["corrupted_images"]
    assert maps["f"][phantom.rois[2].mask].mean() == pytest.approx(0.205, rel=0.02)


def test_the_noise_level_and_its_correlation_are_measured():
    plain, interpolated = (
        fit(case(name)).record["diagnostics"]
        for name in ("Smooth gradients, no edges", "Interpolated noise")
    )
    assert plain["noise_sd"] == pytest.approx(1 / 30, rel=0.06)
    assert plain["voxels_sharing_noise"] < 1.1
    assert 2 < interpolated["voxels_sharing_noise"] < 5


def test_the_rician_floor_does_not_lower_d():
    b = np.array([0, 20, 50, 100, 200, 400, 700, 1000])
    clean = models.signal(b, np.full((64, 64, 1), 12.0), 1.8e-3, 0.15, 30e-3)
    series = ivim.Series(stats.rice(clean).rvs(random_state=0), b, np.eye(4))
    assert ivim.fit(series)["D"].mean() == pytest.approx(1.8e-3, rel=0.02)
    assert ivim.fit_curve(series.signal.mean(axis=(0, 1, 2)), b)["D"] < 1.7e-3


def test_a_voxel_barely_depends_on_the_roi_around_it():
    phantom = ivim.phantoms.make("abdomen", 20, shape=(80, 80, 9))
    small = np.zeros(phantom.series.shape, bool)
    small[52:62, 42:50, 4] = True
    whole, part = (ivim.fit(phantom.series, mask=mask) for mask in (None, small))
    for name in ("D", "f", "Dstar"):
        np.testing.assert_allclose(part[name][small], whole[name][small], rtol=0.03)


def test_near_slices_help_and_distant_ones_are_ignored():
    rods = np.zeros((48, 48, 7), bool)
    rods[np.ix_(*[np.arange(48) % 8 < 2] * 2)] = True
    clean = models.signal(ABDOMEN_B, 1 + rods, np.where(rods, 0.6e-3, 1.4e-3), 0.15, 20e-3)
    signal = clean + np.random.default_rng(0).normal(0, 0.03, clean.shape)
    thin, thick = (
        ivim.fit(ivim.Series(signal, ABDOMEN_B, np.diag([2, 2, gap, 1])))["D"] for gap in (2, 60)
    )
    assert thin[rods].std() < 0.9 * thick[rods].std()


@pytest.mark.parametrize("volunteer", [1, 2, 3])
def test_halves_of_real_scans_agree_and_predict_each_other(shared_data, volunteer):
    folder = shared_data / f"ivim/abdomen/volunteer{volunteer}"
    series = ivim.load_series(folder / "dwi.nii.gz")
    body = ivim.load_mask(folder / "body.nii.gz", series) > 0
    (apart, miss), peer = (split_halves(series, body, m) for m in ("adaptive", "lsq-seg"))
    assert (apart <= 0.5 * peer[0]).all()
    assert miss <= peer[1]
