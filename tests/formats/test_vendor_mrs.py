import re
import shutil
import struct
import warnings
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.vendor_mrs import read_vendor

DATA = np.arange(2 * 3 * 4 * 64).reshape(2, 3, 4, 64) * (1 + 2j)  # z, y, x, time


def write_rda(path, decimal=".", **changes):
    empty = (
        "PatientID PatientSex PatientBirthDate ModelName DeviceSerialNumber SoftwareVersion[0] "
        "InstitutionName TransmitCoil"
    )
    fields = dict.fromkeys(empty.split(), "") | {"PatientName": "Müller", "Nucleus": "1H"}
    fields |= {"TR": 650.0, "TE": 120.0, "TM": 0, "TI": 0, "FlipAngle": 90, "VectorSize": 64}
    fields |= {"DwellTime": 800, "MRFrequency": 63.87, "SliceThickness": 15.0}
    fields |= {"PixelSpacingRow": 6.0, "PixelSpacingCol": 6.0, "PixelSpacing3D": 7.5}
    for axis in range(3):
        fields[f"CSIMatrixSize[{axis}]"] = DATA.shape[2 - axis]
        fields[f"PositionVector[{axis}]"] = 10.0
        fields[f"RowVector[{axis}]"], fields[f"ColumnVector[{axis}]"] = np.eye(3)[:2, axis]
    lines = [f"{key}: {value}".replace(".", decimal) for key, value in (fields | changes).items()]
    text = "\r\n".join([">>> Begin of header <<<", *lines, ">>> End of header <<<", ""])
    path.write_bytes(text.encode("latin-1") + DATA.tobytes())
    return path


@pytest.mark.parametrize("decimal", ".,")
def test_slices_of_a_3d_rda_are_spaced_by_the_partition(tmp_path, decimal):
    stored = read_vendor(write_rda(tmp_path / "a.RDA", decimal))
    np.testing.assert_array_equal(stored.data, DATA.transpose(2, 1, 0, 3))
    np.testing.assert_allclose(stored.affine[:3, :3], np.diag([-6, -6, 7.5]))
    assert (stored.dwell, stored.frequency, stored.echo_time) == pytest.approx((8e-4, 63.87, 0.12))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"DwellTime": 0}, "dwell time is missing"),
        ({"MRFrequency": ""}, "frequency is missing"),
        ({"Nucleus": "31P"}, "only 1H"),
        ({"VectorSize": 128}, "truncated"),
        ({"VectorSize": 60}, "do not divide"),
        ({"RowVector[1]": "xxx"}, "orientation is missing"),
    ],
)
def test_bad_rda(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_vendor(write_rda(tmp_path / "a.rda", **change))


@pytest.mark.parametrize("direction", [1, -1])
def test_an_rda_grid_keeps_its_excited_volume_and_its_slices_cover_it(tmp_path, direction):
    voi = {"PositionSag": 22, "PositionCor": 19, "PositionTra": 10 + direction * 6}
    voi |= {"ReadoutFOV": 12, "PhaseFOV": 6, "Thickness": 7}
    path = write_rda(tmp_path / "a.rda", **{f"VOI{key}": value for key, value in voi.items()})
    assert np.argwhere(mrsi.load_case(path).excited_mask()).tolist() == [[1, 1, 1], [2, 1, 1]]


def test_anonymised_siemens_files_give_the_same_spectra(shared_data, tmp_path):
    folder = shared_data / "mrs/svs_siemens"
    personal = rb"(?m)^(Patient|Institution|Device|Station|Protocol|Series|Software|T[IM]:).*\r\n"
    for new in (b"", b"PatientWeight: xxx\r\n", b"PatientName:\r\n", b"PatientName: M\xfcller\n"):
        raw = (folder / "SVS_30.rda").read_bytes()
        (tmp_path / "a.rda").write_bytes(re.sub(personal, new, raw[:2000]) + raw[2000:])
        stored = read_vendor(tmp_path / "a.rda")
        assert np.array_equal(stored.data, read_vendor(folder / "SVS_30.rda").data)

    dataset, whole = pydicom.dcmread(folder / "SVS_30.IMA"), read_vendor(folder / "SVS_30.IMA")
    for element in list(dataset):
        if element.keyword != "SOPClassUID" and not element.is_private:
            del dataset[element.tag]
    del dataset[0x0029, 0x1120]  # the protocol, which holds the patient's weight
    dataset.Manufacturer = "anonymous"
    dataset.save_as(tmp_path / "a.dcm")
    stored = read_vendor(tmp_path / "a.dcm")
    assert np.array_equal(stored.data, whole.data)
    assert np.array_equal(stored.affine, whole.affine)
    assert stored.echo_time == 0.03
    dataset.remove_private_tags()
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="anonymiser may have removed"):
        read_vendor(tmp_path / "a.dcm")


def write_syngo(path, data=DATA, protocol=b"", **changes):
    """Like syngo 2004A: no NumberOfFrames, and the CSA header in the block 0x12."""
    fields = {"Columns": [4], "Rows": [3], "DataPointColumns": [64], "RealDwellTime": [800_000]}
    fields |= {"SpectroscopyAcquisitionOut-of-planePhaseSteps": [1], "EchoTime": [120]}
    fields |= {"ImagingFrequency": [63.87], "ImagedNucleus": ["1H"], "SliceThickness": [7.5]}
    fields |= {"PixelSpacing": [5, 6], "ImagePositionPatient": [10, 20, 30]}
    fields |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "VoiPosition": [22, 27.5, 33.75]}
    fields |= {"VoiReadoutFoV": [12], "VoiPhaseFoV": [5], "VoiThickness": [15]}
    csa = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields | changes), 77)
    for key, values in (fields | changes).items():
        kind = b"SH" if isinstance(values[0], str) else b"DS"
        csa += struct.pack("<64si4s3i", key.encode(), len(values), kind, 3, len(values), 77)
        for value in values:
            csa += struct.pack("<4i12s", 12, 12, 77, 12, str(value).encode())
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = "1.3.12.2.1107.5.9.1", "1.2.3"
    for creator in ("SIEMENS CSA NON-IMAGE", "SIEMENS MEDCOM HEADER", "SIEMENS CSA HEADER"):
        block = dataset.private_block(0x0029, creator, create=True)
    block.add_new(0x10, "OB", csa)
    block.add_new(0x20, "OB", protocol)
    block = dataset.private_block(0x7FE1, "SIEMENS CSA NON-IMAGE", create=True)
    block.add_new(0x10, "OB", data.astype(np.complex64).tobytes())
    dataset.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


SYNGO_AFFINE = [[-6, 0, 0, -13], [0, -5, 0, -22.5], [0, 0, 7.5, 30], [0, 0, 0, 1]]


@pytest.mark.parametrize("thickness", [7.5, 30])
def test_a_syngo_2004a_grid_has_no_number_of_frames(tmp_path, thickness):
    data = np.concatenate([DATA, DATA])
    path = write_syngo(tmp_path / "a", data, SliceThickness=[thickness])
    case = mrsi.load_case(path)
    np.testing.assert_array_equal(case.fids, data.transpose(2, 1, 0, 3))
    np.testing.assert_allclose(case.affine, SYNGO_AFFINE)
    assert (case.dwell, case.frequency, case.echo_time) == pytest.approx((8e-4, 63.87, 0.12))
    assert case.excited_mask().sum() == case.excited_mask()[1:3, 1, :2].sum() == 4
    path.write_bytes(path.read_bytes()[: -data[0].size * 8])
    with pytest.raises(InputError, match="truncated"):
        read_vendor(path)


def test_a_folder_with_a_file_for_each_slice(tmp_path):
    for name, z in (("a", 1), ("b", 0)):
        write_syngo(tmp_path / name, DATA[z], ImagePositionPatient=[10, 20, 30 + 7.5 * z])
    stored = read_vendor(tmp_path)
    np.testing.assert_array_equal(stored.data, DATA.transpose(2, 1, 0, 3))
    np.testing.assert_allclose(stored.affine, SYNGO_AFFINE)
    for position, words in (([10, 20, 60], "unevenly spaced"), ([40, 20, 45], "not repeats or")):
        write_syngo(tmp_path / "c", DATA[0], ImagePositionPatient=position)
        with pytest.raises(InputError, match=words):
            read_vendor(tmp_path)


def test_a_water_reference_is_not_averaged_with_the_spectra(tmp_path):
    write_syngo(tmp_path / "a")
    write_syngo(tmp_path / "b", 50 * DATA)
    with pytest.raises(InputError, match="water references"):
        read_vendor(tmp_path)


def test_a_research_sequence_gives_its_echo_time_in_parts(tmp_path):
    protocol = (
        b'x = "%CustomerSeq%\\slaser"\nalTE[0] = 20000\nalTE[1]\t = \t40000\nalTE[2] = 28000\n'
    )
    assert read_vendor(write_syngo(tmp_path / "a", protocol=protocol)).echo_time == 0.088


def test_an_xa_grid_agrees_with_spec2nii(tmp_path):
    def item(**fields):
        dataset = pydicom.Dataset()
        dataset.update(fields)
        return dataset

    axes = Rotation.from_euler("xz", [20, 10], degrees=True).as_matrix().T.round(9)
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[5, 6], SliceThickness=7.5)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=axes[:2].ravel().tolist())],
        MREchoSequence=[item(EffectiveEchoTime=145.0)],
        MRTimingAndRelatedParametersSequence=[item(RepetitionTime=900, FlipAngle=90)],
        MRTransmitCoilSequence=[item(TransmitCoilName="Body")],
        MRReceiveCoilSequence=[item(ReceiveCoilName="Body")],
    )
    positions = [(z * 7.5 * axes[2] + 10).round(6).tolist() for z in range(2)]
    slabs = [
        item(
            SlabThickness=size, SlabOrientation=axes[axis].tolist(), MidSlabPosition=[20.0, 19, 18]
        )
        for axis, size in ((2, 15.0), (1, 10.0), (0, 12.0))
    ]
    dataset = item(SOPClassUID="1.2.840.10008.5.1.4.1.1.4.2", SOPInstanceUID="1.2.3")
    dataset.update({"Rows": 3, "Columns": 4, "NumberOfFrames": 2, "DataPointColumns": 64})
    dataset.update({"SpectralWidth": 1250.0, "TransmitterFrequency": 123.2, "PatientName": "a"})
    dataset.ResonantNucleus, dataset.VolumeLocalizationSequence = "1H", slabs
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=at)]) for at in positions
    ]
    dataset.SpectroscopyData = DATA.astype(np.complex64).tobytes()
    dataset.save_as(tmp_path / "a", implicit_vr=True, little_endian=True, enforce_file_format=True)
    with warnings.catch_warnings(action="ignore"):
        from spec2nii.Siemens.dicomfunctions import process_siemens_csi_xa

        data, placed, dwell, header = process_siemens_csi_xa(
            SimpleNamespace(dcm_data=dataset), False
        )
    stored = read_vendor(tmp_path / "a")
    np.testing.assert_array_equal(stored.data, data)
    np.testing.assert_allclose(stored.affine, placed.Q44, atol=1e-4)
    voi = np.array(header.to_dict()["VOI"])
    np.testing.assert_allclose(stored.excited[:, [2, 1, 0, 3]], voi, atol=1e-4)
    assert (stored.dwell, stored.echo_time) == (dwell, 0.145)

    dataset.Manufacturer = "Philips Medical Systems"
    dataset.save_as(tmp_path / "a", implicit_vr=True, little_endian=True, enforce_file_format=True)
    with pytest.raises(InputError, match="Export it as SDAT"):
        read_vendor(tmp_path / "a")


def write_sdat(path, data=DATA, **changes):
    fields = {"samples": 64, "rows": 12, "synthesizer_frequency": 127750858, "nucleus": "1H"}
    fields |= {"sample_frequency": 2000, "echo_time": 100, "volume_selection_enable": '"yes"'}
    fields |= {"phase_encoding_enable": '"yes"', "phase_encoding_direction": '"trans"'}
    fields |= {"phase_encoding_fov": 40, "nr_phase_encoding_profiles": 4, "slice_distance": 12}
    fields |= {"dim2_pnts": 4, "dim3_pnts": 3, "dim4_pnts": 2, "dim4_direction": "slice"}
    for axis, size in (("lr", 20), ("ap", 10), ("cc", 24)):
        fields |= {f"{axis}_size": size, f"{axis}_off_center": 0, f"{axis}_angulation": 0}
        fields |= {f"si_{axis}_off_center": 0, f"si_{axis}_off_angulation": 0}
    lines = [f"{key} : {value}" for key, value in (fields | changes).items()]
    path.with_suffix(".spar").write_text("\r\n\r\n".join(["! comment", *lines]))
    halves = (4 * data).astype("<c8").view("<u2").reshape(-1, 2)
    path.write_bytes(halves[:, ::-1].tobytes())
    return path


@given(*[st.tuples(*[st.integers(-45, 45)] * 3)] * 2)
def test_a_philips_grid_is_turned_about_its_centre(tmp_path_factory, angles, centre):
    fields = {}
    for axis, angle, offset in zip(("lr", "ap", "cc"), angles, centre, strict=True):
        fields |= dict.fromkeys([f"{axis}_angulation", f"si_{axis}_off_angulation"], angle)
        fields |= dict.fromkeys([f"{axis}_off_center", f"si_{axis}_off_center"], offset)
    case = mrsi.load_case(write_sdat(tmp_path_factory.mktemp("sdat") / "a.sdat", **fields))
    np.testing.assert_array_equal(case.fids, DATA.transpose(2, 1, 0, 3).conj())
    # In LPS, about the fixed head, back and left axes in turn.
    turn = Rotation.from_euler("zyx", angles[::-1], degrees=True)
    first_voxel = (turn.apply([-15, -10, -6]) + centre) * [-1, -1, 1]
    np.testing.assert_allclose(case.affine[:3, 3], first_voxel, atol=1e-9)
    np.testing.assert_allclose(
        case.affine[:3, :3].T * [-1, -1, 1], turn.apply(np.diag([10, 10, 12])), atol=1e-9
    )
    assert case.excited_mask().sum() == case.excited_mask()[1:3, 1].sum() == 4


def test_one_philips_slice_is_not_taken_for_repeats(tmp_path):
    fields = {"dim4_pnts": "", "dim4_direction": "", "slice_thickness": 15}
    stored = read_vendor(write_sdat(tmp_path / "a.SDAT", DATA[0], **fields))
    assert (stored.data.shape, stored.affine[2, 2]) == ((4, 3, 1, 64), 15)
    with pytest.raises(InputError, match="field of view is missing"):
        read_vendor(write_sdat(tmp_path / "a.SDAT", phase_encoding_fov=""))
    (tmp_path / "a.spar").unlink()
    with pytest.raises(InputError, match="SDAT and SPAR files together"):
        read_vendor(tmp_path / "a.SDAT")


def test_a_real_philips_grid_lies_in_its_brain(shared_data):
    with warnings.catch_warnings(action="ignore"):
        from spec2nii.Philips.philips import _vax_to_ieee_single_float

    folder = shared_data / "mrs/philips_grid"
    case = mrsi.load_case(folder / "press_act.spar", t2=folder / "t2.nii.gz")
    first = np.array(_vax_to_ieee_single_float((folder / "press_act.sdat").read_bytes()[:16384]))
    np.testing.assert_array_equal(case.fids[:2, 0, 0].ravel(), first.view(complex).conj())
    np.testing.assert_allclose(case.affine @ [5.5, 5.5, 1, 1], [5.41, -31.83, -13.81, 1], atol=0.01)
    assert case.excited_mask().sum() == case.excited_mask()[:, 2:10].sum() == 12 * 8 * 3
    spectrum = abs(np.fft.fft(case.fids[case.excited_mask()])).mean(axis=0)
    ppm = 4.65 - np.fft.fftfreq(1024, case.dwell) / case.frequency
    assert ppm[np.argmax(spectrum * (abs(ppm - 2.6) < 0.9))] == pytest.approx(2.01, abs=0.04)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_philips_repeats_in_any_encoding(shared_data, tmp_path, encoding):
    source = shared_data / "mrs/svs_philips/press.sdat"
    text = source.with_suffix(".spar").read_text().replace("\nrows : 1", "\nrows : 2")
    text = text.replace("patient_name : ", "patient_name : Müller")
    (tmp_path / "a.spar").write_text(text, encoding)
    (tmp_path / "a.sdat").write_bytes(2 * source.read_bytes())
    stored = read_vendor(tmp_path / "a.spar")
    assert stored.axes == ("DIM_DYN",)
    np.testing.assert_array_equal(stored.data[..., 1], read_vendor(source).data)
    shutil.copyfile(source, tmp_path / "a.sdat")
    with pytest.raises(InputError, match="truncated"):
        read_vendor(tmp_path / "a.spar")
