"""These run the real Stan."""

import json
import subprocess
import sys
import tempfile
import time

import nibabel
import numpy as np
import psutil
import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.cli import main
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.stan import sampling
from napari_voxelwise.ivim.stan.models import EDITED, FULL, StanModel
from napari_voxelwise.progress import Cancelled

pytestmark = pytest.mark.usefixtures("cmdstan")
BRIEF = {"stan_warm_up": 150, "stan_iterations": 100}


def rings(side=5, snr=40):
    return ivim.phantoms.make("head-neck", snr, seed=1, shape=(side, side, 1)).series


def fit_all(series, method="gauss-full", engine="stan", settings=BRIEF, **options):
    settings = ivim.METHODS[method].settings(**settings)
    mask = np.ones(series.shape)
    return ivim.fit(series, method, mask, engine=engine, settings=settings, **options)


def assert_agreement(series, method, limit, **settings):
    reference = fit_all(
        series, method, settings={"stan_warm_up": 400, "stan_iterations": 600, **settings}
    )
    native = fit_all(series, method, "native", settings)
    for name in ("D", "f", "Dstar"):
        widths = [maps[f"{name}_high"] - maps[f"{name}_low"] for maps in (reference, native)]
        # The 95 % interval of a normal spans 3.92 SDs.
        gaps = (native[name] - reference[name]) / (widths[0] / 3.92)
        assert np.sqrt(np.mean(gaps**2)) < limit, name
        assert np.mean(widths[1] / widths[0]) == pytest.approx(1, abs=0.15), name
    return reference, native


@pytest.mark.parametrize(
    ("method", "limit"), [("gauss-full", 0.25), ("gauss-seg", 0.25), ("car", 0.4)]
)
def test_the_engines_agree(method, limit):
    reference, _ = assert_agreement(rings(6), method, limit)
    assert not (reference["flags"].astype(int) & ivim.Flag.NOT_CONVERGED).any()


def test_the_engines_agree_on_clusters_repeats_gaps_and_other_priors_without_b_0():
    b_values = np.array([800, 10, 10, 50, 100, 200, 400, 400, 800, 10])
    d = np.repeat([0.8e-3, 1.8e-3], 10).reshape(4, 5, 1)
    clean = ivim.models.signal(b_values, 900, d, 0.15, 0.025)
    signal = ivim.phantoms.add_noise(clean, 20, np.random.default_rng(0))
    signal[1, 1, 0, 3] = signal[2, 2, 0, 0] = np.nan
    series = ivim.Series(signal, b_values, np.eye(4))
    settings = {"clusters": 2, "prior_d_star": 0.02, "f_cap": 0.3, "spatial_weight": 0.5}
    both = assert_agreement(series, "car-cluster", 0.4, **settings)
    for maps in both:
        np.testing.assert_array_equal(maps["clusters"], 1 + (d > 1e-3))
    noise = [maps.record["diagnostics"]["step_2"]["noise_sd"] for maps in both]
    assert noise[0] == pytest.approx(noise[1], rel=0.02)


def test_a_seed_gives_the_same_maps_from_python_and_the_command(tmp_path, capsys):
    series = rings(2)
    nibabel.save(nibabel.Nifti1Image(series.signal, series.affine), tmp_path / "dwi.nii")
    nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 1)), series.affine), tmp_path / "roi.nii")
    np.savetxt(tmp_path / "dwi.bval", series.b_values[None])
    options = "--method gauss-full --engine stan --seed 3 --stan-warm-up 150 --stan-iterations 100"
    paths = [tmp_path / "dwi.nii", "--mask", tmp_path / "roi.nii", "--out", tmp_path / "out"]
    assert main(["fit", *map(str, paths), *options.split(), "--threads", "2"]) == 0
    assert "R-hat" in capsys.readouterr().err
    diagnostics = json.loads((tmp_path / "out" / "fit.json").read_text())["diagnostics"]
    assert {"max_rhat", "min_ess", "divergences"} <= diagnostics.keys()
    written = nibabel.load(tmp_path / "out" / "D.nii.gz").get_fdata()
    np.testing.assert_array_equal(written, fit_all(series, seed=3, threads=1)["D"])
    assert (written != fit_all(series, seed=4)["D"]).all()


def test_a_lone_voxel_with_nothing_for_step_1_falls_back_on_its_prior():
    series = rings(3)
    signal = series.signal[:, :1].copy()
    signal[1] = signal[0, 0, 0, [0, -3, -2, -1]] = np.nan
    maps = fit_all(ivim.Series(signal, series.b_values, series.affine), "car")
    assert np.isnan(maps["D"]).ravel().tolist() == [False, True, False]
    # The mean of Normal(0.001, 0.001) above zero.
    assert maps["D"][0].item() == pytest.approx(1.29e-3, rel=0.25)


def test_large_rois_are_thinned_and_then_refused(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_DRAWS", 50)
    notes = fit_all(rings(1), settings={**BRIEF, "iterations": 999}).record["notes"]
    assert "One draw in 4 was kept, to save space." in notes
    assert any("iterations belongs to the other engine" in note for note in notes)
    with pytest.raises(InputError, match="at most 100,000 voxels"):
        fit_all(rings(320))


def chains_under(process):
    return [child for child in process.children(recursive=True) if child.name() == FULL]


def all_end(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(running, processes))


def test_a_long_run_is_announced_and_cancel_leaves_nothing(monkeypatch, tmp_path, caplog):
    StanModel.read(FULL).compile()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chains = []

    def cancel_once_sampling(fraction, message):
        if "Stan" in message and fraction > 0.05:
            chains.extend(chains_under(psutil.Process()))
        if chains:
            raise Cancelled

    with pytest.raises(Cancelled):
        fit_all(rings(), settings={"stan_iterations": 100_000}, progress=cancel_once_sampling)
    assert "Stan will take about" in caplog.text
    assert all_end(chains)
    assert not list(tmp_path.iterdir())


def test_the_chains_end_when_the_program_is_killed(monkeypatch, tmp_path):
    StanModel.read(FULL).compile()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = (
        "from napari_voxelwise import ivim; p = ivim.phantoms.make('pelvis', shape=(40, 40, 1));"
        "ivim.fit(p.series, 'gauss-full', p.labels, engine='stan', threads=1)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        try:
            while parent.poll() is None and not (
                chains := chains_under(psutil.Process(parent.pid))
            ):
                time.sleep(0.1)
            family = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert chains
    assert all_end(family)
    assert not list(tmp_path.iterdir())


LOGGING_LATE = """
import shutil, threading
from pathlib import Path
from napari_voxelwise.ivim.stan import worker

folder, remove = Path.cwd(), shutil.rmtree

def remove_as_a_chain_starts(*arguments, **options):
    shutil.rmtree = remove
    (folder / "data.json").unlink()
    (folder / "stdout_2.txt").touch()

shutil.rmtree = remove_as_a_chain_starts
worker.sample = threading.Event().wait
worker.main("sample", "{}")
"""


def test_a_chain_that_starts_as_the_program_dies_leaves_no_folder(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    (folder / "data.json").write_text("{}")
    subprocess.run([sys.executable, "-c", LOGGING_LATE], cwd=folder, input=b"", timeout=60)
    assert not list(tmp_path.iterdir())


def test_a_mistake_in_an_edited_model_is_quoted(monkeypatch, tmp_path):
    stan.copy_models(tmp_path)
    model = tmp_path / "gauss_full.stan"
    model.write_text(model.read_text().replace("gauss(f_prior)", "gauss(f_priour)"))
    monkeypatch.setenv(EDITED, str(tmp_path))
    with pytest.raises(
        InputError, match=r"(?s)could not compile gauss_full.*f_priour.* not in scope"
    ):
        fit_all(rings(1))
