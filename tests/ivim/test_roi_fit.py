from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_voxelwise import InputError, ivim
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.ivim.phantoms import ABDOMEN_B, add_noise
from napari_voxelwise.ivim.roi_fit.posterior import Posterior

LIVER, PROSTATE = (1.1e-3, 0.22, 0.05), (1.2e-3, 0.12, 0.008)
WIDE_B = (*ABDOMEN_B, 1200, 1600, 2000)


def tissue(values=LIVER, b_values=ABDOMEN_B, side=6, sd=30, seed=0, model="ivim", motion=0):
    rng, b_values = np.random.default_rng(seed), np.array(b_values, float)
    clean = 1000 * (
        ivim.MODELS[model].decay(b_values, values) + rng.normal(0, motion, b_values.size)
    )
    return ivim.Series(add_noise(np.tile(clean, (side, side, 1, 1)), sd, rng), b_values, np.eye(4))


def whole(series, model=None):
    return ivim.fit_roi(series, np.ones(series.shape), model)


def holds(estimate, values):
    limits = np.array([estimate.interval(name) for name in estimate.model.names])
    return (limits[:, 0] <= values) & (values <= limits[:, 1])


@pytest.mark.parametrize(
    ("values", "b_values"), [(LIVER, ABDOMEN_B), (PROSTATE, (0, 100, 400, 800))]
)
def test_the_sample_agrees_with_a_dense_grid(values, b_values):
    b_values = np.array(b_values, float)
    variance = np.full(len(b_values), 0.015**2)
    posterior = Posterior(IVIM, b_values, IVIM.decay(b_values, values), variance, 20, False)
    axes = [np.linspace(*ends, 60) for ends in zip(posterior.low, (0.5, 2, 3.2), strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    density = np.exp(posterior.log_likelihood(grid) - 0.5 * (grid**2).sum(axis=1))
    mean = density @ grid / density.sum()
    sd = np.sqrt(density @ (grid - mean) ** 2 / density.sum())
    sample = posterior.sample()
    assert (abs(sample.weights @ sample.z - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(np.sqrt(sample.weights @ (sample.z - mean) ** 2), sd, 0.1)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"side": 1},
        {"side": 30, "sd": 50},
        {"side": 12, "motion": 0.02},
        {"side": 12, "motion": 0.02, "b_values": np.repeat(ABDOMEN_B, 3)},
    ],
)
def test_intervals_hold_the_truth_and_are_not_much_wider(case):
    estimates = [whole(tissue(seed=seed, **case)) for seed in range(40)]
    assert np.mean([holds(each, LIVER) for each in estimates]) >= 0.9
    errors = [(each["D"] - LIVER[0]) / np.ptp(each.interval("D")) * 3.92 for each in estimates]
    assert 0.55 < np.sqrt(np.mean(np.square(errors))) < 1.3


def test_interpolated_images_do_not_narrow_the_interval():
    series = tissue(side=10, b_values=(0, 50, 100, 400, 800))
    finer = replace(series, signal=ndimage.zoom(series.signal, (2, 2, 1, 1)))
    widths = [np.ptp(whole(each).interval("D")) for each in (series, finer)]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("adc", (1.4e-3,)),
        ("kurtosis", (1.5e-3, 0.9)),
        ("stretched", (1.2e-3, 0.7)),
        ("ivim-kurtosis", (1.5e-3, 0.15, 0.03, 0.9)),
        ("triexp", (1.1e-3, 0.3, 0.5, 0.15, 0.012)),
    ],
)
def test_every_model_is_served(model, values):
    estimates = [whole(tissue(values, WIDE_B, 12, 20, seed, model), model) for seed in range(6)]
    assert np.mean([holds(each, values) for each in estimates]) > 0.8
    assert np.median([each["D"] for each in estimates]) == pytest.approx(values[0], rel=0.03)


def test_the_noise_floor_does_not_pass_for_kurtosis():
    series = tissue((1.5e-3,), WIDE_B, 15, 33, model="adc")
    estimate = whole(series, "kurtosis")
    assert 0 <= estimate["K_low"] < 0.01
    assert estimate["K"] < 0.1


def test_four_b_values_leave_d_star_undetermined_and_ten_do_not():
    few = whole(tissue(PROSTATE, (0, 100, 400, 800), 10))
    assert few.undetermined == {"Dstar", "fDstar"}
    assert holds(few, PROSTATE).all()
    assert whole(tissue(PROSTATE, side=20)).undetermined == set()


def test_three_b_values_give_an_adc():
    series = tissue((1e-3,), (50, 400, 800), model="adc")
    estimate = whole(series)
    assert (estimate.model.name, estimate.parameters) == ("adc", ("D",))
    assert estimate["D"] == pytest.approx(1e-3, rel=0.04)
    assert np.isnan(estimate["f"])
    with pytest.raises(ivim.TooFewBValues):
        whole(series, "ivim")


@pytest.mark.parametrize("side", [1, 3, 12])
@pytest.mark.parametrize("coils", [0, 1, 8])
def test_noise_determines_nothing(side, coils):
    noise = np.random.default_rng(side).normal(size=(2 * coils or 1, side, side, 1, 10))
    signal = np.linalg.norm(noise, axis=0) if coils else noise[0]
    estimate = whole(ivim.Series(signal, ABDOMEN_B, np.eye(4)))
    assert estimate.undetermined == set(IVIM.parameters)
    assert estimate.remarks


@pytest.mark.parametrize("value", [0, np.nan, np.inf, -1, 7])
def test_blank_images_determine_nothing(value):
    estimate = whole(ivim.Series(np.full((3, 3, 1, 10), value), ABDOMEN_B, np.eye(4)))
    assert estimate.undetermined == set(IVIM.parameters)


def test_an_empty_or_misshapen_mask_is_refused():
    for mask in (np.zeros((6, 6, 1)), np.ones((6, 5, 1))):
        with pytest.raises(InputError):
            ivim.fit_roi(tissue(), mask)


def test_a_dropout_is_a_poor_fit_and_widens_the_interval():
    series = tissue(side=10)
    clean = whole(series)
    series.signal[..., 7] *= 0.7
    spoilt = whole(series)
    assert (clean.poor_fit, spoilt.poor_fit) == (False, True)
    assert np.ptp(spoilt.interval("D")) > 5 * np.ptp(clean.interval("D"))
    assert holds(spoilt, LIVER).all()


def test_missing_samples_of_the_bright_voxels_do_not_bend_the_curve():
    series = tissue(side=10, sd=5)
    series.signal[:5] *= 2
    series.signal[:5, ..., :2] = np.nan
    series.signal[:3, ..., 8:] = 0
    estimate = whole(series)
    np.testing.assert_allclose([estimate[name] for name in IVIM.names], LIVER, 0.04)


def test_anisotropy_is_neither_perfusion_nor_motion():
    b_values = np.r_[0, np.repeat(ABDOMEN_B[1:], 3)]
    diffusivity = np.r_[0, np.tile([1.7e-3, 0.3e-3, 0.3e-3], 9)]
    clean = 1000 * np.exp(-b_values * diffusivity) * (0.97 + 0.03 * np.exp(-0.02 * b_values))
    signal = add_noise(np.tile(clean, (10, 10, 1, 1)), 10, np.random.default_rng(0))
    estimate = whole(ivim.Series(signal, b_values, np.eye(4)))
    assert (estimate["D"], estimate["f"]) == pytest.approx((0.767e-3, 0.03), rel=0.1)
    assert estimate["f_high"] < 0.1
    assert not estimate.poor_fit


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 999), st.sampled_from([2.0**-20, 2.0**12]))
def test_order_scale_and_surroundings_do_not_matter(seed, gain):
    series, order = tissue(seed=seed), np.random.default_rng(seed).permutation(10)
    signal = np.pad(series.signal[..., order] * gain, [(2, 0), (0, 1), (0, 0), (0, 0)], "reflect")
    mask = np.pad(np.ones(series.shape), [(2, 0), (0, 1), (0, 0)])
    first = whole(series)
    second = ivim.fit_roi(ivim.Series(signal, series.b_values[order], np.eye(4)), mask)
    assert dict(second) == pytest.approx(dict(first) | {"S0": first["S0"] * gain}, rel=0.01)


def test_still_water_has_no_perfusion(shared_data):
    folder = shared_data / "ivim/flow_phantom"
    series = ivim.load_series(folder / "static.nii.gz")
    estimate = ivim.fit_roi(series, ivim.load_mask(folder / "static_rois.nii.gz", series) == 1)
    assert 0 < estimate["f_low"] < estimate["f"] < 0.005
    assert estimate["D"] == pytest.approx(2.18e-3, rel=0.02)


def test_real_organs_end_on_no_bound_and_a_spleen_with_dropouts_is_a_poor_fit(shared_data):
    folder = shared_data / "ivim/abdomen/volunteer2"
    series = ivim.load_series(folder / "dwi.nii.gz")
    labels = ivim.load_mask(folder / "organs.nii.gz", series)
    pancreas, liver, spleen = (ivim.fit_roi(series, labels == label) for label in (1, 2, 4))
    assert 1.4e-3 < pancreas["D"] < 2e-3
    assert (liver.poor_fit, spleen.poor_fit) == (False, True)
