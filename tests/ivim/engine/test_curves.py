from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_voxelwise import compiled, ivim
from napari_voxelwise.ivim.engine import curves
from napari_voxelwise.ivim.phantoms import ABDOMEN_B, add_noise
from napari_voxelwise.parallel import Pool

B = np.array(ABDOMEN_B, float)


@pytest.fixture(scope="module")
def phantom():
    return ivim.phantoms.make("abdomen", 100, shape=(48, 48, 2))


def gathered(signal, b_values=B, mask=None):
    compiled.load(curves.__name__)
    series = ivim.Series(signal, b_values, np.eye(4))
    mask = np.ones(series.shape, bool) if mask is None else mask
    with Pool(1) as pool:
        return curves.gather(series, mask, np.ones(len(b_values), bool), pool)


def zero_filled(signal):
    damaged = signal.copy()
    damaged[:12, ..., 8:] = damaged[-12:, ..., 0] = 0
    return damaged


DAMAGE = {
    "zero-filled": zero_filled,
    "clipped": lambda signal: np.minimum(signal, 1100),
    "wrapped at 12 bits": lambda signal: np.round(signal * 3.2) % 4096,
    "wrapped, then rescaled": lambda signal: (signal * 28).astype(int).astype("i2") * 0.37,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_samples_that_cannot_be_signal_are_left_out_and_no_others(phantom, damage):
    signal, body = phantom.series.signal, phantom.labels > 0
    damaged = DAMAGE[damage](signal)
    gain = np.median(damaged[body] / signal[body])
    wrong = (abs(damaged - gain * signal) > 0.01 * gain * signal + 1).T[:, body.T].T
    found = gathered(damaged, mask=body)
    assert len(found) == body.sum()
    assert wrong.sum() > 50
    assert np.mean(found.count[wrong] == 0) > 0.97
    assert np.mean(found.count[~wrong] == 0) < 0.002
    assert "cannot be signal" in found.notes[0]


def test_wrapped_signed_integers_get_their_values_back(phantom):
    true = (phantom.series.signal * 28).astype(int)
    series = ivim.Series(true.astype("i2"), B, np.eye(4))
    assert true.max() > 2**15
    np.testing.assert_array_equal(series.signal, true)
    assert "restored" in series.notes[0]


def test_a_zero_filled_edge_leaves_d_as_it_is(phantom):
    series = replace(phantom.series, signal=zero_filled(phantom.series.signal))
    edge = (phantom.labels > 0) & (np.arange(48) < 12)[:, None, None]
    maps = ivim.fit(series, "lsq-seg", edge)
    assert np.median(maps["D"][edge] / phantom.truth["D"][edge]) == pytest.approx(1, abs=0.05)
    assert "cannot be signal" in maps.record["notes"][-1]


@pytest.mark.parametrize("kind", ivim.phantoms.KINDS)
@pytest.mark.parametrize("snr", [20, np.inf])
@pytest.mark.parametrize("normalised", [False, True])
def test_clean_series_lose_nothing(kind, snr, normalised):
    phantom = ivim.phantoms.make(kind, snr, shape=(32, 32, 2))
    signal = phantom.series.signal
    signal = signal / signal[..., :1].clip(1e-9) if normalised else signal
    found = gathered(signal, phantom.series.b_values, phantom.labels > 0)
    assert (found.count == 1).all()
    assert not found.notes


def test_a_signal_that_decays_to_zero_keeps_its_zeros():
    b_values = np.array([0, 500, 1000, 2000, 3000.0])
    water = np.round(200 * np.exp(-3e-3 * b_values)).reshape(1, 1, 1, -1)
    assert gathered(water, b_values).count.tolist() == [[1] * 5]


def directional(eigenvalues, directions, seed, sd=10):
    """Fibres that point anywhere, with f = 0.03, seen along each b-value's own directions."""
    rng = np.random.default_rng(seed)
    b_values = np.r_[0, np.repeat(B[1:], directions)]
    frames = np.linalg.qr(rng.normal(size=(len(b_values) // 3, 3, 3)))[0]
    gradients = np.r_[np.zeros((1, 3)), frames.reshape(-1, 3)]
    fibres = np.linalg.qr(rng.normal(size=(12, 12, 1, 3, 3)))[0]
    diffusivity = (gradients @ fibres) ** 2 @ np.array(eigenvalues) * 1e-3
    clean = 1000 * np.exp(-b_values * diffusivity) * (0.97 + 0.03 * np.exp(-0.02 * b_values))
    return ivim.Series(add_noise(clean, sd, rng), b_values, np.eye(4))


@pytest.mark.parametrize("directions", [3, 6])
@pytest.mark.parametrize("eigenvalues", [(1.7, 0.3, 0.3), (1.5, 1, 0.8), (1, 1, 1)])
def test_anisotropy_does_not_read_as_perfusion(eigenvalues, directions):
    series = directional(eigenvalues, directions, 0)
    maps = ivim.fit(series, "lsq-seg", np.ones(series.shape))
    assert np.median(maps["f"]) == pytest.approx(0.03, abs=0.007)
    assert np.median(maps["D"]) * 1e3 == pytest.approx(np.mean(eigenvalues), rel=0.025)
    assert np.median(maps["rmse"]) == pytest.approx(11, abs=4)


def test_one_shell_of_directions_gives_the_mean_diffusivity():
    series = directional((1.7, 0.3, 0.3), 6, 1)
    shell = np.isin(series.b_values, (0, 800))
    series = ivim.Series(series.signal[..., shell], series.b_values[shell], series.affine)
    assert np.median(ivim.fit(series, "adc")["D"]) == pytest.approx(0.805e-3, rel=0.02)


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([1e-6, 1, 1e6]))
def test_neither_order_nor_scale_changes_the_average(seed, gain):
    series = directional((1.7, 0.3, 0.3), 3, seed)
    order = np.random.default_rng(seed).permutation(len(series.b_values))
    first = gathered(series.signal, series.b_values)
    second = gathered(series.signal[..., order] * gain, series.b_values[order])
    np.testing.assert_allclose(first.mean, second.mean, 1e-5)


def test_zeros_of_rounded_noise_are_kept(shared_data):
    series = ivim.load_series(shared_data / "ivim/abdomen/volunteer1/dwi.nii.gz")
    body = ivim.body_mask(series)
    assert (series.signal[body] == 0).any(axis=1).sum() > 200
    assert not gathered(series.signal, series.b_values, body).notes
