import nibabel
import numpy as np
import pytest
from scanner import Truth

from napari_voxelwise import InputError
from napari_voxelwise.formats.nifti import open_nifti, read_image, read_voxels, write_image
from napari_voxelwise.geometry import Image

TRUTH = Truth.make()


def test_both_forms_of_the_affine_are_written(tmp_path):
    write_image(tmp_path / "a.nii.gz", Image(TRUTH.signal, TRUTH.affine))
    written = nibabel.load(tmp_path / "a.nii.gz")
    assert np.array_equal(written.get_fdata(), TRUTH.signal)
    assert np.allclose(written.get_qform(), TRUTH.affine, atol=1e-4)
    assert np.allclose(written.get_sform(), TRUTH.affine, atol=1e-4)


def test_scaling_metres_and_a_lone_qform(tmp_path):
    image = nibabel.Nifti1Image(TRUTH.signal[:, :, :, None].astype(">i2"), None)
    image.set_qform(np.diag([1e-3, 1e-3, 1e-3, 1]) @ TRUTH.affine, 1)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(2, 5)
    image.to_filename(tmp_path / "a.nii")
    read = read_image(tmp_path / "a.nii")
    assert np.array_equal(read.data, 2 * TRUTH.signal + 5)
    assert np.allclose(read.affine, TRUTH.affine, atol=1e-4)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.005, 0.6])
def test_truncated(tmp_path, name, kept):
    path = tmp_path / name
    write_image(path, Image(TRUTH.signal, TRUTH.affine))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_image(path)


@pytest.mark.parametrize(("side", "cause"), [(30000, "limit"), (1000, "truncated")])
def test_absurd_size(tmp_path, side, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape((side, side, side))
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.img"])
@pytest.mark.parametrize("kind", ["u1", "<i2", ">i2", "<i4", ">f4", "<f8", "<c8"])
@pytest.mark.parametrize("scaling", [(1, 0), (0.37, -11.5)])
def test_voxels_are_exactly_nibabels(tmp_path, name, kind, scaling):
    values = np.random.default_rng(0).integers(0, 255, (70, 61, 33, 2)).astype(kind)
    container = nibabel.Nifti1Pair if name == "a.img" else nibabel.Nifti1Image
    header = container.header_class(endianness=">" if ">" in kind else "<")
    image = container(values, np.eye(4), header, dtype=kind)
    image.header.set_slope_inter(*scaling)
    nibabel.save(image, tmp_path / name)
    narrow = scaling != (1, 0) and values.itemsize <= 2
    expected = np.asarray(nibabel.load(tmp_path / name).dataobj, np.float32 if narrow else None)
    found = read_voxels(open_nifti(tmp_path / name))
    assert found.dtype == expected.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, expected)
