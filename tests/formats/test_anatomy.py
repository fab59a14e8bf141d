import numpy as np
import pytest
import scanner
from scanner import Truth

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.formats.detect.series import SeveralSeries, read_anatomy
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image, Roi

T2 = Truth.make(seed=1)


def test_the_t2_of_a_study_is_found_or_asked_for(tmp_path):
    scanner.save(tmp_path / "a", scanner.classic(Truth.make()))
    scanner.save(tmp_path / "b", scanner.anatomy(T2))
    scanner.save(tmp_path / "c", scanner.anatomy(Truth.make(), SeriesDescription="t1", EchoTime=9))
    image = read_anatomy(tmp_path)
    assert np.array_equal(image.data, T2.signal[..., 0])
    assert np.allclose(image.affine, T2.affine, atol=1e-4)
    scanner.save(tmp_path / "d", scanner.anatomy(Truth.make(), SeriesNumber=9))
    with pytest.raises(SeveralSeries) as asked:
        read_anatomy(tmp_path)
    assert np.array_equal(read_anatomy(asked.value.candidates[0]).data, image.data)


@pytest.mark.parametrize(
    ("other", "cause"), [({"PatientID": "2"}, "patient"), ({"FrameOfReferenceUID": "1.2"}, "frame")]
)
def test_a_t2_from_elsewhere_is_refused(tmp_path, other, cause):
    series = ivim.load_series(scanner.save(tmp_path / "a", scanner.classic(Truth.make())))
    with pytest.raises(InputError, match=f"different {cause}"):
        read_anatomy(
            scanner.save(tmp_path / "b", scanner.anatomy(T2, **other)), beside=series.dicom
        )


def test_kinds_of_file(tmp_path):
    write_image(tmp_path / "t2.nii", Image(T2.signal[..., 0], T2.affine))
    write_image(tmp_path / "dwi.nii", Image(T2.signal, T2.affine))
    write_rois(tmp_path / "mine.nii", [Roi("a", T2.signal[..., 0] > 0)], T2.affine)
    scanner.save(tmp_path / "dicom", scanner.anatomy(T2))
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    names = ["t2.nii", "dwi.nii", "mine.nii", "dicom", "notes.txt", "empty", "a.voxelwise"]
    kinds = ["image", "series", "rois", "series", None, None, "workspace"]
    assert [kind_of(tmp_path / name) for name in names] == kinds
    assert np.array_equal(read_anatomy(tmp_path / "t2.nii").data, T2.signal[..., 0])
