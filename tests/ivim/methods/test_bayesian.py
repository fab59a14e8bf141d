import csv

import numpy as np
import pytest
from scipy import stats

from napari_voxelwise import ivim
from napari_voxelwise.ivim.engine import mcmc


def midpoints(high, count):
    return (np.arange(count) + 0.5) * high / count


def test_gauss_full_matches_the_posterior_summed_on_a_grid():
    series = ivim.phantoms.make("head-neck", snr=25, shape=(20, 20, 1)).series
    maps = ivim.fit(series, "gauss-full")
    noise = maps.record["diagnostics"]["noise_sd"]
    assert noise == pytest.approx(1 / 25, rel=0.05)
    d, f, fast = np.meshgrid(
        midpoints(3e-3, 50), midpoints(0.5, 40), midpoints(0.06, 80), indexing="ij"
    )
    d, f, fast = (axis.reshape(-1, 1) for axis in (d, f, fast))
    curves = f * np.exp(-series.b_values * fast) + (1 - f) * np.exp(-series.b_values * d)
    norm = (curves**2).sum(axis=1, keepdims=True)
    prior = sum(
        stats.norm(mean, mean).logpdf(x) for x, mean in [(d, 1e-3), (f, 0.1), (fast, 11e-3)]
    )
    along = curves @ series.signal[:, ::5].reshape(-1, 9).T
    log_density = prior - np.log(norm) / 2 + along**2 / norm / (2 * noise**2)
    weight = np.exp(log_density - log_density.max(axis=0))
    weight /= weight.sum(axis=0)
    for name, x in [("D", d), ("f", f), ("Dstar", fast - d)]:
        mean = (weight * x).sum(axis=0)
        sd = np.sqrt((weight * (x - mean) ** 2).sum(axis=0))
        assert np.sqrt(np.mean(((maps[name][:, ::5].ravel() - mean) / sd) ** 2)) < 0.15
        low, high = (maps[f"{name}_{side}"][:, ::5].ravel() for side in ("low", "high"))
        assert (weight * (x < low)).sum(axis=0).mean() == pytest.approx(0.025, abs=0.015)
        assert (weight * (x > high)).sum(axis=0).mean() == pytest.approx(0.025, abs=0.015)


@pytest.mark.parametrize("snr", [15, 60])
def test_step_2_of_gauss_seg_matches_the_posterior_summed_on_a_grid(snr):
    series = ivim.phantoms.make("head-neck", snr=snr, shape=(12, 12, 1)).series
    maps, b = ivim.fit(series, "gauss-seg"), series.b_values
    noise = maps.record["diagnostics"]["step_2"]["noise_sd"]
    f, d_star = (x.ravel() for x in np.meshgrid(midpoints(0.5, 100), midpoints(0.07, 140)))
    prior = stats.norm(0.1, 0.1).logpdf(f) + stats.norm(0.01, 0.01).logpdf(d_star)
    perfusion = 1 - f[:, None] + f[:, None] * np.exp(-b * d_star[:, None])
    slow = np.exp(-b[:, None] * maps["D"].ravel())
    along, norm = perfusion @ (slow * series.signal.reshape(-1, 9).T), perfusion**2 @ slow**2
    log_density = prior[:, None] - np.log(norm) / 2 + along**2 / norm / (2 * noise**2)
    weight = np.exp(log_density - log_density.max(axis=0))
    weight /= weight.sum(axis=0)
    for name, x in [("f", f), ("Dstar", d_star)]:
        mean = x @ weight
        errors = (maps[name].ravel() - mean) / np.sqrt(x**2 @ weight - mean**2)
        assert np.sqrt(np.mean(errors**2)) < 0.1
        assert errors.mean() == pytest.approx(0, abs=0.025)
        above = (weight * (x[:, None] > maps[f"{name}_high"].ravel())).sum(axis=0)
        assert above.mean() == pytest.approx(0.025, abs=0.008)


@pytest.mark.parametrize("method", ["gauss-full", "gauss-seg", "car"])
@pytest.mark.parametrize("snr", [20, 40, 60, 80])
def test_the_papers_table_1(shared_data, method, snr):
    with (shared_data.parent / "phantoms/table1.csv").open() as table:
        rows = [r for r in csv.DictReader(table) if (r["method"], r["snr"]) == (method, str(snr))]
    phantom = ivim.phantoms.make("head-neck", snr)
    maps = ivim.fit(phantom.series, method)
    assert len(rows) == 9
    for row in rows:
        name = row["parameter"]
        values = maps[name][phantom.labels == int(row["label"])] * (1 if name == "f" else 1000)
        assert values.mean() == pytest.approx(float(row["mean"]), rel=0.04 if name == "D" else 0.12)
        # Some SDs are printed to one figure: 0.02 stands for anything from 0.015 to 0.025.
        printed, rounding = float(row["sd"]), 0.5 * 10 ** -len(row["sd"].partition(".")[2])
        assert 0.65 * (printed - rounding) <= values.std() <= 1.35 * (printed + rounding)


def test_car_does_not_depend_on_the_length_of_its_chains():
    series = ivim.phantoms.make("head-neck", snr=40, shape=(40, 40, 1)).series
    longer = ivim.METHODS["car"].settings(warm_up=4000, iterations=4000)
    short, long = ivim.fit(series, "car"), ivim.fit(series, "car", seed=1, settings=longer)
    for name in ("D", "f", "Dstar"):
        sd = (long[f"{name}_high"] - long[f"{name}_low"]) / 3.92
        assert np.sqrt(np.mean(((short[name] - long[name]) / sd) ** 2)) < 0.3


def test_nearly_all_of_cars_voxels_converge():
    flags = ivim.fit(ivim.phantoms.make("head-neck", snr=40).series, "car")["flags"]
    assert 0.005 < np.mean(flags.astype(int) & ivim.Flag.NOT_CONVERGED > 0) < 0.02


def test_car_moves_a_voxel_whose_data_point_beyond_the_highest_f():
    phantom = ivim.phantoms.make("head-neck", snr=40, shape=(24, 24, 1))
    series, vessels = phantom.series, np.s_[3::6, 3::6]
    series.signal[vessels] = ivim.models.signal(series.b_values, 3, 1e-3, 0.9, 0.1)
    assert ivim.fit(series, "car")["f"][vessels] == pytest.approx(0.48, abs=0.02)


def test_gauss_full_does_not_take_the_fast_rate_for_d():
    phantom = ivim.phantoms.make("abdomen", snr=300, shape=(48, 48, 1))
    tissue = phantom.labels > 0
    errors = (ivim.fit(phantom.series, "gauss-full", tissue)["D"] / phantom.truth["D"])[tissue] - 1
    assert abs(errors).max() < 0.5
    assert np.median(errors) == pytest.approx(0, abs=0.01)


def test_chains_that_are_too_short_say_so():
    series = ivim.phantoms.make("head-neck", snr=20, shape=(40, 40, 1)).series
    brief = ivim.METHODS["car"].settings(warm_up=60, iterations=160)
    flagged = [
        np.mean(maps["flags"].astype(int) & ivim.Flag.NOT_CONVERGED > 0)
        for maps in (ivim.fit(series, "car", settings=brief), ivim.fit(series, "car"))
    ]
    assert 0.05 < flagged[0] < 0.15
    assert flagged[1] < 0.025


def test_chains_run_in_turn_give_the_same_maps(monkeypatch):
    series = ivim.phantoms.make("pelvis", shape=(24, 24, 2)).series
    together = ivim.fit(series, "car")
    monkeypatch.setattr(mcmc, "CROWDED", 0)
    np.testing.assert_equal(dict(ivim.fit(series, "car")), dict(together))


def test_car_without_neighbours_is_gauss_seg():
    series = ivim.phantoms.make("pelvis", shape=(24, 24, 1)).series
    apart = np.zeros(series.shape, bool)
    apart[::2, ::2] = True
    car, gauss = (ivim.fit(series, method, apart) for method in ("car", "gauss-seg"))
    for name in ("D", "f", "Dstar"):
        sd = (gauss[f"{name}_high"] - gauss[f"{name}_low"]) / 3.92
        assert np.sqrt(np.nanmean(((car[name] - gauss[name]) / sd) ** 2)) < 0.2


def test_the_noise_of_a_small_bright_roi_is_not_set_by_its_prior():
    series = ivim.phantoms.make("head-neck", snr=40, shape=(10, 5, 1)).series
    bright = ivim.Series(series.signal * 1000, series.b_values, series.affine)
    noise = ivim.fit(bright, "gauss-full").record["diagnostics"]["noise_sd"]
    assert noise == pytest.approx(25, rel=0.15)


def test_priors_centred_on_the_roi_free_d_star():
    phantom = ivim.phantoms.make("head-neck", snr=40, shape=(48, 48, 1))
    muscle, centred = phantom.labels == 1, ivim.METHODS["gauss-seg"].settings(centre_priors=True)
    usual = ivim.fit(phantom.series, "gauss-seg", muscle)
    freed = ivim.fit(phantom.series, "gauss-seg", muscle, settings=centred)
    assert np.nanmean(usual["Dstar"]) < 20e-3
    assert np.nanmean(freed["Dstar"]) == pytest.approx(45.9e-3, rel=0.4)
