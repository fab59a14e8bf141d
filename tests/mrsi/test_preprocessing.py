import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent_spectra import PROTOCOLS, WATER_SHAPES, spectra, upright
from scipy.linalg import hankel
from scipy.ndimage import gaussian_filter
from scipy.signal import find_peaks

from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.display import adjust
from napari_voxelwise.mrsi.fitting.hsvd import subtract_lines
from napari_voxelwise.mrsi.fitting.water_lipid import clean
from napari_voxelwise.progress import Cancelled

LOW_FIELD, HIGH_FIELD = PROTOCOLS["1.5 T, TE 120"], PROTOCOLS["3 T, TE 145"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("ratios", [(0.15, 0.5), (2, 100)], ids=["healthy", "tumour"])
def test_spectra_come_out_upright_and_aligned(protocol, ratios):
    truth = spectra(200, **PROTOCOLS[protocol], ratios=ratios, seed=11)
    prepared = mrsi.preprocess(truth.case)
    assert upright(prepared, truth).mean() >= 0.95
    window = (prepared.ppm > 2.3) & (prepared.ppm < 3.4)
    waves = np.exp(
        2j * np.pi * np.outer(truth.case.times, prepared.ppm[window] - 4.65) * truth.case.frequency
    )
    expected = (truth.clean @ waves - truth.clean[:, :1] / 2).real
    found = prepared.values[:, 0, 0, window].real
    assert np.median((found * expected).sum(1) / (expected**2).sum(1)) == pytest.approx(1, abs=0.1)
    noise = truth.sigma * np.sqrt(len(truth.case.times))
    assert np.median(prepared.noise.ravel() / noise) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("protocol", [LOW_FIELD, HIGH_FIELD])
def test_water_leaves_no_trace(protocol):
    truth = spectra(60, **protocol, water=200)
    wet = mrsi.preprocess(truth.case)
    dry = mrsi.preprocess(replace(truth.case, fids=truth.case.fids - truth.water[:, None, None]))
    error = (wet.values - dry.values).real / wet.noise[..., None]
    assert np.median(error[..., (wet.ppm > 2.3) & (wet.ppm < 3.4)].std(axis=-1)) < 0.17
    assert (wet.values.real / wet.noise[..., None])[..., abs(wet.ppm - 4.65) < 0.5].std() < 1


def textbook_hsvd(fid, reach):
    """Twenty lines from the whole Hankel matrix; those within `reach` radians a point go."""
    matrix = hankel(fid[:256], fid[255:])
    vectors = np.linalg.eigh(matrix @ matrix.conj().T)[1][:, -20:]
    poles = np.linalg.eigvals(np.linalg.lstsq(vectors[:-1], vectors[1:])[0])
    lines = poles ** np.arange(len(fid))[:, None]
    return fid - lines @ (np.linalg.lstsq(lines, fid)[0] * (abs(np.angle(poles)) < reach))


@pytest.mark.parametrize("shape", WATER_SHAPES)
def test_strong_water_leaves_about_as_little_as_after_a_full_hankel_svd(shape):
    truth = spectra(24, **LOW_FIELD, water=1000, water_shape=shape, lipid=0, baseline=0)
    case, step = truth.case, truth.case.dwell * truth.case.frequency
    ours = clean(case, np.arange(24))
    theirs = [textbook_hsvd(fid.astype(complex), 2 * np.pi * 0.7 * step) for fid in case.flat_fids]
    window = abs(4.65 - np.fft.fftfreq(512, step) - 2.85) < 0.55
    errors = np.fft.fft([ours.fids * ours.noise[:, None], theirs] - truth.metabolites - truth.noise)
    error, reference = np.linalg.norm(errors[..., window] / truth.sigma[:, None], axis=(1, 2))
    assert error < 1.15 * reference


def test_a_scanners_filter_does_not_leave_water_in_the_baseline():
    truth = spectra(60, **HIGH_FIELD | {"points": 1024, "sweep": 2500}, water=1000)
    spectrum = np.fft.fft(truth.case.fids)
    cropped = np.fft.ifft(np.concatenate([spectrum[..., :256], spectrum[..., -256:]], axis=-1))
    prepared = mrsi.preprocess(replace(truth.case, fids=cropped, dwell=1 / 1250))
    assert upright(prepared, truth).mean() >= 0.95
    empty = prepared.values.real[..., prepared.ppm > 3.5]
    assert np.median(empty.std(axis=-1) / prepared.noise) < 1.2


def test_hankel_svd_takes_the_lines_in_its_band_only():
    n = np.arange(512)
    inside = 3000 * np.exp((0.03j - 0.01) * n) + 800j * np.exp((-0.05j - 0.02) * n)
    outside = 5 * np.exp((1.5j - 0.01) * n)
    fids = (inside + outside)[None].astype(np.complex64)
    subtract_lines(fids, middle=0, reach=0.15, widest=0.1)
    assert abs(fids[0] - outside).max() < 1


def test_lipid_and_baseline_go():
    truth = spectra(60, **HIGH_FIELD, lipid=20, baseline=2, ratios=(1, 3))
    prepared = mrsi.preprocess(truth.case)
    for low, high in ((0.7, 1.6), (1.8, 2.25), (3.5, 4)):
        between = prepared.values[..., (prepared.ppm > low) & (prepared.ppm < high)]
        assert np.median((between.real / prepared.noise[..., None]).std(axis=-1)) < 1.3


def test_real_brain_files_show_their_three_peaks(shared_data):
    descriptions = sorted(shared_data.glob("mrs/*/*.expected.json"))
    assert len(descriptions) == 4
    for description in descriptions:
        expected = json.loads(description.read_text())
        case = mrsi.load_case(description.with_name(expected["file"]))
        prepared = mrsi.preprocess(case)
        window = (prepared.ppm > 1.7) & (prepared.ppm < 3.4)
        for probe in expected["voxels"]:
            voxel = tuple(probe["voxel"])
            curve = adjust(prepared.values[voxel], prepared.ppm, case.frequency, broadening=2)
            peaks, shape = find_peaks(curve.real[window], prominence=0)
            found = np.sort(prepared.ppm[window][peaks[np.argsort(shape["prominences"])[-3:]]])
            np.testing.assert_allclose(found, [2.01, 3.03, 3.2], atol=0.02)
            raw = found + prepared.shift[voxel]
            np.testing.assert_allclose(raw, probe["three_most_prominent_ppm"], atol=0.03)
        assert "brain" in mrsi.quantify(case).record["notes"][0]


def test_removing_real_water_raises_no_hump_under_the_metabolites(shared_data):
    [file] = shared_data.glob("mrs/*/SVS_30.IMA")
    case = mrsi.load_case(file)
    spectrum = abs(np.fft.fft(clean(case, np.arange(1)).fids[0]))
    ppm = case.centre - np.fft.fftfreq(len(spectrum), case.dwell * case.frequency)
    assert spectrum[abs(ppm - 3.35) < 0.05].max() < 0.3 * spectrum[abs(ppm - 2) < 0.1].max()


@settings(max_examples=6)
@given(st.floats(-25, 25), st.floats(-3, 3), st.floats(2.5, 4.9))
def test_scale_phase_and_receiver_offset_do_not_matter(exponent, phase, centre):
    case = spectra(8, **LOW_FIELD, snr=(30, 40)).case
    factor = 10**exponent * np.exp(1j * phase + 2j * np.pi * (centre - 4.65) * 63.87 * case.times)
    plain, other = (
        mrsi.preprocess(case),
        mrsi.preprocess(replace(case, fids=case.fids * factor, centre=centre)),
    )
    np.testing.assert_allclose(other.shift, plain.shift, atol=0.005)
    assert abs(np.exp(1j * other.phase) - np.exp(1j * (plain.phase + phase))).max() < 0.15


@pytest.mark.parametrize(("points", "sweep"), [(64, 5000), (65, 330), (501, 1000), (8192, 4000)])
def test_odd_voxels_harm_no_others(points, sweep):
    case = spectra(9, **LOW_FIELD | {"points": points, "sweep": sweep}).case
    fids = case.fids.copy()
    fids[0], fids[1, ..., 5], fids[2, ..., 9], fids[3], fids[4, ..., 1:] = 0, np.nan, np.inf, 1, 0
    case = replace(case, fids=fids)
    prepared = mrsi.preprocess(case)
    assert np.isfinite(prepared.values).all()
    assert not prepared.values[:3].any()
    fitted = mrsi.quantify(case)
    assert (fitted["reason"][:3] == "no data").all()
    assert fitted["rejected"][:4].all()


def test_threads_change_nothing_and_cancelling_stops():
    case = spectra(600, **LOW_FIELD).case
    np.testing.assert_array_equal(mrsi.preprocess(case, 1).values, mrsi.preprocess(case, 3).values)

    def cancel(fraction, message):
        if fraction:
            raise Cancelled

    with pytest.raises(Cancelled):
        mrsi.preprocess(case, progress=cancel)


def test_manual_phase_and_broadening():
    ppm = np.linspace(-5, 11, 4001)

    def lorentzian(hertz):
        return (1 / (np.pi * hertz - 2j * np.pi * (ppm - 3) * 64)).real

    wider = adjust(lorentzian(4), ppm, 64, broadening=3)
    np.testing.assert_allclose(wider.real, lorentzian(7), atol=1e-4)
    turned = adjust(np.ones(3), np.array([2.0, 3, 4]), 64, phase=90, slope=90)
    np.testing.assert_allclose(turned, [1, 1j, -1], atol=1e-12)


@pytest.mark.parametrize("among", ["noise", "a gland", "a gland, smoothed in space"])
def test_noise_favours_no_ppm(among):
    patient = mrsi.simulate(1, shape=(16, 16, 12))
    noise = np.random.default_rng(0).normal(size=(2, *patient.case.fids.shape))
    if "smoothed" in among:
        noise = 3 * gaussian_filter(noise, (0, 0.6, 0.6, 0.6, 0))
    empty = (patient.case.gland == 0) | (among == "noise")
    level = patient.case.fids[..., -32:].real.std()
    fids = np.where(empty[..., None], level * (noise[0] + 1j * noise[1]), patient.case.fids)
    prepared = mrsi.preprocess(replace(patient.case, fids=fids))
    assert prepared.verdict.cause == "empty" * (among == "noise")
    shown = (prepared.ppm > 1.8) & (prepared.ppm < 3.8)
    tallest = prepared.ppm[shown][prepared.values[empty][:, shown].real.argmax(axis=1)]
    shares = np.histogram(tallest, 10, (1.8, 3.8))[0] / len(tallest)
    assert 0.07 < shares.min() < shares.max() < 0.13
    assert np.mean(abs(tallest - 3.2) < 0.04) == pytest.approx(0.04, abs=0.015)


def test_weak_voxels_take_phase_and_shift_from_their_neighbours():
    patient = mrsi.simulate(2, snr=4, shape=(14, 14, 12))
    prepared = mrsi.preprocess(patient.case)
    weak = prepared.borrowed & (patient.case.gland > 0)
    assert weak.sum() > 100
    turned = abs(np.angle(np.exp(1j * (prepared.phase - patient.truth["phase"]))))
    right = (turned < np.radians(30)) & (abs(prepared.shift - patient.truth["shift"]) < 0.03)
    assert right[weak].mean() > 0.9
    voxel = tuple(np.argwhere(weak)[50].tolist())
    curves, near = mrsi.fit_voxel(patient.case, voxel), abs(prepared.ppm - 2.9) < 0.6
    assert abs(curves.data - prepared.values[voxel])[near].mean() < 0.3 * prepared.noise[voxel]
