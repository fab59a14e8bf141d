import csv
import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import scanner
from scanner import Truth

from napari_voxelwise import ivim
from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image

TRUTH = Truth.make()
FIT = ["fit", "dwi.nii", "--out", "out", "--method", "lsq-seg"]
BVALS = ["--bvals", "0 10 25 50 100 200 800"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("dwi.nii", Image(TRUTH.signal, TRUTH.affine))
    write_image("liver.nii", Image(TRUTH.signal[..., 0] > 3000, TRUTH.affine))


@pytest.mark.parametrize("dicom", [False, True])
def test_the_command_imports_pydicom_only_to_write_dicom(tmp_path, dicom):
    program = "import sys; from napari_voxelwise.cli import main; "
    program += "print(main(), 'pydicom' in sys.modules)"
    source = ["dwi.nii", *BVALS]
    if dicom:
        source = [scanner.save(tmp_path / "dicom", scanner.classic(TRUTH, "siemens")), "--seg"]
    printed = subprocess.check_output([sys.executable, "-c", program, "fit", *source, *FIT[2:]])
    assert printed.decode().split()[-2:] == ["0", str(dicom)]


def test_it_writes_what_python_computes(tmp_path):
    assert main([*FIT, *BVALS, "--mask", "liver.nii", "--b-threshold", "100"]) == 0
    series = ivim.load_series("dwi.nii", TRUTH.b_values)
    settings = ivim.METHODS["lsq-seg"].settings(b_threshold=100)
    maps = ivim.fit(series, "lsq-seg", ivim.load_mask("liver.nii", series), settings=settings)
    for name in ("D", "f", "Dstar", "fDstar", "S0", "rmse", "flags"):
        assert np.array_equal(
            nibabel.load(f"out/{name}.nii.gz").dataobj, maps[name], equal_nan=True
        )
    rows = list(csv.DictReader((tmp_path / "out/rois.csv").read_text().splitlines()))
    assert [(row["roi"], row["parameter"]) for row in rows] == [
        ("liver", name) for name in maps.parameters
    ]


def test_corrections_and_dicom_output(tmp_path, capsys):
    scanner.save("dicom", scanner.classic(TRUTH))
    table = ["dicom", "--exclude", "3-4", "--set-b", "2=12"]
    assert main(["volumes", *table]) == 0
    assert "corrected from 10" in capsys.readouterr().out
    assert main(["fit", *table, "--out", "out", "--method", "adc", "--seg", "--register"]) == 0
    assert "Volumes 3, 4 are left out" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/fit.json").read_text())["b_values"] == [0, 12, 100, 200, 800]
    assert ivim.load_rois("out/dicom/rois.dcm", ivim.load_series("dicom"))[0].name == "body"


def test_results_are_replaced_only_when_asked(capsys):
    assert [main([*FIT, *BVALS, *more]) for more in ([], [], ["--overwrite"])] == [0, 2, 0]
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--bvals"),
        (["--bvals", "0 800"], "7 volumes"),
        ([*BVALS, "--exclude", "9"], "no volume 9"),
        ([*BVALS, "--set-b", "2"], "volume=b"),
        ([*BVALS, "--prior-d", "0.001"], "not a setting of lsq-seg"),
        ([*BVALS, "--mask", "absent.nii"], "no file"),
        ([*BVALS, "--seg"], "read from DICOM"),
    ],
)
def test_bad_input(tmp_path, capsys, arguments, cause):
    assert main([*FIT, *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
