import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from independent_spectra import citrate_fid

from napari_voxelwise.mrsi.metabolites import citrate_lines


@given(st.floats(20, 300), st.floats(0, 0.3), st.floats(0, 1))
def test_the_four_lines_equal_a_density_matrix_simulation(mhz, te, split):
    times = np.arange(64) / 500
    ppm, amplitudes = citrate_lines(mhz, te, te * split)
    ours = amplitudes @ np.exp(2j * np.pi * np.outer((4.65 - ppm) * mhz, times))
    np.testing.assert_allclose(ours, citrate_fid(times, mhz, te, te * split), atol=1e-8)


@pytest.mark.parametrize(
    ("mhz", "te", "area"), [(63.87, 0, 1), (63.87, 0.12, 0.7), (128, 0.075, -0.7)]
)
def test_net_area(mhz, te, area):
    assert citrate_lines(mhz, te, te / 4)[1].sum() == pytest.approx(area, abs=0.03)
