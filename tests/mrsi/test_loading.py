import json
import pickle
import shutil

import nibabel
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nifti_mrs.create_nmrs import gen_nifti_mrs

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image

AFFINE = np.diag([6.0, 6, 6, 1])
FID = np.exp((2j * np.pi * (4.65 - 3.2) * 63.87 - 20) * np.arange(256) / 1000)
FIDS = (np.arange(1, 25).reshape(4, 3, 2, 1) * FID).astype(np.complex64)


def write(path, data=FIDS, dwell=1e-3, unit="sec", extension=True, **changes):
    header = {"SpectrometerFrequency": [63.87], "ResonantNucleus": ["1H"]} | changes
    image = nibabel.Nifti2Image(data, AFFINE)
    image.header["pixdim"][4] = dwell
    image.header.set_xyzt_units("mm", unit)
    if extension:
        text = json.dumps({key: value for key, value in header.items() if value is not None})
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(44, text.encode()))
    image.to_filename(path / "case.nii")
    return path / "case.nii"


def test_a_file_of_the_reference_library_loses_the_patient_and_keeps_its_sense(tmp_path):
    made = gen_nifti_mrs(FIDS.conj(), 1e-3, 63.87, affine=AFFINE)
    made.add_hdr_field("PatientName", "Quixote")
    made.add_hdr_field("EchoTime", 0.12)
    made.save(tmp_path / "Quixote.nii.gz")
    case = mrsi.load_case(tmp_path / "Quixote.nii.gz")
    np.testing.assert_array_equal(case.fids, FIDS)
    assert (case.echo_time, case.frequency, case.centre) == (0.12, 63.87, 4.65)
    assert b"Quixote" not in pickle.dumps(case)


@pytest.mark.parametrize(("dwell", "unit"), [(1, "msec"), (1000, "usec"), (1e-3, "unknown")])
def test_time_units_and_centre(tmp_path, dwell, unit):
    case = mrsi.load_case(write(tmp_path, FIDS, dwell, unit, SpecFreqChemShift=4.7, RxOffset=-2))
    assert (case.dwell, case.centre) == pytest.approx((1e-3, 2.7))


@pytest.mark.parametrize("swapped", [False, True])
def test_coils_and_repeats_reach_the_best_snr(tmp_path, swapped):
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(size=(*shape, 2)).view(complex)[..., 0]

    gains, mixing = normal(4, 3, 2, 1, 4), normal(4, 4) * [[1], [1], [3], [9]]
    noise = 0.05 * mixing @ normal(4, 3, 2, 256, 4, 6)
    data = (FID[:, None] * gains)[..., None] + noise
    tags = {"dim_5": "DIM_DYN", "dim_6": "DIM_COIL"} if swapped else {}
    fids = mrsi.load_case(write(tmp_path, data.mT if swapped else data, **tags)).fids
    amplitude = fids @ FID.conj() / np.vdot(FID, FID)
    snr = abs(amplitude) / (fids - amplitude[..., None] * FID).real.std(axis=-1)
    best = np.linalg.norm(gains[..., 0, :] @ np.linalg.inv(0.05 * mixing).T, axis=-1) * np.sqrt(6)
    assert np.median(snr / best) > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": FIDS.real}, "not spectroscopy"),
        ({"extension": False}, "no NIfTI-MRS header"),
        ({"ResonantNucleus": ["31P"]}, "31P spectra; only 1H"),
        ({"ResonantNucleus": None}, "which nucleus"),
        ({"kSpace": [True, True, False]}, "k-space"),
        ({"dwell": 0}, "dwell time is missing"),
        ({"dwell": np.nan}, "dwell time is missing"),
        ({"dwell": 1}, "dwell time is missing"),
        ({"dwell": 0.8}, "dwell time and its unit"),
        ({"SpectrometerFrequency": None}, "frequency is missing"),
        ({"SpectrometerFrequency": [63.87e6]}, "not credible"),
        ({"EchoTime": 120}, "not credible"),
        ({"data": FIDS[..., :8]}, "needs 64 to"),
        ({"data": np.stack([FIDS] * 2, -1), "dim_5": "DIM_EDIT"}, "DIM_EDIT"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, change, message):
    with pytest.raises(InputError, match=message) as raised:
        mrsi.load_case(write(tmp_path, **change))
    assert "case.nii" in str(raised.value)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    st.sampled_from(
        [
            "SpectrometerFrequency",
            "ResonantNucleus",
            "EchoTime",
            "VOI",
            "kSpace",
            "dim_5",
            "RxOffset",
        ]
    ),
    st.recursive(st.none() | st.floats() | st.text(max_size=4) | st.booleans(), st.lists),
)
def test_any_header_value_is_read_or_refused(tmp_path, key, value):
    path = write(tmp_path, FIDS[..., None], **{key: value})
    try:
        case = mrsi.load_case(path)
    except InputError:
        return
    assert case.excited_mask().shape == (4, 3, 2)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.rda", "a.sdat", "a.dcm", "a.txt"])
def test_missing_and_foreign_files(tmp_path, name):
    with pytest.raises(InputError, match="no file"):
        mrsi.load_case(tmp_path / name)
    (tmp_path / name).write_text("shopping list")
    with pytest.raises(InputError, match=name):
        mrsi.load_case(tmp_path / name)


def test_anatomy_is_placed_by_world_coordinates(tmp_path):
    flipped = np.array([[-1, 0, 0, 20.5], [0, 1, 0, -2.5], [0, 0, 3, -1.5], [0, 0, 0, 1]])
    mask = np.zeros((24, 18, 4), np.uint8)
    mask[:6], mask[6:10], mask[16:18] = 2, 1, 1  # a whole voxel, two thirds, a third
    write_image(tmp_path / "gland.nii", Image(mask, flipped))
    write_image(tmp_path / "t2.nii", Image(mask * np.float32(90), flipped))
    case = mrsi.load_case(write(tmp_path), tmp_path / "t2.nii", tmp_path / "gland.nii")
    assert case.gland[:, 1, 1].tolist() == [0, 0, 1, 2]
    np.testing.assert_allclose(case.t2.affine, flipped)
    np.testing.assert_array_equal(
        mrsi.with_anatomy(case, gland=Image(mask, flipped)).gland, case.gland
    )

    flipped[2, 3] = 200
    with pytest.raises(InputError, match="T2 image does not overlap"):
        mrsi.with_anatomy(case, t2=Image(mask, flipped))
    with pytest.raises(InputError, match="gland mask does not fill"):
        mrsi.with_anatomy(case, gland=Image(mask, flipped))


def test_real_files_have_the_reference_geometry(shared_data):
    for description in shared_data.glob("mrs/*/*.expected.json"):
        expected = json.loads(description.read_text())
        case = mrsi.load_case(description.with_name(expected["file"]))
        assert list(case.fids.shape) == expected["shape"]
        np.testing.assert_allclose(case.affine, expected["affine_ras"], atol=0.01)
        stated = [expected[key] for key in ("mhz", "dwell_s", "echo_time_s")]
        assert [case.frequency, case.dwell, case.echo_time] == pytest.approx(stated)


def test_a_dicom_folder_of_repeats_is_averaged(shared_data, tmp_path):
    source = shared_data / "mrs/svs_siemens/SVS_30.IMA"
    for name in "ab":
        shutil.copyfile(source, tmp_path / name)
    np.testing.assert_allclose(mrsi.load_case(tmp_path).fids, mrsi.load_case(source).fids)
    (tmp_path / "b").write_bytes(source.read_bytes()[:-4000])
    with pytest.raises(InputError, match="b is truncated"):
        mrsi.load_case(tmp_path)
