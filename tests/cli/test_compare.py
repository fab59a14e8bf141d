import csv

import equations
import nibabel as nib
import numpy as np
import pytest
from breathing import displaced

from napari_voxelwise import ivim
from napari_voxelwise.cli import main


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Doe_Jane")
    phantom = ivim.phantoms.make("abdomen", shape=(64, 64, 1))
    series, _ = displaced(phantom.series)
    image = nib.Nifti1Image(series.signal, series.affine)
    image.header["descrip"] = "Doe^Jane"
    nib.save(image, folder / "Doe_Jane.nii")
    np.savetxt(folder / "Doe_Jane.bval", series.b_values[None])
    liver = phantom.rois[0].mask.astype(np.uint8)
    nib.save(nib.Nifti1Image(liver, series.affine), folder / "Doe_mask.nii")
    return [str(folder / "Doe_Jane.nii"), "--mask", str(folder / "Doe_mask.nii")]


def rows_of(folder):
    with (folder / "rois.csv").open(encoding="utf-8") as file:
        return {(row["method"], row["parameter"]): row for row in csv.DictReader(file)}


def test_its_table_agrees_with_numpy_on_the_maps_that_fit_exports(files, tmp_path, capsys):
    options = [*files, "--seed", "3", "--b-threshold", "400"]
    assert main(["compare", *options, "--methods", "adc, gauss-seg", "--out", str(tmp_path)]) == 0
    assert "Registered in plane" in capsys.readouterr().err
    assert main(["fit", *options, "--method", "gauss-seg", "--out", str(tmp_path / "fit")]) == 0
    rows = rows_of(tmp_path)
    assert len(rows) == 5
    for name in ("D", "f", "Dstar", "fDstar"):
        values = nib.load(tmp_path / "fit" / f"{name}.nii.gz").get_fdata()
        values = values[np.isfinite(values)]
        found = [float(rows["gauss-seg", name][key]) for key in ("voxels", "mean", "sd", "median")]
        assert found == pytest.approx([values.size, values.mean(), values.std(), np.median(values)])
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("Warm-up:") == 1
    for name in ("report.html", "rois.csv"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "Doe_" not in text
        assert "Doe^" not in text


def test_registering_lowers_the_residuals_and_is_reported(files, tmp_path, capsys):
    command = ["compare", *files, "--methods", "lsq-seg", "--out", str(tmp_path)]
    assert main([*command, "--no-register"]) == 0
    assert "Motion: " in (tmp_path / "report.html").read_text(encoding="utf-8")
    before = float(rows_of(tmp_path)["lsq-seg", "D"]["rmse"])
    assert main([*command, "--register"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--register", "--overwrite"]) == 0
    assert float(rows_of(tmp_path)["lsq-seg", "D"]["rmse"]) < 0.6 * before
    assert "Registered in plane" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_two_settings_and_another_tools_maps(files, tmp_path):
    assert main(["fit", *files, "--method", "lsq-seg", "--out", str(tmp_path / "theirs")]) == 0
    imported = ["--import", f"Their tool={tmp_path / 'theirs'}", "--import-convention", "sum"]
    methods = ["--methods", "lsq-seg,lsq-seg:b-threshold=400"]
    assert main(["compare", *files, *methods, *imported, "--out", str(tmp_path)]) == 0
    means = {key: float(row["mean"]) for key, row in rows_of(tmp_path).items()}
    usual, raised = (f"lsq-seg (b threshold {b})" for b in (200, 400))
    assert means[usual, "D"] == pytest.approx(means["Their tool", "D"])
    assert means[usual, "D"] != pytest.approx(means[raised, "D"], rel=1e-3)
    assert means["Their tool", "Dstar"] == pytest.approx(means[usual, "Dstar"] - means[usual, "D"])
    assert "exp(-b D*), as OSIPI" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_models_side_by_side_and_the_one_that_the_data_support(tmp_path):
    series = equations.roi("ivim-kurtosis", equations.WIDE_B, np.random.default_rng(0), snr=100)
    nib.save(nib.Nifti1Image(series.signal, series.affine), tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "dwi.bval", series.b_values[None])
    options = [str(tmp_path / "dwi.nii"), "--out", str(tmp_path / "out")]
    assert (
        main(["compare", *options, "--methods", "lsq-full", "--model", "ivim,ivim-kurtosis"]) == 0
    )
    rows = rows_of(tmp_path / "out")
    assert float(rows["lsq-full (ivim-kurtosis)", "K"]["median"]) == pytest.approx(0.8, abs=0.2)
    assert ("lsq-full (ivim)", "K") not in rows
    with (tmp_path / "out/models.csv").open(encoding="utf-8") as file:
        (best,) = (row for row in csv.DictReader(file) if row["best"] == "1")
    assert best["model"] == "ivim-kurtosis"
    assert np.median(nib.load(tmp_path / "out/model_choice.nii.gz").dataobj) == int(
        best["map_value"]
    )
    assert main(["compare", *options, "--methods", "lsq-full", "--overwrite"]) == 0
    assert not (tmp_path / "out/models.csv").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--methods", "adc,magic"], "no method 'magic'"),
        (["--methods", "lsq-seg:speed=3"], "no setting “speed”"),
        (["--methods", "lsq-seg:b-threshold=high"], "takes a number"),
        (["--methods", "lsq-seg,car", "--model", "triexp"], "car fits only the IVIM model"),
        (["--methods", "lsq-seg", "--model", "kurtosis"], "needs at least 1 from 1200 up"),
        (["--methods", "adc", "--import", "nowhere"], "There is no nowhere"),
        (["--methods", ","], "names no method"),
        (["--methods", "adc", "--engine", "other"], "engine"),
    ],
)
def test_bad_options_are_explained_and_write_nothing(files, tmp_path, capsys, options, cause):
    assert main(["compare", *files, *options, "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
