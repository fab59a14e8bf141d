"""Every model through exports, saved work and a batch."""

import csv
import json

import equations
import numpy as np
import pydicom
import pytest
import scanner

from napari_voxelwise import ivim
from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.export import Outputs, export_fit
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.workspace import Workspace, open_workspace, save_workspace


def simulated(name):
    return equations.roi(name, equations.WIDE_B, np.random.default_rng(0), snr=100)


@pytest.mark.parametrize("name", ivim.MODELS)
def test_saved_work_gives_back_the_model(name, tmp_path):
    series = simulated(name)
    maps = ivim.fit(series, "lsq-seg", np.ones(series.shape), model=name)
    save_workspace(tmp_path / "work.voxelwise", Workspace(Scan.from_series(series), fits=[maps]))
    (back,) = open_workspace(tmp_path / "work.voxelwise").fits
    assert back.record == maps.record
    np.testing.assert_array_equal(back.predict(series.b_values), maps.predict(series.b_values))


@pytest.mark.parametrize(
    ("model", "name", "codes"),
    [
        ("kurtosis", "K", {"113294", "113252"}),
        ("stretched", "alpha", {"113299", "113254"}),
        ("triexp", "Dstar1", {"Dstar1", "triexp"}),
        ("adc", "D", {"113041", "113250"}),
    ],
)
def test_dicom_names_the_quantity_and_the_model(model, name, codes, tmp_path):
    truth = scanner.Truth.make(b_values=tuple(equations.WIDE_B.astype(int).tolist()))
    series = ivim.load_series(scanner.save(tmp_path / "in", scanner.classic(truth)))
    maps = ivim.fit(series, "lsq-full", np.ones(series.shape), model=model)
    export_fit(tmp_path, series, maps, outputs=Outputs(parametric_map=True, dicom_series=True))
    written = pydicom.dcmread(tmp_path / f"dicom/{name}.dcm")
    assert codes <= {item.value for item in written.iterall() if item.keyword == "CodeValue"}
    np.testing.assert_array_equal(np.sort(written.pixel_array, None), np.sort(maps[name], None))


def test_a_batch_of_kurtosis(tmp_path):
    series, folder = simulated("kurtosis"), tmp_path / "in/sub-01/dwi"
    write_image(folder / "sub-01_dwi.nii.gz", Image(series.signal, series.affine))
    np.savetxt(folder / "sub-01_dwi.bval", series.b_values[None])
    command = ["batch", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--bids-names"]
    assert main([*command, "--method", "lsq-full", "--model", "kurtosis"]) == 0
    with (tmp_path / "out/cohort.csv").open(encoding="utf-8") as file:
        medians = {row["parameter"]: float(row["median"]) for row in csv.DictReader(file)}
    assert medians == pytest.approx({"D": 1.2e-3, "K": 0.8}, rel=0.1)
    (record,) = tmp_path.rglob("sub-01_model-kurtosis_dwimap.json")
    assert "sub-01_model-kurtosis_param-K_dwimap.nii.gz" in json.loads(record.read_bytes())["files"]
