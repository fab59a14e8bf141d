import shutil

import numpy as np
import pytest

from napari_voxelwise import InputError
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
        ({"VectorSize": 128}, "damaged"),
    ],
)
def test_bad_rda(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_vendor(write_rda(tmp_path / "a.rda", **change))


def test_philips_imaging_is_not_taken_for_repeats(tmp_path):
    (tmp_path / "a.SDAT").write_bytes(bytes(8 * 64 * 4))
    with pytest.raises(InputError, match="SDAT and SPAR files together"):
        read_vendor(tmp_path / "a.SDAT")
    (tmp_path / "a.spar").write_text('samples : 64\nrows : 4\nphase_encoding_enable : "yes"\n')
    with pytest.raises(InputError, match="single voxels only"):
        read_vendor(tmp_path / "a.SDAT")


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
