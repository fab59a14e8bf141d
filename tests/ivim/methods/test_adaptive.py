from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import hard_cases, real_scans
from benchmarks.hard_cases import CASES, coverage, errors
from benchmarks.real_scans import fit_by, split_halves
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


def test_a_corrupted_image_is_left_out_whichever_batch_holds_its_slice():
    clean = ivim.phantoms.make("abdomen", shape=(64, 64, 7)).series
    signal = clean.signal.copy()
    signal[:, :, 5, 4] *= 0.4
    series = ivim.Series(signal, clean.b_values, clean.affine)
    one, three = (ivim.fit(series, threads=threads) for threads in (1, 3))
    assert one.record["diagnostics"]["corrupted_images"] == [{"slice": 6, "volume": 5}]
    for name in one:
        np.testing.assert_array_equal(one[name], three[name])
    errors = (np.nanmedian(maps["rmse"][:, :, 5]) for maps in (three, ivim.fit(clean)))
    assert next(errors) == pytest.approx(next(errors), rel=0.1)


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


@pytest.mark.parametrize("centre", [(56, 46), (2, 2)], ids=["tissue", "air"])
def test_a_voxel_does_not_depend_on_the_mask_or_the_threads(centre):
    phantom = ivim.phantoms.make("abdomen", 20, shape=(80, 80, 5))
    small = np.zeros(phantom.series.shape, bool)
    small[centre[0] : centre[0] + 3, centre[1] : centre[1] + 3, 2] = True
    whole = ivim.fit(phantom.series, mask=np.ones_like(small), threads=2)
    part = ivim.fit(phantom.series, mask=small, threads=1)
    for name in ("D", "f", "Dstar", "D_low", "f_high"):
        np.testing.assert_allclose(part[name][small], whole[name][small], rtol=2e-3)


@pytest.mark.parametrize("scaling", ["tiny", "coil", "lowest b"])
def test_scaling_and_normalising_change_nothing(scaling):
    phantom = ivim.phantoms.make("abdomen", 20, seed=3, shape=(64, 64, 1))
    series, body = phantom.series, phantom.labels > 0
    factor = {
        "tiny": 1e-9,
        "coil": np.geomspace(0.2, 5, 64)[:, None, None, None],
        "lowest b": 1 / series.signal[..., :1],
    }[scaling]
    plain, scaled = (
        ivim.fit(replace(series, signal=series.signal * each), mask=body) for each in (1, factor)
    )
    for name in ("D", "f", "Dstar"):
        assert np.quantile(abs(scaled[name] / plain[name] - 1)[body], 0.99) < 0.005


@pytest.mark.parametrize("air", ["zero", "loud", "ghost"])
def test_what_lies_in_the_air_hardly_matters(air):
    phantom = ivim.phantoms.make("abdomen", 30, seed=3, shape=(96, 96, 1))
    series, body = phantom.series, phantom.labels > 0
    ghost = np.hypot(series.signal, 0.1 * np.roll(series.signal, 48, axis=1))
    other = {"zero": 0, "loud": 10 * series.signal, "ghost": ghost}[air]
    changed = replace(series, signal=np.where(body[..., None], series.signal, other))
    before, after = (ivim.fit(each, mask=body) for each in (series, changed))
    for name in ("D", "f", "Dstar"):
        assert np.median(abs(after[name] / before[name] - 1)[body]) < 0.005
    np.testing.assert_allclose(errors(after, phantom), errors(before, phantom), rtol=0.1)


def test_near_slices_help_and_distant_ones_are_ignored():
    rods = np.zeros((48, 48, 7), bool)
    rods[np.ix_(*[np.arange(48) % 8 < 2] * 2)] = True
    clean = models.signal(ABDOMEN_B, 1 + rods, np.where(rods, 0.6e-3, 1.4e-3), 0.15, 20e-3)
    signal = clean + np.random.default_rng(0).normal(0, 0.03, clean.shape)
    thin, thick = (
        ivim.fit(ivim.Series(signal, ABDOMEN_B, np.diag([2, 2, gap, 1])))["D"] for gap in (2, 60)
    )
    assert thin[rods].std() < 0.9 * thick[rods].std()


def test_the_interval_of_a_merged_voxel_shows_the_doubt():
    phantom = case("One-voxel lesions")
    maps, lesion = fit(phantom), phantom.labels
    width = maps["D_high"] - maps["D_low"]
    assert (coverage(maps, phantom) > 88).all()
    assert np.median(width[lesion]) > 3 * np.median(width[~lesion])


@pytest.mark.parametrize("snr", [20, 40])
def test_intervals_are_neither_too_narrow_nor_too_wide(snr):
    phantoms = [hard_cases.tissues(np.random.default_rng(seed), snr=snr) for seed in (200, 201)]
    held = np.mean([coverage(fit(each), each) for each in phantoms], axis=0)
    assert ((held > 88) & (held < 99)).all()


def test_without_perfusion_f_is_zero_and_d_star_undetermined():
    clean = np.full((48, 48, 1, 1), 40) * np.exp(-1.1e-3 * np.array(ABDOMEN_B))
    maps = ivim.fit(ivim.Series(stats.rice(clean).rvs(random_state=0), ABDOMEN_B, np.eye(4)))
    assert maps["f"].mean() < 0.01
    assert np.median(maps["f_low"]) < 0.001
    assert maps["D"].mean() == pytest.approx(1.1e-3, rel=0.02)
    assert maps.undetermined("Dstar").mean() > 0.95
    assert not maps.undetermined("D").any()


@pytest.mark.parametrize(("b", "known"), [([0, 100, 400, 800], False), (ABDOMEN_B, True)])
def test_d_star_is_undetermined_without_low_b_values(b, known):
    clean = models.signal(b, np.full((48, 48, 1), 60.0), 1.4e-3, 0.12, 8e-3)
    maps = ivim.fit(ivim.Series(stats.rice(clean).rvs(random_state=0), b, np.eye(4)))
    assert maps.undetermined("Dstar").mean() == pytest.approx(0 if known else 1, abs=0.05)
    assert np.mean((maps["Dstar_low"] < 8e-3) & (maps["Dstar_high"] > 8e-3)) > 0.88
    assert not maps.undetermined("D").any()


@pytest.mark.parametrize("model", ivim.MODELS)
def test_every_model_gains_from_pooling(model):
    phantom = hard_cases.of_model(model, np.random.default_rng(7))
    maps, peer = (
        ivim.fit(phantom.series, method, phantom.labels, model=model)
        for method in ("adaptive", "lsq-full")
    )
    limit = 0.35 if model == "ivim-kurtosis" else 0.5
    assert (errors(maps, phantom) < limit * errors(peer, phantom)).all()
    held = coverage(maps, phantom)
    assert (held > (85 if model == "stretched" else 88)).all()
    assert held.max() < (99 if "kurtosis" in model else 99.8)


@pytest.mark.parametrize("model", ["kurtosis", "ivim-kurtosis"])
@pytest.mark.parametrize("d", [1e-3, 2e-3, 3e-3])
def test_the_noise_floor_does_not_pass_for_kurtosis(model, d):
    b = hard_cases.TO_2000
    clean = models.signal(b, np.full((48, 48, 1), 30.0), d, 0.1, 30e-3)
    series = ivim.Series(stats.rice(clean).rvs(random_state=0), b, np.eye(4))
    assert np.median(ivim.fit(series, mask=np.ones(series.shape), model=model)["K"]) < 0.1


@pytest.mark.parametrize("volunteer", [1, 2, 3])
def test_halves_of_real_scans_agree_and_predict_each_other(shared_data, volunteer):
    series, _, body = real_scans.abdomen(volunteer)
    own, peer = (split_halves(fit_by(name), series, [body])[0] for name in ("adaptive", "lsq-seg"))
    d, f, d_star, prediction = own / peer
    assert 0.15 < d < 0.35
    assert d_star < 0.35
    # The first volunteer's halves differ in f throughout the liver, by any method.
    assert f < (0.75 if volunteer == 1 else 0.6)
    assert prediction < 1.01


@pytest.mark.parametrize("volunteer", [1, 2, 3])
def test_small_lesions_in_a_real_liver_keep_their_contrast(shared_data, volunteer):
    series, organs, _ = real_scans.abdomen(volunteer)
    masks = real_scans.lesions(organs == real_scans.LIVER, 1.5, count=6, seed=5)
    kept, f_moved = real_scans.contrast_kept(fit_by("adaptive"), series, masks)
    assert 0.85 < kept < 1.15
    assert abs(f_moved) < 0.05


def test_a_real_pancreas_agrees_with_its_mean_signal(shared_data):
    series, organs, _ = real_scans.abdomen(1)
    pancreas = organs == real_scans.PANCREAS
    assert 1.7e-3 < ivim.fit(series, mask=pancreas)["D"][pancreas].mean() < 2.05e-3


def test_real_still_water_has_no_perfusion(shared_data):
    series, bottle = real_scans.water("static", 1)
    maps = ivim.fit(series, mask=bottle)
    assert maps["f"][bottle].mean() < 0.02
    assert maps["f_low"][bottle].mean() < 0.005
    assert maps["D"][bottle].mean() == pytest.approx(2.18e-3, rel=0.02)


def test_a_cache_changes_no_value_whatever_was_fitted_before():
    first, second = (
        ivim.phantoms.make("abdomen", shape=(40, 36, 5), seed=n).series for n in (0, 1)
    )
    second.signal[:, :, 2, 5] *= 0.4
    cache, rng = {}, np.random.default_rng(0)
    for series, model in ((first, "ivim"), (second, "ivim"), (second, "adc")):
        for k in (0, 3, 2, 1):
            mask = np.zeros(series.shape, bool)
            mask[..., k] = rng.random(series.shape[:2]) < 0.2
            cached, plain = (
                ivim.fit(series, mask=mask, model=model, cache=c) for c in (cache, None)
            )
            assert cached.record == plain.record
            for name in plain:
                np.testing.assert_array_equal(cached[name], plain[name])
