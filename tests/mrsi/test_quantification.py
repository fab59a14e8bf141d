import json
from dataclasses import replace

import numpy as np
import pytest
from independent_spectra import PROTOCOLS, spectra
from scipy.stats import kendalltau

from napari_voxelwise import InputError, mrsi

LOW_FIELD, HIGH_FIELD = PROTOCOLS["1.5 T, TE 120"], PROTOCOLS["3 T, TE 145"]
each_fitter = pytest.mark.parametrize("method", mrsi.FITTERS)


def assert_accurate(fitted, truth):
    kept, ratio = ~fitted["rejected"].ravel(), fitted["ratio"].ravel()
    assert kept.mean() > 0.97
    assert kendalltau(ratio[kept], truth.ratio[kept]).statistic >= 0.85
    assert np.median(ratio[kept] / truth.ratio[kept]) == pytest.approx(1, abs=0.15)


@each_fitter
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ratios_follow_the_truth(method, protocol):
    truth = spectra(250, **PROTOCOLS[protocol], snr=(10, 40), seed=21)
    fitted = mrsi.quantify(truth.case, method)
    assert_accurate(fitted, truth)
    for name in ("choline", "citrate", "linewidth"):
        quotient = np.median(fitted[name].ravel() / getattr(truth, name))
        assert quotient == pytest.approx(1, abs=0.3 if name == "linewidth" else 0.15)
    assert fitted.record["notes"] == []


@pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD])
@pytest.mark.parametrize(
    "change", [{"citrate_width": 2}, {"citrate_width": -1.5}, {"coupling": 15.7}, {"te1": 0.06}]
)
def test_citrate_need_not_follow_the_textbook(protocol, change):
    truth = spectra(200, **protocol | change, snr=(15, 40), seed=22)
    assert_accurate(mrsi.quantify(truth.case), truth)


@pytest.mark.parametrize(("stated", "note"), [(None, "no echo time"), (0.045, "fits no PRESS")])
def test_a_missing_or_wrong_echo_time_is_found_and_reported(stated, note):
    truth = spectra(150, **PROTOCOLS["3 T, TE 75"], seed=23)
    fitted = mrsi.quantify(replace(truth.case, echo_time=stated))
    assert_accurate(fitted, truth)
    assert fitted.record["protocol"]["echo_time"] == pytest.approx(0.075, abs=0.006)
    assert note in fitted.record["notes"][0]


@each_fitter
@pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD])
def test_tumours_without_citrate_are_kept_as_lower_bounds(method, protocol):
    truth = spectra(150, **protocol, ratios=(20, 1e4), seed=24)
    fitted = mrsi.quantify(truth.case, method)
    assert (~fitted["rejected"]).mean() >= 0.95
    bounded = fitted["lower_bound"].ravel()
    assert bounded.mean() > 0.85
    assert (fitted["ratio"].ravel() < truth.ratio)[bounded].mean() > 0.95
    assert np.nanpercentile(fitted["ratio"], 5) > 1.5


@each_fitter
@pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD])
def test_voxels_without_metabolites_are_rejected(method, protocol):
    truth = spectra(500, **protocol, lipid=20, seed=25)
    fids = truth.case.fids[:, 0, 0].copy()
    fids[100:300] = truth.noise[100:300]
    fids[300:] -= truth.metabolites[300:]
    fitted = mrsi.quantify(replace(truth.case, fids=fids[:, None, None]), method)
    assert fitted["rejected"][100:300].mean() >= 0.98
    assert fitted["rejected"][300:].mean() >= 0.95
    assert "lipid that resembles citrate" in fitted["reason"][300:]
    assert ((fitted["reason"] != "") == fitted["rejected"]).all()
    assert (np.isnan(fitted["ratio"]) == fitted["rejected"]).all()


def test_a_bad_shim_is_rejected():
    case = spectra(20, **HIGH_FIELD, snr=(200, 300), water=0, lipid=0, baseline=0).case
    noise = spectra(20, **HIGH_FIELD, snr=(200, 300), seed=1).noise[:, None, None]
    wide = replace(case, fids=case.fids * np.exp(-np.pi * 30 * case.times) + noise)
    assert (mrsi.quantify(wide)["reason"] == "lines wider than 0.2 ppm").mean() > 0.8


@each_fitter
@pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD])
def test_bounds_match_the_scatter(method, protocol):
    truth = spectra(250, **protocol, repeat=True, ratios=(0.8, 0.8), snr=(20, 20), seed=26)
    fitted = mrsi.quantify(truth.case, method)
    for name in ("choline", "polyamines", "creatine", "citrate", "ratio"):
        assert np.median(fitted[f"{name}_crb"]) == pytest.approx(fitted[name].std(), rel=0.25)


@each_fitter
def test_bounds_allow_for_not_knowing_the_baselines_strength(method):
    # Here a baseline of doubtful size lies under citrate.
    protocol = PROTOCOLS["3 T, TE 100"]
    truth = spectra(300, **protocol, repeat=True, ratios=(1, 1), snr=(15, 15), seed=2040)
    fitted = mrsi.quantify(truth.case, method)
    assert np.median(fitted["citrate_crb"]) == pytest.approx(fitted["citrate"].std(), rel=0.25)


@each_fitter
def test_one_voxels_curves_are_those_of_the_maps(method):
    case = spectra(12, **HIGH_FIELD, snr=(20, 30), ratios=(0.5, 1)).case
    fitted, prepared = mrsi.quantify(case, method), mrsi.preprocess(case)
    voxel = (3, 0, 0)
    curves = mrsi.fit_voxel(case, voxel, method, json.loads(json.dumps(fitted.record)))
    np.testing.assert_allclose(curves.fit, mrsi.fit_voxel(case, voxel, method).fit, atol=1e-5)
    window, noise = (curves.ppm > 2.3) & (curves.ppm < 3.4), prepared.noise[voxel]
    assert curves.residual.real[window].std() == pytest.approx(noise, rel=0.3)
    assert abs(curves.data - prepared.values[voxel])[window].mean() < noise
    area = 2 * abs(curves.components["choline"].mean())
    assert area == pytest.approx(fitted["choline"][voxel], rel=0.01)
    assert fitted["snr"][voxel] == pytest.approx(prepared.snr[voxel], rel=0.2)


def test_a_mask_only_leaves_voxels_out():
    case = spectra(40, **LOW_FIELD).case
    mask = np.arange(40).reshape(case.shape) % 3 == 0
    whole, part = mrsi.quantify(case), mrsi.quantify(case, mask=mask, threads=2)
    np.testing.assert_allclose(part["ratio"][mask], whole["ratio"][mask], rtol=0.01)
    assert (part["reason"][~mask] == "outside the mask").all()


def test_bad_arguments():
    case = spectra(2, **LOW_FIELD).case
    with pytest.raises(InputError, match="Choose time, frequency, lines"):
        mrsi.quantify(case, "amares")
    with pytest.raises(InputError, match="mask's shape"):
        mrsi.quantify(case, mask=np.ones((3, 3, 3)))
    with pytest.raises(InputError, match="outside the grid"):
        mrsi.fit_voxel(case, (2, 0, 0))
