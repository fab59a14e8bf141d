"""What is learned from a whole case: its reference, its citrate, and whether it is prostate."""

from dataclasses import replace

import numpy as np
import pytest
from independent_spectra import PROTOCOLS, random_train, spectra, upright
from scipy.stats import kendalltau

from napari_voxelwise import mrsi

LOW_FIELD, HIGH_FIELD = PROTOCOLS["1.5 T, TE 120"], PROTOCOLS["3 T, TE 145"]
both_fields = pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD], ids=["1.5 T", "3 T"])
# Each line is (height, ppm, Gaussian width in ppm).
NOT_PROSTATE = {
    "brain": ("brain", [(1, 2.01, 0.06), (0.6, 3.03, 0.06), (0.5, 3.2, 0.06)]),
    "glioma": ("brain", [(0.4, 2.01, 0.06), (0.5, 3.03, 0.06), (1, 3.2, 0.06)]),
    "acetate phantom": ("other", [(1, 1.92, 0.03)]),
    "hump": ("hump", [(1, 2.6, 0.2)]),
    "hump beside choline": ("hump", [(1, 2.6, 0.25), (0.7, 3.2, 0.06)]),
    "water and lipid": ("empty", []),
}


def assert_right(truth):
    prepared, fitted = mrsi.preprocess(truth.case), mrsi.quantify(truth.case)
    kept, ratio = ~fitted["rejected"].ravel(), fitted["ratio"].ravel()
    assert upright(prepared, truth).mean() >= 0.95
    assert kept.mean() > 0.95
    assert kendalltau(ratio[kept], truth.ratio[kept]).statistic >= 0.8
    assert np.median(ratio[kept] / truth.ratio[kept]) == pytest.approx(1, abs=0.2)
    return prepared, fitted


def with_lines(truth, lines, keep=0):
    """The case with other `lines` in place of its metabolites, or beside them."""
    case = truth.case
    cycles = case.times * case.frequency
    fid = sum(
        height * width * np.exp(2j * np.pi * (4.65 - ppm) * cycles - (1.887 * width * cycles) ** 2)
        for height, ppm, width in lines
    )
    distortion = np.exp(1j * truth.phase[:, None] - 2j * np.pi * truth.shift[:, None] * cycles)
    size = abs(np.fft.fft(truth.clean)).max(axis=1, keepdims=True) * 3 * cycles[1]
    change = fid * size * distortion - (1 - keep) * truth.metabolites
    return replace(case, fids=case.fids + change[:, None, None])


@both_fields
@pytest.mark.parametrize(("offset", "water"), [(-1, 100), (-0.6, 0), (0.35, 100), (0.6, 0), (1, 9)])
def test_a_wrong_reference_is_found_and_reported(protocol, offset, water):
    _, fitted = assert_right(spectra(80, **protocol, offset=offset, water=water, seed=31))
    [note] = fitted.record["notes"]
    assert float(note.split("off by ")[1][:5]) == pytest.approx(offset, abs=0.08)


@pytest.mark.parametrize("kind", ["semi-LASER", "MLEV"])
@pytest.mark.parametrize("seed", range(500, 504))
def test_citrate_is_learned_for_any_train_of_pulses(kind, seed):
    assert_right(spectra(80, **random_train(kind, seed), seed=seed))


def test_an_uncertain_scale_is_reported():
    semi_laser = HIGH_FIELD | {"te": 0.088, "te1": [0.016, 0.028, 0.016]}
    [learned] = mrsi.quantify(spectra(40, **semi_laser).case).record["notes"]
    [assumed] = mrsi.quantify(spectra(40, **semi_laser, ratios=(50, 99)).case).record["notes"]
    assert "fits no PRESS" in learned
    assert "too weak" in assumed
    assert all("scale is uncertain" in note for note in (learned, assumed))


@both_fields
@pytest.mark.parametrize("delay", [-0.001, 0.002])
def test_first_order_phase_is_removed(protocol, delay):
    truth, prompt = (spectra(80, **protocol, delay=one, seed=32) for one in (delay, 0))
    prepared, _ = assert_right(truth)
    assert prepared.delay == pytest.approx(delay, abs=0.0004)
    citrate = abs(prepared.ppm - 2.6) < 0.2
    late, expected = (
        prepared.values[..., citrate],
        mrsi.preprocess(prompt.case).values[..., citrate],
    )
    assert np.angle(np.vdot(expected, late)) == pytest.approx(0, abs=0.17)


@both_fields
def test_a_first_order_phase_that_wraps_the_fid_is_removed_too(protocol):
    truth = spectra(80, **protocol, seed=38)
    hertz = np.fft.fftfreq(512, truth.case.dwell) - (4.65 - 3.2) * protocol["mhz"]
    turned = np.fft.ifft(np.fft.fft(truth.case.fids) * np.exp(2j * np.pi * hertz * 0.002))
    truth.case = replace(truth.case, fids=turned)
    assert_right(truth)


def test_a_grid_too_faint_for_any_one_voxel_is_still_referenced():
    patient = mrsi.simulate(5, snr=2, shape=(12, 12, 10))
    case, gland = patient.case, patient.case.gland > 0
    moved = case.fids * np.exp(-2j * np.pi * 0.5 * case.frequency * case.times)
    prepared = mrsi.preprocess(replace(case, fids=moved, gland=None))
    assert prepared.verdict.prostate
    assert np.median((prepared.shift - patient.truth["shift"])[gland]) == pytest.approx(
        0.5, abs=0.02
    )


@both_fields
@pytest.mark.parametrize("kind", NOT_PROSTATE)
def test_other_spectra_open_but_get_no_ratio(protocol, kind):
    cause, lines = NOT_PROSTATE[kind]
    case = with_lines(spectra(40, **protocol, lipid=0.5, water=10, seed=33), lines)
    prepared, fitted = mrsi.preprocess(case), mrsi.quantify(case)
    assert prepared.verdict == mrsi.assess(case) == mrsi.Verdict(cause)
    assert prepared.values.any(axis=3).all()
    assert np.isnan(fitted["ratio"]).all()
    assert (fitted["reason"] == prepared.verdict.reason).all()
    assert fitted.record["notes"] == [prepared.verdict.describe()]
    assert not mrsi.fit_voxel(case, (0, 0, 0), record=fitted.record).fit.any()


@both_fields
@pytest.mark.parametrize("count", [1, 40])
def test_conjugated_fids_are_recognised(protocol, count):
    case = spectra(count, **protocol, seed=34).case
    assert mrsi.assess(replace(case, fids=case.fids.conj())).cause == "mirrored"


def test_a_real_water_reference_and_its_brain_get_no_ratio(shared_data):
    for name, cause in ("ref", "water"), ("act", "brain"):
        case = mrsi.load_case(shared_data / f"mrs/philips_grid/press_{name}.sdat")
        assert mrsi.assess(case).cause == cause
        assert np.isnan(mrsi.quantify(case)["ratio"]).all()
    case = mrsi.load_case(shared_data / "mrs/philips_grid/press_ref.sdat")
    shown = mrsi.preprocess(case)
    assert abs(shown.ppm[shown.values.real.argmax(axis=3)] - 4.65).max() < 0.3


@both_fields
@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(
    "change",
    [
        {"snr": (3, 5)},
        {"lipid": 200, "baseline": 2},
        {"ratios": (10, 1000)},
        {"ratios": (10, 1000), "lipid": 100, "water": 3000},
        {"snr": (300, 900), "water": 3000},
    ],
    ids=["noisy", "lipid", "all tumour", "tumour in lipid and water", "very clear"],
)
def test_difficult_prostates_are_prostates(protocol, count, change):
    assert mrsi.assess(spectra(count, **protocol, **change, seed=35).case).prostate


@both_fields
def test_filters_and_minor_metabolites_do_not_disqualify_a_prostate(protocol):
    case = spectra(40, **protocol, snr=(6, 12), seed=36).case
    smoothed = replace(case, fids=case.fids * np.exp(-np.pi * 4 * case.times))
    zero_filled = replace(case, fids=np.concatenate([case.fids, 0 * case.fids], axis=3))
    minor = [(0.4, 3.55, 0.08), (0.15, 3.92, 0.06), (0.15, 3.42, 0.06), (0.2, 2.1, 0.1)]
    short_echo = with_lines(spectra(40, **protocol, snr=(50, 90), seed=36), minor, keep=1)
    for one in smoothed, zero_filled, short_echo:
        assert mrsi.quantify(one)["rejected"].mean() < 0.1


@both_fields
@pytest.mark.parametrize("count", [1, 40])
def test_narrow_lipid_beside_strong_water_does_not_disqualify_a_prostate(protocol, count):
    lipid = [(40, 1.3, 0.07), (6, 2.05, 0.07), (4, 2.25, 0.07)]
    truth = spectra(count, **protocol, water=3000, seed=39)
    assert mrsi.assess(with_lines(truth, lipid, keep=1)).prostate


def test_a_hump_in_a_few_voxels_costs_only_those():
    truth = spectra(60, **HIGH_FIELD, snr=(20, 30), seed=37)
    fids = truth.case.fids.copy()
    fids[:10] = with_lines(truth, [(1, 2.6, 0.15)]).fids[:10]
    rejected = mrsi.quantify(replace(truth.case, fids=fids))["rejected"]
    assert rejected[:10].all()
    assert not rejected[10:].any()
