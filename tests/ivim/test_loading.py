import shutil
from importlib.resources import files

import nibabel
import nrrd
import numpy as np
import pytest
from scanner import Truth, values_at

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.scan import Scan

TRUTH = Truth.make()
TYPED = "0 10 25 50 100 200 800"


def test_b_values_beside_chosen_typed_or_given(tmp_path):
    path = tmp_path / "dwi.nii.gz"
    write_image(path, Image(TRUTH.signal, TRUTH.affine))
    with pytest.raises(ivim.MissingBValues) as missing:
        ivim.load_series(path)
    assert missing.value.count == 7
    with pytest.raises(InputError, match="no file at"):
        ivim.load_series(path, "absent.txt")
    (tmp_path / "dwi.bval").write_text("0 800")
    with pytest.raises(InputError, match=r"dwi\.bval has 2 b-values, but the series has 7"):
        ivim.load_series(path)
    (tmp_path / "list.txt").write_text(TYPED)
    for bvals in (tmp_path / "list.txt", str(tmp_path / "list.txt"), TYPED, TRUTH.b_values):
        assert tuple(ivim.load_series(path, bvals).b_values) == TRUTH.b_values


def test_a_3d_image_is_refused(tmp_path):
    write_image(tmp_path / "t2.nii", Image(TRUTH.signal[..., 0], TRUTH.affine))
    with pytest.raises(InputError, match=r"t2\.nii is a single 3D image"):
        ivim.load_series(tmp_path / "t2.nii")


def test_a_bids_subject_with_inherited_b_values(tmp_path):
    write_image(tmp_path / "sub-1/dwi/sub-1_dwi.nii.gz", Image(TRUTH.signal, TRUTH.affine))
    write_image(tmp_path / "sub-1/anat/sub-1_T2w.nii.gz", Image(TRUTH.signal[..., 0], TRUTH.affine))
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "dwi.bval").write_text(TYPED)
    assert tuple(ivim.load_series(tmp_path / "sub-1").b_values) == TRUTH.b_values


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize(
    "keys",
    [
        {"MultiVolume.FrameLabels": TYPED.replace(" ", ",")},
        {"DWMRI_b-value": 800}
        | {
            f"DWMRI_gradient_{n:04}": f"0 {(b / 800) ** 0.5} 0"
            for n, b in enumerate(TRUTH.b_values)
        },
    ],
)
def test_nrrd(tmp_path, axis, keys):
    directions = np.insert(TRUTH.lps[:3, :3].T, axis, np.nan, axis=0)
    header = {"space": "LPS", "space directions": directions, "space origin": TRUTH.lps[:3, 3]}
    path = tmp_path / "dwi.nrrd"
    nrrd.write(str(path), np.moveaxis(TRUTH.signal, 3, axis), header | keys)
    series = ivim.load_series(path)
    assert tuple(series.b_values) == TRUTH.b_values
    assert np.array_equal(values_at(series, TRUTH), TRUTH.signal)
    whole = path.read_bytes()
    for spoilt, cause in (
        (whole[:-500], "truncated"),
        (whole.replace(b"12 10", b"99999 99999"), "limit"),
    ):
        path.write_bytes(spoilt)
        with pytest.raises(InputError, match=cause):
            ivim.load_series(path)


def test_par_rec(tmp_path):
    shutil.copy(files("nibabel") / "tests/data/DTI.PAR", tmp_path)
    stored = np.random.default_rng(0).integers(0, 4000, 80 * 80 * 10 * 8, np.uint16)
    (tmp_path / "DTI.REC").write_bytes(stored.tobytes())
    scan = read_scan(tmp_path / "DTI.REC")
    assert scan.b_values == (1000,) * 6 + (0, 1000)
    assert scan.include == (True,) * 7 + (False,)
    # This header's intercept is 0, and its scale slope 1.35565e-3.
    assert scan.image.data.sum(dtype=float) == pytest.approx(stored.sum() / 1.35565e-3)
    with (tmp_path / "DTI.PAR").open() as file:
        assert np.allclose(
            scan.series.affine, nibabel.parrec.PARRECHeader.from_fileobj(file).get_affine()
        )
    (tmp_path / "DTI.REC").write_bytes(stored[:-1].tobytes())
    with pytest.raises(InputError, match=r"DTI\.REC is truncated"):
        ivim.load_series(tmp_path)


def test_zeros_that_decay_are_pointed_out_and_corrections_recorded():
    scan = Scan.from_series(ivim.Series(TRUTH.signal, [0, 0, 0, 50, 100, 200, 800], TRUTH.affine))
    assert scan.warnings[0].startswith("Volumes 2, 3 are at b = 0")
    assert [bool(row.remark) for row in scan.table[:4]] == [False, True, True, False]
    series = scan.corrected(TYPED, [True] * 6 + [False]).series
    assert np.array_equal(series.signal, TRUTH.signal[..., :6])
    assert series.notes == (
        "Volume 7 is left out (by choice).",
        "b-values were corrected: volume 2 from 0 to 10, 3 from 0 to 25.",
    )


def test_b_values_in_the_wrong_order_are_pointed_out():
    scan = Scan.from_series(ivim.Series(TRUTH.signal, TRUTH.b_values[::-1], TRUTH.affine))
    assert "signal rises with b" in scan.warnings[0]


def test_real_repeats_raise_no_alarm(shared_data):
    for path in shared_data.glob("ivim/**/dwi*.nii.gz"):
        assert read_scan(path).warnings == []
