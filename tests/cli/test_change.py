import csv

import nibabel as nib
import numpy as np
import pytest
from revisiting import revisit
from scipy import ndimage

from napari_voxelwise import ivim
from napari_voxelwise.cli import main
from napari_voxelwise.ivim import visits


def save(folder, series, **masks):
    folder.mkdir(parents=True)
    nib.save(nib.Nifti1Image(series.signal, series.affine), folder / "dwi.nii")
    np.savetxt(folder / "dwi.bval", series.b_values)
    for name, mask in masks.items():
        nib.save(nib.Nifti1Image(mask.astype("u1"), series.affine), folder / f"{name}.nii")


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def patient(tmp_path, monkeypatch):
    """The spleen's D rises by 0.3, and the patient lies 10 mm away."""
    monkeypatch.chdir(tmp_path)
    phantom = ivim.phantoms.make("abdomen", 60, shape=(96, 96, 1))
    series, spleen = phantom.series, phantom.rois[2].mask
    signal = series.signal * np.exp(-0.3e-3 * series.b_values * spleen[..., None])
    later, _ = revisit(ivim.Series(signal, series.b_values, series.affine), [spleen], 0, 10, 4)
    save(tmp_path / "cohort/Doe_Jane/pre", series, spleen=spleen)
    save(tmp_path / "cohort/Doe_Jane/post", later)
    pre, post = "cohort/Doe_Jane/pre", "cohort/Doe_Jane/post"
    return ["change", f"{pre}/dwi.nii", f"{post}/dwi.nii", "--mask", f"{pre}/spleen.nii"]


def test_the_change_is_reported_and_its_rois_can_be_given_back(patient, tmp_path, capsys):
    assert main([*patient, "--out", "out"]) == 0
    row = rows_of(tmp_path / "out/change.csv")[0]
    assert ",".join(row).startswith("roi,parameter,before,after,change,change_low,change_high")
    assert float(row["change"]) == pytest.approx(0.3e-3, rel=0.2)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    for words in ("not variation from day to day", "27 % in the liver", "was carried over"):
        assert words in page
    assert "Doe_" not in page
    assert main([*patient, "--out", "out"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*patient, "--after-mask", "out/rois_after.nii.gz", "--out", "again"]) == 0
    assert rows_of(tmp_path / "again/change.csv")[0] == row | {"carried": "0"}


@pytest.mark.parametrize(
    ("nudge", "words"), [("1,2", "three distances"), ("-60,0,0", "--after-mask")]
)
def test_a_bad_nudge_is_refused(patient, tmp_path, capsys, nudge, words):
    assert main([*patient, "--nudge", nudge, "--out", "out"]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_batch_pairs_the_visits_once(patient, tmp_path, monkeypatch):
    command = ["batch", "cohort", "--method", "lsq-seg", "--out", "out"]
    assert main(command) == 0
    rows = rows_of(tmp_path / "out/change.csv")
    assert [rows[0][k] for k in ("before_visit", "after_visit", "roi")] == ["pre", "post", "spleen"]
    assert rows[0]["subject"].startswith("patient-")
    assert float(rows[0]["change"]) == pytest.approx(0.3e-3, rel=0.2)
    monkeypatch.delattr(visits, "compare_visits")
    assert main(command) == 0
    assert rows_of(tmp_path / "out/change.csv") == rows


def test_two_readers_are_compared_in_a_series_and_over_a_cohort(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number in range(5):
        phantom = ivim.phantoms.make("abdomen", 60, number, (48, 48, 1))
        series, liver = phantom.series, phantom.rois[0].mask
        signal = series.signal * np.exp(-0.2e-3 * number * series.b_values)
        inner = {"mask_b": ndimage.binary_erosion(liver, np.ones((3, 3, 1)))} if number else {}
        series = ivim.Series(signal, series.b_values, series.affine)
        save(tmp_path / f"cohort/Doe{number}", series, mask_a=liver, **inner)
    readers = ["--first", "mask_a*", "--second", "mask_b*"]
    assert main(["outlines", "cohort", *readers, "--out", "all"]) == 2
    assert "Doe0: It lacks a mask" in capsys.readouterr().err
    found = {row["parameter"]: row for row in rows_of(tmp_path / "all/agreement.csv")}
    assert found["D"]["cases"] == "4"
    assert 0.95 < float(found["D"]["icc"]) < 1
    assert float(found["volume"]["upper"]) < 0
    for name in ("report.html", "outlines.csv"):
        assert "Doe1" not in (tmp_path / "all" / name).read_text(encoding="utf-8")[:4000]
    assert "Doe1" in (tmp_path / "all.key.csv").read_text(encoding="utf-8")
    readers = ["--first", "cohort/Doe1/mask_a.nii", "--second", "cohort/Doe1/mask_b.nii"]
    assert main(["outlines", "cohort/Doe1/dwi.nii", *readers, "--out", "one"]) == 0
    row = rows_of(tmp_path / "one/outlines.csv")[0]
    assert row["dice"] in {each["dice"] for each in rows_of(tmp_path / "all/outlines.csv")}
