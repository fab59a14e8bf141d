import equations
import numpy as np
import pytest
from breathing import displaced
from equations import ABDOMEN_B, WIDE_B

from napari_voxelwise import ivim

ALL = np.ones((10, 5, 1))


@pytest.mark.parametrize("name", ivim.MODELS)
def test_the_true_model_is_chosen(name):
    rng = np.random.default_rng(5)
    best = [ivim.choose_model(equations.roi(name, WIDE_B, rng), ALL).best for _ in range(20)]
    assert best.count(name) >= 18


def test_motion_does_not_buy_parameters():
    rng, models = np.random.default_rng(6), ["ivim", "triexp"]
    scans = [equations.roi("ivim", ABDOMEN_B, rng, 200, motion=0.02) for _ in range(40)]
    assert [ivim.choose_model(each, ALL, models).best for each in scans].count("ivim") >= 36


def test_shifted_images_do_not_make_a_third_compartment():
    phantom = ivim.phantoms.make("abdomen", shape=(64, 64, 1))
    series, models = displaced(phantom.series, 1.5)[0], ["ivim", "triexp"]
    assert {ivim.choose_model(series, roi.mask, models).best for roi in phantom.rois} == {"ivim"}
    body = phantom.labels > 0
    assert np.mean(ivim.choice_map(series, body, models).best[body] == 1) > 0.9


def test_the_map_follows_the_tissues_and_ignores_the_intensity_unit():
    names = ["adc", "kurtosis", "ivim"]
    stripes = [equations.curves(n, WIDE_B, equations.EQUATIONS[n][1]) for n in names]
    clean = np.repeat(stripes, 12, axis=0)[:, None].repeat(12, axis=1)
    series = equations.scan(clean, WIDE_B, 60, np.random.default_rng(0))
    mask = np.ones(series.shape, bool)
    mask[:, 0] = False
    found = ivim.choice_map(series, mask)
    assert (np.isfinite(found.best) == mask).all()
    for place, name in enumerate(names):
        inner = found.best[12 * place + 2 : 12 * place + 10, 1:]
        assert np.mean(inner == found.models.index(name) + 1) > 0.9
    scaled = ivim.choice_map(ivim.Series(series.signal / 4096, WIDE_B, np.eye(4)), mask)
    np.testing.assert_allclose(scaled.probability, found.probability, atol=1e-3)


def test_without_signal_nothing_is_chosen():
    series = ivim.Series(np.zeros((10, 5, 1, len(WIDE_B))), WIDE_B, np.eye(4))
    assert ivim.choose_model(series, ALL).best is None
    assert np.isnan(ivim.choice_map(series, ALL).best).all()


def test_still_water_has_one_exponential_and_flow_has_more(shared_data):
    folder, best = shared_data / "ivim/flow_phantom", {}
    for name in ("static", "flow"):
        series = ivim.load_series(folder / f"{name}.nii.gz")
        rois = ivim.load_rois(folder / f"{name}_rois.nii.gz", series)
        best[name] = [ivim.choose_model(series, roi.mask).best for roi in rois]
    assert best["static"] == ["adc", "adc"]
    assert best["flow"][0] == "adc"
    assert best["flow"][1] in ("ivim", "triexp")
