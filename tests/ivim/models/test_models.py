import json
import subprocess
import sys

import equations
import numpy as np
import pytest
from equations import ABDOMEN_B, WIDE_B

from napari_voxelwise import InputError, ivim
from napari_voxelwise.ivim.models.base import rician_mean
from napari_voxelwise.ivim.models.derivatives import differentiate

every_model = pytest.mark.parametrize("name", ivim.MODELS)
NEW_MODEL = """
import numpy as np
from napari_voxelwise.ivim.models.adc import D
from napari_voxelwise.ivim.models.base import Parameter, SignalModel

MODEL = SignalModel(
    name="gamma",
    label="Gamma distribution",
    equation="S(b) = S0 (1 + b D v)^(-1 / v).",
    function=lambda b, d, v: (1 + b * d * v) ** (-1 / v),
    estimated=(D, Parameter("v", "v", "relative variance", low=0.01, high=3, typical=0.3)),
    starts=((1, 0.3),),
)
"""


@every_model
def test_the_decay_and_its_derivatives_are_those_of_the_written_equation(name):
    model, values = ivim.MODELS[name], equations.tissues(name, 5, np.random.default_rng(0), 0.05)
    decay, jacobian = model.linearise(WIDE_B, values / equations.scale(name))
    np.testing.assert_allclose(decay, equations.curves(name, WIDE_B, values))
    for j, step in enumerate(1e-6 * np.eye(len(model.names))):
        above, below = (equations.curves(name, WIDE_B, values + sign * step) for sign in (1, -1))
        slope = jacobian[..., j] / equations.scale(name)[j]
        np.testing.assert_allclose(slope, (above - below) / 2e-6, atol=1e-7)


def test_every_rule_of_differentiation():
    def function(x, y):
        return np.sqrt(x) / y - np.log(x * y) + np.maximum(x, y) ** 2 + np.minimum(-x, -1.5) + y**x

    x, y = np.random.default_rng(0).uniform(0.5, 3, (2, 50))
    _, (by_x, by_y) = differentiate(function, [x, y])
    np.testing.assert_allclose(by_x, (function(x + 1e-7, y) - function(x, y)) / 1e-7, atol=1e-4)
    np.testing.assert_allclose(by_y, (function(x, y + 1e-7) - function(x, y)) / 1e-7, atol=1e-4)


def test_the_rician_mean_is_rices():
    signal = np.linspace(0, 60, 200)
    np.testing.assert_allclose(rician_mean(signal, 3), equations.mean_magnitude(signal, 3), 2e-3)


@every_model
def test_clean_curves_give_back_their_parameters(name):
    rng, b = np.random.default_rng(0), equations.b_values(name)
    truth = equations.tissues(name, 40, rng)
    series = equations.scan(equations.curves(name, b, truth)[None], b, 1e6, rng)
    maps = ivim.fit(series, "lsq-full", np.ones(series.shape), model=name)
    found = np.stack([maps[key].ravel() for key in ivim.MODELS[name].names], axis=-1)
    np.testing.assert_allclose(found * equations.scale(name), truth, rtol=0.01)
    np.testing.assert_allclose(maps["S0"], 1000, rtol=1e-3)
    np.testing.assert_allclose(maps.predict(b), series.signal, atol=0.1)
    assert not maps["flags"].any()
    assert json.loads(json.dumps(maps.record)) == maps.record


@pytest.mark.parametrize(
    ("name", "ignore_floor"),
    [(name, True) for name in ivim.MODELS] + [("kurtosis", False), ("ivim-kurtosis", False)],
)
def test_least_squares_is_as_good_as_scipy(name, ignore_floor):
    ratios = equations.rss_ratios(name, 30, 100, np.random.default_rng(2), ignore_floor)
    assert np.mean(ratios <= 1.01) >= 0.97
    assert 0.97 < np.median(ratios) < 1.001


def test_two_steps_take_the_tissue_from_the_high_b_values():
    rng = np.random.default_rng(0)
    clean = equations.curves("ivim-kurtosis", WIDE_B, np.tile([1.2, 0.15, 40, 0.8], (8, 8, 1)))
    series, mask = equations.scan(clean, WIDE_B, 300, rng), np.ones((8, 8, 1))
    both, tissue = (
        ivim.fit(series, "lsq-seg", mask, model=m) for m in ("ivim-kurtosis", "kurtosis")
    )
    for name, true in {"D": 1.2e-3, "K": 0.8}.items():
        np.testing.assert_allclose(both[name], tissue[name], rtol=2e-3)
        assert np.median(both[name]) == pytest.approx(true, rel=0.02)
    assert np.median(both["f"]) == pytest.approx(0.15, rel=0.05)
    assert "holds perfusion" in tissue.record["notes"][0]


@pytest.mark.parametrize("name", ["kurtosis", "ivim-kurtosis"])
def test_the_noise_floor_does_not_pass_for_kurtosis(name):
    def median_k(k, ignore_floor=False):
        clean = equations.curves("kurtosis", WIDE_B, np.tile([2 - k, k], (24, 24, 1)))
        series = equations.scan(clean, WIDE_B, 30, np.random.default_rng(3))
        settings = ivim.METHODS["lsq-seg"].settings(ignore_floor=ignore_floor)
        maps = ivim.fit(series, "lsq-seg", np.ones(series.shape), settings=settings, model=name)
        return np.median(maps["K"])

    assert median_k(0) < 0.1 < median_k(0, ignore_floor=True)
    assert median_k(0.8) == pytest.approx(0.8, abs=0.06)


def test_the_floor_of_averaged_magnitudes_is_found_where_the_signal_stops_falling():
    b, rng = np.arange(0, 3501, 250.0), np.random.default_rng(0)
    clean = np.tile(np.exp(-b * 2.5e-3), (16, 16, 1))
    averaged = np.mean([equations.scan(clean, b, 50, rng).signal for _ in range(8)], axis=0)
    maps = ivim.fit(
        ivim.Series(averaged, b, np.eye(4)), "lsq-full", np.ones((16, 16, 1)), model="kurtosis"
    )
    assert maps.record["noise_floor_sd"] == pytest.approx(20, rel=0.05)
    assert np.median(maps["K"]) < 0.05


@pytest.mark.parametrize(("k", "share"), [(0.8, 0), (1.6, 1)])
def test_a_curve_that_turns_upwards_is_flagged(k, share):
    clean = equations.curves("kurtosis", WIDE_B, np.tile([1.3, k], (8, 8, 1)))
    series = equations.scan(clean, WIDE_B, 200, np.random.default_rng(0))
    maps = ivim.fit(series, "lsq-full", np.ones(series.shape), model="kurtosis")
    assert (maps.at_bound("K").mean(), maps.at_bound("D").mean()) == (share, 0)


def test_the_faster_term_comes_first():
    series = equations.roi("triexp", ABDOMEN_B, np.random.default_rng(0), snr=20)
    maps = ivim.fit(series, "lsq-full", np.ones(series.shape), model="triexp")
    assert (maps["Dstar1"] >= maps["Dstar2"]).all()
    np.testing.assert_allclose(maps["f1"] + maps["f2"], maps["f"], rtol=1e-5)


@pytest.mark.parametrize(
    ("b", "names"),
    [
        ([0, 1000], "adc"),
        ([50, 400, 800], "adc stretched"),
        ([0, 995, 1005, 2000], "adc kurtosis stretched"),
        ([0, 100, 400, 800], "adc stretched ivim"),
        (ABDOMEN_B, "adc stretched ivim triexp"),
        ([0, 100, 400, 800, 1400], "adc kurtosis stretched ivim ivim-kurtosis"),
    ],
)
def test_the_b_values_decide_the_models(b, names):
    assert [model.name for model in ivim.supported_models(b)] == names.split()
    series = equations.roi("adc", np.array(b, float), np.random.default_rng(0))
    for name in ivim.MODELS:
        if name in names.split():
            maps = ivim.fit(series, "lsq-full", np.ones(series.shape), model=name)
            assert np.isfinite(maps["D"]).all()
        else:
            with pytest.raises(ivim.TooFewBValues, match="Use adc"):
                ivim.fit(series, "lsq-full", model=name)


@pytest.mark.parametrize(
    ("method", "model", "cause"),
    [
        ("car", "kurtosis", "car fits only the IVIM model"),
        ("adc", "ivim", "adc fits only the ADC model"),
        ("lsq-full", "magic", "no model 'magic'"),
    ],
)
def test_a_method_names_the_models_that_it_serves(method, model, cause):
    with pytest.raises(InputError, match=cause):
        ivim.fit(equations.roi("adc", WIDE_B, np.random.default_rng(0)), method, model=model)


def test_a_model_is_one_new_file(tmp_path):
    """It reaches the command, the tables, the report and the choice of model."""
    (tmp_path / "gamma.py").write_text(NEW_MODEL, encoding="utf-8")
    program = f"""
import pkgutil, numpy as np
listed = pkgutil.iter_modules
def with_the_new_file(path=None, *rest):
    if path and path[0].endswith("models"):
        path.append({str(tmp_path)!r})
    return listed(path, *rest)
pkgutil.iter_modules = with_the_new_file
from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
b = np.array([0, 200, 500, 1000, 1500, 2000, 3000])
signal = 900 * (1 + b * 1.3e-3 * 0.5) ** -2 + np.random.default_rng(0).normal(0, 1, (6, 6, 1, 7))
write_image("dwi.nii", Image(signal, np.eye(4)))
np.savetxt("dwi.bval", b[None])
raise SystemExit(main("compare dwi.nii --methods lsq-full --model gamma,adc --out out".split()))
"""
    subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, check=True)
    rows = [line.split(",") for line in (tmp_path / "out/rois.csv").read_text("utf-8").splitlines()]
    means = {row[2]: float(row[4]) for row in rows if row[1] == "lsq-full (gamma)"}
    assert means == pytest.approx({"D": 1.3e-3, "v": 0.5}, rel=0.01)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "relative variance" in page
    assert '<td class="text">Gamma distribution (&gt; 99 %)</td>' in page
