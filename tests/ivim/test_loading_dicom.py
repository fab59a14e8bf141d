import json
import shutil
import subprocess
from copy import deepcopy
from functools import partial

import gdcm
import numpy as np
import pydicom
import pytest
import scanner
from pydicom import uid
from scanner import Truth, changed, classic, save, values_at

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.detect.series import SeveralSeries
from napari_voxelwise.ivim.loading import find_series, read_scan

TRUTH = Truth.make()
KINDS = {vendor: partial(classic, vendor=vendor) for vendor in scanner.MAKERS} | {
    "mosaic": scanner.mosaic,
    "descending mosaic": partial(scanner.mosaic, descending=True),
    "UIH grid": scanner.uih_grid,
    "enhanced": scanner.enhanced,
    "XA": partial(scanner.enhanced, file_per_volume=True),
}


def assert_true(series, truth=TRUTH):
    scanner.assert_true(series, truth)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("kind", KINDS)
def test_every_vendor_and_form(tmp_path, kind, syntax):
    images = KINDS[kind](TRUTH)
    for image in images:
        image.file_meta.TransferSyntaxUID = syntax
    assert_true(ivim.load_series(save(tmp_path, images)))


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_rare_transfer_syntaxes(tmp_path, syntax):
    images = classic(TRUTH, "canon")
    for image in images:
        if syntax == uid.ExplicitVRBigEndian:
            image.PixelData = image.pixel_array.byteswap().tobytes()
        image.file_meta.TransferSyntaxUID = syntax
    assert_true(ivim.load_series(save(tmp_path, images)))


@pytest.mark.parametrize("kind", ["siemens", "enhanced"])
@pytest.mark.parametrize(
    "syntax", ["RLELossless", "JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"]
)
def test_compressed(tmp_path, kind, syntax):
    truth = Truth.make((40, 36, 2), (0, 800))
    for path in save(tmp_path, KINDS[kind](truth)).iterdir():
        reader, change, writer = (
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        original = pydicom.dcmread(path)
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        compressed = pydicom.dcmread(path)
        original.file_meta, original["PixelData"] = compressed.file_meta, compressed["PixelData"]
        original.save_as(path)
    assert_true(ivim.load_series(tmp_path), truth)


def test_b_from_the_sequence_name_alone(tmp_path):
    images = classic(TRUTH)
    for image in images:
        image.remove_private_tags()
    scan = read_scan(save(tmp_path, images))
    assert_true(scan.series)
    assert scan.table[1].source == "Siemens sequence name"


def test_private_attributes_in_another_block(tmp_path):
    images = classic(TRUTH, "philips")
    for image in images:
        for group, creator, element in (
            (0x2001, "Philips Imaging DD 001", 3),
            (0x2005, "Philips MR Imaging DD 001", 14),
        ):
            value = image[group, 0x1000 + element].value
            del image[group << 16 : (group + 1) << 16]
            scanner.private(image, group, "AN ARCHIVE", (element, "FL", 77))
            scanner.private(image, group, creator, (element, "FL", value))
    assert_true(ivim.load_series(save(tmp_path, images)))


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="dcm2niix is absent")
@pytest.mark.parametrize("kind", ["siemens", "mosaic"])
def test_dcm2niix_agrees(tmp_path, kind):
    folder = save(tmp_path / "dicom", KINDS[kind](TRUTH))
    subprocess.run(
        ["dcm2niix", "-g", "i", "-f", "peer", "-o", tmp_path, folder],
        check=True,
        capture_output=True,
    )
    peer = ivim.load_series(tmp_path / "peer.nii", TRUTH.b_values)
    assert np.array_equal(values_at(peer, TRUTH), values_at(ivim.load_series(folder), TRUTH))


def test_a_whole_study(tmp_path):
    images = classic(TRUTH)
    save(tmp_path / "A/1", images)
    save(tmp_path / "A/copy", deepcopy(images[:9]))
    save(tmp_path / "A/2", scanner.anatomy(TRUTH))
    save(tmp_path / "B", changed(classic(TRUTH.only(6)), ImageType=["DERIVED", "PRIMARY", "ADC"]))
    (tmp_path / "README.TXT").write_text("Burned by the archive")
    directory = scanner.item()
    directory.file_meta = deepcopy(images[0].file_meta)
    directory.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    directory.save_as(tmp_path / "DICOMDIR", enforce_file_format=True)
    for path in (tmp_path, tmp_path / "DICOMDIR", images[3].filename):
        assert_true(ivim.load_series(path))
    assert [bool(each.problem) for each in find_series(tmp_path)] == [False, True]


def test_of_several_series_one_must_be_picked(tmp_path):
    other = Truth.make(b_values=(50, 900), seed=1)
    save(tmp_path, classic(TRUTH) + changed(classic(other), SeriesNumber=8))
    with pytest.raises(SeveralSeries, match="Series 8 ivim, 12 × 10 × 5, b = 50, 900"):
        ivim.load_series(tmp_path)
    assert_true(ivim.load_series(tmp_path, series=[8]), other)


def one_series_per_b(**last):
    series = [changed(classic(TRUTH.only(volume)), SeriesNumber=10 + volume) for volume in range(7)]
    changed(series[-1], **last)
    return [image for images in series for image in images]


def test_series_of_one_b_each_are_joined(tmp_path):
    series = ivim.load_series(save(tmp_path, one_series_per_b()))
    assert_true(series)
    assert "7 series were joined" in series.notes[0]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"EchoTime": 80}, "echo time"),
        ({"RepetitionTime": 4000}, "repetition time"),
        ({"FrameOfReferenceUID": "1.2"}, "frame of reference"),
        ({"PixelSpacing": [2, 2]}, "geometry"),
    ],
)
def test_unlike_series_are_not_joined(tmp_path, last, cause):
    with pytest.raises(InputError, match=f"Series 16 .* differ in {cause}"):
        ivim.load_series(save(tmp_path, one_series_per_b(**last)))


def test_an_isotropic_volume_is_set_aside_only_beside_directional_ones(tmp_path):
    images = classic(Truth.make(b_values=(0, 25, 800, 800, 800)), "canon")
    for volume, vector in enumerate([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]]):
        changed(images[5 * volume : 5 * volume + 5], DiffusionGradientOrientation=vector)
    assert read_scan(save(tmp_path, images)).include == (True, True, True, True, False)


def test_phase_computed_and_other_echo_images_are_not_fitted(tmp_path):
    images = classic(TRUTH)
    phase = changed(classic(TRUTH), ImageType=["ORIGINAL", "PRIMARY", "P"])
    computed = changed(classic(TRUTH.only(6)), SequenceName="*ep_b50_800")
    late = changed(classic(TRUTH.only(0)), EchoTime=120)
    changed(phase + computed + late, SeriesInstanceUID=images[0].SeriesInstanceUID)
    series = ivim.load_series(save(tmp_path, images + phase + computed + late))
    assert_true(series)
    assert len(series.notes) == 3


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda images: images.pop(7), "b = 10 is missing at slice 3 of 5"),
        (lambda images: images.__delitem__(slice(2, None, 5)), "slice is missing"),
        (lambda images: changed(images[7:8], PatientID="2"), "different patients"),
        (lambda images: changed(images[7:8], PixelSpacing=[1, 1]), "differs in pixel size"),
        (lambda images: changed(images[7:8], ImageOrientationPatient=[1, 0, 0, 0, 1, 0]), "orient"),
        (lambda images: changed(images[7:8], ImagePositionPatient=TRUTH.position(2, 3)), "place"),
        (lambda images: changed(images[7:8], Rows=60000, Columns=60000), "beyond the limit"),
        (lambda images: changed(images[7:8], Rows=9000), "truncated"),
        (lambda images: changed(images, ImageType=["DERIVED", "PRIMARY", "ADC"]), "ADC"),
        (lambda images: changed(images, SequenceName="*ep_b50_800"), "computed-b"),
    ],
)
def test_refusals_name_the_cause_and_a_file(tmp_path, spoil, cause):
    images = classic(TRUTH)
    spoil(images)
    with pytest.raises(InputError, match=cause) as refusal:
        ivim.load_series(save(tmp_path, images))
    assert ".dcm" in str(refusal.value)


@pytest.mark.parametrize("kept", [0, 140, 400, 600, -10])
def test_a_truncated_volume_is_not_silently_lost(tmp_path, kept):
    path = max(save(tmp_path, scanner.mosaic(TRUTH)).iterdir())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        ivim.load_series(tmp_path)


def test_another_series_does_not_stand_in_for_a_damaged_one(tmp_path):
    (path,) = save(tmp_path / "ivim", scanner.enhanced(TRUTH)).iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    save(tmp_path / "routine", classic(Truth.make(b_values=(0, 800))))
    with pytest.raises(SeveralSeries, match="truncated"):
        ivim.load_series(tmp_path)


def test_b_values_that_an_anonymiser_removed_are_asked_for(tmp_path):
    images = classic(TRUTH, "ge")
    for image in images:
        image.remove_private_tags()
    with pytest.raises(ivim.MissingBValues, match="7 volumes"):
        ivim.load_series(save(tmp_path, images))
    assert_true(ivim.load_series(tmp_path, "0 10 25 50 100 200 800"))


def test_public_series(shared_data):
    refused = {"incomplete_missing_slice": "missing", "siemens_derived_adc_calcb": "ADC"}
    for path in sorted(shared_data.glob("dwi/*/expected.json")):
        folder, expected = path.parent, json.loads(path.read_text())
        if folder.name in refused:
            with pytest.raises(InputError, match=refused[folder.name]):
                ivim.load_series(folder)
        elif "probes" in expected:
            scan = read_scan(folder)
            image = scan.image
            assert list(image.data.shape) == expected["shape"], folder.name
            ours, theirs = (
                np.argsort(np.round(b), kind="stable") for b in (scan.b_values, expected["bvalues"])
            )
            pairs = [(scan.b_values, expected["bvalues"])]
            pairs.append((image.data.mean(axis=(0, 1, 2), dtype=float), expected["volume_means"]))
            for probe in expected["probes"]:
                index = np.linalg.solve(image.affine, [*probe["ras_mm"], 1])[:3]
                assert np.abs(index - index.round()).max() < 0.02, folder.name
                pairs.append((image.data[tuple(index.round().astype(int))], probe["values"]))
            for found, true in pairs:
                assert np.allclose(np.take(found, ours), np.take(true, theirs), rtol=1e-3), (
                    folder.name
                )
            assert scan.include.count(False) == ("isotropic" in str(expected)), folder.name
