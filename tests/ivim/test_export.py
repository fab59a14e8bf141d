import csv
import json
import shutil
import subprocess
from dataclasses import replace
from functools import partial

import nibabel
import numpy as np
import openpyxl
import pydicom
import pytest
import scanner
from scanner import Truth

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.common.files import ExistsError
from napari_voxelwise.formats.detect.series import read_anatomy
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim.export import Outputs, export_fit
from napari_voxelwise.progress import Cancelled

TRUTH = Truth.make()
EVERYTHING = Outputs(None, True, True, True, True)


def fitted(folder):
    series = ivim.load_series(folder)
    gland, lesion = np.zeros((2, *series.shape), bool)
    gland[2:10, 1:6, 1:4] = lesion[3:5, 2:8, 1] = True
    rois = [Roi("=gland", gland, "#00ff00"), Roi("Läsion", lesion)]
    return (
        series,
        ivim.fit(series, "lsq-seg" if len(set(series.b_values)) > 5 else "adc", gland | lesion),
        rois,
    )


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return fitted(scanner.save(tmp_path_factory.mktemp("Zzyzx"), scanner.classic(TRUTH), "Zzyzx"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nifti_record_and_tables(tmp_path, work):
    series, maps, _ = work
    assert set(export_fit(tmp_path, *work, Outputs(xlsx=True))) == set(contents(tmp_path))
    for name, values in maps.items():
        written = nibabel.load(tmp_path / f"{name}.nii.gz")
        assert np.array_equal(written.get_fdata(), values, equal_nan=True)
        assert np.allclose(written.affine, series.affine, atol=1e-4)
    record = json.loads((tmp_path / "fit.json").read_text())
    assert (record["format_version"], record["method"]) == (2, "lsq-seg")
    name, _, _, voxels, mean, *_ = openpyxl.load_workbook(tmp_path / "rois.xlsx").active[2]
    assert (name.value, name.data_type, voxels.value) == ("=gland", "s", 120)
    assert mean.value == pytest.approx(1e-3, rel=0.02)
    assert not any(b"Zzyzx" in data or b"70707070" in data for data in contents(tmp_path).values())


def test_bids_names(tmp_path, work):
    names = [path.name for path in export_fit(tmp_path, *work, Outputs("sub-01_ses-2"))]
    assert "sub-01_ses-2_model-ivim_param-Dstar_dwimap.nii.gz" in names
    with pytest.raises(InputError, match="BIDS prefix"):
        Outputs("../sub-01")


def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, work):
    (tmp_path / "rois.csv").write_text("mine")
    with pytest.raises(ExistsError):
        export_fit(tmp_path, *work)
    assert contents(tmp_path) == {tmp_path / "rois.csv": b"mine"}


def test_a_folder_never_mixes_two_fits(tmp_path, work):
    def cancel(fraction, message):
        if fraction > 0.5:
            raise Cancelled

    series, maps, rois = work
    export_fit(tmp_path, series, replace(maps, arrays={**maps, "D_low": maps["D"]}), rois)
    before = contents(tmp_path)
    with pytest.raises(Cancelled):
        export_fit(tmp_path, series, ivim.fit(series, "adc"), overwrite=True, progress=cancel)
    assert contents(tmp_path) == before
    export_fit(tmp_path, *work, overwrite=True)
    assert set(before) - set(contents(tmp_path)) == {tmp_path / "D_low.nii.gz"}


def test_dicom_needs_a_dicom_source(tmp_path, work):
    with pytest.raises(InputError, match="read from DICOM"):
        export_fit(
            tmp_path,
            ivim.Series(TRUTH.signal, TRUTH.b_values, TRUTH.affine),
            work[1],
            outputs=EVERYTHING,
        )


def check_dicom(folder, series, maps, rois):
    export_fit(folder, series, maps, rois, EVERYTHING)
    folder = folder / "dicom"
    for back, roi in zip(ivim.load_rois(folder / "rois.dcm", series), rois, strict=True):
        assert (back.name, back.colour) == (roi.name, roi.colour)
        assert np.array_equal(back.mask, roi.mask)
    classic = read_anatomy(folder / "D", beside=series.dicom)
    assert np.allclose(classic.affine, series.affine, atol=1e-3)
    assert np.allclose(classic.data, np.nan_to_num(maps["D"]), rtol=0, atol=0.51e-6)
    parametric = pydicom.dcmread(folder / "D.dcm")
    frames = parametric.pixel_array.reshape(-1, *series.shape[1::-1])
    for frame, group in zip(frames, parametric.PerFrameFunctionalGroupsSequence, strict=True):
        left, back, up = group.PlanePositionSequence[0].ImagePositionPatient
        x, y, z, _ = np.linalg.solve(series.affine, [-left, -back, up, 1])
        assert np.allclose([x, y, z], [0, 0, round(z)], atol=0.01)
        assert np.array_equal(frame.T, maps["D"][..., round(z)], equal_nan=True)
    source = pydicom.dcmread(series.dicom.slices[0][0])
    for path in (folder / "D/0001.dcm", *folder.glob("*.dcm")):
        written = pydicom.dcmread(path)
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert keyword not in source or written[keyword].value == source[keyword].value
        if shutil.which("dciodvfy"):
            report = subprocess.run(["dciodvfy", path], capture_output=True).stderr
            assert b"Error" not in report, report


@pytest.mark.parametrize(
    "kind",
    [scanner.classic, partial(scanner.mosaic, descending=True), scanner.uih_grid, scanner.enhanced],
)
def test_dicom_is_valid_and_reads_back_equal(tmp_path, kind):
    images = scanner.changed(kind(TRUTH), SpecificCharacterSet="ISO_IR 100", PatientName="Müller")
    check_dicom(tmp_path / "out", *fitted(scanner.save(tmp_path / "in", images)))


@pytest.mark.parametrize(
    "name", ["siemens_xa60_enh", "philips_enh", "ge_classic", "philips_trace_4b"]
)
def test_dicom_from_public_series(tmp_path, shared_data, name):
    check_dicom(tmp_path, *fitted(shared_data / "dwi" / name))


def test_partial_and_stale_fits_are_recorded_as_such(tmp_path):
    phantom = ivim.phantoms.make("abdomen", shape=(32, 32, 3))
    series, liver = phantom.series, phantom.rois[0]
    one_slice = liver.mask & (np.arange(3) == 1)
    maps = ivim.fit(series, "adc", one_slice)
    export_fit(tmp_path, series, maps, [liver], stale="the b-values changed")
    record = json.loads((tmp_path / "fit.json").read_text())
    (row,) = csv.DictReader((tmp_path / "rois.csv").read_text().splitlines())
    covered = {"fitted_voxels": one_slice.sum(), "roi_voxels": liver.mask.sum()}
    assert record["partial"] == {"liver": covered} == {"liver": {k: int(row[k]) for k in covered}}
    assert record["stale"] == row["stale"] == "the b-values changed"
    assert f"{one_slice.sum()} of the {liver.mask.sum()} voxels of liver" in record["notes"][-1]
    assert float(row["estimate"]) == pytest.approx(ivim.fit_roi(series, liver.mask, "adc")["D"])


def test_dicom_from_a_zipped_series_with_a_uid_for_each_image(tmp_path):
    images = scanner.classic(TRUTH)
    for image in images:
        image.SeriesInstanceUID = pydicom.uid.generate_uid()
    zipped = shutil.make_archive(tmp_path / "in", "zip", scanner.save(tmp_path / "in", images))
    series, maps, rois = fitted(zipped)
    export_fit(tmp_path / "out", series, maps, rois, EVERYTHING)
    back = ivim.load_rois(tmp_path / "out/dicom/rois.dcm", series)
    assert np.array_equal([roi.mask for roi in back], [roi.mask for roi in rois])


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """A slice in which every parameter differs from voxel to voxel."""
    rising = np.linspace(0, 1, 256).reshape(16, 16, 1, 1)
    f, d, d_star = 0.05 + 0.3 * rising, (0.6 + 1.2 * rising) * 1e-3, 0.01 + 0.03 * rising
    b = np.array(TRUTH.b_values)
    signal = 20000 * np.exp(-b * d) * (1 - f + f * np.exp(-b * d_star))
    images = scanner.classic(scanner.Truth(signal, TRUTH.b_values, TRUTH.lps))
    return ivim.load_series(scanner.save(tmp_path_factory.mktemp("ramp"), images))


@pytest.mark.skipif(not shutil.which("dcm2pnm"), reason="dcmtk is absent")
def test_dcmtk_shows_every_map_in_many_grey_levels(tmp_path, ramp):
    maps = ivim.fit(ramp, "lsq-full", np.ones(ramp.shape))
    export_fit(tmp_path, ramp, maps, outputs=Outputs(dicom_series=True))
    units = {"D": 1e-6, "f": 1e-4, "Dstar": 1e-4, "fDstar": 1e-5}
    for name, unit in units.items():
        path = tmp_path / f"dicom/{name}/0001.dcm"
        image = pydicom.dcmread(path)
        assert np.abs(image.pixel_array.T - maps[name][..., 0] / unit).max() <= 0.501
        assert f"[1e{round(np.log10(unit))}" in image.SeriesDescription
        for window in (["+Wi", "1"], ["+Wm"]):
            subprocess.run(["dcm2pnm", *window, "+op", path, tmp_path / "shown.pgm"], check=True)
            assert 120 < len(set((tmp_path / "shown.pgm").read_bytes()[-256:])) <= 256


def test_the_series_of_two_methods_have_different_numbers(tmp_path, ramp):
    for method in ("lsq-full", "lsq-seg", "adc"):
        maps = ivim.fit(ramp, method, np.ones(ramp.shape))
        export_fit(tmp_path / method, ramp, maps, outputs=EVERYTHING)
    numbers = [pydicom.dcmread(path).SeriesNumber for path in tmp_path.rglob("*.dcm")]
    assert len(set(numbers)) == len(numbers) == 9 + 9 + 3
