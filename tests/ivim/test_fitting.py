"""What every method must do."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_voxelwise import InputError, ivim
from napari_voxelwise.ivim import models
from napari_voxelwise.progress import Cancelled

every_method = pytest.mark.parametrize("method", ivim.METHODS)
IVIM_METHODS = [name for name, method in ivim.METHODS.items() if "ivim" in method.served]


def uniform(b, shape=(8, 8, 1), noise=2.0, f=0.15):
    clean = models.signal(b, np.full(shape, 1000.0), 1e-3, f, 20e-3)
    return ivim.Series(clean + np.random.default_rng(0).normal(0, noise, clean.shape), b, np.eye(4))


B = np.array([0, 10, 25, 50, 100, 200, 400, 600, 800.0])


@every_method
def test_maps_cover_the_mask_and_record_how_they_were_made(method):
    series, mask = uniform(B), np.zeros((8, 8, 1), int)
    mask[2:6, 1:5], mask[7, 7] = 3, -1
    maps = ivim.fit(series, method, mask)
    for name in (*maps.parameters, "S0", "rmse", "flags"):
        assert (np.isfinite(maps[name]) == (mask != 0)).all()
    assert all(np.isnan(values[mask == 0]).all() for values in maps.values())
    assert json.loads(json.dumps(maps.record, allow_nan=False))["method"] == method
    assert ("D_low" in maps) == ivim.METHODS[method].intervals
    for name in ("D", "f", "Dstar") if "D_low" in maps else ():
        assert (maps[f"{name}_low"] < maps[name])[mask != 0].all()
        assert (maps[name] < maps[f"{name}_high"])[mask != 0].all()


@pytest.mark.parametrize("method", IVIM_METHODS)
@pytest.mark.parametrize(
    "b", [B, B[1:], [800, 25, 0, 400, 25, 0, 100, 50, 10, 800, 200]], ids=["usual", "no 0", "mixed"]
)
@pytest.mark.parametrize("noise", [0, 2])
def test_known_parameters_are_recovered(method, b, noise):
    maps = ivim.fit(uniform(np.array(b, float), noise=noise), method)
    for name, truth, error in [("D", 1e-3, 0.02), ("f", 0.15, 0.07), ("Dstar", 20e-3, 0.12)]:
        assert np.median(maps[name]) == pytest.approx(truth, rel=error)
    assert np.median(maps["S0"]) == pytest.approx(1000, rel=0.01)


@every_method
def test_the_thread_count_changes_nothing(method):
    series = ivim.phantoms.make("abdomen", shape=(80, 80, 4)).series
    one, three = (ivim.fit(series, method, seed=7, threads=threads) for threads in (1, 3))
    for name in one:
        np.testing.assert_array_equal(one[name], three[name])


@every_method
@settings(max_examples=4)
@given(st.floats(-9, 9), st.permutations(range(len(B))))
def test_intensity_units_and_volume_order_change_nothing(method, exponent, order):
    series = uniform(B, noise=20)
    other = ivim.Series(series.signal[..., order] * 10**exponent, B[order], series.affine)
    maps, again = ivim.fit(series, method), ivim.fit(other, method)
    for name in maps.parameters:
        np.testing.assert_allclose(again[name], maps[name], rtol=1e-3)
    np.testing.assert_allclose(again["S0"], maps["S0"] * 10**exponent, rtol=1e-3)


@every_method
def test_bad_voxels_stop_nothing_and_harm_no_others(method):
    series = uniform(B, (12, 12, 1))
    clean = ivim.fit(series, method)
    signal = series.signal
    signal[0, 0], signal[0, 2], signal[0, 4], signal[0, 6] = np.nan, 0, -5, 1e30
    signal[2, 0, 0, 3], signal[2, 2, 0, 0], signal[2, 4, 0, -1] = np.nan, np.inf, -3
    maps = ivim.fit(series, method, np.ones(series.shape))
    empty = maps["flags"] == ivim.Flag.NO_SIGNAL
    assert np.argwhere(empty).tolist() == [[0, y, 0] for y in (0, 2, 4, 6)]
    assert (np.isnan(maps["D"]) == empty).all()
    assert maps["D"][2, 0, 0] == pytest.approx(clean["D"][2, 0, 0], rel=0.05)
    np.testing.assert_allclose(maps["D"][6:], clean["D"][6:], rtol=0.05)


@every_method
def test_one_voxel_with_or_without_signal(method):
    series, mask = uniform(B), np.zeros((8, 8, 1), bool)
    mask[3, 4] = True
    assert ivim.fit(series, method, mask)["D"][3, 4, 0] == pytest.approx(1e-3, rel=0.35)
    series.signal[3, 4] = 0
    assert ivim.fit(series, method, mask)["flags"][3, 4, 0] == ivim.Flag.NO_SIGNAL


@every_method
def test_pure_noise_gives_finite_maps(method):
    series = ivim.Series(np.random.default_rng(0).normal(size=(12, 12, 2, 9)), B, np.eye(4))
    maps = ivim.fit(series, method, np.ones(series.shape))
    assert (np.isfinite(maps["D"]) == (maps["flags"] != ivim.Flag.NO_SIGNAL)).all()


@pytest.mark.parametrize("method", ["car", ivim.DEFAULT_METHOD])
def test_neighbours_are_those_of_the_acquired_plane(method):
    axial = ivim.phantoms.make("abdomen", shape=(72, 72, 2)).series
    coronal = ivim.Series(
        axial.signal.transpose(0, 2, 1, 3), axial.b_values, axial.affine[:, [0, 2, 1, 3]]
    )
    expected = ivim.fit(axial, method)["f"].transpose(0, 2, 1)
    np.testing.assert_allclose(ivim.fit(coronal, method)["f"], expected, rtol=1e-4)


def test_high_b_values_are_left_out_unless_asked_for_or_needed():
    series = uniform(np.append(B, 2000))
    series.signal[..., -1] *= 2
    maps = ivim.fit(series, "lsq-full")
    assert np.median(maps["D"]) == pytest.approx(1e-3, rel=0.01)
    assert "b = 2000 was left out" in maps.record["notes"][0]
    keep = ivim.METHODS["lsq-full"].settings(include_high_b=True)
    assert np.median(ivim.fit(series, "lsq-full", settings=keep)["D"]) < 0.8e-3
    assert 1500 in ivim.fit(uniform([0, 20, 80, 500, 1500]), "lsq-seg").record["b_values"]


@pytest.mark.parametrize("b", [[50, 400, 800], [0, 0, 995, 1000, 1005], [0, 400, 700, 1000]])
def test_too_few_b_values_are_offered_adc(b):
    with pytest.raises(ivim.TooFewBValues, match="adc"):
        ivim.fit(uniform(b))
    assert np.median(ivim.fit(uniform(b, f=0), "adc")["D"]) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mask": np.zeros((8, 8, 1))}, "empty"),
        ({"mask": np.ones((8, 7, 1))}, "shape"),
        ({"method": "magic"}, "lsq-seg"),
        ({"method": "adc", "engine": "stan"}, "native engine"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
        ({"method": "car", "settings": ivim.METHODS["adc"].settings()}, "settings of car"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        ivim.fit(uniform(B), **arguments)


@pytest.mark.parametrize("values", [{"f_min": 0.6, "f_max": 0.5}, {"d_max": 3}, {"f_min": np.nan}])
def test_impossible_settings_are_refused(values):
    with pytest.raises(InputError):
        ivim.METHODS["lsq-full"].settings(**values)


@every_method
def test_progress_rises_to_the_end_and_can_cancel(method):
    ivim.warm_up()
    seen = []
    ivim.fit(uniform(B), method, progress=lambda fraction, _: seen.append(fraction))
    assert (np.diff(seen) > -1e-9).all()
    assert seen[-1] == pytest.approx(1)

    def cancel(fraction, _):
        if fraction > 0.1:
            raise Cancelled

    with pytest.raises(Cancelled):
        ivim.fit(uniform(B), method, progress=cancel)


def test_the_interface_imports_no_qt():
    program = "from napari_voxelwise import ivim, mrsi; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"qtpy", "napari", "PyQt6", "PySide6"} & set(modules)
