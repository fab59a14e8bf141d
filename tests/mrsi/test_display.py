import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.display import Adjustment, StoredCase, View, interpolate
from napari_voxelwise.mrsi.preprocessing import ppm_axis, to_spectra


@given(st.integers(0, 100), st.floats(2.0, 3.0), st.floats(0.2, 1.5))
def test_the_smooth_trace_is_the_fourier_sum_between_the_points(seed, left, width):
    noise = np.random.default_rng(seed).normal(size=(512, 2)) @ [1, 1j]
    times = np.arange(512) * 8e-4
    fid = noise + 3 * np.exp((2j * np.pi * 63.87 * (4.65 - 3.2) - 15) * times)
    ppm = ppm_axis(mrsi.Case(fid[None, None, None], np.eye(4), 8e-4, 63.87))
    stored = (ppm >= 0) & (ppm <= 5)
    fine, smooth = interpolate(ppm[stored], to_spectra(fid)[stored], (left, left + width))
    direct = np.exp(2j * np.pi * 63.87 * np.outer(fine - 4.65, times)) @ fid - fid[0] / 2
    assert 600 <= len(fine) < 900
    assert abs(smooth - direct).max() < 0.05 * np.sqrt(512)  # a twentieth of the noise's SD


@pytest.mark.parametrize("broadening", [0, 5])
def test_the_noise_band_is_that_of_the_trace(tmp_path, broadening):
    case = mrsi.simulate(1, shape=(6, 6, 2)).case
    with mrsi.Study.create(tmp_path / "s", [case]) as study:
        shown, adjustment = StoredCase(study, "case-01"), Adjustment(broadening=broadening)
        traces = [
            shown.trace(voxel, View.UNPROCESSED, adjustment, (9, 13))
            for voxel in np.ndindex(6, 6, 1)
        ]
    # What is left of water's wing is all but straight so far from it.
    residuals = [t.data - np.polyval(np.polyfit(t.x, t.data, 2), t.x) for t in traces]
    assert np.std(residuals) / np.mean([t.noise for t in traces]) == pytest.approx(1, abs=0.1)


def test_a_manual_shift_moves_the_peaks(study_path):
    with mrsi.Study.open(study_path) as study:
        shown = StoredCase(study, "case-01")
        voxel = np.unravel_index(shown.maps["snr"].argmax(), shown.info.shape)
        traces = [shown.trace(voxel, View.PROCESSED, Adjustment(shift=s)) for s in (0, 0.13)]
    before, after = (t.x[np.argmax(t.data * (abs(t.x - 2.9) < 0.55))] for t in traces)
    assert after - before == pytest.approx(0.13, abs=0.004)
