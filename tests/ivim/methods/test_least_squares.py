import json

import numpy as np
import pytest
from scipy.optimize import least_squares

from napari_voxelwise import ivim

LOW, HIGH = [0, 0.045, 0.0005, 0.34], [np.inf, 18, 0.9995, 1000]


def curve(b, s0, d, f, d_star):
    return s0 * (f * np.exp(-b * (d + d_star) / 1000) + (1 - f) * np.exp(-b * d / 1000))


def fit_rows(rows, b, method, **settings):
    series = ivim.Series(np.asarray(rows)[:, None, None], b, np.eye(4))
    chosen = ivim.METHODS[method].settings(**settings)
    maps = ivim.fit(series, method, np.ones(series.shape), settings=chosen)
    return {name: values.ravel() for name, values in maps.items()}


@pytest.mark.parametrize(("kind", "snr"), [("head-neck", 20), ("pelvis", 80)])
def test_full_fit_is_as_good_as_multi_start_scipy(kind, snr):
    series = ivim.phantoms.make(kind, snr, shape=(10, 10, 1)).series
    rows, b = series.signal.reshape(100, -1).astype(float), series.b_values
    starts = [(1, 1, 0.1, 10), (1, 1, 0.1, 200), (1, 0.2, 0.7, 1.5)]
    best = [
        min(
            2 * least_squares(lambda p, y=y: curve(b, *p) - y, start, bounds=(LOW, HIGH)).cost
            for start in starts
        )
        for y in rows
    ]
    maps = fit_rows(rows, b, "lsq-full")
    found = np.array([maps["S0"], maps["D"] * 1e3, maps["f"], maps["Dstar"] * 1e3])
    squares = ((curve(b, *found[..., None]) - rows) ** 2).sum(axis=1)
    assert np.mean(squares <= 1.01 * np.array(best)) >= 0.99
    np.testing.assert_allclose(maps["rmse"], np.sqrt(squares / len(b)), rtol=1e-3)


def test_segmented_fit_and_adc_match_scipy_with_repeats():
    b = np.array([800, 0, 0, 0, 10, 30, 60, 100, 200, 400, 400, 800.0])
    y = curve(b, 900, 1.1, 0.2, 30) + np.random.default_rng(1).normal(0, 5, len(b))

    def exponential(used):
        return least_squares(lambda p: curve(b[used], *p, 0, 0) - y[used], (900, 1)).x[1]

    d = exponential(b >= 200)
    s0, f, d_star = least_squares(lambda p: curve(b, p[0], d, *p[1:]) - y, (900, 0.1, 20)).x
    maps = fit_rows([y], b, "lsq-seg")
    found = [maps[name][0] for name in ("S0", "D", "f", "Dstar")]
    np.testing.assert_allclose(found, [s0, d / 1000, f, d_star / 1000], rtol=3e-3)
    adc = fit_rows([y], b, "adc")
    assert adc["D"][0] == pytest.approx(exponential(b >= 0) / 1000, rel=1e-3)
    assert np.isnan(adc["f"][0])


def test_a_voxel_held_by_a_bound_is_flagged_and_keeps_its_estimate():
    b = np.array([0, 20, 50, 100, 200, 400, 800.0])
    maps = fit_rows([curve(b, 1, 1, f, 30) for f in (0.1, 0.4)], b, "lsq-full", f_max=0.3)
    np.testing.assert_allclose(maps["f"], [0.1, 0.3], rtol=1e-3)
    assert [int(flag) & ivim.Flag.AT_BOUND for flag in maps["flags"]] == [0, 1]


def test_full_fit_recovers_the_osipi_tissues(shared_data):
    tissues = json.loads((shared_data / "ivim/osipi/generic.json").read_text())
    b = np.array(tissues.pop("config")["bvalues"])
    d, f, fast, rows = (
        np.array([tissue[key] for tissue in tissues.values()]) for key in ("D", "f", "Dp", "data")
    )
    maps = fit_rows(rows, b, "lsq-full")
    assert len(rows) == 14
    np.testing.assert_allclose(maps["f"], f, atol=0.02)
    np.testing.assert_allclose(maps["D"][f < 0.8], d[f < 0.8], rtol=0.05)
    np.testing.assert_allclose((maps["D"] + maps["Dstar"])[f > 0.03], fast[f > 0.03], rtol=0.15)
